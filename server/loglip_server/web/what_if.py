"""The page on which a user sets the parameters, and sees the model's prediction of each output."""

from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from loglip.report import marks
from loglip.report.chart import Axis, Chart, Line, Mark, Scatter, Style
from loglip.report.components import build_figure
from loglip_core.errors import InvalidInput
from loglip_core.space import Choice, Parameter, Value
from loglip_core.trial import Estimate, Interval
from loglip_server.web import forms
from loglip_server.web.context import Context
from loglip_server.web.overview import get_chart_width
from loglip_server.web.rendering import render_elements

MAX_LISTED_CHOICES = 200  # A longer choice gets a text field.
_MAX_CHART_WIDTH = 520  # pixels
_PREDICTION_STYLE = Style(marks.TREND_STYLE.color, 6)


class Control(NamedTuple):
    """The form field of one parameter. A choice has `options`, unless it is long."""

    field_name: str
    parameter: Parameter
    value: Value
    options: tuple[Value, ...]


class OutputPrediction(NamedTuple):
    interval: Interval
    figure: Markup


def render_what_if(context: Context) -> str:
    view, space = context.view, context.view.spec.space
    reference = view.front[0] if view.front else view.closest
    middle = {name: parameter.to_value(0.5) for name, parameter in space.items()}
    values, prediction, error = middle | (reference.params if reference else view.spec.start or {}), None, ""
    try:
        for name, parameter in space.items():
            if (text := context.query.get(forms.PARAMETER_PREFIX + name)) is not None:
                values[name] = forms.parse_value(name, parameter, text)
        params = space.fill_params(values, {})
        if view.status.completed or view.status.added:
            prediction = view.memoize(ascii(params), lambda: view.copy.predict(params))
    except InvalidInput as cause:
        params, error = values, str(cause)
    # With several objectives, no one configuration of the front is the recommendation.
    recommendation = reference if view.front and len(view.spec.objectives) == 1 else None
    width = min(get_chart_width(context), _MAX_CHART_WIDTH)
    outputs = {
        name: OutputPrediction(interval, _render_comparison(name, interval, recommendation, width))
        for name, interval in (prediction.metrics if prediction else {}).items()
    }
    controls = {name: _build_control(name, parameter, values[name]) for name, parameter in space.items()}
    return context.render_study(
        "what_if.html", controls=controls, params=params, prediction=prediction, outputs=outputs, error=error
    )


def _build_control(name: str, parameter: Parameter, value: Value) -> Control:
    is_listed = isinstance(parameter, Choice) and parameter.size <= MAX_LISTED_CHOICES
    options = tuple(parameter.values) if isinstance(parameter, Choice) and is_listed else ()
    return Control(forms.PARAMETER_PREFIX + name, parameter, value, options)


def _render_comparison(name: str, interval: Interval, recommendation: Estimate | None, width: int) -> Markup:
    """Plot the predicted `interval` of the output `name` above those of the recommendation and the start."""
    rows = {"Prediction": (interval, _PREDICTION_STYLE)}
    for label, estimate, style in (
        ("Recommended", recommendation, marks.RECOMMENDATION_STYLE),
        ("Start", recommendation and recommendation.start, marks.START_STYLE),
    ):
        if estimate and name in estimate.metrics:
            rows[label] = estimate.metrics[name], style
    values = np.array([each for each, _ in rows.values()])
    axis = Axis.from_range("", values[np.isfinite(values)].min(), values[np.isfinite(values)].max())
    chart_marks: list[Mark] = []
    for y, ((mean, low, high), style) in enumerate(rows.values()):
        line_style = Style(style.color, 3, 0.6, dashed=bool(np.isinf(low)))
        chart_marks.append(Line("", line_style, np.clip([low, high], axis.low, axis.high), np.full(2, y)))
        chart_marks.append(Scatter("", style, np.array([mean]), np.array([y])))
    y_axis = Axis("", len(rows) - 0.4, -0.5, {float(y): label for y, label in enumerate(rows)})
    chart = Chart(axis, y_axis, chart_marks, (width, 40 + 26 * len(rows)))
    return render_elements(build_figure(f"The expected {name}, with its 95% interval", chart))
