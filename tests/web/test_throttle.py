"""The share of CPU time that open pages get, on a simulated clock."""

import types

import pytest

from loglip_server.web import throttle

POLL_SECONDS = 0.6


class SimulatedClock:
    def __init__(self, monkeypatch):
        self.now, self.render_seconds, self.worker_seconds = 1000.0, 0.0, 0.0
        functions = types.SimpleNamespace(
            monotonic=lambda: self.now,
            thread_time=lambda: self.render_seconds,
            process_time=lambda: self.render_seconds + self.worker_seconds,
        )
        monkeypatch.setattr(throttle, "time", functions)

    def render(self, cpu_seconds):
        self.render_seconds += cpu_seconds
        return str(self.now)


@pytest.mark.parametrize("page_count", [1, 10])
@pytest.mark.parametrize("are_workers_in_process", [True, False])
def test_open_pages_take_under_a_tenth_of_busy_core(monkeypatch, page_count, are_workers_in_process):
    clock, pages = SimulatedClock(monkeypatch), throttle.RenderThrottle()
    contents = [set() for _ in range(page_count)]
    for _ in range(1000):
        clock.now += POLL_SECONDS
        clock.worker_seconds += POLL_SECONDS / 2 * are_workers_in_process
        pages.count_trials(0 if are_workers_in_process else 100)
        for index, seen in enumerate(contents):
            seen.add(pages.get_page(index, lambda cost=0.5 / (index + 1): clock.render(cost), must_refresh=False))
    assert clock.render_seconds < 0.1 * 1000 * POLL_SECONDS
    assert min(map(len, contents)) > 5


def test_share_shrinks_when_process_gets_part_of_core(monkeypatch):
    clock, pages = SimulatedClock(monkeypatch), throttle.RenderThrottle()

    def render_slowly():
        clock.now += 0.5
        return clock.render(0.1)

    for _ in range(1000):
        clock.now += POLL_SECONDS
        clock.worker_seconds += POLL_SECONDS / 5
        pages.count_trials(100)
        pages.get_page("page", render_slowly, must_refresh=False)
    assert 0 < clock.render_seconds < 0.1 * clock.worker_seconds


def test_cheap_page_is_refreshed_at_every_poll_beside_expensive_one(monkeypatch):
    clock, pages = SimulatedClock(monkeypatch), throttle.RenderThrottle()
    for _ in range(100):
        clock.now += POLL_SECONDS
        clock.worker_seconds += POLL_SECONDS
        pages.get_page("charts", lambda: clock.render(2), must_refresh=False)
        assert pages.get_page("counts", lambda: clock.render(0.01), must_refresh=False) == str(clock.now)


def test_failed_refresh_discards_cached_page(monkeypatch):
    clock, pages = SimulatedClock(monkeypatch), throttle.RenderThrottle()
    pages.get_page("page", lambda: clock.render(0), must_refresh=False)
    for must_refresh in True, False:
        with pytest.raises(ZeroDivisionError):
            pages.get_page("page", lambda: 1 / 0, must_refresh)
