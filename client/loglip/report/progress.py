"""The section and the chart that show each trial's reward in order of completion."""

import math
from collections.abc import Iterator
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from loglip.formatting import format_count, format_number
from loglip.report import marks
from loglip.report.chart import Axis, Chart, Line, Mark, Scatter, Style
from loglip.report.components import build_figure, build_note, build_section
from loglip.report.data import ReportData
from loglip.report.markup import build_element
from loglip_core.space import Array

_ADDED_STYLE = Style("#2a9d8f", 2.4, 0.6)
_MAX_POINTS = 1200  # Bounds the page's size.
_MAX_LARGE_POINTS = 60  # Up to this many rewards are drawn with larger markers.
_MIN_TRIALS_FOR_TREND = 20


def build_progress_section(data: ReportData) -> Element:
    charts, status, log_length = build_progress_charts(data), data.status, data.log_length
    if not charts:
        hint = "A checkpoint does not include it." if data.spec.log else "Create the study with log=True to keep one."
        return build_section("progress", "Progress", build_note(f"This plot needs the trial log. {hint}"))
    noun = "objectives" if data.has_several_objectives else data.reward_name
    text = f"The {noun} of each trial. Some poor results are expected, because the algorithm continues to explore."
    if log_length < status.spent + status.added:
        text += f" The log holds only the last {format_count(log_length, 'trial')}."
    figure = build_figure(f"The {noun} of each trial, in order", *charts)
    return build_section("progress", "Progress", build_element("p", text), figure)


def build_progress_charts(data: ReportData) -> list[Chart]:
    """Return a chart for each objective, or none if no logged trial has completed."""
    views = data.list_objective_views()
    size = (data.chart_width, 320) if len(views) == 1 else (min(430, data.chart_width), 280)
    return [chart for view in views if (chart := _build_chart(view, size))]


def _build_chart(data: ReportData, size: tuple[int, int]) -> Chart | None:
    log, rewards, best = data.log, data.rewards, data.best
    positions, succeeded = data.log_indices.astype(float) + 1, np.isfinite(rewards)
    if best is None or not succeeded.any():
        return None
    x_axis = Axis.from_range("Trials, in order of completion", 0, data.log_length, integer=True)
    limits = data.compute_inlier_range(rewards[succeeded])
    y_axis = marks.build_reward_axis(data, limits, bool((log.is_failed | log.is_pruned).any()))
    chart_marks: list[Mark] = [*_build_trial_marks(data, y_axis)]
    if (is_trial := succeeded & ~log.is_added).sum() >= _MIN_TRIALS_FOR_TREND and not data.has_several_objectives:
        chart_marks.append(_build_trend_line(positions[is_trial], rewards[is_trial], y_axis))
    references = (data.best_label, marks.RECOMMENDATION_STYLE, best), ("Start", marks.START_STYLE, best.start)
    for label, style, estimate in references:
        if estimate and y_axis.low <= estimate.mean <= y_axis.high:
            x = np.array([x_axis.low, x_axis.high])
            chart_marks.append(Line(label, Style(style.color, 1.8, dashed=True), x, np.full(2, estimate.mean)))
    for label, style, mask in (
        ("Pruned", marks.PRUNED_STYLE, log.is_pruned),
        ("Failed", marks.FAILURE_STYLE, log.is_failed),
    ):
        shown = positions[mask][marks.sample_indices(int(mask.sum()), marks.MAX_FAILURE_MARKERS)]
        chart_marks.append(marks.build_failure_mark(data, shown, y_axis, label, style))
    return Chart(x_axis, y_axis, chart_marks, size)


def _build_trial_marks(data: ReportData, axis: Axis) -> Iterator[Scatter]:
    """Yield the rewards as points. Added results and trials are subsampled separately, with equal quotas."""
    log = data.log
    succeeded = np.flatnonzero(np.isfinite(data.rewards))
    quota = _MAX_POINTS // len(np.unique(log.is_added[succeeded])) // data.spec.outcomes.objective_count
    for noun, style, is_added in ("earlier result", _ADDED_STYLE, True), ("trial", marks.TRIAL_STYLE, False):
        indices = succeeded[log.is_added[succeeded] == is_added]
        stride = math.ceil(len(indices) / quota) or 1
        indices = indices[::stride]
        label = f"One {noun}" + f" in every {stride:,}" * (stride > 1)
        label = f"Sampled {noun}" if len(log) < data.log_length else label
        style = replace(style, size=3.6) if len(succeeded) <= _MAX_LARGE_POINTS else style
        is_violating = data.find_violations(log.outputs[indices])
        yield from _build_point_marks(data, marks.VIOLATION_LABEL, marks.VIOLATION_STYLE, indices[is_violating], axis)
        yield from _build_point_marks(data, label, style, indices[~is_violating], axis)


def _build_point_marks(
    data: ReportData, label: str, style: Style, indices: NDArray[np.intp], axis: Axis
) -> Iterator[Scatter]:
    rewards, points = data.rewards[indices], data.log.points[data.log.point_indices[indices]]
    tooltips = [
        marks.format_tooltip(data, format_number(reward), point) for reward, point in zip(rewards, points, strict=True)
    ]
    return marks.build_reward_marks(label, style, data.log_indices[indices].astype(float) + 1, rewards, axis, tooltips)


def _build_trend_line(positions: Array, rewards: Array, axis: Axis) -> Line:
    """Return a running median, or a running mean if over 90% of `rewards` are at an extreme, as with 0 or 1."""
    is_binary = np.isin(rewards, [rewards.min(), rewards.max()]).mean() > 0.9
    statistic, radius = np.mean if is_binary else np.median, max(len(rewards) // 30, 4)
    indices = marks.sample_indices(len(rewards), 100)
    values = [statistic(rewards[max(index - radius, 0) : index + radius + 1]) for index in indices]
    label = f"Running {'mean' if is_binary else 'median'}"
    return Line(label, marks.TREND_STYLE, positions[indices], np.clip(values, axis.low, axis.high))
