"""A study's first page. Its sections are the report's, drawn from a bounded sample of the log."""

import functools

from markupsafe import Markup

from loglip.report import page, svg
from loglip.report.data import FULL_WIDTH, ReportData
from loglip.report.effects import ConditionalEffects
from loglip.report.heatmap import ELIMINATED_STYLE, select_default_pair
from loglip_server.web import forms
from loglip_server.web.context import Context
from loglip_server.web.log_scan import list_columns
from loglip_server.web.parallel_coordinates import build_parallel_section
from loglip_server.web.rendering import render_elements

LATEST_TRIAL_COUNT = 5
NARROW_WIDTH = 340  # Of a chart on a phone, in pixels.


def get_chart_width(context: Context) -> int:
    """The page's script adds `narrow` to its polls on a small screen."""
    return NARROW_WIDTH if "narrow" in context.query else FULL_WIDTH


def _read_data(context: Context, with_log: bool) -> ReportData:
    view = context.view
    records, indices = view.log_sample if with_log else ([], [])
    build_link = functools.partial(forms.build_configuration_url, view.name)
    return ReportData(view.checkpoint, records, indices, get_chart_width(context), build_link)


def render_overview(context: Context) -> str:
    view = context.view

    def render_summary() -> Markup:
        sections = page.build_summary_sections(_read_data(context, with_log=False), None)
        for section in sections:
            section.set("tabindex", "0")  # A wide table scrolls, which must be possible from the keyboard.
        return render_elements(*sections)

    indices = range(view.log_length)[: -LATEST_TRIAL_COUNT - 1 : -1]
    return context.render_study(
        "overview.html",
        summary=view.memoize(("summary", get_chart_width(context)), render_summary),
        columns=list_columns(view.spec, []),
        rows=view.memoize("latest", lambda: list(zip(indices, view.read_log(indices), strict=False))),
    )


def render_progress(context: Context) -> str:
    def render_sections() -> str:
        return render_elements(*page.build_log_sections(_read_data(context, with_log=True)))

    return context.view.memoize(("progress", get_chart_width(context)), render_sections)


def render_model(context: Context) -> str:
    """The query's `x` and `y` select the heatmap's axes."""
    requested_pair = context.query.get("x", ""), context.query.get("y", "")

    def render_sections() -> str:
        data = _read_data(context, with_log=True)
        effects = ConditionalEffects.from_data(data)
        names = [name for name in data.space.axis_names if effects and name in effects.ranked]
        pair = requested_pair if len(set(requested_pair) & set(names)) == 2 else None
        return context.render_study(
            "model.html",
            sections=render_elements(
                svg.render_hatch_pattern(ELIMINATED_STYLE), *page.build_model_sections(data, effects, pair)
            ),
            axis_names=names,
            pair=pair or (effects and select_default_pair(effects)),
            parallel_section=render_elements(build_parallel_section(data, effects)),
        )

    return context.view.memoize(("model", get_chart_width(context), requested_pair), render_sections)
