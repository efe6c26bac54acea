"""Measures scaling with concurrent clients, study length, batch size and BLAS threads."""

import math
import os
import random
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import loglip
from benchmarks.markdown import format_significant, format_table
from benchmarks.processes import create_worker_process
from benchmarks.spaces import create_float_space
from benchmarks.speed.fixture import BenchmarkFixture, format_memory_usage
from benchmarks.speed.workloads import (
    BATCH_SIZE,
    MAIN_ALGORITHMS,
    call_repeatedly,
    create_cycle,
    create_exchange_cycle,
    create_study,
    run_batches,
)
from benchmarks.timing import Timing, Workload, format_duration, format_ratio, time_call, time_interleaved

_DURATION_SECONDS = 4.0  # The duration of each concurrent measurement.
_SLOW_STUDIES = {"`guided` on 50 floats": ("guided", 50, 1), "Batches of 10,000": ("logli", 2, 10_000)}


def _time_repeatedly(workload: Workload, seconds: float) -> list[float]:
    end, times = time.perf_counter() + seconds, [time_call(workload)]
    while time.perf_counter() < end:
        times.append(time_call(workload))
    return times


def _time_concurrently(workloads: Sequence[Workload]) -> list[list[float]]:
    """Run each workload in its own thread, and return the durations of its calls."""
    barrier = threading.Barrier(len(workloads))

    def time_workload(workload: Workload) -> list[float]:
        barrier.wait()
        return _time_repeatedly(workload, _DURATION_SECONDS)

    with ThreadPoolExecutor(len(workloads)) as pool:
        return list(pool.map(time_workload, workloads))


def measure_concurrency(fixture: BenchmarkFixture) -> dict[str, str]:
    server, rows, single_client_rate = fixture.start_server(), [], 0.0
    clients = [fixture.connect(server) for _ in range(256)]
    options = {"space": create_float_space(2), "direction": "maximize", "algorithm": "logli"}
    for count, studies in (1, 1), (64, 1), (64, 64), (256, 1):
        names = [f"{count} on {studies}: {index % studies}" for index in range(count)]
        times = _time_concurrently(
            [
                create_exchange_cycle(each.create_study(name, **options))
                for each, name in zip(clients, names, strict=False)
            ]
        )
        rate = sum(len(each) / sum(each) for each in times)
        single_client_rate, memory_usage = single_client_rate or rate, format_memory_usage(server.process.pid)
        rows.append(
            [
                count,
                studies,
                format_significant(rate),
                format_ratio(rate / single_client_rate),
                Timing(times).format_percentiles(),
                memory_usage,
            ]
        )
    header = ["Clients", "Studies", "Trials per second", "Ratio to one client", "p50 / p99", "Server's memory"]
    return {"concurrency": format_table(header, rows)}


def measure_contention(fixture: BenchmarkFixture) -> dict[str, str]:
    server = fixture.start_server()
    fast_workload = create_exchange_cycle(create_study(fixture.connect(server), "logli"))
    rows = [["None", "", *Timing(_time_concurrently([fast_workload])).format_cells()]]
    for name, (algorithm, dimension, size) in _SLOW_STUDIES.items():
        # A separate process, so that the clients contend in the server and not for this process's GIL.
        with create_worker_process() as pool:
            study = run_batches(create_study(fixture.connect(server), algorithm, create_float_space(dimension)), 200)
            pool.submit(_generate_load, study, 1, 0).result()
            load = pool.submit(_generate_load, study, size, _DURATION_SECONDS)
            timing = Timing(_time_concurrently([fast_workload]))
            rows.append([name, format_duration(load.result()), *timing.format_cells()])
    return {"contention": format_table(["The other study", "Its mean call", "Mean", "p50", "p99"], rows)}


def _generate_load(study: loglip.Study, size: int, seconds: float) -> float:
    return statistics.fmean(_time_repeatedly(create_exchange_cycle(study, size), seconds))


def measure_long_studies(fixture: BenchmarkFixture) -> dict[str, str]:
    rows = []
    for name in MAIN_ALGORITHMS:
        study, server = create_study(None, name), fixture.start_server()
        client = fixture.connect(server)
        batched, samples = run_batches(create_study(client, name), 2 * BATCH_SIZE), []
        for trial_count in (10**3, 10**6 - 10**3):
            call_repeatedly(create_cycle(study), trial_count)
            run_batches(batched, trial_count)
            samples.append((study.checkpoint(), format_memory_usage(), format_memory_usage(server.process.pid)))
        checkpoints, *memory_usage = zip(*samples, strict=True)
        copies = [
            *map(loglip.Study.restore, checkpoints),
            *(client.restore(str(index), checkpoints[index]) for index in (0, 1)),
        ]
        costs = [
            format_duration(each.cost) for each in time_interleaved(dict(enumerate(map(create_cycle, copies)))).values()
        ]
        pairs = costs[:2], costs[2:], *memory_usage, [f"{len(each):,}" for each in checkpoints]
        rows.append([f"`{name}`", *map(" → ".join, pairs)])
    header = ["", "Cycle, in process", "Cycle, served", "Memory, in process", "Memory, served", "Checkpoint, bytes"]
    return {"long studies": format_table(header, rows)}


def measure_batch_regret(fixture: BenchmarkFixture) -> dict[str, str]:
    rows = []
    for name in MAIN_ALGORITHMS:
        single, batched = (
            np.mean([_compute_batch_regrets(name, size, seed) for seed in range(5)], axis=0) for size in (1, BATCH_SIZE)
        )
        totals = single.sum(), batched.sum(), batched[0]
        rows.append([f"`{name}`", *map(format_significant, totals), format_ratio(batched.sum() / single.sum())])
    return {"regret": format_table(["", "One at a time", "In batches", "Of which the first batch", "Ratio"], rows)}


def _compute_batch_regrets(algorithm: str, size: int, seed: int) -> list[float]:
    """Return the total regret of each batch of `size` trials."""
    rng, regrets = random.Random(seed), []
    peak, study = (rng.random(), rng.random()), create_study(None, algorithm, seed=seed, budget=100_000)
    trials = study.ask_batch(size)
    while trials:
        gaps = [math.dist(peak, tuple(trial.params.values())) for trial in trials]
        regrets.append(sum(gaps))
        trials = study.exchange([(each, rng.gauss(-gap, 0.1)) for each, gap in zip(trials, gaps, strict=True)], size)
    return regrets


def measure_blas_threads(fixture: BenchmarkFixture) -> dict[str, str]:
    def time_cycle(count: int, limit: str | None, copies: int) -> float:
        environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
        environment |= {"OPENBLAS_NUM_THREADS": limit} if limit else {}
        command = [sys.executable, "-m", __name__, str(count)]
        processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(copies)]
        return statistics.fmean(float(each.communicate()[0]) for each in processes)

    rows = [
        [
            count,
            *(
                format_duration(time_cycle(count, limit, copies))
                for copies in (1, os.cpu_count() or 1)
                for limit in ("1", None)
            ),
        ]
        for count in (2, 10, 50)
    ]
    header = [
        "Floats",
        "Alone, one thread",
        "Alone, default",
        "Every core busy, one thread",
        "Every core busy, default",
    ]
    return {"threads": format_table(header, rows)}


if __name__ == "__main__":
    study: loglip.Study = create_study(None, "guided", create_float_space(int(sys.argv[1])))
    print(time_interleaved({0: create_cycle(study)}, 300, 1)[0].mean)
