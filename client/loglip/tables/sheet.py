"""The sheet: a table of pending trials, with empty result columns for a person to fill in."""

from collections.abc import Iterable
from typing import NamedTuple

from loglip.tables.table import ColumnNames, Table
from loglip_core.spec import Spec
from loglip_core.trial import Trial


class SheetColumns(NamedTuple):
    outputs: dict[str, str]  # By output name.
    trial: str
    failure: str
    seed: str
    id: str  # It identifies the study, and a spreadsheet reads it as text.


def get_sheet_columns(spec: Spec) -> SheetColumns:
    names = ColumnNames(spec)
    return SheetColumns(names.outputs, *map(names.reserve, SheetColumns._fields[1:]))


def build_sheet(spec: Spec, trials: Iterable[Trial]) -> Table:
    columns = get_sheet_columns(spec)
    rows = [
        {columns.trial: each.number, **each.params, columns.seed: each.seed, columns.id: each.id} for each in trials
    ]
    return Table(
        [columns.trial, *spec.space, *columns.outputs.values(), columns.failure, columns.seed, columns.id], rows
    )
