"""Filters and sorts a trial log. A store cannot look inside records, so this scans, a bounded part at a time."""

import math
import threading
import time
from array import array
from dataclasses import dataclass

import numpy as np

from loglip.formatting import format_value
from loglip.report.failures import FailureSummary
from loglip_core.spec import Spec
from loglip_core.trial import Record
from loglip_server.web.study_view import StudyView

BATCH_SIZE = 1_000  # Records in one read.
MAX_SCAN_SECONDS = 0.5  # Of CPU time, in one request. The page's next poll continues the scan.


@dataclass(frozen=True)
class Column:
    kind: str  # "number", "seconds", "output" or "parameter".
    name: str

    @property
    def key(self) -> str:
        """The column's name in a URL."""
        return f"{self.kind}:{self.name}" if self.kind in ("output", "parameter") else self.kind

    def get_value(self, record: Record) -> object:
        """Return None for an empty cell. The value of a choice, which may itself be None, is returned as text."""
        if self.kind == "output":
            return record.metrics.get(self.name, record.reward if self.name == "reward" else None)
        if self.kind == "parameter" and self.name in record.params:
            value = record.params[self.name]
            return value if type(value) in (int, float) else format_value(value)
        if self.kind == "seconds" and record.number is not None:
            return record.finished - record.started
        return record.number if self.kind == "number" else None


def list_columns(spec: Spec, extra_outputs: list[str]) -> list[Column]:
    return [
        Column("number", "Trial"),
        *(Column("output", name) for name in spec.outcomes.names),
        *(Column("parameter", name) for name in spec.space),
        *(Column("output", name) for name in extra_outputs if name not in spec.outcomes.names),
        Column("seconds", "Duration"),
    ]


@dataclass(frozen=True)
class LogQuery:
    """An empty field matches every record. `low` and `high` bound `range_column`."""

    sort_column: Column | None = None
    state: str = ""
    text: str = ""
    range_column: Column | None = None
    low: float = -math.inf
    high: float = math.inf

    def is_match(self, record: Record) -> bool:
        if self.state and record.state != self.state:
            return False
        if self.range_column:
            value = self.range_column.get_value(record)
            if not (isinstance(value, int | float) and self.low <= value <= self.high):
                return False
        return not self.text or any(
            self.text.casefold() in format_value(value).casefold() for value in (record.reason, *record.params.values())
        )


class LogScan:
    """The matches of `query` among the first `scanned_count` records of one `StudyView.log_key`. Thread-safe."""

    def __init__(self, query: LogQuery) -> None:
        self._query, self.lock = query, threading.Lock()
        self._indices, self._sort_values = array("q"), array("d")
        self._text_ids: dict[str, int] = {}
        self._match_text_ids = array("q")  # For each match, the id of its sort value if that is text, or else -1.
        self.failures = FailureSummary()  # Read it under `lock`.
        self.scanned_count = 0

    def advance(self, view: StudyView) -> None:
        with self.lock:
            deadline = time.thread_time() + MAX_SCAN_SECONDS
            while self.scanned_count < view.log_length and time.thread_time() < deadline:
                indices = range(self.scanned_count, min(self.scanned_count + BATCH_SIZE, view.log_length))
                for index, record in zip(indices, view.read_log(indices), strict=False):
                    if self._query.is_match(record):
                        self._add_match(index, record)
                self.scanned_count = indices.stop

    def _add_match(self, index: int, record: Record) -> None:
        value = self._query.sort_column.get_value(record) if self._query.sort_column else index
        self._indices.append(index)
        self._sort_values.append(value if isinstance(value, int | float) else math.nan)
        text_id = self._text_ids.setdefault(value, len(self._text_ids)) if isinstance(value, str) else -1
        self._match_text_ids.append(text_id)
        if self._query.state == "failed":
            self.failures.add(record)

    def list_indices(self, is_descending: bool) -> list[int] | np.ndarray:
        """Return the matches' indices in the log: numbers first, then text, then empty cells."""
        with self.lock:
            indices, values = np.array(self._indices), np.array(self._sort_values)
            text_ids, ranks = np.array(self._match_text_ids), np.full(len(self._text_ids) + 1, math.nan)
            ranks[[self._text_ids[text] for text in sorted(self._text_ids)]] = range(len(self._text_ids))
        sign = -1 if is_descending else 1
        return indices[np.lexsort((sign * ranks[text_ids], sign * values))]  # NaN sorts last.
