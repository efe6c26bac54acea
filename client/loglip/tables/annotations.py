"""Recognizes the rows that people add around a table's results: comments, notes, totals and statistics."""

import math
import re
from collections.abc import Iterable, Mapping

from loglip.tables.cells import ChoiceIndex, normalize_text
from loglip.tables.header import Layout
from loglip.tables.numbers import list_readings
from loglip.tables.rows import Row, SkippedRows

_TOTAL = r"(grand |sub-?)?total(s|e|es)?|totaal|gesamt(ergebnis)?"
_TOTAL_CELL = re.compile(rf"\s*({_TOTAL})[ .:]*", re.IGNORECASE)
_TOTAL_LABEL = re.compile(rf"({_TOTAL})\b.*|.* ({_TOTAL})[ .:]*")
_STATISTIC_LABEL = re.compile(
    r"(sum|\u03c3|mean|average|avg|median|min(imum)?|max(imum)?|(std?|standard)\.? ?(dev(iation)?)?|sd|count|overall"
    r"|summe|somme|suma|mittelwert|durchschnitt|moyenne|promedio)( \(.*\)| of .*)?[ .:]*"
)
_MAX_FOOTER_ROWS = 50
_MIN_SUMMED_ROWS = 3  # With fewer rows above it, an unlabelled result can equal their sum by coincidence.
_AGGREGATE_TOLERANCE = 1e-6


def is_summary_label(cell: str) -> bool:
    label = normalize_text(cell[:100])
    return bool(_TOTAL_LABEL.fullmatch(label) or _STATISTIC_LABEL.fullmatch(label))


class AnnotationFilter:
    """Checks only the syntax of cells, since the decimal mark is inferred from the remaining rows."""

    def __init__(self, layout: Layout, choices: Mapping[int, ChoiceIndex], skipped: SkippedRows) -> None:
        self._parameter_columns, self._reward_column = list(layout.parameter_columns.values()), layout.reward_column
        self._choices, self._skipped = choices, skipped
        first_values = choices[0].values if 0 in choices else ()
        self._has_hash_choices = any(str(value).startswith("#") for value in first_values)

    def filter_rows(self, all_rows: Iterable[Row]) -> list[Row]:
        rows = []
        for row in all_rows:
            if self._is_comment(row):
                if any(map(list_readings, row.cells[1:])):
                    self._skipped.add(row, "commented out with #")
            elif _TOTAL_LABEL.fullmatch(self._get_label(row)) or self._has_total_cell(row):
                self._skipped.add(row, "with a total")
            else:
                rows.append(row)
        for _ in range(_MAX_FOOTER_ROWS):
            if len(rows) < 2 or not self._is_footer(rows[-1], rows[:-1]):
                break
            self._skipped.add(rows.pop(), "with a total, a statistic or a note")
        return rows

    def _is_choice(self, row: Row, column: int) -> bool:
        cell = row.get_cell(column)
        return column in self._choices and bool(cell.strip() and self._choices[column].match_text(cell))

    def _has_value(self, row: Row, column: int) -> bool:
        return self._is_choice(row, column) or bool(list_readings(row.get_cell(column)))

    def _is_comment(self, row: Row) -> bool:
        """A first cell that begins with # can also be an id (#1), a choice (#ff0000) or a reward (#N/A)."""
        first_cell = row.cells[0]
        if not first_cell.startswith("#"):
            return False
        if 0 not in self._parameter_columns:
            quantifier = all if first_cell.startswith("# ") else any
            return not quantifier(self._has_value(row, column) for column in self._parameter_columns)
        is_unknown_choice = self._has_hash_choices and first_cell[1:2].isalnum() and len(row.cells) > 1
        return not (self._is_choice(row, 0) or is_unknown_choice)

    def _get_label(self, row: Row) -> str:
        """Return the first non-empty cell, normalized, unless it is a choice."""
        column = next(column for column, cell in enumerate(row.cells) if cell.strip())
        return "" if self._is_choice(row, column) else normalize_text(row.cells[column][:100])

    def _has_total_cell(self, row: Row) -> bool:
        return any(_TOTAL_CELL.fullmatch(cell) and not self._is_choice(row, i) for i, cell in enumerate(row.cells))

    def _is_footer(self, row: Row, rows_above: list[Row]) -> bool:
        label = self._get_label(row)
        if _STATISTIC_LABEL.fullmatch(label):  # If it repeats, it is a category of trials, such as "max" pooling.
            return all(self._get_label(other) != label for other in rows_above)
        if any(self._has_value(row, column) for column in self._parameter_columns):
            return self._is_aggregate_row(row, rows_above)
        filled_columns = {column for column, cell in enumerate(row.cells) if cell.strip()}
        is_note = filled_columns == {0} and " " in label
        has_only_reward = not any(_has_digit(row.cells[column]) for column in filled_columns - {self._reward_column})
        if is_note or (has_only_reward and filled_columns.isdisjoint(self._parameter_columns)):
            return True
        return self._is_aggregate_row(row, rows_above)

    def _is_aggregate_row(self, row: Row, rows_above: list[Row]) -> bool:
        """Whether each number is its column's sum, or its mean if the row also lacks the id that the others have."""
        reward_cell = row.get_cell(self._reward_column)
        lacks_id = not _has_digit(row.cells[0]) and all(_has_digit(other.cells[0]) for other in rows_above)
        is_new_reward = all(other.get_cell(self._reward_column) != reward_cell for other in rows_above)
        if not list_readings(reward_cell) or not (lacks_id or (is_new_reward and len(rows_above) >= _MIN_SUMMED_ROWS)):
            return False
        return all(
            _is_aggregate(row.cells[column], [other.get_cell(column) for other in rows_above], allow_mean=lacks_id)
            for column in (self._reward_column, *self._parameter_columns)
            if self._has_value(row, column)
        )


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _is_aggregate(cell: str, cells_above: list[str], allow_mean: bool) -> bool:
    for mark, number in list_readings(cell).items():
        values = [readings[mark] for readings in map(list_readings, cells_above) if mark in readings]
        for divisor in (1, len(values)) if allow_mean and values else (1,):
            if math.isclose(number, sum(values) / divisor, rel_tol=_AGGREGATE_TOLERANCE):
                return True
    return False
