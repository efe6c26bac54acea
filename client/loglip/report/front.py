"""The section and the charts that show the Pareto front of a study with several objectives."""

import itertools
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from loglip.formatting import format_count, format_estimate, format_params, format_probability
from loglip.report.chart import Chart
from loglip.report.components import build_figure, build_headline, build_section, build_table
from loglip.report.data import ReportData
from loglip.report.markup import build_element
from loglip.report.output_charts import build_output_charts
from loglip_core.trial import Estimate

_MAX_PAIRWISE_OBJECTIVES = 4  # With more, each is drawn against the first only.
_MAX_OPEN_ROWS = 10


def build_front_charts(data: ReportData) -> list[Chart]:
    count = data.spec.outcomes.objective_count
    pairs = [
        pair for pair in itertools.combinations(range(count), 2) if count <= _MAX_PAIRWISE_OBJECTIVES or not pair[0]
    ]
    return build_output_charts(data, pairs)


def build_front_section(data: ReportData) -> Element | None:
    if not (charts := build_front_charts(data)):
        return None
    figure = build_figure("The Pareto front and the trials, by objective", *charts)
    if not data.front:
        text = "The front is empty, because no configuration meets the constraints."
        return build_section("front", "Pareto front", build_element("p", text), figure)
    detail = "On the front, no objective can improve unless another gets worse. It is chosen by estimated means, "
    detail += "so a single noisy trial can lie beyond it."
    count = len(data.front)
    headline = build_headline(str(count), f"Configuration{'s' * (count != 1)} on the front.", detail)
    header = [*data.spec.outcomes.names, *["Feasibility"] * bool(data.spec.outcome_constraints), "Configuration"]
    table = build_table(header, [list(_build_row(data, estimate)) for estimate in data.front])
    if count > _MAX_OPEN_ROWS:
        table = build_element("details", build_element("summary", f"All {format_count(count, 'configuration')}"), table)
    return build_section("front", "Pareto front", headline, figure, table)


def _build_row(data: ReportData, estimate: Estimate) -> Iterator[Element | str]:
    yield from map(format_estimate, estimate.metrics.values())
    if estimate.feasibility is not None:
        yield format_probability(estimate.feasibility)
    text, links = format_params(estimate.params, float_format=""), data.build_links([estimate.params])
    yield build_element("a", text, href=links[0]) if links else text
