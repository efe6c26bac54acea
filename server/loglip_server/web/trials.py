"""The pages of a study's log: the table of trials, the failures by reason, and one trial."""

import math
import time
from collections.abc import Sequence
from typing import get_args

from loglip_core.errors import InvalidInput, NotFound
from loglip_core.trial import Record, TrialState
from loglip_server.web import forms
from loglip_server.web.context import Context
from loglip_server.web.log_scan import Column, LogQuery, list_columns
from loglip_server.web.rendering import render_elements
from loglip_server.web.study_view import StudyView

TRIALS_PER_PAGE = 50
MAX_LISTED_PENDING = 5
MAX_EXTRA_OUTPUTS = 10  # Columns for the outputs that the study does not model. A trial's own page has them all.
MAX_UNREQUESTED_SCAN = 50_000  # Records. A longer log is scanned for failures only when the user filters for them.


def render_trials(context: Context) -> str:
    view, error = context.view, ""
    columns = view.memoize("columns", lambda: _list_log_columns(view))
    try:
        query = _parse_query(context, columns)
    except InvalidInput as cause:
        query, error = LogQuery(), str(cause)
    is_descending, scanned_count = context.query.get("order") != "ascending", view.log_length
    indices: Sequence[int] = range(view.log_length)[:: -1 if is_descending else 1]
    if query != LogQuery():
        scan = context.scan_log(query)
        indices, scanned_count = scan.list_indices(is_descending), scan.scanned_count  # type: ignore[assignment]
    page_count = math.ceil(len(indices) / TRIALS_PER_PAGE)
    page = context.get_page_number(page_count)
    shown = list(map(int, indices[(page - 1) * TRIALS_PER_PAGE : page * TRIALS_PER_PAGE]))
    return context.render_study(
        "trials.html",
        columns=columns,
        rows=list(zip(shown, view.read_log(shown), strict=False)),
        sort_column=query.sort_column,
        is_descending=is_descending,
        match_count=len(indices),
        scanned_count=scanned_count,
        page=page,
        page_count=page_count,
        error=error,
        states=get_args(TrialState),
        pending=view.study.backend.list_pending_trials()[:MAX_LISTED_PENDING] if view.status.pending else [],
        now=time.time(),
        shows_failures=view.log_length <= MAX_UNREQUESTED_SCAN or query.state == "failed",
    )


def _list_log_columns(view: StudyView) -> list[Column]:
    recent = view.read_log(range(max(view.log_length - 10, 0), view.log_length))
    names = sorted({name for record in recent for name in record.metrics} - set(view.spec.outcomes.names))
    return list_columns(view.spec, names[:MAX_EXTRA_OUTPUTS])


def _parse_query(context: Context, columns: list[Column]) -> LogQuery:
    fields, columns_by_key = context.query, {column.key: column for column in columns}
    low, high = (
        forms.parse_float(label, text) if (text := fields.get(key, "").strip()) else default
        for key, label, default in (("low", "From", -math.inf), ("high", "To", math.inf))
    )
    range_column = columns_by_key.get(fields.get("column", "")) if (low, high) != (-math.inf, math.inf) else None
    sort_column = columns_by_key.get(fields.get("sort", ""))
    return LogQuery(sort_column, fields.get("state", ""), fields.get("text", "").strip(), range_column, low, high)


def render_failures(context: Context) -> str:
    scan = context.scan_log(LogQuery(state="failed"))
    with scan.lock:
        return render_elements(scan.failures.build_section(context.view.status.failed, scan.scanned_count))


def read_record(context: Context) -> Record:
    """Return the record at the query's `index` in the log."""
    index = forms.parse_int("index", context.query.get("index", ""))
    if not 0 <= index < context.view.log_length:
        raise NotFound(f"the log of study {context.view.name!r} has no record at index {index}")
    return context.view.read_log([index])[0]


def render_trial(context: Context) -> str:
    record, names = read_record(context), context.view.spec.outcomes.names
    outputs = {name: Column("output", name).get_value(record) for name in (*names, *record.metrics)}
    return context.render_study(
        "trial.html",
        record=record,
        outputs=outputs,
        sems={names[0]: record.sem, **record.metric_sems},
        what_if_url=forms.build_configuration_url(context.view.name, record.params),
    )
