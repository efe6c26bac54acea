"""The values that a store reads and writes, and the database cursor that it needs."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self

MAX_RESERVATION_SECONDS = 3600.0
_RESERVATION_NONCE_BITS = 18


def generate_key() -> int:
    """Return a random non-negative integer that fits a BIGINT."""
    return int.from_bytes(os.urandom(8)) >> 1


def generate_token(reservation_seconds: float) -> int:
    """Return the token of a new version. A negative one holds the end of a reservation, in Unix milliseconds."""
    if not reservation_seconds:
        return generate_key()
    end_time = time.time() + min(reservation_seconds, MAX_RESERVATION_SECONDS)
    return -(int(1_000 * end_time) << _RESERVATION_NONCE_BITS | generate_key() % (1 << _RESERVATION_NONCE_BITS))


class StudyVersion(NamedTuple):
    """Identifies one committed state of one study."""

    study_id: int
    token: int  # Random for each commit, so two writers never produce the same one.
    log_length: int

    @classmethod
    def create(cls) -> Self:
        """Return the version of a new study before its first commit."""
        return cls(generate_key(), 0, 0)

    def is_reserved(self) -> bool:
        """Return whether a writer has asked the others to wait. No commit's correctness depends on this."""
        if self.token >= 0:
            return False
        return 0 < (-self.token >> _RESERVATION_NONCE_BITS) / 1_000 - time.time() <= MAX_RESERVATION_SECONDS


class StoredStudy(NamedTuple):
    version: StudyVersion
    parts: list[bytes]  # The spec, the pages of pending trials in order, then the state.


class LogRow(NamedTuple):
    trial_number: int | None  # None for a result that was added from outside the study.
    record: bytes  # A serialized `loglip.v1.Record`.


class Write(NamedTuple):
    """One atomic change to one study."""

    expected_version: StudyVersion
    state: bytes
    pages: dict[int, bytes | None]  # Pages of pending trials by index. None deletes the page.
    records: list[LogRow]  # Appended to the log.
    replacements: list[LogRow]  # Applied after `records`. Each overwrites its trial's last record, or else is appended.
    is_durable: bool  # Whether the commit must be synced to disk before it returns.
    spec: tuple[str, bytes] | None = None  # The study's name and its new spec frame, after an update.
    reservation_seconds: float = 0.0  # How long the new version is reserved.

    @property
    def is_single_statement(self) -> bool:
        """Whether the write needs no explicit transaction."""
        return not (self.pages or self.records or self.replacements or self.spec)


class Cursor(Protocol):
    """The part of DB-API that a store uses. Statements mark their parameters with `?`."""

    def execute(self, statement: str, parameters: Sequence[Any] = ..., /) -> Any: ...

    def executemany(self, statement: str, parameters: Iterable[Sequence[Any]], /) -> Any: ...
