"""Dominance and hypervolume, for objectives that are maximized.

The region that a front does not dominate is kept as disjoint boxes. For independent normal objectives, the expected
hypervolume improvement is then a sum over boxes of products of one-dimensional expected improvements.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from loglip_core.gp import normal
from loglip_core.gp.arrays import Array, Mask

_Levels: TypeAlias = tuple[Array, NDArray[np.intp], NDArray[np.intp]]


def find_non_dominated(values: Array) -> Mask:
    """Return which rows of `values` (n, m) no other row dominates. Of equal rows, only the first is included."""
    is_at_least = (values[:, None] < values).sum(2) == 0
    dominates = is_at_least & (~is_at_least.T | ~np.tri(len(values), dtype=bool))
    is_non_dominated: Mask = dominates.sum(0) == 0
    return is_non_dominated


class NonDominatedRegion:
    """The points above `reference` that no added point dominates.

    The number of boxes grows exponentially with the number of objectives. Beyond `max_box_count`, boxes are sampled in
    proportion to their volume below `ideal`, and weighted so that every sum over them stays unbiased.
    """

    def __init__(
        self,
        reference: Array,
        ideal: Array,
        max_box_count: int,
        rng: np.random.Generator,
        warps: Sequence[Callable[[Array], Array]] = (),
    ) -> None:
        """`warps` are the increasing maps under which the objectives are normal. The default is the identity."""
        self._ideal, self._max_box_count, self._rng = ideal, max_box_count, rng
        self._lows, self._highs = reference[None], np.full((1, len(reference)), np.inf)
        self._weights = np.ones(1)
        self._min_sides = 1e-3 * (ideal - reference)
        self._warps: Sequence[Callable[[Array], Array]] = warps or [np.positive] * len(reference)
        self._grid: tuple[Array, list[_Levels]] | None = None

    def add_points(self, points: Array) -> None:
        """Remove what `points` (n, m) dominate. In descending order of the first objective, they split fewest boxes."""
        size = points.shape[1]
        is_earlier, is_own = np.tri(size, k=-1, dtype=bool)[:, None], np.eye(size, dtype=bool)[:, None]
        for point in points[(-points[:, 0]).argsort(kind="stable")]:
            is_hit = (self._lows < point).all(1)
            # Part k of a box lies above `point` in objective k, and not above it in any earlier objective.
            lows = np.where(is_own, point, self._lows[is_hit])
            highs = np.where(is_earlier, np.minimum(self._highs[is_hit], point), self._highs[is_hit])
            is_part = (self._highs[is_hit] > point).T
            self._lows = np.concatenate([self._lows[~is_hit], lows[is_part]])
            self._highs = np.concatenate([self._highs[~is_hit], highs[is_part]])
            self._weights = np.concatenate([self._weights[~is_hit], self._weights[is_hit][is_part.nonzero()[1]]])
            if len(self._weights) > self._max_box_count:
                self._sample_boxes()
        self._grid = None

    def _sample_boxes(self) -> None:
        """Keep three quarters of `max_box_count` by priority sampling (Duffield, Lund and Thorup, 2007)."""
        sides = np.maximum(np.minimum(self._highs, self._ideal) - self._lows, self._min_sides) / self._min_sides
        sizes = self._weights * sides.prod(1)
        priorities = sizes / (1 - self._rng.random(len(sizes)))
        order = (-priorities).argsort()
        kept, threshold = order[: 3 * self._max_box_count // 4], priorities[order[3 * self._max_box_count // 4]]
        self._weights = self._weights[kept] * np.maximum(threshold / sizes[kept], 1)
        self._lows, self._highs = self._lows[kept], self._highs[kept]

    def compute_improvements(self, points: Array) -> Array:
        """Return the hypervolume that each of `points` (n, m) would add."""
        volumes = np.ones((len(points), len(self._weights)))
        for values, lows, highs in zip(points.T, self._lows.T, self._highs.T, strict=True):
            volumes *= np.maximum(np.minimum(values[:, None], highs) - lows, 0)
        return volumes @ self._weights

    def compute_log_expected_improvements(self, means: Array, stds: Array, extension_weight: float = 1.0) -> Array:
        """Return the log of the expected hypervolume improvement of n points, whose warped objectives are normal.

        `means` and `stds` are (m, n). Each warp is taken to be linear along each side of a box. Length beyond an
        objective's highest added value is multiplied by `extension_weight`.
        """
        if self._grid is None:
            self._grid = self._build_grid()
        weights, axes = self._grid
        log_scales, volumes = np.zeros(means.shape[1]), np.ones((len(weights), means.shape[1]))
        for (levels, low_indices, high_indices), mean, std in zip(axes, means, stds, strict=True):
            logs = normal.compute_log_expected_improvement(mean - levels[:, None], std)
            improvements = np.zeros((len(levels) + 1, len(mean)))  # The last level is infinite.
            improvements[:-1] = np.exp(logs - logs[0])
            improvements[:-1] -= (1 - extension_weight) * improvements[-2]
            volumes *= improvements[low_indices] - improvements[high_indices]
            log_scales += logs[0]
        return log_scales + np.log(np.maximum(weights @ volumes, 1e-300))

    def _build_grid(self) -> tuple[Array, list[_Levels]]:
        """Return each box's weight over the warps' slopes, and each objective's warped levels and their indices."""
        weights, axes = self._weights, []
        tops = np.maximum(np.minimum(self._highs, self._ideal), self._lows + self._min_sides)
        for warp, lows, highs, ends in zip(self._warps, self._lows.T, self._highs.T, tops.T, strict=True):
            levels = np.unique(np.concatenate([lows, highs[highs < np.inf]]))
            axes.append((warp(levels), levels.searchsorted(lows), levels.searchsorted(highs)))
            weights = weights * (ends - lows) / np.maximum(warp(ends) - warp(lows), 1e-12)
        return weights, axes


def select_subset(values: Array, count: int, reference: Array, max_box_count: int) -> list[int]:
    """Return the indices of `count` rows of `values`: the best in each objective, then greedily by hypervolume."""
    if len(values) <= count:
        return list(range(len(values)))
    region = NonDominatedRegion(reference, values.max(0), max_box_count, np.random.default_rng(0))
    selected = list(dict.fromkeys(values.argmax(0).tolist()))
    region.add_points(values[selected])
    while len(selected) < count:
        improvements = region.compute_improvements(values)
        improvements[selected] = -1
        selected.append(int(improvements.argmax()))
        region.add_points(values[selected[-1:]])
    return selected
