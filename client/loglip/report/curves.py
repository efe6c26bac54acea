"""The section and the charts that show the learning curves of pruned and completed trials."""

from xml.etree.ElementTree import Element

import numpy as np

from loglip.formatting import format_count, format_params, truncate_line
from loglip.report import marks
from loglip.report.chart import MUTED_COLOR, Axis, Chart, Line, Mark, Scatter, Style
from loglip.report.components import build_figure, build_note, build_section
from loglip.report.data import ReportData
from loglip.report.markup import build_element
from loglip_core.space import Array
from loglip_core.trial import Record

_COMPLETED_STYLE = Style(MUTED_COLOR, 1.2, 0.45)
_PRUNED_STYLE = Style(marks.PRUNED_STYLE.color, 1.2, 0.6)
_MAX_CHARTS = 4
_FENCE = 3.0  # A value more than this many times the range of the middle 80% beyond it does not extend the axis.


def build_curves_section(data: ReportData) -> Element | None:
    charts, pruned_count = build_curve_charts(data), data.status.pruned
    if not charts and not pruned_count:
        return None
    text = f"{pruned_count:,} of {format_count(data.status.spent, 'trial')} {'was' if pruned_count == 1 else 'were'} "
    text += (
        "pruned: stopped early, as unlikely to be the best. A pruned trial is not a failure, and has no final value."
    )
    if not charts:
        return build_section(
            "curves", "Pruned trials", build_element("p", text), build_note("The curves need the trial log.")
        )
    samples = data.log.completed_curves, data.log.pruned_curves
    if len(data.log) < data.log_length or any(len(each.records) < each.count for each in samples):
        text += " The chart shows a sample of the curves."
    figure = build_figure("The intermediate values of each trial, by step", *charts)
    return build_section("curves", "Learning curves", build_element("p", text), figure)


def build_curve_charts(data: ReportData) -> list[Chart]:
    """Return a chart for each modeled output that has intermediate values."""
    records = data.log.completed_curves.records + data.log.pruned_curves.records
    reported = {name for record in records for step in record.steps for name in step.values}
    indexes = [index for index, name in enumerate(data.spec.outcomes.names) if name in reported][:_MAX_CHARTS]
    size = (data.chart_width, 340) if len(indexes) == 1 else (min(430, data.chart_width), 300)
    return [_build_chart(data, index, records, size) for index in indexes]


def _build_chart(data: ReportData, index: int, records: list[Record], size: tuple[int, int]) -> Chart:
    outcomes = data.spec.outcomes
    name = outcomes.names[index]
    curves = [(record, curve) for record in records if len(curve := _get_curve(record, name))]
    steps, values = np.concatenate([curve for _, curve in curves]).T
    lower, upper = np.quantile(values, [0.1, 0.9])
    inliers = values[np.abs(values - np.clip(values, lower, upper)) <= _FENCE * (upper - lower)]
    inliers = inliers if len(inliers) else values
    label = marks.format_label(name)
    label += f" ({marks.format_direction(outcomes.signs[index])})" * (index < outcomes.objective_count)
    y_axis = Axis.from_range(label, inliers.min(), inliers.max())
    chart_marks: list[Mark] = []
    for record, curve in curves:
        label, style = ("Pruned trial", _PRUNED_STYLE) if record.is_pruned else ("Completed trial", _COMPLETED_STYLE)
        chart_marks.append(Line(label, style, curve[:, 0], np.clip(curve[:, 1], y_axis.low, y_axis.high)))
    pruned = [(record, curve[-1]) for record, curve in curves if record.is_pruned]
    x, y = np.reshape([end for _, end in pruned], (-1, 2)).T
    tooltips = [_format_tooltip(record) for record, _ in pruned]
    chart_marks.append(Scatter("Stopped here", marks.PRUNED_STYLE, x, np.clip(y, y_axis.low, y_axis.high), tooltips))
    return Chart(
        Axis.from_range("Step", steps.min(), data.spec.max_step or steps.max(), integer=True), y_axis, chart_marks, size
    )


def _get_curve(record: Record, name: str) -> Array:
    """Return (step, value) rows."""
    return np.array([(step, values[name]) for step, values in record.steps if name in values], float)


def _format_tooltip(record: Record) -> str:
    params = format_params(record.params, float_format="")
    return truncate_line(f"Trial {record.number} at {params}", marks.MAX_TOOLTIP_LENGTH)
