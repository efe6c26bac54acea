"""`Choice`: a categorical parameter, whose values have no order."""

import bisect
import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from loglip_core import checks, limits
from loglip_core.errors import InvalidInput, LimitExceeded
from loglip_core.space.parameter import Array, Condition, Parameter, compute_foreign_coordinate
from loglip_core.space.values import (
    Value,
    decode_value,
    encode_value,
    get_identity,
    is_ordered_collection,
    is_within_rounding,
    validate_value,
)
from loglip_core.v1 import space_pb2


class Choice(Parameter):
    """One of a list or array of strs, ints, floats, bools, None or tuples of these.

    Values are distinguished by type as well as by value, so 1, 1.0 and True are three choices.
    """

    proto_field = "choice_set"
    ordered = False

    def __init__(self, values: Collection[Value], *, when: Condition | None = None) -> None:
        self.when = when
        self.values = cast(Sequence[Value], values)  # `validate` returns a copy that holds a list.

    def __repr__(self) -> str:
        return f"Choice({checks.abbreviate(self.values)}{self._format_condition()})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Choice):
            return False
        return self.when == other.when and self.validate().encode() == other.validate().encode()

    def __hash__(self) -> int:
        return hash(tuple(self.values))

    def validate(self) -> Self:
        # A set is rejected because its order, and therefore the trials, would differ between processes.
        if not is_ordered_collection(self.values):
            raise InvalidInput(
                f"the values must be a list or a one-dimensional array, got {checks.abbreviate(self.values)}"
            )
        try:
            checks.check_limit("the number of values", len(self.values), limits.CHOICES)
        except OverflowError:  # The length of a range can exceed `sys.maxsize`.
            raise LimitExceeded(f"the number of values exceeds the limit of {limits.CHOICES:,}") from None
        choice = type(self)([validate_value(value) for value in self.values], when=self.when)
        choice._check_distinct_values()
        return choice

    def _check_distinct_values(self) -> None:
        checks.require(self.values, "there must be at least one value")
        for index, value in enumerate(self.values):
            if self._indices[get_identity(value)] != index:
                raise InvalidInput(f"the values must be distinct, but {value!r} is repeated")

    @cached_property
    def _sorted_numbers(self) -> list[tuple[float, int]]:
        """(value, index) for each finite float and each int, in ascending order."""
        pairs = enumerate(cast(Sequence[float], self.values))
        return sorted((value, index) for index, value in pairs if type(value) in (int, float) and math.isfinite(value))

    @cached_property
    def _indices(self) -> dict[tuple[object, ...], int]:
        return {get_identity(value): index for index, value in enumerate(self.values)}

    @cached_property
    def size(self) -> int:
        return len(self.values)

    def to_value(self, u: float) -> Value:
        return self.values[self.get_index(u)]

    def to_coordinate(self, value: object) -> float:
        return float(self.get_bin_center(self._find_index(value)))

    def encode_observation(self, value: object) -> float:
        if self.has_value(value):
            return self.to_coordinate(value)
        return compute_foreign_coordinate(validate_value(value, (tuple, list)))

    def decode_observation(self, u: float) -> Value:
        return self.to_value(u)

    def _find_index(self, value: object) -> int:
        builtin = validate_value(value, (tuple, list))  # JSON and TOML have no tuples.
        if (index := self._indices.get(get_identity(builtin))) is not None:
            return index
        # CSV and JSON writers turn 2 into 2.0 and the reverse.
        for value_type in (int, float) if type(builtin) in (int, float) else ():
            if (value_type, builtin) in self._indices:
                return self._indices[value_type, builtin]
        if isinstance(builtin, float) and math.isfinite(builtin) and (numbers := self._sorted_numbers):
            position = bisect.bisect(numbers, (builtin, 0))
            neighbors = numbers[max(position - 1, 0) : position + 1]
            nearest, index = min(neighbors, key=lambda pair: abs(pair[0] - builtin))
            if is_within_rounding(value, nearest, min(abs(nearest), 1)):
                return index
        raise InvalidInput(f"{builtin!r} is not one of {checks.abbreviate(self.values)}")

    def compute_distance(self, a: Array, b: Array) -> Array:
        return np.not_equal(self.get_indices(a), self.get_indices(b)).astype(np.float64)

    def _compute_range_diameter(self, start: int, stop: int) -> float:
        return 1.0

    def encode(self) -> Any:
        return space_pb2.ChoiceSet(values=map(encode_value, self.values))

    @classmethod
    def decode(cls, message: Any) -> Self:
        return cls([decode_value(value) for value in message.values])
