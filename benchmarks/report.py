"""Measure the report's page size, CPU time and peak memory as the trial log grows."""

import time
import tracemalloc
from functools import partial

import click
import numpy as np

import loglip
from benchmarks.markdown import format_table, publish_tables
from benchmarks.spaces import create_float_space
from loglip import report


def _create_logged_study(dimension: int, trial_count: int) -> loglip.Study:
    """Return the worst case for the report: no configuration repeats, and one trial in twenty failed."""
    space, rng = create_float_space(dimension), np.random.default_rng(0)
    study = loglip.Study(space, direction="minimize", algorithm="logli", log=True)
    points = rng.random((trial_count, dimension))
    costs = ((points - 0.3) ** 2).sum(1) + rng.normal(0, 0.1, trial_count)
    study.add(
        (dict(zip(space, point.tolist(), strict=True)), None if rng.random() < 0.05 else cost)
        for point, cost in zip(points, costs.tolist(), strict=True)
    )
    return study


@click.command(help=__doc__)
def main() -> None:
    rows = []
    for dimension, trial_count in (2, 1000), (2, 10_000), (2, 100_000), (20, 1000), (20, 10_000), (20, 100_000):
        render = partial(report.html, _create_logged_study(dimension, trial_count))
        start_time = time.process_time()
        page_bytes = len(render().encode())
        seconds = time.process_time() - start_time
        tracemalloc.start()
        render()
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append(
            [dimension, f"{trial_count:,}", f"{page_bytes / 1e6:.2f}", f"{seconds:.1f}", f"{peak_bytes / 1e6:.0f}"]
        )
    header = ["Parameters", "Logged trials", "Page, MB", "CPU, s", "Peak memory, MB"]
    publish_tables("report.md", {"report": format_table(header, rows, label_count=0)})


if __name__ == "__main__":
    main()
