"""Experiments on CPU time, checkpoint size and memory."""

import random
from functools import partial

import psutil

from benchmarks.markdown import format_table
from benchmarks.papers.output import COLORS, ExperimentOutput, create_panels, fit_exponent, format_log_ticks
from benchmarks.papers.problems import NOISE
from benchmarks.papers.regret import HALVING_EDGES, tune_options
from benchmarks.papers.results import ResultStore, format_options
from benchmarks.papers.runner import measure_cpu_seconds, run_algorithm
from benchmarks.processes import run_in_subprocess
from loglip import ABLiN, Float, Guided, Hoo, LogLi, LogLiPaper, Study, Zooming
from loglip_core.algorithms.base import Options

_TRIAL_COUNTS = 10**3, 10**6
_MAX_CHECKPOINT_BYTES = {"logli-paper": (256, 640), "logli": (384, 768), "guided": (1024, 4096)}  # with 2 and 10 floats


def run_running_time(results: ResultStore) -> ExperimentOutput:
    horizons = [3_000, 10_000, 30_000, 100_000]
    complexities = {"logli-paper": "T", "ablin": "T", "hoo": "T log T", "zooming": "T²"}
    figure, (grid,) = create_panels(1, 2, height=3.8, sharey=True)
    rows = []
    for options in (
        LogLiPaper(noise=NOISE),
        ABLiN(noise=NOISE, edges=HALVING_EDGES),
        Hoo(noise=NOISE),
        Zooming(noise=NOISE),
        LogLi(),
        Guided(),
    ):
        rows.append([f"`{options.name}`", complexities.get(options.name, "")])
        for axes, name in zip(grid, ("peak", "flat"), strict=True):
            times = [
                results.get(
                    options.name,
                    f"seconds {name} T={horizon} {format_options(options)}".strip(),
                    partial(measure_cpu_seconds, options, name, horizon),
                )
                for horizon in horizons
            ]
            axes.loglog(horizons, times, "o-", color=COLORS[options.name], label=options.name)
            axes.set(xlabel="budget T", title=f"a {name} reward" if name == "flat" else "a peak")
            rows[-1] += [f"{fit_exponent(horizons, times):.2f}", f"{1e6 * times[-1] / horizons[-1]:.0f}"]
    grid[0].set_ylabel("CPU seconds")
    for axes in grid:
        for power, style, label in ((1, "--", "slope of T"), (2, ":", "slope of T²")):
            axes.loglog(
                horizons, [0.008 * (t / horizons[0]) ** power for t in horizons], style, color="grey", label=label
            )
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    header = ["Algorithm", "Claimed complexity", "Peak: exponent", "µs per trial", "Flat: exponent", "µs per trial"]
    return ExperimentOutput(format_table(header, rows, label_count=2), figure)


def _measure_max_checkpoint(options: Options, name: str, horizon: int) -> int:
    return max(run_algorithm(options, name, horizon, 0, sample_count=200).checkpoint_bytes)


def run_checkpoint_growth(results: ResultStore) -> ExperimentOutput:
    horizons, titles = [10**3, 10**4, 10**5, 10**6], {"section5-1": "section 5", "flat": "a flat reward"}
    figure, (grid,) = create_panels(1, 2, sharey=True)
    proof_options, rows = ABLiN(noise=NOISE), []
    for axes, (name, title) in zip(grid, titles.items(), strict=True):
        for options in (LogLi(), *tune_options(results), proof_options):
            keys = {horizon: f"largest {name} T={horizon} {format_options(options)}".strip() for horizon in horizons}
            sizes = [
                results.get(options.name, key, partial(_measure_max_checkpoint, options, name, t))
                for t, key in keys.items()
            ]
            suffix, style = (", the proof's constants", "o:") if options is proof_options else ("", "o-")
            axes.loglog(horizons, sizes, style, color=COLORS[options.name], label=options.name + suffix)
            rows.append([title, f"`{options.name}`{suffix}", *(f"{size:,}" for size in sizes)])
        axes.set(xlabel="budget T", title=title)
        format_log_ticks(axes.yaxis)
    grid[0].set_ylabel("largest checkpoint, bytes")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return ExperimentOutput(
        format_table(["Reward", "Algorithm", *(f"T = {horizon:,}" for horizon in horizons)], rows, label_count=2),
        figure,
    )


def measure_footprint(options: Options, dimension: int) -> list[list[int]]:
    """Return [largest checkpoint so far, resident memory] in bytes, for a `Study` at each of `_TRIAL_COUNTS`."""
    space = {f"x{i}": Float(-1, 2) for i in range(dimension)}
    study = Study(space, direction="maximize", budget=_TRIAL_COUNTS[-1], algorithm=options)
    noise, max_bytes, measurements = random.Random(0), 0, []
    for trial in study:
        study.tell(trial, noise.gauss(-max(abs(x - 0.1) for x in trial.params.values()) / 3, NOISE))
        trial_count = trial.number + 1
        if trial_count <= _TRIAL_COUNTS[0] or trial_count % 499 == 0:
            max_bytes = max(max_bytes, len(study.checkpoint()))
        if trial_count in _TRIAL_COUNTS:
            measurements.append([max_bytes, psutil.Process().memory_info().rss])
    return measurements


def run_memory(results: ResultStore) -> ExperimentOutput:
    rows = []
    for options in (LogLiPaper(), LogLi(), Guided()):
        for dimension, limit in zip((2, 10), _MAX_CHECKPOINT_BYTES[options.name], strict=True):
            early, late = results.get(
                options.name,
                f"footprint floats={dimension}",
                partial(run_in_subprocess, measure_footprint, options, dimension),
            )
            sizes = [f"{size:,}" for size in (limit, early[0], late[0])]
            rows.append([f"`{options.name}`", dimension, *sizes, f"{(late[1] - early[1]) / 1024:+,.0f}"])
    header = ["Algorithm", "Floats", "Limit, bytes", "Largest by 1,000 trials", "By 1,000,000", "Change in memory, KiB"]
    return ExperimentOutput(format_table(header, rows))
