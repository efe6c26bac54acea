"""The base class of parameter types.

A parameter maps its values to coordinates `u` on the unit interval, its axis. A discrete parameter divides the axis
into one bin for each value, and represents a value by the center of its bin. A value's `index` is that of its bin.

An observed value need not be one of the parameter's. Off the grid, its coordinate is not a bin's center; outside the
range, it is outside [0, 1]. A value with no position on the axis, such as a removed choice, is *foreign*: its
coordinate is far below 0, and differs from that of other values.
"""

import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loglip_core import checks
from loglip_core.errors import InvalidInput
from loglip_core.space.values import Value

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Condition: TypeAlias = Mapping[str, Any]  # For each parent, the values at which a parameter is active.
Interval: TypeAlias = tuple[float, float]  # (low, high) on a unit axis.

# The narrowest interval that is split. Coordinates are float32, so a narrower one may have no representable center.
RESOLUTION = 2.0**-22

MAX_COORDINATE = 1024.0  # A value that is more ranges than this from its own is foreign.


class Parameter(ABC):
    """One dimension of a space. `Space` calls `validate`, so that errors can include the parameter's name."""

    proto_field: ClassVar[str]  # The field of the Parameter message that holds this type.
    ordered: ClassVar[bool] = True
    when: Condition | None

    @abstractmethod
    def validate(self) -> Self:
        """Return a copy that holds only built-in Python types. Raise `InvalidInput` if an argument is invalid."""

    @property
    @abstractmethod
    def size(self) -> int | None:
        """The number of values, or None for a continuous parameter."""

    @abstractmethod
    def to_value(self, u: float) -> Value:
        """Return the value at coordinate `u`."""

    @abstractmethod
    def to_coordinate(self, value: object) -> float:
        """Return the coordinate of `value`. Raise `InvalidInput` if the parameter has no such value."""

    def has_value(self, value: object) -> bool:
        try:
            self.to_coordinate(value)
        except InvalidInput:
            return False
        return True

    def normalize_value(self, value: object) -> Value:
        """Return `value` in the parameter's own type and within its range. A number keeps all of its digits."""
        return self.to_value(self.to_coordinate(value))

    def normalize_observation(self, value: object) -> Value:
        """`normalize_value` for a value that was evaluated. A number may be outside the range or off the grid."""
        return self.normalize_value(value)

    @abstractmethod
    def encode_observation(self, value: object) -> float:
        """Return the coordinate of any value."""

    @abstractmethod
    def decode_observation(self, u: float) -> Value:
        """Invert `encode_observation` for a coordinate that is not foreign."""

    def with_condition(self, when: Condition | None) -> Self:
        parameter = copy.copy(self)
        object.__setattr__(parameter, "when", when)
        return parameter

    def _format_condition(self) -> str:
        return "" if self.when is None else f", when={checks.abbreviate(self.when)}"

    @abstractmethod
    def encode(self) -> Any:
        """Return the message for `proto_field`."""

    @classmethod
    @abstractmethod
    def decode(cls, message: Any) -> Self: ...

    def get_bin_edge(self, index: Any) -> Any:
        """Return the lower edge of bin `index`, which is a number or an array."""
        return index / self.size

    def get_fractional_index(self, u: Any) -> Any:
        """The inverse of `get_bin_edge`."""
        return u * self.size

    def get_index(self, u: float) -> int:
        return max(min(int(self.get_fractional_index(u)), (self.size or 1) - 1), 0)

    def get_indices(self, u: Array) -> NDArray[np.int64]:
        return np.asarray(np.clip(self.get_fractional_index(u), 0, (self.size or 1) - 1), np.int64)

    def get_bin_center(self, index: Any) -> Any:
        return (self.get_bin_edge(index) + self.get_bin_edge(index + 1)) / 2

    def snap_coordinates(self, u: Array) -> Array:
        """Move each element of `u` to the center of its bin, so that equal values have equal coordinates."""
        if self.size is None:
            return u
        indices = self.get_indices(u)
        low, high = self.get_bin_edge(indices), self.get_bin_edge(indices + 1)
        return np.where(high - low < RESOLUTION, u, (low + high) / 2)

    def snap_coordinate(self, u: float) -> float:
        """`snap_coordinates` for a scalar, at a tenth of the cost."""
        if self.size is None:
            return u
        index = self.get_index(u)
        low, high = self.get_bin_edge(index), self.get_bin_edge(index + 1)
        return u if high - low < RESOLUTION else float(low + high) / 2

    def get_index_range(self, low: float, high: float) -> tuple[int, int]:
        """Return the half-open range (start, stop) of the bins between the bin edges `low` and `high`."""
        return round(self.get_fractional_index(low)), round(self.get_fractional_index(high))

    def find_split(self, low: float, high: float) -> float | None:
        """Return the coordinate at which to bisect [`low`, `high`], or None if the interval holds one value."""
        if high - low <= RESOLUTION:
            return None
        if self.size is None:
            return (low + high) / 2
        start, stop = self.get_index_range(low, high)
        if stop - start < 2:
            return None
        midpoint = self.get_fractional_index((low + high) / 2)
        return float(self.get_bin_edge(self._find_split_index(start, stop, midpoint)))

    def _find_split_index(self, start: int, stop: int, midpoint: float) -> int:
        """Return the first index of the upper part of range(`start`, `stop`), near the fractional index `midpoint`."""
        return min(max(round(midpoint), start + 1), stop - 1)

    def compute_distance(self, a: Array, b: Array) -> Array:
        """Return the distances, in [0, 1], between the coordinates `a` and `b`, which are broadcast together."""
        return np.abs(a - b)

    def compute_diameter(self, low: float, high: float) -> float:
        """Return an upper bound on the distance between two values in an interval that `find_split` produced."""
        if self.size is None:
            return high - low
        start, stop = self.get_index_range(low, high)
        return self._compute_range_diameter(start, stop) if stop - start > 1 else 0.0

    def _compute_range_diameter(self, start: int, stop: int) -> float:
        """Return the diameter of range(`start`, `stop`), which holds at least two indices."""
        return float(self.get_bin_center(stop - 1) - self.get_bin_center(start))

    def partition_interval(self, low: float, high: float, max_diameter: float) -> Iterator[Interval]:
        """Bisect [`low`, `high`] until no part's diameter exceeds `max_diameter`, and yield the parts in order."""
        upper_ends = [high]
        while upper_ends:
            high = upper_ends[-1]
            if self.compute_diameter(low, high) > max_diameter and (split := self.find_split(low, high)) is not None:
                upper_ends.append(split)
            else:
                yield low, high
                low = upper_ends.pop()

    def find_enclosing_interval(self, u: float, max_diameter: float) -> Interval:
        """Return the part of `partition_interval(0, 1, max_diameter)` that contains `u`."""
        low, high = 0.0, 1.0
        while self.compute_diameter(low, high) > max_diameter and (split := self.find_split(low, high)) is not None:
            low, high = (split, high) if u >= split else (low, split)
        return low, high

    def compute_ball(self, u: float, radius: float) -> Interval:
        """Return an interval around `u` in which every value is within `radius` of the value at `u`."""
        if not self.ordered:
            return self.find_enclosing_interval(u, radius)
        low, high = max(u - radius, 0.0), min(u + radius, 1.0)
        if self.size is None:
            return low, high
        first, last, center = self.get_index(low), self.get_index(high), self.get_index(u)
        first += first < center and self.get_bin_center(first) < low
        last -= last > center and self.get_bin_center(last) > high
        return float(self.get_bin_edge(first)), float(self.get_bin_edge(last + 1))

    def is_at_bound(self, u: float) -> bool:
        """Return whether `u` is at an end of a range, so that a wider range might contain better values."""
        return self.ordered and self.size != 1 and self.get_index(u) in (0, (self.size or 1) - 1)


def compute_foreign_coordinate(value: Value) -> float:
    """Return the coordinate of a value that has no position on an axis. It is a float32, and a hash of `value`."""
    return -MAX_COORDINATE * (1 + zlib.crc32(ascii(value).encode()) % 2**23 / 2**23)


def is_foreign(u: Any) -> Any:
    """`u` is a number or an array."""
    return u <= -MAX_COORDINATE
