"""The values that a parameter can have: their validation, their identity and their protobuf encoding."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from loglip_core import checks, limits
from loglip_core.errors import InvalidInput
from loglip_core.v1 import space_pb2

Value: TypeAlias = str | int | float | bool | tuple["Value", ...] | None

# Two numbers differ only by rounding if they are within _ROUNDING_ULPS units in the last place, or within
# _ROUNDING_FRACTION of the scale that they were computed at. That covers sums of many terms, and the 15 significant
# digits that a spreadsheet saves.
_ROUNDING_ULPS = 4
_ROUNDING_FRACTION = 1e-12
_MAX_TUPLE_DEPTH, _MAX_TUPLE_LENGTH = 3, 100
_SCALAR_FIELDS = {float: "float_value", int: "int_value", str: "string_value", bool: "bool_value"}


def is_within_rounding(value: Any, target: float, scale: float) -> bool:
    """Return whether the finite number `value` differs from `target` only by rounding, in the precision of its type."""
    ulp = float(np.spacing(abs(value))) if isinstance(value, np.floating) else math.ulp(value)
    return abs(float(value) - target) <= max(_ROUNDING_ULPS * ulp, _ROUNDING_FRACTION * scale)


def is_ordered_collection(values: object) -> bool:
    """Return whether `values` is a sequence other than text, or a one-dimensional numpy or pandas container."""
    if isinstance(values, str | bytes):
        return False
    return isinstance(values, Sequence) or getattr(values, "ndim", None) == 1


def validate_value(value: object, tuple_types: tuple[type, ...] = (tuple,), depth: int = 0) -> Value:
    """Return a choice or a tree label in the built-in types that a Value message can hold.

    An instance of one of `tuple_types` becomes a tuple.
    """
    if value is None:
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral) and not isinstance(value, np.timedelta64):
        return checks.validate_int("a value", int(value), -(2**63), 2**63 - 1)
    if isinstance(value, float | np.floating):
        checks.require(not np.isnan(value), "a value cannot be NaN")
        return float(value)
    if isinstance(value, str):
        return checks.validate_str("a value", value, limits.CHOICE_LENGTH)
    if isinstance(value, Sequence) and isinstance(value, tuple_types):
        checks.check_limit("the depth of a tuple", depth + 1, _MAX_TUPLE_DEPTH)
        checks.check_limit("the length of a tuple", len(value), _MAX_TUPLE_LENGTH)
        return tuple(validate_value(item, tuple_types, depth + 1) for item in value)
    raise InvalidInput(f"a value must be a str, int, float, bool, None or tuple, got {checks.abbreviate(value)}")


def get_identity(value: Value) -> tuple[object, ...]:
    """Return a key that distinguishes values by type too, since 1 == 1.0 == True."""
    return tuple(map(get_identity, value)) if isinstance(value, tuple) else (type(value), value)


def encode_value(value: Value) -> space_pb2.Value:
    if value is None:
        return space_pb2.Value(none_value=True)
    if isinstance(value, tuple):
        return space_pb2.Value(tuple_value=space_pb2.ValueTuple(items=map(encode_value, value)))
    return space_pb2.Value(**{_SCALAR_FIELDS[type(value)]: value})  # type: ignore[arg-type]


def decode_value(message: space_pb2.Value) -> Value:
    field_name = message.WhichOneof("kind")
    if field_name is None:
        raise InvalidInput("a value must set one of " + ", ".join(message.DESCRIPTOR.fields_by_name))
    if field_name == "tuple_value":
        return tuple(map(decode_value, message.tuple_value.items))
    value: Value = None if field_name == "none_value" else getattr(message, field_name)
    return value
