"""Compares `BufferedStudy` with plain remote calls: throughput, latency of `ask`, and regret.

See docs/benchmarks/buffered.md.
"""

import logging
import math
import random
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import psutil

import loglip
from benchmarks.markdown import format_significant, format_table, publish_tables
from benchmarks.timing import format_duration, format_ratio
from tests.servers import ServerProcess

SPACE = {"a": loglip.Float(0, 1), "b": loglip.Float(0, 1)}
START = {"a": 0.1, "b": 0.9}
NOISE_STD = 0.1
REQUESTS_PER_SECOND = 500
RATE_FACTORS = 2, 10
WARM_UP_RESULTS = 20_000


class Objective:
    """A cone with a random apex, and Gaussian noise."""

    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)
        self._apex = self._rng.uniform(0.2, 0.8), self._rng.uniform(0.2, 0.8)

    def compute_gap(self, params: dict[str, float]) -> float:
        return math.dist((params["a"], params["b"]), self._apex)

    def evaluate(self, trial: loglip.Trial) -> float:
        return self._rng.gauss(-self.compute_gap(trial.params), NOISE_STD)


def create_study(client: loglip.Client, name: str, **options: object) -> loglip.Study:
    return client.create_study(name, SPACE, direction="maximize", start=START, **options)


def run_plain_loop(study: loglip.Study, objective: Objective, seconds: float) -> None:
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        study.tell(trial := study.ask(), objective.evaluate(trial))


def run_buffered_loop(study: loglip.Study, objective: Objective, seconds: float) -> None:
    """Wait for a trial instead of taking a fallback, so that every result is of a trial that the study proposed."""
    deadline = time.perf_counter() + seconds
    with loglip.BufferedStudy(study) as buffered:
        while time.perf_counter() < deadline:
            for _ in range(buffered.get_status().buffered):
                buffered.tell(trial := buffered.ask(), objective.evaluate(trial))
            time.sleep(0.001)


def measure_throughput(client: loglip.Client, server: ServerProcess, algorithm: str, seconds: float) -> list[str]:
    study, objective = create_study(client, f"throughput-{algorithm}", algorithm=algorithm), Objective(0)
    while (count := study.status().completed) < WARM_UP_RESULTS:
        study.tell_batch((trial, objective.evaluate(trial)) for trial in study.ask_batch(min(count // 4 + 8, 4096)))

    def read_counters() -> np.ndarray:
        cpu_seconds = time.process_time() + sum(psutil.Process(server.process.pid).cpu_times()[:2])
        return np.array([study.status().completed, time.perf_counter(), cpu_seconds])

    def measure_rates(run_loop: Callable[[loglip.Study, Objective, float], None]) -> np.ndarray:
        initial_counters = read_counters()
        run_loop(study, objective, seconds)
        result_count, *durations = read_counters() - initial_counters
        return result_count / np.array(durations)

    rates = np.median([[measure_rates(run_plain_loop), measure_rates(run_buffered_loop)] for _ in range(3)], axis=0)
    cells = [
        (format_significant(plain), format_significant(buffered), format_ratio(buffered / plain))
        for plain, buffered in rates.T
    ]
    return [f"`{algorithm}`", *cells[0], *cells[1]]


def run_requests(
    study: loglip.Study | loglip.BufferedStudy, objective: Objective, count: int, rate: float = REQUESTS_PER_SECOND
) -> list[tuple[float, float, bool]]:
    """Serve paced requests. Return the duration of each `ask`, its trial's gap, and whether it was a fallback."""
    samples = []
    for _ in range(count):
        start_time = time.perf_counter()
        trial = study.ask()
        samples.append((time.perf_counter() - start_time, objective.compute_gap(trial.params), trial.is_fallback))
        study.tell(trial, objective.evaluate(trial))
        time.sleep(max(start_time + 1 / rate - time.perf_counter(), 0))
    return samples


def measure_latency(client: loglip.Client, server: ServerProcess, count: int) -> list[list[str]]:
    study, objective = client.study("throughput-guided"), Objective(0)
    samples = {"Remote, server up": run_requests(study, objective, count)}
    initial_status = study.status()
    with loglip.BufferedStudy(study, timeout=60) as buffered:
        samples["Buffered, server up"] = run_requests(buffered, objective, count)
        server.suspend()
        samples["Buffered, server frozen"] = run_requests(buffered, objective, count)
        server.process.send_signal(signal.SIGCONT)
        buffered.flush()
        server.kill()
        samples["Buffered, server dead"] = run_requests(buffered, objective, count)
        server.start()
    status = study.status()
    assert status.completed + status.added == initial_status.completed + initial_status.added + 3 * count
    return [
        [label, *map(format_duration, np.percentile(durations, [50, 99])), f"{np.mean(fallbacks):.0%}"]
        for label, (durations, _, fallbacks) in ((label, np.transpose(each)) for label, each in samples.items())
    ]


def measure_regret(client: loglip.Client, count: int, seed_count: int) -> list[list[str]]:
    """Buffered rates are multiples of the rate that the plain loop reaches, so that they scale with the machine."""
    results: dict[str, list[tuple[float, float, float]]] = {}
    for seed in range(seed_count):
        plain_rate = math.inf
        for factor in 1, *RATE_FACTORS:
            study, objective = create_study(client, f"regret-{seed}-{factor}", seed=seed), Objective(seed)
            if factor == 1:
                label, start_time = "Remote", time.perf_counter()
                samples = run_requests(study, objective, count, math.inf)
                plain_rate = count / (time.perf_counter() - start_time)
            else:
                label = f"Buffered, at {factor} times its rate"
                with loglip.BufferedStudy(study) as buffered:
                    samples = run_requests(buffered, objective, count, factor * plain_rate)
            _, mean_gap, fallback_fraction = np.mean(samples, axis=0)
            results.setdefault(label, []).append(
                (mean_gap, objective.compute_gap(study.best().params), fallback_fraction)
            )
    means = {label: np.mean(rows, axis=0) for label, rows in results.items()}
    return [
        [label, f"{regret:.4f}", f"{gap:.4f}", f"{fraction:.0%}"] for label, (regret, gap, fraction) in means.items()
    ]


@click.command()
@click.option("--seconds", default=3.0, help="The duration of each throughput measurement.")
@click.option("--requests", "request_count", default=2000, help="For each latency and regret measurement.")
@click.option("--seeds", "seed_count", default=5, help="For the regret.")
@click.option("--dry-run", is_flag=True, help="Print the tables, and leave the page unchanged.")
def main(seconds: float, request_count: int, seed_count: int, dry_run: bool) -> None:
    logging.getLogger("loglip").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(dir=".") as directory:  # The system's directory may be in memory.
        server = ServerProcess(Path(directory, "studies.db"), Path(directory, "server.log"))
        try:
            with loglip.connect(server.address) as client:
                rows = [measure_throughput(client, server, algorithm, seconds) for algorithm in ("guided", "logli")]
                table = format_table(
                    ["Algorithm", "Remote, per s", "Buffered", "Ratio", "Remote, per CPU s", "Buffered", "Ratio"], rows
                )
                publish_tables("buffered.md", {"throughput": table}, dry_run)
                table = format_table(
                    ["`ask`", "Median", "p99", "Fallbacks"], measure_latency(client, server, request_count)
                )
                publish_tables("buffered.md", {"latency": table}, dry_run)
                if seed_count:
                    header = ["Calls", "Mean regret of a trial", "Gap of the recommendation", "Fallbacks"]
                    table = format_table(header, measure_regret(client, request_count, seed_count))
                    publish_tables("buffered.md", {"regret": table}, dry_run)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
