"""Failed trials, penalty values and outliers do not mislead the search of `guided` or `logli`."""

import math
import statistics

import pytest

from loglip import Int, Study
from tests.quality.helpers import (
    MAX_NOISY_GAP,
    NOISY_GAP_FRACTION,
    PLANE,
    add_gaussian_noise,
    compute_random_gap,
    compute_tent_gap,
    create_study,
    evaluate_tent,
    run_study,
    run_trials,
)
from tests.success_rate import FIRST_SEED, assert_success_rate


@pytest.mark.parametrize(
    ("outlier", "trial_number"),
    [(-1e12, 0), (1e100, 20), (-1e12, 100), (1e100, 190), (10, 3), (100, 40), (1_000, 3)],
)
def test_single_outlier_does_not_mislead_the_search(algorithm, outlier, trial_number):
    def simulate(trial, rng):
        return outlier if trial.number == trial_number else rng.gauss(evaluate_tent(trial.params), 0.1)

    def is_accurate(seed):
        study = create_study(algorithm, 200, seed)
        history, best = run_trials(study, simulate), study.best()
        rewards = [reward for trial, reward in history if trial.params == best.params]
        # An outlier of the recommended configuration is data, and belongs in its mean.
        expected = statistics.fmean(rewards) if outlier in rewards else evaluate_tent(best.params)
        error = min(abs(best.mean - evaluate_tent(best.params)), abs(best.mean - expected) / max(abs(expected), 1))
        return compute_tent_gap(best) < MAX_NOISY_GAP and error < 0.2  # Twice the noise of one trial.

    assert_success_rate(is_accurate)


def test_failing_region_gets_half_the_trials_of_random_search(algorithm):
    def is_avoided(seed):
        study = create_study(algorithm, 600, seed)
        run_trials(study, add_gaussian_noise(lambda params: None if params["x"] < 0.2 else evaluate_tent(params)))
        return compute_tent_gap(study.best()) < MAX_NOISY_GAP and study.status().failed <= 0.2 * 600 / 2

    assert_success_rate(is_avoided)


def test_background_failures_do_not_mislead_the_search(algorithm):
    def simulate(trial, rng):
        return None if rng.random() < 0.1 else add_gaussian_noise()(trial, rng)

    assert_success_rate(lambda seed: compute_tent_gap(run_study(algorithm, simulate, 600, seed)) < MAX_NOISY_GAP)


def test_search_recovers_from_an_outage(algorithm):
    def simulate(trial, rng):
        return None if 300 <= trial.number < 600 else add_gaussian_noise()(trial, rng)

    assert_success_rate(lambda seed: compute_tent_gap(run_study(algorithm, simulate, 1_200, seed)) < MAX_NOISY_GAP)


@pytest.mark.parametrize("start", [None, {"x": 0.3}], ids=["no start", "failing start"])
def test_recommendation_that_starts_failing_is_replaced(algorithm, start):
    def simulate(trial, rng):
        is_failing = trial.number > 200 and trial.params["x"] < 0.5
        return None if is_failing else rng.gauss(evaluate_tent(trial.params), 0.05)

    def is_replaced(seed):
        return 0.5 <= run_study(algorithm, simulate, 1_000, seed, start=start).params["x"] < 0.5 + MAX_NOISY_GAP

    assert_success_rate(is_replaced)


def test_optimum_next_to_a_penalty_region_is_found(algorithm):
    def compute_profit(params):
        x = params["x"]
        return 0.0 if x < 0.33 else -3e6 if x > 0.9 else 250e3 * (x - 0.33) / 0.57 * (1 - (params["y"] - 0.2) ** 2)

    def simulate(trial, rng):
        return compute_profit(trial.params) * rng.gauss(1, 0.05)

    random_gap = compute_random_gap(lambda params: None if params["x"] > 0.9 else compute_profit(params), 250e3, PLANE)
    min_profit = 250e3 - NOISY_GAP_FRACTION * random_gap
    assert_success_rate(
        lambda seed: compute_profit(run_study(algorithm, simulate, 300, seed, PLANE).params) > min_profit
    )


def test_penalty_over_most_of_the_space_does_not_hide_the_optimum(algorithm):
    def evaluate(params):
        return -1e9 if params["x"] > 0.35 else 1 - 3 * math.hypot(params["x"] - 0.1, params["y"] - 0.7)

    random_gap = compute_random_gap(lambda params: None if params["x"] > 0.35 else evaluate(params), 1, PLANE)
    min_reward, simulate = 1 - NOISY_GAP_FRACTION * random_gap, add_gaussian_noise(evaluate, 0.05)
    assert_success_rate(lambda seed: evaluate(run_study(algorithm, simulate, 300, seed, PLANE).params) > min_reward)


def test_configuration_with_frequent_penalties_is_not_recommended(algorithm):
    def simulate(trial, rng):
        n = trial.params["n"]
        return -1e9 if n > 3 and rng.random() < 0.2 else rng.gauss(n, 0.2)

    assert_success_rate(lambda seed: run_study(algorithm, simulate, 400, seed, {"n": Int(1, 5)}).params["n"] == 3)


def test_lost_results_do_not_grow_the_checkpoint():
    study, sizes = Study(PLANE, direction="maximize", max_pending=20, seed=FIRST_SEED), []
    for number in range(4_000):
        trial = study.ask()
        if number % 3 and number < 3_500:
            study.tell(trial, evaluate_tent(trial.params) + 0.2 * math.sin(number * number))
        if number % 100 == 0:
            sizes.append(len(study.checkpoint()))
    assert max(sizes) <= 1024 + 20 * 150  # The limit for two floats, plus a generous size for each pending trial.
    assert max(sizes[20:]) < 1.5 * max(sizes[:10])


def test_recurring_rare_rewards_are_included_in_the_estimate(algorithm):
    """About 140 payoffs are expected at n=2, so the mean of 5 has a standard error of about 0.45."""

    def simulate(trial, rng):
        return rng.gauss(0, 0.1) + 100 * (rng.random() < (0.05 if trial.params["n"] == 2 else 0.005))

    def is_accurate(seed):
        best = run_study(algorithm, simulate, 3_000, seed, {"n": Int(1, 3)})
        return best.params == {"n": 2} and abs(best.mean - 5) < 4 * 0.45

    assert_success_rate(is_accurate)
