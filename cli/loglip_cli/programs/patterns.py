r"""Reads values from a program's output with the regular expressions of `--pattern`.

A value is read from its last *occurrence*, which may come after the last match: `loss=([\d.]+)` does not match
`loss=nan` or `loss=-4`, and an earlier match would be a wrong result. So the text after the last match is searched
again with two expressions that are derived from the pattern:

- the *relaxed* pattern, which accepts any number or error marker where the pattern expects a number;
- the *label*, which is the part of the pattern before the value, for error text and truncated lines.
"""

import re
from functools import cached_property, lru_cache
from typing import NamedTuple

from loglip_cli.programs import regex_tree
from loglip_cli.programs.number_syntax import NON_FINITE, NUMBER, OVERFLOW, SIGN, expand_to_number, parse_number
from loglip_core.errors import InvalidInput

DEFAULT_NAME = "score"  # The name of the value of a pattern with no named group.

_MAX_CONTEXT = 200  # Characters of a line, on each side of a value, that are compared or quoted.
_MAX_FIELD_WIDTH = 25  # A longer run of asterisks with no label is a banner, not an overflowed field.
_SEPARATORS = ",:_'"  # These may occur inside a number. A pattern that matches one declares it a field separator.
_ERROR_WORD = (
    r"(?i:\b(?=[a-z])(?:[a-z]*(?:error|exception)|fail\w*|diverg\w*|abort\w*|crash\w*|overflow\w*|underflow|invalid|undef\w*|unknown"
    r"|unavailable|missing|singular|timeout|none|null|nil|n/a|na)\b)"
)
_VALUE = rf"{NON_FINITE}|{NUMBER}|{OVERFLOW}|{_ERROR_WORD}"
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_PADDING = r"[ \t]*"


class Occurrence(NamedTuple):
    """The text of a value, and its line: before the value, and from the value on."""

    text: str
    line_before: str
    line_after: str

    @property
    def layout_before(self) -> str:
        return _mask_values(self.line_before)

    @property
    def layout_after(self) -> str:
        return _mask_values(self.line_after)


def normalize_spaces(text: str) -> str:
    """Replace no-break spaces, which patterns pasted from a web page often contain, with plain spaces."""
    return text.replace("\xa0", " ")


def compile_regex(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(normalize_spaces(pattern), re.MULTILINE)
    except (re.error, OverflowError) as error:
        hint = "; a named group is (?P<name>...)" if "?<" in str(error) else ""
        raise InvalidInput(f"'{pattern}' is not a regular expression: {error}{hint}") from None


class Pattern:
    """One `--pattern`. Each named group is a value; with none, the first group or the whole match is the value."""

    def __init__(self, text: str) -> None:
        self.regex = compile_regex(text)
        self._groups = dict(self.regex.groupindex) or {DEFAULT_NAME: min(self.regex.groups, 1)}
        self._readers = {name: _GroupReader(self.regex, group) for name, group in self._groups.items()}
        self.names = list(self._groups)

    def update_occurrences(self, occurrences: dict[str, Occurrence], text: str, end: int, is_final: bool) -> None:
        """Store the last occurrence in `text[:end]` of each value. `is_final` means that the output ends at `end`."""
        last_matches: dict[str, re.Match[str]] = {}
        can_match = any(reader.required_literal.search(text, 0, end) for reader in self._readers.values())
        for match in self.regex.finditer(text, 0, end) if can_match else ():
            for name, group in self._groups.items():
                if match.start(group) >= 0:
                    last_matches[name] = match
        for name, reader in self._readers.items():
            start = 0
            if last_match := last_matches.get(name):
                occurrences[name], start = reader.read_match(last_match, self._groups[name]), last_match.end()
            if not can_match:
                start = text.rfind("\n", 0, end) + 1  # Only a truncated last line remains to be found.
            if later := reader.find_unmatched(text, start, end, occurrences.get(name), is_final):
                occurrences[name] = later


class _GroupReader:
    """Finds and reads the occurrences of the value in `group` of `regex`."""

    def __init__(self, regex: re.Pattern[str], group: int) -> None:
        tree = regex_tree.RegexTree(regex)
        before, body, after = tree.split_at_group(group)
        self._is_numeric = tree.has_digit_class(body)
        self._is_fixed_width = regex_tree.is_fixed_width(body)
        self._is_labelled = regex_tree.has_literal_letter(before + after)
        self._follows_wildcard = bool(before) and tree.is_wildcard(before[-1])
        self._is_start_delimited = regex_tree.is_column(body) or (bool(before) and tree.is_delimiter(before[-1]))
        self._is_end_delimited = regex_tree.is_column(body) or (bool(after) and tree.is_delimiter(after[0]))
        self._separators = tuple(separator for separator in _SEPARATORS if separator in regex.pattern)

        self._has_label = regex_tree.has_literal_letter(before)
        # Every match of the pattern, the relaxed pattern or the label contains this, and searching for it is fast.
        self.required_literal = tree.compile(regex_tree.find_longest_literal(before if self._has_label else after))
        self._tree, self._parts = tree, (before, body, after)

    @cached_property
    def _derived_regexes(self) -> tuple[re.Pattern[str], re.Pattern[str], int]:
        """The label, the relaxed pattern and its group for the value. Most programs never need them compiled."""
        tree, (before, body, after) = self._tree, self._parts
        prefix, suffix = (tree.widen_numbers(nodes, rf"[ \t]?(?:{_VALUE})") for nodes in (before, after))
        prefix += regex_tree.parse_nodes(_PADDING) if before else []
        value, group = tree.capture(tree.add_alternative(body, _VALUE))
        return tree.compile(prefix), tree.compile([*prefix, value, *suffix]), group

    def read_match(self, match: re.Match[str], group: int) -> Occurrence:
        """Read the complete number that `group` overlaps, except where the pattern delimits it."""
        text, (start, end) = match.string, match.span(group)
        if self._follows_wildcard:  # In `loss.*?(\d+)`, the wildcard must not skip the nan of "loss=nan time=3".
            skipped = re.compile(rf"({NON_FINITE}|{OVERFLOW})\D*\Z")
            if marker := skipped.search(text, max(match.start(), start - _MAX_CONTEXT), start):
                return _build_occurrence(text, marker.start(), marker[1])
        has_start = self._is_start_delimited or text.endswith(self._separators, match.start(), start)
        has_end = self._is_end_delimited or text.startswith(self._separators, end, match.end())
        value = expand_to_number(text, start, end, start if has_start else 0, end if has_end else len(text))
        if self._is_fixed_width and "." in match[group] and re.fullmatch(r"[-+]?\d+(\.\d+){2,}", value):
            value = match[group]  # One of several adjacent fields, as `\d\.\d\d` in 1.252.75.
        return _build_occurrence(text, start, value)

    def find_unmatched(
        self, text: str, start: int, end: int, previous: Occurrence | None, is_final: bool
    ) -> Occurrence | None:
        """Return the last occurrence in `text[start:end]`, where the pattern has no match. `previous` precedes it."""
        if not self._is_numeric:
            return None
        line_start = text.rfind("\n") + 1
        if is_final and previous and start <= line_start < end and _is_truncated(text[line_start:], previous):
            return previous._replace(text=f"{text[line_start:]}<end of output>")
        if not self.required_literal.search(text, start, end):
            return None
        label, relaxed, group = self._derived_regexes
        found = None
        for match in _list_distinct_matches(relaxed, text, start, end):
            if self._is_occurrence(occurrence := self.read_match(match, group), previous):
                found, start = occurrence, match.end()
                break
        previous = previous or found
        if self._has_label and previous:
            for match in _list_distinct_matches(label, text, start, end):
                # If the value belongs on the label's line, whitespace that the label matched is not skipped.
                index = match.start() + len(match[0].rstrip()) if previous.layout_before else match.end()
                remainder = text[index : index + _MAX_CONTEXT].partition("\n")[0]
                occurrence = _build_occurrence(text, index, remainder.strip())
                if _is_error_text(occurrence, previous):
                    return previous._replace(text=occurrence.text)
        return found

    def _is_occurrence(self, candidate: Occurrence, previous: Occurrence | None) -> bool:
        """Return whether a match of the relaxed pattern is the value, and not unrelated text that resembles it."""
        value, is_assignment = candidate.text, candidate.layout_before.endswith(("=", ":"))
        if re.fullmatch(NON_FINITE, value) or (self._has_label and is_assignment):
            return True
        is_number = bool(re.search(r"\d", value))
        if previous is None:
            return is_number and (self._is_labelled or bool(re.match(SIGN, value)))
        if len(value) > _MAX_FIELD_WIDTH and not is_number:
            return False
        has_same_suffix = candidate.layout_after == previous.layout_after
        if self._is_labelled and is_number:  # `(\d+\.\d+) s` excludes "3 steps", but not "3 s" or "1e-05 s, done".
            return has_same_suffix or not value.isdigit()
        has_same_prefix = candidate.layout_before == previous.layout_before
        return (has_same_prefix and has_same_suffix) or bool(self._has_label and (has_same_suffix or value[:1] != "*"))


def _list_distinct_matches(regex: re.Pattern[str], text: str, start: int, end: int) -> list[re.Match[str]]:
    """Return the matches in `text[start:end]`, last first. Of lines that differ only in digits, the last one counts."""
    masked = text[start:end].translate(_DIGITS_TO_ZERO)
    matches: dict[tuple[str, str], re.Match[str]] = {}
    for match in regex.finditer(text, start, end):
        index = match.end() - start
        before = masked[max(index - _MAX_CONTEXT, 0) : index].rpartition("\n")[2]
        matches[before, masked[index : index + _MAX_CONTEXT].partition("\n")[0]] = match
    return sorted(matches.values(), key=re.Match.end, reverse=True)


def _is_truncated(last_line: str, previous: Occurrence) -> bool:
    """Return whether `last_line`, which has no line end, is a proper prefix of a line like that of `previous`."""
    layout, expected = _mask_values(last_line[: 2 * _MAX_CONTEXT]), previous.layout_before + previous.layout_after
    return 0 < len(layout) < len(expected) and expected.startswith(layout)


def _is_error_text(candidate: Occurrence, previous: Occurrence) -> bool:
    """Return whether `candidate`, the rest of a line after the label, replaces the value, as opposed to being prose."""
    first_word, *other_words = candidate.text.split() or [""]
    is_assignment = candidate.layout_before.endswith(("=", ":"))
    has_same_label = candidate.layout_before == previous.layout_before
    if is_assignment and re.match(f"{NON_FINITE}|{OVERFLOW}", first_word):
        return not other_words or candidate.layout_after == previous.layout_after
    if digit := re.match(
        rf"{SIGN}?\.?\d", first_word
    ):  # The pattern excludes this line, unless the number is malformed.
        number = expand_to_number(first_word, 0, digit.end(), 0, len(first_word))
        return parse_number(number) is None and "," not in number
    if is_assignment:
        return has_same_label or not first_word or bool(re.search(rf"{_ERROR_WORD}|\b(can)?not\b", candidate.text))
    has_counter = "#" in previous.layout_before.lstrip("#")  # As in "step 3 loss".
    return has_same_label and (has_counter or not other_words or bool(re.match(_ERROR_WORD, first_word)))


def _build_occurrence(text: str, start: int, value: str) -> Occurrence:
    before = text[max(start - _MAX_CONTEXT, 0) : start].rpartition("\n")[2]
    after = text[start : start + _MAX_CONTEXT].partition("\n")[0]
    return Occurrence(value, before.rstrip("+-"), after)


@lru_cache(256)
def _mask_values(line: str) -> str:
    """Return the layout of `line`: its text without whitespace, with # for each number or error marker."""
    return "".join(re.sub(_VALUE, "#", line).split())
