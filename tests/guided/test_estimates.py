"""Intervals, predictions and known standard errors."""

import math
import random
import statistics

import numpy as np
import pytest

from loglip import Study
from loglip_core.algorithms.base import EXTERNAL_TAG
from loglip_core.algorithms.guided.algorithm import GuidedSearch
from loglip_core.space import Space
from tests.guided.helpers import LINE, create_floats, run_study


def run_search(evaluate, budget, standard_error=None, dimension=1):
    search, rng = GuidedSearch(Space(create_floats(dimension)), budget, seed=0), random.Random(0)
    for remaining_budget in range(budget, 0, -1):
        point, tag = search.ask(remaining_budget)
        search.tell_outputs(point, tag, [evaluate(point, rng)], None if standard_error is None else [standard_error**2])
    return search


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
@pytest.mark.parametrize("rate", [0, 0.04, 0.97])
def test_interval_of_a_rate_lies_between_0_and_1(rate, direction):
    best, _ = run_study(LINE, lambda trial, rng: float(rng.random() < rate), 400, direction=direction)
    assert 0 <= best.low < best.high <= 1


@pytest.mark.external
def test_interval_is_not_widened_by_the_noise_of_other_configurations():
    def evaluate(trial, rng):
        distance = abs(trial.params["x"] - 0.3)
        return rng.gauss(-distance, 0.005 + 0.3 * max(distance - 0.1, 0))

    for seed in range(3):
        best, history = run_study(LINE, evaluate, 140, seed)
        rewards = [reward for params, reward in history if params == best.params][-best.count :]
        assert (best.high - best.low) / 2 < 3 * 1.96 * statistics.stdev(rewards) / math.sqrt(best.count)


@pytest.mark.external
def test_study_recreated_from_its_log_recommends_a_well_measured_configuration():
    def compute_rate(params):
        return 0.5 - 0.6 * math.dist(params.values(), (0.3, 0.7)) ** 2

    space = create_floats(2)
    original, history = run_study(space, lambda trial, rng: float(rng.random() < compute_rate(trial.params)), 3_000)
    study = Study(space, direction="maximize", budget=10)
    study.add(history)
    best = study.best()
    assert compute_rate(best.params) > compute_rate(original.params) - (original.high - original.low) / 2
    assert best.low <= compute_rate(best.params) <= best.high
    assert 50 <= best.count <= sum(params == best.params for params, _ in history)


@pytest.mark.parametrize("digits", [None, 9], ids=["integer", "float"])
def test_sharing_stops_if_the_objective_caches_by_seed(digits):
    cache = {}

    def evaluate(trial, rng):
        return cache.setdefault(trial.seed, round(1000 * rng.gauss(-abs(trial.params["x"] - 0.3), 0.05), digits))

    run_study(LINE, evaluate, 150)
    assert 150 - len(cache) <= (1 if digits else 8)


def test_prediction_covers_the_expected_reward_and_changes_no_state():
    search = run_search(lambda point, rng: rng.gauss(50 + math.sin(5 * point[0]), 0.1), 150)
    state, points = search.save_state(), np.linspace(0, 1, 101)[:, None]
    means, lows, highs = search.predict(points)
    expected = 50 + np.sin(5 * points[:, 0])
    assert np.mean((lows <= expected) & (expected <= highs)) > 0.8
    assert (highs - lows)[expected.argmax()] < 0.2
    assert search.save_state() == state
    restored = GuidedSearch(Space(create_floats(1)), 150, seed=0)
    restored.load_state(state)
    assert np.array_equal(restored.predict(points), (means, lows, highs))


def test_prediction_before_the_first_reward_is_unbounded():
    means, lows, highs = GuidedSearch(Space(LINE), 10, seed=0).predict(np.zeros((1, 1)))
    assert (math.isnan(means[0]), lows[0], highs[0]) == (True, -math.inf, math.inf)


def test_known_standard_error_gives_the_interval():
    search = GuidedSearch(Space(LINE), 10, seed=0)
    point, tag = search.ask(10)
    search.tell_outputs(point, tag, [5.0], [0.4**2])
    best = search.best()
    assert best.mean == 5
    assert 1.96 * 0.4 * 0.98 <= best.half_width <= 2 * 1.96 * 0.4  # It is widened for having been selected.


def test_precise_results_outweigh_imprecise_ones():
    search = GuidedSearch(Space(LINE), 10, seed=0)
    for index in range(17):
        is_precise = index % 2 == 0
        search.tell_outputs(
            (index / 16,), EXTERNAL_TAG, [index / 16 + (0 if is_precise else 0.5)], [1e-6 if is_precise else 1.0]
        )
    assert search.predict(np.array([[7 / 16]]))[0][0] == pytest.approx(7 / 16, abs=0.02)


def test_standard_error_of_zero_needs_no_test_for_noise():
    search = run_search(lambda point, rng: -abs(point[0] - 0.3), 25, standard_error=0.0)
    assert [observation.reward_count for observation in search.list_observations()] == [1] * 25
    assert search.best().half_width == 0


def test_added_noisy_results_without_replicates_are_averaged():
    search, rng = GuidedSearch(Space(LINE), 10, seed=0), random.Random(0)
    for _ in range(290):
        point = Space(LINE).snap_point([rng.random()])
        search.tell(point, EXTERNAL_TAG, float(rng.random() < 0.1 + 0.4 * point[0]))
    assert sum(observation.reward_count for observation in search.list_observations()) == 290
    assert search.predict(np.linspace(0, 1, 21)[:, None])[0].mean() == pytest.approx(
        0.3, abs=0.1
    )  # 3.7 standard errors
