"""Reads a CSV file of earlier results into (params, reward or outputs) pairs."""

import contextlib
import datetime
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

from loglip import files
from loglip.tables.annotations import AnnotationFilter
from loglip.tables.cells import make_unique_name, normalize_text
from loglip.tables.header import find_layout
from loglip.tables.optuna_tables import flatten_table
from loglip.tables.row_parser import RowParser, has_value, index_choices
from loglip.tables.rows import Row, SkippedRows, read_rows, split_lines
from loglip.tables.trial_states import TrialStates
from loglip_core import checks, inputs, limits
from loglip_core.errors import InvalidInput
from loglip_core.outcomes import DEFAULT_OBJECTIVE
from loglip_core.space import Float, Int, Parameter, Params, Space
from loglip_core.spec import Spec
from loglip_core.trial import Outputs, Reward
from loglip_core.trial_tracker import parse_trial_id


@dataclass
class ResultTable:
    path: str
    results: list[tuple[Params, Reward | Outputs | None]] = field(default_factory=list)
    # For each result, its `started` value if the file is an exported trial log, or else None.
    start_times: list[datetime.datetime | None] = field(default_factory=list)
    outside_indexes: set[int] = field(default_factory=set)  # Of the results whose configuration is not in the space.
    sheet_uids: set[str] = field(default_factory=set)  # Of the studies that wrote rows of it, as a sheet.
    warnings: list[str] = field(default_factory=list)  # About skipped rows.


def read_csv(
    path: str | os.PathLike[str], space: Mapping[str, Parameter] | Spec, reward: str | None = None
) -> list[tuple[Params, Reward | Outputs | None]]:
    """Return (params, reward) pairs for `Study.add`, from a column for each parameter and a column of rewards.

    `reward` names that column, which by default is "reward", "score", or the only metric of another tuner's export. An
    empty reward is a failure. Totals, unfinished trials and rows outside the space are skipped with a warning. A
    column named "sem" directly after the rewards makes each a `Measurement`.

    If `space` is a study's `spec`, each output that the study models is read from the column of its name, with its
    standard error from NAME_sem, and rows outside the space are kept if the study's algorithm learns from them.
    """
    table = read_table(path, space if isinstance(space, Spec) else Space(space), reward)
    for message in table.warnings:
        warnings.warn(message, stacklevel=2)
    return table.results


def read_table(path: str | os.PathLike[str], target: Space | Spec, reward_name: str | None) -> ResultTable:
    space, output_names = (target.space, target.outcomes.names) if isinstance(target, Spec) else (target, ())
    text = files.read_text(path, limits.CSV_BYTES)
    with checks.add_error_context(str(path)):
        lines = flatten_table(split_lines(text), list(space))
        del text
        layout, skipped = find_layout(lines, space, output_names or [DEFAULT_OBJECTIVE], reward_name), SkippedRows()
        choices = index_choices(layout, space)
        rows = AnnotationFilter(layout, choices, skipped).filter_rows(read_rows(lines, layout))
        del lines

        table, keeps_outside_rows = ResultTable(str(path)), isinstance(target, Spec) and target.algorithm.has_model
        builder = _TableBuilder(table, RowParser(layout, space, choices, rows), TrialStates(layout, rows))
        rows.reverse()
        while rows:  # Each row is freed once it is parsed, which halves the peak memory.
            if skip_reason := builder.add_row(row := rows.pop(), keeps_outside_rows):
                skipped.add(row, skip_reason)
        messages = skipped.list_messages()
        checks.require(table.results or messages, "there are no rows under the header")
        checks.require(table.results, "; ".join(["no row is usable", *messages]))
    table.warnings = [f"{path}: {message}" for message in messages]
    return table


class _TableBuilder:
    def __init__(self, table: ResultTable, parser: RowParser, states: TrialStates) -> None:
        self._table, self._parser, self._states = table, parser, states
        layout, self._space = parser.layout, parser.space
        self._output_columns = layout.output_columns
        self._min_cell_count = max([*layout.output_columns.values(), *layout.parameter_columns.values()]) + 1
        log_columns = [
            layout.find_metadata_column(make_unique_name(name, self._space)) for name in ("trial", "started")
        ]
        self._start_column = None if None in log_columns else log_columns[-1]
        self._id_column, self._failure_column = map(layout.find_metadata_column, ("id", "failure"))

    def add_row(self, row: Row, keeps_outside_rows: bool) -> str | None:
        """Append the row's result to the table, or return the reason why the row is skipped."""
        parser, start_time = self._parser, self._parse_start_time(row)
        parser.check_cell_count(row, self._min_cell_count)
        if skip_reason := self._states.find_skip_reason(row) or self._inspect_sheet_row(row):
            return skip_reason
        params: Params = {}
        is_exported = start_time is not None or self._states.is_tuner_trial(row)
        for name in parser.iterate_active_names(params):
            if is_exported and parser.is_missing(row, name):
                return "with an empty parameter"
            if start_time and self._is_removed_choice(row, name):
                return "with a value that is not a choice"
            params[name] = parser.parse_parameter(row, name)

        cells = {name: row.cells[column] for name, column in self._output_columns.items()}
        absent_names = [name for name, cell in cells.items() if not has_value(cell)]
        is_failure = self._states.is_failed(row) or len(absent_names) == len(cells)
        if absent_names and not is_failure and not any(cells[name].strip() for name in absent_names):
            return f"with no value for {absent_names[0]}"
        outputs = None if is_failure or absent_names else {name: parser.parse_output(row, name) for name in cells}

        try:
            params = self._space.normalize_params(params)
        except InvalidInput:
            observed_params = self._normalize_observation(row, params)
            if observed_params is None or not keeps_outside_rows:
                return "outside the space"
            params = observed_params
            self._table.outside_indexes.add(len(self._table.results))
        self._table.results.append((params, next(iter(outputs.values())) if outputs and len(cells) == 1 else outputs))
        self._table.start_times.append(start_time)
        return None

    def _inspect_sheet_row(self, row: Row) -> str | None:
        """Record which study wrote a sheet's row. Return a reason to skip it if it is empty, which is not a failure."""
        if self._id_column is None:
            return None
        try:
            trial_id = inputs.validate_trial_id(normalize_text(row.get_cell(self._id_column)))
        except InvalidInput:
            return None
        self._table.sheet_uids.add(parse_trial_id(trial_id)[0])
        result_columns = *self._output_columns.values(), self._failure_column
        return None if any(row.get_cell(column).strip() for column in result_columns) else "with no result yet"

    def _is_removed_choice(self, row: Row, name: str) -> bool:
        """An unknown choice in a trial log is not a typing error, but a value of the study that wrote it."""
        column = self._parser.layout.parameter_columns.get(name)
        return column is not None and column in self._parser.choices and not self._parser.match_choices(row, column)

    def _normalize_observation(self, row: Row, params: Params) -> Params | None:
        """Return None for an out-of-range number that no model can use, such as 0 on a log scale."""
        try:
            return self._space.normalize_observation(params)
        except InvalidInput as error:
            ranges = ((each, params[name]) for name, each in self._space.items() if name in params)
            if all(each.low <= value <= each.high for each, value in ranges if isinstance(each, Float | Int)):
                raise InvalidInput(f"line {row.line_number}: {error}") from None
            return None

    def _parse_start_time(self, row: Row) -> datetime.datetime | None:
        if self._start_column is not None:
            with contextlib.suppress(ValueError):
                start_time = datetime.datetime.fromisoformat(row.get_cell(self._start_column).strip())
                return start_time if start_time.tzinfo else None
        return None
