"""The section and the chart that show the predicted reward over two parameters."""

from collections.abc import Iterator, Sequence
from itertools import combinations, compress
from xml.etree.ElementTree import Element

import numpy as np

from loglip.formatting import format_count, format_number
from loglip.report import marks
from loglip.report.axis_scale import AxisScale
from loglip.report.chart import COLORMAP, TEXT_COLOR, Axis, Chart, Mark, Region, Scatter, Style
from loglip.report.components import build_figure, build_section
from loglip.report.effect_charts import format_slice
from loglip.report.effects import ConditionalEffects, Effect
from loglip.report.markup import build_element
from loglip_core.outcomes import DEFAULT_OBJECTIVE
from loglip_core.space import Array

ELIMINATED_STYLE = Style(TEXT_COLOR, opacity=0.3, dashed=True)

_OBSERVATION_STYLE = Style(TEXT_COLOR, 2.4, 0.55)
_INACTIVE_STYLE = Style("#e9e6e1")
_MIN_ALLOWED_FRACTION = 0.02  # Of the plane.
_MAX_HEIGHT = 500  # pixels
_MIN_ELIMINATION_MARGIN = 0.02  # Fraction of the reward range. The model cannot resolve a smaller margin.


def build_heatmap_section(effects: ConditionalEffects, pair: Sequence[str] | None) -> Element | None:
    chart = build_heatmap(effects, pair)
    if chart is None:
        return None
    data = effects.data
    text = f"The predicted {data.reward_name} over both parameters."
    if data.space.dimension > 2:
        parameters = "two parameters" if pair else "the two parameters with the largest effects"
        text = f"The predicted {data.reward_name} over {parameters}, {format_slice(data)}."
    text += " A stronger blue is better."
    if any(mark.style == ELIMINATED_STYLE for mark in chart.marks):
        text += " Hatching marks predictions worse than the threshold at which the algorithm eliminates a cell."
    figure = build_figure(f"The predicted {data.reward_name} over two parameters", chart)
    return build_section(
        "map",
        "Reward heatmap" if data.reward_name == DEFAULT_OBJECTIVE else f"Heatmap of {data.reward_name}",
        build_element("p", text),
        figure,
    )


def select_default_pair(effects: ConditionalEffects) -> list[str]:
    """Return the two highest-ranked parameters, in the order of the space. A parent is not paired with its child."""
    conditions = effects.data.space.conditions
    pairs = (
        (first, second)
        for first, second in combinations(effects.ranked, 2)
        if first not in conditions.collect_requirements(second) and second not in conditions.collect_requirements(first)
    )
    return sorted(next(pairs, list(effects.ranked)[:2]), key=lambda name: effects.ranked[name].axis_index)


def build_heatmap(effects: ConditionalEffects, pair: Sequence[str] | None = None) -> Chart | None:
    """Return None if a parameter of `pair` is inactive, or if the constraints leave almost none of the plane."""
    data, pair = effects.data, pair or select_default_pair(effects)
    if len(effects.ranked.keys() & pair) < 2:
        return None
    x_effect, y_effect = (effects.ranked[name] for name in pair)
    x_grid, y_grid = np.meshgrid(x_effect.scale.coordinates, y_effect.scale.coordinates)
    points, is_allowed = effects.build_slice({x_effect.axis_index: x_grid.ravel(), y_effect.axis_index: y_grid.ravel()})
    if is_allowed.mean() < _MIN_ALLOWED_FRACTION:
        return None
    is_active = data.space.get_active_mask(points)
    is_inactive = ~(is_active[:, x_effect.axis_index] & is_active[:, y_effect.axis_index])
    masks = effects.find_feasible(points), is_allowed, data.predict_violations(points), is_inactive
    is_feasible, is_allowed, is_violating, is_inactive = (mask.reshape(x_grid.shape) for mask in masks)
    rows = np.clip(effects.model.predict(points).mean.reshape(x_grid.shape), *data.observation_range)
    if (is_shown := is_feasible & is_allowed & ~is_inactive).any():  # A masked cell must not set the color range.
        rows = np.clip(rows, rows[is_shown].min(), rows[is_shown].max())
    height = min(_MAX_HEIGHT, data.chart_width)
    x, rewards = _upsample_rows(x_effect.scale, rows, data.chart_width)
    y, rewards = _upsample_rows(y_effect.scale, rewards.T, height)
    rewards = rewards.T

    limits = rewards.min(), rewards.max()
    colorbar = Axis.from_range(f"Predicted {data.reward_name} ({marks.format_direction(data.sign)})", *limits)
    if np.ptp(rewards) <= (colorbar.high - colorbar.low) / 2:  # The prediction is constant.
        limits = colorbar.low, colorbar.high
    colorbar = colorbar.with_limits(*sorted(limits, reverse=data.sign < 0))
    levels = colorbar.normalize(rewards) * len(COLORMAP)
    chart_marks: list[Mark] = [Region("", Style(color), x, y, levels >= level) for level, color in enumerate(COLORMAP)]

    margin = max(data.elimination_margin, _MIN_ELIMINATION_MARGIN * float(np.ptp(data.observation_range)))
    if (is_eliminated := data.sign * (effects.best_prediction - rewards) > margin).any():
        chart_marks.append(Region("Eliminated", ELIMINATED_STYLE, x, y, is_eliminated))
    edges, title = (x_effect.scale.edges, y_effect.scale.edges), ""
    if is_violating[is_allowed].all():  # Shading would hide the whole map.
        is_violating, title = (
            np.zeros_like(is_violating),
            "All of this plane is predicted to break an outcome constraint",
        )
    chart_marks += marks.build_slice_regions(*edges, is_feasible, is_allowed, is_violating)
    if is_inactive.any():
        chart_marks.append(Region("A parameter is inactive", _INACTIVE_STYLE, *edges, is_inactive))
    chart_marks += _build_point_marks(effects, x_effect, y_effect)
    x_axis, y_axis = x_effect.scale.unpadded_axis, y_effect.scale.unpadded_axis
    return Chart(x_axis, y_axis, chart_marks, (data.chart_width, height), title, colorbar=colorbar)


def _upsample_rows(scale: AxisScale, rows: Array, pixel_count: int) -> tuple[Array, Array]:
    """Return cell edges along `scale` and `rows` on those cells. A continuous parameter gets one cell per pixel."""
    if scale.parameter.size is not None:
        return scale.edges, rows
    edges = (np.geomspace if scale.axis.log else np.linspace)(scale.edges[0], scale.edges[-1], pixel_count + 1)
    centres = (np.arange(pixel_count) + 0.5) * len(scale.coordinates) / pixel_count - 0.5
    return edges, np.array([np.interp(centres, np.arange(len(row)), row) for row in rows])


def _build_point_marks(effects: ConditionalEffects, x_effect: Effect, y_effect: Effect) -> Iterator[Scatter]:
    data, observations = effects.data, effects.data.observations
    observation_tooltips = [
        marks.format_tooltip(data, f"{format_number(mean)} from {format_count(round(count), 'trial')}", point)
        for point, mean, count in zip(observations.points, observations.means, observations.counts, strict=True)
    ]
    start = [data.space.encode_params(data.spec.start)] if data.spec.start else []
    for label, style, points, tooltips, jitter in [
        (marks.format_observation_label(data), _OBSERVATION_STYLE, observations.points, observation_tooltips, 0.5),
        ("Failed", marks.FAILURE_STYLE, marks.sample_failed_points(data), [], 0.5),
        ("Start", marks.START_STYLE, np.reshape(start, (-1, data.space.dimension)), [], 0),
        (data.best_label, marks.RECOMMENDATION_STYLE, effects.best_point[None], [], 0),
    ]:
        coordinates = data.hide_coordinates(points)
        x = x_effect.scale.compute_jittered_positions(coordinates[:, x_effect.axis_index], jitter)
        y = y_effect.scale.compute_jittered_positions(coordinates[:, y_effect.axis_index], jitter, stride=0.414)
        is_shown = np.isfinite(x + y)
        yield Scatter(label, style, x[is_shown], y[is_shown], list(compress(tooltips, is_shown)))
