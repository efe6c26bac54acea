"""The `Store` base class: the SQL statements that SQLite and PostgreSQL share. It treats a study as opaque bytes."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import ClassVar

from loglip_core import checks, limits
from loglip_server.store import log_table, schema
from loglip_server.store.types import Cursor, StoredStudy, StudyVersion, Write, generate_token


class Store(ABC):
    """Thread-safe. Methods raise `Unavailable` if a retry may succeed, and otherwise `StorageError`."""

    location: str
    label: str  # `location` without its password, for logs.
    _DIALECT: ClassVar[schema.Dialect]
    _is_migrated = False

    @abstractmethod
    def _begin_read(self) -> AbstractContextManager[Cursor]:
        """Provide a cursor on which each statement sees one committed state."""

    @abstractmethod
    def _begin_write(self) -> AbstractContextManager[Cursor]:
        """Provide a cursor in a transaction, which is committed and synced when the block ends."""

    @abstractmethod
    def _commit(self, write: Write) -> StudyVersion | None:
        """Run `_apply_write` in a transaction."""

    @abstractmethod
    def _acquire_server_lock(self) -> None:
        """Become the store's only server, if the database allows only one."""

    @abstractmethod
    def _check_no_server(self) -> None:
        """Raise `StorageError` if the store is known to be in use by a server."""

    @abstractmethod
    def close(self) -> None: ...

    def check_health(self) -> None:
        """Raise unless the store can be read."""
        with self._begin_read() as cursor:
            self._is_migrated = schema.read_format_version(cursor) == schema.FORMAT_VERSION

    @abstractmethod
    def sync_commits(self, max_age: float) -> None:
        """Sync the commits that were not durable, if the oldest was made at least `max_age` seconds ago."""

    def prepare_to_serve(self) -> None:
        """Migrate the store, then exclude other servers. A served store in an old format thus has an old server."""
        self._migrate()
        self._acquire_server_lock()

    def _migrate(self) -> None:
        """Convert the store to the current format in one transaction, unless another process has done so."""
        if self._is_migrated:
            return
        with self._begin_write() as cursor:
            version = schema.read_format_version(cursor, self._DIALECT.for_update)
            if version < schema.FORMAT_VERSION:
                self._check_no_server()
                schema.apply_migrations(cursor, self._DIALECT, version)
        self._is_migrated = True

    def insert_study(self, name: str, uid: str, request_id: str, spec: bytes, write: Write) -> bool:
        """Add a study. Return False if `name` is taken, unless by an earlier attempt with the same `request_id`."""
        self._migrate()
        with self._begin_write() as cursor:
            study_count = self._lock_study_count(cursor)
            existing = cursor.execute("SELECT uid, request_id FROM loglip_studies WHERE name = ?", (name,)).fetchone()
            if existing:
                return bool(request_id) and existing == (uid, request_id.encode())
            checks.check_limit("the number of studies", study_count + 1, limits.STUDIES)
            row = name, write.expected_version.study_id, uid, request_id.encode(), spec
            cursor.execute("UPDATE loglip_store SET studies = studies + 1")
            cursor.execute("INSERT INTO loglip_studies VALUES (?, ?, ?, ?, ?)", row)
            cursor.execute("INSERT INTO loglip_states VALUES (?, ?, ?, ?)", (*write.expected_version, b""))
            return self._apply_write(cursor, write) is not None

    def delete_study(self, name: str, uid: str) -> bool:
        """Delete the study `name`, if `uid` is its uid or is empty. Return whether a study was deleted."""
        self._migrate()
        with self._begin_write() as cursor:
            self._lock_study_count(cursor)
            row = cursor.execute("SELECT id, uid FROM loglip_studies WHERE name = ?", (name,)).fetchone()
            if row is None or uid not in ("", row[1]):
                return False
            cursor.execute("UPDATE loglip_store SET studies = studies - 1")
            for table in ("loglip_states", "loglip_pending", "loglip_log"):  # The lock order of every writer.
                cursor.execute(f"DELETE FROM {table} WHERE study = ?", row[:1])
            cursor.execute("DELETE FROM loglip_studies WHERE name = ?", (name,))
            return True

    def _lock_study_count(self, cursor: Cursor) -> int:
        """Return the number of studies. The row lock serializes insertions and deletions."""
        return int(cursor.execute(f"SELECT studies FROM loglip_store {self._DIALECT.for_update}").fetchone()[0])

    def list_names(self, after_name: str, max_count: int) -> list[str]:
        with self._begin_read() as cursor:
            statement = "SELECT name FROM loglip_studies WHERE name > ? ORDER BY name LIMIT ?"
            return [name for (name,) in cursor.execute(statement, (after_name, max_count))]

    def read_records(self, study_id: int, start: int, stop: int) -> list[bytes]:
        statement = "SELECT record FROM loglip_log WHERE study = ? AND line >= ? AND line < ? ORDER BY line"
        with self._begin_read() as cursor:
            return [record for (record,) in cursor.execute(statement, (study_id, start, stop))]

    def read_records_at(self, study_id: int, indices: Sequence[int]) -> list[bytes]:
        """Return the records at `indices`, in that order, skipping those that the log lacks."""
        statement = f"SELECT line, record FROM loglip_log WHERE study = ? AND line IN ({', '.join('?' * len(indices))})"
        with self._begin_read() as cursor:
            records = dict(cursor.execute(statement, (study_id, *indices)).fetchall()) if indices else {}
        return [records[index] for index in indices if index in records]

    def load_version(self, name: str, uid: str) -> StudyVersion | None:
        with self._begin_read() as cursor:
            rows = cursor.execute(
                "SELECT id, stamp, logged FROM loglip_studies JOIN loglip_states ON study = id"
                " WHERE name = ? AND uid = ?",
                (name, uid),
            ).fetchall()
        return StudyVersion(*rows[0]) if rows else None

    def load_study(self, name: str) -> StoredStudy | None:
        with self._begin_read() as cursor:
            return self._select_study(cursor, name)

    def _select_study(self, cursor: Cursor, name: str) -> StoredStudy | None:
        # One statement, so that the state and the pages come from one snapshot.
        rows = cursor.execute(
            "SELECT -1, id, stamp, logged, origin, state FROM loglip_studies LEFT JOIN loglip_states ON study = id"
            " WHERE name = ? UNION ALL SELECT page, NULL, NULL, NULL, NULL, trials FROM loglip_pending"
            " WHERE study = (SELECT id FROM loglip_studies WHERE name = ?) ORDER BY 1",
            (name, name),
        ).fetchall()
        if not rows:
            return None
        (_, study_id, token, log_length, spec, state), *pages = rows
        return StoredStudy(StudyVersion(study_id, token, log_length), [spec, *(page[-1] for page in pages), state])

    def is_current(self, version: StudyVersion) -> bool:
        with self._begin_read() as cursor:
            rows = cursor.execute("SELECT stamp FROM loglip_states WHERE study = ?", (version.study_id,)).fetchall()
            return bool(rows == [(version.token,)])

    def commit(self, write: Write) -> StudyVersion | None:
        """Return the study's new version, or None, with nothing written, if it is not at `write.expected_version`."""
        self._migrate()
        return self._commit(write)

    @contextlib.contextmanager
    def lock_study(self, name: str) -> Iterator[tuple[StoredStudy | None, Callable[[Write], StudyVersion | None]]]:
        """Lock a study, and provide it with a function that writes it. The write is committed when the block ends."""
        self._migrate()
        with self._begin_write() as cursor:
            rows = cursor.execute(
                "SELECT study FROM loglip_states WHERE study = (SELECT id FROM loglip_studies WHERE name = ?)"
                f" {self._DIALECT.for_update}",
                (name,),
            ).fetchall()
            yield self._select_study(cursor, name) if rows else None, lambda write: self._apply_write(cursor, write)

    def _apply_write(self, cursor: Cursor, write: Write) -> StudyVersion | None:
        study_id, expected_token, first_line = write.expected_version
        token, log_length = generate_token(write.reservation_seconds), first_line + len(write.records)
        if not cursor.execute(
            "UPDATE loglip_states SET stamp = ?, logged = ?, state = ? WHERE study = ? AND stamp = ?",
            (token, log_length, write.state, study_id, expected_token),
        ).rowcount:
            return None
        for page_index, trials in write.pages.items():
            if trials is None:
                cursor.execute("DELETE FROM loglip_pending WHERE study = ? AND page = ?", (study_id, page_index))
            else:
                cursor.execute(
                    "INSERT INTO loglip_pending VALUES (?, ?, ?)"
                    " ON CONFLICT (study, page) DO UPDATE SET trials = excluded.trials",
                    (study_id, page_index, trials),
                )
        if write.records:
            log_table.append_records(cursor, study_id, first_line, write.records)
        if write.replacements:
            log_length = log_table.replace_records(cursor, study_id, log_length, write.replacements)
            cursor.execute("UPDATE loglip_states SET logged = ? WHERE study = ?", (log_length, study_id))
        if write.spec:
            name, spec = write.spec
            cursor.execute("UPDATE loglip_studies SET origin = ? WHERE name = ?", (spec, name))
        return StudyVersion(study_id, token, log_length)
