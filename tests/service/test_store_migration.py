"""The migration of a store from format 1, and the replacement of log records that format 2 allows."""

import contextlib
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from loglip import StorageError
from loglip.v1 import service_pb2
from loglip_server import open_store, store
from loglip_server.store import LogRow, StudyVersion, Write, log_table, schema
from tests.compatibility.test_format1 import STORE_KINDS, copy_store
from tests.service.sql import execute_sql


@pytest.fixture(params=STORE_KINDS)
def format1_location(request, tmp_path):
    return copy_store(request.param, request, tmp_path)


def get_format_version(location):
    return execute_sql(location, "SELECT format FROM loglip_store")[0][0]


def dump_format1_columns(location):
    queries = ["* FROM loglip_studies", "* FROM loglip_states", "* FROM loglip_pending"]
    queries.append("study, line, record FROM loglip_log")
    return [execute_sql(location, f"SELECT {query} ORDER BY 1, 2") for query in queries]


def migrate_store(location):
    with contextlib.closing(store.connect(location)) as opened:
        assert not opened.delete_study("absent", "")  # Any write migrates.


def check_trial_column(location):
    rows = execute_sql(location, "SELECT trial, record FROM loglip_log")
    records = [service_pb2.Record.FromString(record) for _, record in rows]
    expected = [record.number if record.HasField("number") else schema.NO_TRIAL for record in records]
    assert [trial_number for trial_number, _ in rows] == expected
    assert {schema.NO_TRIAL, 0, 1} <= set(expected)
    assert get_format_version(location) == schema.FORMAT_VERSION


def test_migration_fills_trial_numbers_and_changes_nothing_else(format1_location, monkeypatch):
    monkeypatch.setattr(schema, "MIGRATION_BATCH_SIZE", 7)
    expected = dump_format1_columns(format1_location)
    migrate_store(format1_location)
    assert dump_format1_columns(format1_location) == expected
    check_trial_column(format1_location)


def test_reads_do_not_migrate(format1_location):
    expected = dump_format1_columns(format1_location)
    with open_store(format1_location) as client:
        for summary in client.summaries():
            study = client.study(summary.name)
            study.status(), study.best(), study.checkpoint(), list(study.log())
    assert (get_format_version(format1_location), dump_format1_columns(format1_location)) == (1, expected)


def test_corrupt_record_does_not_block_migration(format1_location):
    execute_sql(format1_location, "UPDATE loglip_log SET record = ? WHERE line = 0", b"\xff")
    expected = dump_format1_columns(format1_location)
    migrate_store(format1_location)
    assert dump_format1_columns(format1_location) == expected


MIGRATE_UNTIL_KILLED = """
import os, signal, sys
from loglip_server import store
from loglip_server.store import schema

class KillingCursor:
    def __init__(self, cursor):
        self.cursor, self.executemany = cursor, cursor.executemany
        self.remaining_count = int(sys.argv[3])

    def execute(self, statement, *parameters):
        rows = self.cursor.execute(statement, *parameters)
        self.remaining_count -= statement.startswith(sys.argv[2])
        if not self.remaining_count:
            os.kill(os.getpid(), signal.SIGKILL)
        return rows

def apply_migrations(cursor, *arguments, original=schema.apply_migrations):
    if "://" not in sys.argv[1]:
        cursor.execute("PRAGMA cache_size = 1")  # Uncommitted pages then reach the disk.
    original(KillingCursor(cursor), *arguments)

schema.apply_migrations, schema.MIGRATION_BATCH_SIZE = apply_migrations, 20
store.connect(sys.argv[1]).prepare_to_serve()
"""


def test_sigkill_during_migration_loses_nothing(format1_location):
    expected = dump_format1_columns(format1_location)
    for kill_after in [("ALTER", "1"), ("SELECT", "3"), ("UPDATE loglip_store", "1")]:
        process = subprocess.run([sys.executable, "-c", MIGRATE_UNTIL_KILLED, format1_location, *kill_after])
        assert process.returncode == -signal.SIGKILL
        assert (get_format_version(format1_location), dump_format1_columns(format1_location)) == (1, expected)
    migrate_store(format1_location)
    assert dump_format1_columns(format1_location) == expected
    check_trial_column(format1_location)


def test_concurrent_writers_migrate_once(format1_location):
    barrier = threading.Barrier(4, timeout=60)

    def open_and_write(_):
        with contextlib.closing(store.connect(format1_location)) as opened:
            barrier.wait()
            return opened.delete_study("absent", "")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(open_and_write, range(4))) == [False] * 4
    check_trial_column(format1_location)


def test_migration_rejects_format_that_became_newer_after_opening(format1_location):
    with contextlib.closing(store.connect(format1_location)) as opened:
        execute_sql(format1_location, "UPDATE loglip_store SET format = ?", schema.FORMAT_VERSION + 1)
        with pytest.raises(StorageError, match="newer loglip"):
            opened.delete_study("absent", "")
    assert get_format_version(format1_location) == schema.FORMAT_VERSION + 1


def test_log_insert_of_first_release_fails_after_migration(format1_location):
    statement = "INSERT INTO loglip_log VALUES (?, ?, ?)"
    execute_sql(format1_location, statement, 1, 0, b"")
    migrate_store(format1_location)
    with pytest.raises((sqlite3.OperationalError, psycopg.errors.NotNullViolation)):
        execute_sql(format1_location, statement, 1, 1, b"")


def test_file_is_not_migrated_while_earlier_server_holds_lock(request, tmp_path):
    location = copy_store("sqlite", request, tmp_path)
    with contextlib.closing(sqlite3.connect(f"{location}-lock", isolation_level=None)) as server_lock:
        server_lock.execute("BEGIN EXCLUSIVE")
        with pytest.raises(StorageError, match="a server of an earlier loglip is using"):
            migrate_store(location)
    assert get_format_version(location) == 1
    migrate_store(location)
    check_trial_column(location)


def test_replacement_overwrites_last_record_of_trial_or_is_appended(location, monkeypatch):
    monkeypatch.setattr(log_table, "SEARCH_WINDOW_LINES", 2)
    rows = [LogRow(0, b"a"), LogRow(1, b"b"), LogRow(None, b"added"), LogRow(2, b"c"), LogRow(1, b"b again")]
    with contextlib.closing(store.connect(location)) as opened:
        for name in ("study", "other"):
            opened.insert_study(name, "uid", "", b"", Write(StudyVersion.create(), b"", {}, rows, [], True))
        replacements = [LogRow(3, b"D"), LogRow(0, b"first"), LogRow(0, b"A"), LogRow(1, b"B"), LogRow(9, b"unlogged")]
        write = Write(opened.load_study("study").version, b"", {}, [LogRow(3, b"d")], replacements, True)
        version = opened.commit(write)
        assert version == opened.load_study("study").version
        assert opened.commit(write._replace(replacements=[LogRow(2, b"stale")])) is None
        opened.commit(Write(version, b"", {}, [LogRow(4, b"e")], [LogRow(9, b"Z")], True))
        assert opened.read_records(opened.load_version("study", "uid").study_id, 0, 99) == [
            b"A",
            b"b",
            b"added",
            b"c",
            b"B",
            b"D",
            b"Z",
            b"e",
        ]
        assert opened.read_records(opened.load_version("other", "uid").study_id, 0, 99) == [row.record for row in rows]


def test_record_logged_in_format_1_is_replaced_in_place(format1_location):
    with open_store(format1_location) as client, contextlib.closing(store.connect(format1_location)) as opened:
        name, index, failure = next(
            (name, index, record)
            for name in client.studies()
            for index, record in reversed(list(enumerate(client.study(name).log())))
            if "lease expired" in record.reason
            and [each.number for each in client.study(name).log()].count(record.number) == 1
        )
        expected, stored = list(client.study(name).log()), opened.load_study(name)
        statement = "SELECT record FROM loglip_log WHERE study = ? AND line = ?"
        [(record,)] = execute_sql(format1_location, statement, stored.version.study_id, index)
        message = service_pb2.Record.FromString(record)
        message.reward = 7
        late_result = LogRow(failure.number, message.SerializeToString())
        assert opened.commit(Write(stored.version, stored.parts[-1], {}, [], [late_result], True))
        log = list(client.study(name).log())
    assert (log.pop(index).reward, expected.pop(index).reward) == (7, None)
    assert log == expected
