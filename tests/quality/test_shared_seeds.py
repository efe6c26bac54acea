"""Common random numbers: under noise, `guided` evaluates several configurations with one seed."""

import collections
import random

import pytest

from loglip import BadCheckpoint, Choice, Float, Guided, Int, InvalidInput, Study
from loglip_core.serialization.frame import decode_frame, encode_frame
from loglip_core.v1 import guided_pb2
from tests.core.helpers import add_seeded_noise, get_trial_trace, run_to_budget
from tests.quality.helpers import (
    LINE,
    MAX_NOISY_GAP,
    add_gaussian_noise,
    compute_tent_gap,
    create_study,
    evaluate_tent,
    is_covered,
    run_study,
    run_trials,
)
from tests.success_rate import assert_success_rate

CUBE = {name: Float(0, 1) for name in "xyz"}


def evaluate_quadratic(params):
    return -sum((x - 0.3) ** 2 for x in params.values())


def simulate_seed_effect(trial, rng):
    """Most of the noise depends only on the seed."""
    return evaluate_quadratic(trial.params) + random.Random(trial.seed).gauss(0, 0.3) + rng.gauss(0, 0.03)


def create_default_study(space=LINE, budget=300, **arguments):
    return Study(space, direction="maximize", budget=budget, **arguments)


def count_repeated_seeds(trials):
    return len(trials) - len({trial.seed for trial in trials})


@pytest.mark.external
def test_shared_seeds_reduce_the_gap():
    """The seed effect is ten times the other noise, so cancelling it must at least halve the gap."""

    def is_gap_halved(seed):
        shared_gap, independent_gap = (
            -evaluate_quadratic(run_study(options, simulate_seed_effect, 150, seed, CUBE).params)
            for options in (Guided(), Guided(share_seeds=False))
        )
        return shared_gap < independent_gap / 2

    assert_success_rate(is_gap_halved)


def test_interval_includes_the_variance_of_the_seed_effect():
    def is_interval_valid(seed):
        best = run_study("guided", simulate_seed_effect, 60, seed)
        return is_covered(best, evaluate_quadratic(best.params))

    assert_success_rate(is_interval_valid, defective_rate=0.6)


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("space", [LINE, {"x": Int(0, 30), "kind": Choice(["a", "b"])}], ids=["float", "finite"])
def test_seed_is_not_shared_by_pending_trials_or_reused_by_a_configuration(space, workers):
    study, pending, trials = create_default_study(space, 600), collections.deque(), []
    while issued := study.exchange([], workers - len(pending), timeout=0):
        pending += issued
        trials += issued
        assert not count_repeated_seeds(pending)
        study.tell(pending[0], add_seeded_noise(lambda params: evaluate_tent(params) / 30 + 0.5)(pending.popleft()))
    assert count_repeated_seeds(trials)
    assert len({(trial.seed, *trial.params.values()) for trial in trials}) == len(trials)


def test_sharing_stops_if_the_seed_has_no_effect():
    def has_stopped(seed):
        trials = [trial for trial, _ in run_trials(create_study("guided", 400, seed), add_gaussian_noise())]
        return count_repeated_seeds(trials[:50]) and not count_repeated_seeds(trials[300:])

    assert_success_rate(has_stopped)


@pytest.mark.parametrize(
    ("algorithm", "simulate", "workers"),
    [
        (Guided(share_seeds=False), add_seeded_noise(evaluate_tent), 1),
        (Guided(window=100), add_seeded_noise(evaluate_tent), 1),
        ("logli", add_seeded_noise(evaluate_tent), 1),
        ("guided", lambda trial: evaluate_tent(trial.params), 1),
        ("guided", add_seeded_noise(evaluate_tent), 16),
    ],
    ids=["turned off", "window", "logli", "no noise", "many workers"],
)
def test_seeds_are_distinct_when_sharing_does_not_apply(algorithm, simulate, workers):
    assert not count_repeated_seeds(run_to_budget(create_default_study(algorithm=algorithm), simulate, workers))


def test_seed_of_a_failed_trial_is_not_reused():
    trials = run_to_budget(
        create_default_study(), lambda trial: None if trial.seed % 4 == 0 else add_seeded_noise(evaluate_tent)(trial)
    )
    failed = [trial for trial in trials if trial.seed % 4 == 0]
    assert count_repeated_seeds(trials)
    assert failed
    assert not count_repeated_seeds(failed)


@pytest.mark.external
@pytest.mark.parametrize("trial_number", [3, 25, 120])
def test_outlier_is_not_attributed_to_its_seed(trial_number):
    def simulate(trial, rng):
        return 1_000 if trial.number == trial_number else add_seeded_noise(evaluate_tent)(trial) + rng.gauss(0, 0.02)

    assert_success_rate(lambda seed: compute_tent_gap(run_study("guided", simulate, 300, seed)) < MAX_NOISY_GAP)


@pytest.mark.external
def test_recommendation_gets_no_seed_twice_after_an_outlier():
    for seed in range(4):
        study, has_outlier, repeats = create_default_study(budget=320, seed=seed), False, []
        for trial in study:
            is_outlier = not has_outlier and trial.number >= 250 and trial.params == study.best().params
            study.tell(trial, add_seeded_noise(evaluate_tent)(trial) + 30 * is_outlier)
            has_outlier |= is_outlier
            repeats += [trial] * (trial.number >= 240 and trial.params == study.best().params)
        assert has_outlier
        assert len({(trial.seed, trial.params["x"]) for trial in repeats}) == len(repeats)


def create_checkpoint_with_shared_seeds():
    study = create_default_study(budget=200)
    for _ in range(60):
        trial = study.ask()
        study.tell(trial, add_seeded_noise(evaluate_tent)(trial))
    study.ask()
    return decode_frame(study.checkpoint())


def test_pending_trial_with_an_unknown_seed_group_is_completed():
    message = create_checkpoint_with_shared_seeds()
    message.pending.tags[0] = 2**52 + 16 * 10**6 + 10
    restored = Study.restore(encode_frame(message.SerializeToString()))
    assert len(run_to_budget(restored, after_result=restored.checkpoint)) == 140
    assert compute_tent_gap(restored.best()) < MAX_NOISY_GAP


def test_seed_group_with_an_impossible_count_is_rejected():
    message = create_checkpoint_with_shared_seeds()
    state = guided_pb2.GuidedSearchState.FromString(message.algorithm_state)
    assert state.seed_groups.states
    state.seed_groups.states[:] = [each % 4 + 4 * 10**15 for each in state.seed_groups.states]
    message.algorithm_state = state.SerializeToString()
    with pytest.raises(BadCheckpoint):
        Study.restore(encode_frame(message.SerializeToString()))


def test_shared_seeds_are_logged_and_restored():
    study = create_default_study(budget=80, log=True)
    trials = run_to_budget(study)
    assert [record.seed for record in study.log()] == [trial.seed for trial in trials]
    study.extend(420)
    study.ask_batch(3)
    first, second = (Study.restore(study.checkpoint()) for _ in range(2))
    later = run_to_budget(first)
    assert count_repeated_seeds(later)
    assert get_trial_trace(later[:3]) == get_trial_trace(second.ask_batch(3))


def test_share_seeds_must_be_a_bool():
    with pytest.raises(InvalidInput, match="share_seeds must be a bool, got 'no'"):
        Guided(share_seeds="no")
