"""Scatter plots of one output against another, with the front or the recommendation and the constraints' bounds."""

from collections.abc import Iterator, Sequence

import numpy as np

from loglip.formatting import format_estimate, format_number, format_params, truncate_line
from loglip.report import marks
from loglip.report.chart import Axis, Chart, Line, Mark, Region, Scatter, Style
from loglip.report.data import ReportData
from loglip_core.space import Array
from loglip_core.trial import Estimate

_FRONT_STYLE = Style(marks.TREND_STYLE.color, 4.5)
_INTERVAL_STYLE = Style(marks.TREND_STYLE.color, 1.4, 0.45)
_MAX_POINTS = 1200  # In all the charts of one figure. It bounds the page's size.
_MAX_CHARTS = 8
_FENCE = 3.0  # A trial more than this many interquartile ranges beyond a quartile does not extend an axis.


def build_output_charts(data: ReportData, pairs: Sequence[tuple[int, int]]) -> list[Chart]:
    """Return a chart for each pair of output indexes (x, y)."""
    if not pairs or data.best is None:
        return []
    pairs = pairs[:_MAX_CHARTS]
    width, height = (data.chart_width, 420) if len(pairs) == 1 else (430, 320)
    size = min(width, data.chart_width), min(height, data.chart_width)
    points, outputs = data.evaluated_outputs
    shown = marks.sample_indices(len(points), _MAX_POINTS // len(pairs))
    return [_build_chart(data, pair, points[shown], outputs[shown], size) for pair in pairs]


def _build_chart(
    data: ReportData, pair: tuple[int, int], points: Array, outputs: Array, size: tuple[int, int]
) -> Chart:
    assert data.best
    names = [data.spec.outcomes.names[index] for index in pair]
    front = data.front if data.has_several_objectives else []
    start = [data.best.start] if data.best.start and names[1] in data.best.start.metrics else []
    estimates = [*front, *start, data.best]
    x_axis, y_axis = (_build_axis(data, index, estimates, outputs[:, index]) for index in pair)
    chart_marks: list[Mark] = [*_build_bound_marks(data, pair, x_axis, y_axis)]
    x, y = outputs[:, pair].T
    is_shown = (x_axis.low <= x) & (x <= x_axis.high) & (y_axis.low <= y) & (y <= y_axis.high)
    is_violating = data.find_violations(outputs)
    noun = "One trial" if data.uses_log else "Stored observation"
    for label, style, mask in [
        (marks.VIOLATION_LABEL, marks.VIOLATION_STYLE, is_shown & is_violating),
        (noun, marks.TRIAL_STYLE, is_shown & ~is_violating),
    ]:
        tooltips = [
            marks.format_tooltip(data, f"{names[0]} {format_number(a)}, {names[1]} {format_number(b)}", point)
            for a, b, point in zip(x[mask], y[mask], points[mask], strict=True)
        ]
        chart_marks.append(Scatter(label, style, x[mask], y[mask], tooltips))
    for estimate in front or [data.best]:
        (x_mean, *x_ends), (y_mean, *y_ends) = (estimate.metrics[name] for name in names)
        for ends, x_values, y_values in (x_ends, x_ends, [y_mean] * 2), (y_ends, [x_mean] * 2, y_ends):
            if 0 < ends[1] - ends[0] < np.inf:
                chart_marks.append(Line("95% interval", _INTERVAL_STYLE, np.array(x_values), np.array(y_values)))
    for label, style, group in [
        ("Pareto front", _FRONT_STYLE, front),
        ("Start", marks.START_STYLE, start),
        (data.best_label, marks.RECOMMENDATION_STYLE, [data.best]),
    ]:
        x, y = (np.array([each.metrics[name].mean for each in group]) for name in names)
        tooltips = [_format_tooltip(each, names) for each in group]
        chart_marks.append(Scatter(label, style, x, y, tooltips, data.build_links(each.params for each in group)))
    return Chart(x_axis, y_axis, chart_marks, size)


def _format_tooltip(estimate: Estimate, names: Sequence[str]) -> str:
    values = ", ".join(f"{name} {format_estimate(estimate.metrics[name])}" for name in names)
    return truncate_line(f"{values} at {format_params(estimate.params, float_format='')}", 2 * marks.MAX_TOOLTIP_LENGTH)


def _build_axis(data: ReportData, index: int, estimates: Sequence[Estimate], values: Array) -> Axis:
    """The axis includes `estimates`, the output's bounds, and those of `values` that are not outliers."""
    outcomes = data.spec.outcomes
    included = [each.metrics[outcomes.names[index]].mean for each in estimates]
    included += [bound.value for bound in data.bounds if bound.output_index == index]
    if len(values := values[np.isfinite(values)]):
        lower, upper = np.quantile(np.append(values, included), [0.25, 0.75])
        distance = _FENCE * max(upper - lower, max(included) - min(included))
        included += values[(values >= lower - distance) & (values <= upper + distance)].tolist()
    label = truncate_line(outcomes.names[index], marks.MAX_NAME_LENGTH)
    if index < outcomes.objective_count:
        label += f" ({marks.format_direction(outcomes.signs[index])})"
    return Axis.from_range(label, min(included), max(included))


def _build_bound_marks(data: ReportData, pair: tuple[int, int], x_axis: Axis, y_axis: Axis) -> Iterator[Region]:
    for bound in data.bounds:
        if bound.output_index in pair:
            edges = [np.array([axis.low, axis.high]) for axis in (x_axis, y_axis)]
            edges[pair.index(bound.output_index)][int(bound.is_lower)] = bound.value
            yield Region("Beyond a bound", marks.VIOLATION_REGION_STYLE, edges[0], edges[1], np.ones((1, 1), bool))
