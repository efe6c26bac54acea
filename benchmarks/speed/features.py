"""Times each interface, kind of space, algorithm and operation."""

import asyncio
import contextlib
import secrets
import subprocess
import sys
import uuid
from functools import partial
from typing import Any

import grpc

import loglip
from benchmarks.markdown import format_table
from benchmarks.spaces import create_float_space
from benchmarks.speed.fixture import BenchmarkFixture
from benchmarks.speed.workloads import (
    MAIN_ALGORITHMS,
    call_repeatedly,
    compute_reward,
    create_cycle,
    create_study,
    run_batches,
)
from benchmarks.timing import Timing, Workload, format_duration, time_interleaved
from loglip import aio, report
from loglip.v1 import service_pb2 as pb
from loglip.v1.service_pb2_grpc import StudyServiceStub
from loglip_core.algorithms import registry
from loglip_server import open_store
from tests.certificates import Authority
from tests.postgres import Postgres

_SPACES = {
    "2 floats": create_float_space(2),
    "10 floats": create_float_space(10),
    "50 floats": create_float_space(50),
    "A log float, a stepped float, an int and a choice": {
        "rate": loglip.Float(1e-4, 1, log=True),
        "share": loglip.Float(0, 1, step=0.05),
        "layers": loglip.Int(0, 3),
        "solver": loglip.Choice(["cg", "gmres", "direct"]),
    },
    "A float and 100,000 choices": create_float_space(1)
    | {"item": loglip.Choice([f"item {index}" for index in range(100_000)])},
    "A tree of 10,000 leaves": {
        "leaf": loglip.Tree(
            {f"{a}": {f"{b}": [f"{a}.{b}.{c}" for c in range(25)] for b in range(20)} for a in range(20)}
        )
    },
}


def _run_cli(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, "-m", "loglip", *map(str, arguments)], text=True)


def _format_matrix(corner_label: str, timings: dict[tuple[str, str], Timing], format_cell: Any) -> str:
    rows, columns = (list(dict.fromkeys(each)) for each in zip(*timings, strict=True))
    cells = {key: format_cell(timing) for key, timing in timings.items()}
    return format_table(
        [corner_label, *columns], [[row, *(cells.get((row, column), "") for column in columns)] for row in rows]
    )


def _format_cost_and_percentiles(timing: Timing) -> str:
    return f"{format_duration(timing.cost)} ({timing.format_percentiles()})"


def measure_interfaces(fixture: BenchmarkFixture) -> dict[str, str]:
    authority, token, plaintext_server = Authority(fixture.directory), secrets.token_hex(), fixture.start_server()
    cert, key = authority.issue("server")
    postgres = fixture.enter_context(contextlib.closing(Postgres(fsync=True)))

    def connect_secure(store: str | None = None) -> loglip.Client:
        server = fixture.start_server("--tls-cert", cert, "--tls-key", key, store=store, env={"LOGLIP_TOKEN": token})
        return fixture.connect(server, ca=authority.cert, token=token)

    clients = {
        "In process": None,
        "In process, on a SQLite file": fixture.enter_context(open_store(fixture.directory / "direct.db")),
        "SDK": fixture.connect(plaintext_server),
        "SDK, with metrics": fixture.connect(fixture.start_server("--metrics", "127.0.0.1:0")),
        "SDK, with TLS and a token": connect_secure(),
        "SDK, on PostgreSQL": fixture.connect(fixture.start_server(store=postgres.create_database())),
        "SDK, on PostgreSQL, with TLS and a token": connect_secure(postgres.create_database()),
    }
    cycles, slow = {}, {}
    for name in MAIN_ALGORITHMS:
        column = f"`{name}`"
        cycles |= {(row, column): create_cycle(create_study(client, name)) for row, client in clients.items()}
        cycles["SDK, with a log", column] = create_cycle(create_study(clients["SDK"], name, log=True))
        cycles["SDK, asyncio", column] = _create_asyncio_cycle(fixture, plaintext_server.address, name)
        for interface in ("raw", "cli"):
            clients["SDK"].create_study(
                f"{interface} {name}", create_float_space(2), direction="maximize", algorithm=name
            )
        cycles["Raw gRPC, `Ask` and `Tell`", column] = _create_raw_cycle(
            fixture, plaintext_server.address, f"raw {name}"
        )
        slow["`loglip ask` and `loglip tell`", column] = partial(
            _run_cli_cycle, plaintext_server.address, f"cli {name}"
        )
    timings = time_interleaved(cycles | slow, block_sizes=dict.fromkeys(slow, 1))
    return {"interfaces": _format_matrix("", timings, _format_cost_and_percentiles)}


def _create_asyncio_cycle(fixture: BenchmarkFixture, address: str, algorithm: str) -> Workload:
    loop, client = fixture.enter_context(contextlib.closing(asyncio.new_event_loop())), aio.connect(address)
    fixture.callback(lambda: loop.run_until_complete(client.close()))
    study = loop.run_until_complete(create_study(client, algorithm))

    async def run_cycle() -> None:
        trial = await study.ask()
        await study.tell(trial, compute_reward(trial.params))

    return lambda: loop.run_until_complete(run_cycle())


def _create_raw_cycle(fixture: BenchmarkFixture, address: str, name: str) -> Workload:
    stub = StudyServiceStub(fixture.enter_context(grpc.insecure_channel(address)))

    def run_cycle() -> None:
        (trial,) = stub.Ask(pb.AskRequest(study=name)).trials
        value = compute_reward({key: each.float_value for key, each in trial.params.items()})
        stub.Tell(pb.TellRequest(study=name, results=[pb.Result(trial_id=trial.id, reward=value)]))

    return run_cycle


def _run_cli_cycle(address: str, name: str) -> None:
    _run_cli("tell", "--server", address, name, _run_cli("ask", "--server", address, name).split()[0], 1)


def measure_spaces(fixture: BenchmarkFixture) -> dict[str, str]:
    backends = {"in process": None, "served": fixture.connect()}
    by_space = {
        (row, f"`{name}`, {label}"): create_cycle(create_study(client, name, space))
        for row, space in _SPACES.items()
        for name in MAIN_ALGORITHMS
        for label, client in backends.items()
    }
    by_algorithm = {
        (f"`{name}`", label.capitalize()): create_cycle(create_study(client, name, budget=1_000))
        for name in registry.ALGORITHMS
        if name not in MAIN_ALGORITHMS
        for label, client in backends.items()
    }
    return {
        "spaces": _format_matrix("", time_interleaved(by_space), _format_cost_and_percentiles),
        "algorithms": _format_matrix("", time_interleaved(by_algorithm), _format_cost_and_percentiles),
    }


def measure_operations(fixture: BenchmarkFixture) -> dict[str, str]:
    server, options = fixture.start_server(), {"direction": "maximize", "log": True}
    client, file = fixture.connect(server), fixture.directory / "checkpoint"
    added_results = [({"x0": 0.5, "x1": 0.5}, 1.0)] * 1_000
    fast, slow = {}, {}
    for label, backend in ("In process", None), ("SDK", client):
        study = (
            backend.create_study("s", create_float_space(2), **options)
            if backend
            else loglip.Study(create_float_space(2), **options)
        )
        call_repeatedly(create_cycle(study), 1_000)
        file.write_bytes(data := run_batches(study, 9_000).checkpoint())
        fast["`best`", label], fast["`status`", label] = study.best, study.status
        fast["Export a checkpoint", label] = study.checkpoint
        fast["Import a checkpoint", label] = (
            (lambda data=data: client.restore(uuid.uuid4().hex, data))
            if backend
            else partial(loglip.Study.restore, data)
        )
        fast["Create a study", label] = partial(create_study, backend, "guided")
        slow["Add 1,000 earlier results", label] = partial(create_study(backend, "guided").add, added_results)
        slow["Read the log", label] = lambda study=study: list(study.log())
        slow["Write the report", label] = partial(report.html, study)
    cli_workload = partial(partial, lambda *arguments: _run_cli(*arguments, "--server", server.address))
    slow |= {
        ("`best`", "CLI"): cli_workload("best", "s"),
        ("`status`", "CLI"): cli_workload("status", "s"),
        ("Export a checkpoint", "CLI"): lambda: cli_workload("export", "s", fixture.directory / uuid.uuid4().hex)(),
        ("Import a checkpoint", "CLI"): lambda: cli_workload("import", uuid.uuid4().hex, file)(),
        ("Read the log", "CLI"): cli_workload("log", "s"),
        ("Write the report", "CLI"): cli_workload("report", "s", "--output", fixture.directory / "report.html"),
        ("List 1,000 studies", "SDK"): client.studies,
        ("List 1,000 studies", "CLI"): cli_workload("list"),
        ("Start Python, and import", "In process"): partial(_run_python, "import loglip; loglip.Study"),
        ("Start Python, and import", "SDK"): partial(
            _run_python, "import loglip.remote.grpc_transport; loglip.connect"
        ),
        ("Start a server", "CLI"): fixture.start_server().restart,
    }
    timings = time_interleaved(fast, 100)  # Also creates the 1,000 studies that `slow` lists.
    timings |= time_interleaved(slow, 1)
    return {"operations": _format_matrix("", timings, Timing.format_percentiles)}


def _run_python(code: str) -> None:
    subprocess.check_call([sys.executable, "-c", code])
