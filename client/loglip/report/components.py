"""The HTML components of the page: sections, headlines, notes, figures and tables."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from loglip.report import svg
from loglip.report.chart import Chart, list_legend_marks
from loglip.report.markup import build_element

_MEDIUM_WIDTH = 400  # Pixels. Narrower charts are laid out three to a row, and others two. See style.css.


def build_section(section_id: str, heading: str, *content: Element | None) -> Element:
    return build_element("section", build_element("h2", heading), *content, id=section_id)


def build_headline(number: str | None, summary: str, detail: str) -> Element:
    number_element = build_element("p", number, class_="number") if number else None
    text = build_element("p", build_element("strong", summary), " ", detail)
    return build_element("div", number_element, text, class_="headline")


def build_note(text: str) -> Element:
    return build_element("p", text, class_="note")


def build_figure(description: str, *charts: Chart) -> Element:
    """Lay out `charts` in a grid with one legend. `description` is the text for screen readers."""
    panels = [
        build_element(
            "div",
            build_element("h3", chart.title) if chart.title else None,
            build_element("p", chart.subtitle) if chart.subtitle else None,
            svg.render_chart(chart, f"{description} {chart.title}".strip()),
        )
        for chart in charts
    ]
    entries = [build_element("li", svg.render_swatch(mark), mark.label) for mark in list_legend_marks(charts)]
    size_class = "small" if charts[0].size[0] < _MEDIUM_WIDTH else "medium" if len(charts) > 1 else "large"
    grid = build_element("div", *panels, class_=f"panels {size_class}")
    return build_element("figure", grid, build_element("ul", *entries, class_="legend") if entries else None)


def build_table(header: Sequence[str], rows: Sequence[Sequence[Element | str]]) -> Element:
    header_row = build_element("tr", *(build_element("th", cell) for cell in header))
    body_rows = [build_element("tr", *(build_element("td", cell) for cell in row)) for row in rows]
    return build_element("table", build_element("thead", header_row), build_element("tbody", *body_rows))
