"""Finds penalty values, such as 1e9 for a diverged simulation, which no warp keeps from flattening the other means."""

import numpy as np

from loglip_core.algorithms.guided.multi_output.config import CONFIG
from loglip_core.gp.arrays import Array, Mask

_MIN_SPAN = 0.2  # Of an axis, for the points above a cliff. Less may be a search that has converged.


def find_low_penalties(points: Array, means: Array, levels: list[float], noise_std: float) -> Mask:
    """Return which `means` lie below a cliff: a gap that is `penalty_ratio` times the range and the size of the rest.

    `levels` are values that are known to be ordinary, such as a bound. They count among the rest.
    """
    order = (-means).argsort(kind="stable")
    descending = means[order]
    top, bottoms = max(descending[0], *levels), np.minimum(descending[:-1], min(levels))
    sizes = np.maximum(np.maximum(top - bottoms, np.abs(bottoms)), noise_std)
    for index in np.flatnonzero((bottoms - descending[1:] > CONFIG.penalty_ratio * sizes) & (sizes > 0)).tolist():
        if np.ptp(points[order[: index + 1]], axis=0).max() > _MIN_SPAN:
            return means < float(descending[index])
    return np.zeros(len(means), bool)
