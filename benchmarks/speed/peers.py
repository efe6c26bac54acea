"""Ask-and-tell cycles for each peer and for the baseline. As a program, it runs the server of one of them."""

import os
import sqlite3
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from benchmarks.spaces import create_float_space
from benchmarks.speed.fixture import BenchmarkFixture
from benchmarks.speed.workloads import call_repeatedly, compute_reward
from benchmarks.timing import Workload
from loglip_server.affinity import Affinity
from tests.servers import find_free_port

_PARAMETER_NAMES = list(create_float_space(2))

warnings.filterwarnings("ignore", ".* is experimental")  # Raised by Optuna's gRPC proxy.


def _start_server(fixture: BenchmarkFixture, kind: str) -> int:
    port = find_free_port()
    process = subprocess.Popen([sys.executable, "-m", __name__, kind, str(port), fixture.directory / str(port)])
    fixture.callback(process.wait)
    fixture.callback(process.kill)
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.max_reconnect_backoff_ms", 200)]) as channel:
        grpc.channel_ready_future(channel).result(120)
    return port


def create_baseline_cycle(fixture: BenchmarkFixture, reuse_wal: bool = True, server: str = "echo") -> Workload:
    """Return a cycle of two no-op unary gRPC calls and one durable SQLite commit of a small row."""
    channel = fixture.enter_context(grpc.insecure_channel(f"127.0.0.1:{_start_server(fixture, server)}"))
    call = channel.unary_unary("/echo/echo", _registered_method=True)  # As in a generated stub.
    db = sqlite3.connect(fixture.directory / f"{server}-{reuse_wal}.db", isolation_level=None)
    fixture.callback(db.close)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t AS SELECT 0 AS state")

    def commit() -> None:
        db.execute("UPDATE t SET state = ?", (os.urandom(200),))

    # Commit until SQLite reuses its WAL file, because a growing file syncs more slowly.
    call_repeatedly(commit, 1_100 * reuse_wal)
    return lambda: (call(b"ask"), call(b"tell"), commit())


def create_optuna_cycle(sampler: str, fixture: BenchmarkFixture | None = None, storage: str = "") -> Workload:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    proxy = (
        optuna.storages.GrpcStorageProxy(host="127.0.0.1", port=_start_server(fixture, storage)) if fixture else None
    )
    sampler_instance = getattr(optuna.samplers, f"{sampler}Sampler")(seed=0)
    return _create_define_by_run_cycle(
        optuna.create_study(direction="maximize", sampler=sampler_instance, storage=proxy)
    )


def create_rustuna_cycle(sampler: str) -> Workload:
    import rustuna

    sampler_instance = getattr(rustuna.samplers, f"{sampler}Sampler")(seed=0)
    return _create_define_by_run_cycle(rustuna.create_study(direction="maximize", sampler=sampler_instance))


def _create_define_by_run_cycle(study: Any) -> Workload:
    def run_cycle() -> None:
        trial = study.ask()
        study.tell(trial.number, compute_reward({name: trial.suggest_float(name, 0, 1) for name in _PARAMETER_NAMES}))

    return run_cycle


def create_vizier_cycle(fixture: BenchmarkFixture) -> Workload:
    from vizier.service import clients, pyvizier

    clients.environment_variables.server_endpoint = f"127.0.0.1:{_start_server(fixture, 'vizier')}"
    config = pyvizier.StudyConfig(algorithm="RANDOM_SEARCH")
    for name in _PARAMETER_NAMES:
        config.search_space.root.add_float_param(name, 0, 1)
    config.metric_information.append(pyvizier.MetricInformation("reward", goal=pyvizier.ObjectiveMetricGoal.MAXIMIZE))
    study = clients.Study.from_study_config(config, owner="benchmark", study_id="speed")

    def run_cycle() -> None:
        (trial,) = study.suggest(count=1)
        trial.complete(pyvizier.Measurement({"reward": compute_reward(trial.parameters)}))

    return run_cycle


def _serve(kind: str, port: int, path: str) -> object:
    if kind.startswith("echo"):
        server = grpc.server(ThreadPoolExecutor(8))
        server.add_registered_method_handlers("echo", {"echo": grpc.unary_unary_rpc_method_handler(lambda x, _: x)})
        server.add_insecure_port(f"127.0.0.1:{port}")
        server.start()
        if kind == "echo-on-one-core":
            Affinity()
        return server
    if kind == "vizier":
        from vizier.service import servers

        return servers.DefaultVizierServer("127.0.0.1", port=port, database_url=f"sqlite:///{path}")
    from optuna import logging, storages

    logging.set_verbosity(logging.ERROR)
    if kind == "sqlite":
        storage = storages.RDBStorage(f"sqlite:///{path}")
    else:
        storage = storages.JournalStorage(storages.journal.JournalFileBackend(path))
    return storages.run_grpc_proxy_server(storage, host="127.0.0.1", port=port)


if __name__ == "__main__":
    server_handle = _serve(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    threading.Event().wait()
