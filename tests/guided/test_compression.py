"""Sufficient statistics and merges agree with a Gaussian process on the individual results."""

import numpy as np
import pytest

from loglip_core.algorithms.guided import compression
from loglip_core.algorithms.guided.components import Components
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.observations import HIGH, ObservationStore
from loglip_core.gp.posterior import Dataset, Posterior
from loglip_core.space import Space
from tests.guided.helpers import create_floats

NOISE_STD, REPLICATE_COUNT = 0.1, 3
SPACE = Space(create_floats(2))


def fit_bowl(point_count):
    """Return the search, its fit, and the rewards (point_count, REPLICATE_COUNT)."""
    search, rng = Components(SPACE, None, 0, share_seeds=False), np.random.default_rng(0)
    points = SPACE.snap_points(np.clip(rng.normal(0.4, 0.2, (point_count, 2)), 0, 1))
    rewards = rng.normal(-((points - 0.4) ** 2).sum(1)[:, None] * 4, NOISE_STD, (point_count, REPLICATE_COUNT))
    for point, row_rewards in zip(points.tolist(), rewards.tolist(), strict=True):
        for reward in row_rewards:
            search.store.get_or_create(tuple(point)).add([reward])
            search.noise.add_value(reward)
        search.noise.add_replicate(NOISE_STD**2)
    return search, [search.surrogate.update(search.seed_groups) for _ in range(8)][-1], rewards


def test_means_and_counts_give_the_posterior_of_the_individual_results():
    _, fit, _ = fit_bowl(20)
    posterior, data, rng = fit.posterior, fit.posterior.data, np.random.default_rng(1)
    residuals = rng.normal(size=(20, REPLICATE_COUNT))
    values = data.values[:, None] + residuals - residuals.mean(1)[:, None]
    size, weights = values.size, data.noise_weights.repeat(REPLICATE_COUNT) * REPLICATE_COUNT
    individual = Dataset(
        data.points.repeat(REPLICATE_COUNT, 0), values.ravel(), weights, *np.zeros((2, size)), np.zeros((size, 0))
    )
    dense, queries = (
        Posterior(posterior.kernel.domain, posterior.hyperparameters, individual, CONFIG),
        rng.random((9, 2)),
    )
    assert np.array(posterior.predict(queries)) == pytest.approx(np.array(dense.predict(queries)), abs=1e-6)


def test_merging_half_of_the_rows_moves_the_mean_near_the_optimum_by_less_than_its_error():
    search, fit, _ = fit_bowl(80)
    queries = np.random.default_rng(2).normal(0.4, 0.05, (20, 2))
    means, variances = fit.posterior.predict(queries)
    expected, errors = fit.transform.invert(means), np.sqrt(variances) * fit.transform.unit
    protected = fit.rows[0].point
    while len(search.store) > 40:
        mode = compression.Mode(is_exact=False, has_random_events=False)
        compression.compress(search.store, fit, min(len(search.store) - 40, 10), protected, {protected}, mode)
        fit = search.surrogate.build_fit(search.seed_groups)
    assert protected in search.store
    assert (np.abs(fit.transform.invert(fit.posterior.predict_mean(queries)) - expected) < errors).all()


def test_exact_compression_changes_no_mean():
    search, fit, _ = fit_bowl(50)
    expected = {point: row.mean for point, row in search.store.items()}
    best = max(expected, key=expected.get)
    compression.compress(search.store, fit, 15, best, {best}, compression.Mode(is_exact=True, has_random_events=False))
    assert len(search.store) == 35
    assert {point: row.mean for point, row in search.store.items()}.items() <= expected.items()


def test_store_of_several_outputs_is_saved_without_loss():
    store, restored = ObservationStore(SPACE, 2), ObservationStore(SPACE, 2)
    row = store.get_or_create(SPACE.snap_point([0.2, 0.123456]))
    row.add([1.0, -4.0])
    row.add([2.0, -8.0], 3)
    row.add_known_variances([0.25, 0.0], 2)
    row.add_outliers(HIGH, 1, 100.0)
    store.get_or_create((0.0, 1.0)).failure_count = 2
    restored.load(store.encode())
    copy = restored[row.point]
    assert (copy.means, copy.count, copy.known_count, copy.known_variances) == ([1.75, -7.0], 4, 2, [0.25, 0.0])
    assert copy.include_outliers(copy.mean) == pytest.approx((1 + 3 * 2 + 100) / 5)
    assert restored.encode() == store.encode()
