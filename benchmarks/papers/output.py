"""An experiment's output, and the formatting and plotting helpers that the experiments share."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.papers.runner import Run

# The Okabe-Ito palette, which is colorblind-safe.
COLORS = {
    "guided": "#0072b2",
    "logli": "#009e73",
    "logli-paper": "#000000",
    "ablin": "#e69f00",
    "zooming": "#d55e00",
    "hoo": "#cc79a7",
    "ucb1": "#56b4e9",
}


class ExperimentOutput(NamedTuple):
    table: str | None
    figure: Figure | None = None


def format_regret(runs: Sequence[Run]) -> str:
    """Format the mean final regret and its standard error."""
    regrets = [run.regret[-1] for run in runs]
    error = f" ± {statistics.stdev(regrets) / math.sqrt(len(runs)):,.0f}" if len(runs) > 1 else ""
    return f"{statistics.mean(regrets):,.0f}{error}"


def fit_exponent(horizons: Sequence[int], values: Sequence[float]) -> float:
    """Return the least-squares slope of log `values` against log `horizons`."""
    return float(np.polyfit(np.log(horizons), np.log(values), 1)[0])


def create_panels(rows: int, columns: int, height: float = 3.4, **shared: str | bool) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(10, height * rows), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **shared)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def format_log_ticks(axis: Axis) -> None:
    """Label a log axis at 1, 3, 10 and so on, in fixed-point notation."""
    axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter("{x:,.0f}")
    axis.set_minor_formatter(NullFormatter())


def plot_mean_curve(
    axes: Axes, name: str, horizon: int, series: Sequence[Sequence[float]], label: str = "", style: str = "-"
) -> None:
    """Plot the mean of `series`, each of which has evenly spaced samples up to `horizon`."""
    mean = np.mean(series, axis=0)
    times = np.arange(1, len(mean) + 1) * horizon / len(mean)
    axes.plot(times, mean, style, color=COLORS[name], label=label or name)
    axes.set_xlim(0, horizon)
    axes.xaxis.set_major_formatter(lambda t, _: f"{t / 1000:g}k" if t else "0")
