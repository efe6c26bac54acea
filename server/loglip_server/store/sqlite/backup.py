"""Copies one committed state of a database to a new, self-contained file."""

import contextlib
import sqlite3
import tempfile
from pathlib import Path

from loglip_core import checks
from loglip_server.store.sqlite.files import create_private_file, open_connection
from loglip_server.store.sqlite.generation import start_generation


def write_backup(source: sqlite3.Connection, target: Path) -> None:
    """`target` appears only when it is complete and synced."""
    checks.require(not target.exists(), f"{target} exists, and a backup never overwrites")
    for suffix in ("-wal", "-journal"):
        checks.require(
            not Path(f"{target}{suffix}").exists(),
            f"{target}{suffix} is left from another store, and SQLite would apply it to the backup",
        )
    checks.require(target.parent.is_dir(), f"there is no directory {target.parent}")
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as directory:
        temporary_path = Path(directory, target.name).resolve()
        create_private_file(temporary_path)
        with contextlib.closing(open_connection(temporary_path)) as copy:
            copy.execute("PRAGMA locking_mode = EXCLUSIVE")  # Needs no shared memory, which `target` may lack.
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")  # Readable without creating any file beside it.
            start_generation(copy)  # The source's WAL must not be applicable to the copy.
        temporary_path.rename(target)
