"""The section and the charts that show each parameter's conditional effect."""

from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from loglip.formatting import format_count
from loglip.report import marks
from loglip.report.chart import MUTED_COLOR, Axis, Band, Chart, Line, Mark, Scatter, Style
from loglip.report.components import build_figure, build_note, build_section
from loglip.report.data import ReportData, RewardRange
from loglip.report.effects import ConditionalEffects, Effect
from loglip.report.markup import build_element
from loglip_core.space import Array

MAX_PANELS = 12

_OFF_SLICE_STYLE = Style(MUTED_COLOR, 2, 0.22)
_INTERVAL_STYLE = Style(marks.TREND_STYLE.color, opacity=0.15)
_OFF_SLICE_FRACTION = 0.06  # A point is faint if its other parameters shift its prediction by over this of the axis.
_CATEGORY_EXTENT = np.array([-0.36, 0.36])  # The ends of a category's line, relative to its position.


def build_effects_section(data: ReportData, effects: ConditionalEffects | None) -> Element:
    section_id = "effects" + f"-{data.objective_index}" * bool(data.objective_index)
    heading = "Parameter effects" + f" on {data.reward_name}" * data.has_several_objectives
    if effects is None or not effects.ranked:
        has_data = data.uses_log or data.stored_observations
        text = "Too few configurations have been evaluated." if has_data else "These plots need the trial log."
        return build_section(section_id, heading, build_note(text))
    charts = build_effect_charts(effects)
    source = f"The model is fitted to {'a sample of ' * (len(data.log) < data.log_length)}the logged trials."
    if data.uses_own_model:
        source = "The model is the one that the study's algorithm uses."
    elif data.window and data.window < data.log_length:
        source = f"The model is fitted to the last {format_count(data.window, 'trial')} (the study's window)."
    condition = f", {format_slice(data)}" * (data.space.dimension > 1)
    text = (
        f"The predicted {data.reward_name} as one parameter varies{condition}. {source} "
        "It is reliable only near the plotted points, smooths discontinuities and omits rare outliers."
    )
    if data.space.has_conditions:
        text += " An inactive parameter has no effect. Another branch is shown at the best values observed in it."
    if len(charts) < len(effects.ranked):
        text += f" These are the {len(charts)} largest effects of {len(effects.ranked)}."
    figure = build_figure(f"The predicted {data.reward_name} against", *charts)
    return build_section(section_id, heading, build_element("p", text), figure)


def format_slice(data: ReportData) -> str:
    reference = (
        "the recommendation" if data.best_label == "Recommended" else f"the {data.best_label.lower()} configuration"
    )
    has_equality = data.space.region is not None and data.space.region.constraints.is_equality.any()
    return f"with the others fixed at {reference}" + ", or moved as little as the equalities allow" * bool(has_equality)


def build_effect_charts(effects: ConditionalEffects) -> list[Chart]:
    """Return a chart for each of the `MAX_PANELS` highest-ranked effects, all with the same reward axis."""
    data, shown = effects.data, list(effects.ranked.values())[:MAX_PANELS]
    width, height = {1: (data.chart_width, 320), 2: (430, 270), 4: (430, 250)}.get(len(shown), (300, 210))
    size = min(width, data.chart_width), height
    values = np.concatenate(
        [data.observation_range, *(effect.prediction.mean[effect.is_feasible & effect.is_allowed] for effect in shown)]
    )
    axis = marks.build_reward_axis(data, RewardRange(values.min(), values.max()), len(data.failed_points) > 0)
    axis = axis if len(shown) == 1 else replace(axis, label=marks.format_label(data.reward_name))
    fitted_means = effects.model.predict(data.observations.points).mean
    return [_build_chart(effects, effect, fitted_means, axis, size) for effect in shown]


def _build_chart(
    effects: ConditionalEffects, effect: Effect, fitted_means: Array, axis: Axis, size: tuple[int, int]
) -> Chart:
    data, scale, index = effects.data, effect.scale, effect.axis_index
    coordinates = data.observations.points[:, index]
    x = scale.compute_jittered_positions(data.hide_coordinates(data.observations.points)[:, index])
    shifts = np.abs(fitted_means - effects.predict_with({index: coordinates}))
    is_near_slice = shifts <= _OFF_SLICE_FRACTION * (axis.high - axis.low)
    masks = (each[None] for each in (effect.is_feasible, effect.is_allowed, effect.is_violating))
    chart_marks: list[Mark] = [*marks.build_slice_regions(scale.edges, np.array([axis.low, axis.high]), *masks)]
    for label, style, mask in [
        (marks.format_observation_label(data), marks.TRIAL_STYLE, is_near_slice),
        ("Differs in other parameters", _OFF_SLICE_STYLE, ~is_near_slice),
    ]:
        mask &= np.isfinite(x)
        chart_marks += marks.build_reward_marks(label, style, x[mask], data.observations.means[mask], axis)
    chart_marks += _build_prediction_marks(effect, axis, f"Predicted {data.reward_name}")
    failed_x = scale.compute_jittered_positions(data.hide_coordinates(marks.sample_failed_points(data))[:, index])
    chart_marks.append(marks.build_failure_mark(data, failed_x[np.isfinite(failed_x)], axis))
    best_x, best_y = scale.compute_positions(effects.best_point[[index]]), np.array([effects.best_prediction])
    chart_marks.append(Scatter(data.best_label, marks.RECOMMENDATION_STYLE, best_x, best_y))
    subtitle = f"Effect: {effect.format_size()}"
    return Chart(replace(scale.axis, label=""), axis, chart_marks, size, scale.axis.label, subtitle)


def _build_prediction_marks(effect: Effect, axis: Axis, label: str) -> list[Mark]:
    """Return a curve and its interval for each feasible range, or a flat segment for each feasible category."""
    positions, prediction = effect.scale.compute_positions(effect.scale.coordinates), effect.prediction
    curves = np.clip([prediction.mean, prediction.low, prediction.high], axis.low, axis.high)
    is_shown = effect.is_feasible & effect.is_allowed
    ranges = np.flatnonzero(np.diff(is_shown, prepend=False, append=False)).reshape(-1, 2)
    segments = [(positions[start:end], curves[:, start:end]) for start, end in ranges]
    if not effect.scale.parameter.ordered:
        segments = [(positions[i] + _CATEGORY_EXTENT, curves[:, [i, i]]) for i in np.flatnonzero(is_shown)]
    chart_marks: list[Mark] = []
    for x, (mean, low, high) in segments:
        chart_marks.append(Line(label, marks.TREND_STYLE, x, mean))
        chart_marks.append(Band("95% interval", _INTERVAL_STYLE, x, low, high))
    return chart_marks
