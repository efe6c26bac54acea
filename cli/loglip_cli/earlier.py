"""Earlier results from a CSV file, for `add` and for the `--earlier` flag of `tune` and `create`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loglip.formatting import format_count, print_to_stderr
from loglip.study import Study
from loglip.tables.csv_reader import ResultTable, read_table
from loglip.tables.importer import TableImport
from loglip.tables.overlap import ConflictError
from loglip_cli.trial_lookup import read_engine
from loglip_core.errors import InvalidInput
from loglip_core.spec import Spec
from loglip_core.trial import Measurement

__all__ = ["ResultTable", "add_earlier", "add_file", "read_earlier"]

_FORCE_HINT = "If every row is a new result, use `loglip add --force`."


def read_earlier(config: dict[str, Any], spec: Spec) -> ResultTable | None:
    """Read the `--earlier` file, if there is one. Call this before creating the study, so an error creates none."""
    path = config.get("earlier")
    return _read_file(path, spec, config.get("reward_column")) if path else None


def add_earlier(study: Study, table: ResultTable | None) -> None:
    if table is None:
        return
    _reject_own_sheet(study, table)
    try:
        added_indexes = TableImport(study, table).add_new_rows(is_initial=True)
    except ConflictError as error:
        advice = "Start a new study from this file, or omit --earlier to continue with the results that the study has."
        raise _describe_conflict(table, error, advice) from None
    if added_indexes:
        _report_rows(table, added_indexes)


def add_file(study: Study, path: Path, reward_column: str | None, force: bool) -> None:
    table = _read_file(path, study.spec, reward_column)
    _reject_own_sheet(study, table)
    table_import = TableImport(study, table)
    try:
        added_indexes = table_import.add_all_rows() if force else table_import.add_new_rows(is_initial=False)
    except ConflictError as error:
        advice = "Add a file with only the new rows, or start a new study from this one."
        raise _describe_conflict(table, error, advice) from None
    _report_rows(table, added_indexes, "" if force else f" {_FORCE_HINT}")


def _reject_own_sheet(study: Study, table: ResultTable) -> None:
    if table.sheet_uids and read_engine(study).uid in table.sheet_uids:
        raise InvalidInput(f"{table.path} is a sheet of this study's own trials; use `loglip tell --csv`")


def _describe_conflict(table: ResultTable, error: ConflictError, advice: str) -> InvalidInput:
    if error.trial_number is None:
        advice = (
            f"An added result cannot be replaced; `loglip tell --replace` corrects a trial's. {advice} {_FORCE_HINT}"
        )
    else:
        advice = f"To correct that trial, use `loglip tell STUDY {error.trial_number} REWARD --replace`."
    return InvalidInput(f"{table.path}: {error}. Nothing was added. {advice}")


def _read_file(path: Path, spec: Spec, reward_column: str | None) -> ResultTable:
    table = read_table(path, spec, reward_column)
    if any(isinstance(reward, Measurement) for _, reward in table.results):
        spec.require_model(f"{path}: the column sem")
    for message in table.warnings:
        print_to_stderr(message)
    return table


def _report_rows(table: ResultTable, added_indexes: Sequence[int], known_rows_hint: str = "") -> None:
    if known_count := len(table.results) - len(added_indexes):
        known_rows = format_count(known_count, "row")
        print_to_stderr(
            f"{table.path}: the study already had {known_rows}; added {len(added_indexes):,}.{known_rows_hint}"
        )
    if outside_count := len(table.outside_indexes.intersection(added_indexes)):
        print_to_stderr(
            f"{table.path}: {format_count(outside_count, 'row')} outside a range, off a grid or against a parameter "
            "constraint will inform the model, but cannot be recommended."
        )
