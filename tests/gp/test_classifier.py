"""The region classifier recovers regions and rates that are known by construction."""

import numpy as np
import pytest

from loglip_core.gp.classifier import RegionClassifier
from loglip_core.gp.config import GpConfig
from loglip_core.gp.kernel import Domain


def classify(compute_rates, trials_per_point, point_count=80):
    rng = np.random.default_rng(0)
    points, counts = rng.random((point_count, 2)), np.full(point_count, trials_per_point)
    event_counts = rng.binomial(counts, compute_rates(points))
    return RegionClassifier(Domain(2, {}), points, event_counts * 1.0, counts * 1.0, 0.0, GpConfig())


@pytest.mark.parametrize(
    "is_inside",
    [lambda x: x[:, 0] > 0.6, lambda x: x[:, 0] + 2 * x[:, 1] > 1.7, lambda x: np.hypot(*(x - [0.4, 0.6]).T) < 0.3],
    ids=["limit", "diagonal", "disc"],
)
def test_deterministic_region_is_located(is_inside):
    classifier, queries = classify(lambda x: is_inside(x) * 1.0, 1), np.random.default_rng(1).random((500, 2))
    assert classifier.has_region
    assert not classifier.is_stochastic
    assert np.mean((classifier.predict(queries) > 0.5) == is_inside(queries)) > 0.9


@pytest.mark.parametrize(("background_rate", "inside_rate", "trial_count"), [(0, 0.5, 5), (0, 0.02, 200), (0.1, 1, 5)])
def test_rates_are_recovered(background_rate, inside_rate, trial_count):
    classifier = classify(lambda x: np.where(x[:, 0] > 0.5, inside_rate, background_rate), trial_count)
    assert (classifier.background_rate, classifier.inside_rate) == pytest.approx(
        (background_rate, inside_rate), abs=1e-6
    )
    outside, inside = classifier.predict(np.array([[0.25, 0.5], [0.75, 0.5]]))
    assert outside < 0.05 < 0.95 < inside


def test_uniform_events_give_no_region():
    classifier = classify(lambda x: np.full(len(x), 0.1), 10)
    assert not classifier.has_region
    assert classifier.background_rate == 0.1
