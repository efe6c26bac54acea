"""Parses the parameter and output cells of a table's rows, with the decimal mark that the table uses."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from loglip.tables import numbers
from loglip.tables.cells import ChoiceIndex, normalize_text
from loglip.tables.header import Layout
from loglip.tables.rows import Row
from loglip_core import inputs
from loglip_core.errors import InvalidInput
from loglip_core.space import Choice, Params, Space, Value
from loglip_core.trial import Measurement, Reward

# An output cell without a value. The last alternative is a spreadsheet's error value, such as #DIV/0! or #N/A.
_NO_VALUE = re.compile(r"|-|[-+]?(nan|inf(inity)?)|na|n/a|none|null|fail(ed)?|error|#[^\W\d].*")


def has_value(cell: str) -> bool:
    return not _NO_VALUE.fullmatch(normalize_text(cell))


def index_choices(layout: Layout, space: Space) -> dict[int, ChoiceIndex]:
    parameters = {column: space[name] for name, column in layout.parameter_columns.items()}
    return {column: ChoiceIndex(each) for column, each in parameters.items() if isinstance(each, Choice)}


class RowParser:
    def __init__(self, layout: Layout, space: Space, choices: dict[int, ChoiceIndex], rows: Sequence[Row]) -> None:
        self.layout, self.space, self.choices = layout, space, choices
        self._sem_columns = layout.find_sem_columns()
        self.decimal_mark = self._infer_decimal_mark(rows)

    def _infer_decimal_mark(self, rows: Sequence[Row]) -> str | None:
        """Use the first evidence that exists: numbers in use, the delimiter, then other columns and the ranges."""
        layout = self.layout
        parameters = {column: self.space[name] for name, column in layout.parameter_columns.items()}
        text_columns = {i for i, each in self.choices.items() if any(isinstance(v, str | tuple) for v in each.values)}
        used_columns = {*layout.output_columns.values(), *self._sem_columns.values(), *parameters} - text_columns
        marks = numbers.find_required_marks((row.get_cell(i), None) for row in rows for i in used_columns)
        if not marks and layout.header.delimiter == ",":
            return None if any("," in row.get_cell(i) for row in rows for i in used_columns) else "."
        marks = marks or numbers.find_required_marks(
            (cell, parameters.get(i)) for row in rows for i, cell in enumerate(row.cells) if i not in text_columns
        )
        return marks.pop() if len(marks) == 1 else None

    def check_cell_count(self, row: Row, min_count: int) -> None:
        column_count = len(self.layout.header.names)
        if len(row.cells) < min_count or any(cell.strip() for cell in row.cells[column_count:]):
            raise InvalidInput(f"line {row.line_number} has {len(row.cells)} cells, and the header has {column_count}")

    def iterate_active_names(self, params: Params) -> Iterator[str]:
        """Yield the active parameters, parents first. The caller stores each value in `params` before the next."""
        space = self.space
        for name in space.conditions.order:
            if not space[name].when or space.is_active(name, params):
                yield name

    def is_missing(self, row: Row, name: str) -> bool:
        column = self.layout.parameter_columns.get(name)
        return not row.get_cell(column).strip() and not (column in self.choices and self.choices[column].match_text(""))

    def match_choices(self, row: Row, column: int) -> list[Value]:
        cell, choice = row.get_cell(column), self.choices[column]
        matches = choice.match_text(cell)
        return (
            choice.match_number(self.parse_number(row, column))
            if not matches and numbers.list_readings(cell)
            else matches
        )

    def parse_parameter(self, row: Row, name: str) -> Value:
        if (column := self.layout.parameter_columns.get(name)) is None:
            raise InvalidInput(f"line {row.line_number}: parameter {name!r} is active, and no column has it")
        if column not in self.choices:
            return self.parse_number(row, column)
        matches = self.match_choices(row, column)
        with self._locate_errors(row, column):
            return self.choices[column].require_one(row.get_cell(column), matches)

    def parse_output(self, row: Row, name: str) -> Reward:
        value, sem_column = self.parse_number(row, self.layout.output_columns[name]), self._sem_columns.get(name)
        if sem_column is None or not has_value(row.get_cell(sem_column)):
            return value
        sem = self.parse_number(row, sem_column)
        with self._locate_errors(row, sem_column):
            return Measurement(value, inputs.validate_sem(sem))

    def parse_number(self, row: Row, column: int) -> float:
        try:  # Entering a context manager for each cell would take a third of the time of reading a file.
            return numbers.parse_number(row.get_cell(column), self.decimal_mark)
        except InvalidInput:
            with self._locate_errors(row, column):
                raise

    @contextlib.contextmanager
    def _locate_errors(self, row: Row, column: int) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            name = self.layout.header.names[column].strip()
            raise InvalidInput(f"line {row.line_number}, column {name!r}: {error}") from None
