"""The connection to a database file that this process must not change, such as a backup in a read-only directory."""

import contextlib
import os
import sqlite3
from pathlib import Path

from loglip_core.errors import Unavailable
from loglip_server.store.sqlite.files import FileSetStatus, open_connection, read_file_status
from loglip_server.store.sqlite.generation import HeaderReader

_VFS_WITHOUT_LOCKS = "win32-none" if os.name == "nt" else "unix-none"


class ReadOnlyDatabase:
    """SQLite can lock a WAL database only if it can create the `-shm` file, or another process has created it.

    Otherwise the connection takes no locks, and is valid only while the files' status stays the same.
    """

    reader: sqlite3.Connection

    def __init__(self, path: Path, write_error: str) -> None:
        self._path, self.write_error = path, write_error
        self._status: FileSetStatus | None = None  # None while disconnected.
        self._uses_locks = False

    def is_current(self) -> bool:
        return read_file_status(str(self._path)) == self._status

    def refresh(self) -> None:
        self.disconnect()
        status = read_file_status(str(self._path))
        self._uses_locks = bool(status.wal_id and status.shm_id) or Path(f"{self._path}-journal").exists()
        if self._uses_locks:
            self.reader = open_connection(self._path, "mode=ro")
        elif status.wal_size:
            self.reader = open_connection(self._path, f"mode=ro&vfs={_VFS_WITHOUT_LOCKS}")
            self.reader.execute("PRAGMA locking_mode = EXCLUSIVE")  # Keeps the WAL index in memory, not in `-shm`.
        else:
            self.reader = open_connection(self._path, "mode=ro&immutable=1")
        with contextlib.ExitStack() as on_error, contextlib.closing(HeaderReader(self._path)) as header:
            on_error.callback(self.reader.close)
            header.check_wal(self.reader)
            on_error.pop_all()
        self._status = status

    def confirm_read(self) -> None:
        if not (self._uses_locks or self.is_current()):
            raise Unavailable(f"the store {self._path.name} changed while it was being read")

    def disconnect(self) -> None:
        if self._status is not None:
            self._status = None
            self.reader.close()

    def close(self) -> None:
        self.disconnect()
