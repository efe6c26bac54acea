"""Leases, expiry and clock steps, on every backend whose clock a test can replace."""

import heapq
import random

import pytest

import loglip
from loglip_server import open_store
from tests.service.fake_clock import FakeClock
from tests.service.model import DAY
from tests.service.studies import LINE


@pytest.fixture
def clock(monkeypatch):
    return FakeClock(monkeypatch)


@pytest.fixture(params=["local", "file", pytest.param("postgres", marks=pytest.mark.external)])
def backend(request, open_backend):
    return open_backend(request.param)


def poll_trials(study, lease=None):
    """Return the numbers of the trials that an ask gets without waiting."""
    return [trial.number for trial in study.exchange([], 1, lease=lease, timeout=0)]


def poll_trials_at(study, clock, times, lease=None):
    numbers = []
    for seconds in times:
        clock.elapsed = seconds
        numbers += poll_trials(study, lease)
    return numbers


def expire_three_times(study, clock):
    """Return the only trial of `study`, once it counts as failed."""
    trial = study.ask(lease=1)
    assert poll_trials_at(study, clock, [1, 2, 3], lease=1) == [trial.number] * 2
    return trial


def test_expired_trial_is_reissued_only_after_new_trials(create, clock):
    study = create(budget=2)
    study.ask(lease=1)
    clock.elapsed = 5
    assert [poll_trials(study) for _ in range(3)] == [[1], [0], []]


def test_explicit_lease_is_kept_in_full_after_a_fast_result(create, clock):
    study = create(budget=6)
    study.tell(study.ask(lease=3600), 1.0)
    assert poll_trials_at(study, clock, [0] * 5 + [3, 10, 30, 3599], lease=3600) == [1, 2, 3, 4, 5]
    assert (study.status().failed, study.status().pending) == (0, 5)
    assert poll_trials_at(study, clock, [3600]) == [1]


def test_straggler_without_explicit_lease_is_reissued_after_twice_the_longest_duration(create, clock):
    study = create(budget=2)
    _, finished = study.ask_batch(2)
    clock.elapsed = 30
    study.tell(finished, 1.0)
    assert poll_trials_at(study, clock, [59]) == []
    assert poll_trials_at(study, clock, [60]) == [0]


@pytest.mark.parametrize("later_lease", [None, 1])
def test_trial_without_explicit_lease_does_not_fail_before_a_day(create, clock, later_lease):
    study = create(budget=2)
    _, finished = study.ask_batch(2)
    study.tell(finished, 1.0)
    assert poll_trials_at(study, clock, [10, 20, 30, 3600, DAY - 1], later_lease) == [0, 0]
    assert study.status().failed == 0
    assert poll_trials_at(study, clock, [DAY + 20]) == []
    assert study.status().failed == 1


def test_renewed_trial_is_never_a_straggler(create, clock):
    study = create(budget=2)
    slow, finished = study.ask_batch(2)
    study.tell(finished, 1.0)
    for seconds in range(9, 100, 9):
        assert study.renew(slow, 10)
        assert poll_trials_at(study, clock, [seconds]) == []


def test_explicit_lease_is_not_abandoned_at_max_pending(create, clock):
    study = create(budget=None, max_pending=2)
    leased = study.ask(lease=60)
    assert [poll_trials(study), poll_trials(study), poll_trials(study, lease=10), poll_trials(study)] == [
        [1],
        [2],
        [3],
        [],
    ]
    assert poll_trials_at(study, clock, [10]) == [4]
    assert (study.tell(leased, 1.0), study.status().abandoned) == (True, 3)


def test_late_reward_replaces_the_failure_in_counts_and_log(create, clock):
    study = create(budget=1, log=True)
    trial = expire_three_times(study, clock)
    assert (study.status().finished, study.status().failed) == (True, 1)
    assert [record.reason for record in study.log()] == ["its lease expired 3 times"]
    study.extend(1)
    study.tell(study.ask(), 1.0)
    assert [study.fail(trial), study.tell(trial, 4.0, metrics={"drag": 2}), study.tell(trial, 5.0)] == [
        False,
        True,
        False,
    ]
    assert (study.status().completed, study.status().failed) == (2, 0)
    log = [(record.number, record.reward, record.reason, record.metrics) for record in study.log()]
    assert log == [(0, 4.0, "", {"drag": 2.0}), (1, 1.0, "", {})]


def test_late_reward_is_logged_after_a_restore(create, restore, clock):
    study = create(budget=1, log=True)
    trial = expire_three_times(study, clock)
    restored = restore(study.checkpoint())
    assert restored.tell(trial, 4.0)
    assert ([record.reward for record in restored.log()], restored.best().mean) == ([4.0], 4.0)


@pytest.mark.parametrize("step", [-DAY, -60, 60, DAY])
def test_clock_step_changes_no_lease_or_duration(create, clock, step):
    study = create(budget=2, log=True)
    first, second = study.ask_batch(2, lease=30)
    clock.elapsed = 10
    assert study.renew(second, 30)
    clock.offset += step
    assert poll_trials_at(study, clock, [11, 29]) == []
    assert study.tell(first, 1.0)
    assert [record.finished - record.started for record in study.log()] == [29]
    assert poll_trials_at(study, clock, [39]) == []
    assert poll_trials_at(study, clock, [40]) == [second.number]


def test_clock_step_is_applied_once_to_a_study_that_two_clients_load(tmp_path, clock):
    with open_store(tmp_path / "s.db") as client, open_store(tmp_path / "s.db") as other_client:
        client.create_study("study", LINE, direction="maximize", budget=1).ask(lease=30)
        clock.offset += 60
        assert (
            poll_trials_at(other_client.study("study"), clock, [1])
            == poll_trials_at(client.study("study"), clock, [29])
            == []
        )
        assert poll_trials_at(client.study("study"), clock, [30]) == [0]


def test_duration_is_not_negative_when_the_issuer_had_another_clock(create, restore, clock):
    study = create(log=True)
    trial, data = study.ask(), study.checkpoint()
    clock.offset -= 60
    restored = restore(data)
    assert restored.tell(trial, 1.0)
    assert [record.finished - record.started for record in restored.log()] == [0]


@pytest.mark.parametrize("algorithm", ["logli", "guided"])
def test_slow_low_rewards_do_not_bias_a_study_without_budget(algorithm, clock):
    """A reward of 1 arrives after 2 s and a reward of 0 after 30 s, under a 10 s lease. The true mean is 0.5."""
    study, rng, results = loglip.Study(LINE, direction="maximize", algorithm=algorithm), random.Random(0), []
    for seconds in range(3_000):
        clock.elapsed = seconds
        while results and results[0][0] <= clock.elapsed:
            assert study.tell(*heapq.heappop(results)[1:])
        trial = study.ask(lease=10)
        assert trial.number == clock.elapsed
        is_success = rng.random() < 0.5
        heapq.heappush(results, (clock.elapsed + (2 if is_success else 30), trial.id, float(is_success)))
    assert abs(study.best().mean - 0.5) < 0.1
