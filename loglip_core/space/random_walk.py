"""A Metropolis random walk that spreads values evenly over the region that meets the constraints.

A step changes one parameter. Other parameters, chosen at random, compensate so that each linear equality still holds,
and in half of the steps one linear inequality keeps its residual too, which moves along a thin region. The stationary
density is uniform in the coordinates, so it is proportional to 1 / value for a parameter on a log scale.

The notation is that of constraints.py.
"""

import numpy as np

from loglip_core.space.constraints import Constraints
from loglip_core.space.parameter import Array, Mask

_STEP_EXPONENTS = -0.7, 0.6  # A step is 10 to a uniform power in this range, times the spread of the walkers.
_WIDE_STEP_PROBABILITY = 0.2  # Of a step whose size is log-uniform from a millionth of the range to all of it.


def walk_values(
    constraints: Constraints,
    values: Array,
    is_active: Mask,
    is_movable: Mask,
    spreads: Array | None,
    rng: np.random.Generator,
    step_count: int,
) -> Array:
    """Return `values` (n, k), which meet the rows `is_active` (n, m), after `step_count` steps on `is_movable` (k,).

    `spreads` (k,) are the region's standard deviations, as `compute_spreads` estimates them. If it is None, they are
    estimated from the walkers at each step.
    """
    columns, values = constraints.columns, values.copy()
    movable = np.flatnonzero(is_movable)
    equalities = np.flatnonzero(constraints.is_linear & constraints.is_equality)
    inequalities = np.flatnonzero(constraints.is_linear & ~constraints.is_equality)
    ranges = columns.highs - columns.lows
    for _ in range(step_count if len(movable) else 0):
        column, *others = rng.permutation(movable).tolist()
        rows = equalities
        if len(candidates := inequalities[constraints.matrix[inequalities, column] != 0]) and rng.random() < 0.5:
            rows = np.append(rows, candidates[rng.integers(len(candidates))])
        direction = _find_direction(constraints.matrix[rows], ranges, column, others)
        spread = (compute_spreads(constraints, values) if spreads is None else spreads)[column]
        changes = _propose_changes(constraints, values, column, spread, rng)
        proposed = columns.round(values + changes[:, None] * direction)
        residuals, tolerances = constraints.compute_residuals(proposed)
        tolerances += 2 * constraints.is_equality * (columns.compute_errors(proposed) @ np.abs(constraints.matrix.T))
        is_accepted = (constraints.compare_residuals(residuals, tolerances) | ~is_active).all(1)
        is_accepted &= (np.abs(values + changes[:, None] * direction - proposed) <= 1e-9 * ranges).all(1)
        if (is_log := columns.is_log & (direction != 0) & (np.arange(len(ranges)) != column)).any():
            is_accepted &= rng.random(len(values)) < (values[:, is_log] / proposed[:, is_log]).prod(1)
        values[is_accepted] = proposed[is_accepted]
    return values


def compute_spreads(constraints: Constraints, values: Array) -> Array:
    """Return the standard deviation (k,) of `values` (n, k), or of their logarithm on a log scale."""
    spreads: Array = constraints.columns.transform(values).std(0)
    return spreads


def _propose_changes(
    constraints: Constraints, values: Array, column: int, spread: float, rng: np.random.Generator
) -> Array:
    """Return changes (n,) of `column`, from a distribution that is symmetric on its scale."""
    columns, current = constraints.columns, values[:, column]
    if column in columns.choice_tables:
        return np.asarray(rng.choice(columns.choice_tables[column], len(values)) - current)
    exponents, selectors = rng.random((2, len(values)))
    sizes = np.where(
        selectors < _WIDE_STEP_PROBABILITY,
        columns.spans[column] * 1e-6**exponents,
        spread * 10 ** (_STEP_EXPONENTS[0] + exponents * (_STEP_EXPONENTS[1] - _STEP_EXPONENTS[0])),
    )
    changes: Array = sizes * rng.normal(size=len(values))
    if columns.is_log[column]:
        changes = current * np.expm1(np.minimum(changes, 50))
    if step := columns.steps[column]:
        changes = np.copysign(np.maximum(np.rint(np.abs(changes) / step), 1), changes) * step
    return changes


def _find_direction(matrix: Array, ranges: Array, column: int, others: list[int]) -> Array:
    """Return a vector (k,) that is 1 at `column`, in the null space of `matrix` if the first of `others` allow."""
    direction, system = np.zeros(len(ranges)), matrix * ranges
    system /= np.maximum(np.abs(system).max(1, keepdims=True), 1e-300)
    pivots = {}
    for row in range(len(system)):
        if len(positions := np.flatnonzero(np.abs(system[row, others]) > 1e-12)):
            pivots[row] = pivot = others[positions[0]]
            pivot_row = system[row] / system[row, pivot]
            system -= system[:, pivot, None] * pivot_row
            system[row] = pivot_row
    direction[column] = 1
    for row, pivot in pivots.items():
        direction[pivot] = -system[row, column] * ranges[pivot] / ranges[column]
    return direction
