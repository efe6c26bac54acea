"""The tables of a store, and the migrations from each format to the next.

A new store is created in format 1 and migrated at once, so it has the same tables as an old one. An existing store is
migrated by its first write, never by a read, so the statements that read must work on every format.

A process of an earlier release may still have the store open. Each migration must therefore make that release's
statements fail wherever they would write rows that are incomplete in the new format.
"""

from collections.abc import Callable
from typing import NamedTuple

from google.protobuf.message import DecodeError

from loglip.v1 import service_pb2
from loglip_core.errors import StorageError
from loglip_server.store.types import Cursor

NO_TRIAL = -1  # `loglip_log.trial` of a record that has no trial number.
MIGRATION_BATCH_SIZE = 1_000  # Log records in memory at once.


class Dialect(NamedTuple):
    """The SQL fragments that differ between the databases."""

    name_type: str  # Text that sorts by byte value.
    key_type: str
    bytes_type: str
    clustered: str  # Table option that stores rows in primary key order.
    for_update: str  # Ends a SELECT that locks its rows. Empty if a write transaction excludes all other writers.
    can_drop_default: bool


# A database rewrites a whole row on each update, so the state is in a separate table from the spec (`origin`).
_FORMAT_1_TABLES = (
    "loglip_store (format BIGINT NOT NULL, studies BIGINT NOT NULL)",
    "loglip_studies (name {name_type} PRIMARY KEY, id BIGINT NOT NULL, uid TEXT NOT NULL,"
    " request_id {bytes_type} NOT NULL, origin {bytes_type} NOT NULL)",
    "loglip_states (study {key_type} PRIMARY KEY, stamp BIGINT NOT NULL, logged BIGINT NOT NULL,"
    " state {bytes_type} NOT NULL)",
    "loglip_pending (study BIGINT, page BIGINT, trials {bytes_type} NOT NULL, PRIMARY KEY (study, page)) {clustered}",
    "loglip_log (study BIGINT, line BIGINT, record {bytes_type} NOT NULL, PRIMARY KEY (study, line)) {clustered}",
)


def _add_trial_column(cursor: Cursor, dialect: Dialect) -> None:
    """Format 2: `loglip_log.trial` holds each record's trial number.

    Release 0.1.0 inserts three values into `loglip_log`. SQLite rejects that for a table of four columns, and
    PostgreSQL rejects it once the column has no default.
    """
    cursor.execute(f"ALTER TABLE loglip_log ADD COLUMN trial BIGINT NOT NULL DEFAULT {NO_TRIAL}")
    if dialect.can_drop_default:
        cursor.execute("ALTER TABLE loglip_log ALTER COLUMN trial DROP DEFAULT")
    last_key = -1, -1
    while rows := cursor.execute(
        "SELECT study, line, record FROM loglip_log WHERE (study, line) > (?, ?) ORDER BY study, line LIMIT ?",
        (*last_key, MIGRATION_BATCH_SIZE),
    ).fetchall():
        updates = [(_parse_trial_number(record), study_id, line) for study_id, line, record in rows]
        cursor.executemany("UPDATE loglip_log SET trial = ? WHERE study = ? AND line = ?", updates)
        last_key = rows[-1][:2]


def _parse_trial_number(record: bytes) -> int:
    """Return NO_TRIAL for a corrupt record too, which must not keep the other studies from being migrated."""
    try:
        message = service_pb2.Record.FromString(record)
    except (DecodeError, TypeError):
        return NO_TRIAL
    return message.number if message.HasField("number") and message.number < 2**63 else NO_TRIAL


# The step that converts a store of the previous format to each format version.
MIGRATIONS: dict[int, Callable[[Cursor, Dialect], None]] = {2: _add_trial_column}
FORMAT_VERSION = max(MIGRATIONS)


def create_tables(cursor: Cursor, dialect: Dialect) -> None:
    for table in _FORMAT_1_TABLES:
        cursor.execute(f"CREATE TABLE {table.format(**dialect._asdict())}")
    cursor.execute("INSERT INTO loglip_store VALUES (1, 0)")
    apply_migrations(cursor, dialect, 1)


def read_format_version(cursor: Cursor, lock_clause: str = "") -> int:
    """Return the store's format version. Raise `StorageError` if this release cannot read that format."""
    rows = cursor.execute(f"SELECT format FROM loglip_store {lock_clause}").fetchall()
    version = rows[0][0] if rows else None
    if version not in range(1, FORMAT_VERSION + 1):
        raise StorageError(
            f"the store has format version {version}, and this loglip reads versions 1 to {FORMAT_VERSION}: "
            "it is corrupt, or was written by a newer loglip"
        )
    return int(rows[0][0])


def apply_migrations(cursor: Cursor, dialect: Dialect, from_version: int) -> None:
    """Convert a store from `from_version` to FORMAT_VERSION, inside the caller's transaction."""
    for version in range(from_version + 1, FORMAT_VERSION + 1):
        MIGRATIONS[version](cursor, dialect)
    cursor.execute("UPDATE loglip_store SET format = ?", (FORMAT_VERSION,))
