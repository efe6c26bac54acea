"""Operations on the write-ahead log (WAL) of a database: entering and leaving WAL mode, and checkpoints."""

import contextlib
import random
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

from loglip_core.errors import Unavailable
from loglip_server.store.sqlite import files
from loglip_server.store.sqlite.files import is_busy_error, open_connection, read_file_status, read_pragma
from loglip_server.store.sqlite.generation import start_generation

MAX_WAL_BYTES = 2**22  # A longer WAL is checkpointed, and then truncated to this size.
STALE_CONNECTION_TIMEOUT_SECONDS = 5.0  # Longer than a server takes to notice that its WAL was deleted.

_jitter = random.SystemRandom()  # Leaves the state of the global generator unchanged.


def _retry_while_busy(operation: Callable[[], object], timeout: float, cause: str) -> None:
    """For lock upgrades, on which SQLite returns SQLITE_BUSY at once because waiting could deadlock."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            operation()
            return
        except sqlite3.Error as error:
            if not is_busy_error(error):
                raise
        if time.monotonic() > deadline:
            raise Unavailable(cause)
        time.sleep(_jitter.uniform(0, 0.02))


def _open_exclusive(path: Path) -> contextlib.closing[sqlite3.Connection]:
    """Open a connection that uses no `-shm` file, and cannot read a WAL database while another has it open."""
    connection = open_connection(path, timeout=0)
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return contextlib.closing(connection)


def enable_wal(writer: sqlite3.Connection, path: Path) -> None:
    cause = f"another process holds a lock on {path.name}"
    _retry_while_busy(lambda: read_pragma(writer, "journal_mode = WAL"), files.BUSY_TIMEOUT_SECONDS, cause)


def disable_wal(path: Path) -> None:
    """Switch a store to a rollback journal. Any WAL is checkpointed first."""

    def switch_journal_mode() -> None:
        with _open_exclusive(path) as connection:
            is_store = read_pragma(connection, "application_id") == files.APPLICATION_ID
            if is_store and read_pragma(connection, "journal_mode") == "wal":
                Path(f"{path}-shm").unlink(missing_ok=True)
                read_pragma(connection, "journal_mode = DELETE")

    cause = f"{path.name} is on a network file system, and another process has it locked or open in WAL mode"
    _retry_while_busy(switch_journal_mode, files.BUSY_TIMEOUT_SECONDS, cause)


def exclude_stale_connections(path: Path) -> None:
    """If `path` has no WAL, make sure that a new one will share no state with a process whose files were deleted."""

    def remove_stale_files() -> None:
        status = read_file_status(str(path))
        if status.wal_id is None or not status.database_size:
            with _open_exclusive(path) as connection:
                connection.execute("BEGIN EXCLUSIVE")
                Path(f"{path}-shm").unlink(missing_ok=True)
                if not path.stat().st_size:  # SQLite deletes the WAL of an empty file too, unless that WAL is empty.
                    Path(f"{path}-wal").unlink(missing_ok=True)

    cause = f"{path.name} is locked by another process, or is open there under another name or with a deleted WAL"
    _retry_while_busy(remove_stale_files, STALE_CONNECTION_TIMEOUT_SECONDS, cause)


def run_checkpoint(writer: sqlite3.Connection, path: Path) -> None:
    """Copy the WAL into the file as far as readers allow. If all of it was copied, start a new generation.

    Before version 3.51.3, SQLite can lose commits if one process resets the WAL while another starts a checkpoint
    (https://sqlite.org/wal.html#the_wal_reset_bug). Automatic checkpoints are therefore off, and this one runs while
    `writer` holds the write lock. A connection cannot checkpoint inside its own transaction, hence the second one.
    """
    with contextlib.closing(open_connection(path)) as checkpointer:
        checkpointer.execute("PRAGMA synchronous = FULL")
        checkpointer.execute("PRAGMA fullfsync = ON")
        with writer:
            writer.execute("BEGIN IMMEDIATE")
            generation = read_pragma(writer, "user_version")
            [(is_busy, frame_count, copied_count)] = checkpointer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
    if not is_busy and copied_count == frame_count:
        with writer:  # Only a transaction that begins after the checkpoint resets the WAL.
            writer.execute("BEGIN IMMEDIATE")
            if read_pragma(writer, "user_version") == generation:
                start_generation(writer, generation)


def drain_wal(writer: sqlite3.Connection, mode: str) -> None:
    """Copy the whole WAL into the file, through `writer`'s open descriptors. `mode` is FULL or TRUNCATE."""
    if read_pragma(writer, f"wal_checkpoint({mode})"):
        raise Unavailable("another process is blocking a checkpoint of the store")


def try_lock_file(writer: sqlite3.Connection) -> bool:
    """Lock the database file until `writer` is closed. Return False if another connection has it open."""
    # Of two processes that try at once, the first to time out disconnects, and the other then succeeds.
    writer.execute(f"PRAGMA busy_timeout = {_jitter.randrange(300)}")
    writer.execute("PRAGMA locking_mode = EXCLUSIVE")
    try:
        with writer:
            writer.execute("BEGIN IMMEDIATE")
    except sqlite3.Error as error:
        if is_busy_error(error):
            return False
        raise
    return True
