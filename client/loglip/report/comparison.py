"""The section and the chart that compare the recommendation with the start configuration."""

import math
from xml.etree.ElementTree import Element

import numpy as np

from loglip.formatting import format_count, format_number, get_half_width
from loglip.report import marks
from loglip.report.chart import Axis, Chart, Line, Mark, Scatter, Style
from loglip.report.components import build_figure, build_headline, build_section
from loglip.report.data import ReportData, RewardRange
from loglip.report.markup import build_element
from loglip_core.trial import Estimate


def has_comparison(data: ReportData) -> bool:
    """Only a recommendation is compared. A front, or the closest configuration, is drawn beside the start instead."""
    return bool(data.best and data.spec.start and data.is_feasible and not data.has_several_objectives)


def build_comparison_section(data: ReportData, best: Estimate) -> Element:
    chart = build_comparison_chart(data)
    figure = build_figure("The expected rewards of both configurations, with their intervals", chart) if chart else None
    return build_section("comparison", "Comparison with the start", _describe_difference(data, best), figure)


def _describe_difference(data: ReportData, best: Estimate) -> Element:
    start = best.start
    if start is None:
        return build_element("p", "The start configuration has no reward to compare: it failed or has not finished.")
    if start.params == best.params:
        return build_headline(None, "Keep the start configuration.", "No other configuration is known to be better.")
    difference, half_width = best.mean - start.mean, math.hypot(get_half_width(best), get_half_width(start))
    size = format_number(abs(difference), half_width or math.inf)
    direction = "better" if data.sign * difference >= 0 else "worse"
    start_mean = format_number(start.mean, get_half_width(start) or math.inf)
    basis = f"The start's mean {data.reward_name} is {start_mean}, from {format_count(start.count, 'trial')}."
    if start.failure_count:
        basis += f" It also failed {format_count(start.failure_count, 'time')}."
    if violated := [text for text, margin in start.margins.items() if margin.mean < 0]:
        basis += f" It breaks {' and '.join(violated)}."
    if not difference:
        return build_headline(None, "No difference.", basis)
    if abs(difference) <= half_width:
        caveat = "there are too few trials for an interval" if math.isinf(half_width) else "that is within the noise"
        detail = f"The recommendation appears {direction} by {size}, but {caveat}. {basis}"
        return build_headline(None, "No significant difference.", detail)
    low, high = (format_number(abs(difference) + side * half_width, half_width) for side in (-1, 1))
    interval = f"The 95% confidence interval is {low} to {high}. " * (low != high)
    signed_size = ("-" if difference < 0 else "+") + size
    return build_headline(signed_size, f"The recommendation is {direction} by {size}.", interval + basis)


def build_comparison_chart(data: ReportData) -> Chart | None:
    best = data.best
    if best is None or best.start is None or not has_comparison(data) or best.start.params == best.params:
        return None
    intervals = np.array([(estimate.low, estimate.mean, estimate.high) for estimate in (best, best.start)])
    finite = intervals[np.isfinite(intervals)]
    axis = marks.build_reward_axis(data, RewardRange(finite.min(), finite.max()))
    styles = marks.RECOMMENDATION_STYLE, marks.START_STYLE
    chart_marks: list[Mark] = []
    for y, style, (low, mean, high) in zip((1, 0), styles, intervals, strict=True):
        interval_style = Style(style.color, 3, 0.6, dashed=bool(np.isinf(low)))
        chart_marks.append(Line("", interval_style, np.clip([low, high], axis.low, axis.high), np.full(2, y)))
        chart_marks.append(Scatter("", style, np.array([mean]), np.array([y])))
    return Chart(axis, Axis("", -0.6, 1.5, {1: "Recommended", 0: "Start"}), chart_marks, (data.chart_width, 130))
