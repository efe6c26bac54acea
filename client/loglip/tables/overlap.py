"""Compares a table's rows with the results that a study already has, when no import key identifies them.

Two equal rows can be one result that was copied, or two replicates with a discrete reward. Rows count as copies only if
each is unique on both sides, and such rows are a substantial fraction of the smaller side.
"""

import datetime
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from loglip.study import Study
from loglip.tables.fingerprints import Fingerprint, compute_fingerprint, list_values
from loglip.tables.log_writer import read_records

_MIN_COPIED_FRACTION = 1 / 3
_SAMPLE_SIZE = 8


class ConflictError(Exception):
    """The table is a changed version of results that the study has. The message describes the change."""

    def __init__(self, message: str, trial_number: int | None = None) -> None:
        super().__init__(message)
        self.trial_number = trial_number  # Of the study's own trial whose result differs, if it is known.


class LoggedResult(NamedTuple):
    fingerprint: Fingerprint
    values: list[float | None]
    number: int | None  # None for an added result.
    start_time: datetime.datetime  # Equal for the results of one `add` call.
    is_exported: bool  # False for a pruned or a discarded trial, whose row a reader skips.


def read_logged_results(study: Study) -> list[LoggedResult]:
    results = []
    for record in read_records(study):
        names = study.spec.outcomes.names
        values = list_values(names, None if record.reward is None else {**record.metrics, names[0]: record.reward})
        start_time = datetime.datetime.fromtimestamp(record.started, datetime.UTC)
        is_exported = not (record.is_pruned or record.is_discarded)
        results.append(
            LoggedResult(compute_fingerprint(record.params, values), values, record.number, start_time, is_exported)
        )
    return results


def find_unique_hashes(fingerprints: Iterable[Fingerprint]) -> set[int]:
    counts = Counter(fingerprint.approximate for fingerprint in fingerprints)
    return {approximate for approximate, count in counts.items() if count == 1}


def sample_hashes(fingerprints: Iterable[Fingerprint]) -> list[int]:
    """Return a pseudo-random sample of the unique rows, by which a study with no log recognizes a changed copy."""
    return sorted(find_unique_hashes(fingerprints))[:_SAMPLE_SIZE]


class NewRows:
    """The rows of a table that are not yet known to be in the study."""

    def __init__(self, fingerprints: list[Fingerprint], indexes: Iterable[int]) -> None:
        self._rows = {index: fingerprints[index] for index in indexes}
        self._unique_hashes = find_unique_hashes(fingerprints) & {row.approximate for row in self._rows.values()}

    def list_indexes(self) -> list[int]:
        return list(self._rows)

    def remove_exported(self, start_times: list[datetime.datetime | None], log: list[LoggedResult]) -> None:
        """Remove the rows that were exported from `log`, which their start time and configuration identify."""
        hashes: defaultdict[tuple[object, int], Counter[int]] = defaultdict(Counter)
        trial_numbers = {}
        for result in log:
            key: tuple[object, int] = result.start_time, result.fingerprint.configuration
            hashes[key][result.fingerprint.exact] += 1
            trial_numbers[key] = None if key in trial_numbers else result.number
        for index, row in list(self._rows.items()):
            if counts := hashes.get(key := (start_times[index], row.configuration)):
                if row.exact not in counts:
                    message = f"it is this study's log, but result {index + 1} has another reward"
                    raise ConflictError(message, trial_numbers[key])
                if counts[row.exact]:
                    counts[row.exact] -= 1
                    del self._rows[index]
        self._unique_hashes &= {row.approximate for row in self._rows.values()}

    def remove_logged(self, groups: Iterable[list[Fingerprint]]) -> None:
        """Remove each group of logged results that the table contains whole. A partial copy is a conflict."""
        remaining = Counter(row.exact for row in self._rows.values())
        distinct_count = len(remaining)
        for group in groups:
            counts = Counter(row.exact for row in group)
            is_equal = len(group) == len(self._rows) and counts == remaining
            if is_equal or self._is_copy(find_unique_hashes(group), min(len(counts), distinct_count)):
                if missing_count := sum(max(count - remaining[exact], 0) for exact, count in counts.items()):
                    raise ConflictError(
                        f"it repeats part of {len(group):,} results that the study has, "
                        f"and changes or omits {missing_count:,} of them"
                    )
                remaining.subtract(counts)
        for index, row in reversed(list(self._rows.items())):
            if remaining[row.exact]:
                remaining[row.exact] -= 1
            else:
                del self._rows[index]

    def check_samples(self, samples: Iterable[Collection[int]]) -> None:
        for sample in samples:
            if self._is_copy(sample, min(len(sample), len(self._rows))):
                raise ConflictError("it repeats part of a file that was added before, with rows changed or inserted")

    def _is_copy(self, unique_hashes: Collection[int], comparable_count: int) -> bool:
        match_count = sum(approximate in self._unique_hashes for approximate in unique_hashes)
        return match_count > 0 and match_count >= _MIN_COPIED_FRACTION * comparable_count
