"""The points of a space that meet its constraints: finding the nearest one, sampling them evenly, and listing them.

Shapes: n points, d axes and m rows of `Constraints`.
"""

import bisect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from loglip_core import checks, randomness
from loglip_core.errors import InvalidInput
from loglip_core.space import random_walk
from loglip_core.space.bounding_box import narrow_parameters
from loglip_core.space.constraints import LABEL, Constraints
from loglip_core.space.grid import Grid
from loglip_core.space.parameter import Array, Mask, Parameter
from loglip_core.space.projection import project_values, solve_relaxed

_MARGINS = 1.5, 0.0  # In encoding errors. The second is for a region with no interior.
_BINDING_DISTANCE = 0.01  # In the unit cube. A constraint whose boundary is nearer binds.
_DISPLAY_TOLERANCE = 1e-5  # In the unit cube, for what is displayed and not evaluated.
_SEARCH_SIZES = 32, 1024  # Random starts in each attempt to find a first valid point.
_POOL_SIZE = 256
_MIXING_STEPS = 100, 40, 1_500  # For the pool: a base, a number for each parameter, and the maximum.
_SAMPLE_STEPS = 4  # From a point of the pool to a new sample.


class Region:
    """Its random numbers have a fixed seed, so that projection is a function of the point alone."""

    def __init__(self, grid: Grid, texts: Sequence[str]) -> None:
        self._grid = grid
        self.constraints = Constraints(texts, grid.parameters, grid.axis_names, grid.conditions)
        columns = self.constraints.columns
        ancestors = {parent for name in columns.names for parent in grid.conditions.collect_requirements(name)}
        # The axes that decide whether a point is valid, and the columns that leave every parameter's activity as it is.
        self._is_relevant = np.array([name in ancestors or name in columns.names for name in grid.axis_names])
        self._is_walked = (columns.highs > columns.lows) & [name not in ancestors for name in columns.names]

    @classmethod
    def build_nonempty(cls, parameters: Mapping[str, Parameter], grid: Grid, texts: Sequence[str]) -> "Region":
        """Raise `InvalidInput`, naming the constraints that conflict, if no valid point is found."""
        if len((region := cls(grid, texts))._first_points):
            return region

        def is_empty(subset: Sequence[str]) -> bool:
            return not len(cls(Grid(narrow_parameters(parameters, subset)), subset)._first_points)

        last = bisect.bisect(range(1, len(texts)), False, key=lambda count: is_empty(texts[:count]))
        message = f"no configuration within the parameters' ranges was found that meets {LABEL} {texts[last]!r}"
        first = bisect.bisect(range(1, last + 1), False, key=lambda start: not is_empty(texts[start : last + 1]))
        raise InvalidInput(message + (f" together with {checks.abbreviate(list(texts[first:last]))}" * (first < last)))

    def contains(self, points: Array) -> Mask:
        """Return whether each of `points` (n, d), which are on the grid, meets the constraints."""
        return np.asarray(self.constraints.check_points(points).all(1))

    def project(self, coordinates: Array) -> Array:
        """Return a valid point near each of `coordinates` (n, d). A valid one does not move."""
        points, is_valid = self._try_projection(coordinates)
        if not is_valid.all():
            lost, pool = coordinates[~is_valid], self._pool
            distances = (pool * pool) @ self._is_relevant - 2 * (lost * self._is_relevant) @ pool.T  # Less a constant.
            points[~is_valid] = self._grid.round_points(np.where(self._is_relevant, pool[distances.argmin(1)], lost))
        return points

    def _try_projection(self, coordinates: Array) -> tuple[Array, Mask]:
        """Return the projected points, and whether each is valid."""
        constraints, points = self.constraints, self._grid.round_points(coordinates)
        is_valid = self.contains(points)
        for margin in _MARGINS:
            if len(indexes := np.flatnonzero(~is_valid)):
                is_active = constraints.compute_active_mask(points[indexes])
                values = project_values(
                    constraints, constraints.columns.decode(coordinates[indexes]), is_active, margin
                )
                points[indexes] = self._grid.round_points(constraints.columns.encode(values, coordinates[indexes]))
                is_valid[indexes] = self.contains(points[indexes])
        return points, is_valid

    def resample(self, coordinates: Array, create_rng: Callable[[], np.random.Generator]) -> Array:
        """Replace each of `coordinates` (n, d) that is invalid by a random valid point, in its branch if possible."""
        points = self._grid.round_points(coordinates)
        if len(indexes := np.flatnonzero(~self.contains(points))):
            rng, pool, constraints = create_rng(), self._pool, self.constraints
            if self._grid.conditions.requirements:
                is_parent = self._is_relevant & self._grid.is_parent
                mismatches = (pool[:, is_parent] != points[indexes][:, None, is_parent]).sum(2)
                chosen = (mismatches + rng.random(mismatches.shape)).argmin(1)
            else:
                chosen = rng.integers(len(pool), size=len(indexes))
            starts = np.where(self._is_relevant, pool[chosen], coordinates[indexes])
            spreads = random_walk.compute_spreads(constraints, constraints.columns.decode(pool))
            points[indexes] = self._walk(starts, spreads, rng, _SAMPLE_STEPS)
        return points

    def _walk(self, starts: Array, spreads: Array | None, rng: np.random.Generator, step_count: int) -> Array:
        constraints = self.constraints
        values, is_active = constraints.columns.decode(starts), constraints.compute_active_mask(starts)
        values = random_walk.walk_values(constraints, values, is_active, self._is_walked, spreads, rng, step_count)
        points, is_valid = self._try_projection(constraints.columns.encode(values, starts))
        return np.where(is_valid[:, None], points, self._grid.round_points(starts))

    def _search(self, count: int) -> Array:
        """Return the valid ones among the projections of `count` random points."""
        coordinates = randomness.create_generator(0, count).random((count, len(self._is_relevant)))
        points, is_valid = self._try_projection(coordinates)
        return points[is_valid]

    @cached_property
    def _first_points(self) -> Array:
        if not len(points := self._search(_SEARCH_SIZES[0])):
            points = self._search(_SEARCH_SIZES[1]) if self._listed_points is None else self._listed_points
        return points

    @cached_property
    def _listed_points(self) -> Array | None:
        """A point for each valid combination of the relevant axes, if they are few."""
        return self.list_points(self._is_relevant)

    @cached_property
    def _pool(self) -> Array:
        """Valid points (_POOL_SIZE, d) that are spread evenly."""
        rng = randomness.create_generator(0, 0)
        if not self._grid.conditions.requirements and (listed := self._listed_points) is not None and len(listed):
            widths = np.array(
                [self._grid.compute_bin_widths(index, listed) for index in np.flatnonzero(self._is_relevant).tolist()]
            )
            weights = np.cumsum(widths.prod(0)[order := rng.permutation(len(listed))])
            quantiles = (np.arange(_POOL_SIZE) + 0.5) / _POOL_SIZE
            return np.asarray(listed[order[weights.searchsorted(quantiles * weights[-1])]])
        starts = np.resize(
            np.concatenate([self._search(_POOL_SIZE), self._first_points]), (_POOL_SIZE, len(self._is_relevant))
        )
        base, per_parameter, maximum = _MIXING_STEPS
        return self._walk(starts, None, rng, min(base + per_parameter * int(self._is_walked.sum()), maximum))

    def list_points(self, is_varied: Mask) -> Array | None:
        """`Grid.list_points` for the valid points."""
        constraints, columns = self.constraints, self.constraints.columns
        rows = constraints.is_linear & ~constraints.is_conditional
        matrix, constants = constraints.matrix[rows], constraints.constants[rows]
        extremes = np.array([matrix * columns.lows, matrix * columns.highs])
        tolerances = 1e-9 * np.abs(extremes).max(0).sum(1)

        def can_complete(points: Array, is_set: Mask) -> Mask:
            is_known = is_set[columns.axis_indexes]
            known = columns.decode(points) @ (matrix * is_known).T + constants
            lowest, highest = known + extremes.min(0) @ ~is_known, known + extremes.max(0) @ ~is_known
            is_possible: Mask = (
                (lowest <= tolerances) & ((highest >= -tolerances) | ~constraints.is_equality[rows])
            ).all(1)
            return is_possible

        points = self._grid.list_points(is_varied, can_complete)
        return None if points is None else points[self.contains(points)]

    def _linearize(self, values: Array) -> tuple[Array, Array]:
        """Return the residuals (n, m) at `values` (n, k), and their derivatives (n, m, k) by the coordinates."""
        residuals, _ = self.constraints.compute_residuals(values)
        jacobians = self.constraints.compute_jacobians(values, residuals)
        return residuals, jacobians * self.constraints.columns.compute_scales(values)[:, None]

    def compute_normals(self, point: Array, distance: float) -> tuple[Array, Mask]:
        """Return the outward unit normals (rows, d) of the rows within `distance` of `point` (d,), and whether each
        is an equality."""
        constraints, columns = self.constraints, self.constraints.columns
        (residuals,), (slopes,) = self._linearize(columns.decode(point[None]))
        normals = np.zeros((len(slopes), len(point)))
        normals[:, columns.axis_indexes[columns.has_axis]] = slopes[:, columns.has_axis]
        norms = np.linalg.norm(normals, axis=1)
        is_near = constraints.compute_active_mask(point[None])[0] & (norms > 0) & (residuals >= -distance * norms)
        return normals[is_near] / norms[is_near, None], constraints.is_equality[is_near]

    def compute_margins(self, point: Array) -> dict[str, tuple[float, bool]]:
        """Return, for each constraint that applies at the valid `point` (d,), its least slack and whether it binds.

        It binds if its boundary is near, or if one step of a discrete parameter would break it.
        """
        constraints, columns = self.constraints, self.constraints.columns
        is_active = constraints.compute_active_mask(point[None])
        values = constraints.decode_points(point[None], is_active)
        (residuals,), (slopes,) = self._linearize(values)
        norms, steps = np.linalg.norm(slopes, axis=1), np.eye(values.shape[1])
        neighbors = columns.step(values, np.concatenate([steps, -steps]))
        is_binding = ~constraints.compare_residuals(*constraints.compute_residuals(neighbors)).all(0)
        is_binding |= residuals >= -_BINDING_DISTANCE * norms
        is_zero = constraints.is_equality | (residuals >= -_DISPLAY_TOLERANCE * norms)
        margins: dict[str, tuple[float, bool]] = {}
        for row in np.flatnonzero(is_active[0]).tolist():
            margin, binds = margins.get(constraints.row_texts[row], (np.inf, False))
            slack = 0.0 if is_zero[row] else -float(residuals[row])
            margins[constraints.row_texts[row]] = min(margin, slack), binds or bool(is_binding[row])
        return margins

    def solve_equalities(self, points: Array, fixed_axes: Sequence[int]) -> tuple[Array, Mask]:
        """Return `points` (n, d), moved on the other axes to meet the equalities, and whether each then meets every
        constraint. This is for plots: a discrete parameter is rounded only after that test."""
        constraints, columns = self.constraints, self.constraints.columns
        if not constraints.is_equality.any():
            return points, self.contains(points)
        is_active, is_movable = constraints.compute_active_mask(points), ~np.isin(columns.axis_indexes, fixed_axes)
        values = solve_relaxed(constraints, columns.decode(points), is_active & constraints.is_equality, 0, is_movable)
        residuals, slopes = self._linearize(values)
        holds = constraints.compare_residuals(residuals, _DISPLAY_TOLERANCE * np.linalg.norm(slopes, axis=2))
        return self._grid.round_points(columns.encode(columns.round(values), points)), np.asarray(
            (holds | ~is_active).all(1)
        )
