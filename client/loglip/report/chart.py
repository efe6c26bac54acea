"""A declarative description of a chart, which `svg` and `matplotlib_figure` both render."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from loglip.report.ticks import compute_linear_ticks, compute_log_ticks
from loglip_core.space import Array

TEXT_COLOR, MUTED_COLOR, GRID_COLOR = "#1c2430", "#5b6675", "#e6e9ee"
COLORMAP = ("#fafbfc", "#eff4f9", "#e1edf6", "#d0e3f2", "#bcd8ed", "#a5cae6", "#8bbadf", "#6fa8d6", "#5194cb")
LABEL_ROTATION = 45  # Degrees, for x tick labels that would otherwise overlap.

_AXIS_PADDING = 0.05  # Fraction of the data range that is added at each end.
_MIN_MAGNITUDE = 1e-295  # Smaller data is drawn as 0, because the tick step would underflow.

Marker: TypeAlias = Literal["circle", "cross", "star", "diamond", "up", "down"]


@dataclass(frozen=True)
class Style:
    color: str
    size: float = 0  # A marker's radius or a line's width, in pixels.
    opacity: float = 1
    marker: Marker = "circle"
    dashed: bool = False


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: dict[float, str]
    log: bool = False

    @classmethod
    def from_range(cls, label: str, low: float, high: float, *, log: bool = False, integer: bool = False) -> Self:
        """Return a padded axis for data from `low` to `high`. `integer` restricts the ticks to integers."""
        if not log and max(abs(low), abs(high)) < _MIN_MAGNITUDE:
            low = high = 0.0
        if high - low <= 1e-12 * abs(high):
            low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
        if log:
            factor = math.exp(_AXIS_PADDING * (math.log(high) - math.log(low)))
            limits = low / factor, high * factor
        else:
            limits = low - _AXIS_PADDING * (high - low), high + _AXIS_PADDING * (high - low)
        ticks = compute_log_ticks(*limits) if log and high >= 10 * low else compute_linear_ticks(*limits, integer)
        return cls(label, *limits, ticks, log)

    def with_limits(self, low: float, high: float) -> Self:
        """Return a copy with other limits. `low > high` reverses the axis."""
        ticks = {tick: label for tick, label in self.ticks.items() if min(low, high) <= tick <= max(low, high)}
        return replace(self, low=low, high=high, ticks=ticks)

    def normalize(self, values: ArrayLike) -> Array:
        """Map `values` to fractions of the axis, clipped to [0, 1]."""
        transform = np.log if self.log else np.positive
        low, high = transform(self.low), transform(self.high)
        return np.asarray(np.clip((transform(np.asarray(values, float)) - low) / (high - low), 0, 1))


@dataclass(frozen=True)
class Scatter:
    label: str  # For every kind of mark, an empty label omits it from the legend.
    style: Style
    x: Array
    y: Array
    tooltips: Sequence[str] = ()
    links: Sequence[str] = ()  # The URL that each point opens. The tooltip is the link's name.


@dataclass(frozen=True)
class Line:
    label: str
    style: Style
    x: Array
    y: Array


@dataclass(frozen=True)
class Band:
    label: str
    style: Style
    x: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Region:
    """The grid cells where `mask[row, column]` is True. `x` and `y` are cell edges. A dashed style is hatched."""

    label: str
    style: Style
    x: Array
    y: Array
    mask: NDArray[np.bool_]

    def compute_rectangles(self) -> Array:
        """Return (left, right, bottom, top) for each horizontal run of cells. Equal adjacent rows are merged."""
        is_new_row = np.append(True, np.diff(self.mask, axis=0).any(1))
        rows, columns = np.nonzero(np.diff(self.mask[is_new_row], prepend=False, append=False))
        y = self.y[np.append(is_new_row, True)]
        return np.column_stack([self.x[columns[::2]], self.x[columns[1::2]], y[rows[::2]], y[rows[::2] + 1]])


Mark: TypeAlias = Scatter | Line | Band | Region


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    marks: Sequence[Mark]  # from back to front
    size: tuple[int, int]  # width and height, in pixels
    title: str = ""
    subtitle: str = ""
    colorbar: Axis | None = None  # The values that `COLORMAP` spans.

    @property
    def has_rotated_labels(self) -> bool:
        return max(map(len, self.x.ticks.values()), default=0) * len(self.x.ticks) > self.size[0] / 8.5


def list_legend_marks(charts: Sequence[Chart]) -> list[Mark]:
    """Return one non-empty mark for each distinct label."""
    return list({mark.label: mark for chart in charts for mark in chart.marks if mark.label and len(mark.x)}.values())
