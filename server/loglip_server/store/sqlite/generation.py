"""Ties a write-ahead log (WAL) to its database file, which SQLite does not: it applies any WAL that has the right name.

The header field `user_version` holds a generation: a random id in its low 16 bits, and the id of the preceding
generation above them. The first commit after each complete checkpoint starts a new generation. The generation in the
file itself is therefore the WAL's or the preceding one. Any other value means that the file was overwritten, as by a
backup, and that applying the WAL would corrupt it. Stores of format 1 have generation 0.
"""

import contextlib
import secrets
import sqlite3
from pathlib import Path

from loglip_core.errors import StorageError
from loglip_server.store.sqlite.files import open_connection, read_pragma

_ID_BITS = 16
_MAX_ID = 2**15 - 1  # `user_version` is a signed 32-bit integer.
_ID_MASK = 2**_ID_BITS - 1


def start_generation(connection: sqlite3.Connection, previous: int = 0) -> None:
    """Write a generation that follows `previous`, with a different id."""
    previous_id = previous & _MAX_ID
    new_id = (previous_id + secrets.randbelow(_MAX_ID - 1)) % _MAX_ID + 1
    connection.execute(f"PRAGMA user_version = {previous_id << _ID_BITS | new_id}")


def is_wal_applicable(wal_generation: int, file_generation: int | None) -> bool:
    if file_generation is None:
        return False
    return wal_generation == file_generation or (
        wal_generation != 0 and wal_generation >> _ID_BITS == file_generation & _ID_MASK
    )


class HeaderReader:
    """Reads the generation in a database file itself, ignoring the WAL. It takes no lock, and follows a rename."""

    def __init__(self, path: Path) -> None:
        self._path, self._had_no_store = path, False
        self._connection = self._open_file()

    def _open_file(self) -> sqlite3.Connection:
        connection = open_connection(self._path, "mode=ro&immutable=1")
        # Otherwise SQLite rejects a file that is shorter than its header says, as it is during a checkpoint.
        connection.execute("PRAGMA writable_schema = ON")
        return connection

    def read_file_generation(self) -> int | None:
        """Return None if the file is not a database."""
        if self._had_no_store:  # It may have been empty, and an immutable connection never rereads the size.
            with contextlib.closing(self._connection):
                self._connection = self._open_file()
        try:
            self._connection.execute("PRAGMA shrink_memory")  # Drops the cached header.
            self._had_no_store = not read_pragma(self._connection, "application_id")
            return int(read_pragma(self._connection, "user_version"))
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
            return None

    def read_generations(self, connection: sqlite3.Connection) -> tuple[int, int | None]:
        """Return the generation that `connection` reads through the WAL, and the file's."""
        connection.execute("BEGIN")  # No checkpoint goes past an open read transaction.
        try:
            return read_pragma(connection, "user_version"), self.read_file_generation()
        finally:
            connection.rollback()

    def check_wal(self, connection: sqlite3.Connection) -> None:
        """Raise `StorageError` if the WAL that `connection` reads belongs to another database."""
        path = self._path
        if not is_wal_applicable(*self.read_generations(connection)):
            raise StorageError(
                f"{path.name}-wal belongs to the database that {path.name} replaced, and would corrupt it: "
                f"stop every process that uses the store, then move {path.name}-wal out of {path.parent}"
            )

    def close(self) -> None:
        self._connection.close()
