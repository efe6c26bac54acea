"""Added results give the surrogate the scale of the whole space, in any order."""

import numpy as np
import pytest

from loglip_core.algorithms.base import EXTERNAL_TAG
from loglip_core.algorithms.guided.algorithm import GuidedSearch
from loglip_core.space import Space
from tests.guided.helpers import create_floats


@pytest.mark.parametrize("order", ["chronological", "best first", "worst first", "shuffled"])
@pytest.mark.parametrize("dimension", [2, 8])
def test_reference_of_a_converged_log_is_the_median_over_the_space(dimension, order):
    space, rng = Space(create_floats(dimension)), np.random.default_rng(0)

    def evaluate(points):
        return -np.linalg.norm(points - 0.4, axis=1)

    cluster = 0.4 + rng.normal(size=(200, dimension)) * np.geomspace(0.05, 0.002, 200)[:, None]
    points = space.snap_points(np.concatenate([rng.random((15, dimension)), cluster]))
    rewards = evaluate(points)
    keys = {
        "chronological": np.arange(215),
        "best first": -rewards,
        "worst first": rewards,
        "shuffled": rng.random(215),
    }
    search = GuidedSearch(space, 100, 0)
    for index in keys[order].argsort():
        search.tell(tuple(points[index].tolist()), EXTERNAL_TAG, float(rewards[index]))
    components = search.components
    fit = components.surrogate.update(components.seed_groups)

    # The median of the log itself is 20 times nearer to the best.
    assert 0.5 < components.surrogate.reference / np.median(evaluate(rng.random((1000, dimension)))) < 2
    assert len(fit.rows) == len(components.store)


def test_compression_of_a_cluster_keeps_the_distant_results():
    space, rng = Space(create_floats(2)), np.random.default_rng(0)
    search = GuidedSearch(space, 100, 0)
    for point in space.snap_points(np.concatenate([rng.random((25, 2)), rng.normal(0.4, 0.002, (100, 2))])):
        search.tell(tuple(point.tolist()), EXTERNAL_TAG, -float(np.linalg.norm(point - 0.4)))
    # A quadratic in two dimensions has 6 coefficients, so fewer rows cannot describe the distant rewards.
    assert sum(observation.mean < -0.1 for observation in search.list_observations()) >= 6
