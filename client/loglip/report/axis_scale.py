"""Maps a parameter's unit coordinates to positions on a chart's axis."""

from typing import Any, NamedTuple

import numpy as np

from loglip.formatting import format_value, truncate_line
from loglip.report.chart import Axis
from loglip_core.space import Array, Choice, Float, Int, Parameter, Tree

_MAX_CATEGORIES = 12  # on one axis
_MAX_NAME_LENGTH, _MAX_VALUE_LENGTH = 30, 18  # characters


class AxisScale(NamedTuple):
    parameter: Parameter
    axis: Axis
    coordinates: Array  # (n,) The unit coordinates of the grid, in axis order.
    edges: Array  # (n + 1,) The axis positions of the grid cells' boundaries.
    category_positions: Array | None = None  # For a choice, each value's position, or NaN if it is not shown.

    def compute_positions(self, coordinates: Array) -> Array:
        """A coordinate that is NaN or outside the range has the position NaN."""
        is_inside = (coordinates >= 0) & (coordinates <= 1)
        coordinates = np.where(is_inside, coordinates, 0)
        if self.category_positions is None:
            positions = np.array([self.parameter.decode_observation(each) for each in coordinates.tolist()], float)
        else:
            positions = self.category_positions[self.parameter.get_indices(coordinates)]
        return np.where(is_inside, positions, np.nan)

    def compute_jittered_positions(self, coordinates: Array, jitter: float = 0.5, stride: float = 0.618) -> Array:
        """Like `compute_positions`, but spreads a choice's points over `jitter` of a category's width.

        The offsets are multiples of `stride` modulo 1, so they are deterministic and evenly distributed.
        """
        offsets = 0 if self.category_positions is None else jitter * (np.arange(len(coordinates)) * stride % 1 - 0.5)
        return self.compute_positions(coordinates) + offsets

    @property
    def unpadded_axis(self) -> Axis:
        return self.axis.with_limits(self.edges[0], self.edges[-1]) if len(self.coordinates) > 1 else self.axis


def build_axis_scale(name: str, parameter: Parameter, best_first: Array, grid_size: int) -> AxisScale:
    """A range gets up to `grid_size` points. A large choice shows some of the unit coordinates in `best_first`."""
    label = truncate_line(name, _MAX_NAME_LENGTH)
    if isinstance(parameter, Choice):
        return _build_categorical_scale(label, parameter, best_first)
    assert isinstance(parameter, Float | Int)
    coordinates = np.unique(parameter.snap_coordinates(np.linspace(0, 1, grid_size)))
    values = np.array([parameter.to_value(coordinate) for coordinate in coordinates], float)
    axis = Axis.from_range(label, values[0], values[-1], log=parameter.log, integer=isinstance(parameter, Int))
    transform, inverse = (np.log, np.exp) if parameter.log else (np.positive, np.positive)
    padded = np.pad(transform(values), 1, "reflect", reflect_type="odd")
    return AxisScale(parameter, axis, coordinates, inverse((padded[1:] + padded[:-1]) / 2))


def _build_categorical_scale(label: str, choice: Choice, best_first: Array) -> AxisScale:
    """A large tree gets one category for each top-level group, represented by the group's best leaf.

    If over `_MAX_CATEGORIES` remain, half are the best ones and half are evenly spaced in rank down to the worst.
    The best ones alone would have similar rewards, and would understate the effect.
    """
    names, group_indices, shown = list(choice.values), np.arange(choice.size), np.arange(choice.size)
    if choice.size > _MAX_CATEGORIES:
        if isinstance(choice, Tree):
            names, sizes = _list_top_groups(choice.taxonomy)
            group_indices = np.repeat(np.arange(len(sizes)), sizes)
            label += ", by group" * (len(names) < choice.size)
        observed = choice.get_indices(best_first[np.isfinite(best_first)])
        shown = observed[np.sort(np.unique(group_indices[observed], return_index=True)[1])]
        if len(shown) > _MAX_CATEGORIES:
            half = _MAX_CATEGORIES // 2
            shown = shown[[*range(half), *np.linspace(half, len(shown) - 1, half).round().astype(int)]]
        label += f" ({len(shown)} of {len(names):,})" * (len(shown) < len(names))
    positions = np.full(len(names), np.nan)
    positions[group_indices[shown]] = range(len(shown))
    ticks = {
        float(position): truncate_line(format_value(names[group]), _MAX_VALUE_LENGTH)
        for position, group in enumerate(group_indices[shown])
    }
    edges = np.arange(len(shown) + 1, dtype=float) - 0.5
    axis = Axis(label, edges[0], edges[-1], ticks)
    return AxisScale(choice, axis, choice.get_bin_center(shown), edges, positions[group_indices])


def _list_top_groups(taxonomy: Any) -> tuple[list[Any], list[int]]:
    """Return the names and leaf counts of the nodes where a validated `taxonomy` first branches."""
    groups = [next(iter(node.items())) if isinstance(node, dict) else (node, None) for node in taxonomy]
    if len(groups) == 1 and groups[0][1]:
        return _list_top_groups(groups[0][1])
    leaf_counts = [sum(_list_top_groups(children)[1]) if children else 1 for _, children in groups]
    return [name for name, _ in groups], leaf_counts
