"""Persistent storage of studies, in a SQLite file or a PostgreSQL database."""

import contextlib
from pathlib import Path

from loglip_core import checks
from loglip_core.errors import LoglipError
from loglip_server.store.base import Store
from loglip_server.store.sqlite import SqliteStore
from loglip_server.store.types import LogRow, StoredStudy, StudyVersion, Write

__all__ = ["LogRow", "Store", "StoredStudy", "StudyVersion", "Write", "back_up_store", "connect"]


def connect(location: str, *, create: bool = True, is_reopening: bool = False) -> Store:
    """Open the store at `location`, a path or a URL. If there is none, create it or raise `NotFound`.

    With `is_reopening`, the location is known to be valid, so an unreachable database fails the first call instead.
    """
    if _is_file_location(location):
        return SqliteStore(location, create)
    try:
        from loglip_server.store.postgres import PostgresStore
    except ImportError as error:
        raise LoglipError(f"PostgreSQL needs loglip's `postgres` extra: {error}") from None
    return PostgresStore(location, create, is_reopening)


def back_up_store(location: str, target: Path) -> None:
    checks.require(
        _is_file_location(location), "back up PostgreSQL with its own pg_dump, which is safe while servers run"
    )
    with contextlib.closing(SqliteStore(location, create=False)) as store:
        store.write_backup(target)


def _is_file_location(location: str) -> bool:
    scheme, is_url, _ = location.partition("://")
    if is_url:
        checks.require(
            scheme in ("postgresql", "postgres"), f"a store must be a file or a postgresql:// URL, got {scheme}://"
        )
    return not is_url
