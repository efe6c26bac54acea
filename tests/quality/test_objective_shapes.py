"""`guided` on objectives that defeat a local search: multimodal, ill-conditioned, high-dimensional or drifting."""

import math
import random

import pytest

from loglip import Choice
from loglip_core.algorithms.guided.algorithm import GuidedSearch
from loglip_core.space import Space
from loglip_core.v1.guided_pb2 import GuidedSearchState
from tests.quality.helpers import (
    LINE,
    NOISY_GAP_FRACTION,
    PLANE,
    PRECISE_GAP_FRACTION,
    add_gaussian_noise,
    compute_random_gap,
    create_study,
    create_unit_cube,
    run_study,
    run_trials,
)
from tests.success_rate import assert_success_rate


def evaluate_cone(params):
    return -math.dist(params.values(), [0.3] * len(params))


def assert_gap_fraction(fraction, objective, optimum, space, budget, simulate):
    """Require a gap of at most `fraction` of a random configuration's."""
    min_reward = optimum - fraction * compute_random_gap(objective, optimum, space)
    assert_success_rate(lambda seed: objective(run_study("guided", simulate, budget, seed, space).params) > min_reward)


def assert_precise_gap(objective, optimum, space, budget, noise_std=0):
    simulate = add_gaussian_noise(objective, noise_std)
    assert_gap_fraction(PRECISE_GAP_FRACTION, objective, optimum, space, budget, simulate)


@pytest.mark.external
def test_better_basin_is_found_on_every_axis_of_a_separable_objective():
    """A point in the lower basin of any axis has a reward of at most 0.4."""

    def evaluate(params):
        return sum(max(0.1 - 10 * (x - 0.2) ** 2, -10 * (x - 0.75) ** 2) for x in params.values())

    simulate = add_gaussian_noise(evaluate, 0)
    assert_success_rate(lambda seed: run_study("guided", simulate, 150, seed, create_unit_cube(5)).mean > 0.4)


@pytest.mark.external
def test_narrow_global_maximum_is_found_beside_a_broad_local_one():
    def evaluate(params):
        broad, narrow = (math.dist(params.values(), center) ** 2 for center in ((0.2, 0.3), (0.8, 0.75)))
        return max(0.7 * math.exp(-broad / 0.2), math.exp(-narrow / 0.02))

    assert_precise_gap(evaluate, 1, PLANE, 600)


def test_oblique_ridge_is_followed_despite_irrelevant_parameters():
    """The gap is compared with that of a random point on the ridge, which is about 0.12."""

    def evaluate(params):
        return -30 * (params["x"] - params["y"] + 0.4) ** 2 - (params["x"] + params["y"] - 1) ** 2

    def is_accurate(seed):
        best = run_study("guided", add_gaussian_noise(evaluate, 0.01), 150, seed, PLANE | create_unit_cube(3))
        return -evaluate(best.params) < PRECISE_GAP_FRACTION * 0.12

    assert_success_rate(is_accurate)


@pytest.mark.external
@pytest.mark.filterwarnings("error")
def test_noise_free_quadratic_in_50_dimensions_is_solved_without_numerical_warnings():
    assert_precise_gap(lambda params: -(evaluate_cone(params) ** 2), 0, create_unit_cube(50), 300)


@pytest.mark.external
def test_noise_free_regret_without_a_budget_is_small():
    def has_low_regret(seed):
        history = run_trials(create_study("guided", None, seed, PLANE), add_gaussian_noise(evaluate_cone, 0), 1_000)
        regret = -sum(reward for _, reward in history[500:])
        return regret / 500 < PRECISE_GAP_FRACTION * compute_random_gap(evaluate_cone, 0, PLANE)

    assert_success_rate(has_low_regret)


@pytest.mark.external
def test_small_discontinuity_does_not_hide_the_adjacent_optimum():
    def evaluate(params):
        return params["x"] - (params["y"] - 0.4) ** 2 - 3 * (params["x"] > 0.7)

    min_reward = 0.7 - PRECISE_GAP_FRACTION * compute_random_gap(
        lambda params: None if params["x"] > 0.7 else evaluate(params), 0.7, PLANE
    )
    simulate = add_gaussian_noise(evaluate, 0.03)
    assert_success_rate(lambda seed: evaluate(run_study("guided", simulate, 100, seed, PLANE).params) > min_reward)


@pytest.mark.external
@pytest.mark.parametrize(("value_count", "noise_std", "others"), [(200, 0, {}), (50, 0.01, LINE)])
def test_best_value_of_a_long_choice_is_found(value_count, noise_std, others):
    def evaluate(params):
        index = params["index"]
        return index * 37 % value_count / value_count + (index == 17) - abs(params.get("x", 0) - 0.3)

    space, simulate = {"index": Choice(range(value_count))} | others, add_gaussian_noise(evaluate, noise_std)
    assert_success_rate(lambda seed: run_study("guided", simulate, 600, seed, space).params["index"] == 17)


@pytest.mark.external
def test_many_small_extensions_continue_the_search():
    """Most of the added trials must go to the search, not to validating the recommendation."""

    def is_searching(seed):
        study, simulate = create_study("guided", 40, seed, create_unit_cube(5)), add_gaussian_noise(evaluate_cone, 0.1)
        run_trials(study, simulate)
        repeat_count = 0
        for _ in range(40):
            study.extend(2)
            recommended = study.best().params
            repeat_count += sum(trial.params == recommended for trial, _ in run_trials(study, simulate))
        return repeat_count < 80 / 2

    assert_success_rate(is_searching)


@pytest.mark.external
def test_repeats_of_selected_points_are_not_estimated_as_drift():
    def has_no_trend(seed):
        search, rng = GuidedSearch(Space(create_unit_cube(20)), 1_000, seed), random.Random(seed)
        for remaining_budget in range(1_000, 400, -1):
            point, tag = search.ask(remaining_budget)
            search.tell(point, tag, rng.gauss(-(math.dist(point, [0.3] * 20) ** 2), 0.25))
        return GuidedSearchState.FromString(search.save_state()).drift.slope == 0

    assert_success_rate(has_no_trend)


@pytest.mark.external
def test_drift_that_has_ended_does_not_limit_precision():
    def simulate(trial, rng):
        return rng.gauss(evaluate_cone(trial.params), 0.1) + min(trial.number / 400, 1)

    assert_gap_fraction(PRECISE_GAP_FRACTION, evaluate_cone, 0, PLANE, 10_000, simulate)


@pytest.mark.external
@pytest.mark.parametrize(
    "compute_drift",
    [lambda t: t / 1_000, lambda t: -t / 1_000, lambda t: 0.5 * (t > 500)],
    ids=["rising", "falling", "step"],
)
def test_drift_does_not_mislead_the_search(compute_drift):
    """test_recommendation.py has a periodic drift."""

    def simulate(trial, rng):
        return rng.gauss(evaluate_cone(trial.params), 0.1) + compute_drift(trial.number)

    assert_gap_fraction(NOISY_GAP_FRACTION, evaluate_cone, 0, create_unit_cube(3), 1_000, simulate)


@pytest.mark.external
def test_late_regret_stays_small_in_large_batches():
    def has_low_regret(seed):
        study, rng, regret = create_study("guided", 50_000, seed, PLANE), random.Random(seed), 0.0
        trials = study.ask_batch(1_000)
        while trials:
            regret -= sum(evaluate_cone(trial.params) for trial in trials if trial.number >= 10_000)
            trials = study.exchange([(trial, rng.gauss(evaluate_cone(trial.params), 0.1)) for trial in trials], 1_000)
        return regret / 40_000 < PRECISE_GAP_FRACTION * compute_random_gap(evaluate_cone, 0, PLANE)

    assert_success_rate(has_low_regret)
