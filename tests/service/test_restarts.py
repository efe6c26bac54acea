"""Servers that are killed, stopped or unreachable, and responses that are lost."""

import contextlib
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import loglip
from loglip.remote import grpc_transport
from loglip_core.algorithms import registry
from loglip_server import open_store
from tests.servers import SERVE_COMMAND, find_free_port, wait_until
from tests.service.blocking import blocking_asyncio_client
from tests.service.proxy import ResponseDroppingProxy
from tests.service.studies import LINE, MIXED, get_counts, run_trials
from tests.service.workers import run_operator, run_workers_with_kills

pytestmark = pytest.mark.external

both_clients = pytest.mark.parametrize("connect", [loglip.connect, blocking_asyncio_client])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def test_server_sigkill_does_not_change_trials(server):
    options = {"direction": "maximize", "budget": 150}
    reference_study = loglip.Study(LINE, **options)
    with loglip.connect(server.address) as client:
        study = client.create_study("s", LINE, **options)
        trace = run_trials(study, 87)
        server.restart()
        trace += run_trials(study, 1, before_tell=lambda _: server.restart())
        trace += run_trials(study, 62)
        assert trace == run_trials(reference_study, 150)
        assert study.best() == reference_study.best()


@pytest.mark.parametrize("algorithm", registry.ALGORITHMS)
def test_stored_state_is_complete_after_every_call(tmp_path, algorithm):
    """Two clients of one file alternate, so every call reloads the study from the store, as after a restart."""
    options = {"direction": "minimize", "budget": 40, "algorithm": algorithm}
    reference_study = loglip.Study(MIXED, **options)
    with open_store(tmp_path / "s.db") as one, open_store(tmp_path / "s.db") as other:
        ask_handle, tell_handle = (each.create_study("s", MIXED, **options) for each in (one, other))
        ask_handle.tell = tell_handle.tell
        assert run_trials(ask_handle, 40) == run_trials(reference_study, 40)
        assert ask_handle.best() == reference_study.best()


def test_results_and_leases_survive_sigkill(server):
    with loglip.connect(server.address) as client:
        study = client.create_study("s", LINE, direction="maximize", budget=5)
        trials = study.ask_batch(5)
        assert all(map(study.renew, trials))
        study.tell_batch([(trial, 1.0) for trial in trials[:2]])
        server.restart()
        assert study.exchange([], timeout=0) == []  # The leases are still held.
        assert study.renew(trials[4])
        assert [study.tell(trial, 2.0) for trial in trials] == [False, False, True, True, True]


def test_corrections_and_updates_count_once_beside_workers_across_sigkills(start_server, location):
    """PostgreSQL has two servers, and SQLite one. One of the workers opens the store itself."""
    servers = [start_server(store=location) for _ in range(1 + ("://" in location))]
    addresses, should_stop = [server.address for server in servers], threading.Event()
    with (
        ThreadPoolExecutor() as pool,
        loglip.connect(addresses) as client,
        loglip.connect(addresses[::-1]) as other,
        open_store(location) as embedded,
    ):
        study = client.create_study("s", LINE, direction="maximize", budget=40, log=True)
        run_trials(study, 1)
        operator = pool.submit(run_operator, other.study("s"), should_stop)
        try:
            for server in servers[-1], servers[0]:
                workers = [
                    pool.submit(lambda each=each: [each.tell(each.ask(), 0.0) for _ in range(8)])
                    for each in (study, embedded.study("s"))
                ]
                revision = other.study("s").backend.revision
                wait_until(lambda revision=revision: other.study("s").backend.revision > revision or operator.done())
                server.restart()
                for worker in workers:
                    worker.result()
        finally:
            should_stop.set()
        change_count, records = operator.result(), list(study.log())
    assert sorted(record.number for record in records) == list(range(33))
    assert [each.reward for each in [*records[0].corrections[1:], records[0]]] == list(range(-1, -change_count - 1, -1))
    assert (study.backend.revision, study.spec.space["x"].high) == (change_count, 1 + change_count)


def test_results_count_exactly_once_across_repeated_sigkills(server):
    assert run_workers_with_kills([server], 3, "logli")["Results stored"] == 301


def test_replicas_fail_over_and_survive_database_crash(start_server, postgres):
    url = postgres.create_database()
    assert (
        run_workers_with_kills([start_server(store=url), start_server(store=url)], 2, "logli", postgres)[
            "Results stored"
        ]
        == 201
    )


@both_clients
def test_retry_after_lost_response_is_idempotent(shared_server, name, connect):
    with contextlib.closing(ResponseDroppingProxy(shared_server.address)) as proxy, connect(proxy.address) as client:
        study = client.create_study(name, LINE, direction="maximize", budget=9, log=True, max_step=8)
        first, second, third = study.ask_batch(3)
        study.tell(first, 1.0)
        study.fail(second)
        (fourth,) = study.exchange([(third, 2.0)])
        assert study.renew(fourth)
        study.release(fourth)
        assert study.ask() == fourth
        study.extend(5)
        study.add([({"x": 0.5}, 1.0)])
        assert not study.report_step(fourth, 1, 1.0)
        study.correct(first, 3.0)
        study.discard(second)
        study.update_spec(space={"x": loglip.Float(0, 2)})
        assert (study.get_pending_trials(), len(study.get_pareto_front())) == ([fourth], 1)
        assert study.status() == loglip.Status(2, 0, 1, budget=14, abandoned=0, added=1, discarded=1)
        assert [len(record.corrections) for record in study.log()] == [1, 1, 0, 0]
        copy = client.restore(f"{name} copy", study.checkpoint())
        client.delete(name)
        assert [each for each in client.studies() if each.startswith(name)] == [f"{name} copy"]
        assert copy.status().budget == 14
        assert proxy.dropped_count >= 25  # One for each RPC above.


@both_clients
def test_client_tries_each_address(shared_server, connect):
    with connect(f"127.0.0.1:{find_free_port()}, {shared_server.address}", patience=0) as client:
        assert "no such study" not in client.studies()


@both_clients
def test_client_raises_after_retry_timeout(connect):
    address = f"127.0.0.1:{find_free_port()}"
    with connect(address, patience=0.1) as client, pytest.raises(loglip.Unavailable, match=f"{address} in 0.1 s"):
        client.studies()


@both_clients
def test_closing_client_cancels_waiting_calls(shared_server, name, connect):
    with ThreadPoolExecutor() as pool, connect(shared_server.address) as client:
        study = client.create_study(name, LINE, direction="maximize", budget=1)
        study.ask()
        waiting_ask = pool.submit(study.ask)
        with pytest.raises(TimeoutError):
            waiting_ask.result(0.1)
        client.close()
        with pytest.raises(loglip.LoglipError, match="the client is closed"):
            waiting_ask.result()


def test_sigterm_exits_0_and_waiting_ask_survives_restart(server, caplog):
    with ThreadPoolExecutor() as pool, loglip.connect(server.address, patience=99) as client:
        study = client.create_study("s", LINE, direction="maximize", budget=1)
        trial = study.ask()
        waiting_ask = pool.submit(study.ask)
        with pytest.raises(TimeoutError):
            waiting_ask.result(0.1)
        server.process.terminate()
        assert server.process.wait() == 0
        assert not server.store.with_name("studies.db-wal").exists()
        status_call = pool.submit(study.status)
        wait_until(lambda: f"waiting up to 99 s for {server.address}" in caplog.text)
        server.start()
        study.release(trial)
        assert (waiting_ask.result(), status_call.result().pending) == (trial, 1)
    assert [record.getMessage().split()[1] for record in caplog.records] == ["waiting", "reconnected"]
    assert "Traceback" not in server.log.read_text()


def test_client_fails_over_from_suspended_replica(server, shared_server):
    with loglip.connect([server.address, shared_server.address], patience=0) as client:
        client.create_study("only on first server", LINE, direction="maximize")
        server.suspend()
        assert "only on first server" not in client.studies()


def test_keepalive_detects_suspended_server_before_call_deadline(server, monkeypatch):
    faster_options = [
        (name, value // 15 if name.endswith("_ms") else value) for name, value in grpc_transport._CHANNEL_OPTIONS
    ]
    monkeypatch.setattr(grpc_transport, "_CHANNEL_OPTIONS", faster_options)
    monkeypatch.setattr(grpc_transport, "_MIN_DEADLINE_SECONDS", 30)
    with loglip.connect(server.address, patience=0) as client:
        client.studies()
        server.suspend()
        with pytest.raises(loglip.Unavailable, match=r"(?i)ping timeout|keepalive"):
            client.studies()


def test_second_server_on_same_port_or_file_reports_cause(shared_server, tmp_path):
    for address, store, cause in [
        (shared_server.address, tmp_path / "other.db", f"cannot listen on {shared_server.address}"),
        ("127.0.0.1:0", shared_server.store, "another server is using"),
    ]:
        second = subprocess.run(
            [*SERVE_COMMAND, "--address", address, "--store", store], capture_output=True, text=True
        )
        assert (second.returncode, second.stdout) == (1, "")
        assert cause in second.stderr


def test_served_file_is_writable_by_another_process(shared_server, client, name):
    study = client.create_study(name, LINE, direction="maximize")
    trial = study.ask()
    with open_store(shared_server.store) as embedded_client:
        assert embedded_client.study(name).tell(trial, 1.0)
    assert get_counts(study) == (1, 0, 0)


@linux_only
def test_full_disk_raises_and_keeps_cache_consistent(server):
    def set_file_size_limit(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    reference_study = loglip.Study(LINE, direction="maximize")
    with loglip.connect(server.address) as client:
        study = client.create_study("s", LINE, direction="maximize")

        def check_writes_fail(trial):
            before = study.checkpoint()
            set_file_size_limit(server.store.with_name("studies.db-wal").stat().st_size + 2_000)  # Half of one commit.
            for call in (lambda: study.tell(trial, 9.0), study.ask, lambda: client.delete("s")):
                with pytest.raises(loglip.StorageError, match=r"the store studies\.db failed"):
                    call()
                assert study.checkpoint() == before
            set_file_size_limit(resource.RLIM_INFINITY)

        trace = run_trials(study, 3) + run_trials(study, 2, check_writes_fail) + run_trials(study, 3)
        assert trace == run_trials(reference_study, 8)
    assert "ERROR" in server.log.read_text()


@contextlib.contextmanager
def trace_syncs(server, trace_path):
    """Provide a function that counts the server's fsync and fdatasync calls."""
    command = ["strace", "-f", "-e", "trace=fsync,fdatasync", "-o", trace_path, "-p", str(server.process.pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as strace:
        try:
            assert b"attached" in strace.stderr.readline()
            yield lambda: trace_path.read_text().count("sync(")
        finally:
            strace.terminate()


@linux_only
def test_each_result_is_synced_once_before_response_and_asks_add_no_sync(server, tmp_path):
    with loglip.connect(server.address) as client, trace_syncs(server, tmp_path / "trace") as count_syncs:
        study = client.create_study("s", LINE, direction="maximize")
        initial_count = count_syncs()
        trial = study.ask()
        for result_count in range(1, 21):
            (trial,) = study.exchange([(trial, 1.0)])
            study.release(study.ask())
            assert count_syncs() == initial_count + result_count


@linux_only
def test_ask_is_synced_when_no_result_follows(server, tmp_path):
    with loglip.connect(server.address) as client, trace_syncs(server, tmp_path / "trace") as count_syncs:
        study = client.create_study("s", LINE, direction="maximize")
        initial_count = count_syncs()
        study.ask()
        wait_until(lambda: count_syncs() > initial_count, timeout=20)
