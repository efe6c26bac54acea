"""Searches with several objectives, and the bounded state of every search with several outputs."""

import math
import random

import numpy as np
import pytest

from loglip import Study
from tests.guided.helpers import create_floats, run_outputs
from tests.service.fake_clock import FakeClock

OBJECTIVES = {"left": "minimize", "right": "minimize"}


def evaluate_distances(x, y, *others):
    """The Pareto set is the segment from (0.2, 0.3) to (0.8, 0.3), on which the outputs sum to 0.6."""
    return {"left": math.hypot(x - 0.2, y - 0.3), "right": math.hypot(x - 0.8, y - 0.3)}


def add_noise(outputs, rng, noise_std):
    return {name: rng.gauss(value, noise_std) for name, value in outputs.items()}


@pytest.mark.external
def test_front_is_bounded_spread_and_made_of_trials():
    study = Study(create_floats(2), objectives=OBJECTIVES, budget=120, seed=0)
    history, front = run_outputs(study, evaluate_distances), study.get_pareto_front()
    assert len(front) == 50
    assert {tuple(each.params.values()) for each in front} <= set(history)
    means = np.array([[each.metrics[name].mean for name in OBJECTIVES] for each in front])
    assert (np.diff(means[:, 0]) > 0).all()
    assert (np.diff(means[:, 1]) < 0).all()
    assert np.diff([0, *means[:, 0], 0.6]).max() < 4 * 0.6 / 50
    assert np.median(means.sum(1)) < 0.603


def test_bound_on_an_objective_trims_the_front():
    study = Study(create_floats(2), objectives=OBJECTIVES, outcome_constraints=["left <= 0.3"], budget=30, seed=0)
    run_outputs(study, evaluate_distances)
    assert 0.27 < max(each.mean for each in study.get_pareto_front()) <= 0.3


@pytest.mark.external
def test_intervals_of_a_noisy_front_cover_the_true_outputs():
    study, rng = Study(create_floats(2), objectives=OBJECTIVES, budget=100, seed=0), random.Random(0)
    run_outputs(study, lambda x, y: add_noise(evaluate_distances(x, y), rng, 0.05))
    pairs = [
        (each.metrics[name], value)
        for each in study.get_pareto_front()
        for name, value in evaluate_distances(*each.params.values()).items()
    ]
    assert np.mean([interval.low <= value <= interval.high for interval, value in pairs]) >= 0.85
    assert np.median([interval.high - interval.low for interval, _ in pairs]) < 4 * 0.05  # That of one result.


def test_eight_objectives_find_the_set_where_they_conflict():
    names = [f"y{index}" for index in range(8)]
    centers = [(0.3 + 0.2 * math.cos(angle), 0.6 + 0.2 * math.sin(angle)) for angle in np.arange(8) * math.pi / 4]
    study = Study(create_floats(2), objectives=dict.fromkeys(names, "minimize"), budget=25, seed=0)
    history = run_outputs(
        study, lambda *point: {name: math.dist(point, center) ** 2 for name, center in zip(names, centers, strict=True)}
    )
    assert sum(math.dist(point, (0.3, 0.6)) < 0.22 for point in history[-12:]) >= 9  # At random, 2 would be.


CONSTRAINED = {"objectives": {"left": "minimize"}, "outcome_constraints": ["right <= 0.3"]}
FRONT_BYTES = 50 * (4 * 2 + 8 * 2 + 4)


@pytest.mark.parametrize("noise_std", [0, 0.05])
@pytest.mark.parametrize(
    ("arguments", "budget", "limit"),
    [
        pytest.param(CONSTRAINED, 80, 2 * 1024, id="short"),
        pytest.param(CONSTRAINED, 2_000, 2 * 1024, id="constrained", marks=pytest.mark.external),
        pytest.param({"objectives": OBJECTIVES}, 2_000, 2 * 1024 + FRONT_BYTES, id="front", marks=pytest.mark.external),
    ],
)
def test_state_is_bounded_and_is_restored_exactly(monkeypatch, budget, arguments, limit, noise_std):
    FakeClock(monkeypatch)  # A checkpoint stores the longest trial duration.
    study, rng = Study(create_floats(2), budget=budget, seed=0, **arguments), random.Random(0)
    for _ in range(17):
        run_outputs(study, lambda x, y: add_noise(evaluate_distances(x, y), rng, noise_std), trial_count=budget // 20)
        assert len(study.checkpoint()) <= limit
    histories = []
    for each in study, Study.restore(study.checkpoint()):
        rng.seed(1)
        histories.append(run_outputs(each, lambda x, y: add_noise(evaluate_distances(x, y), rng, noise_std)))
        histories[-1].append(each.get_pareto_front())
    assert histories[0] == histories[1]


def test_study_without_a_budget_continues_from_more_added_results_than_it_stores():
    study, rng = Study(create_floats(2), objectives=OBJECTIVES, seed=0), random.Random(0)
    points = [(rng.random(), rng.random()) for _ in range(150)]
    study.add([({"x0": x, "x1": y}, evaluate_distances(x, y)) for x, y in points])
    history = run_outputs(study, evaluate_distances, trial_count=6)
    assert np.median([abs(y - 0.3) for _, y in history]) < 0.1
