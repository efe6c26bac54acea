"""Renders a `Chart` as an SVG element."""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import ArrayLike

from loglip.report.chart import (
    COLORMAP,
    GRID_COLOR,
    LABEL_ROTATION,
    Axis,
    Band,
    Chart,
    Line,
    Mark,
    Region,
    Scatter,
    Style,
)
from loglip.report.markup import build_element
from loglip_core.space import Array

Scale: TypeAlias = Callable[[ArrayLike], Array]  # Maps data values to pixels.

_CHARACTER_WIDTH = 7.4  # Approximate, in pixels, for tick labels.
_MIN_OUTLINED_SIZE = 4  # A marker with at least this radius has a white edge.
_MARKER_VERTICES = {
    "cross": [(-1, -1), (1, 1), (0, 0), (1, -1), (-1, 1), (0, 0)],
    "diamond": [(0, -1), (1, 0), (0, 1), (-1, 0)],
    "up": [(0, -1), (1, 0.8), (-1, 0.8)],
    "down": [(0, 1), (1, -0.8), (-1, -0.8)],
    "star": [(r * math.sin(i * math.pi / 5), -r * math.cos(i * math.pi / 5)) for i, r in enumerate([1, 0.45] * 5)],
}


def render_chart(chart: Chart, description: str) -> Element:
    width, height = chart.size
    left = 36 + _estimate_label_width(chart.y)
    right = width - (88 + _estimate_label_width(chart.colorbar) if chart.colorbar else 16)
    top, bottom = 8, height - 26 - 22 * bool(chart.x.label)
    if chart.has_rotated_labels:
        height += round(_estimate_label_width(chart.x) * math.sin(math.radians(LABEL_ROTATION))) - 8
        left = max(left, _estimate_label_width(chart.x) * math.cos(math.radians(LABEL_ROTATION)) - 16)

    def scale_x(values: ArrayLike) -> Array:
        return left + (right - left) * chart.x.normalize(values)

    def scale_y(values: ArrayLike) -> Array:
        return bottom + (top - bottom) * chart.y.normalize(values)

    elements = []
    for value, label in chart.y.ticks.items():
        elements.append(build_element("path", d=f"M{left:.0f} {scale_y(value):.1f}H{right:.0f}", stroke=GRID_COLOR))
        elements.append(render_text(label, left - 8, scale_y(value) + 4, "end"))
    for value, label in chart.x.ticks.items():
        elements.append(build_element("path", d=f"M{scale_x(value):.1f} {bottom}v5", class_="axis"))
        elements.append(
            render_text(
                label, scale_x(value), bottom + 19, *(("end", -LABEL_ROTATION) if chart.has_rotated_labels else ())
            )
        )
    elements.append(build_element("path", d=f"M{left:.0f} {bottom}H{right:.0f}", class_="axis"))
    elements.append(render_text(chart.x.label, (left + right) / 2, height - 8, css_class="label"))
    elements.append(render_text(chart.y.label, 13, (top + bottom) / 2, rotation=-90, css_class="label"))
    elements += [_render_mark(mark, scale_x, scale_y) for mark in chart.marks if len(mark.x)]
    if chart.colorbar:
        elements += _render_colorbar(chart.colorbar, right + 24, top, bottom)
    has_links = any(isinstance(mark, Scatter) and mark.links for mark in chart.marks)
    role = "group" if has_links else "img"  # Screen readers skip the content of an image.
    return build_element("svg", *elements, viewBox=f"0 0 {width} {height}", role=role, aria_label=description)


def render_swatch(mark: Mark) -> Element:
    """Render the sample of `mark` that its legend entry shows."""
    limits = np.array([1.0, 19.0])
    sample: Mark
    if isinstance(mark, Scatter):
        sample = Scatter("", mark.style, np.array([10.0]), np.array([10.0]))
    elif isinstance(mark, Line):
        sample = Line("", mark.style, limits, np.full(2, 10.0))
    else:
        sample = Region("", mark.style, limits, np.array([4.0, 16.0]), np.ones((1, 1), bool))
    return build_element("svg", _render_mark(sample, np.asarray, np.asarray), viewBox="0 0 20 20", aria_hidden="true")


def render_hatch_pattern(style: Style) -> Element:
    """Render the `#hatch` pattern. A page with hatched regions must include it once."""
    stripe = build_element("path", d="M4 0v8", stroke=style.color)
    pattern = build_element("pattern", stripe, id="hatch", width=8, height=8, patternUnits="userSpaceOnUse")
    pattern.set("patternTransform", "rotate(45)")
    return build_element("svg", pattern, class_="definitions", aria_hidden="true")


def _estimate_label_width(axis: Axis) -> float:
    return _CHARACTER_WIDTH * max(map(len, axis.ticks.values()), default=0)


def render_text(
    text: str, x: float | Array, y: float | Array, anchor: str = "middle", rotation: int = 0, css_class: str = "tick"
) -> Element:
    return build_element(
        "text", text, transform=f"translate({x:.1f} {y:.1f})rotate({rotation})", text_anchor=anchor, class_=css_class
    )


def _render_colorbar(axis: Axis, left: float, top: float, bottom: float) -> Iterator[Element]:
    step = (bottom - top) / len(COLORMAP)
    for i, color in enumerate(COLORMAP, 1):
        yield build_element("path", d=f"M{left:.0f} {bottom - i * step:.1f}h14v{step:.1f}h-14z", fill=color)
    for value, label in axis.ticks.items():
        yield render_text(label, left + 21, bottom + (top - bottom) * axis.normalize(value) + 4, "start")
    yield build_element("path", d=f"M{left:.0f} {top}h14V{bottom}h-14z", fill="none", class_="axis")
    yield render_text(
        axis.label, left + 46 + _estimate_label_width(axis), (top + bottom) / 2, rotation=-90, css_class="label"
    )


def format_path(x: Array, y: Array) -> str:
    return "M" + " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))


def _render_mark(mark: Mark, scale_x: Scale, scale_y: Scale) -> Element:
    style = mark.style
    if isinstance(mark, Scatter):
        tooltips = mark.tooltips or [""] * len(mark.x)
        markers = [
            _render_marker(style, *arguments)
            for arguments in zip(scale_x(mark.x), scale_y(mark.y), tooltips, strict=True)
        ]
        if mark.links:
            links = zip(markers, mark.links, tooltips, strict=True)
            markers = [build_element("a", marker, href=link, aria_label=tooltip) for marker, link, tooltip in links]
        edge_color = style.color if style.marker == "cross" else "white" if style.size >= _MIN_OUTLINED_SIZE else "none"
        return build_element(
            "g", *markers, fill=style.color, fill_opacity=style.opacity, stroke=edge_color, stroke_width=1.3
        )
    if isinstance(mark, Line):
        stroke = {
            "stroke": style.color,
            "stroke_width": style.size,
            "stroke_dasharray": "5 4" * style.dashed or "none",
        }
        return build_element(
            "path", d=format_path(scale_x(mark.x), scale_y(mark.y)), fill="none", opacity=style.opacity, **stroke
        )
    if isinstance(mark, Band):
        outline = format_path(scale_x(np.append(mark.x, mark.x[::-1])), scale_y(np.append(mark.low, mark.high[::-1])))
        return build_element("path", d=outline + "z", fill=style.color, opacity=style.opacity)
    rectangles = mark.compute_rectangles()
    pixels = np.hstack([scale_x(rectangles[:, :2]), scale_y(rectangles[:, 2:])]).round().astype(int).tolist()
    path = "".join(f"M{left} {low}H{right}V{high}H{left}z" for left, right, low, high in pixels if low != high)
    return build_element("path", d=path, fill="url(#hatch)" if style.dashed else style.color, opacity=style.opacity)


def _render_marker(style: Style, x: float, y: float, tooltip: str) -> Element:
    title = build_element("title", tooltip) if tooltip else None
    if style.marker == "circle":
        return build_element("circle", title, cx=f"{x:.1f}", cy=f"{y:.1f}", r=style.size)
    x_offsets, y_offsets = style.size * np.array(_MARKER_VERTICES[style.marker]).T
    return build_element("path", title, d=format_path(x + x_offsets, y + y_offsets) + "z")
