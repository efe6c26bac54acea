"""Converts between values and CSV cells. Numbers are parsed in `numbers`."""

import contextlib
import json
import unicodedata
from collections.abc import Container

from loglip import formatting
from loglip_core import checks
from loglip_core.errors import InvalidInput
from loglip_core.space import Choice, Value

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")
_ALIASES = {True: ("yes", "1"), False: ("no", "0"), None: ("", "null", "nan")}


def make_unique_name(name: str, used_names: Container[str]) -> str:
    while name in used_names:
        name += "_"
    return name


def format_cell(value: object) -> str:
    """Format a value, with a `'` before text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, str):
        is_formula = value.startswith(_FORMULA_PREFIXES) or value.lstrip().startswith(_FORMULA_PREFIXES)
        return f"'{value}" if is_formula else value
    return formatting.format_value(value)


def normalize_text(text: str) -> str:
    """Remove the differences that saving or typing introduces: Unicode form, padding, a leading `'` and case."""
    return unicodedata.normalize("NFKC", text).strip().removeprefix("'").casefold()


class ChoiceIndex:
    """Finds the values of a `Choice` that a cell can denote."""

    def __init__(self, choice: Choice) -> None:
        self.choice, self.values = choice, choice.values
        self._by_exact_text: dict[str, list[Value]] = {}
        self._by_normalized_text: dict[str, list[Value]] = {}
        self._by_number: dict[str, list[Value]] = {}
        for value in choice.values:
            cell = format_cell(value)
            self._by_exact_text.setdefault(cell, []).append(value)
            texts = cell, formatting.escape_control_characters(cell), *_list_aliases(value)
            for alias in set(map(normalize_text, texts)):
                self._by_normalized_text.setdefault(alias, []).append(value)
                with contextlib.suppress(ValueError):
                    self._by_number.setdefault(_round_number(float(alias)), []).append(value)

    def match_text(self, cell: str) -> list[Value]:
        return self._by_exact_text.get(cell) or self._by_normalized_text.get(normalize_text(cell), [])

    def match_number(self, number: float) -> list[Value]:
        return self._by_number.get(_round_number(number), [])

    def require_one(self, cell: str, matches: list[Value]) -> Value:
        if len(matches) != 1:
            cause = f"could be any of {checks.abbreviate(matches)}" if matches else f"is not a value of {self.choice}"
            raise InvalidInput(f"{checks.abbreviate(cell)} {cause}")
        return matches[0]


def _list_aliases(value: Value) -> tuple[str, ...]:
    """Return the other ways in which people, pandas and JSON write a choice."""
    if isinstance(value, tuple):
        texts = str(value), str(list(value)), json.dumps(value, ensure_ascii=False)
        return (*texts, *(text.replace(", ", ",") for text in texts))
    return _ALIASES[value] if value is None or isinstance(value, bool) else ()


def _round_number(number: float) -> str:
    """Return a key that is equal for numbers that differ by floating-point error, such as 0.1 + 0.2 and 0.3."""
    return f"{number + 0.0:.15g}"
