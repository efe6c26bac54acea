"""Builds a set of points that covers a space evenly, including each branch and a constrained region."""

import numpy as np

from loglip_core.space import Array, Space

_SAMPLES_PER_POINT = 4  # Under constraints. More spreads the points better, and favors the boundary.


def build_design(space: Space, size: int, rng: np.random.Generator) -> Array:
    """Return a Latin hypercube (`size`, d). Under constraints, its invalid rows are replaced."""
    ranks, offsets = rng.random((2, size, space.dimension))
    design: Array = (ranks.argsort(axis=0) + offsets) / size
    if space.has_conditions:
        _stratify_branches(space, design, rng)
    if space.constraints:
        _replace_invalid_rows(space, design, rng)
    return design


def _stratify_branches(space: Space, design: Array, rng: np.random.Generator) -> None:
    """Spread each parent and each conditional axis over just the rows in which it is active."""
    requirements = [each for row in space.conditions.requirements.values() for each in row]
    for index in (space.axis_names.index(name) for name in space.conditions.order if name in space.axis_names):
        rows, axis = np.flatnonzero(space.get_active_mask(design)[:, index]), space.axes[index]
        if not len(rows) or not (axis.when or space.grid.is_parent[index]):
            continue
        # With one offset for all rows, the values of a discrete axis are equally frequent to within 1.
        column = (rng.permutation(len(rows)) + rng.random(1 if axis.size else len(rows))) / len(rows)
        branches = list(dict.fromkeys(each.indices for each in requirements if each.axis_index == index))
        for branch in branches:  # One that few of the parent's values select may still have no row.
            membership = np.array([[axis.get_index(u) in each for each in branches] for u in column.tolist()])
            is_spare = ~(membership & (membership.sum(0) == 1)).any(1)
            if not membership[:, branches.index(branch)].any() and is_spare.any():
                column[rng.choice(np.flatnonzero(is_spare))] = axis.get_bin_center(rng.choice(sorted(branch)))
        design[rows, index] = column


def _replace_invalid_rows(space: Space, design: Array, rng: np.random.Generator) -> None:
    """Replace each by the one of a few uniform samples of the region that is farthest from the rows so far."""
    points = space.round_points(design)
    is_valid = space.is_valid(points)
    rows = np.flatnonzero(~is_valid)
    samples = space.spread_points(design[rows].repeat(_SAMPLES_PER_POINT, 0), rng)
    for row, candidates in zip(rows, samples.reshape(len(rows), _SAMPLES_PER_POINT, space.dimension), strict=True):
        distances = np.square(candidates[:, None] - points[is_valid]).sum(2).min(1, initial=np.inf)
        design[row] = points[row] = candidates[distances.argmax()]
        is_valid[row] = True
