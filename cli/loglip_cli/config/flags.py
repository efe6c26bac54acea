"""Converts command-line flags to the table that an equivalent TOML file would contain."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from loglip_cli.config.values import parse_number
from loglip_core import checks
from loglip_core.errors import InvalidInput
from loglip_core.space import Value

_FLAGS_BY_KEY = {"objectives": "--objective", "previous_values": "--previous"}


def convert_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in flags.items() if value is not None and value != ()}
    table: dict[str, Any] = {key: list(value) if isinstance(value, tuple) else value for key, value in given.items()}
    for kind in "float", "int", "choice":
        for name, text in _parse_assignments(f"--{kind}", table.pop(kind, [])).items():
            checks.require(name not in table.setdefault("space", {}), f"parameter {name!r} is given twice")
            with checks.add_error_context(f"--{kind} {name}={text}"):
                table["space"][name] = {kind: _parse_choices(text)} if kind == "choice" else _parse_range(kind, text)
    for key in table.keys() & {"start", "previous_values"}:
        table[key] = parse_configuration(_get_flag(key), table[key])
    if "when" in table:
        table["when"] = _parse_conditions(table["when"])
    if "input" in table:
        table["input"] = [text if "=" in text else f"{text}={text}" for text in table["input"]]
    for key in table.keys() & {"env", "input", "objectives", "metric", "metric_sem"}:
        table[key] = _parse_assignments(_get_flag(key), table[key])
    return table


def _get_flag(key: str) -> str:
    return _FLAGS_BY_KEY.get(key, f"--{key}".replace("_", "-"))


def parse_configuration(flag: str, texts: Sequence[str]) -> dict[str, str]:
    """Each of `texts` may hold several assignments, as the progress line prints them: a=1, b=2."""
    assignments = (part for text in texts for part in re.split(r"(?<!\\),\s*(?=[\w.-]+=)", text))
    return _parse_assignments(flag, [assignment.replace("\\,", ",") for assignment in assignments])


def _parse_assignments(flag: str, texts: list[str]) -> dict[str, str]:
    values_by_name = {}
    for text in texts:
        name, separator, value = text.partition("=")
        checks.require(name and separator, f"{flag} takes NAME=..., got {text!r}")
        checks.require(name not in values_by_name, f"{flag} gives {name!r} twice")
        values_by_name[name] = value
    return values_by_name


def _parse_conditions(texts: list[str]) -> dict[str, dict[str, list[str]]]:
    """Return the values of each parent, by the name of the conditional parameter."""
    conditions: dict[str, dict[str, list[str]]] = {}
    for text in texts:
        match = re.fullmatch(r"([^=]+?):\s*([^=]+)=(.*)", text, re.DOTALL)
        if match is None:
            raise InvalidInput(f"--when takes NAME:PARENT=A,B, as in depth:booster=tree; got {text!r}")
        name, parent, values = match.groups()
        checks.require(parent not in conditions.setdefault(name, {}), f"--when gives {name}:{parent} twice")
        conditions[name][parent] = _split_values(values)
    return conditions


def _split_values(text: str) -> list[str]:
    return [part.replace("\\,", ",") for part in re.split(r"(?<!\\),(?: +(?=[^ ,]))?", text)]


def _parse_range(kind: str, text: str) -> dict[str, object]:
    parts = text.split(":")
    checks.require(len(parts) in (2, 3), "a range is LOW:HIGH, LOW:HIGH:log or LOW:HIGH:STEP")
    scale = {} if len(parts) == 2 else {"log": True} if parts[2] == "log" else {"step": parse_number(parts[2])}
    return {kind: [parse_number(bound) for bound in parts[:2]], **scale}


def _parse_choices(text: str) -> list[Value]:
    """Return numbers if every value is one that formats back to the typed text. Otherwise return the texts."""
    texts = _split_values(text)
    with contextlib.suppress(InvalidInput):
        numbers = [parse_number(part) for part in texts]
        if all(abs(number) < 2**63 for number in numbers) and [*map(str, numbers)] == texts:
            return [*numbers]
    return [*texts]
