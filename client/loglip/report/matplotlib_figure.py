"""Renders `Chart` objects as a matplotlib figure, without pyplot, so no display or global state is involved."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from loglip.report.chart import (
    COLORMAP,
    GRID_COLOR,
    LABEL_ROTATION,
    Band,
    Chart,
    Line,
    Mark,
    Scatter,
    list_legend_marks,
)

_PIXELS_PER_INCH = 96  # As in CSS.
_POINTS_PER_PIXEL = 72 / _PIXELS_PER_INCH
_LEGEND_COLUMNS = 4  # This many of the longest labels fit in one row.
_MARKERS = {"circle": "o", "cross": "x", "star": "*", "diamond": "D", "up": "^", "down": "v"}


def render_figure(charts: Sequence[Chart]) -> Figure:
    width, height = charts[0].size
    column_count = min(len(charts), max(900 // width, 1))
    row_count, legend_marks = math.ceil(len(charts) / column_count), list_legend_marks(charts)
    size = (
        column_count * width / _PIXELS_PER_INCH,
        (row_count * (height + 40 * bool(charts[0].title)) + 50 * bool(legend_marks)) / _PIXELS_PER_INCH,
    )
    with rc_context({"text.parse_math": False, "font.size": 9}):  # Do not parse "$...$" in names as TeX.
        figure = Figure(figsize=size, layout="constrained")
        artists: dict[str, Artist] = {}
        for index, chart in enumerate(charts, 1):
            axes = figure.add_subplot(row_count, column_count, index)
            artists |= {mark.label: _draw_mark(axes, mark) for mark in chart.marks if len(mark.x)}
            _configure_axes(axes, chart)
        if legend_marks:
            labels = [mark.label for mark in legend_marks]
            handles = [artists[label] for label in labels]
            figure.legend(handles, labels, loc="outside lower left", ncols=_LEGEND_COLUMNS, frameon=False)
    return figure


def _configure_axes(axes: Axes, chart: Chart) -> None:
    x, y = chart.x, chart.y
    axes.set(xscale="log" if x.log else "linear", yscale="log" if y.log else "linear", xlabel=x.label, ylabel=y.label)
    rotation: dict[str, Any] = (
        {"rotation": LABEL_ROTATION, "ha": "right", "rotation_mode": "anchor"} if chart.has_rotated_labels else {}
    )
    axes.set_xticks(list(x.ticks), list(x.ticks.values()), parse_math=False, **rotation)
    axes.set_yticks(list(y.ticks), list(y.ticks.values()), parse_math=False)
    axes.set(xlim=(x.low, x.high), ylim=(y.low, y.high), axisbelow=True)
    axes.minorticks_off()
    axes.grid(axis="y", color=GRID_COLOR)
    axes.spines[["top", "right"]].set_visible(False)
    if chart.title:
        axes.set_title(f"{chart.title}\n{chart.subtitle}", loc="left", fontsize="medium")
    if color_axis := chart.colorbar:
        colormap = ListedColormap(COLORMAP if color_axis.low < color_axis.high else COLORMAP[::-1])
        colorbar = axes.figure.colorbar(
            ScalarMappable(
                Normalize(min(color_axis.low, color_axis.high), max(color_axis.low, color_axis.high)), colormap
            ),
            ax=axes,
        )
        colorbar.set_ticks(list(color_axis.ticks), labels=list(color_axis.ticks.values()))
        colorbar.set_label(color_axis.label)


def _draw_mark(axes: Axes, mark: Mark) -> Artist:
    style = mark.style
    if isinstance(mark, Scatter):
        marker, size = _MARKERS[style.marker], 2 * style.size * _POINTS_PER_PIXEL
        size *= 0.7 if marker == "D" else 1  # matplotlib sizes a diamond by its side, not its diagonal.
        edge_width = 1 if marker == "x" else 0
        (markers,) = axes.plot(mark.x, mark.y, marker, color=style.color, alpha=style.opacity, ms=size, mew=edge_width)
        markers.set_clip_on(False)  # A point on a bound overlaps the frame.
        return markers
    if isinstance(mark, Line):
        line_style = "--" if style.dashed else "-"
        return axes.plot(
            mark.x, mark.y, line_style, color=style.color, alpha=style.opacity, lw=style.size * _POINTS_PER_PIXEL
        )[0]
    if isinstance(mark, Band):
        return axes.fill_between(mark.x, mark.low, mark.high, color=style.color, alpha=style.opacity, lw=0)
    polygons = [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)] for x0, x1, y0, y1 in mark.compute_rectangles()]
    fill_options: dict[str, Any] = (
        {"hatch": "////", "fc": "none", "ec": style.color} if style.dashed else {"fc": style.color}
    )
    return axes.add_collection(PolyCollection(polygons, alpha=style.opacity, lw=0, antialiased=False, **fill_options))
