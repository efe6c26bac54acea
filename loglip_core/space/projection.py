"""Moves values to nearby ones that meet the constraints. The notation is that of constraints.py.

Gauss-Newton steps solve the relaxed problem, in which every parameter is continuous. Then the discrete parameters are
rounded, and moved along their grids until the continuous ones can absorb what remains. This can fail at some points,
which the caller must detect.
"""

import functools
import itertools

import numpy as np
from numpy.typing import NDArray

from loglip_core.space.constraints import Constraints
from loglip_core.space.parameter import Array, Mask

_MAX_ITERATIONS = 32
_RELEASE_INTERVAL = 4  # Every 4th step may leave the bounds and the rows that earlier steps have reached.
_MIN_LOG_FACTOR = 0.02  # One step multiplies a value on a log scale by at least this.
_REGULARIZER = 1e-11
_MAX_NEIGHBORS = 250  # Of a point on the grid, where no single step helps.


def project_values(constraints: Constraints, values: Array, is_active: Mask, margin: float) -> Array:
    """Return values (n, k) near `values` that meet the rows `is_active` (n, m).

    They aim to be inside each inequality by `margin` times the error of encoding them.
    """
    columns = constraints.columns
    relaxed = solve_relaxed(constraints, values, is_active, margin, np.ones_like(columns.is_continuous))
    values = columns.round(relaxed)
    if columns.is_continuous.all():
        return values
    if columns.is_continuous.any():
        values = solve_relaxed(constraints, values, is_active, margin, columns.is_continuous)
    values = _search_grid(constraints, values, relaxed, is_active)
    if columns.is_continuous.any():
        values = solve_relaxed(constraints, values, is_active, margin, columns.is_continuous)
    return columns.round(values)


def solve_relaxed(constraints: Constraints, initial: Array, is_active: Mask, margin: float, is_movable: Mask) -> Array:
    """Take the shortest steps that zero the linearized residuals of the rows that are broken or tight."""
    columns, is_equality = constraints.columns, constraints.is_equality
    result, remaining = initial.copy(), np.arange(len(initial))
    for iteration in range(_MAX_ITERATIONS):
        values = result[remaining]
        residuals, tolerances = constraints.compute_residuals(values)
        jacobians = constraints.compute_jacobians(values, residuals)
        errors = (np.abs(jacobians) @ columns.compute_errors(values)[..., None])[..., 0]
        residuals += margin * errors * ~is_equality
        tolerances += errors / 20
        is_used = is_active[remaining] & np.isfinite(residuals)
        is_broken = is_used & (np.where(is_equality, np.abs(residuals), residuals) > tolerances)
        if not is_broken.any():
            break
        is_release = iteration % _RELEASE_INTERVAL == 0
        is_used &= is_equality | (residuals > (tolerances if is_release else -tolerances))
        kept, rows = np.flatnonzero(is_broken.any(1))[:, None], np.flatnonzero(is_used.any(0))
        remaining, values, is_used = remaining[kept[:, 0]], values[kept[:, 0]], is_used[kept, rows]
        scales = columns.compute_scales(values) * is_movable
        jacobians = jacobians[kept, rows] * scales[:, None]
        weights = is_used / np.maximum(np.linalg.norm(jacobians, axis=2), 1e-100)
        jacobians, residuals = jacobians * weights[..., None], np.where(is_used, residuals[kept, rows], 0) * weights
        is_at_low, is_at_high = values <= columns.lows, values >= columns.highs
        if is_release:
            gradients = (residuals[:, None] @ jacobians)[:, 0]
            is_at_low, is_at_high = is_at_low & (gradients > 0), is_at_high & (gradients < 0)
        steps = _solve_least_squares(jacobians * ~(is_at_low | is_at_high)[:, None], -residuals)
        steps /= np.maximum(np.abs(steps).max(1, keepdims=True), 1)
        moved = values + steps * scales
        result[remaining] = columns.clip(np.where(columns.is_log, np.maximum(moved, _MIN_LOG_FACTOR * values), moved))
        if is_release:  # A point that does not move then is at a local minimum of its violation.
            remaining = remaining[(result[remaining] != values).any(1)]
    return result


def _solve_least_squares(matrices: Array, targets: Array) -> Array:
    """Return the shortest x (n, k) that minimizes the norm of `matrices` (n, m, k) @ x - `targets` (n, m)."""
    transposed, size = matrices.transpose(0, 2, 1), min(matrices.shape[1:])
    regularizer = _REGULARIZER * np.eye(size)
    if size == matrices.shape[1]:
        return (transposed @ np.linalg.solve(matrices @ transposed + regularizer, targets[..., None]))[..., 0]
    return np.asarray(np.linalg.solve(transposed @ matrices + regularizer, transposed @ targets[..., None])[..., 0])


def _search_grid(constraints: Constraints, initial: Array, targets: Array, is_active: Mask) -> Array:
    """Repeat the move on the grid that most reduces the violation. Of equal ones, take the nearest to `targets`."""
    columns, result = constraints.columns, initial.copy()
    scales = columns.compute_scales(initial)
    jacobians = constraints.compute_jacobians(initial, constraints.compute_residuals(initial)[0])
    norms = np.linalg.norm(jacobians * scales[:, None], axis=2)
    norms, scales = np.where(norms > 0, norms, 1)[:, None], np.where(scales > 0, scales, 1)[:, None]
    errors = (np.abs(jacobians) @ columns.compute_errors(initial)[..., None]).transpose(0, 2, 1)

    def compute_violations(values: Array, indexes: NDArray[np.intp]) -> Array:
        residuals, tolerances = constraints.compute_residuals(values)
        holds = constraints.compare_residuals(residuals, tolerances + errors[indexes]) | ~is_active[indexes, None]
        distances = np.minimum(np.nan_to_num(np.abs(residuals) / norms[indexes], nan=1e3), 1e3)
        violations: Array = np.where(holds, 0, distances**2 + 1e-20).sum(2)
        return violations

    violations = compute_violations(result[:, None], np.arange(len(result)))[:, 0]
    is_discrete = ~columns.is_continuous & (columns.highs > columns.lows)
    for moves in _list_moves(int(is_discrete.sum())):
        offsets = np.zeros((len(moves), len(is_discrete)))
        offsets[:, is_discrete] = moves
        remaining = np.flatnonzero(violations)
        for _ in range(_MAX_ITERATIONS):
            if not len(remaining):
                break
            neighbors = columns.step(result[remaining, None], offsets)
            scores = compute_violations(neighbors, remaining)
            distances = np.square((neighbors - targets[remaining, None]) / scales[remaining]).sum(2)
            is_best = scores <= scores.min(1, keepdims=True) * (1 + 1e-9)
            best = np.arange(len(remaining)), np.where(is_best, distances, np.inf).argmin(1)
            is_better = scores[best] < violations[remaining] * (1 - 1e-9)
            improved = remaining[is_better]
            result[improved], violations[improved] = neighbors[best][is_better], scores[best][is_better]
            remaining = improved[violations[improved] > 0]
    return result


@functools.cache
def _list_moves(count: int) -> list[Array]:
    """Return sets of offsets (moves, `count`): single steps, and then the widest neighborhood that is small enough."""
    singles = np.concatenate([np.eye(count), -np.eye(count)])
    if count < 2 or 2 * count * count > _MAX_NEIGHBORS:
        return [singles] if count else []
    if radius := int((_MAX_NEIGHBORS ** (1 / count) - 1) / 2):
        return [singles, np.array(list(itertools.product(range(-radius, radius + 1), repeat=count)), float)]
    return [singles, np.concatenate([singles, np.unique((singles[:, None] + singles).reshape(-1, count), axis=0)])]
