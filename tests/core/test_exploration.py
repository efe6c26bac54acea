"""`max_exploration`, `max_loss` and the trust region of a live study."""

import collections
import itertools
import random
import statistics

import pytest

from loglip import NothingNow, Study
from tests.core.helpers import PLANE, add_seeded_noise, create_study, evaluate_tent, get_trial_trace
from tests.success_rate import assert_success_rate

START = {"x": 0.8, "y": 0.25}


def compute_rate(params):
    return 0.7 / (1 + 25 * ((params["x"] - 0.65) ** 2 + (params["y"] - 0.3) ** 2))


def run_with_delay(study, trial_count, delay, seed):
    """Tell a reward of 0 or 1 for each trial, `delay` trials after it was issued. Return each trial's loss."""
    rng, pending, losses = random.Random(seed), collections.deque(), []
    for _ in range(trial_count):
        pending.append(study.ask())
        losses.append(compute_rate(START) - compute_rate(pending[-1].params))
        if len(pending) > delay:
            trial = pending.popleft()
            study.tell(trial, rng.random() < compute_rate(trial.params))
    return losses


@pytest.mark.parametrize("algorithm", ["guided", "logli"])
def test_fraction_of_exploring_trials_is_within_max_exploration(algorithm):
    study = create_study(algorithm, budget=None, start={"x": 0.9}, max_exploration=0.2)
    simulate, exploring_count = add_seeded_noise(evaluate_tent), 0
    for count in range(1, 301):
        safe = [{"x": 0.9}, study.best() and study.best().params]
        trial = study.ask()
        exploring_count += trial.params not in safe
        assert exploring_count <= 0.2 * count
        study.tell(trial, simulate(trial))
    assert evaluate_tent(study.best().params) > evaluate_tent({"x": 0.9})


def test_zero_pauses_the_search_and_none_resumes_it():
    study = create_study("guided", max_exploration=0)
    with pytest.raises(NothingNow):
        study.ask()
    study.update_spec(max_exploration=None)
    for trial in study.ask_batch(5):
        study.tell(trial, evaluate_tent(trial.params))
    study.update_spec(max_exploration=0)
    assert [trial.params for trial in study.ask_batch(20)] == [study.best().params] * 20
    study.update_spec(max_exploration=None)
    assert any(trial.params != study.best().params for trial in study.ask_batch(5))


@pytest.mark.parametrize("algorithm", ["guided", "logli"])
def test_mean_loss_of_all_issued_trials_is_within_max_loss(algorithm):
    def is_success(seed):
        study = create_study(algorithm, PLANE, None, start=START, max_loss=0.03, seed=seed)
        losses = run_with_delay(study, 700, 200, seed)
        assert any(losses), "the study never left the start"
        return all(total <= 0.03 * count for count, total in list(enumerate(itertools.accumulate(losses), 1))[99:])

    assert_success_rate(is_success)


def test_live_study_loses_a_fifth_of_what_a_search_of_the_whole_space_does():
    live = run_with_delay(create_study("guided", PLANE, None, start=START), 200, 200, 0)
    unrestricted = run_with_delay(create_study("guided", PLANE, 5000, start=START), 200, 200, 0)
    assert statistics.mean(live) <= statistics.mean(unrestricted) / 5


def test_limited_study_resumes_exactly():
    study = create_study("guided", PLANE, None, start=START, max_loss=0.1, max_exploration=0.5)
    run_with_delay(study, 60, 0, 0)
    traces = []
    for each in Study.restore(study.checkpoint()), study:
        trials = []
        for _ in range(30):
            trials.append(each.ask())
            each.tell(trials[-1], trials[-1].number % 2)
        traces.append(get_trial_trace(trials))
    assert traces[0] == traces[1]


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_max_loss_can_be_set_after_the_start_has_continuous_rewards(direction):
    study = create_study("guided", direction=direction, start={"x": 0.5})
    study.add([({"x": 0.5}, 10.0), ({"x": 0.5}, 10.01), ({"x": 0.5}, 9.99)])
    study.update_spec(max_loss=1.0)
    trials = []
    for _ in range(6):
        trials.append(study.ask())
        study.tell(trials[-1], 10.0)
    assert any(trial.params != {"x": 0.5} for trial in trials)
