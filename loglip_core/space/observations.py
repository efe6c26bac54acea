"""Converts between points and evaluated configurations, which need not be in the space. See parameter.py.

A mapping called `coordinates` has a coordinate for each parameter that has a value, whether or not it has an axis.
"""

import struct
from collections.abc import Mapping, Sequence

from loglip_core.space.choice import Choice
from loglip_core.space.grid import Grid
from loglip_core.space.parameter import MAX_COORDINATE, compute_foreign_coordinate, is_foreign
from loglip_core.space.values import Value


def compute_coordinates(grid: Grid, params: Mapping[str, object]) -> dict[str, float]:
    return {name: each.encode_observation(params[name]) for name, each in grid.parameters.items() if name in params}


def convert_coordinates(
    grid: Grid, point: Sequence[float], old_grid: Grid, previous_values: Mapping[str, object]
) -> dict[str, float]:
    """Return the coordinates in `grid` of an observation at `point` of `old_grid`."""
    inactive_names = old_grid.conditions.find_inactive_names(point)
    old_coordinates = dict(zip(old_grid.axis_names, point, strict=True))
    coordinates = compute_coordinates(grid, previous_values)
    for name, parameter in grid.parameters.items():
        old, u = old_grid.parameters.get(name), old_coordinates.get(name, 0.5)
        if old is None or name in inactive_names:
            continue
        if is_foreign(u):
            values = parameter.values if isinstance(parameter, Choice) else ()  # A removed choice may be back.
            restored = (parameter.to_coordinate(each) for each in values if compute_foreign_coordinate(each) == u)
            coordinates[name] = next(restored, u)
        elif old.with_condition(parameter.when) == parameter:
            coordinates[name] = u
        else:
            coordinates[name] = parameter.encode_observation(old.decode_observation(u))
    return coordinates


def assemble_point(grid: Grid, coordinates: Mapping[str, float]) -> tuple[float, ...]:
    """Return the point with the `coordinates` of the active parameters. A missing one is foreign."""
    conditions, active = grid.conditions, dict[str, float]()
    for name in conditions.order:
        if name not in conditions.requirements or conditions.is_active(name, active):
            active[name] = coordinates.get(name, -MAX_COORDINATE)
    point = [active.get(name, u) for name, u in zip(grid.axis_names, grid.inactive_coordinates, strict=True)]
    # If a parameter without an axis had another value, the result must not be credited to a valid point.
    if foreign := [u for name, u in active.items() if is_foreign(u) and name not in grid.axis_names]:
        index = next((index for index, name in enumerate(grid.axis_names) if name in active), 0)
        point[index] = compute_foreign_coordinate((point[index], *foreign))
    return struct.unpack(grid.point_format, struct.pack(grid.point_format, *point))


def decode_values(grid: Grid, point: Sequence[float]) -> dict[str, Value]:
    """Return the values of the active parameters, without the foreign ones."""
    inactive_names, coordinates = (
        grid.conditions.find_inactive_names(point),
        dict(zip(grid.axis_names, point, strict=True)),
    )
    return {
        name: parameter.decode_observation(u)
        for name, parameter in grid.parameters.items()
        if name not in inactive_names and not is_foreign(u := coordinates.get(name, 0.5))
    }
