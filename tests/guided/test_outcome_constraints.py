"""Searches with outcome constraints, on problems whose optimum is known in closed form."""

import math
import random

import numpy as np
import pytest

from loglip import Float, Infeasible, Int, Measurement, Study
from loglip_core.algorithms.guided.multi_output.penalties import find_low_penalties
from tests.guided.helpers import create_floats, run_outputs

PLANE = create_floats(2)


def create_study(constraints, budget, seed=0, space=PLANE, **options):
    return Study(
        space, objectives={"cost": "minimize"}, outcome_constraints=constraints, budget=budget, seed=seed, **options
    )


def compute_cost(estimate):
    """The minimum of x + y with x * y >= 0.25 is 1, at (0.5, 0.5)."""
    return sum(estimate.params.values())


def test_optimum_on_a_boundary_is_found_for_outputs_of_any_magnitude():
    study = create_study(["area >= 0.25e-9", "load <= 1e12"], 25)
    run_outputs(study, lambda x, y: {"cost": 1e6 * (x + y), "area": 1e-9 * x * y, "load": math.exp(30 * x)})
    best = study.best()
    assert 1 <= compute_cost(best) < 1.005
    assert best.feasibility == 1
    assert best.margins["area >= 0.25e-9"].low == pytest.approx(1e-9 * math.prod(best.params.values()) - 0.25e-9)
    assert best.binding_constraints == ("area >= 0.25e-9",)


def test_thin_region_is_found_from_no_feasible_point():
    study = create_study(["0.25 <= area <= 0.251"], 30)
    history = run_outputs(study, lambda x, y: {"cost": x + y, "area": x * y})
    assert not any(0.25 <= x * y <= 0.251 for x, y in history[:6])
    assert 1 <= compute_cost(study.best()) < 1.01


def test_infeasible_problem_names_the_closest_configuration():
    study = create_study(["area >= 2"], 15)
    run_outputs(study, lambda x, y: {"cost": x + y, "area": x * y})
    with pytest.raises(Infeasible) as raised:
        study.best()
    assert raised.value.closest.margins["area >= 2"].mean == pytest.approx(-1, abs=0.01)


@pytest.mark.parametrize("seed_count", [2, pytest.param(20, marks=pytest.mark.external)])
def test_recommendation_under_noise_is_feasible_and_near_the_boundary(seed_count):
    """At 99% for each seed, two or more of 20 are infeasible with a probability of 2%."""
    areas = []
    for seed in range(seed_count):
        study, rng = create_study(["area >= 0.25"], 40, seed), random.Random(seed)
        run_outputs(study, lambda x, y, rng=rng: {"cost": x + y, "area": rng.gauss(x * y, 0.02)})
        best = study.best()
        assert best.low == best.high == compute_cost(best) < 1.08  # Two deviations of one result.
        areas.append(math.prod(best.params.values()))
    assert sum(area < 0.25 for area in areas) <= seed_count // 20


def test_relative_constraint_follows_the_start():
    study, rng = create_study(["area >= 0.5 * start.area"], 60, start={"x0": 0.625, "x1": 0.8}), random.Random(0)
    run_outputs(study, lambda x, y: {"cost": x + y, "area": rng.gauss(x * y, 0.02)})
    assert math.prod(study.best().params.values()) >= 0.25
    assert compute_cost(study.best()) < 1.08


def test_start_meets_a_bound_that_equals_its_own_mean():
    study, rng = create_study(["area >= start.area"], 12, start={"x0": 1.0, "x1": 1.0}), random.Random(0)
    run_outputs(study, lambda x, y: {"cost": x + y, "area": rng.gauss(x * y, 0.05)})
    assert study.best().params == {"x0": 1.0, "x1": 1.0}


@pytest.mark.external
def test_yield_of_a_binary_output_is_met():
    def compute_yield(x):
        return 1 / (1 + math.exp(-12 * (x - 0.3)))  # 0.9 at x = 0.483.

    study, rng = create_study(["passed >= 0.9"], 400, space={"x": Float(0, 1)}), random.Random(0)
    run_outputs(study, lambda x: {"cost": x, "passed": float(rng.random() < compute_yield(x))})
    best = study.best()
    assert compute_yield(best.params["x"]) >= 0.9
    assert best.params["x"] < 0.7
    assert best.metrics["passed"].low <= compute_yield(best.params["x"]) <= best.metrics["passed"].high <= 1


@pytest.mark.parametrize("outside", [None, {"cost": 1e9, "area": -1e9}], ids=["failure", "penalty"])
def test_constraint_is_combined_with_a_region_of_failures(outside):
    study = create_study(["area >= 0.25"], 50)
    run_outputs(study, lambda x, y: outside if x < 0.625 else {"cost": x + y, "area": x * y})
    assert 1.025 <= compute_cost(study.best()) < 1.05


def test_standard_error_of_one_output_leaves_the_other_exact():
    study, rng = create_study(["area >= 0.25"], 25), random.Random(0)
    run_outputs(study, lambda x, y: {"cost": x + y, "area": Measurement(rng.gauss(x * y, 0.02), sem=0.02)})
    best = Study.restore(study.checkpoint()).best()
    assert best == study.best()
    assert best.low == best.high
    assert 0 < best.metrics["area"].high - best.metrics["area"].low < 4 * 0.02


def test_parallel_trials_differ_and_reach_the_optimum():
    study = create_study(["area >= 0.25"], 40)
    history = run_outputs(study, lambda x, y: {"cost": x + y, "area": x * y}, batch_size=8)
    assert len(history) - len(set(history)) <= 2
    assert compute_cost(study.best()) < 1.005


def test_small_finite_space_is_exhausted_and_then_repeated():
    study = create_study(["area >= 6"], 30, space={"a": Int(1, 4), "b": Int(1, 4)})
    history = run_outputs(study, lambda a, b: {"cost": a + 1.1 * b, "area": a * b})
    assert len(history) == 30
    assert study.best().params == {"a": 3, "b": 2}


@pytest.mark.parametrize("constraints", [[], ["cost <= 5"]], ids=["one_reward", "constrained"])
@pytest.mark.parametrize("noise_std", [0, 0.05])
def test_added_results_outside_the_space_are_never_proposed_or_recommended(constraints, noise_std):
    study, rng = create_study(constraints, 30, space={"x": Float(0, 1)}), random.Random(0)
    study.add([({"x": x}, {"cost": rng.gauss(x, noise_std)}) for x in [-0.5 + index / 400 for index in range(150)]])
    assert study.best() is None
    study.add([({"x": -0.5}, {"cost": -0.5})])
    history = run_outputs(study, lambda x: {"cost": rng.gauss(x, noise_std)})
    assert all(0 <= x <= 1 for (x,) in history)
    assert 0 <= study.best().params["x"] < 0.1
    assert study.best().mean > -0.2


def test_constraint_on_a_new_output_keeps_what_is_known_of_the_objective():
    study = create_study([], 37)
    run_outputs(study, lambda x, y: {"cost": (x - 0.3) ** 2 + (y - 0.6) ** 2}, trial_count=25)
    previous = study.best().params
    study.update_spec(outcome_constraints=["load <= 0.5"])
    history = run_outputs(study, lambda x, y: {"cost": (x - 0.3) ** 2 + (y - 0.6) ** 2, "load": y})
    assert history[0] == tuple(previous.values())
    assert study.best().params["x1"] <= 0.5
    assert study.best().mean < 0.015


@pytest.mark.parametrize(
    ("spacing", "means", "expected_count"),
    [
        (0.2, [3, 2, 1, -1e9, -2e9], 2),
        (0.2, [-1, -1e2, -1e4, -1e6, -1e8], 0),
        (0.01, [-1e-9, -2e-9, -3e-9, -1, -2], 0),
    ],
    ids=["penalty", "heavy_tail", "converged"],
)
def test_only_means_below_a_cliff_are_penalties(spacing, means, expected_count):
    points = spacing * np.arange(5)[:, None]
    assert find_low_penalties(points, np.array(means, float), [means[1]], 0).sum() == expected_count


@pytest.mark.parametrize("offset", [0, -0.95])
@pytest.mark.parametrize(("success_count", "is_certified"), [(5, False), (100, True)])
def test_run_of_successes_certifies_a_yield(success_count, is_certified, offset):
    """A yield of 0.95 gives 5 successes in a row with a probability of 77%, and 100 with 0.6%."""
    study = create_study([f"passed >= {0.95 + offset}"], 10, space={"x": Float(0, 1)})
    study.add([({"x": 0.1}, {"cost": 0, "passed": offset})])
    study.add([({"x": 0.9}, {"cost": 1, "passed": 1 + offset})] * success_count)
    assert bool(study.get_pareto_front()) == is_certified


@pytest.mark.parametrize("constraints", [[], ["cost <= 5"]], ids=["one_reward", "constrained"])
def test_remaining_gain_is_unknown_at_first_and_small_at_the_optimum(constraints):
    study = create_study(constraints, 30, space={"x": Float(0, 1)})
    run_outputs(study, lambda x: {"cost": (x - 0.3) ** 2}, trial_count=4)
    assert study.backend.estimate_remaining_gain() is None
    run_outputs(study, lambda x: {"cost": (x - 0.3) ** 2})
    assert 0 <= study.backend.estimate_remaining_gain() < 0.05
