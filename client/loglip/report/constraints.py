"""The section and the charts that show each constraint's margin, and which constraints bind."""

import math
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np

from loglip.formatting import format_estimate, format_number, format_probability, get_constraint_state, get_half_width
from loglip.report.chart import Chart
from loglip.report.components import build_figure, build_headline, build_note, build_section, build_table
from loglip.report.data import ReportData
from loglip.report.markup import build_element
from loglip.report.output_charts import build_output_charts
from loglip_core.trial import Estimate, Interval


def build_constraint_charts(data: ReportData) -> list[Chart]:
    """Return a chart of the first objective against each output that is constrained and is no objective."""
    outcomes = data.spec.outcomes
    pairs = [(index, 0) for index in range(outcomes.objective_count, len(outcomes.names))]
    return build_output_charts(data, pairs)


def build_constraints_section(data: ReportData) -> Element | None:
    best = data.best
    if best is None or not (best.margins or data.space.constraints):
        return None
    content: list[Element] = []
    if best.feasibility is not None:
        summary = f"Probability that the {data.best_label.lower()} configuration meets every outcome constraint."
        detail = "A recommendation needs 95%. A margin is the distance of the output's mean from its bound."
        header = ["Outcome constraint", "State", "Mean", "Margin", "95% interval of the margin"]
        header += ["Binds on the front"] * (len(data.front) > 1)
        rows = [list(_build_outcome_row(data, best, text)) for text in best.margins]
        content += build_headline(format_probability(best.feasibility), summary, detail), build_table(header, rows)
    if data.space.constraints:
        content.append(
            build_table(["Parameter constraint", "State", "Margin"], list(_build_parameter_rows(data, best)))
        )
    content.append(build_note("A binding constraint is at or near its bound. Relaxing it may allow a better result."))
    if charts := build_constraint_charts(data):
        content.append(build_figure("The first objective against each constrained output", *charts))
    return build_section("constraints", "Constraints", *content)


def _build_outcome_row(data: ReportData, best: Estimate, text: str) -> Iterator[Element | str]:
    outcomes, margin = data.spec.outcomes, best.margins[text]
    output_index = next(each.output_index for each in outcomes.constraints if each.text == text)
    yield from (text, _build_state(get_constraint_state(best, text)))
    yield format_estimate(best.metrics[outcomes.names[output_index]])
    yield from (format_number(margin.mean, get_half_width(margin) or math.inf), _format_interval(margin))
    if len(data.front) > 1:
        yield f"at {sum(text in each.binding_constraints for each in data.front)} of {len(data.front)}"


def _format_interval(margin: Interval) -> str:
    half_width = get_half_width(margin)
    if not 0 < half_width < math.inf:
        return "too few trials" if half_width else "no noise"
    return f"{format_number(margin.low, half_width)} to {format_number(margin.high, half_width)}"


def _build_parameter_rows(data: ReportData, best: Estimate) -> Iterator[list[Element | str]]:
    assert data.space.region
    margins = data.space.region.compute_margins(np.array(data.space.encode_params(best.params)))
    for text in data.space.constraints:
        if text not in margins:
            yield [text, build_element("span", "skipped: a parameter is inactive", class_="muted"), ""]
        else:
            margin, is_binding = margins[text]
            yield [text, _build_state("binding" if is_binding else "met"), format_number(margin)]


def _build_state(state: str) -> Element:
    return build_element("span", state, class_=f"state {state}")
