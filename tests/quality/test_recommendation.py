"""The recommendation of `guided` and `logli` is near the optimum, and its interval covers its expected reward."""

import functools
import math
import statistics

import pytest

from benchmarks.intervals import NOISES
from loglip import Choice, Float, Int
from loglip_core.algorithms import registry
from tests.quality.helpers import (
    LINE,
    MAX_NOISY_GAP,
    MAX_PRECISE_GAP,
    NOISY_GAP_FRACTION,
    PLANE,
    add_gaussian_noise,
    compute_tent_gap,
    create_study,
    evaluate_tent,
    is_covered,
    run_study,
    run_trials,
)
from tests.success_rate import FIRST_SEED, assert_success_rate

DEFECTIVE_COVERAGE = 0.6  # An interval that covers this rarely is detected with 95% probability.


def evaluate_probability_tent(params):
    """A mean that can also be the probability of a Bernoulli reward."""
    return 0.8 * evaluate_tent(params)


def create_simulator(noise_kind):
    return lambda trial, rng: NOISES[noise_kind](evaluate_probability_tent(trial.params), trial.params["x"], rng)


def test_interval_on_flat_objective_has_no_selection_bias(algorithm):
    simulate = add_gaussian_noise(lambda params: 0.5, 0.1)
    assert_success_rate(lambda seed: is_covered(run_study(algorithm, simulate, 30, seed), 0.5), DEFECTIVE_COVERAGE)


def test_interval_narrows_with_the_budget(algorithm):
    """16 times the trials should give a quarter of the width. Half is required."""

    def is_narrower(seed):
        short, long = (run_study(algorithm, add_gaussian_noise(), budget, seed) for budget in (30, 480))
        return long.high - long.low < (short.high - short.low) / 2

    assert_success_rate(is_narrower)


@pytest.mark.parametrize(("scale", "shift"), [(1e-15, 0), (1e6, 0), (1, -1e3), (-1, 0)])
def test_reward_scale_offset_and_sign_do_not_matter(algorithm, scale, shift):
    def simulate(trial, rng):
        return shift + scale * rng.gauss(evaluate_tent(trial.params), 0.1)

    def is_accurate(seed):
        best = run_study(algorithm, simulate, 200, seed, direction="maximize" if scale > 0 else "minimize")
        error = abs((best.mean - shift) / scale - evaluate_tent(best.params))
        return compute_tent_gap(best) < MAX_NOISY_GAP and error < 0.1  # The noise of one trial.

    assert_success_rate(is_accurate)


@pytest.mark.parametrize("trial_count", [1, 7, 37])
def test_interval_covers_before_the_budget_is_spent(algorithm, trial_count):
    def is_early_interval_valid(seed):
        study = create_study(algorithm, 500, seed)
        run_trials(study, add_gaussian_noise(), trial_count)
        return is_covered(study.best(), evaluate_tent(study.best().params))

    assert_success_rate(is_early_interval_valid, DEFECTIVE_COVERAGE)


@pytest.mark.parametrize("noise_kind", NOISES)
def test_optimum_is_found_under_each_noise_kind(algorithm, noise_kind):
    max_gap = MAX_PRECISE_GAP if noise_kind == "none" else MAX_NOISY_GAP
    budget = 2_400 if noise_kind == "0 or 1" else 600  # A Bernoulli reward has about four times the variance.
    simulate = create_simulator(noise_kind)
    assert_success_rate(lambda seed: compute_tent_gap(run_study(algorithm, simulate, budget, seed)) < max_gap)


@pytest.mark.parametrize("noise_kind", NOISES)
def test_interval_covers_under_each_noise_kind(algorithm, noise_kind):
    def is_interval_valid(seed):
        best = run_study(algorithm, create_simulator(noise_kind), 50, seed)
        return is_covered(best, evaluate_probability_tent(best.params))

    assert_success_rate(is_interval_valid, DEFECTIVE_COVERAGE)


@pytest.mark.parametrize("constant", [0.0, 0.1])
def test_constant_reward_is_reported_exactly(algorithm, constant):
    assert run_study(algorithm, lambda trial, rng: constant, 200, FIRST_SEED, PLANE).mean == constant


def test_extended_study_reaches_the_gap_of_its_total_budget(algorithm):
    def is_accurate(seed):
        study = create_study(algorithm, 10, seed)
        run_trials(study, add_gaussian_noise())
        study.extend(590)
        run_trials(study, add_gaussian_noise())
        return compute_tent_gap(study.best()) < MAX_NOISY_GAP

    assert_success_rate(is_accurate)


def test_periodic_drift_does_not_mislead_the_search(algorithm):
    def simulate(trial, rng):
        return add_gaussian_noise()(trial, rng) + 0.5 * math.sin(2 * math.pi * trial.number / 500)

    assert_success_rate(lambda seed: compute_tent_gap(run_study(algorithm, simulate, 3_000, seed)) < MAX_NOISY_GAP)


def test_window_tracks_a_moving_optimum_despite_a_formerly_optimal_start(algorithm):
    def simulate(trial, rng):
        mean = evaluate_tent(trial.params) if trial.number < 300 else 0.7 - abs(trial.params["x"] - 0.8)
        return rng.gauss(mean, 0.05)

    def is_tracking(seed):
        study = create_study(registry.create_options(algorithm, {"window": 150}), None, seed, start={"x": 0.3})
        run_trials(study, simulate, 300)
        first_gap = compute_tent_gap(study.best())
        run_trials(study, simulate, 150)
        return max(first_gap, compute_tent_gap(study.best(), 0.8)) < MAX_NOISY_GAP

    assert_success_rate(is_tracking)


def test_start_and_added_results_are_both_used(algorithm):
    """The added results have errors of at most 0.01, so the best of them has a gap of at most 0.02."""

    def is_better_than_start(seed):
        study = create_study(algorithm, 20, seed, start={"x": 0.35})
        study.add([({"x": i / 100}, evaluate_tent({"x": i / 100}) + 0.01 * math.sin(i * i)) for i in range(100)])
        assert compute_tent_gap(study.best()) < 0.02
        history = run_trials(study, add_gaussian_noise(noise_std=0.01))
        best = study.best()
        assert history[0][0].params == best.start.params == {"x": 0.35}
        return best.mean > best.start.mean and is_covered(best.start, 0.95)

    assert_success_rate(is_better_than_start)


@pytest.mark.parametrize(("budget", "noise_std"), [(10, 0.2), (40, 0.2), (300, 0.2), (400, 0.5)])
def test_estimate_is_the_mean_of_the_latest_rewards_of_its_configuration(algorithm, budget, noise_std):
    study = create_study(algorithm, budget, FIRST_SEED, PLANE)
    simulate = add_gaussian_noise(lambda params: evaluate_tent(params) if params["y"] < 0.7 else None, noise_std)
    history = run_trials(study, simulate)
    best = study.best()
    rewards = [reward for trial, reward in history if trial.params == best.params]
    assert None not in rewards
    assert 1 <= best.count <= len(rewards)
    assert best.mean == pytest.approx(statistics.fmean(rewards[-best.count :]))


def test_optimum_beyond_a_bound_is_reported_and_warm_starts_a_wider_study(algorithm):
    def is_successful(seed):
        narrow = create_study(algorithm, 200, seed, {"x": Float(0.5, 1)})
        history = run_trials(narrow, add_gaussian_noise(noise_std=0.02))
        wide = create_study(algorithm, 100, seed)
        wide.add([(trial.params, reward) for trial, reward in history])
        is_warm_started = compute_tent_gap(wide.best(), 0.5) < MAX_NOISY_GAP
        run_trials(wide, add_gaussian_noise(noise_std=0.02))
        is_at_bound = (narrow.best().params, narrow.best().at_bounds) == ({"x": 0.5}, ("x",))
        return is_at_bound and is_warm_started and compute_tent_gap(wide.best()) < MAX_NOISY_GAP

    assert_success_rate(is_successful)


def test_better_of_two_configurations_gets_most_trials_in_a_bounded_state(algorithm):
    """The gap equals the noise. The regret must be at most a fifth of an even split's."""

    def is_successful(seed):
        study = create_study(algorithm, 10_000, seed, {"on": Choice([True, False]), "fixed": Float(2, 2)})
        history = run_trials(study, add_gaussian_noise(lambda params: 0.2 * params["on"]))
        assert len(study.checkpoint()) <= 1024  # The documented limit for two floats.
        return study.best().params["on"] and sum(not trial.params["on"] for trial, _ in history) < 1_000

    assert_success_rate(is_successful)


@pytest.mark.parametrize("order", ["dabcef", "abcefd"])
def test_order_of_choices_does_not_matter(algorithm, order):
    simulate = add_gaussian_noise(lambda params: evaluate_tent(params) + {"d": 0.5, "a": 0.2}.get(params["kind"], 0))

    def is_accurate(seed):
        best = run_study(algorithm, simulate, 500, seed, LINE | {"kind": Choice(list(order))})
        return best.params["kind"] == "d" and compute_tent_gap(best) < NOISY_GAP_FRACTION * (0.29 + 0.38)

    assert_success_rate(is_accurate)


@pytest.mark.parametrize("payoff", [1, 9.99, 1_000, 1e-3])
def test_equal_bernoulli_rewards_do_not_give_a_zero_width_interval(algorithm, payoff):
    def compute_probability(params):
        return 0.9 - 0.6 * abs(params["x"] - 0.3)

    def simulate(trial, rng):
        return payoff * (rng.random() < compute_probability(trial.params))

    def is_interval_valid(estimate):
        return estimate.low < estimate.high and is_covered(estimate, payoff * compute_probability(estimate.params))

    get_best = functools.cache(lambda seed: run_study(algorithm, simulate, 30, seed, start={"x": 0.55}))
    assert_success_rate(lambda seed: is_interval_valid(get_best(seed)), DEFECTIVE_COVERAGE)
    assert_success_rate(lambda seed: is_interval_valid(get_best(seed).start), DEFECTIVE_COVERAGE)


def test_noise_free_integer_reward_gets_a_narrow_interval(algorithm):
    """The interval must be narrower than the effect of `k`, which is 45, despite the offset of 46,000."""

    def simulate(trial, rng):
        return 46_000 + abs(trial.params["n"] - 70) + 9 * trial.params["k"]

    def is_narrow(seed):
        best = run_study(algorithm, simulate, 40, seed, {"n": Int(1, 300), "k": Int(0, 5)}, direction="minimize")
        return best.high - best.low < 45

    assert_success_rate(is_narrow)
