"""`SqliteStore`: transactions, group commit and the server lock, on the connections to one SQLite file."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from loglip_core.errors import LoglipError, NotFound, StorageError, Unavailable
from loglip_server.group_commit import GroupCommitter
from loglip_server.store import schema
from loglip_server.store.base import Store
from loglip_server.store.sqlite import forking
from loglip_server.store.sqlite.files import (
    APPLICATION_ID,
    create_private_file,
    is_busy_error,
    open_connection,
    read_pragma,
)
from loglip_server.store.sqlite.mounts import MountKind, classify_mount
from loglip_server.store.sqlite.read_only import ReadOnlyDatabase
from loglip_server.store.sqlite.writable import WritableDatabase
from loglip_server.store.types import Cursor, StudyVersion, Write


def _open_database(path: Path) -> ReadOnlyDatabase | WritableDatabase:
    """Create `path` if it does not exist."""
    mount_kind, mount_description = classify_mount(path)
    if mount_kind is MountKind.NETWORK_WITHOUT_LOCKS:
        write_error = (
            f"{mount_description} does not share file locks between hosts, so writing {path.name} could corrupt it: "
            "put the store on a local disk with --store, and reach it from other hosts through `loglip serve`"
        )
        if not path.exists():
            raise StorageError(write_error)
        return ReadOnlyDatabase(path, write_error)
    create_private_file(path)
    for required in (path, path.parent):
        if not os.access(required, os.W_OK, effective_ids=os.access in os.supports_effective_ids):
            return ReadOnlyDatabase(path, f"the store cannot be changed, because {required} is read-only")
    return WritableDatabase(path, allows_wal=mount_kind is MountKind.LOCAL)


class SqliteStore(Store):
    _DIALECT = schema.Dialect("TEXT", "INTEGER", "BLOB", "WITHOUT ROWID", "", can_drop_default=False)

    def __init__(self, location: str, create: bool) -> None:
        self._path = Path(location).expanduser().resolve()
        self._lock_path = Path(f"{self._path}-lock")
        self.location = self.label = str(self._path)
        # Acquired in this order. Reentrant, since the garbage collector may close a store in a thread that holds them.
        self._write_lock, self._read_lock = threading.RLock(), threading.RLock()
        self._committer: GroupCommitter[Write, StudyVersion | None] = GroupCommitter()
        self._resources = contextlib.ExitStack()
        self._is_closed = self._is_disconnecting = False
        self._unsynced_since: float | None = None  # The monotonic time of the oldest commit that is not synced.
        if not create and not self._path.exists():
            raise NotFound(f"there is no store at {self._path}")
        try:
            self._database = self._resources.enter_context(contextlib.closing(_open_database(self._path)))
            forking.register_store(self)
            self._create_tables_if_empty()
            self.check_health()
        except (OSError, sqlite3.Error, LoglipError) as error:
            self.close()
            cause = error.__context__ if isinstance(error.__context__, sqlite3.Error | OSError) else error
            raise StorageError(f"cannot open the store {self._path}: {getattr(cause, 'strerror', cause)}") from None

    def _create_tables_if_empty(self) -> None:
        with self._begin_read() as cursor:
            if self._has_tables(cursor):
                return
        with self._begin_write() as connection:
            if not self._has_tables(connection):
                connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                schema.create_tables(connection, self._DIALECT)

    def _has_tables(self, cursor: Cursor) -> bool:
        statement = "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        [(application_id, table_count)] = cursor.execute(statement).fetchall()
        if table_count and application_id != APPLICATION_ID:
            raise StorageError("it is another program's database")
        return bool(table_count)

    def _check_no_server(self) -> None:
        if self._lock_path.exists():
            with contextlib.closing(open_connection(self._lock_path, timeout=0)) as connection:
                try:
                    read_pragma(connection, "schema_version")
                except sqlite3.Error as error:
                    if is_busy_error(error):
                        message = f"a server of an earlier loglip is using {self._path}: stop it first"
                        raise StorageError(message) from None
                    raise

    def _acquire_server_lock(self) -> None:
        # A killed server may have committed a result without syncing it. The retry then gets "not pending".
        self._sync_file()
        # The operating system releases the lock when the process ends.
        create_private_file(self._lock_path)
        try:
            connection = self._resources.enter_context(contextlib.closing(open_connection(self._lock_path, timeout=0)))
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            if is_busy_error(error):
                raise StorageError(f"another server is using {self._path}; replicas need PostgreSQL") from None
            raise self._translate_error(error) from None

    def sync_commits(self, max_age: float) -> None:
        if (since := self._unsynced_since) is not None and time.monotonic() - since >= max_age:
            self._sync_file()

    def _sync_file(self) -> None:
        """Rewrite the header unchanged, in a durable transaction, which syncs all earlier commits too."""
        with self._begin_write() as connection:
            connection.execute(f"PRAGMA user_version = {read_pragma(connection, 'user_version')}")
            self._unsynced_since = None

    def _translate_error(self, error: sqlite3.Error | OSError) -> LoglipError:
        error_type = Unavailable if isinstance(error, sqlite3.Error) and is_busy_error(error) else StorageError
        return error_type(f"the store {self._path.name} failed: {error}")

    def _refresh_database(self) -> None:
        """The caller must hold the write lock."""
        if self._is_closed:
            raise StorageError(f"the store {self._path.name} is closed")
        with self._read_lock:
            self._database.refresh()

    @contextlib.contextmanager
    def _begin_read(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._read_lock:
                if self._database.is_current():
                    yield self._database.reader
                    self._database.confirm_read()
                    return
            with self._write_lock, self._read_lock:
                self._refresh_database()
                yield self._database.reader
                self._database.confirm_read()
        except (sqlite3.Error, OSError) as error:
            raise self._translate_error(error) from None

    @contextlib.contextmanager
    def _begin_write(self, is_durable: bool = True, is_single_statement: bool = False) -> Iterator[sqlite3.Connection]:
        database = self._database
        if isinstance(database, ReadOnlyDatabase):
            raise StorageError(database.write_error)
        try:
            with self._write_lock:
                if not database.is_current():
                    self._refresh_database()
                if database.needs_wal_mode:
                    with self._read_lock:
                        database.enable_wal_mode()
                with database.prepare_writer(is_durable) as connection:  # Commits, or rolls back on an error.
                    if not is_single_statement:
                        connection.execute("BEGIN IMMEDIATE")
                    yield connection
                if is_durable and database.is_moved():  # It may have been deleted during the transaction.
                    self._refresh_database()
        except (sqlite3.Error, OSError) as error:
            raise self._translate_error(error) from None

    def _commit(self, write: Write) -> StudyVersion | None:
        """SQLite allows one writer at a time, so the studies that are waiting share a transaction and a sync."""
        return self._committer.submit(write, self._commit_batch)

    def _commit_batch(self, writes: list[Write]) -> list[StudyVersion | None]:
        is_durable = any(write.is_durable for write in writes)
        with self._begin_write(is_durable, len(writes) == 1 and writes[0].is_single_statement) as connection:
            versions = [self._apply_write(connection, write) for write in writes]
            if any(versions):  # A transaction that writes nothing syncs nothing.
                self._unsynced_since = None if is_durable else self._unsynced_since or time.monotonic()
        return versions

    def write_backup(self, target: Path) -> None:
        from loglip_server.store.sqlite import backup  # Imported on use, to keep start-up quick.

        with self._begin_read() as connection:
            backup.write_backup(connection, target)

    @contextlib.contextmanager
    def suspend_connections(self) -> Iterator[None]:
        """Disconnect, and block all other threads until the block ends. The next use reconnects."""
        with self._write_lock, self._read_lock:
            self._is_disconnecting = True
            try:
                self._database.disconnect()
            finally:
                self._is_disconnecting = False
            if self._is_closed:
                self._resources.close()
            yield

    def close(self) -> None:
        with self._write_lock, self._read_lock:
            self._is_closed = True
            if not self._is_disconnecting:  # The garbage collector may call this in the middle of a statement there.
                self._resources.close()
