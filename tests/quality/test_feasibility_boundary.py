"""`guided` finds an optimum on the boundary of a region where trials fail or return a penalty value."""

import random

import pytest

from loglip import Choice, Float, Study
from tests.quality.helpers import (
    PRECISE_GAP_FRACTION,
    add_gaussian_noise,
    compute_random_gap,
    create_study,
    run_study,
    run_trials,
)
from tests.success_rate import FIRST_SEED, assert_success_rate

SPACE = {name: Float(0, 1) for name in "abcd"}


# Each objective returns None outside its feasible region, and has a maximum of 0 on the region's boundary.
def evaluate_oblique_boundary(params):
    a, b, c, d = params.values()
    violation = (a - 0.7) + 2 * (b - 0.6) - (c - 0.3)
    reward = violation / 2 - (a - 0.7) ** 2 - (b - 0.6) ** 2 - (c - 0.3) ** 2 - (d - 0.8) ** 2
    return reward if violation <= 0 else None


def evaluate_corner(params):
    a, b, c, d = params.values()
    return (a - 0.63) + (0.27 - b) - (c - 0.2) ** 2 - (d - 0.8) ** 2 if a <= 0.63 and b >= 0.27 else None


def evaluate_small_region(params):
    a, b, c, d = params.values()
    return (a - 0.4) - (b - 0.7) ** 2 - (c - 0.2) ** 2 - (d - 0.8) ** 2 if a <= 0.4 else None


def assert_optimum_is_found(objective, infeasible_reward=None, noise_std=0.0):
    def evaluate(params):
        return infeasible_reward if (reward := objective(params)) is None else reward

    def is_accurate(seed):
        reward = objective(run_study("guided", add_gaussian_noise(evaluate, noise_std), 150, seed, SPACE).params)
        assert reward is not None, "the recommendation is infeasible"
        return -reward < max_gap

    max_gap = PRECISE_GAP_FRACTION * compute_random_gap(objective, 0, SPACE)
    assert_success_rate(is_accurate)


@pytest.mark.external
@pytest.mark.parametrize("objective", [evaluate_oblique_boundary, evaluate_corner])
def test_optimum_next_to_failures_is_found(objective):
    assert_optimum_is_found(objective)


@pytest.mark.external
def test_optimum_next_to_a_penalty_value_is_found():
    """Penalties and failures reach one classifier. Here most of the space has the penalty, which hinders detection."""
    assert_optimum_is_found(evaluate_small_region, infeasible_reward=-6.0)


@pytest.mark.external
def test_optimum_next_to_failures_is_found_under_noise():
    assert_optimum_is_found(evaluate_oblique_boundary, noise_std=0.03)


@pytest.mark.external
def test_scattered_failures_are_not_modeled_as_a_boundary():
    def evaluate(params):
        is_failing = random.Random(repr(params)).random() < 0.2
        return None if is_failing else -sum((value - 0.73) ** 2 for value in params.values())

    assert_optimum_is_found(evaluate)


@pytest.mark.external
def test_boundary_of_one_choice_does_not_apply_to_another():
    """The optimum is 0.6, and a random feasible configuration has a gap of 0.41."""

    def evaluate(params):
        limit = {"small": 0.3, "large": 0.8}[params["machine"]]
        return None if params["batch"] > limit else params["batch"] - 0.2 * (params["machine"] == "large")

    def is_accurate(seed):
        space = {"machine": Choice(["small", "large"]), "batch": Float(0, 1)}
        best = run_study("guided", add_gaussian_noise(evaluate, 0), 100, seed, space)
        return 0.6 - evaluate(best.params) < PRECISE_GAP_FRACTION * 0.41

    assert_success_rate(is_accurate)


def test_restored_study_proposes_the_same_trials_near_a_boundary():
    study, simulate = create_study("guided", 80, FIRST_SEED, SPACE), add_gaussian_noise(evaluate_corner, 0)
    run_trials(study, simulate, 40)
    restored = Study.restore(study.checkpoint())
    expected, actual = ([trial.params for trial, _ in run_trials(each, simulate)] for each in (study, restored))
    assert actual == expected
