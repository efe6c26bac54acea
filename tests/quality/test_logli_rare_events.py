"""`logli` under rare events: every outlier counts, risky configurations are not recommended, and intervals cover."""

import statistics

import pytest

from loglip import Choice, Float, Int, Study
from loglip_core.algorithms import registry
from loglip_core.algorithms.base import EXTERNAL_TAG
from loglip_core.policy.start_baseline import StartBaseline
from loglip_core.space import Space
from tests.core.helpers import create_test_options, get_trial_trace
from tests.quality.helpers import (
    LINE,
    MAX_NOISY_GAP,
    PLANE,
    add_gaussian_noise,
    compute_tent_gap,
    create_study,
    create_trial_rng,
    create_unit_cube,
    evaluate_tent,
    is_covered,
    run_study,
    run_trials,
)
from tests.success_rate import FIRST_SEED, assert_success_rate

DEFECTIVE_RATE = 0.6
SLOW = pytest.mark.external


def create_hazard(boundary, probability, penalty, noise_std=0.0, background_failure_rate=0.0):
    """Return a simulator whose reward is x. Above `boundary`, it returns `penalty` (or fails) with `probability`."""

    def simulate(trial, rng):
        x = trial.params["x"]
        if rng.random() < background_failure_rate:
            return None
        return penalty if x > boundary and rng.random() < probability else rng.gauss(x, noise_std)

    return simulate


def simulate_all_events(trial, rng):
    """Failures and outliers everywhere, so that every field of the state is set."""
    if rng.random() < 0.1:
        return None
    return rng.gauss(-max(abs(x - 0.3) for x in trial.params.values()), 0.05) - 1e4 * (rng.random() < 0.02)


@pytest.mark.parametrize("outlier", [-10_000, -5, 30, 1e100])
@pytest.mark.parametrize("space", [LINE, {"x": Float(0, 1, step=0.1)}], ids=["continuous", "finite"])
@pytest.mark.parametrize("noise_std", [0, 0.05])
def test_outlier_at_the_recommendation_is_included_in_its_estimate(outlier, space, noise_std):
    def is_included(seed):
        study, simulate = create_study("logli", 300, seed, space), add_gaussian_noise(noise_std=noise_std)
        history, told_params = [], None
        for trial in study:
            reward = simulate(trial, create_trial_rng(trial))
            if told_params is None and trial.number >= 285 and trial.params == study.best().params:
                reward, told_params = outlier, trial.params
            study.tell(trial, reward)
            history.append((trial.params, reward))
        best = study.best()
        assert told_params is not None
        if best.params == told_params:
            assert best.mean == pytest.approx(
                1 + (outlier - 1) / best.count, rel=1e-5, abs=0.1 * bool(noise_std) + 1e-2
            )
            assert best.count <= sum(params == told_params for params, _ in history)
            assert best.low <= best.mean <= best.high
        return compute_tent_gap(best) < MAX_NOISY_GAP

    assert_success_rate(is_included)


def test_outlier_of_a_stencil_trial_at_the_recommendation_is_included():
    study, simulate = create_study("logli", 4_000, FIRST_SEED), add_gaussian_noise(noise_std=0.05)
    for _ in range(3):
        study.tell_batch((trial, simulate(trial, create_trial_rng(trial))) for trial in study.ask_batch(1_000))
    trials = study.ask_batch(1_000)
    params = study.best().params
    repeats = [trial for trial in trials if trial.params == params]
    for trial in repeats[:: len(repeats) // 20]:
        restored = Study.restore(study.checkpoint())
        restored.tell(trial, -1e6)
        assert restored.best().params != params or restored.best().mean < -100


@pytest.mark.parametrize("outlier", [-1e12, -1_000, 10, 1_000, 1e100])
@pytest.mark.parametrize("trial_number", [0, 3, 31])
def test_early_outlier_does_not_mislead_the_search(outlier, trial_number):
    def simulate(trial, rng):
        return outlier if trial.number == trial_number else rng.gauss(evaluate_tent(trial.params), 0.1)

    assert_success_rate(lambda seed: compute_tent_gap(run_study("logli", simulate, 300, seed)) < MAX_NOISY_GAP)


@pytest.mark.parametrize(
    ("boundary", "probability", "penalty", "options", "space"),
    [
        pytest.param(0.5, 0.02, -10_000, {}, LINE, marks=SLOW),
        pytest.param(0.5, 0.5, None, {}, LINE, marks=SLOW),
        pytest.param(0.37, 0.02, -10_000, {"noise_std": 0.1}, LINE, marks=SLOW),
        pytest.param(0.7, 0.02, -10_000, {"noise_std": 0.02}, PLANE, marks=SLOW),
        pytest.param(0.6, 0.1, -20, {"noise_std": 0.05}, LINE, marks=SLOW),
        pytest.param(0.63, 0.1, None, {"noise_std": 0.05}, LINE, marks=SLOW),
        pytest.param(0.43, 0.5, None, {"noise_std": 0.1, "background_failure_rate": 0.1}, PLANE, marks=SLOW),
    ],
)
def test_recommendation_avoids_a_region_with_more_events(boundary, probability, penalty, options, space):
    simulate = create_hazard(boundary, probability, penalty, **options)
    assert_success_rate(
        lambda seed: run_study("logli", simulate, 1_000, seed, space).params["x"] <= boundary, DEFECTIVE_RATE
    )


@pytest.mark.parametrize("penalty", [-1e9, None])
def test_best_value_without_events_is_found_in_a_finite_space(penalty):
    simulate = create_hazard(3, 0.2, penalty, 0.2)
    assert_success_rate(lambda seed: run_study("logli", simulate, 600, seed, {"x": Int(1, 5)}).params["x"] == 3)


@SLOW
def test_recommendation_approaches_the_boundary_of_a_failing_region():
    """A random configuration without failures has a gap of 0.25. A third of that is required."""
    simulate = create_hazard(0.5, 0.5, None, 0.02)
    assert_success_rate(lambda seed: 0 <= 0.5 - run_study("logli", simulate, 1_000, seed).params["x"] < 0.25 / 3)


@pytest.mark.parametrize(("probability", "event"), [(0.01, None), (0.2, None), pytest.param(0.02, -1e4, marks=SLOW)])
def test_uniform_events_do_not_move_the_recommendation(probability, event):
    def simulate(trial, rng):
        return event if rng.random() < probability else rng.gauss(evaluate_tent(trial.params), 0.1)

    assert_success_rate(lambda seed: compute_tent_gap(run_study("logli", simulate, 1_000, seed)) < MAX_NOISY_GAP)


@SLOW
def test_search_follows_rare_high_rewards():
    """The rate rises with x to 1 in 200, so a recommendation above 0.5 has more than half of the best rate."""

    def simulate(trial, rng):
        return rng.gauss(0.1, 0.02) + 100 * (rng.random() < trial.params["x"] / 200)

    assert_success_rate(lambda seed: run_study("logli", simulate, 5_000, seed).params["x"] > 0.5, 0.5)


@pytest.mark.parametrize(
    ("probability", "size", "failure_rate", "budget"),
    [
        (0.04, 100, 0, 300),
        (0, 0, 0.3, 300),
        pytest.param(0.005, 100, 0, 5_000, marks=SLOW),
        pytest.param(0.02, -10_000, 0.1, 1_000, marks=SLOW),
        pytest.param(0.02, -2, 0, 1_000, marks=SLOW),
    ],
)
def test_interval_covers_under_rare_events_and_failures(probability, size, failure_rate, budget):
    def simulate(trial, rng):
        if rng.random() < failure_rate:
            return None
        tent = evaluate_tent(trial.params)
        return rng.gauss(tent, 0.05) + size * (rng.random() < probability * tent)

    def is_interval_valid(seed):
        best = run_study("logli", simulate, budget, seed)
        return is_covered(best, evaluate_tent(best.params) * (1 + size * probability))

    assert_success_rate(is_interval_valid, DEFECTIVE_RATE)


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
@pytest.mark.parametrize("rate", [0, 0.04, 0.97])
def test_interval_of_a_rate_is_within_zero_and_one(direction, rate):
    def is_interval_valid(seed):
        study = create_study("logli", 400, seed, direction=direction, start={"x": 0.5})
        for _ in range(10):
            run_trials(study, lambda trial, rng: rng.random() < rate, 40)
            best = study.best()
            assert all(0 <= each.low <= each.mean <= each.high <= 1 for each in (best, best.start))
        return is_covered(best, rate)

    assert_success_rate(is_interval_valid, DEFECTIVE_RATE)


def test_interval_follows_the_noise_at_the_recommendation():
    """The noise is 50 times larger far from the optimum. The half-width must be within 3 times that of a t interval."""

    def simulate(trial, rng):
        return rng.gauss(evaluate_tent(trial.params), 0.005 + 0.5 * (trial.params["x"] - 0.3) ** 2)

    def is_narrow(seed):
        study = create_study("logli", 80, seed)
        history = run_trials(study, simulate)
        best = study.best()
        rewards = [reward for trial, reward in history if trial.params == best.params]
        return (best.high - best.low) / 2 < 3 * 2.2 * statistics.stdev(rewards) / len(rewards) ** 0.5

    assert_success_rate(is_narrow, DEFECTIVE_RATE)


@pytest.mark.parametrize("name", [name for name in registry.ALGORITHMS if name != "guided"])
def test_failure_count_is_reported_and_restored(name):
    """Two trials in seven fail, so the recommendation has failures, and never more than were told."""
    space = Space({"on": Choice([False, True])})
    start = space.encode_params({"on": False})
    inner, restored = (create_test_options(name).build_algorithm(space, 600, FIRST_SEED) for _ in range(2))
    baseline, failed_points = StartBaseline(inner, start, True), []
    for index in range(600):
        point, tag = (start, EXTERNAL_TAG) if baseline.is_due(index) else inner.ask(600 - index)
        failed_points += [point] * (is_failure := index % 7 < 2)
        inner.tell(point, tag, reward := None if is_failure else point[0] + 0.01 * (index % 3))
        if point == start:
            baseline.record_reward(reward)
    restored.load_state(inner.save_state())
    assert restored.best() == inner.best()
    assert 0 < inner.best().failure_count <= failed_points.count(inner.best().point)
    assert baseline.estimate_start().failure_count == failed_points.count(start)


@pytest.mark.parametrize("budget", [1_000, pytest.param(30_000, marks=SLOW)])
@pytest.mark.parametrize(("dimension", "limit"), [(2, 384), (10, 768)])
def test_checkpoint_size_is_within_its_limit_under_events(dimension, limit, budget):
    study = create_study("logli", budget, FIRST_SEED, {name: Float(-1, 2) for name in create_unit_cube(dimension)})
    while run_trials(study, simulate_all_events, budget // 500):
        assert len(study.checkpoint()) <= limit


@pytest.mark.parametrize("batch_size", [pytest.param(1, marks=SLOW), 7, 250])
def test_study_with_events_is_restored_exactly(batch_size):
    study, simulate = (
        create_study("logli", 400 + 6 * batch_size, FIRST_SEED, PLANE),
        create_hazard(0.5, 0.1, -1e3, 0.05, 0.1),
    )
    restored = Study.restore(study.checkpoint())
    while not study.status().finished:
        trials = study.ask_batch(batch_size)
        assert get_trial_trace(restored.ask_batch(batch_size)) == get_trial_trace(trials)
        for trial in trials:
            reward = simulate(trial, create_trial_rng(trial))
            for each in study, restored:
                each.fail(trial.id) if reward is None else each.tell(trial.id, reward)
        restored = Study.restore(restored.checkpoint())
        assert restored.best() == study.best()
