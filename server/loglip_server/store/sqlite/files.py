"""Opens connections to a database file, and identifies it and its auxiliary files (`-wal`, `-shm`) on disk.

Only SQLite may open the database file or its `-shm` file. Closing any other descriptor of a file would release all of
this process's POSIX locks on it.
"""

import contextlib
import os
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

APPLICATION_ID = int.from_bytes(b"LGLP")
BUSY_TIMEOUT_SECONDS = 30.0  # How long a statement waits for another process's transaction.

FileId: TypeAlias = tuple[int, int]  # Device and inode.


class FileSetStatus(NamedTuple):
    """The `stat` results of a database and its auxiliary files. An id is None if that file does not exist."""

    database_id: FileId | None
    database_size: int
    database_mtime_ns: int
    wal_id: FileId | None
    shm_id: FileId | None
    wal_size: int


def read_file_status(location: str) -> FileSetStatus:
    database, wal, shm = _stat_file(location), _stat_file(location + "-wal"), _stat_file(location + "-shm")
    return FileSetStatus(
        database and (database.st_dev, database.st_ino),
        database.st_size if database else 0,
        database.st_mtime_ns if database else 0,
        wal and (wal.st_dev, wal.st_ino),
        shm and (shm.st_dev, shm.st_ino),
        wal.st_size if wal else 0,
    )


def read_file_id(location: str) -> FileId | None:
    status = _stat_file(location)
    return status and (status.st_dev, status.st_ino)


def _stat_file(location: str) -> os.stat_result | None:
    try:
        return os.stat(location)  # noqa: PTH116 (`Path` is too slow for every call)
    except (FileNotFoundError, NotADirectoryError):
        return None


def create_private_file(path: Path) -> None:
    """Create an empty file with mode 0600, unless it exists. SQLite gives its auxiliary files the same mode."""
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def open_connection(path: Path, uri_query: str = "mode=rw", timeout: float | None = None) -> sqlite3.Connection:
    """Connect to an existing file, in autocommit mode."""
    return sqlite3.connect(
        f"{path.as_uri()}?{uri_query}",
        timeout=BUSY_TIMEOUT_SECONDS if timeout is None else timeout,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )


def read_pragma(connection: sqlite3.Connection, name: str) -> Any:
    return connection.execute(f"PRAGMA {name}").fetchall()[0][0]


def is_busy_error(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
