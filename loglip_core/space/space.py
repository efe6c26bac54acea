"""`Space`: named parameters, and the conversion between configurations (`Params`) and unit-cube points (`Point`)."""

import math
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from loglip_core import checks, limits, randomness
from loglip_core.errors import InvalidInput
from loglip_core.space import observations
from loglip_core.space.bounding_box import narrow_parameters
from loglip_core.space.choice import Choice
from loglip_core.space.conditions import resolve_condition
from loglip_core.space.grid import Grid
from loglip_core.space.parameter import MAX_COORDINATE, Array, Mask, Parameter
from loglip_core.space.ranges import Float, Int
from loglip_core.space.region import Region
from loglip_core.space.tree import Tree
from loglip_core.space.values import decode_value, encode_value, is_ordered_collection
from loglip_core.v1 import space_pb2

# One coordinate for each axis, snapped to a bin center and rounded to float32, so that serialization is lossless.
Point: TypeAlias = tuple[float, ...]
Params: TypeAlias = dict[str, Any]

_TYPE_BY_FIELD: dict[str, type[Parameter]] = {cls.proto_field: cls for cls in (Float, Int, Choice, Tree)}


class Space(Mapping[str, Parameter]):
    """A validated mapping of names to parameters, with constraints on their values.

    A parameter with one value has no axis. An inactive parameter's axis is at a fixed coordinate, so that a
    configuration has one point. Constraints may narrow an axis, so coordinates refer to `axes`, not to `space[name]`.
    """

    def __init__(self, parameters: Mapping[str, Parameter], constraints: Sequence[str] = ()) -> None:
        self._parameters = _validate_parameters(parameters)
        if not is_ordered_collection(constraints):
            raise InvalidInput(f"the constraints must be a list of texts, got {checks.abbreviate(constraints)}")
        checks.check_limit("the number of parameter constraints", len(constraints), limits.PARAMETER_CONSTRAINTS)
        self.constraints = tuple(constraints)
        self.grid = Grid(
            narrow_parameters(self._parameters, self.constraints) if self.constraints else self._parameters
        )
        self.axis_names, self.axes, self.conditions = self.grid.axis_names, self.grid.axes, self.grid.conditions
        self.dimension, self.has_conditions = len(self.axes), bool(self.conditions.requirements)
        self._default_params = {name: parameter.to_value(0.5) for name, parameter in self.items()}
        self._point_format = self.grid.point_format
        self.region = Region.build_nonempty(self._parameters, self.grid, self.constraints) if self.constraints else None

    def __getitem__(self, name: str) -> Parameter:
        return self._parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        return f"Space({self._parameters!r}" + (f", {list(self.constraints)!r})" if self.constraints else ")")

    def round_points(self, coordinates: Array) -> Array:
        """Return the points (..., d) that represent `coordinates` (..., d), whatever the constraints."""
        return self.grid.round_points(coordinates)

    def snap_points(self, coordinates: Array) -> Array:
        """Return valid points (..., d) near `coordinates` (..., d), which lie in the unit cube."""
        if self.region is None:
            return self.grid.round_points(coordinates)
        return self.region.project(coordinates.reshape(-1, self.dimension)).reshape(coordinates.shape)

    def snap_point(self, coordinates: Sequence[float]) -> Point:
        """`snap_points` for one point."""
        if self.region is None:
            return self.grid.round_point(coordinates)
        return tuple(self.region.project(np.array([coordinates], float))[0].tolist())

    def spread_points(self, coordinates: Array, rng: np.random.Generator) -> Array:
        """Return valid points (n, d) that are uniform over the space if `coordinates` (n, d) are over the cube.

        `snap_points` would move the invalid ones to the boundary.
        """
        if self.region is None:
            return self.grid.round_points(coordinates)
        return self.region.resample(coordinates, lambda: rng)

    def spread_point(self, coordinates: Sequence[float]) -> Point:
        """`spread_points` for one point, which seeds the random numbers itself."""
        if self.region is None:
            return self.grid.round_point(coordinates)
        seed = zlib.crc32(self.pack_point(coordinates))
        points = self.region.resample(np.array([coordinates]), lambda: randomness.create_generator(seed, 0))
        return tuple(points[0].tolist())

    @cached_property
    def listed_points(self) -> Array | None:
        """Every valid point (n, d), or None if there are too many to list."""
        return (self.region or self.grid).list_points(np.ones(self.dimension, bool))

    def get_active_mask(self, points: Array) -> Mask:
        """Return whether each axis (..., d) is active at `points` (..., d)."""
        return self.conditions.compute_axis_mask(points)

    def fill_inactive_axes(self, point: Point, coordinates: Sequence[float]) -> Sequence[float]:
        """Return `point` with `coordinates` on its inactive axes, for when a change of a parent activates them."""
        if not self.has_conditions:
            return point
        names, triples = (
            self.conditions.find_inactive_names(point),
            zip(self.axis_names, point, coordinates, strict=True),
        )
        return [other if name in names else own for name, own, other in triples]

    def is_active(self, name: str, params: Mapping[str, object]) -> bool:
        """Return whether parameter `name` is active, given the values of its ancestors in `params`."""
        return all(
            key in params and each.is_met(each.parent.encode_observation(params[key]))
            for key, each in self.conditions.collect_requirements(name).items()
        )

    def is_valid(self, points: Array) -> Mask:
        """Return whether each of `points` (n, d) is in the unit cube and on the grid, and meets the constraints."""
        rounded = self.grid.round_points(np.clip(points, 0, 1))
        is_valid: Mask = (rounded == points).all(-1)
        return is_valid if self.region is None else is_valid & self.region.contains(rounded)

    def is_valid_point(self, point: Point) -> bool:
        """`is_valid` for one point, at a tenth of the cost if there is no constraint."""
        if min(point) < 0 or max(point) > 1 or self.grid.round_point(point) != point:
            return False
        return self.region is None or bool(self.region.contains(np.array([point]))[0])

    def decode_point(self, point: Point) -> Params:
        """Return the values of the active parameters."""
        params = self._default_params.copy()
        for name, axis, u in zip(self.axis_names, self.axes, point, strict=True):
            params[name] = axis.to_value(u)
        if self.region is not None:
            params.update(self.region.constraints.decode_continuous_values(point))
        if self.has_conditions:
            for name in self.conditions.find_inactive_names(point):
                del params[name]
        return params

    def encode_params(self, params: Mapping[str, object]) -> Point:
        """Return the point of a configuration. Raise `InvalidInput`, naming the cause, if it is invalid.

        The value of an inactive parameter is ignored.
        """
        coordinates = self._map_active_values(params, lambda parameter, value: parameter.to_coordinate(value))
        if self.region is not None:
            values = self.normalize_observation(params)
            self.region.constraints.check_params(values)
            coordinates = {
                name: min(max(u, 0), 1) for name, u in observations.compute_coordinates(self.grid, values).items()
            }
        return self.snap_point([coordinates.get(name, 0.5) for name in self.axis_names])

    def normalize_params(self, params: Mapping[str, object]) -> Params:
        """Validate a configuration, and return it in the parameters' own types and ranges. Numbers keep all digits."""
        self.encode_params(params)
        return self.normalize_observation(params)

    def normalize_observation(self, params: Mapping[str, object]) -> Params:
        """`normalize_params` for a configuration that was evaluated.

        A number may be outside its range or off its grid, and may break a constraint. An unknown choice is an error,
        since it cannot be told from a misspelled one.
        """
        active_names = self._map_active_values(
            params, lambda parameter, value: parameter.encode_observation(parameter.normalize_observation(value))
        )
        return {name: self[name].normalize_observation(params[name]) for name in self if name in active_names}

    def _map_active_values(
        self, params: Mapping[str, object], encode: Callable[[Parameter, object], float]
    ) -> dict[str, float]:
        """Return the coordinate that `encode` gives to each active parameter's value."""
        if not isinstance(params, Mapping):
            raise InvalidInput(f"a configuration must be a dict of names to values, got {checks.abbreviate(params)}")
        for name in params:
            if name not in self._parameters:
                raise InvalidInput(f"the space has no parameter {_format_name(name)}")
        coordinates: dict[str, float] = {}
        for name in self.conditions.order:
            if not self.has_conditions or self.conditions.is_active(name, coordinates):
                with _name_parameter_in_errors(name):
                    checks.require(name in params, "the configuration has no value for it")
                    coordinates[name] = encode(self[name], params[name])
        return coordinates

    def encode_observation(self, params: Mapping[str, object]) -> Point:
        """Return the point of a configuration that was evaluated, under this or an earlier revision of the space.

        It is what `encode_params` returns for a valid configuration. Any other point fails `is_valid`. A missing
        value is foreign.
        """
        try:
            return self.encode_params(params)
        except InvalidInput:
            if not isinstance(params, Mapping):
                raise
        return self.encode_values(params)

    def encode_values(self, params: Mapping[str, object]) -> Point:
        """A quick `encode_observation`, whose point may miss a constraint that `params` meets only just."""
        return observations.assemble_point(self.grid, observations.compute_coordinates(self.grid, params))

    def decode_observation(self, point: Point) -> Params:
        """Invert `encode_values`. A foreign value is omitted."""
        return observations.decode_values(self.grid, point)

    def convert_point(self, point: Point, old_space: "Space", previous_values: Mapping[str, object]) -> Point:
        """Return the point in this space of an observation at `point` of `old_space`.

        `previous_values` has the values of the parameters that `old_space` lacks.
        """
        coordinates = observations.convert_coordinates(self.grid, point, old_space.grid, previous_values)
        converted = observations.assemble_point(self.grid, coordinates)
        if self.constraints and not self.is_valid_point(converted) and old_space.is_valid_point(point):
            # Rounding may have moved it across a boundary.
            return self.encode_observation(self.fill_params(old_space.decode_point(point), previous_values))
        return converted

    def fill_params(self, params: Mapping[str, object], previous_values: Mapping[str, object]) -> Params:
        """Return a configuration of an earlier revision of the space, with `previous_values` for added parameters."""
        values, coordinates = {**previous_values, **params}, dict[str, float]()
        for name in self.conditions.order:
            if name in values and self.conditions.is_active(name, coordinates):
                coordinates[name] = self[name].encode_observation(values[name])
        return {name: values[name] for name in self if name in coordinates}

    def is_inactive_in(self, name: str, other: "Space") -> bool:
        """Return whether this space's parameter `name` would be inactive in every configuration of `other`."""
        for parent_name, requirement in self.conditions.collect_requirements(name).items():
            parent, other_parent = requirement.parent, other.get(parent_name)
            values = (parent.to_value(parent.get_bin_center(index)) for index in requirement.indices)
            if other_parent is not None and not any(map(other_parent.has_value, values)):
                return True
        return False

    def compute_diameter(self, low: Sequence[float], high: Sequence[float]) -> float:
        """Return an upper bound on the maximum-norm distance within the cell with corners `low` and `high`."""
        return max(axis.compute_diameter(a, b) for axis, a, b in zip(self.axes, low, high, strict=True))

    def find_parameters_at_bounds(self, point: Point) -> tuple[str, ...]:
        inactive_names, pairs = self.conditions.find_inactive_names(point), zip(self.axes, point, strict=True)
        return tuple(
            name
            for name, (axis, u) in zip(self.axis_names, pairs, strict=True)
            if axis.is_at_bound(u) and name not in inactive_names
            if axis is self[name] or axis.to_value(round(u)) == self[name].to_value(round(u))
        )

    def pack_point(self, point: Sequence[float]) -> bytes:
        return struct.pack(self._point_format, *point)

    def unpack_point(self, data: bytes, is_observation: bool = False) -> Point:
        """The point must be in the unit cube, unless it `is_observation`."""
        low, high = (-2 * MAX_COORDINATE, MAX_COORDINATE) if is_observation else (0, 1)
        if len(data) != 4 * self.dimension:
            raise InvalidInput(f"a point of this space must have {4 * self.dimension} bytes, got {len(data)}")
        point = struct.unpack(self._point_format, data)
        if not (min(point) >= low and max(point) <= high) or math.isnan(sum(point)):
            raise InvalidInput(
                f"a point's coordinates must be from {low:g} to {high:g}, got {checks.abbreviate(point)}"
            )
        return point

    def encode(self) -> list[space_pb2.Parameter]:
        """Return the parameters, without the constraints."""
        messages = [space_pb2.Parameter(name=name, **{each.proto_field: each.encode()}) for name, each in self.items()]
        for message, parameter in zip(messages, self.values(), strict=True):
            for parent_name, values in (parameter.when or {}).items():
                message.when.add(parent=parent_name, values=map(encode_value, values))
        return messages

    @classmethod
    def decode(cls, messages: Iterable[space_pb2.Parameter]) -> Self:
        parameters: dict[str, Parameter] = {}
        for message in messages:
            with _name_parameter_in_errors(message.name):
                checks.require(message.name not in parameters, "its name is repeated")
                field_name = message.WhichOneof("kind")
                if field_name is None:
                    raise InvalidInput("it must set one of " + ", ".join(_TYPE_BY_FIELD))
                parameter = _TYPE_BY_FIELD[field_name].decode(getattr(message, field_name))
                when = {each.parent: list(map(decode_value, each.values)) for each in message.when}
                checks.require(len(when) == len(message.when), "`when` repeats a parent")
                parameters[message.name] = parameter.with_condition(when) if when else parameter
        return cls(parameters)


def _validate_parameters(parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    if not isinstance(parameters, Mapping):
        raise InvalidInput(f"a space must be a dict of names to parameters, got {checks.abbreviate(parameters)}")
    checks.require(parameters, "a space needs at least one parameter")
    checks.check_limit("the number of parameters", len(parameters), limits.PARAMETERS)
    validated: dict[str, Parameter] = {}
    for name, parameter in parameters.items():
        with _name_parameter_in_errors(name):
            if not isinstance(parameter, Parameter):
                raise InvalidInput(f"it must be a Float, Int, Choice or Tree, got {checks.abbreviate(parameter)}")
            validated[checks.validate_name("its name", name)] = parameter.validate()
    for name, parameter in validated.items():
        if parameter.when is not None:
            with _name_parameter_in_errors(name):
                validated[name] = parameter.with_condition(resolve_condition(parameter.when, validated))
    return validated


def _format_name(name: object) -> str:
    return repr(name[: limits.NAME_LENGTH]) if isinstance(name, str) else checks.abbreviate(name)


def _name_parameter_in_errors(name: object) -> AbstractContextManager[None]:
    return checks.add_error_context(f"parameter {_format_name(name)}")
