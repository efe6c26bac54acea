"""Parses the text forms of configuration values: numbers, durations, sizes and commands."""

import contextlib
import decimal
import math
import re
import shlex
from collections.abc import Mapping
from typing import Any

from loglip import formatting
from loglip_core import checks
from loglip_core.errors import InvalidInput

_SECONDS_BY_UNIT = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES_BY_UNIT = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("", "b", "ib")
}
_SHELL_OPERATORS = {"|", "<", ">", ">>", "2>&1", "&&", "||", ";"}
_MAX_INTEGER_LENGTH = 100_000  # Conversion takes quadratic time.


def parse_number(text: str) -> float:
    """Return an int if `text` is one, or else a float. The caller checks the range."""
    if re.fullmatch(r"[-+]?[0-9]+", text) and len(text) <= _MAX_INTEGER_LENGTH:
        return int(decimal.Decimal(text))  # `int(text)` rejects more than 4,300 digits.
    for convert in int, float:
        with contextlib.suppress(ValueError):
            return convert(text)
    raise InvalidInput(f"{checks.abbreviate(text)} is not a number")


def parse_if_text(value: Any) -> Any:
    """Accept a number in quotes."""
    return parse_number(value) if isinstance(value, str) else value


def parse_limit(value: Any) -> Any:
    """Return a number, or None for the text "none", which removes a limit."""
    return None if isinstance(value, str) and value.lower() == "none" else parse_if_text(value)


def parse_choice(value: Any) -> Any:
    """TOML has no null and no tuple, so an empty table stands for None, and an array for a tuple."""
    if isinstance(value, list):
        return tuple(map(parse_choice, value))
    return None if value == {} else value


def parse_constraints(value: object) -> list[str]:
    """An empty text is no constraint, so that a flag can remove those of a file or of a stored study."""
    return [text for text in validate_text_list(value) if text.strip()]


def validate_text(value: object) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"expected text in quotes, got {checks.abbreviate(value)}")
    return value


def validate_text_list(value: object) -> list[str]:
    return [validate_text(item) for item in (value if isinstance(value, list) else [value])]


def format_argument(value: object) -> str:
    """Return text unchanged, and a number or a boolean as a program receives it."""
    if isinstance(value, int):
        checks.validate_float("a number", value)
    return formatting.format_value(value) if isinstance(value, int | float) else validate_text(value)


def parse_duration(value: object) -> float:
    return _parse_quantity(value, _SECONDS_BY_UNIT, "30, 5m or 1.5h")


def parse_size(value: object) -> int:
    return math.ceil(_parse_quantity(value, _BYTES_BY_UNIT, "500k or 20M"))


def _parse_quantity(value: object, factors_by_unit: Mapping[str, float], examples: str) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return checks.validate_positive("the value", value)
    match = re.fullmatch(r"(.*[\d.])\s*([a-z]*)", value.strip().lower()) if isinstance(value, str) else None
    if not match or match[2] not in factors_by_unit:
        raise InvalidInput(f"expected a value such as {examples}, got {checks.abbreviate(value)}")
    return checks.validate_positive("the value", parse_number(match[1])) * factors_by_unit[match[2]]


def parse_command(value: object) -> list[str]:
    """Return the arguments of a list, or of text that is split by a shell's quoting rules."""
    if isinstance(value, list):
        return [format_argument(item) for item in value]
    text = validate_text(value)
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.whitespace += "\xa0"  # A command that was pasted from a web page may contain no-break spaces.
    try:
        arguments = list(lexer)
    except ValueError as error:
        raise InvalidInput(str(error)) from None
    for operator in _SHELL_OPERATORS.intersection(arguments, text.split()):
        raise InvalidInput(f'no shell reads {operator!r} unless you name one, as in ["sh", "-c", "..."]')
    return arguments
