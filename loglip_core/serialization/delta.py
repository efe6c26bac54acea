"""Incremental serialization for a store: a commit writes only the frames and log records that changed.

A stored study consists of the spec frame, which only an update changes; one frame for each page of pending trials;
and the state frame, which includes the newest page, so that most commits write a single row.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple, Self

from loglip_core.engine import StudyEngine
from loglip_core.serialization.checkpoint import decode_engine, encode_spec, encode_state, serialize_message
from loglip_core.serialization.migrations import decode_checkpoint
from loglip_core.serialization.pending_trials import encode_pending_trials
from loglip_core.spec import Spec
from loglip_core.trial import Record
from loglip_core.trial_tracker import PendingTrial
from loglip_core.v1 import checkpoint_pb2

# Trial numbers per page. Stored pages are keyed by `number // PAGE_SIZE`, so the value is part of the format.
PAGE_SIZE = 64


class StudyDelta(NamedTuple):
    """The content of one commit."""

    state: bytes
    pages: dict[int, bytes | None]  # By page index. None deletes the page.
    records: list[Record]  # To append to the log.
    replacements: list[Record]  # Each replaces the logged record with the same trial number.
    is_durable: bool  # True if it changes more than leases, and so must be synced to disk.
    spec: bytes | None = None  # The new spec frame, after an update.


class StoredEngine(StudyEngine):
    """An engine that tracks its changes since the last commit."""

    def __init__(self, spec: Spec, uid: str | None = None) -> None:
        super().__init__(spec, uid)
        self._replacements: list[Record] = []
        self._stored_values: tuple[object, ...] = ()
        self._newest_page_index = self._stored_revision = 0  # As of the last commit.

    @classmethod
    def from_frames(cls, frames: Iterable[bytes]) -> Self:
        """Open a stored study from its spec frame, its pages in order and its state frame. Leases are kept."""
        engine = decode_engine(cls, decode_checkpoint(frames))
        engine._take_modified_pages()
        engine._stored_values, engine._stored_revision = engine._get_durable_values(), engine.revision
        return engine

    def serialize_spec(self) -> bytes:
        return serialize_message(encode_spec(self))

    def take_delta(self) -> StudyDelta | None:
        """Return the changes since the last call or since `from_frames`. A new engine returns its whole state."""
        page_indexes, values = self._take_modified_pages(), self._get_durable_values()
        is_updated = self.revision != self._stored_revision
        is_durable = values != self._stored_values or is_updated or bool(self._replacements)
        if not page_indexes and not is_durable:
            return None
        pages = {index: self._serialize_page(index) for index in page_indexes if index != self._newest_page_index}
        state = encode_state(self, self._get_page(self._newest_page_index))
        state.clock_offset = self.clock_offset
        if self.recent_extensions:
            state.recent_extensions.extend(self.recent_extensions)
        spec = self.serialize_spec() if is_updated else None
        delta = StudyDelta(serialize_message(state), pages, self.log, self._replacements, is_durable, spec)
        self.log, self._replacements, self._stored_values, self._stored_revision = [], [], values, self.revision
        return delta

    def replace_record(self, record: Record) -> None:
        self.log_revision += 1
        self._replacements.append(record)

    def _collect_records(self, records: Iterable[Record] | None) -> Iterable[Record]:
        """`records` is the log as of the last commit. Add the changes since then."""
        return itertools.chain(records or (), self.log, self._replacements)

    def _get_durable_values(self) -> tuple[object, ...]:
        """Return values of which at least one changes with every new result, import or extension."""
        tracker = self.tracker
        return tracker.completed_count, tracker.spent_count, tracker.budget, self.added_count, self.import_keys[-1:]

    def _take_modified_pages(self) -> set[int]:
        """Return the indexes of the pages that changed since the last call. The first call returns every page."""
        tracker = self.tracker
        numbers = tracker.tracked if tracker.modified_numbers is None else tracker.modified_numbers
        indexes, previous_index = {number // PAGE_SIZE for number in numbers}, self._newest_page_index
        tracker.modified_numbers, self._newest_page_index = set(), max(tracker.issued_count - 1, 0) // PAGE_SIZE
        if indexes:  # The previous newest page leaves the state frame.
            indexes.add(previous_index)
        return indexes

    def _get_page(self, index: int) -> list[PendingTrial]:
        tracked = self.tracker.tracked
        if len(tracked) < PAGE_SIZE:
            return [trial for number, trial in tracked.items() if number // PAGE_SIZE == index]
        return [*filter(None, map(tracked.get, range(index * PAGE_SIZE, (index + 1) * PAGE_SIZE)))]

    def _serialize_page(self, index: int) -> bytes | None:
        trials = encode_pending_trials(self._get_page(index))
        return None if trials is None else serialize_message(checkpoint_pb2.Checkpoint(pending=trials))
