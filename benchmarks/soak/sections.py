"""The soak measurements: 200 kills, 100,000 studies and 2,000,000 results."""

import contextlib
import random
import statistics
from pathlib import Path

from benchmarks.markdown import format_table
from benchmarks.spaces import create_float_space
from benchmarks.speed.fixture import BenchmarkFixture, format_memory_usage
from benchmarks.speed.workloads import BATCH_SIZE, compute_reward, create_cycle, create_study
from benchmarks.timing import format_duration, time_call, time_interleaved
from tests.postgres import Postgres
from tests.servers import ServerProcess
from tests.service.workers import run_workers_with_kills

_KILL_COUNT = 200
_STUDY_COUNTS = 1_000, 10_000, 100_000
_RESULT_COUNTS = 1_000, 1_000_000, 2_000_000


def measure_crash_recovery(fixture: BenchmarkFixture) -> dict[str, str]:
    """Raises if a result is lost or counted twice, the budget is missed, or a worker fails."""
    postgres = fixture.enter_context(contextlib.closing(Postgres()))
    url = postgres.create_database()
    runs = {
        "One server on SQLite": run_workers_with_kills([fixture.start_server()], _KILL_COUNT, "logli"),
        "Two replicas on PostgreSQL": run_workers_with_kills(
            [fixture.start_server(store=url) for _ in "ab"], _KILL_COUNT, "logli", postgres
        ),
    }
    header = ["", *next(iter(runs.values()))]
    return {
        "kills": format_table(header, [[name, *(f"{each:,}" for each in run.values())] for name, run in runs.items()])
    }


def _measure_restart(server: ServerProcess) -> tuple[int, str]:
    """Stop `server`, and return its store's size in bytes and its median startup time."""
    server.process.terminate()
    server.process.wait()
    size = Path(server.store).stat().st_size
    return size, format_duration(statistics.median(time_call(server.restart) for _ in range(3)))


def measure_many_studies(fixture: BenchmarkFixture) -> dict[str, str]:
    server, rows, count, rng = fixture.start_server(), [], 0, random.Random(0)
    client = fixture.connect(server)
    for target in _STUDY_COUNTS:
        while count < target:
            client.create_study(
                f"study {count}", create_float_space(2), direction="maximize", algorithm="logli", seed=count
            )
            count += 1
        timing = time_interleaved(
            {0: lambda study_count=count: create_cycle(client.study(f"study {rng.randrange(study_count)}"))()}
        )[0]
        memory_usage, (size, startup_time) = format_memory_usage(server.process.pid), _measure_restart(server)
        rows.append([f"{count:,}", timing.format_percentiles(), memory_usage, size // count, startup_time])
    header = ["Studies", "Open one, ask and tell: p50 / p99", "Memory", "Store bytes per study", "Start-up"]
    return {"many studies": format_table(header, rows)}


def measure_many_results(fixture: BenchmarkFixture) -> dict[str, str]:
    server, rows, rng = fixture.start_server(), [], random.Random(0)
    study = create_study(fixture.connect(server), "logli")
    for target in _RESULT_COUNTS:
        while study.status().completed < target:
            pairs = [
                (trial, compute_reward(trial.params)) for trial in study.ask_batch(BATCH_SIZE) if rng.random() > 0.01
            ]
            assert sum(study.tell_batch(pairs + rng.sample(pairs, BATCH_SIZE // 100))) == len(pairs)
        timing, memory_usage = time_interleaved({0: create_cycle(study)})[0], format_memory_usage(server.process.pid)
        size, startup_time = _measure_restart(server)
        rows.append(
            [
                f"{target:,}",
                f"{study.status().pending:,}",
                timing.format_percentiles(),
                memory_usage,
                f"{size // 1000:,} kB",
                startup_time,
            ]
        )
    return {
        "many results": format_table(["Results", "Pending", "Cycle, p50 / p99", "Memory", "Store", "Start-up"], rows)
    }
