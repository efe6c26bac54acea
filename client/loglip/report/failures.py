"""Groups failed trials by cause, and builds the page's table of them."""

import re
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from loglip.formatting import format_count, format_params, truncate_line
from loglip.report.components import build_section, build_table
from loglip.report.markup import build_element
from loglip_core.trial import Record

_MAX_ROWS = 10
_MAX_PARAMS_LENGTH = 400  # characters
_ANSI_ESCAPE = re.compile(r"(\x1b|\\x1b)\[[0-9;?]*[A-Za-z]")  # Raw, or as `loglip tune` escapes it in a reason.
_MEASUREMENT = re.compile(r"-?\d+\.\d+(e[-+]?\d+)?|\d{4,}")  # Short integers, such as exit codes, are significant.
_DETAIL = re.compile(r"\s+std(out|err): |[\w.]*(Error|Exception)\b")  # Quoted program output, or an exception.


@dataclass
class _FailureGroup:
    first_record: Record
    count: int = 0


class FailureSummary:
    """Counts failures by the first line and the last detail line of their reasons, ignoring measurements."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], _FailureGroup] = {}
        self.count = 0

    def add(self, record: Record) -> None:
        headline, detail, _ = _parse_reason(record.reason)
        key = _MEASUREMENT.sub("#", headline), re.sub(r"-?\d[-+.\de]*", "#", detail)
        self._groups.setdefault(key, _FailureGroup(record)).count += 1
        self.count += 1

    def build_section(self, failed_count: int, log_length: int) -> Element:
        """`failed_count` is the study's own count, which includes failures that are not in the log."""
        if not self.count:
            text = f"{format_count(failed_count, 'trial')} failed. Their reasons are not in the trial log."
            return build_section("failures", "Failures", build_element("p", text))
        groups = sorted(self._groups.values(), key=lambda group: -group.count)
        rows = [[f"{group.count:,}", _describe_failure(group.first_record)] for group in groups[:_MAX_ROWS]]
        if omitted := groups[_MAX_ROWS:]:
            rows.append([f"{sum(group.count for group in omitted):,}", format_count(len(omitted), "other reason")])
        text = f"{self.count:,} of {format_count(log_length, 'logged trial')} failed."
        return build_section("failures", "Failures", build_element("p", text), build_table(["Trials", "Reason"], rows))


def _parse_reason(reason: str) -> tuple[str, str, list[str]]:
    """Return the first line of `reason`, its last detail line or "", and all lines after the first."""
    headline, *body = _ANSI_ESCAPE.sub("", reason).strip().splitlines() or [""]
    return headline, next(filter(_DETAIL.match, reversed(body)), "").strip(), body


def _describe_failure(record: Record) -> Element | str:
    headline, detail, body = _parse_reason(record.reason)
    source = "an earlier result" if record.number is None else f"trial {record.number}"
    params = truncate_line(format_params(record.params, float_format=""), _MAX_PARAMS_LENGTH)
    message = build_element("details", build_element("summary", "Full message"), build_element("pre", "\n".join(body)))
    return build_element(
        "div",
        build_element("p", headline or "No reason was given"),
        build_element("p", detail) if detail else None,
        build_element("p", f"First in {source}: {params}", class_="muted"),
        message if body else None,
    )
