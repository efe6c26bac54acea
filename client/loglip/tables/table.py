"""`Table`, which formats rows as CSV, and the names of the columns that loglip writes."""

import csv
import io
from typing import Any, NamedTuple

from loglip import formatting
from loglip.tables.cells import format_cell, make_unique_name
from loglip_core.spec import Spec

_FILE_ENCODING = "utf-8-sig"  # Excel reads UTF-8 only with a byte-order mark.


class Table(NamedTuple):
    columns: list[str]
    rows: list[dict[str, Any]]  # A missing key is an empty cell. None is the choice of that name.

    def to_dicts(self) -> list[dict[str, Any]]:
        return [{name: row.get(name) for name in self.columns} for row in self.rows]

    def format_csv(self, escape_controls: bool = False) -> str:
        """With `escape_controls`, the text is safe to print on a terminal."""
        text = io.StringIO(newline="")
        writer = csv.writer(text)
        writer.writerow(map(format_cell, self.columns))
        for row in self.rows:
            cells = (format_cell(row.get(name, "")) for name in self.columns)
            writer.writerow(map(formatting.escape_control_characters, cells) if escape_controls else cells)
        return text.getvalue()

    def encode_csv(self, escape_controls: bool = False) -> bytes:
        return self.format_csv(escape_controls).encode(_FILE_ENCODING)


class ColumnNames:
    """Assigns distinct names: to the parameters, then to the modeled outputs, then in the order of `reserve` calls."""

    def __init__(self, spec: Spec) -> None:
        self._used_names = set(spec.space)
        self.outputs = {name: self.reserve(name) for name in spec.outcomes.names}

    def reserve(self, name: str) -> str:
        self._used_names.add(unique_name := make_unique_name(name, self._used_names))
        return unique_name
