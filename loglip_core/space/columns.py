"""Converts between coordinates and values, in arrays, for the parameters that constraints name.

Shapes: n points, d axes, and k columns, one for each of those parameters.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from loglip_core.space.choice import Choice
from loglip_core.space.parameter import Array, Parameter
from loglip_core.space.ranges import Float, Int

# A grid with more values has some that no float32 coordinate decodes to. By whether the scale is logarithmic.
_MAX_RESOLVED_SIZE = {False: 2**21, True: 2**16}
_COORDINATE_ERROR = 2.0**-24
_CHOICE_MOBILITY = 0.1  # A projection moves a choice by this fraction of what it would move an integer.


class Columns:
    """Every attribute that is an array has the shape (k,)."""

    def __init__(self, parameters: Mapping[str, Parameter], axis_names: Sequence[str]) -> None:
        self.names, self._parameters = list(parameters), list(parameters.values())
        self.has_axis = np.array([name in axis_names for name in parameters])
        self.axis_indexes = np.array([axis_names.index(name) if name in axis_names else 0 for name in parameters])
        self.choice_tables = {
            column: np.array(parameter.values, float)
            for column, parameter in enumerate(self._parameters)
            if isinstance(parameter, Choice)
        }
        self.lows, self.highs, self.steps, is_log, self._digits = np.array(
            list(map(_describe, self._parameters)), float
        ).T
        self.is_log = is_log > 0
        self._sizes = np.array([parameter.size or 0 for parameter in self._parameters], float)
        self.is_float = self._sizes == 0
        # Whether a value can absorb a small residual.
        self.is_continuous = self.is_float | (self._sizes > [_MAX_RESOLVED_SIZE[bool(each)] for each in is_log])
        self._origins = self.transform(self.lows)
        self.spans = self.transform(self.highs) - self._origins
        self._mobilities = np.where(
            [each.ordered for each in self._parameters], self.spans, self.spans * _CHOICE_MOBILITY
        )
        self._has_log = bool(self.is_log.any())
        self._irregular_columns = [*self.choice_tables, *np.flatnonzero(self.is_log & ~self.is_float).tolist()]
        self._grid_steps = np.where(self.steps > 0, self.steps, 1.0)

    def transform(self, values: Array) -> Array:
        return np.log(values, out=values.copy(), where=self.is_log)

    def decode(self, points: Array) -> Array:
        """Return the values (n, k) at `points` (n, d) in the unit cube. A float is rounded to its digits."""
        u = points[:, self.axis_indexes]
        values, digits = self._origins + u * self.spans, self._digits
        if self._has_log:
            np.exp(values, out=values, where=self.is_log)
            digits = digits - np.floor(np.log10(values, out=np.zeros_like(values), where=self.is_log))
        values = np.where(u <= 0, self.lows, np.where(u >= 1, self.highs, self.clip(round_decimals(values, digits))))
        if not self.is_float.all():
            indices = np.minimum(np.floor(u * self._sizes), self._sizes - 1)
            for column in self._irregular_columns:
                indices[:, column] = self._parameters[column].get_indices(u[:, column])
            values = np.where(self.is_float, values, self.lows + indices * self.steps)
            for column, table in self.choice_tables.items():
                values[:, column] = table[indices[:, column].astype(int)]
        return values

    def encode(self, values: Array, points: Array) -> Array:
        """Return `points` (n, d) with the coordinates of `values` (n, k), which `round` has put on their grids."""
        u = (self.transform(values) - self._origins) / np.where(self.spans > 0, self.spans, 1)
        if not self.is_float.all():
            indices = np.rint((values - self.lows) / self._grid_steps)
            u = np.where(self.is_float, u, (indices + 0.5) / np.maximum(self._sizes, 1))
            for column in self._irregular_columns:
                index = self._find_choices(column, values) if column in self.choice_tables else indices[:, column]
                u[:, column] = self._parameters[column].get_bin_center(index)
        points = points.copy()
        points[:, self.axis_indexes[self.has_axis]] = np.clip(u[:, self.has_axis], 0, 1)
        return points

    def _find_choices(self, column: int, values: Array) -> Any:
        """Return the index of the choice that is nearest to each value in `column`."""
        table = self.choice_tables[column]
        order = table.argsort(kind="stable")
        return order[((table[order][1:] + table[order][:-1]) / 2).searchsorted(values[..., column])]

    def clip(self, values: Array) -> Array:
        return np.minimum(np.maximum(values, self.lows), self.highs)

    def round(self, values: Array) -> Array:
        """Return the nearest values (..., k) that the parameters have."""
        values = self.clip(values)
        if self.is_float.all():
            return values
        on_grid = self.lows + np.rint((values - self.lows) / self._grid_steps) * self.steps
        rounded = np.where(self.is_float, values, on_grid)
        for column, table in self.choice_tables.items():
            rounded[..., column] = table[self._find_choices(column, values)]
        return rounded

    def step(self, values: Array, offsets: Array) -> Array:
        """Return the values (..., k) that are `offsets` grid steps from `values`, within the ranges."""
        moved = self.clip(values + offsets * self.steps)
        for column, table in self.choice_tables.items():
            levels = np.sort(table)
            ranks = levels.searchsorted(values[..., column]) + offsets[..., column].astype(int)
            moved[..., column] = levels.take(ranks, mode="clip")
        return moved

    def compute_scales(self, values: Array) -> Array:
        """Return the change of each of `values` (n, k) that counts as a distance of 1: its derivative by `u`."""
        return np.where(self.is_log, values, 1.0) * self._mobilities

    def compute_errors(self, values: Array) -> Array:
        """Return a bound on the change of each of `values` (n, k) when it is encoded and decoded."""
        decimal_errors = (
            np.where(self.is_float, np.where(self.is_log, values, 1.0) * 10.0**-self._digits, self.steps) / 2
        )
        return np.where(self.is_continuous, decimal_errors + self.compute_scales(values) * _COORDINATE_ERROR, 0)

    def convert_value(self, column: int, value: float) -> float:
        """Return a value of a continuous column in its parameter's type."""
        parameter = self._parameters[column]
        if isinstance(parameter, Float) and parameter.step is not None:
            return parameter.get_grid_value(round((value - parameter.low) / parameter.step))
        return round(value) if isinstance(parameter, Int) else value + 0.0


def round_decimals(values: Array, digits: Array) -> Array:
    """`round(value, digits)` for arrays. It multiplies and divides only by powers of ten that are exact."""
    factors = 10.0 ** np.minimum(np.abs(digits), 200)
    return np.where(digits >= 0, np.rint(values * factors) / factors, np.rint(values / factors) * factors)


def is_numeric(parameter: Parameter) -> bool:
    values = parameter.values if isinstance(parameter, Choice) else ()
    return all(isinstance(value, int | float) and math.isfinite(value) for value in values)


def _describe(parameter: Parameter) -> tuple[float, float, float, float, float]:
    """Return the lowest and the highest value, the step, whether the scale is logarithmic, and the digits."""
    if isinstance(parameter, Float) and parameter.size is None:
        return parameter.low, parameter.high, 0, parameter.log, parameter.digits
    if isinstance(parameter, Float | Int):
        return parameter.low, parameter.to_value(1), parameter.step or 0, parameter.log and parameter.size != 1, 0
    values = cast(Sequence[float], cast(Choice, parameter).values)
    return min(values), max(values), 0, False, 0
