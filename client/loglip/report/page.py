"""Assembles the report's sections into one HTML document, which has no script and loads no resource."""

from collections.abc import Sequence
from importlib import resources
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from loglip.formatting import format_count
from loglip.report import svg
from loglip.report.comparison import build_comparison_section, has_comparison
from loglip.report.constraints import build_constraints_section
from loglip.report.curves import build_curves_section
from loglip.report.data import ReportData
from loglip.report.effect_charts import build_effects_section
from loglip.report.effects import ConditionalEffects
from loglip.report.front import build_front_section
from loglip.report.heatmap import ELIMINATED_STYLE, build_heatmap_section
from loglip.report.markup import build_element
from loglip.report.progress import build_progress_section
from loglip.report.recommendation import build_recommendation_section

_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render_page(data: ReportData, title: str, pair: Sequence[str] | None) -> str:
    head = build_element(
        "head",
        build_element("meta", charset="utf-8"),
        build_element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        build_element("meta", http_equiv="Content-Security-Policy", content=_CONTENT_SECURITY_POLICY),
        build_element("title", title),
        build_element("style", resources.files(__package__).joinpath("style.css").read_text("utf-8")),
    )
    overline = build_element("p", "loglip report", class_="overline")
    header = build_element("header", overline, build_element("h1", title), _build_status_list(data))
    footer = build_element("footer", f"Algorithm: {data.spec.algorithm.name}. Seed: {data.spec.seed}.")
    main = build_element("main", header, *_build_sections(data, pair), footer)
    body = build_element("body", svg.render_hatch_pattern(ELIMINATED_STYLE), main)
    document = build_element("html", head, body, lang="en")
    return "<!doctype html>\n" + ElementTree.tostring(document, "unicode", method="html")


def _build_status_list(data: ReportData) -> Element:
    status = data.status
    count = status.spent
    items = [
        "Finished" if status.finished else "Not finished" if status.budget else "No budget",
        f"{count:,} of {format_count(status.budget, 'trial')}" if status.budget else format_count(count, "trial"),
        status.failed and f"{status.failed:,} failed",
        status.pruned and f"{status.pruned:,} pruned",
        status.discarded and f"{status.discarded:,} discarded",
        status.pending and f"{status.pending:,} pending",
        status.abandoned and f"{status.abandoned:,} abandoned",
        status.added and format_count(status.added, "earlier result"),
    ]
    return build_element("ul", *(build_element("li", item) for item in items if item), class_="counts")


def _build_sections(data: ReportData, pair: Sequence[str] | None) -> list[Element]:
    effects = ConditionalEffects.from_data(data)
    sections = [
        *build_summary_sections(data, effects),
        *build_log_sections(data),
        *build_model_sections(data, effects, pair),
    ]
    if data.status.failed or data.failures.count:
        sections.append(data.failures.build_section(data.status.failed, len(data.log)))
    return sections


def build_summary_sections(data: ReportData, effects: ConditionalEffects | None) -> list[Element]:
    """Return the sections that need neither the log nor, without `effects`, a new fit."""
    sections = [
        build_front_section(data),
        build_recommendation_section(data, effects),
        build_constraints_section(data),
        build_comparison_section(data, data.best) if data.best and has_comparison(data) else None,
    ]
    return [section for section in sections if section is not None]


def build_log_sections(data: ReportData) -> list[Element]:
    sections = build_progress_section(data) if data.best else None, build_curves_section(data)
    return [section for section in sections if section is not None]


def build_model_sections(
    data: ReportData, effects: ConditionalEffects | None, pair: Sequence[str] | None
) -> list[Element]:
    """Return the effects on each objective, and the heatmap of the first, whose effects are `effects`."""
    sections = [build_effects_section(data, effects) if data.best else None]
    if effects:
        views = data.list_objective_views()[1:]
        sections += [build_effects_section(view, ConditionalEffects.from_data(view)) for view in views]
        sections.append(build_heatmap_section(effects, pair))
    return [section for section in sections if section is not None]
