"""The axes of a space, and the one point that represents each configuration, whatever the constraints."""

import struct
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from loglip_core.space.conditions import Conditions
from loglip_core.space.parameter import Array, Mask, Parameter

# Of an array that `list_points` builds. Whether a space is listed decides how a checkpoint stores its visited set.
_MAX_LISTED_COORDINATES = 2**20


class Grid:
    """A discrete axis is at a bin's center, an inactive one at a fixed coordinate, and every one at a float32."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.parameters = parameters
        self.axis_names = [name for name, each in parameters.items() if each.size != 1] or list(parameters)[:1]
        self.axes = [parameters[name] for name in self.axis_names]
        self.conditions = Conditions(parameters, self.axis_names)
        parent_names = {each.parent_name for row in self.conditions.requirements.values() for each in row}
        self.is_parent = np.array([name in parent_names for name in self.axis_names])
        self.inactive_coordinates = [float(np.float32(axis.snap_coordinate(0.5))) for axis in self.axes]
        self.point_format = f"<{len(self.axes)}f"
        self._discrete_axes = [(i, axis) for i, axis in enumerate(self.axes) if axis.size is not None]

    def round_points(self, coordinates: Array) -> Array:
        """Return the points (..., d) that represent `coordinates` (..., d), which lie in the unit cube."""
        if self._discrete_axes:
            coordinates = coordinates.copy()
            for i, axis in self._discrete_axes:
                coordinates[..., i] = axis.snap_coordinates(coordinates[..., i])
        points = coordinates.astype(np.float32).astype(np.float64)
        if self.conditions.requirements:
            return np.where(self.conditions.compute_axis_mask(points), points, self.inactive_coordinates)
        return points

    def round_point(self, coordinates: Sequence[float]) -> tuple[float, ...]:
        """`round_points` for one point."""
        if self._discrete_axes:
            coordinates = [axis.snap_coordinate(u) for axis, u in zip(self.axes, coordinates, strict=True)]
        point = struct.unpack(self.point_format, struct.pack(self.point_format, *coordinates))
        if self.conditions.requirements and (inactive_names := self.conditions.find_inactive_names(point)):
            triples = zip(self.axis_names, point, self.inactive_coordinates, strict=True)
            return tuple(fixed if name in inactive_names else u for name, u, fixed in triples)
        return point

    def compute_bin_widths(self, axis_index: int, points: Array) -> Array:
        axis = self.axes[axis_index]
        indices = axis.get_indices(points[:, axis_index])
        return np.asarray(axis.get_bin_edge(indices + 1) - axis.get_bin_edge(indices))

    def list_points(self, is_varied: Mask, can_complete: Callable[[Array, Mask], Mask] | None = None) -> Array | None:
        """Return a point for each combination of the axes `is_varied` (d,), or None if there are too many.

        `can_complete(points, is_set)` rejects partial points, of which only the axes `is_set` are chosen.
        """
        points, is_set = np.array([self.inactive_coordinates]), np.zeros(len(self.axes), bool)
        for index in (self.axis_names.index(name) for name in self.conditions.order if name in self.axis_names):
            if not is_varied[index]:
                continue
            axis, is_active = self.axes[index], self.conditions.compute_axis_mask(points)[:, index]
            if axis.size is None or axis.size * int(is_active.sum()) * len(self.axes) > _MAX_LISTED_COORDINATES:
                return None
            if is_active.any():
                expanded = points[is_active].repeat(axis.size, 0)
                expanded[:, index] = np.tile(axis.get_bin_center(np.arange(axis.size)), int(is_active.sum()))
                points = np.concatenate([expanded, points[~is_active]])
            is_set[index] = True
            if can_complete is not None:
                points = points[can_complete(points, is_set)]
        return self.round_points(points)
