"""Tests specific to `logli`. Those that it shares with `guided` are in tests/quality."""

import random
import statistics

import pytest

from loglip import BadCheckpoint, Choice, Float, Int, Study
from loglip_core.algorithms.noise import DriftEstimator, NoiseEstimator
from loglip_core.running_statistics import RunningStatistics
from loglip_core.serialization.frame import decode_frame, encode_frame
from loglip_core.serialization.short_float import encode_short_float
from loglip_core.v1 import logli_pb2
from tests.core.helpers import (
    LINE,
    PLANE,
    add_seeded_noise,
    create_study,
    evaluate_tent,
    get_trial_trace,
    run_to_budget,
)


def create_tent(optimum):
    return lambda params: 1 - statistics.mean(abs(x - optimum) for x in params.values())


def compute_regret(trials, mean):
    return sum(1 - mean(trial.params) for trial in trials)


def test_trials_do_not_favor_cell_centers():
    trials = run_to_budget(
        create_study("logli", {f"x{i}": Float(0, 1) for i in range(6)}, 300), add_seeded_noise(create_tent(0.5))
    )
    assert not {0.25, 0.5, 0.75} & {x for trial in trials for x in trial.params.values()}


def test_noise_free_search_in_eight_dimensions_beats_random_search():
    study = create_study("logli", {f"x{i}": Float(0, 1) for i in range(8)}, 1500)
    run_to_budget(study, lambda trial: create_tent(0.83)(trial.params))
    assert create_tent(0.83)(study.best().params) > 0.97  # the best of 1,500 random points has about 0.9


@pytest.mark.parametrize("space", [PLANE, {"x": Int(0, 3)}], ids=["floats", "four values"])
def test_regret_is_sublinear(space):
    trials = run_to_budget(create_study("logli", space, 12_000), add_seeded_noise(create_tent(0)))
    early, late = compute_regret(trials[:3000], create_tent(0)), compute_regret(trials[3000:], create_tent(0))
    assert late < 1.5 * early  # 3 times, if it were linear


def test_large_batches_are_filled_and_converge():
    study = create_study("logli", PLANE, 10_000)
    for _ in range(10):
        trials = study.ask_batch(1000)
        assert len(trials) == 1000
        study.tell_batch((trial, add_seeded_noise(create_tent(0.3))(trial)) for trial in trials)
    assert compute_regret(trials, create_tent(0.3)) < 60  # 290 at random
    assert create_tent(0.3)(study.best().params) > 0.98


def test_search_continues_when_results_are_lost():
    study, rng = create_study("logli", LINE, None, max_pending=50), random.Random(0)
    for _ in range(3000):
        trial = study.ask()
        if rng.random() > 0.3:
            study.tell(trial, add_seeded_noise(evaluate_tent)(trial))
    assert evaluate_tent(study.best().params) > 0.97


def test_residuals_after_a_rare_reward_are_not_estimated_as_drift():
    rng, results, noise, drift = random.Random(0), RunningStatistics(1, 0.0), NoiseEstimator(), DriftEstimator()
    for number in range(1, 1_000):
        reward, mean = rng.gauss(0, 0.1) + 100 * (number % 50 == 0), results.mean
        results.add(reward)
        drift.add_residual(reward - mean, noise.variance, results.variance)
        noise.add_repeat(reward, mean, number)
        assert drift.offset == 0


def create_risky_simulator(boundary):
    """The mean is x, but above `boundary` one trial in five returns a penalty value."""

    def simulate(trial):
        rng, x = random.Random(trial.seed), trial.params["x"]
        return -1e9 if x > boundary and rng.random() < 0.2 else rng.gauss(x, 0.2)

    return simulate


def test_study_with_penalties_is_restored_exactly():
    study = create_study("logli", {"x": Int(1, 5)}, 200)
    run_to_budget(study, create_risky_simulator(3))
    study.extend(200)
    restored = Study.restore(study.checkpoint())
    assert get_trial_trace(run_to_budget(restored, create_risky_simulator(3))) == get_trial_trace(
        run_to_budget(study, create_risky_simulator(3))
    )


def test_failing_incumbent_is_replaced():
    study = create_study("logli", budget=600)
    run_to_budget(
        study,
        lambda trial: (
            None if trial.number > 200 and trial.params["x"] < 0.5 else add_seeded_noise(evaluate_tent)(trial)
        ),
    )
    assert 0.5 <= study.best().params["x"] < 0.6


@pytest.mark.parametrize("workers", [1, 8])
def test_incumbent_survives_an_outage(workers):
    study, estimates = create_study("logli", budget=900), []
    simulate = add_seeded_noise(lambda params: 1 - 5 * abs(params["x"] - 0.3))
    run_to_budget(
        study, lambda t: None if 600 <= t.number < 800 else simulate(t), workers, lambda: estimates.append(study.best())
    )
    assert all(abs(estimate.params["x"] - 0.3) < 0.02 for estimate in estimates[590:790] + estimates[830:])


def test_constant_integer_reward_has_a_nonzero_interval():
    study = create_study("logli", budget=60)
    run_to_budget(study, lambda trial: 1.0)
    assert study.best().low < 0.97


def test_noise_free_interval_is_exact_if_only_the_best_reward_is_an_integer():
    study = create_study("logli", budget=60)
    run_to_budget(study, lambda trial: trial.params["x"])
    best = study.best()
    assert (best.low, best.high, best.at_bounds) == (1, 1, ("x",))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda state: state.challenger.ClearField("count"), "must have a reward"),
        (lambda state: setattr(state.incumbent, "point", b"\0"), "must have 4 bytes"),
        (lambda state: setattr(state, "validation_count", 10**6), "validation_count"),
        (lambda state: setattr(state, "reward_scale", encode_short_float(-1.0)), "reward_scale"),
        (lambda state: setattr(state, "elimination_regret", 0x7FF80000), "elimination_regret"),
        (lambda state: setattr(state.events, "sites", bytes(3)), "event site"),
        (lambda state: setattr(state.events, "sites", bytes(5)), "trial count"),
        (lambda state: setattr(state.events, "control_key", bytes(2)), "control_key"),
    ],
)
def test_invalid_state_is_rejected(corrupt, message):
    study = create_study("logli", budget=50)
    run_to_budget(study)
    saved = decode_frame(study.checkpoint())
    state = logli_pb2.LogLiState.FromString(saved.algorithm_state)
    corrupt(state)
    saved.algorithm_state = state.SerializeToString()
    with pytest.raises(BadCheckpoint, match=message):
        Study.restore(encode_frame(saved.SerializeToString()))


def run_in_batches(study, simulate, size=1000):
    """Run to the budget, and return the trials of each batch."""
    batches = []
    while not study.status().finished:
        batches.append(study.ask_batch(size))
        rewards = [(trial, simulate(trial)) for trial in batches[-1]]
        study.tell_batch((trial, reward) for trial, reward in rewards if reward is not None)
        for trial, reward in rewards:
            if reward is None:
                study.fail(trial)
    return batches


def test_stencil_search_improves_large_batches():
    study = create_study("logli", {f"x{i}": Float(0, 1) for i in range(6)}, 20_000)
    run_in_batches(study, add_seeded_noise(create_tent(0.83)))
    assert create_tent(0.83)(study.best().params) > 0.97  # 0.94 with cell elimination alone


def test_stencil_search_avoids_a_failing_region():
    study, simulate = create_study("logli", LINE, 20_000), add_seeded_noise(evaluate_tent)
    batches = run_in_batches(study, lambda trial: None if trial.params["x"] < 0.3 else simulate(trial))
    assert sum(trial.params["x"] < 0.3 for batch in batches[1:] for trial in batch) < 1000
    assert 0.3 <= study.best().params["x"] < 0.32


def test_stencil_search_is_restored_exactly():
    space = {"x": Float(0, 1), "n": Int(0, 5), "kind": Choice(["a", "b"])}
    study, simulate = create_study("logli", space, 6_000), add_seeded_noise(evaluate_tent)
    while not study.status().finished:
        restored = Study.restore(study.checkpoint())
        trials = study.ask_batch(400)
        assert get_trial_trace(restored.ask_batch(400)) == get_trial_trace(trials)
        study.tell_batch((trial, simulate(trial)) for trial in trials)
    assert logli_pb2.LogLiState.FromString(decode_frame(study.checkpoint()).algorithm_state).stencil.arms
