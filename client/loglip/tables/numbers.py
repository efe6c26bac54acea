"""Parses numbers in CSV cells, with a decimal mark that is inferred from the file's own content."""

import decimal
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from loglip.tables.cells import normalize_text
from loglip_core import checks
from loglip_core.errors import InvalidInput
from loglip_core.space import Float, Int, Parameter

# One pattern for each decimal mark. Thousands are separated by the other mark, a space or an apostrophe.
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{other} '\u2019]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_PLAIN_DECIMAL = re.compile(r"-?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})")  # The common case, which has only one reading.
_MAX_EXPONENT = 300
_SEPARATORS = {mark: str.maketrans(mark, ".", f"{other} '\u2019") for mark, other in (".,", ",.")}


def list_readings(cell: str) -> dict[str, float]:
    """Return the number in `cell` for each decimal mark with which it is valid. Text gives an empty dict."""
    if _PLAIN_DECIMAL.fullmatch(cell):
        return {".": float(cell)}
    return {mark: float(text) for mark, text in _list_literals(cell).items()}


def _list_literals(cell: str) -> dict[str, str]:
    text = normalize_text(cell).replace("\N{MINUS SIGN}", "-")
    return {mark: text.translate(_SEPARATORS[mark]) for mark, each in _NUMBER_PATTERNS.items() if each.fullmatch(text)}


class Precision(NamedTuple):
    """How many digits a number is written with."""

    decimal_count: int
    significant_count: int

    def get_rounding_error(self, value: float) -> float:
        """Return the most that rounding to this many decimals, or to this many significant digits, changes `value`."""
        magnitude = math.floor(math.log10(abs(value))) + 1 if value else 0
        exponent = max(-self.decimal_count, magnitude - self.significant_count)
        return 0.5 * 10.0 ** min(exponent, _MAX_EXPONENT)


def find_precision(cell: str, decimal_mark: str | None) -> Precision | None:
    """Return None unless `cell` is a number."""
    if not (literals := _list_literals(cell)):
        return None
    try:
        _, digits, exponent = decimal.Decimal(literals.get(decimal_mark or ".") or min(literals.values())).as_tuple()
    except decimal.InvalidOperation:  # The exponent is too large.
        return None
    return Precision(-int(exponent), len(digits))


def find_required_marks(cells: Iterable[tuple[str, Parameter | None]]) -> set[str]:
    """Return each decimal mark without which some cell is not a number, or not a value of its parameter."""
    required_marks = set()
    for cell, parameter in cells:
        if "." in cell or "," in cell:
            readings = list_readings(cell)
            marks = [mark for mark, number in readings.items() if len(readings) == 1 or _is_valid(number, parameter)]
            if len(marks) == 1:
                required_marks.add(marks[0])
    return required_marks


def _is_valid(number: float, parameter: Parameter | None) -> bool:
    if isinstance(parameter, Int) and not number.is_integer():
        return False
    return not isinstance(parameter, Float | Int) or parameter.low <= number <= parameter.high


def parse_number(cell: str, decimal_mark: str | None) -> float:
    """Parse a cell. If `decimal_mark` is unknown, a cell such as 1,234 or 1.234 is rejected as ambiguous."""
    readings = list_readings(cell)
    if not readings:
        raise InvalidInput(f"{checks.abbreviate(cell)} is not a number")
    if len(set(readings.values())) == 1:
        decimal_mark = min(readings)
    elif decimal_mark is None:
        fraction, integer = sorted(readings.values(), key=abs)
        raise InvalidInput(
            f"{cell!r} could be a fraction or thousands; "
            f"write {integer:.0f} with no separator, or {fraction:.4f} with a fourth decimal"
        )
    return checks.validate_float("a number", readings[decimal_mark])
