"""Distinguishes a parameter value that a person edited in a sheet from one that a spreadsheet rounded.

A spreadsheet rounds a whole column to the same decimals or significant digits. So a number is unedited if it is the
issued one, rounded to no fewer digits than most of its column has. Rounding that is coarse for the parameter's range
is an edit all the same, since the displayed value is the one that the person used.
"""

import statistics
from collections.abc import Sequence

from loglip.tables import numbers
from loglip.tables.cells import format_cell, normalize_text
from loglip.tables.row_parser import RowParser
from loglip.tables.rows import Row
from loglip_core.space import Float, Int, Params, Value

_MAX_ROUNDING_FRACTION = 0.01  # Of a parameter's range.
_FLOAT_ERROR = 1e-14  # Relative. A spreadsheet keeps 15 significant digits.


class EditFinder:
    def __init__(self, parser: RowParser, issued_rows: Sequence[tuple[Row, Params]]) -> None:
        self._parser = parser
        self._precisions: dict[str, numbers.Precision] = {}
        for name, column in parser.layout.parameter_columns.items():
            cells = (row.get_cell(column) for row, issued in issued_rows if name in issued)
            if precisions := [each for cell in cells if (each := numbers.find_precision(cell, parser.decimal_mark))]:
                self._precisions[name] = numbers.Precision(*map(statistics.median_high, zip(*precisions, strict=True)))

    def find_edited_params(self, row: Row, issued: Params) -> Params | None:
        """Return the row's whole configuration if it was edited, or else None."""
        parser, is_edited = self._parser, False
        params: Params = {}
        for name in parser.iterate_active_names(params):
            if name in issued and self._is_unedited(row, name, issued[name]):
                params[name] = issued[name]
            else:
                params[name], is_edited = parser.parse_parameter(row, name), True
        return params if is_edited else None

    def _is_unedited(self, row: Row, name: str, issued: Value) -> bool:
        parser, parameter = self._parser, self._parser.space[name]
        if (column := parser.layout.parameter_columns.get(name)) is None:
            return True
        cell = row.get_cell(column)
        if column in parser.choices and (matches := parser.match_choices(row, column)):
            return repr(issued) in map(repr, matches)
        if normalize_text(cell) == normalize_text(format_cell(issued)):  # An update may have removed this choice.
            return True
        precision = numbers.find_precision(cell, parser.decimal_mark)
        if precision is None or isinstance(issued, bool) or not isinstance(issued, int | float):
            return False
        tolerance = precision.get_rounding_error(issued)
        if isinstance(parameter, Float | Int):
            range_limit = _MAX_ROUNDING_FRACTION * (parameter.high - parameter.low)
            tolerance = min(tolerance, self._precisions[name].get_rounding_error(issued), range_limit)
        return abs(parser.parse_number(row, column) - issued) <= tolerance + _FLOAT_ERROR * abs(issued)
