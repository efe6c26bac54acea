"""The parallel-coordinates plot: one line for each configuration, across the parameters and the outputs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from loglip.formatting import truncate_line
from loglip.report import marks, svg
from loglip.report.axis_scale import build_axis_scale
from loglip.report.chart import MUTED_COLOR, Axis, Line, Style
from loglip.report.components import build_section
from loglip.report.data import ReportData
from loglip.report.effects import ConditionalEffects
from loglip.report.markup import build_element
from loglip_core.space import Array
from loglip_core.trial import Estimate

_HEIGHT, _TOP, _BOTTOM, _MARGIN = 320, 34, 308, 56  # pixels
_MIN_AXIS_SPACING, _CHARACTER_WIDTH = 76, 7.4  # pixels
_MAX_LINES, _MAX_OUTPUTS, _BEST_FRACTION = 300, 3, 0.1
_OTHER_STYLE = Style(MUTED_COLOR, 1, 0.2)
_BEST_STYLE = Style(marks.TREND_STYLE.color, 1.4, 0.6)
_RECOMMENDATION_STYLE = Style(marks.RECOMMENDATION_STYLE.color, 3)


class _LineGroup(NamedTuple):
    label: str
    style: Style
    points: Array  # (n, d) in unit coordinates
    outputs: Array  # (n, outputs shown)


def build_parallel_section(data: ReportData, effects: ConditionalEffects | None) -> Element | None:
    """If not all the parameters fit, `effects` selects those that matter most."""
    if data.best is None or len(data.observations) < 2:
        return None
    space, groups = data.space, _group_lines(data, data.best)
    points, outputs = np.vstack([each.points for each in groups]), np.vstack([each.outputs for each in groups])
    max_count = max((data.chart_width - 2 * _MARGIN) // _MIN_AXIS_SPACING + 1 - outputs.shape[1], 1)
    shown_names = list(dict.fromkeys([*(effects.ranked if effects else ()), *space.axis_names]))[:max_count]
    is_shown, axes, columns = np.isfinite(data.hide_coordinates(points)), [], []
    for index, (name, parameter) in enumerate(zip(space.axis_names, space.axes, strict=True)):
        if name in shown_names and is_shown[:, index].any():
            scale = build_axis_scale(name, parameter, points[is_shown[:, index], index][::-1], grid_size=2)
            axes.append(scale.axis)
            columns.append(np.where(is_shown[:, index], scale.compute_positions(points[:, index].clip(0, 1)), np.nan))
    for name, values in zip(data.spec.outcomes.names, outputs.T, strict=False):
        # The range of the first objective leaves out its outliers, which are drawn at the ends of the axis.
        low, high = data.observation_range if name == data.reward_name else (np.nanmin(values), np.nanmax(values))
        axes.append(Axis.from_range(name, low, high))
        columns.append(values)

    x = np.linspace(_MARGIN, data.chart_width - _MARGIN, len(axes))
    y = np.column_stack([_scale_to_pixels(axis, column) for axis, column in zip(axes, columns, strict=True)])
    group_rows = np.split(y, np.cumsum([len(group.points) for group in groups[:-1]]))
    elements = [_render_lines(group.style, x, rows) for group, rows in zip(groups, group_rows, strict=True)]
    for position, axis in zip(x, axes, strict=True):
        elements += _render_axis(axis, position, int(min(x[1] - x[0], 2 * _MARGIN) / _CHARACTER_WIDTH))
    description = "Each configuration's parameters and results, in parallel coordinates"
    plot = build_element(
        "svg", *elements, viewBox=f"0 0 {data.chart_width} {_HEIGHT}", role="img", aria_label=description
    )
    legend = [
        build_element("li", svg.render_swatch(Line("", replace(group.style, opacity=0.8), x, x)), group.label)
        for group in groups
        if len(group.points)
    ]
    text = "Each line is one evaluated configuration. Where the best lines pass close together, the parameter matters."
    if len(shown_names) < space.dimension:
        text += f" {len(shown_names)} of the {space.dimension} parameters are shown."
    figure = build_element(
        "figure", build_element("div", plot, class_="panels large"), build_element("ul", *legend, class_="legend")
    )
    return build_section("parallel", "Parallel coordinates", build_element("p", text), figure)


def _group_lines(data: ReportData, best: Estimate) -> list[_LineGroup]:
    """Return the groups from back to front. The middle one is the Pareto front, or the best feasible tenth."""

    def build_group(label: str, style: Style, estimates: list[Estimate]) -> _LineGroup:
        points = [data.space.encode_observation(estimate.params) for estimate in estimates]
        outputs = [[estimate.metrics[name].mean for name in names] for estimate in estimates]
        return _LineGroup(
            label, style, np.reshape(points, (-1, data.space.dimension)), np.reshape(outputs, (-1, len(names)))
        )

    names = data.spec.outcomes.names[:_MAX_OUTPUTS]
    points, outputs = data.observations.points, data.observations.means[:, None]
    if len(names) > 1:
        points, outputs = data.evaluated_outputs
    sample = marks.sample_indices(len(points), _MAX_LINES)
    order = sample[np.argsort(-data.sign * outputs[sample, 0])]
    best_indices = order[~data.find_violations(outputs[order])][: math.ceil(_BEST_FRACTION * len(order))]
    outputs = outputs[:, : len(names)]
    label = "The best tenth" + " that met the constraints" * bool(data.spec.outcome_constraints)
    return [
        _LineGroup("Evaluated", _OTHER_STYLE, points[sample], outputs[sample]),
        build_group("Pareto front", _BEST_STYLE, data.front)
        if data.has_several_objectives
        else _LineGroup(label, _BEST_STYLE, points[best_indices], outputs[best_indices]),
        build_group(data.best_label, _RECOMMENDATION_STYLE, [best]),
    ]


def _scale_to_pixels(axis: Axis, values: Array | float) -> Array:
    return _BOTTOM + (_TOP - _BOTTOM) * axis.normalize(values)


def _render_lines(style: Style, x: Array, rows: Array) -> Element:
    """A line skips each axis on which its value is NaN."""
    paths = [build_element("path", d=svg.format_path(x[np.isfinite(y)], y[np.isfinite(y)])) for y in rows]
    return build_element(
        "g", *paths, fill="none", stroke=style.color, stroke_width=style.size, stroke_opacity=style.opacity
    )


def _render_axis(axis: Axis, x: float, max_label_length: int) -> Iterator[Element]:
    yield build_element("path", d=f"M{x:.0f} {_TOP}V{_BOTTOM}", class_="axis")
    yield svg.render_text(truncate_line(axis.label, max_label_length), x, _TOP - 16, css_class="label")
    for value, label in axis.ticks.items():
        y = _scale_to_pixels(axis, value) + 4
        yield svg.render_text(truncate_line(label, max_label_length), x, y, css_class="tick outlined")
