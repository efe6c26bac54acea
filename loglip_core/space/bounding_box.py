"""Narrows the ranges of constrained parameters to a box around the region, by interval arithmetic.

The axes of a space span that box, so a region that is a tiny part of the declared ranges still fills the unit cube,
at the scale that the model's priors and the grids assume. Each range is cut into slices, and a slice is dropped if
some constraint cannot hold anywhere in it. Stored points are coordinates in the box, so any change to its computation
is a change of the checkpoint format.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from loglip_core.expression import Comparison, format_key, parse_comparisons
from loglip_core.space.choice import Choice
from loglip_core.space.constraints import LABEL, validate_names
from loglip_core.space.parameter import Array, Parameter
from loglip_core.space.ranges import Float, Int

_Bounds: TypeAlias = tuple[Any, Any]  # The low and the high end of intervals: numbers, or arrays of one shape.

_SLICE_COUNT = 50
_MAX_ROUNDS = 4  # So a range shrinks by a factor of at most 50^4.
_MAX_KEPT_FRACTION = 0.5  # A range that would shrink less stays as it is.
_TOLERANCE = 1e-9  # Of a comparison, in proportion to its sides. It is far above their rounding errors.


def narrow_parameters(parameters: Mapping[str, Parameter], texts: Sequence[str]) -> dict[str, Parameter]:
    """Return `parameters` with ranges that exclude only values which break the constraints `texts`."""
    comparisons = [(text, each) for text in texts for each in parse_comparisons(text, LABEL)]
    rows = [(each, validate_names(text, each, parameters)) for text, each in comparisons]
    narrowed, parent_names = dict(parameters), {name for each in parameters.values() for name in each.when or ()}
    for _ in range(_MAX_ROUNDS):
        used_names = {name for _, names in rows for name in names}
        names = [name for name in narrowed if name in used_names]
        ranges = [name for name in names if isinstance(narrowed[name], Float | Int) and name not in parent_names]
        # Each array is (ranges, slices). In the row of one range, that range is sliced, and the others are whole.
        shape = len(ranges), _SLICE_COUNT
        bounds = {name: np.multiply.outer(_get_limits(narrowed[name]), np.ones(shape)) for name in names}
        edges = [_list_edges(cast(Float | Int, narrowed[name])) for name in ranges]
        for index, name in enumerate(ranges):
            bounds[name][:, index] = edges[index][:-1], edges[index][1:]
        is_kept = np.ones(shape, bool)
        for comparison, row_names in rows:
            conditions = [when for name in row_names if (when := parameters[name].when)]
            is_skippable = [any(when != parameters[name].when for when in conditions) for name in ranges]
            is_kept &= _can_hold(comparison, bounds) | np.array(is_skippable, bool)[:, None]
        changes = {}
        for name, values, kept in zip(ranges, edges, map(np.flatnonzero, is_kept), strict=True):
            # One more slice on each side keeps a value that meets a constraint only up to rounding.
            if len(kept) and kept[-1] + 1 - kept[0] <= _MAX_KEPT_FRACTION * _SLICE_COUNT:
                low, high = values[max(kept[0] - 1, 0)], values[min(kept[-1] + 2, _SLICE_COUNT)]
                if low < high:
                    changes[name] = dataclasses.replace(cast(Any, narrowed[name]), low=low, high=high)
        if not changes:
            break
        narrowed |= changes
    return narrowed


def _get_limits(parameter: Parameter) -> Array:
    values = parameter.values if isinstance(parameter, Choice) else (parameter.to_value(0), parameter.to_value(1))
    return np.sort(np.array(values, float))[[0, -1]]


def _list_edges(parameter: Float | Int) -> list[float]:
    return [parameter.to_value(index / _SLICE_COUNT) for index in range(_SLICE_COUNT + 1)]


def _can_hold(comparison: Comparison, bounds: Mapping[str, Array]) -> Any:
    """Return False where `comparison` is false for all values within `bounds`, each (2, ...)."""
    with np.errstate(all="ignore"):
        sides = comparison.fold_sides(lambda key: tuple(bounds[format_key(key)]), _apply_function)
        (lower_min, lower_max), (upper_min, upper_max) = map(_to_bounds, sides)
        is_above = lower_min - upper_max > _TOLERANCE * (np.abs(lower_min) + np.abs(upper_max))
        is_below = upper_min - lower_max > _TOLERANCE * (np.abs(upper_min) + np.abs(lower_max))
    return ~(is_above | (is_below & comparison.is_equality))


def _to_bounds(value: float | _Bounds) -> _Bounds:
    return value if isinstance(value, tuple) else (np.float64(value), np.float64(value))


def _apply_function(name: str, function: Any, arguments: list[float | _Bounds]) -> _Bounds:
    """Bound `function` by its values at the corners of `arguments`, and where the first argument is nearest to 0."""
    first, *others = map(_to_bounds, arguments)
    if name in ("min", "max", "+"):
        return function(first[0], *(each[0] for each in others)), function(first[1], *(each[1] for each in others))
    candidates = [*first, np.clip(0, *first)] if name in ("abs", "**") else first
    if name in ("sqrt", "log", "log10"):
        candidates = [np.maximum(each, 0) for each in first]
    corners = [function(a, b) for a in candidates for b in others[0]] if others else list(map(function, candidates))
    low, high = functools.reduce(np.minimum, corners), functools.reduce(np.maximum, corners)
    is_unbounded = np.isnan(low)
    if name == "/":
        is_unbounded |= (others[0][0] <= 0) & (others[0][1] >= 0)
    elif name == "**":
        is_unbounded |= (first[0] <= 0) & ((others[0][0] < 0) | (others[0][0] != others[0][1]))
    return np.where(is_unbounded, -math.inf, low), np.where(is_unbounded, math.inf, high)
