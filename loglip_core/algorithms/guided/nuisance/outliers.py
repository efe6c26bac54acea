"""Separates the rewards that the surrogate can regress on from those that it cannot. None is discarded.

An *outlier* lies far from the other rewards of its own point. It is kept beside that point's mean, and counts in the
point's estimate. A *penalty* is a point's mean that lies far below those of the rest of the space. Low outliers and
penalties are events for the feasibility model. High outliers enter the surrogate once they have recurred.
"""

import math

import numpy as np

from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.nuisance.noise import NoiseEstimator
from loglip_core.algorithms.guided.observations import HIGH, LOW, Observation, ObservationStore, Outliers
from loglip_core.gp.arrays import Array, compute_lower_median

_MIN_CLIFF_COUNT = 3  # Means below a cliff. Fewer may be the far end of a slope.
_MIN_CLIFF_SPAN = 0.2  # Of an axis, for the points above a cliff. Less may be a search that is converging.


def separate_outlier(
    store: ObservationStore, row: Observation, reward: float, noise: NoiseEstimator, scale: float
) -> bool:
    """Store `reward` as an outlier of `row` and return True, or return False if it belongs in the mean.

    If `reward` shows that the earlier results of `row` were the outliers, they are moved instead.
    """
    limit = CONFIG.outlier_distance * noise.std
    if abs(reward - row.mean) <= limit or (noise.level_count == 2 and reward in (noise.minimum, noise.maximum)):
        return False
    others = np.array([other.mean for other in store.values() if other.count and other is not row])
    spread = min(float(np.ptp(others)), scale or math.inf) if len(others) > 1 else 0.0
    if not (spread or limit) or abs(reward - row.mean) <= CONFIG.outlier_distance * spread:
        return False
    center = compute_lower_median(others) if len(others) > 1 else row.mean
    if abs(reward - center) >= abs(row.mean - center):
        row.add_outliers(HIGH if reward > row.mean else LOW, 1, reward)
        return True
    row.add_outliers(HIGH if row.mean > reward else LOW, row.count, row.mean)
    row.clear_means()
    noise.reset_range(others.tolist())
    return False


def hold_high_reward(row: Observation, reward: float) -> None:
    """Store a reward far above all others, at a point with no mean, as an outlier until a second one confirms it."""
    row.add_outliers(HIGH, 1, reward)
    if (high := row.outliers[HIGH]).size > 1:
        row.add([high.mean, *row.means[1:]], high.size)
        row.outliers = row.outliers[LOW], Outliers()


def sum_outliers(store: ObservationStore, side: int) -> Outliers:
    total = Outliers()
    for row in store.values():
        if row.outliers[side].size:
            total = total.combine(*row.outliers[side])
    return total


def find_penalty_threshold(points: Array, means: Array, reference: float, noise_std: float) -> tuple[float, float]:
    """Return the value below which a mean is a penalty, and `reference`, raised to it if it is itself a penalty."""
    order = (-means).argsort(kind="stable")
    descending = means[order]
    top, threshold = float(descending[0]), -math.inf
    ranges, gaps = top - descending[:-1], descending[:-1] - descending[1:]
    is_cliff = (gaps > np.maximum(CONFIG.cliff_ratio * ranges, (top - reference) / 2) + 4 * noise_std) & (ranges > 0)
    is_cliff[: max(3, points.shape[1] + 1)] = is_cliff[max(len(means) - _MIN_CLIFF_COUNT, 0) :] = False
    for index in np.flatnonzero(is_cliff).tolist():
        if np.ptp(points[order[: index + 1]], axis=0).max() > _MIN_CLIFF_SPAN:
            threshold = float(descending[index])
            break
    reference = min(max(reference, threshold), top)
    spread = max(top - reference or float(np.ptp(means)), noise_std)
    return max(threshold, reference - CONFIG.outlier_distance * spread), reference
