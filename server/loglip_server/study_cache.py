"""An LRU cache of study engines, kept consistent with the store by optimistic concurrency control.

Calls on one study run in batches: each call is applied to the engine, the batch is committed, and only then does any
call return. The commit is conditional on the version that the engine was loaded at. If another process wrote first, the
batch runs again on a reloaded engine under the database's lock, so it cannot conflict twice. Any error discards the
engine, so memory is never ahead of the store. An engine can thus be evicted at any time, and replicas need no
coordination.

A call that reads the whole log is too slow to run under the database's lock, which in SQLite stalls every study. It
reserves its study instead, by a commit whose version asks other processes to wait. The reservation expires by itself,
so a killed process blocks nothing for long; if another process has written after that, the call runs again.
"""

import contextlib
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

from google.protobuf.message import DecodeError

from loglip import blas
from loglip.remote import record_codec
from loglip.v1 import service_pb2 as pb
from loglip_core import inputs
from loglip_core.errors import BadCheckpoint, Infeasible, InvalidInput, NotFound, StorageError, Unavailable
from loglip_core.serialization.delta import StoredEngine, StudyDelta
from loglip_core.trial import Record
from loglip_server.group_commit import GroupCommitter
from loglip_server.store import LogRow, Store, StoredStudy, StudyVersion, Write

T = TypeVar("T")
_Call: TypeAlias = tuple[str, Callable[[StoredEngine], Any]]  # The expected uid ("" for any), and the operation.

# Both trade memory against the time to reload a study.
MAX_CACHED_STUDIES = 1_000
MAX_IDLE_SECONDS = 300.0

# The length of a first reservation. A longer one is outlasted less often; a shorter one ends sooner after a kill.
MIN_RESERVATION_SECONDS, RESERVATION_SECONDS_PER_RECORD = 2.0, 1e-4
_RESERVATION_POLL_SECONDS = 0.02
_LOG_PAGE_SIZE = 250  # Records in one read, during which other studies of a SQLite store cannot read.


class CachedStudy:
    """The cache entry of one study name: its engine, if loaded, and the asks that wait for a commit."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._committer: GroupCommitter[_Call, Any] = GroupCommitter()
        self._loaded: tuple[StoredEngine, StudyVersion] | None = None
        self._commit_condition = threading.Condition(threading.Lock())
        self.commit_count = self._waiter_count = 0
        self.last_used_at = 0.0

    def run(self, uid: str, call: Callable[[StoredEngine], T]) -> T:
        """Apply `call` to the engine and commit. `call` may be applied several times; only the last is committed."""
        output: T | Exception = self._committer.submit((uid, call), self._run_batch)
        if isinstance(output, Exception):
            raise output
        return output

    def _run_batch(self, calls: list[_Call]) -> list[Any]:
        loaded, self._loaded = self._loaded, None
        engine, version = loaded or self._load_engine(self._store.load_study(self._name))
        outputs, write = self._apply_calls(calls, engine, version)
        if write is None and loaded and not self._store.is_current(version):  # A read takes no write lock.
            engine, version = self._load_engine(self._store.load_study(self._name))
            outputs, write = self._apply_calls(calls, engine, version)
        new_version = version if write is None else None if version.is_reserved() else self._store.commit(write)
        if new_version is None:
            with self._lock_unreserved_study() as (stored, commit):
                engine, version = self._load_engine(stored)
                outputs, write = self._apply_calls(calls, engine, version)
                new_version = commit(write) if write else version
                assert new_version is not None  # The study is locked.
        self._loaded = engine, new_version
        if write:
            self.notify_waiters(notify_all=engine.tracker.is_finished)
        return outputs

    def run_with_log(self, uid: str, call: Callable[[StoredEngine, Iterator[Record]], T]) -> T:
        """`run` for a call that also takes the study's log, which is read only as far as the call iterates it."""
        with self._committer.get_run_lock():
            self._loaded, reservation_seconds = None, MIN_RESERVATION_SECONDS
            while True:
                start_time = time.monotonic()
                outputs = self._run_reserved(uid, call, reservation_seconds)
                if outputs is not None:
                    break
                reservation_seconds = 2 * max(reservation_seconds, time.monotonic() - start_time)
        output: T | Exception = outputs[0]
        if isinstance(output, Exception):
            raise output
        return output

    def _run_reserved(
        self, uid: str, call: Callable[[StoredEngine, Iterator[Record]], Any], reservation_seconds: float
    ) -> list[Any] | None:
        """Return the outputs of `_apply_calls`, or None if another process has written since the reservation."""
        with self._lock_unreserved_study() as (stored, commit):
            empty_write = Write(stored.version, stored.parts[-1], {}, [], [], is_durable=False)
            reservation_seconds += RESERVATION_SECONDS_PER_RECORD * stored.version.log_length
            version = commit(empty_write._replace(reservation_seconds=reservation_seconds))
        assert version is not None  # The study was locked.
        cancellation = empty_write._replace(expected_version=version)
        try:
            engine, _ = self._load_engine(stored)
            records = self._read_log(version, list(engine.spec.space))
            outputs, write = self._apply_calls([(uid, lambda engine: call(engine, records))], engine, version)
            new_version = self._store.commit(write or cancellation)
        except BaseException:
            with contextlib.suppress(StorageError, Unavailable):  # The reservation then expires.
                self._store.commit(cancellation)
            raise
        if new_version is None:
            return None
        self._loaded = engine, new_version
        self.notify_waiters(notify_all=True)
        return outputs

    @contextlib.contextmanager
    def _lock_unreserved_study(self) -> Iterator[tuple[StoredStudy, Callable[[Write], StudyVersion | None]]]:
        """`Store.lock_study`, after waiting without the lock for any reservation to end."""
        while True:
            with self._store.lock_study(self._name) as (found, commit):
                if not (stored := self._require_study(found)).version.is_reserved():
                    yield stored, commit
                    return
            while stored.version.is_reserved() and self._store.is_current(stored.version):
                time.sleep(_RESERVATION_POLL_SECONDS)

    def _read_log(self, version: StudyVersion, names: list[str]) -> Iterator[Record]:
        for start in range(0, version.log_length, _LOG_PAGE_SIZE):
            stop = min(start + _LOG_PAGE_SIZE, version.log_length)
            for data in self._store.read_records(version.study_id, start, stop):
                try:
                    yield record_codec.decode_record(pb.Record.FromString(data), names)
                except (DecodeError, InvalidInput):
                    raise BadCheckpoint(f"the log of study {self._name!r} is corrupt in the store") from None

    def _require_study(self, stored: StoredStudy | None) -> StoredStudy:
        if stored is None:
            raise NotFound(f"there is no study named {self._name!r}")
        return stored

    def _load_engine(self, stored: StoredStudy | None) -> tuple[StoredEngine, StudyVersion]:
        stored = self._require_study(stored)
        try:
            return StoredEngine.from_frames(stored.parts), stored.version
        except BadCheckpoint as error:
            raise BadCheckpoint(f"study {self._name!r} cannot be read from the store: {error}") from None

    def _apply_calls(
        self, calls: list[_Call], engine: StoredEngine, version: StudyVersion
    ) -> tuple[list[Any], Write | None]:
        """Return each call's return value or exception, and the write to commit if the engine changed."""
        outputs: list[Any] = []
        for uid, call in calls:
            if uid and uid != engine.uid:
                outputs.append(NotFound(f"study {self._name!r} was deleted, and another now has its name"))
                continue
            try:
                with blas.limit_threads(engine.spec):
                    outputs.append(call(engine))
            except (InvalidInput, Infeasible) as error:  # The engine is unchanged, so the other calls remain valid.
                outputs.append(error)
        delta = engine.take_delta()
        return outputs, delta and build_write(self._name, delta, version)

    def wait_for_commit(self, commit_count: int, timeout: float) -> None:
        """Block for up to `timeout` seconds, unless `self.commit_count` differs from `commit_count` or changes."""
        with self._commit_condition:
            self._waiter_count += 1  # Before the comparison, so that a later commit sees it.
            try:
                if self.commit_count == commit_count:
                    self._commit_condition.wait(timeout)
            finally:
                self._waiter_count -= 1

    def notify_waiters(self, notify_all: bool) -> None:
        """Notifying one waiter is usually enough: if it gets a trial, its own commit notifies the next."""
        self.commit_count += 1
        if self._waiter_count:
            with self._commit_condition:
                self._commit_condition.notify(self._waiter_count if notify_all else 1)


def build_write(name: str, delta: StudyDelta, version: StudyVersion) -> Write:
    records, replacements = [*map(_encode_record, delta.records)], [*map(_encode_record, delta.replacements)]
    spec = None if delta.spec is None else (name, delta.spec)
    return Write(version, delta.state, delta.pages, records, replacements, delta.is_durable, spec)


def _encode_record(record: Record) -> LogRow:
    return LogRow(record.number, record_codec.encode_record(record).SerializeToString())


class StudyCache:
    """Maps study names to cache entries, which it creates on demand."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._entries: OrderedDict[str, CachedStudy] = OrderedDict()  # Least recently used first.

    def count_entries(self) -> int:
        return len(self._entries)

    def list_names(self) -> list[str]:
        """Return the names in the cache, most recently used first. Some may have no study."""
        with self._lock:
            return list(reversed(self._entries))

    def __getitem__(self, name: str) -> CachedStudy:
        with self._lock:
            if (study := self._entries.get(name)) is None:
                study = self._entries[name] = CachedStudy(self._store, inputs.validate_study_name(name))
                if len(self._entries) > MAX_CACHED_STUDIES:
                    self._entries.popitem(last=False)
            self._entries.move_to_end(name)
            study.last_used_at = time.monotonic()
            return study

    def evict_idle(self, idle_seconds: float = MAX_IDLE_SECONDS) -> None:
        with self._lock:
            while self._entries and next(iter(self._entries.values())).last_used_at <= time.monotonic() - idle_seconds:
                self._entries.popitem(last=False)

    def notify_all_waiters(self) -> None:
        with self._lock:
            for study in self._entries.values():
                study.notify_waiters(notify_all=True)
