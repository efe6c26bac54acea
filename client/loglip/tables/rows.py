"""Splits a CSV file into rows of cells, and records which rows were skipped."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from loglip.formatting import format_count
from loglip.tables.header import Layout, create_reader
from loglip_core import checks, limits
from loglip_core.errors import InvalidInput

_ZIP_MAGIC = "PK\x03\x04"  # Of .xlsx and .ods files.
_RULE_CHARACTERS = "-+=:| "  # Of a horizontal rule in a text table, such as that of `optuna trials`.


class Row(NamedTuple):
    line_number: int
    cells: list[str]  # As many as the header has, unless the row is malformed.

    def get_cell(self, index: int | None) -> str:
        return self.cells[index] if index is not None and index < len(self.cells) else ""


class SkippedRows:
    """The line numbers of skipped rows, by reason."""

    def __init__(self) -> None:
        self._line_numbers: dict[str, list[int]] = {}

    def add(self, row: Row, reason: str) -> None:
        self._line_numbers.setdefault(reason, []).append(row.line_number)

    def list_messages(self) -> list[str]:
        return [
            f"skipped {format_count(len(lines), 'row')} {reason}, from line {min(lines)}"
            for reason, lines in self._line_numbers.items()
        ]


def split_lines(text: str) -> list[str]:
    checks.require(not text.startswith(_ZIP_MAGIC), "it is a workbook or an archive; save the table as CSV")
    checks.check_limit("the number of lines", max(text.count("\n"), text.count("\r")), limits.CSV_LINES)
    lines = re.findall(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", text)
    checks.check_limit("the length of a line", max(map(len, lines), default=0), limits.CSV_LINE_LENGTH)
    return lines


def read_rows(lines: list[str], layout: Layout) -> Iterator[Row]:
    """Yield the records after the header, except blank ones, horizontal rules and repeated headers."""
    header, cell_count = layout.header, 0
    reader = create_reader(itertools.islice(lines, header.end_line, None), header.delimiter, strict=True)
    try:
        for cells in reader:
            if (text := "".join(cells).strip()) and cells != header.names:
                checks.check_limit("the number of cells", cell_count := cell_count + len(cells), limits.CSV_CELLS)
                if text.strip(_RULE_CHARACTERS):
                    yield Row(header.end_line + reader.line_num, cells)
    except csv.Error as error:
        cause = "a cell is too long, or the quoting is invalid" if "limit" in str(error) else "the quoting is invalid"
        raise InvalidInput(f"line {header.end_line + reader.line_num}: {cause}: {error}") from None
