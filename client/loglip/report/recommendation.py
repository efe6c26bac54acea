"""The page's first section: the recommended configuration, its expected reward and its logged metrics."""

import math
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from loglip.formatting import format_count, format_number, format_value, get_half_width, truncate_line
from loglip.report.components import build_headline, build_note, build_section, build_table
from loglip.report.data import ReportData
from loglip.report.effect_charts import MAX_PANELS
from loglip.report.effects import ConditionalEffects, Effect, EffectKind
from loglip.report.marks import format_direction
from loglip.report.markup import build_element
from loglip_core.outcomes import DEFAULT_OBJECTIVE
from loglip_core.space import Choice, Float, Int, Parameter
from loglip_core.trial import Estimate

_CLOSEST_TEXT = (
    "No configuration meets the constraints with 95% probability. This is the closest, not a recommendation."
)
_BALANCED_TEXT = "One point of the front: the nearest to the best value of every objective. The effects refer to it."
_MAX_METRICS = 30
_MAX_LISTED_VALUES, _MAX_LISTED_LENGTH = 8, 59  # A longer choice is shown as a count of values.


def build_recommendation_section(data: ReportData, effects: ConditionalEffects | None) -> Element:
    tables = _build_parameter_tables(data, effects.ranked if effects else {})
    if data.best:
        headlines = [_build_reward_headline(view, view.best) for view in data.list_objective_views() if view.best]
        content = *headlines, *tables, *_build_metric_table(data)
        heading = f"{data.best_label} configuration" if data.is_feasible else "No feasible configuration"
        note = _BALANCED_TEXT * data.has_several_objectives if data.is_feasible else _CLOSEST_TEXT
        return build_section("recommendation", heading, build_element("p", note) if note else None, *content)
    heading = "No recommendation" if data.status.finished else "No recommendation yet"
    reason = "Every trial has failed." if data.failures.count or data.status.failed else "No trial has finished."
    if data.status.pruned or data.status.discarded or data.status.completed or data.status.added:
        reason = "No configuration of the space has a final result."
    return build_section("recommendation", heading, build_element("p", reason), *tables)


def _build_reward_headline(data: ReportData, best: Estimate) -> Element:
    half_width, trials = get_half_width(best), format_count(best.count, "trial")
    if not best.count:
        detail = "This configuration has not been evaluated. The estimate is from other trials."
    else:
        source = trials if data.spec.outcomes.is_scalar else f"the model and {trials} of this configuration"
        detail = f"Estimated from {source}" + (": too few for a confidence interval." * math.isinf(half_width) or ".")
    if not half_width:
        detail += f" The {data.reward_name} shows no noise."
    elif math.isfinite(half_width):
        low, high = format_number(best.low, half_width), format_number(best.high, half_width)
        detail += f" The 95% confidence interval is {low} to {high}. A single result can lie outside it."
    if best.failure_count:
        detail += f" This configuration also failed {format_count(best.failure_count, 'time')}."
    return build_headline(
        format_number(best.mean, half_width), f"Expected {data.reward_name}; {format_direction(data.sign)}.", detail
    )


def _build_parameter_tables(data: ReportData, effects: dict[str, Effect]) -> Iterator[Element]:
    """Yield the parameters in the order of the space. A long list is ranked by effect, and its tail is collapsed."""
    best, start, names = data.best, data.spec.start, list(data.space)
    header = ["Parameter", *[data.best_label] * bool(best), *["Start"] * bool(start), "Range"]
    header += [f"Effect on {'the ' * (data.reward_name == DEFAULT_OBJECTIVE)}{data.reward_name}"] * bool(effects)
    negligible = {name for name, effect in effects.items() if effect.kind == EffectKind.NEGLIGIBLE}
    max_size = max((effect.size for name, effect in effects.items() if name not in negligible), default=0)
    at_bounds = set(best.at_bounds if best else ()) - negligible

    def build_row(name: str) -> Iterator[Element | str]:
        parameter, effect = data.space[name], effects.get(name)
        yield name
        if best and name not in best.params:
            yield build_element("span", "inactive", class_="muted")
        elif best:
            flag = build_element("span", "At a bound of its range", class_="flag") if name in at_bounds else None
            yield build_element("div", build_element("strong", _format_exact(best.params[name], parameter)), flag)
        if start:
            yield (
                _format_exact(start[name], parameter)
                if name in start
                else build_element("span", "inactive", class_="muted")
            )
        yield build_element("span", format_range(parameter) + _format_condition(parameter), class_="muted")
        if effects:
            yield _build_effect_bar(effect, max_size) if effect else ""

    collapsed: list[str] = []
    if len(names) > MAX_PANELS + 3:
        ranked = list(dict.fromkeys([*effects, *names]))
        names, collapsed = ranked[:MAX_PANELS], sorted(ranked[MAX_PANELS:], key=names.index)
    yield build_table(header, [list(build_row(name)) for name in names])
    if collapsed:
        summary = build_element("summary", f"The other {len(collapsed)} parameters")
        yield build_element("details", summary, build_table(header, [list(build_row(name)) for name in collapsed]))
    if at_bounds:
        yield build_note("Where a value is at a bound, a wider range may contain a better one.")


def _format_exact(value: object, parameter: Parameter) -> str:
    """Format `value` at full precision. A choice keeps a trailing ".0", because 1.0 and 1 are different values."""
    return format_value(value).removesuffix(".0") if parameter.ordered else format_value(value)


def format_range(parameter: Parameter) -> str:
    if parameter.size == 1:
        return "fixed"
    if isinstance(parameter, Choice):
        values = ", ".join(map(format_value, parameter.values[:_MAX_LISTED_VALUES]))
        is_short = parameter.size <= _MAX_LISTED_VALUES and len(values) <= _MAX_LISTED_LENGTH
        return values if is_short else format_count(parameter.size, "value")
    assert isinstance(parameter, Float | Int)
    low, high = _format_exact(parameter.low, parameter), _format_exact(parameter.high, parameter)
    return f"{low} to {high}" + ", log scale" * parameter.log


def _format_condition(parameter: Parameter) -> str:
    clauses = [f"{name} is {' or '.join(map(format_value, values))}" for name, values in (parameter.when or {}).items()]
    return truncate_line(f"; when {' and '.join(clauses)}", _MAX_LISTED_LENGTH) if clauses else ""


def _build_effect_bar(effect: Effect, max_size: float) -> Element:
    bar = None
    if effect.kind != EffectKind.NEGLIGIBLE:
        rectangle = build_element("rect", width=f"{0.02 + 0.98 * effect.size / (max_size or 1):.0%}", height=10, rx=2)
        bar = build_element("svg", rectangle, class_="bar", aria_hidden="true")
    css_class = "effect" if effect.is_significant else "effect muted"
    return build_element("span", bar, effect.format_size(), class_=css_class)


def _build_metric_table(data: ReportData) -> Iterator[Element]:
    columns = {data.best_label: data.best_metrics} | ({"Start": data.start_metrics} if data.start_metrics else {})
    names = [name for name in data.best_metrics | data.start_metrics if name not in data.spec.outcomes.names]
    rows = [
        [name, *(format_number(metrics[name].mean) if name in metrics else "" for metrics in columns.values())]
        for name in names[:_MAX_METRICS]
    ]
    if rows:
        yield build_element("div", build_table(["Metric (mean)", *columns], rows), class_="metrics")
    if len(names) > _MAX_METRICS:
        yield build_note(f"These are the first {_MAX_METRICS} of {len(names):,} metrics. The trial log has them all.")
