"""A store in PostgreSQL, which any number of servers can share."""

import contextlib
import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ReadOnlySqlTransaction
from psycopg_pool import ConnectionPool

from loglip_core.errors import InvalidInput, LoglipError, NotFound, StorageError, Unavailable
from loglip_server.store import schema
from loglip_server.store.base import Store
from loglip_server.store.types import Cursor, StudyVersion, Write

MAX_CONNECTIONS = 16  # Studies that one server can commit at once. PostgreSQL allows 100 connections by default.
CONNECT_TIMEOUT_SECONDS = 5  # After this, the client may succeed sooner at another replica.
_SCHEMA_LOCK_KEY = int.from_bytes(b"LGLP")
_RETRYABLE_SQLSTATE_CLASSES = ("40", "57")  # Transaction rollback; operator intervention, such as a shutdown.

# The keepalive values detect an unreachable database host within seconds. The URL may override any of these.
_DEFAULT_PARAMETERS = {
    "application_name": "loglip",
    "connect_timeout": CONNECT_TIMEOUT_SECONDS,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 20_000,
}

logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # It logs every attempt; the server logs each outage once.


class _PsycopgCursor:
    """Adapts psycopg, which marks parameters with `%s`, to `Cursor`."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._cursor = connection.cursor(binary=True)

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Any:
        return self._cursor.execute(statement.replace("?", "%s"), parameters)

    def executemany(self, statement: str, parameters: Iterable[Sequence[Any]], /) -> None:
        self._cursor.executemany(statement.replace("?", "%s"), parameters)


def _create_connection_class(connect_errors: deque[str]) -> type[psycopg.Connection[Any]]:
    """Return a class that records failures in `connect_errors`. The pool itself reports only a timeout."""

    class Connection(psycopg.Connection[Any]):
        @classmethod
        def connect(cls, *arguments: Any, **options: Any) -> Self:
            try:
                connection = super().connect(*arguments, **options)
            except psycopg.Error as error:
                connect_errors.append(_get_first_line(error))
                raise
            connect_errors.clear()
            return connection

    return Connection


class PostgresStore(Store):
    """Connects only to a host that accepts writes: a standby may lack a pending trial, and so reject its result.

    The exception is a URL that names one read-only host and is opened with `create=False`. That store can be read.
    """

    _DIALECT = schema.Dialect('TEXT COLLATE "C"', "BIGINT", "BYTEA", "", "FOR UPDATE", can_drop_default=True)

    def __init__(self, url: str, create: bool, is_reopening: bool) -> None:
        parameters: dict[str, Any] = _DEFAULT_PARAMETERS | _parse_url(url)
        parameters |= {"autocommit": True, "client_encoding": "utf8"}
        self.location = url
        self.label = f"PostgreSQL at {parameters.get('host', 'localhost')}/{parameters.get('dbname', '')}"
        writable_parameters = parameters | {"target_session_attrs": "read-write"}
        allows_read_only = not create and not _has_several_hosts(parameters)
        self._is_read_only, is_reachable = False, True
        try:  # Not through the pool, whose timeout would hide the cause of a failure.
            with psycopg.connect(**(parameters if allows_read_only else writable_parameters)) as connection:
                self._is_read_only = _is_read_only(_PsycopgCursor(connection))
                self._create_tables_if_missing(connection, create)
        except psycopg.Error as error:
            if not (is_reopening and isinstance(error, psycopg.OperationalError)):
                raise StorageError(f"cannot open the store, {self.label}: {_get_first_line(error)}") from None
            is_reachable = False
        self._connect_errors: deque[str] = deque(maxlen=1)
        self._pool = ConnectionPool(
            connection_class=_create_connection_class(self._connect_errors),
            kwargs=parameters if self._is_read_only else writable_parameters,
            min_size=1,
            max_size=MAX_CONNECTIONS,
            configure=_configure_session,
            timeout=CONNECT_TIMEOUT_SECONDS,
            reconnect_timeout=1,  # The pool then retries on the next call, instead of backing off for minutes.
            open=True,
        )
        try:
            if is_reachable:
                self.check_health()
        except LoglipError:
            self.close()
            raise

    def _create_tables_if_missing(self, connection: psycopg.Connection[Any], create: bool) -> None:
        cursor = _PsycopgCursor(connection)
        # Replicas may start at the same time. Closing the connection releases the lock.
        cursor.execute("SELECT pg_advisory_lock(?)", (_SCHEMA_LOCK_KEY,))
        if cursor.execute("SELECT to_regclass('loglip_store') IS NULL").fetchone()[0]:
            if not create:
                raise NotFound(f"there is no store in {self.label}")
            with connection.transaction():
                schema.create_tables(cursor, self._DIALECT)

    @contextlib.contextmanager
    def _acquire_connection(self) -> Iterator[psycopg.Connection[Any]]:
        connection = None
        try:
            with self._pool.connection() as connection:
                try:
                    yield connection
                except ReadOnlySqlTransaction as error:
                    if self._is_read_only:
                        raise
                    connection.close()  # The host was demoted. A new connection goes to the writable one.
                    raise Unavailable(f"PostgreSQL failed: {_get_first_line(error)}") from None
        except psycopg.Error as error:
            if connection is None:
                cause = "".join(self._connect_errors) or _get_first_line(error)
                raise Unavailable(f"PostgreSQL failed: {cause}") from None
            is_retryable = connection.broken or (error.sqlstate or "").startswith(_RETRYABLE_SQLSTATE_CLASSES)
            if connection.broken:
                self._pool.check()  # A restart of the database breaks the other connections too.
            raise (Unavailable if is_retryable else StorageError)(
                f"PostgreSQL failed: {_get_first_line(error)}"
            ) from None

    @contextlib.contextmanager
    def _begin_read(self) -> Iterator[Cursor]:
        with self._acquire_connection() as connection:
            yield _PsycopgCursor(connection)

    @contextlib.contextmanager
    def _begin_write(self) -> Iterator[Cursor]:
        with self._acquire_connection() as connection, connection.transaction():
            yield _PsycopgCursor(connection)

    def _commit(self, write: Write) -> StudyVersion | None:
        """Ignores `write.is_durable`: a crash of PostgreSQL alone would lose an unsynced commit."""
        with (self._begin_read if write.is_single_statement else self._begin_write)() as cursor:
            return self._apply_write(cursor, write)

    def check_health(self) -> None:
        super().check_health()
        with self._begin_read() as cursor:
            if not self._is_read_only and _is_read_only(cursor):
                raise ReadOnlySqlTransaction("the database has become read-only")

    def sync_commits(self, max_age: float) -> None:
        """Every commit is synced already."""

    def _acquire_server_lock(self) -> None:
        """Any number of servers may share the store."""

    def _check_no_server(self) -> None:
        """Servers do not register in the database."""

    def close(self) -> None:
        self._pool.close()


def _parse_url(url: str) -> dict[str, Any]:
    """Return libpq's connection parameters. No error includes `url`, which may hold a password."""
    with contextlib.suppress(psycopg.Error):
        parameters = conninfo_to_dict(url)
        if not any("@" in str(parameters.get(name, "")) for name in ("host", "port", "dbname")):
            return parameters
    raise InvalidInput("the store's URL is not valid: it must be postgresql://user:password@host/db, percent-encoded")


def _has_several_hosts(parameters: dict[str, Any]) -> bool:
    return any("," in parameters.get(name, os.environ.get(f"PG{name.upper()}", "")) for name in ("host", "hostaddr"))


def _is_read_only(cursor: Cursor) -> bool:
    return bool(cursor.execute("SELECT current_setting('transaction_read_only') = 'on'").fetchone()[0])


def _configure_session(connection: psycopg.Connection[Any]) -> None:
    connection.execute("SET default_transaction_isolation = 'read committed'")
    # Disconnects a replica that hangs while it holds a study's row lock.
    connection.execute("SET idle_in_transaction_session_timeout = '60s'")
    connection.execute(
        "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
    )


def _get_first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
