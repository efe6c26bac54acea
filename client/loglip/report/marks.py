"""Styles, the reward axis and the marks that several charts share."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from loglip.formatting import format_params, truncate_line
from loglip.report.chart import MUTED_COLOR, TEXT_COLOR, Axis, Region, Scatter, Style
from loglip.report.data import ReportData, RewardRange
from loglip_core.outcomes import DEFAULT_OBJECTIVE
from loglip_core.space import Array, Mask

MAX_FAILURE_MARKERS = 150  # in one chart
MAX_TOOLTIP_LENGTH, MAX_NAME_LENGTH = 160, 30  # characters

INFEASIBLE_LABEL = "Failures or outliers expected"
EXCLUDED_LABEL = "Breaks a parameter constraint"
VIOLATION_LABEL = "Breaks an outcome constraint"

TRIAL_STYLE = Style(MUTED_COLOR, 2.4, 0.55)
FAILURE_STYLE = Style("#cf2f3f", 2.8, marker="cross")
RECOMMENDATION_STYLE = Style("#e07000", 10, marker="star")
START_STYLE = Style("#7a4fbf", 7, marker="diamond")
INFEASIBLE_STYLE = Style("#f6dcdc")
VIOLATION_STYLE = Style("#d08a1d", 3.4, 0.75, "diamond")
VIOLATION_REGION_STYLE = Style("#fbe8c8", opacity=0.8)
EXCLUDED_STYLE = Style("#d5d9e0")
PRUNED_STYLE = Style("#b0569c", 2.4, 0.9)
TREND_STYLE = Style("#1f63a8", 2.2)

_FAILURE_STRIP = 0.06  # Fraction of the reward range that is added to hold the failure markers.
_MARKER_INSET = 0.025  # Fraction of the axis between its end and the markers of outliers and failures.


def format_label(name: str) -> str:
    """Format an output's name for an axis. Only the default name is capitalized."""
    return "Reward" if name == DEFAULT_OBJECTIVE else truncate_line(name, MAX_NAME_LENGTH)


def format_direction(sign: float) -> str:
    return f"{'higher' if sign > 0 else 'lower'} is better"


def build_reward_axis(data: ReportData, limits: RewardRange, has_failures: bool = False) -> Axis:
    """If `has_failures`, the axis is extended at its worse end to hold their markers."""
    strip = _FAILURE_STRIP * (limits.high - limits.low) * has_failures
    low, high = limits.low - strip * (data.sign > 0), limits.high + strip * (data.sign < 0)
    return Axis.from_range(f"{format_label(data.reward_name)} ({format_direction(data.sign)})", low, high)


def build_reward_marks(
    label: str, style: Style, x: Array, rewards: Array, axis: Axis, tooltips: Sequence[str] = ()
) -> Iterator[Scatter]:
    """Yield `rewards` as points. Those outside `axis` become triangles at its ends."""
    inset = _MARKER_INSET * (axis.high - axis.low)
    y = np.clip(rewards, axis.low + inset, axis.high - inset)
    for mark_label, mark_style, mask in [
        (label, style, rewards == y),
        ("Below the axis range", Style(TEXT_COLOR, 3.2, 0.45, "down"), rewards < y),
        ("Above the axis range", Style(TEXT_COLOR, 3.2, 0.45, "up"), rewards > y),
    ]:
        yield Scatter(mark_label, mark_style, x[mask], y[mask], list(compress(tooltips, mask)))


def build_failure_mark(
    data: ReportData, x: Array, axis: Axis, label: str = "Failed", style: Style = FAILURE_STYLE
) -> Scatter:
    """Return markers at the worse end of `axis`, for trials that have no reward."""
    fraction = _MARKER_INSET if data.sign > 0 else 1 - _MARKER_INSET
    return Scatter(label, style, x, np.full(len(x), axis.low + fraction * (axis.high - axis.low)))


def build_slice_regions(x: Array, y: Array, is_feasible: Mask, is_allowed: Mask, is_violating: Mask) -> list[Region]:
    """Return the shaded parts of a grid with the cell edges `x` and `y`. The masks are as in `Effect`."""
    regions = [
        Region(
            "Predicted to break an outcome constraint",
            VIOLATION_REGION_STYLE,
            x,
            y,
            is_violating & is_feasible & is_allowed,
        ),
        Region(INFEASIBLE_LABEL, INFEASIBLE_STYLE, x, y, ~is_feasible & is_allowed),
        Region(EXCLUDED_LABEL, EXCLUDED_STYLE, x, y, ~is_allowed),
    ]
    return [region for region in regions if region.mask.any()]


def sample_indices(count: int, max_count: int) -> NDArray[np.int_]:
    """Return at most `max_count` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)


def sample_failed_points(data: ReportData) -> Array:
    return data.failed_points[sample_indices(len(data.failed_points), MAX_FAILURE_MARKERS)]


def format_observation_label(data: ReportData) -> str:
    if len(data.observations) < len(data.uncompressed_observations):
        return "Cluster of configurations"
    return "Evaluated configuration" if data.uses_log else "Stored observation"


def format_tooltip(data: ReportData, reward_text: str, point: Array) -> str:
    params = data.space.decode_observation(tuple(point.tolist()))
    return truncate_line(f"{reward_text} at {format_params(params, float_format='')}", MAX_TOOLTIP_LENGTH)
