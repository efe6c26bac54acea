"""Reads a sheet that a person has filled in, and that a spreadsheet may have reformatted."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from loglip import files
from loglip.tables import numbers
from loglip.tables.annotations import is_summary_label
from loglip.tables.cells import normalize_text
from loglip.tables.edits import EditFinder
from loglip.tables.header import Header, Layout, list_header_candidates
from loglip.tables.row_parser import RowParser, has_value, index_choices
from loglip.tables.rows import Row, SkippedRows, read_rows, split_lines
from loglip.tables.sheet import SheetColumns, get_sheet_columns
from loglip_core import checks, inputs, limits
from loglip_core.errors import InvalidInput
from loglip_core.space import Params
from loglip_core.spec import Spec
from loglip_core.trial import Outputs
from loglip_core.trial_tracker import parse_trial_id

# Other cells without a value, such as n/a or a formula's #DIV/0!, may only mean that the trial has not been evaluated.
_FAILED_OUTPUT = re.compile(r"fail(ed|ure)?")
_NO_FAILURE = re.compile(r"|-|0([.,]0*)?|no?|none|false|ok|na|nan|n/a")


class SheetRow(NamedTuple):
    row: Row
    number: int
    trial_id: str  # Empty if the row has only the number.


class SheetResult(NamedTuple):
    line_number: int
    is_complete: bool = False  # False if the trial stays pending.
    outputs: Outputs | None = None  # None for a failure.
    reason: str = ""
    params: Params | None = None  # The whole configuration, if it was edited.
    warning: str = ""  # Why a row with some result cells filled is not complete.


class SheetReader:
    """The constructor finds each row's trial. `parse_results` then needs what those trials were issued with."""

    def __init__(self, path: str | os.PathLike[str], spec: Spec) -> None:
        text, columns, skipped = files.read_text(path, limits.CSV_BYTES), get_sheet_columns(spec), SkippedRows()
        with checks.add_error_context(str(path)):
            lines = split_lines(text)
            self._layout = layout = _find_layout(lines, spec, columns)
            self._trial_column, self._id_column, self._failure_column = map(
                layout.find_metadata_column, (columns.trial, columns.id, columns.failure)
            )
            choices, rows = index_choices(layout, spec.space), list(read_rows(lines, layout))
            checks.check_limit("the number of rows", len(rows), limits.PENDING)
            other_rows = [row for row in rows if not self._is_trial(row) and not self._has_id(row)]
            rows = [row for row in rows if self._is_trial(row) or self._has_id(row)]
            self._parser = RowParser(layout, spec.space, choices, rows)
            self.rows = [self._identify_row(row) for row in rows]
            for row in other_rows:
                self._require_annotation(row)
                skipped.add(row, "with no trial")
            checks.require(rows, "no row has a trial")
        self.warnings = [f"{path}: {message}" for message in skipped.list_messages()]
        if self._id_column is not None and (
            names := [name for name in spec.space if name not in layout.parameter_columns]
        ):
            self.warnings.append(f"{path}: no column is named {', '.join(names)}, so the issued values are used")

    def _is_trial(self, row: Row) -> bool:
        return bool(numbers.list_readings(row.get_cell(self._trial_column).removeprefix("#")))

    def _has_id(self, row: Row) -> bool:
        return bool(row.get_cell(self._id_column).strip())

    def _require_annotation(self, row: Row) -> None:
        """A total or a note has a label or lacks the parameters. Otherwise the row's result would be lost."""
        layout = self._layout
        has_result = any(numbers.list_readings(row.get_cell(i)) for i in layout.output_columns.values())
        has_params = any(row.get_cell(i).strip() for i in layout.parameter_columns.values())
        checks.require(
            not (has_result and has_params) or is_summary_label(row.get_cell(self._trial_column) or row.cells[0]),
            f"line {row.line_number} has a result, but no trial; `loglip add` takes results that were not asked for",
        )

    def _identify_row(self, row: Row) -> SheetRow:
        self._parser.check_cell_count(row, 0)
        trial_id, cell = (
            normalize_text(row.get_cell(self._id_column)),
            row.get_cell(self._trial_column).removeprefix("#"),
        )
        with checks.add_error_context(f"line {row.line_number}"):
            if not trial_id:
                number = numbers.parse_number(cell, self._parser.decimal_mark)
                return SheetRow(row, checks.validate_int("the trial", number, 0, limits.BUDGET), "")
            number = parse_trial_id(inputs.validate_trial_id(trial_id))[1]
            is_consistent = not self._is_trial(row) or number in numbers.list_readings(cell).values()
            checks.require(is_consistent, f"the trial is {cell.strip()}, but the id is that of trial {number}")
            return SheetRow(row, number, trial_id)

    def parse_results(self, issued: Mapping[int, Params]) -> dict[int, SheetResult]:
        """Return a result for each trial. `issued` has the configurations that the study knows, by trial number."""
        finder = EditFinder(
            self._parser, [(each.row, issued[each.number]) for each in self.rows if each.number in issued]
        )
        results: dict[int, SheetResult] = {}
        for row, number, trial_id in self.rows:
            result = self._parse_result(row, number)
            if result.is_complete and number in issued:
                result = result._replace(params=finder.find_edited_params(row, issued[number]))
                checks.require(
                    trial_id or result.params is None,
                    f"line {row.line_number} has no id, and its parameters are not those of trial {number}, "
                    "so it may be of another study; `loglip log --pending` gives the ids",
                )
            previous = results.setdefault(number, result)
            if previous.is_complete and result.is_complete and previous[1:] != result[1:]:
                raise InvalidInput(
                    f"lines {previous.line_number} and {row.line_number} have different results for trial {number}; "
                    "for replicates, give one row with their mean"
                )
            results[number] = previous if previous.is_complete else result
        return results

    def _parse_result(self, row: Row, number: int) -> SheetResult:
        line_number = row.line_number
        cells = {name: row.get_cell(column).strip() for name, column in self._layout.output_columns.items()}
        reason = row.get_cell(self._failure_column).strip().removeprefix("'")
        if any(_FAILED_OUTPUT.fullmatch(normalize_text(cell)) for cell in cells.values()):
            return SheetResult(line_number, True, None, reason)
        outputs = {name: self._parser.parse_output(row, name) for name, cell in cells.items() if has_value(cell)}
        if not _NO_FAILURE.fullmatch(normalize_text(reason)):
            message = f"line {line_number} has both a result and the failure {checks.abbreviate(reason)}; clear one"
            checks.require(len(outputs) < len(cells), message)
            is_misplaced_result = reason != "1" and numbers.list_readings(reason)
            checks.require(not is_misplaced_result, f"line {line_number} has the number {reason} as its failure")
            return SheetResult(line_number, True, None, reason)
        if len(outputs) == len(cells):
            return SheetResult(line_number, True, outputs)
        if not any(cells.values()):
            return SheetResult(line_number)
        name = next(name for name in cells if name not in outputs)
        content = f"is {checks.abbreviate(cells[name])}; write `failed` if it failed" if cells[name] else "is empty"
        return SheetResult(
            line_number, warning=f"line {line_number}: trial {number} has no result, since {name} {content}"
        )


def _find_layout(lines: list[str], spec: Spec, columns: SheetColumns) -> Layout:
    """A sheet that was typed by hand needs only the trials' numbers and the outputs."""
    closest: Header | None = None
    for header in list_header_candidates(lines):
        if header.match_columns(columns.trial) or header.match_columns(columns.id):
            closest = closest or header
            if not header.list_missing(list(columns.outputs.values()), ""):
                return _build_layout(header, spec, columns)
    missing_names = closest.list_missing(list(columns.outputs.values()), "") if closest else [columns.trial]
    raise InvalidInput(
        f"no header has a column for {', '.join(map(repr, missing_names))}, so this is not a sheet of this study; "
        "`loglip add` takes results that the study did not ask for"
    )


def _build_layout(header: Header, spec: Spec, columns: SheetColumns) -> Layout:
    output_columns = {name: header.get_column(column) for name, column in columns.outputs.items()}
    reserved_names = {columns.trial, columns.failure, columns.seed, columns.id}
    reserved_indexes = {*output_columns.values(), *(i for i, name in enumerate(header.names) if name in reserved_names)}
    others = header.hide_columns(reserved_indexes)
    parameter_columns = {name: others.get_column(name) for name in spec.space if others.match_columns(name)}
    return Layout(header, parameter_columns, output_columns)
