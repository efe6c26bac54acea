"""Finds a CSV file's delimiter and header, and the columns of the parameters and the outputs.

Besides plain tables, it knows the column names in the exports of Optuna, optuna-dashboard, Ray Tune and Ax.
"""

import csv
import itertools
import re
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loglip.tables.cells import format_cell, normalize_text
from loglip_core import checks
from loglip_core.errors import InvalidInput
from loglip_core.outcomes import DEFAULT_OBJECTIVE
from loglip_core.space import Space

_DELIMITERS = ",;\t|"
_MAX_COLUMNS = 16_384  # As in a spreadsheet.
_MAX_PREAMBLE_LINES = 50  # A title and notes may precede the header.

# In order of precedence: Optuna and its dashboard, Ray Tune, a plain table. An export may also have a metric that has
# a parameter's name and no prefix.
_PARAMETER_PREFIXES = ("params_", "param_", "config/", "")
_OUTPUT_PREFIXES = ("", "value_", "values_", "user_attrs_")
# Normalized names of the columns that a tuner adds to its export, which therefore are not the reward.
_METADATA_COLUMNS = re.compile(
    r"(params?|config|user ?attr\w*|system attrs|distributions|intermediate values|datetime|unnamed:)\b.*"
    r"||number|state|duration"  # Optuna
    r"|trial index|arm name|trial status|generation (method|node)|(fail|status) reason|reason|is feasible"  # Ax
    r"|timestamp|date|done|training iteration|trial id|time (this iter|total) s|pid|hostname|node ip|logdir"  # Ray Tune
    r"|\w+ since restore|(timesteps|episodes) total|checkpoint dir name|should checkpoint|experiment (id|tag)"
    r"|warmup time"
)
_UNIT_SUFFIX = re.compile(r" ?[(\[][^()\[\]]*[)\]]$")


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_./-]+", " ", normalize_text(name)).removeprefix("#").strip()


@dataclass
class Header:
    names: list[str]
    delimiter: str
    end_line: int  # The number of lines up to and including the header.

    def __post_init__(self) -> None:
        self._normalized_names = [_normalize_name(name) for name in self.names]
        self._unitless_names = [_UNIT_SUFFIX.sub("", name) for name in self._normalized_names]

    def match_columns(self, name: str) -> list[int]:
        """Return the indexes of the closest matches: exact, then in any case or spacing, then with a unit suffix."""
        normalized_name = _normalize_name(name) or name
        for candidates, expected in (
            (self.names, format_cell(name)),
            (self._normalized_names, normalized_name),
            (self._unitless_names, normalized_name),
        ):
            if expected in candidates:
                return [index for index, candidate in enumerate(candidates) if candidate == expected]
        return []

    def get_column(self, name: str) -> int:
        indexes = self.match_columns(name)
        checks.require(len(indexes) == 1, f"{len(indexes)} columns are named {name!r}")
        return indexes[0]

    def list_missing(self, parameter_names: Sequence[str], prefix: str) -> list[str]:
        return [name for name in parameter_names if not self.match_columns(prefix + name)]

    def hide_columns(self, indexes: Container[int]) -> "Header":
        names = ["" if index in indexes else name for index, name in enumerate(self.names)]
        return Header(names, self.delimiter, self.end_line)


@dataclass(frozen=True)
class Layout:
    header: Header
    parameter_columns: dict[str, int]  # It may lack a conditional parameter.
    output_columns: dict[str, int]  # The first objective is first.

    @property
    def reward_column(self) -> int:
        return next(iter(self.output_columns.values()))

    def find_metadata_column(self, *names: str) -> int | None:
        """Return the first column with one of `names` that holds neither a parameter nor an output."""
        others = self.header.hide_columns({*self.parameter_columns.values(), *self.output_columns.values()})
        return next((index for name in names for index in others.match_columns(name)), None)

    def find_sem_columns(self) -> dict[str, int]:
        """Return the columns of standard errors, by output. A bare `sem` counts only directly after its output."""
        others = self.header.hide_columns({*self.parameter_columns.values(), *self.output_columns.values()})
        sem_columns = {}
        for name, column in self.output_columns.items():
            adjacent = [index for index in others.match_columns("sem") if index == column + 1]
            if matches := others.match_columns(f"{name}_sem") or adjacent:
                sem_columns[name] = matches[0]
        return sem_columns


def create_reader(lines: Iterator[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def find_layout(lines: list[str], space: Space, output_names: Sequence[str], reward_name: str | None) -> Layout:
    """`reward_name` is the column of the first output, if the user gave one."""
    missing_names = required_names = [name for name, parameter in space.items() if not parameter.when]
    for header in list_header_candidates(lines):
        for prefix in _PARAMETER_PREFIXES:
            missing = header.list_missing(required_names, prefix)
            if not missing and sum(bool(name.strip()) for name in header.names) > len(required_names):
                columns = {
                    name: header.get_column(prefix + name) for name in space if header.match_columns(prefix + name)
                }
                checks.require(len(set(columns.values())) == len(columns), "two parameters match the same column")
                is_export = bool(prefix or header.match_columns("trial_status"))
                outputs = _find_output_columns(header, columns.values(), output_names, reward_name, is_export)
                return Layout(header, columns, outputs)
            missing_names = min(missing_names, missing, key=len)
    raise InvalidInput(f"no header has a column for {', '.join(map(repr, missing_names)) or 'the rewards'}")


def list_header_candidates(lines: list[str]) -> Iterator[Header]:
    for start, delimiter in itertools.product(range(min(len(lines), _MAX_PREAMBLE_LINES)), _DELIMITERS):
        reader = create_reader(itertools.islice(lines, start, start + _MAX_PREAMBLE_LINES), delimiter)
        try:
            names = next(reader)  # One record spans several lines if a name has a quoted line break.
        except csv.Error:
            continue
        if 1 < len(names) <= _MAX_COLUMNS:
            yield Header(names, delimiter, start + reader.line_num)


def _find_output_columns(
    header: Header, parameter_indexes: Collection[int], names: Sequence[str], reward_name: str | None, is_export: bool
) -> dict[str, int]:
    objective, *other_names = names
    columns: dict[str, int] = {}
    for name in other_names:
        others = header.hide_columns({*parameter_indexes, *columns.values()})
        if (column := _find_column(others, [prefix + name for prefix in _OUTPUT_PREFIXES])) is None:
            raise InvalidInput(f"no column is named {name}, which is an output that the study needs")
        columns[name] = column
    others = header.hide_columns({*parameter_indexes, *columns.values()})
    given_name = reward_name or ("" if objective == DEFAULT_OBJECTIVE else objective)
    default_names = [] if reward_name else [DEFAULT_OBJECTIVE, "score"]
    column = _find_column(others, [*(prefix + given_name for prefix in _OUTPUT_PREFIXES if given_name), *default_names])
    if column is None and is_export and not reward_name:  # An export with a single other metric.
        metrics = [i for i, name in enumerate(others.names) if not _METADATA_COLUMNS.fullmatch(_normalize_name(name))]
        column = metrics[0] if len(metrics) == 1 else None
    if column is None:
        available = ", ".join(name.strip() for name in header.names[:100] if name.strip())
        raise InvalidInput(
            f"no column is named {given_name or ' or '.join(default_names)}; "
            f"specify which of {available} holds rewards, with --reward-column or reward="
        )
    return {objective: column, **columns}


def _find_column(header: Header, names: Sequence[str]) -> int | None:
    return next((header.get_column(name) for name in names if header.match_columns(name)), None)
