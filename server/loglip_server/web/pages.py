"""The list of studies, the form for entering results, and a study's settings."""

import math
import time

from loglip.report.recommendation import format_range
from loglip_core.errors import BadCheckpoint, NotFound
from loglip_core.space import Float, Int
from loglip_server.web.actions import LEASE_DAYS, MAX_BATCH_SIZE
from loglip_server.web.context import Context
from loglip_server.web.study_view import StudyView

STUDIES_PER_PAGE = 20
PENDING_PER_PAGE = MAX_BATCH_SIZE


def render_studies(context: Context) -> str:
    reader, search = context.shared.reader, context.query.get("search", "").strip().casefold()
    all_names = reader.client.studies()
    names = [name for name in all_names if search in name.casefold()]
    page_count = math.ceil(len(names) / STUDIES_PER_PAGE)
    page = context.get_page_number(page_count)
    rows: dict[str, StudyView | str] = {}  # A view, or why the study cannot be read.
    for name in names[(page - 1) * STUDIES_PER_PAGE : page * STUDIES_PER_PAGE]:
        try:
            rows[name] = reader.open_view(name)
        except (BadCheckpoint, NotFound) as error:
            rows[name] = str(error)
    return context.render("studies.html", rows=rows, study_count=len(all_names), page=page, page_count=page_count)


def render_result_form(context: Context) -> str:
    pending = context.view.study.backend.list_pending_trials()
    page_count = math.ceil(len(pending) / PENDING_PER_PAGE)
    page = context.get_page_number(page_count)
    return context.render_study(
        "results.html",
        pending=pending[(page - 1) * PENDING_PER_PAGE : page * PENDING_PER_PAGE],
        page=page,
        page_count=page_count,
        now=time.time(),
        lease_days=LEASE_DAYS,
        max_batch_size=MAX_BATCH_SIZE,
    )


def render_settings(context: Context) -> str:
    spec = context.view.spec
    ranges = {name: parameter for name, parameter in spec.space.items() if isinstance(parameter, Float | Int)}
    choices = {name: format_range(parameter) for name, parameter in spec.space.items() if name not in ranges}
    # A paused study does not store its previous limit, so the form offers the one that this process saw.
    limit = spec.max_exploration or context.shared.paused_limits.get(context.view.name) or 1.0
    return context.render_study("settings.html", ranges=ranges, choices=choices, percent=round(100 * limit, 10))
