"""The files that a study's settings page offers: its log as CSV, its checkpoint and its report."""

import re

from starlette.responses import Response

from loglip import report
from loglip.tables.log_writer import build_log_table
from loglip_server.web.context import Context


def download_log(context: Context) -> Response:
    return _build_attachment(context, "csv", build_log_table(context.view.study).encode_csv(), "text/csv")


def download_checkpoint(context: Context) -> Response:
    return _build_attachment(context, "checkpoint", context.view.checkpoint, "application/octet-stream")


def download_report(context: Context) -> Response:
    return _build_attachment(context, "html", report.html(context.view.study, context.view.name).encode(), "text/html")


def _build_attachment(context: Context, extension: str, content: bytes, media_type: str) -> Response:
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", context.view.name).strip("_-") or "study"
    headers = {"content-disposition": f'attachment; filename="{stem}.{extension}"'}
    return Response(content, headers=headers, media_type=media_type)
