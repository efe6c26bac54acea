"""The objective is the expected reward: rare rewards count, and configurations that sometimes fail are avoided."""

import math
import random
import statistics

import pytest

from loglip import Choice, Study
from tests.guided.helpers import LINE, create_floats, run_study
from tests.success_rate import assert_success_rate


@pytest.mark.parametrize("outlier", [-10_000, 10_000])
@pytest.mark.parametrize("number", [2, 150, 294])
def test_one_outlier_is_in_its_estimate_and_does_not_derail_the_search(outlier, number):
    def evaluate(trial, rng):
        return outlier if trial.number == number else rng.gauss(1 - abs(trial.params["x"] - 0.3), 0.02)

    best, history = run_study(LINE, evaluate, 300)
    assert best.params["x"] == pytest.approx(0.3, abs=0.1)
    own_rewards = [reward for params, reward in history if params == best.params]
    assert best.mean == pytest.approx(statistics.fmean(own_rewards), rel=0.1)
    assert best.low <= best.mean <= best.high < math.inf


@pytest.mark.external
@pytest.mark.parametrize("noise_std", [0, 0.05])
def test_region_with_rare_catastrophes_is_avoided(noise_std):
    """The requirement is 1 in 10 inside the region. At that rate, 3 or more of 5 has a probability of 0.9%."""

    def evaluate(trial, rng):
        return -10_000 if trial.params["x"] > 0.5 and rng.random() < 0.02 else rng.gauss(trial.params["x"], noise_std)

    estimates = [run_study(LINE, evaluate, 1_000, seed)[0] for seed in range(5)]
    assert 0.4 <= statistics.median(best.params["x"] for best in estimates) <= 0.5
    assert all(math.isfinite(best.high - best.low) for best in estimates)


@pytest.mark.external
def test_search_follows_rare_purchases_and_the_interval_includes_them():
    """The requirements are a median within 0.1 of the optimum, and 90% coverage.

    At those rates, fewer than 3 of 12 near the optimum has a probability of 1.9%, and fewer than 8 covered 0.4%.
    """

    def evaluate(trial, rng):
        return rng.gauss(0.1, 0.02) + 100 * (rng.random() < trial.params["x"] / 200)

    estimates = [run_study(LINE, evaluate, 5_000, seed)[0] for seed in range(12)]
    assert sum(best.params["x"] >= 0.9 for best in estimates) >= 3
    assert sum(best.low <= 0.1 + best.params["x"] / 2 <= best.high < math.inf for best in estimates) >= 8


@pytest.mark.external
@pytest.mark.parametrize("noise_std", [0, 0.05])
def test_region_in_which_half_of_the_trials_fail_is_avoided(noise_std):
    def evaluate(trial, rng):
        return None if trial.params["x"] > 0.5 and rng.random() < 0.5 else rng.gauss(trial.params["x"], noise_std)

    def is_avoided(seed):
        best, _ = run_study(LINE, evaluate, 100, seed)
        return 0.4 <= best.params["x"] <= 0.5 and best.failure_count == 0

    assert_success_rate(is_avoided)


def test_failures_of_the_recommendation_are_counted():
    def evaluate(trial, rng):
        return None if rng.random() < 0.2 else rng.gauss(trial.params["on"], 0.1)

    best, history = run_study({"on": Choice([0, 1])}, evaluate, 100)
    assert best.params == {"on": 1}
    assert best.failure_count == history.count(({"on": 1}, None)) > 0


@pytest.mark.external
def test_noisy_boundary_does_not_send_the_recommendation_back_to_the_start():
    def evaluate(trial, rng):
        x = list(trial.params.values())
        return None if min(x[0] * x[1], x[6]) + rng.gauss(0, 0.03) < 0.2 else sum(x)

    space = create_floats(7)
    best, history = run_study(space, evaluate, 150, 1, direction="minimize", start=dict.fromkeys(space, 0.9))
    assert best.mean < 2 * min(reward for _, reward in history if reward is not None) < 6.3


@pytest.mark.external
def test_failures_at_a_uniform_rate_never_move_the_recommendation_from_the_optimum():
    def stays_near_optimum(seed):
        study, rng = Study(LINE, direction="maximize", budget=80, seed=seed), random.Random(seed)
        for trial in study:
            if rng.random() < 0.25:
                study.fail(trial)
            else:
                study.tell(trial, 1 - abs(trial.params["x"] - 0.3) + rng.gauss(0, 0.05))
            if trial.number > 30 and abs(study.best().params["x"] - 0.3) > 0.15:  # A loss of 3 noise deviations.
                return False
        return True

    assert_success_rate(stays_near_optimum, defective_rate=0.6)
