"""Appends and replaces the records of a study's log, in the table `loglip_log`."""

from collections.abc import Collection

from loglip_server.store.schema import NO_TRIAL
from loglip_server.store.types import Cursor, LogRow

SEARCH_WINDOW_LINES = 4_096  # Lines that one statement scans for trial numbers.


def append_records(cursor: Cursor, study_id: int, log_length: int, rows: list[LogRow]) -> None:
    values = [
        (study_id, line, record, NO_TRIAL if trial_number is None else trial_number)
        for line, (trial_number, record) in enumerate(rows, log_length)
    ]
    cursor.executemany("INSERT INTO loglip_log VALUES (?, ?, ?, ?)", values)


def replace_records(cursor: Cursor, study_id: int, log_length: int, rows: list[LogRow]) -> int:
    """Overwrite the last record of each row's trial, and return the new length of the log.

    A row is appended if its trial has no record, as in a study that was restored from a checkpoint.
    """
    records = dict(rows)
    lines = _find_last_lines(cursor, study_id, log_length, {number for number in records if number is not None})
    updates = [(records.pop(trial_number), study_id, line) for trial_number, line in lines.items()]
    cursor.executemany("UPDATE loglip_log SET record = ? WHERE study = ? AND line = ?", updates)
    append_records(cursor, study_id, log_length, [LogRow(*item) for item in records.items()])
    return log_length + len(records)


def _find_last_lines(cursor: Cursor, study_id: int, log_length: int, trial_numbers: Collection[int]) -> dict[int, int]:
    """Return the last line of each of `trial_numbers` that is in the log.

    An index on `trial` would add a page write to every logged commit. Replacements are rare and mostly of recent
    records, so this scans backwards from the end instead, once for all of `trial_numbers`.
    """
    lines: dict[int, int] = {}
    number_range = min(trial_numbers), max(trial_numbers)
    for end in range(log_length, 0, -SEARCH_WINDOW_LINES):
        rows = cursor.execute(
            "SELECT trial, line FROM loglip_log WHERE study = ? AND line >= ? AND line < ? AND trial BETWEEN ? AND ?"
            " ORDER BY line DESC",
            (study_id, end - SEARCH_WINDOW_LINES, end, *number_range),
        )
        for trial_number, line in rows:
            if trial_number in trial_numbers:
                lines.setdefault(trial_number, line)
        if len(lines) == len(trial_numbers):
            break
    return lines
