"""The box decomposition, the projection and the warps, against dense and Monte Carlo references."""

import itertools

import numpy as np
import pytest

from loglip_core.algorithms.guided.multi_output.hypervolume import NonDominatedRegion, find_non_dominated, select_subset
from loglip_core.algorithms.guided.multi_output.optimizer import project_onto_halfspaces
from loglip_core.algorithms.guided.multi_output.warping import LogWarp


def compute_hypervolume(points):
    """By inclusion and exclusion, above the origin."""
    subsets = (subset for size in range(1, len(points) + 1) for subset in itertools.combinations(points, size))
    return sum((-1) ** (len(subset) + 1) * np.maximum(np.min(subset, axis=0), 0).prod() for subset in subsets)


def create_front(count, objective_count, seed=0):
    points = np.abs(np.random.default_rng(seed).normal(size=(count, objective_count))) + 0.3
    return points / np.linalg.norm(points, axis=1)[:, None]


def create_region(front, max_box_count=10**6, seed=0, warps=()):
    size = front.shape[1]
    region = NonDominatedRegion(np.zeros(size), np.ones(size), max_box_count, np.random.default_rng(seed), warps)
    region.add_points(front)
    return region


def test_non_dominated_rows_exclude_dominated_rows_and_duplicates():
    values = np.array([[1, 2], [2, 1], [1, 1], [2, 1], [0, 3], [0, 2]], float)
    assert find_non_dominated(values).tolist() == [True, True, False, False, True, False]


@pytest.mark.parametrize("objective_count", [1, 2, 3, 8])
def test_improvement_equals_the_difference_of_hypervolumes(objective_count):
    front, points = create_front(6, objective_count), 1.2 * np.random.default_rng(1).random((5, objective_count))
    expected = [compute_hypervolume([*front, point]) - compute_hypervolume(front) for point in points]
    assert create_region(front).compute_improvements(points) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("objective_count", [1, 2, 4])
def test_expected_improvement_matches_monte_carlo(objective_count):
    rng, region = np.random.default_rng(2), create_region(create_front(6, objective_count))
    means, stds = rng.uniform(0.5, 0.9, (objective_count, 1)), rng.uniform(0.1, 0.3, (objective_count, 1))
    samples = region.compute_improvements(rng.normal(means, stds, (objective_count, 20_000)).T)
    expected = pytest.approx(samples.mean(), abs=4 * samples.std() / len(samples) ** 0.5)  # False alarm: 6e-5.
    assert np.exp(region.compute_log_expected_improvements(means, stds))[0] == expected


def test_expected_improvement_is_invariant_under_a_linear_warp():
    front, means, stds = create_front(6, 2), np.array([[0.6], [0.7]]), np.array([[0.1], [0.2]])
    warped = create_region(front, warps=[lambda values: 5 * values - 1] * 2)
    expected = create_region(front).compute_log_expected_improvements(means, stds)
    assert warped.compute_log_expected_improvements(5 * means - 1, 5 * stds) == pytest.approx(expected)


def test_expected_improvement_far_below_the_front_does_not_underflow():
    scores = create_region(np.ones((1, 1))).compute_log_expected_improvements(
        np.array([[-9.0, -8.0]]), np.full((1, 2), 0.1)
    )
    assert scores[0] < scores[1] < -1000


def test_sampled_boxes_give_an_unbiased_improvement():
    front, point = create_front(15, 6), np.full((1, 6), 0.5)
    samples = np.array([create_region(front, 40, seed).compute_improvements(point)[0] for seed in range(100)])
    assert samples.std() > 0
    expected = pytest.approx(samples.mean(), abs=4 * samples.std() / len(samples) ** 0.5)
    assert create_region(front).compute_improvements(point)[0] == expected


def test_subset_of_a_clustered_front_is_spread_and_has_its_ends():
    positions = np.linspace(0, 1, 150) ** 3
    selected = select_subset(np.array([positions, 1 - positions]).T, 11, np.full(2, -0.1), 1000)
    assert {0, 149} <= set(selected)
    assert len(set(selected)) == 11
    assert np.diff(np.sort(positions[selected])).max() <= 2 / 10  # Twice the even spacing.


def test_projection_matches_a_dense_search():
    normals, limits = np.array([[-0.6, -0.8], [1.0, 0.0]]), np.array([-0.7, 0.2])
    points = np.array([[0.3, 0.3], [1.0, 1.0], [0.0, 1.5], [2.0, -0.5]])
    grid = np.array(list(itertools.product(np.linspace(0, 1, 201), repeat=2)))
    grid = grid[(grid @ normals.T >= limits - 1e-12).all(1)]
    expected = np.array([grid[((grid - point) ** 2).sum(1).argmin()] for point in points])
    assert project_onto_halfspaces(points, normals, np.tile(limits, (4, 1))) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("curvature", [-12, -0.5, 0, 3])
def test_warp_has_an_inverse_and_the_slopes_of_its_finite_differences(curvature):
    warp, outputs = LogWarp(2.0, 7.0, curvature, 0.4), np.linspace(0.1, 9.1, 10)
    assert warp.invert(warp.apply(outputs)) == pytest.approx(outputs)
    differences = (warp.apply(outputs + 1e-6) - warp.apply(outputs - 1e-6)) / 2e-6
    assert warp.compute_slopes(outputs) == pytest.approx(differences, rel=1e-4)
    low_slope, high_slope = warp.compute_slopes(np.array([2.0, 7.0]))
    assert np.log(high_slope / low_slope) == pytest.approx(curvature, abs=1e-6)
