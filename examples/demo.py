"""Tune a clinic's staffing over gRPC, and kill the server halfway through each study.

`guided` minimizes the cost with a limit on the waiting time. `logli` takes no outcome constraint, so it minimizes the
cost alone. Each recommendation and the start configuration are then evaluated on validation seeds that no trial used.
"""

import math
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import clinic

import loglip

FIRST_VALIDATION_SEED = 2**32  # Trial seeds are below this.
OUTCOME_CONSTRAINTS = {"guided": [f"wait <= {clinic.MAX_WAIT}"], "logli": []}  # By algorithm.


class Server:
    """A `loglip serve` process. It binds a free port when first started, and the same port after a restart."""

    def __init__(self, store: Path) -> None:
        self.store, self.address = store, "127.0.0.1:0"
        self.start()

    def start(self) -> None:
        command = [sys.executable, "-m", "loglip", "serve", "--address", self.address, "--store", str(self.store)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().strip()
        if not self.address:
            raise SystemExit(self.process.communicate()[1])

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()


def optimize_with_crash(study: loglip.Study, workers: int, server: Server) -> loglip.Estimate:
    finished = threading.Event()

    def crash_halfway() -> None:
        while (status := study.status()).completed < status.budget // 2:
            if finished.wait(0.05):
                return
        server.kill()
        print(f"Killed the server after {status.completed} results. Restarting it.", flush=True)
        server.start()

    crash_thread = threading.Thread(target=crash_halfway)
    crash_thread.start()
    try:
        return study.optimize(lambda trial: clinic.simulate_day(trial.params, trial.seed), workers=workers)
    finally:
        finished.set()
        crash_thread.join()


def format_validation_outputs(params: Mapping[str, Any], days: int) -> list[str]:
    results, texts = [clinic.simulate_day(params, FIRST_VALIDATION_SEED + day) for day in range(days)], []
    for name, number_format in ("cost", ",.0f"), ("wait", ".1f"):
        values = [result[name] for result in results]
        half_width = 1.96 * statistics.stdev(values) / math.sqrt(days)
        texts.append(f"{statistics.mean(values):{number_format}} ± {half_width:{number_format}}")
    return texts


def format_params(params: Mapping[str, Any]) -> str:
    return "{nurses} nurses, {doctors} doctors, {routing}, {bookings:.1f} bookings per hour".format(**params)


@click.command(help=__doc__)
@click.option("--budget", type=click.IntRange(2), default=1000, show_default=True, help="Trials for each study.")
@click.option("--days", type=click.IntRange(2), default=300, show_default=True, help="Validation days per result.")
@click.option("--workers", type=click.IntRange(1), default=4, show_default=True)
def main(budget: int, days: int, workers: int) -> None:
    start_time = time.monotonic()
    rows = [("start", clinic.START, "", "", "")]
    with tempfile.TemporaryDirectory() as directory:
        server = Server(Path(directory, "studies.db"))
        try:
            with loglip.connect(server.address) as client:
                for name, constraints in OUTCOME_CONSTRAINTS.items():
                    print(f"\nTuning the clinic with {name}: {workers} workers, through {server.address}.", flush=True)
                    study = client.create_study(
                        name,
                        clinic.SPACE,
                        objectives={"cost": "minimize"},
                        outcome_constraints=constraints,
                        budget=budget,
                        algorithm=name,
                        start=clinic.START,
                    )
                    best = optimize_with_crash(study, workers, server)
                    result_count, size = f"{study.status().completed:,}", f"{len(study.checkpoint()):,} bytes"
                    rows.append((name, best.params, ", ".join(constraints) or "none", result_count, size))
        finally:
            server.kill()

    print(f"\nMeans of {days} validation days, with 95% intervals. A negative cost is a profit; wait is in minutes.\n")
    format_row = "{:7}{:>14}{:>12}{:>11}{:>9}{:>13}   {}".format
    print(format_row("", "cost", "wait", "limit", "results", "checkpoint", "configuration"))
    for name, params, *details in rows:
        print(
            format_row(name, *format_validation_outputs(params, days), *details, format_params(params)),
            flush=True,
        )
    print(f"\nDone in {time.monotonic() - start_time:.0f} s.")


if __name__ == "__main__":
    main()
