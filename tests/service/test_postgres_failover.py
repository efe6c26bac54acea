"""A PostgreSQL store whose primary stops, is replaced by its standby, or becomes read-only."""

import contextlib
import pickle
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import loglip
from loglip_server import open_store
from tests.postgres import Postgres
from tests.servers import wait_until
from tests.service.sql import execute_sql
from tests.service.studies import LINE, get_counts, run_trials

pytestmark = pytest.mark.external


def test_workers_wait_for_writable_host(start_server):
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(contextlib.closing(Postgres()))
        url = primary.create_database()
        standby = stack.enter_context(contextlib.closing(Postgres(primary=primary)))
        standby_url = url.replace(primary.address, standby.address)
        server = start_server(store=url.replace(primary.address, f"{primary.address},{standby.address}"))
        pool = stack.enter_context(ThreadPoolExecutor())
        study = stack.enter_context(loglip.connect(server.address)).create_study("s", LINE, direction="maximize")

        for restore_writable_host in (primary.start, standby.promote):
            trial = study.ask()
            [(position,)] = execute_sql(url, "SELECT pg_current_wal_lsn()::text")
            query = f"SELECT pg_last_wal_replay_lsn() >= '{position}'"
            wait_until(lambda query=query: execute_sql(standby_url, query)[0][0])
            with open_store(standby_url, create=False) as reader:
                assert get_counts(reader.study("s")) == get_counts(study)
            primary.crash()
            tell = pool.submit(study.tell, trial, 1.0)
            wait_until(lambda tell=tell: tell.done() or not server.is_serving())
            assert not tell.done(), tell.exception()
            restore_writable_host()
            assert tell.result()
            wait_until(server.is_serving)
        assert get_counts(study) == (2, 0, 0)


def test_workers_wait_while_only_host_is_read_only(start_server):
    def set_read_only(value):
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
            connection.execute("SELECT pg_reload_conf()")

    with contextlib.closing(Postgres()) as postgres, ThreadPoolExecutor() as pool:
        server = start_server(store=(url := postgres.create_database()))
        with loglip.connect(server.address) as client:
            run_trials(study := client.create_study("s", LINE, direction="maximize"), 1)
            trial = study.ask()
            set_read_only("on")
            wait_until(lambda: not server.is_serving(), timeout=20)
            tell = pool.submit(study.tell, trial, 1.0)
            set_read_only("off")
            assert tell.result()


def test_worker_that_receives_study_during_outage_waits(postgres):
    with open_store(postgres.create_database()) as client, ThreadPoolExecutor() as pool:
        study = client.create_study("s", LINE, direction="maximize")
        trial = study.ask()
        postgres.crash()
        try:
            tell = pool.submit(pickle.loads(pickle.dumps(study)).tell, trial, 1.0)
        finally:
            postgres.start()
        assert tell.result()
