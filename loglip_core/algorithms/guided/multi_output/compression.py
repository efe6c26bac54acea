"""Keeps the observations within their capacity, with fine detail along the front and the constraints that bound it.

A row's *gap* is its standardized distance from the front: by how much it is dominated, or violates a constraint. The
pair with the least squared kernel distance over its squared gap is compressed, as it is for a single reward.
"""

from collections.abc import Collection

import numpy as np

from loglip_core.algorithms.guided.config import CONFIG as GUIDED_CONFIG
from loglip_core.algorithms.guided.multi_output.model import OutcomeModel
from loglip_core.algorithms.guided.multi_output.recommender import Recommendation
from loglip_core.algorithms.guided.observations import Observation
from loglip_core.gp.arrays import Array, clip
from loglip_core.space import Point

_MAX_MERGE_DISTANCE = 0.5  # In length scales. Of a pair that is further apart, one row is dropped.
_RESOLUTION = 0.003  # A standardized difference that is not worth an observation.


def compress(model: OutcomeModel, recommendation: Recommendation, excess: int, protected: Collection[Point]) -> None:
    """Free `excess` rows. `protected` points keep their rows."""
    store, rows = model.store, [row for row in model.store.values() if row.has_result]
    points, counts = np.array([row.point for row in rows]), np.array([row.count for row in rows], float)
    values = np.array([fit.posterior.predict_mean(points) for fit in model.fits])
    squares = np.max([fit.posterior.kernel.compute_radii(points, points) ** 2 / 5 for fit in model.fits], axis=0)
    noise_std = np.sqrt(
        np.max([fit.compute_noise_variances(each) for fit, each in zip(model.fits, values, strict=True)], axis=0)
    )
    errors = noise_std / np.sqrt(np.maximum(counts, 1))
    tolerances = _compute_gaps(model, recommendation, values) + _RESOLUTION
    costs = squares + 1e-12
    if is_noisy := model.is_noisy.any():  # A row with few results holds little information.
        tolerances += errors
        costs *= np.sqrt(np.maximum(counts, 1))[:, None]
    costs /= tolerances[:, None] ** 2
    regressed = set(model.rows)
    has_mean = np.array([row in regressed and not row.is_estimate for row in rows])
    costs[has_mean[:, None] != has_mean] *= 1e12  # A failure next to a success locates their boundary.
    is_fixed = np.array([row.point in protected for row in rows])
    costs *= np.where(is_fixed, np.inf, [1e12 if row.pending_count else 1 for row in rows])[:, None]
    np.fill_diagonal(costs, np.inf)
    pairs, is_merged = [], np.zeros(len(rows), bool)
    for _ in range(excess):
        i, j = divmod(int(costs.argmin()), len(rows))
        if costs[i, j] == np.inf:
            break
        del store[rows[i].point]
        costs[i] = costs[:, i] = costs[j] = np.inf
        is_near = squares[i, j] < min(GUIDED_CONFIG.merge_reach * errors[[i, j]].min(), _MAX_MERGE_DISTANCE**2)
        is_free = not (is_fixed[j] or is_merged[j] or rows[j].pending_count)
        if is_noisy and is_near and is_free and has_mean[[i, j]].all():
            pairs.append((rows[i], rows[j]))
            is_merged[j] = True
    if pairs:
        _merge_pairs(model, pairs)


def _compute_gaps(model: OutcomeModel, recommendation: Recommendation, values: Array) -> Array:
    gaps: Array = (-model.compute_margin_values(values)).max(0, initial=0.0)
    if recommendation.is_feasible:
        count = model.outcomes.objective_count
        front = model.row_estimates.values[:count, recommendation.indices]
        gaps = np.maximum(gaps, (front[:, :, None] - values[:count, None]).min(0).max(0))
    return gaps - float(gaps.min())


def _merge_pairs(model: OutcomeModel, pairs: list[tuple[Observation, Observation]]) -> None:
    """Merge each pair at its weighted centroid, and correct its means by the posterior's curvature between the two."""
    store = model.store
    sources, targets = (np.array([pair[side].point for pair in pairs]) for side in (0, 1))
    fractions = np.array([source.count / (source.count + target.count) for source, target in pairs])
    steps = (sources - targets) * model.fits[0].posterior.kernel.domain.is_ordered
    centroids = store.space.snap_points(clip(targets + fractions[:, None] * steps, 0, 1))
    is_movable = [[source.is_valid and target.is_valid] for source, target in pairs]
    centroids = np.where(is_movable, centroids, targets)
    points = np.concatenate([sources, targets, centroids])
    means = np.array([fit.warp.invert(fit.posterior.predict_mean(points)) for fit in model.fits])
    at_sources, at_targets, at_centroids = np.split(means, 3, axis=1)
    corrections = at_centroids - at_targets - fractions * (at_sources - at_targets)
    for (source, target), centroid, changes in zip(pairs, centroids.tolist(), corrections.T.tolist(), strict=True):
        if tuple(centroid) == target.point or tuple(centroid) not in store:
            del store[target.point]
            target.merge(source)
            for index, change in enumerate(changes):
                target.shift_mean(change, index)
            store.touch(tuple(centroid), is_external=not target.is_valid).merge(target)
