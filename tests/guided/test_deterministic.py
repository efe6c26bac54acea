"""Without noise, a budget is spent on new configurations, and the best one that was run is recommended."""

import itertools
import math

import pytest

from loglip import Choice, Int
from tests.guided.helpers import count_repeats, create_floats, run_study

MAX_REPEATS = 3


def evaluate_rosenbrock(trial, rng):
    z = [4 * x - 2 for x in trial.params.values()]
    return sum(100 * (b - a * a) ** 2 + (1 - a) ** 2 for a, b in itertools.pairwise(z))


def test_basin_in_a_plateau_is_found():
    def evaluate(trial, rng):
        return min(1, math.dist(trial.params.values(), (0.71, 0.23)) / 0.08)

    best, history = run_study(create_floats(2), evaluate, 200, direction="minimize")
    assert best.mean < 0.1
    assert count_repeats(history) <= MAX_REPEATS


@pytest.mark.external
@pytest.mark.parametrize("batch_size", [1, 16])
def test_budget_is_not_spent_on_repeats(batch_size):
    best, history = run_study(create_floats(4), evaluate_rosenbrock, 160, 0, batch_size, "minimize")
    assert count_repeats(history) <= MAX_REPEATS
    assert best.low == best.mean == best.high == min(reward for _, reward in history)


@pytest.mark.parametrize("batch_size", [1, 16])
def test_optimum_of_a_large_integer_range_is_exact(batch_size):
    def evaluate(trial, rng):
        return abs(trial.params["n"] - 345_678)

    best, history = run_study({"n": Int(1, 10**6)}, evaluate, 160, 0, batch_size, "minimize")
    assert best.params == {"n": 345_678}
    assert count_repeats(history) <= MAX_REPEATS


@pytest.mark.external
def test_finite_space_is_exhausted_before_anything_is_repeated():
    def evaluate(trial, rng):
        return math.sin(1e3 * trial.params["n"] + 77 * trial.params["kind"])

    best, history = run_study({"n": Int(1, 30), "kind": Choice(range(4))}, evaluate, 125)
    assert len(history) - count_repeats(history) == 120  # More configurations than the store has rows.
    assert best.mean == max(reward for _, reward in history)


@pytest.mark.parametrize("budget", [4, 5, 6])
def test_tiny_budget_recommends_the_best_configuration_that_was_run(budget):
    for seed in range(10):
        best, history = run_study(
            create_floats(2), lambda t, rng: -math.dist(t.params.values(), (0.3, 0.6)), budget, seed
        )
        assert (best.params, best.mean) == max(history, key=lambda result: result[1])
