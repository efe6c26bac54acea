"""Validators for scalar input. Each returns the normalized value, or raises an error with the rule and the value."""

import contextlib
import math
import numbers
import reprlib
from collections.abc import Iterator

from loglip_core import limits
from loglip_core.errors import InvalidInput, LimitExceeded

_MAX_PRINTED_INTEGER = 10**30  # Python raises ValueError when it formats an integer of over 4,300 digits.


class _Abbreviator(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        return repr(x) if abs(x) <= _MAX_PRINTED_INTEGER else format_integer(x)


def abbreviate(value: object) -> str:
    """Return a `repr` of bounded length, for an error message."""
    return _Abbreviator().repr(value)


def format_integer(number: int) -> str:
    """Format an integer of any size, with thousands separators or as its order of magnitude."""
    if abs(number) <= _MAX_PRINTED_INTEGER:
        return f"{number:,}"
    return f"about {'-' * (number < 0)}1e{round(math.log10(abs(number)))}"


@contextlib.contextmanager
def add_error_context(prefix: str) -> Iterator[None]:
    """Put `prefix` before the message of any `InvalidInput` that the block raises."""
    try:
        yield
    except InvalidInput as error:
        raise type(error)(f"{prefix}: {error}") from None


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidInput(message)


def check_limit(label: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise LimitExceeded(f"{label} is {format_integer(amount)}, and the limit is {limit:,}")


def validate_float(label: str, value: object, low: float = -limits.MAGNITUDE, high: float = limits.MAGNITUDE) -> float:
    """Accept any finite number that `float` accepts, such as a numpy scalar, but no string."""
    try:
        number = math.ldexp(value, 0)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InvalidInput(f"{label} must be a finite number, got {abbreviate(value)}")
    if not low <= number <= high:
        raise InvalidInput(f"{label} must be from {low:g} to {high:g}, got {number!r}")
    return number


def validate_positive(label: str, value: object, high: float = limits.MAGNITUDE) -> float:
    number = validate_float(label, value, high=high)
    require(number > 0, f"{label} must be above 0, got {number!r}")
    return number


def validate_int(label: str, value: object, low: int, high: int) -> int:
    """Accept an integer, or a float with an integral value such as 1e6."""
    if type(value) is int:
        number = value
    elif isinstance(value, numbers.Real) and not isinstance(value, bool) and _is_integral(value):
        number = int(value)  # type: ignore[call-overload]
    else:
        raise InvalidInput(f"{label} must be an integer, got {abbreviate(value)}")
    if number < low:
        raise InvalidInput(f"{label} must be at least {low:,}, got {format_integer(number)}")
    check_limit(label, number, high)
    return number


def _is_integral(number: numbers.Real) -> bool:
    try:
        return number == int(number)  # type: ignore[call-overload,no-any-return]
    except (ValueError, OverflowError):  # NaN or infinity.
        return False


def validate_bool(label: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidInput(f"{label} must be True or False, got {abbreviate(value)}")
    return value


def validate_str(label: str, value: object, max_length: int) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{label} must be text, got {abbreviate(value)}")
    check_limit(f"the length of {label}", len(value), max_length)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"{label} must be valid Unicode, got {abbreviate(value)}") from None
    return str.__str__(value)


def validate_name(label: str, value: object) -> str:
    name = validate_str(label, value, limits.NAME_LENGTH)
    if not (name and name.isprintable()):
        raise InvalidInput(f"{label} must be printable and not empty, got {name!r}")
    return name
