"""Keeps the observations within their capacity, by merging the pairs whose separation matters least.

The cost of a merge is the pair's squared kernel distance over the squared resolution that is needed there: its gap
to the best value, plus its standard error. So detail stays fine near the optimum and coarse far from it.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from loglip_core.algorithms.guided import quantization
from loglip_core.algorithms.guided.config import CONFIG, RARE_REWARD_CONFIG
from loglip_core.algorithms.guided.observations import LOW, NO_OUTLIERS, Observation, ObservationStore
from loglip_core.algorithms.guided.surrogate import Fit
from loglip_core.space import Point

_LAST_RESORT = 1e12  # Multiplies the cost of a merge that should happen only when there is no other.


class Mode(NamedTuple):
    is_exact: bool  # The output is deterministic, so no mean may change.
    has_random_events: bool  # Failures or low outliers have a rate between 0 and 1.
    has_rare_events: bool = False  # That rate is low, so a row of events alone would resemble a tiny region.
    is_untested: bool = False  # The noise is unknown, so dropping the lower of a pair could bias the rest.
    spare_count: int = 0  # Of the excess, the rows that need not be freed now.


def compress(
    store: ObservationStore, fit: Fit, excess: int, incumbent: Point, protected: Collection[Point], mode: Mode
) -> None:
    """Free `excess` rows. `protected` points keep their rows."""
    regressed = set(fit.rows)
    others = [row for row in store.values() if row.has_result and row not in regressed]
    quota = 0 if mode.has_rare_events else int(CONFIG.infeasible_fraction * (len(regressed) + len(others) - excess))
    if (count := min(excess, len(others) - quota)) > 0:
        targets = others + [row for row in fit.rows if mode.has_random_events and row.point not in protected]
        excess -= _compress_infeasible(store, fit, others, targets, count, incumbent, protected, mode)
    pairs = _select_pairs(fit, excess, incumbent, protected, mode) if excess > 0 else []
    for removed, kept, is_near in pairs:
        source, target = fit.rows[removed], fit.rows[kept]
        del store[source.point]
        if is_near and mode.is_exact:  # The count is the feasibility model's evidence.
            target.count += source.count
            target.add_events(source)
    if not mode.is_exact and (near_pairs := [(removed, kept) for removed, kept, is_near in pairs if is_near]):
        _merge_pairs(store, fit, near_pairs, protected)


def _compress_infeasible(
    store: ObservationStore,
    fit: Fit,
    rows: list[Observation],
    targets: list[Observation],
    count: int,
    incumbent: Point,
    protected: Collection[Point],
    mode: Mode,
) -> int:
    """Remove up to `count` of `rows`: those with a target at the least angle, seen from the incumbent. Return how many.

    `targets` begins with `rows`. Random events move to the target, which keeps their rate. Others are only a label.
    """
    kernel, points = fit.posterior.kernel, np.array([row.point for row in targets])
    distances = kernel.compute_radii(points[: len(rows)], np.concatenate([points, [incumbent]]))
    costs = distances[:, :-1] / (distances[:, -1:] + 1e-9)
    np.fill_diagonal(costs, np.inf)
    costs[np.array([row.point in protected for row in rows])] = np.inf
    for removed_count in range(count):
        removed, kept = divmod(int(costs.argmin()), len(targets))
        if costs[removed, kept] == np.inf:
            return removed_count
        costs[removed] = costs[:, removed] = np.inf
        source = store.pop(rows[removed].point)
        if mode.has_random_events:
            source.add_outliers(LOW, source.count, source.mean)
            targets[kept].add_events(source)
    return count


def _select_pairs(
    fit: Fit, count: int, incumbent: Point, protected: Collection[Point], mode: Mode
) -> list[tuple[int, int, bool]]:
    """Return the indexes of a row to remove and of its replacement, and whether they are near enough to merge."""
    posterior, rows, is_exact = fit.posterior, fit.rows, mode.is_exact
    variances = posterior.error_variances + posterior.jitter
    precisions, squares = 1 / variances, posterior.radii**2 / 5
    pair_errors = np.sqrt(1 / (precisions + precisions[:, None]))
    values = posterior.data.values - posterior.group_covariance @ posterior.weights
    heights = np.maximum(
        posterior.fitted_values, values - np.sqrt(variances)
    )  # A value that the fit misses counts too.
    incumbents = [index for index, row in enumerate(rows) if row.point == incumbent and is_exact]
    best_value = posterior.fitted_values.max(
        where=[row.is_valid for row in rows], initial=posterior.fitted_values.min()
    )
    gaps = np.abs(heights[incumbents[0]] - heights) if incumbents else np.maximum(best_value - heights, 0)
    pair_gaps = np.minimum(gaps[:, None], gaps)
    if is_exact:  # Counts matter only as the evidence for a rate, which should stay where it was gathered.
        weights = fit.counts[:, None] ** (2 * mode.has_random_events)
    else:
        weights = np.sqrt(posterior.noise_variance / (variances + variances[:, None]))
    costs = (
        squares * weights / (pair_gaps + pair_errors + CONFIG.merge_resolution / (10 if is_exact else 1)) ** 2 + 1e-12
    )
    costs[gaps[:, None] < gaps] *= 1.001  # Of a pair, the one further from the best is removed.
    is_protected = np.array([row.point in protected for row in rows])
    costs *= np.where(is_protected, np.inf, [_LAST_RESORT if row.pending_count else 1 for row in rows])[:, None]
    has_outliers = np.array([row.outliers != NO_OUTLIERS for row in rows])
    if has_outliers.any() or mode.is_untested:  # A recommended point's results must then be its own.
        costs[:, is_protected] *= _LAST_RESORT
    is_estimate = np.array([row.is_estimate for row in rows])
    costs[np.ix_(~is_estimate, is_estimate)] *= _LAST_RESORT  # An estimate does not replace results.
    np.fill_diagonal(costs, np.inf)
    # A row is averaged once in a call. So a cluster may run out of pairs, and must not be replaced by costlier ones.
    pairs: list[tuple[int, int, bool]] = []
    max_spare_cost = np.sort(costs.min(1))[:count][-1]
    for _ in range(count):
        i, j = divmod(int(costs.argmin()), len(rows))
        is_spare = not is_exact and len(pairs) >= count - mode.spare_count
        if costs[i, j] == np.inf or (is_spare and costs[i, j] > max_spare_cost):
            break
        # A pair that disagrees is not averaged, which could hide a second optimum, unless it is at the known one.
        agrees = (values[i] - values[j]) ** 2 < CONFIG.rejection_z**2 * (variances[i] + variances[j]) or pair_gaps[
            i, j
        ] < 0.1
        is_near = agrees and squares[i, j] * posterior.kernel.variance < CONFIG.merge_reach * pair_errors[i, j]
        is_near = bool(squares[i, j] < 0.25 if is_exact else is_near) or bool(has_outliers[i]) or mode.is_untested
        is_near |= fit.config is RARE_REWARD_CONFIG  # Dropping the rows without a reward would inflate the rate.
        is_near &= not (rows[i].is_estimate or rows[j].is_estimate)
        pairs.append((i, j, is_near))
        costs[i] = costs[:, i] = costs[j] = np.inf
        if is_near and not is_exact:
            costs[:, j] = np.inf
    return pairs


def _merge_pairs(store: ObservationStore, fit: Fit, pairs: list[tuple[int, int]], protected: Collection[Point]) -> None:
    """Merge each pair at its weighted centroid, and correct its mean by the posterior's curvature between the two."""
    posterior, rows, space = fit.posterior, fit.rows, store.space
    removed, kept = [i for i, _ in pairs], [j for _, j in pairs]
    fractions = [rows[i].count / (rows[i].count + rows[j].count) for i, j in pairs]
    moves = [
        0 if rows[j].pending_count or rows[j].point in protected or not rows[i].is_valid or not rows[j].is_valid else f
        for (i, j), f in zip(pairs, fractions, strict=True)
    ]
    points = posterior.data.points
    steps = (points[removed] - points[kept]) * posterior.kernel.domain.is_ordered
    centroids, is_moved = points[kept] + np.array(moves)[:, None] * steps, np.array(moves) > 0
    if is_moved.any():
        centroids[is_moved] = space.snap_points(centroids[is_moved])
    for centroid, move, radius in zip(centroids, moves, posterior.radii[removed, kept].tolist(), strict=True):
        if move:
            centroid[:] = quantization.quantize(
                space, centroid, posterior.kernel.metric, CONFIG.grid_tolerance * radius
            )
    values = np.array(
        [posterior.fitted_values[removed], posterior.fitted_values[kept], posterior.predict_mean(centroids)]
    )
    merged = []
    for (i, j), fraction, centroid, (at_removed, at_kept, at_centroid) in zip(
        pairs, fractions, centroids.tolist(), fit.transform.invert(values).T.tolist(), strict=True
    ):
        rows[j].merge(rows[i])
        rows[j].shift_mean(at_centroid - at_kept - fraction * (at_removed - at_kept))
        if rows[j].point != tuple(centroid):
            merged.append((tuple(centroid), store.pop(rows[j].point)))
    for point, row in merged:
        store.get_or_create(point).merge(row)
