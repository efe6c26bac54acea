"""`BufferedStudy`: each result is stored once or reported, and no call waits for the study."""

import asyncio
import contextlib
import multiprocessing
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import loglip
from loglip_core import limits
from loglip_core.addition_ids import format_sequenced_id
from loglip_server import open_store
from tests.cli.conftest import ROOT
from tests.servers import wait_until
from tests.service.proxy import ResponseDroppingProxy

SPACE = {"x": loglip.Float(0, 1)}
OPTIONS = {"direction": "maximize", "start": {"x": 0.25}, "log": True, "algorithm": "logli"}


class GatedBackend:
    """A real backend whose calls block while `gate` is closed, and raise `error` while that is set."""

    def __init__(self, backend):
        self._backend, self.gate, self.error = backend, threading.Event(), None
        self.gate.set()

    def __getattr__(self, name):
        if name not in ("spec", "revision"):
            self.gate.wait()
            if self.error:
                raise self.error
        return getattr(self._backend, name)


def create_gated_study(**options):
    study = loglip.Study(SPACE, **OPTIONS | options)
    backend = GatedBackend(study.backend)
    return study, loglip.Study.from_backend(backend), backend


def serve_requests(buffered, request_ids):
    """Each reward identifies its request."""
    for request_id in request_ids:
        assert buffered.tell(buffered.ask(), float(request_id))


def take_fallback(buffered):
    return next(trial for trial in iter(buffered.ask, None) if trial.is_fallback)


def list_rewards(study):
    return sorted(record.reward for record in study.log())


def list_leased(study):
    return [pending for pending in study.backend.list_pending_trials() if pending.is_leased]


def test_threads_store_each_result_once_and_unused_trials_are_released():
    study = loglip.Study(SPACE, **OPTIONS)
    with loglip.BufferedStudy(study) as buffered, ThreadPoolExecutor(4) as executor:
        list(executor.map(serve_requests, [buffered] * 4, [range(start, 2000, 4) for start in range(4)]))
        assert buffered.flush()
        assert list_rewards(study) == list(range(2000))
        wait_until(lambda: buffered.get_status().buffered)
    status = buffered.get_status()
    assert (status.stored, status.fallbacks, status.queued, buffered.undelivered) == (2000, study.status().added, 0, [])
    assert study.status().pending
    assert not list_leased(study)
    with pytest.raises(loglip.LoglipError, match="closed"):
        buffered.ask()


def test_fallback_is_the_start_and_then_the_recommendation_and_is_stored_once():
    study, gated_study, backend = create_gated_study(algorithm="guided")
    with loglip.BufferedStudy(gated_study) as buffered:
        backend.gate.clear()
        trial = take_fallback(buffered)
        assert trial.params == {"x": 0.25}
        assert [buffered.tell(trial.id, loglip.Measurement(0, 0.1), {"size": 3}) for _ in range(2)] == [True, False]
        study.add([({"x": 0.75}, 1)] * 20)
        backend.gate.set()
        assert buffered.flush()
        assert [(r.params, r.sem, r.metrics) for r in study.log()][20:] == [({"x": 0.25}, 0.1, {"size": 3})]
        wait_until(lambda: take_fallback(buffered).params == {"x": 0.75})


def test_ask_raises_with_no_trial_recommendation_or_start():
    _, gated_study, backend = create_gated_study(start=None)
    backend.error = loglip.Unavailable("down")
    with loglip.BufferedStudy(gated_study) as buffered, pytest.raises(loglip.NothingNow):
        buffered.ask()


def test_finished_study_gives_fallbacks():
    study = loglip.Study(SPACE, **OPTIONS, budget=3)
    with loglip.BufferedStudy(study) as buffered:
        serve_requests(buffered, range(10))
    assert (study.status().completed, study.status().added) == (3, 7)


def test_full_queue_and_close_report_what_was_not_stored(caplog):
    study, gated_study, backend = create_gated_study()
    buffered = loglip.BufferedStudy(gated_study, max_queue_size=20, timeout=0)
    wait_until(lambda: buffered.get_status().buffered)
    backend.gate.clear()
    assert [buffered.tell(buffered.ask(), index) for index in range(25)] == [True] * 20 + [False] * 5
    assert not buffered.flush(0.01)
    buffered.close()
    assert sorted(result.reward for result in buffered.undelivered) == list(range(20))
    assert "20 unconfirmed, 5 dropped" in caplog.text
    assert list_rewards(study) == []
    backend.gate.set()


def test_invalid_result_raises_and_a_rejected_one_does_not_block_the_others():
    study, gated_study, backend = create_gated_study(algorithm="guided")
    with loglip.BufferedStudy(gated_study) as buffered:
        for reward in float("nan"), {"cost": 1}, None:
            with pytest.raises(loglip.InvalidInput):
                buffered.tell(buffered.ask(), reward)
        backend.gate.clear()
        trials = [take_fallback(buffered) for _ in range(5)]
        study.update_spec(outcome_constraints=["cost <= 1"])
        for index, trial in enumerate(trials):
            buffered.tell(trial, index, None if index == 3 else {"cost": 0})
        backend.gate.set()
    assert list_rewards(study) == [0, 1, 2, 4]
    assert ([result.reward for result in buffered.undelivered], buffered.get_status().dropped) == ([3], 1)


def test_update_removes_buffered_trials_of_the_old_space():
    study = loglip.Study(SPACE, **OPTIONS | {"algorithm": "guided", "start": None})
    with loglip.BufferedStudy(study) as buffered:
        study.update_spec(space={"x": loglip.Float(2, 3)})
        wait_until(lambda: any(pending.trial.params["x"] >= 2 for pending in list_leased(study)))
        wait_until(lambda: buffered.get_status().buffered)
        assert buffered.ask().params["x"] >= 2


def test_retry_of_a_sequenced_addition_outlives_other_workers_additions():
    study = loglip.Study(SPACE, **OPTIONS)
    requests = [("a", 0), ("a", 1), *(("b", number) for number in range(2 * limits.RECENT_ADDITIONS))]
    for name, number in [*requests, ("a", 1), ("a", 0)]:
        study.backend.add([({"x": 0.5}, 1)], request_id=format_sequenced_id(name, number))
    assert study.status().added == len(requests)


def test_lost_responses_store_each_result_once(shared_server, client, name):
    study = client.create_study(name, SPACE, **OPTIONS)
    with (
        contextlib.closing(ResponseDroppingProxy(shared_server.address)) as proxy,
        loglip.connect(proxy.address) as lossy_client,
        loglip.BufferedStudy(lossy_client.study(name), timeout=60) as buffered,
    ):
        serve_requests(buffered, range(100))
    assert proxy.dropped_count
    assert (list_rewards(study), buffered.undelivered) == (list(range(100)), [])


@pytest.mark.external
def test_requests_are_served_while_the_server_is_frozen_or_dead(server):
    with loglip.connect(server.address) as client:
        study = client.create_study("a", SPACE, **OPTIONS)
        with loglip.BufferedStudy(study, timeout=60) as buffered:
            server.suspend()
            serve_requests(buffered, range(100))
            server.process.send_signal(signal.SIGCONT)
            serve_requests(buffered, range(100, 200))
            server.kill()
            serve_requests(buffered, range(200, 300))
            server.start()
        assert list_rewards(study) == list(range(300))


def test_asyncio_tasks_store_each_result_once(shared_server, client, name):
    async def serve(buffered, request_id):
        await asyncio.sleep(request_id / 1000)
        assert await buffered.tell(await buffered.ask(), request_id)

    async def run():
        async with loglip.aio.connect(shared_server.address) as aio_client:
            aio_study = await aio_client.create_study(name, SPACE, **OPTIONS)
            with pytest.raises(loglip.InvalidInput, match=r"aio\.BufferedStudy"):
                loglip.BufferedStudy(aio_study)
            async with loglip.aio.BufferedStudy(aio_study, timeout=60) as buffered:
                await asyncio.gather(*(serve(buffered, request_id) for request_id in range(100)))
                assert await buffered.flush()
                assert buffered.get_status().stored == 100
                await serve(buffered, 100)

    asyncio.run(run())
    assert (list_rewards(client.study(name)), list_leased(client.study(name))) == (list(range(101)), [])


@pytest.mark.external
def test_interpreter_exit_flushes_the_queue(tmp_path):
    with open_store(path := str(tmp_path / "a.db")) as client:
        study = client.create_study("a", SPACE, **OPTIONS)
        code = (
            f"import loglip, loglip_server; study = loglip_server.open_store({path!r}).study('a');"
            "buffered = loglip.BufferedStudy(study, flush_interval=1000); buffered.tell(buffered.ask(), 7)"
        )
        subprocess.run([sys.executable, "-c", code], check=True)
        assert list_rewards(study) == [7]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_copy_refuses_to_hand_out_the_same_trials():
    def ask_in_child():
        with pytest.raises(loglip.LoglipError, match="after a fork"):
            buffered.ask()

    with loglip.BufferedStudy(loglip.Study(SPACE, **OPTIONS)) as buffered:
        child = multiprocessing.get_context("fork").Process(target=ask_in_child)
        child.start()
        child.join()
    assert child.exitcode == 0


@pytest.mark.external
def test_example_service_stores_a_result_for_each_request():
    output = subprocess.check_output([sys.executable, ROOT / "examples/live_service.py", "--seconds=1"], text=True)
    request_count, result_count = re.search(r"Served (\d+) requests, and stored (\d+) results", output).groups()
    assert int(result_count) == int(request_count) > 0


def test_fallback_from_before_an_added_parameter_is_stored_with_its_previous_value():
    study = loglip.Study(SPACE, **OPTIONS | {"algorithm": "guided", "budget": 1})
    study.tell(study.ask(), 1.0)
    with loglip.BufferedStudy(study) as buffered:
        fallback = take_fallback(buffered)
        study.update_spec(space=SPACE | {"n": loglip.Int(1, 9)}, previous_values={"n": 4})
        assert buffered.tell(fallback, 2.0)
    assert (buffered.undelivered, list(study.log())[-1].params) == ([], {"x": 0.25, "n": 4})
