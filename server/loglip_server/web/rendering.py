"""The Jinja environment and its filters. Every value is escaped, except elements of the report's own builder."""

import datetime
import re
from xml.etree import ElementTree

import jinja2
from markupsafe import Markup
from starlette.responses import Response

from loglip import formatting
from loglip_core.trial import Estimate, Interval
from loglip_server.web import forms
from loglip_server.web.requests import Rejection

_DURATION_UNITS = (86_400, "d"), (3_600, "h"), (60, "min"), (1, "s"), (0.001, "ms")
_ERROR_TITLES = {
    "NOT_FOUND": "Not found",
    "UNAVAILABLE": "The studies cannot be reached",
    "UNAUTHENTICATED": "Access denied",
    "PERMISSION_DENIED": "Access denied",
}


def format_duration(seconds: float) -> str:
    """Use the largest unit of which there are at least two."""
    size, unit = next((each for each in _DURATION_UNITS if seconds >= 2 * each[0]), _DURATION_UNITS[-1])
    return f"{max(seconds, 0) / size:,.0f} {unit}"


def format_cell(value: object) -> str:
    """Format a table cell. A float is rounded to six significant digits."""
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else formatting.format_value(value)


def format_exact(value: object) -> str:
    """Format a value for a field that the user edits, or for a configuration that the user will set up."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else formatting.format_value(value)


def format_interval(interval: Interval | Estimate) -> str:
    return formatting.format_estimate(Estimate({}, interval.mean, interval.low, interval.high, 0))


def render_elements(*elements: ElementTree.Element | None) -> Markup:
    return Markup(
        "".join(ElementTree.tostring(each, "unicode", method="html") for each in elements if each is not None)
    )


def _escape_output(value: object) -> object:
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return formatting.escape_control_characters(str(value)) if is_plain_text else value


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_escape_output,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_ENVIRONMENT.globals |= {"build_url": forms.build_url, "can_write": False, "has_sign_in": False}
_ENVIRONMENT.filters |= {
    "cell": format_cell,
    "count": formatting.format_count,
    "duration": format_duration,
    "encode": forms.encode_value,
    "exact": format_exact,
    "interval": format_interval,
    "iso_time": lambda seconds: datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="seconds"),
    "line": formatting.truncate_line,
    "sentence": lambda text: re.sub(r"^[a-z](?=[a-z]* )", lambda match: match[0].upper(), text).rstrip(".") + ".",
    "thousands": "{:,}".format,
}


def render_template(template_name: str, /, **context: object) -> str:
    return _ENVIRONMENT.get_template(template_name).render(context)


def render_error(rejection: Rejection) -> Response:
    title = _ERROR_TITLES.get(rejection.code, "This page cannot be shown")
    content = render_template("error.html", title=title, message=str(rejection), code=rejection.code)
    return Response(content, rejection.http_status, media_type="text/html")
