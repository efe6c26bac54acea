"""The connections to a writable database file, which are used only while the files on disk are the ones they opened.

SQLite goes on committing to a file that was deleted, renamed or overwritten. Each use therefore compares the files'
status with the last one, and `refresh` handles a difference:

| Change                     | Action                                                    | Later calls                |
|----------------------------|-----------------------------------------------------------|----------------------------|
| `-shm` deleted             | Reconnect; SQLite rebuilds it from the WAL                | Succeed                    |
| `-wal` deleted             | Checkpoint through the open descriptors, then reconnect   | Succeed                    |
| File deleted or renamed    | Checkpoint, so that a renamed file is complete            | Fail until it is put back  |
| File or `-wal` overwritten | Disconnect without a checkpoint, which would corrupt it   | Fail                       |
"""

import contextlib
import sqlite3
from pathlib import Path

from loglip_core.errors import StorageError, Unavailable
from loglip_server.store.sqlite import wal
from loglip_server.store.sqlite.files import FileSetStatus, open_connection, read_file_id, read_file_status, read_pragma
from loglip_server.store.sqlite.generation import HeaderReader, is_wal_applicable


class WritableDatabase:
    """Not thread-safe: `is_current` needs either of the store's locks, and the other methods need the write lock."""

    reader: sqlite3.Connection
    _writer: sqlite3.Connection

    def __init__(self, path: Path, allows_wal: bool) -> None:
        self._path, self._location, self._allows_wal = path, str(path), allows_wal
        self._header = HeaderReader(path)  # Also keeps the file's inode number from being reused.
        self._database_id = read_file_id(self._location)
        self._status: FileSetStatus | None = None  # None while disconnected.
        self._is_wal = self._is_overwritten = False
        self._wal_size = 0
        self._wal_generation = 0
        self._file_generation: int | None = None
        self._synchronous = ""

    def is_current(self) -> bool:
        """Return whether the connections can be used without `refresh`."""
        previous, min_wal_size = self._status, min(self._wal_size, wal.MAX_WAL_BYTES)
        status = read_file_status(self._location)
        if previous is None or status[:-1] != previous[:-1] or status.wal_size < min_wal_size:
            return False
        self._wal_size = status.wal_size
        return True

    def is_moved(self) -> bool:
        return read_file_id(self._location) != self._database_id

    def refresh(self) -> None:
        """Make the connections usable, or raise. The caller must hold the read lock too."""
        self._handle_file_changes()
        if self._is_overwritten:
            raise StorageError(f"the store {self._path.name} was overwritten while it was open: restart to use it")
        if self._status is None:
            if self.is_moved():
                raise StorageError(
                    f"the store {self._path.name} was deleted, renamed or replaced while it was open: "
                    "put the file back, or restart to use another"
                )
            self._connect()

    def confirm_read(self) -> None:
        """SQLite's locks keep every read consistent."""

    @property
    def needs_wal_mode(self) -> bool:
        return self._allows_wal and not self._is_wal

    def enable_wal_mode(self) -> None:
        """Switch to WAL mode, which reading alone never does. The caller must hold the read lock too."""
        wal.enable_wal(self._writer, self._path)
        self.disconnect()
        self.refresh()

    def prepare_writer(self, is_durable: bool) -> sqlite3.Connection:
        """Return the connection for the next write transaction."""
        if not self._is_wal:
            self._set_synchronous("EXTRA")  # With a rollback journal, an unsynced commit could corrupt the file.
            return self._writer
        # Generation 0 is in every file of format 1, so it identifies none, and is left as soon as possible.
        if self._wal_size > wal.MAX_WAL_BYTES or self._file_generation in (0, self._wal_generation):
            self._set_synchronous("NORMAL")
            wal.run_checkpoint(self._writer, self._path)
            self._wal_generation, self._file_generation = self._header.read_generations(self._writer)
        self._set_synchronous("FULL" if is_durable else "NORMAL")
        return self._writer

    def _set_synchronous(self, level: str) -> None:
        if level != self._synchronous:
            self._synchronous = ""
            self._writer.execute(f"PRAGMA synchronous = {level}")
            self._synchronous = level

    def _connect(self) -> None:
        if read_file_status(self._location).wal_size:
            with contextlib.closing(open_connection(self._path, "mode=ro")) as connection:
                self._header.check_wal(connection)
        if self._allows_wal:
            wal.exclude_stale_connections(self._path)
        else:
            wal.disable_wal(self._path)
        with contextlib.ExitStack() as on_error:
            self._writer, self._synchronous = open_connection(self._path), ""
            on_error.callback(self._writer.close)
            self._writer.execute(f"PRAGMA journal_size_limit = {wal.MAX_WAL_BYTES}")
            self._writer.execute("PRAGMA wal_autocheckpoint = 0")
            self._writer.execute("PRAGMA fullfsync = ON")  # On macOS, a plain fsync stops at the drive's cache.
            self._wal_generation, self._file_generation = self._header.read_generations(self._writer)
            self._is_wal = read_pragma(self._writer, "journal_mode") == "wal"
            # Rolling back the journal of a killed process needs write access.
            self.reader = open_connection(self._path, "mode=ro" if self._is_wal else "mode=rw")
            on_error.callback(self.reader.close)
            read_pragma(self.reader, "user_version")  # In WAL mode, this takes a shared lock until it is closed.
            status = read_file_status(self._location)
            if status.database_id != self._database_id:
                raise Unavailable(f"the store {self._path.name} was replaced while it was being opened")
            on_error.pop_all()
        self._status, self._wal_size = status, status.wal_size

    def _handle_file_changes(self) -> None:
        """Accept the files' current status, or else disconnect in a way that loses no commit."""
        if (previous := self._status) is None:
            return
        status = read_file_status(self._location)
        is_moved = status.database_id != self._database_id
        if not self._is_wal:
            if is_moved or status.wal_id:  # Another process may have switched to WAL mode.
                self._close_connections(allow_checkpoint=True)
            else:
                self._status = status
        elif status.shm_id != previous.shm_id and status.wal_id == previous.wal_id and not is_moved:
            self._close_connections(allow_checkpoint=False)  # Others may have written through a new `-shm` file.
        elif not self._verify_generations(status, previous):
            self._is_overwritten = True
            self._close_connections(allow_checkpoint=False)
        elif is_moved:
            self._complete_moved_file(status, previous)
        elif status.wal_id != previous.wal_id:
            wal.drain_wal(self._writer, "TRUNCATE")
            self._close_connections(allow_checkpoint=False)
        else:
            self._status, self._wal_size = status, status.wal_size

    def _verify_generations(self, status: FileSetStatus, previous: FileSetStatus) -> bool:
        """Return whether the open file and WAL have changed only by commits and checkpoints."""
        last_wal, last_file = self._wal_generation, self._file_generation
        is_wal_truncated = status.wal_id == previous.wal_id and status.wal_size < min(self._wal_size, wal.MAX_WAL_BYTES)
        if is_wal_truncated and last_wal != last_file == self._header.read_file_generation():
            return False
        wal_generation, file_generation = self._header.read_generations(self._writer)
        has_file_reverted = wal_generation == last_file != file_generation
        if has_file_reverted or not is_wal_applicable(wal_generation, file_generation):
            return False
        self._wal_generation, self._file_generation = wal_generation, file_generation
        return True

    def _complete_moved_file(self, status: FileSetStatus, previous: FileSetStatus) -> None:
        """Checkpoint the WAL into the file that was moved, if no other connection has that open, and disconnect."""
        is_wal_foreign = False  # Whether the WAL would corrupt a file that is now at the path.
        if status.database_id and (status.wal_id, status.shm_id) == (previous.wal_id, previous.shm_id):
            with contextlib.closing(HeaderReader(self._path)) as header:
                is_wal_foreign = not is_wal_applicable(self._wal_generation, header.read_file_generation())
        self._status = None
        self.reader.close()
        with contextlib.closing(self._writer):  # SQLite itself never checkpoints a moved file.
            if wal.try_lock_file(self._writer):
                # The WAL is otherwise kept: a move to another file system copies the file and deletes the original.
                wal.drain_wal(self._writer, "TRUNCATE" if is_wal_foreign else "FULL")

    def _close_connections(self, allow_checkpoint: bool) -> None:
        """The last connection to close checkpoints and deletes the WAL, unless it is read-only."""
        self._status = None
        for connection in (self.reader, self._writer) if allow_checkpoint else (self._writer, self.reader):
            connection.close()

    def disconnect(self) -> None:
        """Close the connections until the next `refresh`. The caller must hold the read lock too."""
        is_verified = False
        with contextlib.suppress(sqlite3.Error, OSError, Unavailable):
            self._handle_file_changes()
            is_verified = True
        if self._status is not None:
            self._close_connections(allow_checkpoint=is_verified)

    def close(self) -> None:
        self.disconnect()
        self._header.close()
