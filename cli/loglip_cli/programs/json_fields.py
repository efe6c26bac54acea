"""Reads fields from the JSON objects that begin a line of a program's output."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from loglip_cli.programs.number_syntax import NON_FINITE, OVERFLOW
from loglip_core.expression import Key

_MAX_OBJECTS = 1_000  # Parse attempts in one output. It bounds the time spent on an output that lacks the field.
_DECODER = json.JSONDecoder()
_UNINDENTED_START = re.compile(r"^\{", re.MULTILINE)
_LATER_START = re.compile(r"(?:^|(?<=\}))[ \t]*\{", re.MULTILINE)
_MISSING = object()


class _Segment(NamedTuple):
    """A JSON object and the text up to the next one. If it does not parse, `document` is None and all is `text`."""

    document: dict[str, Any] | None
    text: str


def read_json_fields(texts: Sequence[str], keys: Sequence[Key]) -> dict[Key, object]:
    """Return the last value in `texts` of each of `keys`, followed by the other top-level numbers of those objects.

    If the last mention of a key is malformed or truncated, its value is that text, never that of an earlier object.
    """
    values: dict[Key, object] = {}
    other_numbers: dict[Key, object] = {}
    for text in reversed(texts):
        for index, segment in enumerate(itertools.islice(_iterate_segments(text), 2 * _MAX_OBJECTS)):
            for key in keys:
                if key not in values and (value := _read_value(segment, key, index == 0)) is not _MISSING:
                    values[key] = value
                    for name, other in (segment.document or {}).items():
                        if isinstance(other, int | float):
                            other_numbers.setdefault((name,), other)
            if len(values) == len(keys):
                return values | other_numbers | values
    return values | other_numbers | values


def _read_value(segment: _Segment, key: Key, is_last: bool) -> object:
    """Return the value of `key` in `segment`, or `_MISSING`."""
    name = next(step for step in reversed(key) if isinstance(step, str))
    if name in segment.text and (
        marker := re.search(rf"""["']{re.escape(name)}["']\s*:\s*({NON_FINITE}|{OVERFLOW})""", segment.text)
    ):
        return marker[1]
    if segment.document is None:
        is_truncated = is_last and re.fullmatch(r'\{\s*("[^}]*)?', segment.text)
        return segment.text.strip() if is_truncated or f'"{key[0]}"' in segment.text else _MISSING
    value: Any = segment.document
    for step in key:
        try:
            value = value[step]
        except KeyError:
            return _MISSING
        except (IndexError, TypeError):  # null, an error message or an empty list replaces the expected container.
            return json.dumps(value) if isinstance(value, str | None) or value == [] else _MISSING
    return value


def _iterate_segments(text: str) -> Iterator[_Segment]:
    """Yield the top-level objects of `text`, last first, and then the indented objects, which may be nested."""
    end = len(text)
    starts = [match.start() for match in _UNINDENTED_START.finditer(text)][-_MAX_OBJECTS:]
    for start in reversed(starts):
        yield from reversed(_split_segments(text[start:end]))
        end = start
    if len(starts) < _MAX_OBJECTS:
        yield from reversed(_split_segments(text[:end]))
    for match in reversed(list(re.finditer(r"^[ \t]+\{", text, re.MULTILINE))[-_MAX_OBJECTS:]):
        yield _Segment(_parse_object(text, match.end() - 1)[0] or {}, "")


def _split_segments(text: str) -> list[_Segment]:
    """Parse the objects in `text` that are not nested in one another, in order."""
    parsed: list[tuple[int, dict[str, Any] | None, int]] = []
    for start in [match.end() - 1 for match in _LATER_START.finditer(text)][-_MAX_OBJECTS:]:
        if not parsed or start >= parsed[-1][2]:
            parsed.append((start, *_parse_object(text, start)))
    next_starts = [start for start, _, _ in parsed[1:]] + [len(text)]
    return [
        _Segment(document, text[start if document is None else end : next_start])
        for (start, document, end), next_start in zip(parsed, next_starts, strict=False)
    ]


def _parse_object(text: str, start: int) -> tuple[dict[str, Any] | None, int]:
    """Return the object at index `start`, or None if it is malformed, and the index at which parsing stopped."""
    try:
        return _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        return None, getattr(error, "pos", start + 1)
