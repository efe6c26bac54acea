"""A store in one SQLite file."""

from loglip_server.store.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
