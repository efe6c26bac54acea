"""Measures the time that `loglip tune` adds to a run, and the CLI's startup time. See docs/benchmarks/overhead.md.

The cost of a run is the slope between a short and a long study, which excludes startup. The slopes for starting the
same program from a bare loop, and for the same asks and tells in process, are subtracted from it.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click

import loglip
from benchmarks.markdown import format_table, publish_tables
from benchmarks.timing import time_call

LOGLIP = str(Path(sys.executable).with_name("loglip"))
SHORT_BUDGET, LONG_BUDGET = 20, 420
CASES = {  # The algorithm, and the number of small files in the working directory.
    "guided, an empty directory": ("guided", 0),
    "guided, 30 files": ("guided", 30),
    "guided, 1,000 files": ("guided", 1000),
    "logli, an empty directory": ("logli", 0),
}


def time_command(*command: str, cwd: Path | None = None) -> float:
    return time_call(lambda: subprocess.run(command, cwd=cwd, check=True, capture_output=True))


def compute_slope(timer: Callable[[int], float]) -> float:
    return (timer(LONG_BUDGET) - timer(SHORT_BUDGET)) / (LONG_BUDGET - SHORT_BUDGET)


def measure_run_overhead(algorithm: str, file_count: int) -> float:
    def time_tune(budget: int) -> float:
        with tempfile.TemporaryDirectory(dir=".") as directory:  # The system's directory may be in memory.
            for index in range(file_count):
                Path(directory, f"data-{index}").write_bytes(bytes(1000))
            flags = f"--float x=0:1 --float y=0:1 --maximize --budget {budget} --algorithm {algorithm}"
            return time_command(
                LOGLIP, "tune", *flags.split(), "--", "printf", "%.0s%s", "{y}", "{x}", cwd=Path(directory)
            )

    def time_bare_loop(budget: int) -> float:
        return sum(time_command("printf", "%.0s%s", "0.5", "0.5") for _ in range(budget))

    def time_in_process(budget: int) -> float:
        start_time, space = time.perf_counter(), {"x": loglip.Float(0, 1), "y": loglip.Float(0, 1)}
        study = loglip.Study(space, direction="maximize", budget=budget, algorithm=algorithm)
        for trial in study:
            study.tell(trial, trial.params["x"])
        return time.perf_counter() - start_time

    return compute_slope(time_tune) - compute_slope(time_bare_loop) - compute_slope(time_in_process)


def time_fsync() -> float:
    with tempfile.TemporaryFile(dir=".", buffering=0) as file:
        start_time = time.perf_counter()
        for _ in range(100):
            file.write(bytes(4096))
            os.fsync(file.fileno())
        return (time.perf_counter() - start_time) / 100


def time_startup(*command: str) -> float:
    return statistics.median(time_command(*command) for _ in range(9))


@click.command()
@click.option("--rounds", default=5)
def main(rounds: int) -> None:
    python, imports = "`python -c pass`", '`python -c "import numpy, click"`'
    rows: dict[str, tuple[Callable[[], float], str]] = {  # Each row's timer and its reference row.
        python: (lambda: time_startup(sys.executable, "-c", "pass"), python),
        **{
            f"Added to a run: {name}": (lambda c=case: measure_run_overhead(*c), python) for name, case in CASES.items()
        },
        "One sync to disk, which each run includes": (time_fsync, python),
        imports: (lambda: time_startup(sys.executable, "-c", "import numpy, click"), imports),
        "`loglip --help`": (lambda: time_startup(LOGLIP, "--help"), imports),
        "`loglip tune --help`": (lambda: time_startup(LOGLIP, "tune", "--help"), imports),
    }
    times = [{name: timer() for name, (timer, _) in rows.items()} for _ in range(rounds)]
    medians = {name: statistics.median(round_times[name] for round_times in times) for name in rows}
    ratios = {name: medians[name] / medians[reference] for name, (_, reference) in rows.items()}
    lines = [[name, f"{1000 * medians[name]:.1f}", f"{ratios[name]:.2f}"] for name in rows]
    publish_tables("overhead.md", {"overhead": format_table(["Measurement", "ms", "Ratio"], lines)})


if __name__ == "__main__":
    main()
