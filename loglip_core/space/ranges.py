"""`Float` and `Int`: ordered parameters over a range, on a linear scale, a log scale or a grid of steps."""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from decimal import Context, Decimal
from functools import cached_property
from typing import Any, Self

import numpy as np

from loglip_core import checks, limits
from loglip_core.errors import InvalidInput
from loglip_core.space.parameter import MAX_COORDINATE, Condition, Parameter, compute_foreign_coordinate
from loglip_core.space.values import Value, is_within_rounding, validate_value
from loglip_core.v1 import space_pb2

_MAX_EXACT_INT = 2**53  # Above this, consecutive integers round to the same float.
_STEP_TOLERANCE = 1e-6  # In steps. It lets three steps of 0.3333333 reach 1.
_COORDINATE_ERROR = 2.0**-24  # Twice the largest error of rounding a coordinate to float32.
_BOUND_MARGIN = 1e-3  # A continuous coordinate this close to 0 or 1 is reported as being at a bound.
_DECIMAL_CONTEXT = Context(prec=40)  # Independent of the caller's decimal context.


def _check_range(low: float, high: float, log: bool, has_step: bool) -> None:
    checks.require(low <= high, f"low must not be above high, got low={low!r} and high={high!r}")
    if checks.validate_bool("log", log):
        checks.require(low > 0, f"a log range must lie above zero, got low={low!r}")
        checks.require(not has_step, "a range can have log or step, not both")


def _exponentiate(exponent: float) -> float:
    return math.exp(min(exponent, math.log(limits.MAGNITUDE)))


class Range(Parameter):
    """What `Float` and `Int` share: a number outside the range or off the grid has a coordinate too."""

    low: float
    high: float
    log: bool
    step: float | None

    def __repr__(self) -> str:
        arguments = f"low={self.low!r}, high={self.high!r}, log={self.log!r}, step={self.step!r}"
        return f"{type(self).__name__}({arguments}{self._format_condition()})"

    def normalize_observation(self, value: object) -> Value:
        try:
            return self.normalize_value(value)
        except InvalidInput:
            number = self._validate_number(value)
        checks.require(number > 0 or not self.log, f"the value must be above 0 on a log scale, got {number!r}")
        return number

    def encode_observation(self, value: object) -> float:
        try:
            return self.to_coordinate(value)
        except InvalidInput:
            value = validate_value(value, (tuple, list))
        if isinstance(value, int | float) and (value > 0 or not self.log) and self.size != 1:
            value = float(value)
            if abs(u := self._extrapolate_coordinate(value)) < MAX_COORDINATE - 1:
                return u
        return compute_foreign_coordinate(value)

    def decode_observation(self, u: float) -> Value:
        if self.size == 1 or (0 <= u <= 1 and np.float32(self.snap_coordinate(u)) == np.float32(u)):
            return self.to_value(u)
        return float(f"{self._extrapolate_value(u):.7g}" if self.size else self._extrapolate_value(u))

    @abstractmethod
    def _validate_number(self, value: object) -> float:
        """Return `value` in the parameter's type, whatever its range."""

    @abstractmethod
    def _extrapolate_coordinate(self, number: float) -> float: ...

    @abstractmethod
    def _extrapolate_value(self, u: float) -> float: ...


@dataclass(frozen=True, repr=False)
class Float(Range):
    """Real numbers from `low` to `high`, both included, resolved to about seven digits of the range."""

    low: float
    high: float
    _: KW_ONLY
    log: bool = False
    step: float | None = None
    when: Condition | None = field(default=None, hash=False)

    proto_field = "float_range"

    def validate(self) -> Self:
        low, high = checks.validate_float("low", self.low), checks.validate_float("high", self.high)
        _check_range(low, high, self.log, self.step is not None)
        step = None if self.step is None else checks.validate_positive("step", self.step)
        checks.require(step is None or high - low <= step * _MAX_EXACT_INT, f"step {step!r} is too small for the range")
        return type(self)(low, high, log=self.log, step=step, when=self.when)

    @cached_property
    def size(self) -> int | None:
        if self.step is None:
            return None if self.span else 1
        return int(self._count_steps_to(self.high) + _STEP_TOLERANCE) + 1

    def _count_steps_to(self, number: float) -> float:
        """Return (`number` - low) / step in decimal arithmetic. In binary, a large `low` absorbs a small `step`."""
        span = _DECIMAL_CONTEXT.subtract(Decimal(repr(number)), Decimal(repr(self.low)))
        return float(_DECIMAL_CONTEXT.divide(span, Decimal(repr(self.step))))

    @cached_property
    def span(self) -> float:
        return math.log(self.high) - math.log(self.low) if self.log else self.high - self.low

    @cached_property
    def digits(self) -> int:
        """The decimal digits that a float32 coordinate preserves, so that 0.35 is decoded as exactly 0.35."""
        digits = math.floor(-math.log10(self.span) - math.log10(_COORDINATE_ERROR))
        return digits - 1 if self.log else digits  # On a log scale, the digits of a mantissa below 10.

    def to_value(self, u: float) -> float:
        value = self._interpolate_value(u) if self.step is None else self.get_grid_value(self.get_index(u))
        return value + 0.0  # Turns -0.0 into 0.0.

    def _interpolate_value(self, u: float) -> float:
        if u >= 1 or not self.span:
            return self.high
        if u <= 0:
            return self.low
        if self.log:
            value = float(f"{math.exp(math.log(self.low) + u * self.span):.{self.digits}e}")
        else:
            value = round(self.low + u * self.span, self.digits)
        if self.is_at_bound(u):  # Rounding may have passed the bound, or reached its float32 coordinate.
            coordinate = np.float32(self._compute_coordinate(value))
            return self.low if coordinate <= 0 else self.high if coordinate >= 1 else value
        return min(max(value, self.low), self.high)

    def get_grid_value(self, index: int) -> float:
        step = self.step or 0.0
        value = float(_DECIMAL_CONTEXT.fma(index, Decimal(repr(step)), Decimal(repr(self.low))))
        return self.high if self.high - value < _STEP_TOLERANCE * step else value

    def normalize_value(self, value: object) -> float:
        number = checks.validate_float("the value", value, -math.inf, math.inf)
        if not self.low <= number <= self.high:
            bound = self.low if number < self.low else self.high
            if not is_within_rounding(value, bound, bound if self.log else self.span):
                raise InvalidInput(f"the value must be from {self.low:.15g} to {self.high:.15g}, got {number!r}")
            number = bound
        if self.step is not None:
            steps = self._count_steps_to(number)
            if abs(steps - round(steps)) >= _STEP_TOLERANCE:
                nearest = self.get_grid_value(min(round(steps), (self.size or 1) - 1))
                if not is_within_rounding(value, nearest, self.step):
                    raise InvalidInput(f"{number!r} is not {self.low!r} plus a multiple of {self.step!r}")
                number = nearest
        return number

    def to_coordinate(self, value: object) -> float:
        number = self.normalize_value(value)
        if self.step is not None:
            return float(self.get_bin_center(round(self._count_steps_to(number))))
        return self._compute_coordinate(number) if self.span else 0.5

    def _compute_coordinate(self, number: float) -> float:
        return (math.log(number) - math.log(self.low) if self.log else number - self.low) / self.span

    def _validate_number(self, value: object) -> float:
        return checks.validate_float("the value", value)

    def _extrapolate_coordinate(self, number: float) -> float:
        if self.step is None:
            return self._compute_coordinate(number)
        return float(self.get_bin_center((number - self.low) / self.step))

    def _extrapolate_value(self, u: float) -> float:
        if self.step is not None:
            return float(self.low + self.step * (self.get_fractional_index(u) - 0.5))
        return _exponentiate(math.log(self.low) + u * self.span) if self.log else self.low + u * self.span

    def is_at_bound(self, u: float) -> bool:
        return min(u, 1 - u) < _BOUND_MARGIN if self.size is None else super().is_at_bound(u)

    def encode(self) -> space_pb2.FloatRange:
        return space_pb2.FloatRange(low=self.low, high=self.high, log=self.log, step=self.step)

    @classmethod
    def decode(cls, message: space_pb2.FloatRange) -> Self:
        return cls(message.low, message.high, log=message.log, step=message.step if message.HasField("step") else None)


@dataclass(frozen=True, repr=False)
class Int(Range):
    """Integers from `low` to `high`, both included."""

    low: int
    high: int
    _: KW_ONLY
    log: bool = False
    step: int = 1
    when: Condition | None = field(default=None, hash=False)

    proto_field = "int_range"

    def validate(self) -> Self:
        low = checks.validate_int("low", self.low, -_MAX_EXACT_INT, _MAX_EXACT_INT)
        high = checks.validate_int("high", self.high, -_MAX_EXACT_INT, _MAX_EXACT_INT)
        step = checks.validate_int("step", self.step, 1, _MAX_EXACT_INT)
        _check_range(low, high, self.log, step != 1)
        return type(self)(low, high, log=self.log, step=step, when=self.when)

    @cached_property
    def size(self) -> int:
        return (self.high - self.low) // self.step + 1

    @cached_property
    def log_span(self) -> float:
        """log((high + 1/2) / (low - 1/2)). On a log scale, the bin of n extends from n - 1/2 to n + 1/2."""
        return math.log1p(self.size / (self.low - 0.5))

    def get_bin_edge(self, index: Any) -> Any:
        return np.log1p(index / (self.low - 0.5)) / self.log_span if self.log else index / self.size

    def get_fractional_index(self, u: Any) -> Any:
        return np.expm1(u * self.log_span) * (self.low - 0.5) if self.log else u * self.size

    def to_value(self, u: float) -> int:
        return self.low + self.step * (self.size - 1 if u >= 1 else self.get_index(u))

    def _validate_number(self, value: object, low: int = -_MAX_EXACT_INT, high: int = _MAX_EXACT_INT) -> int:
        if isinstance(value, float | np.floating) and math.isfinite(value):
            nearest = round(float(value))
            if is_within_rounding(value, nearest, 1):
                value = nearest
        return checks.validate_int("the value", value, low, high)

    def _extrapolate_coordinate(self, number: float) -> float:
        if not self.log:
            return float(self.get_bin_center((number - self.low) / self.step))
        # The bin's center is at the geometric mean of its edges, sqrt(number^2 - 1/4).
        return math.log(math.sqrt(max(number * number - 0.25, 1e-3)) / (self.low - 0.5)) / self.log_span

    def _extrapolate_value(self, u: float) -> float:
        if not self.log:
            return self.low + self.step * (u * self.size - 0.5)
        return math.hypot(_exponentiate(math.log(self.low - 0.5) + u * self.log_span), 0.5)

    def decode_observation(self, u: float) -> Value:
        value = super().decode_observation(u)
        return round(value) if isinstance(value, float) and abs(value - round(value)) < 0.01 else value

    def normalize_value(self, value: object) -> int:
        number = self._validate_number(value, self.low, self.high)
        if (number - self.low) % self.step:
            raise InvalidInput(f"{number} is not {self.low} plus a multiple of {self.step}")
        return number

    def to_coordinate(self, value: object) -> float:
        return float(self.get_bin_center((self.normalize_value(value) - self.low) // self.step))

    def encode(self) -> space_pb2.IntRange:
        return space_pb2.IntRange(
            low=self.low, high=self.high, log=self.log, step=None if self.step == 1 else self.step
        )

    @classmethod
    def decode(cls, message: space_pb2.IntRange) -> Self:
        return cls(message.low, message.high, log=message.log, step=message.step if message.HasField("step") else 1)
