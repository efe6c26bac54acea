"""What a page or an action gets: the request's fields, the caller's role and the dashboard's shared state."""

from dataclasses import dataclass, field
from functools import cached_property

from starlette.datastructures import QueryParams

from loglip_server.web.log_scan import LogQuery, LogScan
from loglip_server.web.rendering import render_template
from loglip_server.web.study_view import LruCache, StudyReader, StudyView

MAX_CACHED_SCANS = 8  # One takes 24 bytes for each matching record.


@dataclass(frozen=True)
class SharedState:
    reader: StudyReader
    has_sign_in: bool
    scans: LruCache[LogScan] = field(default_factory=lambda: LruCache(MAX_CACHED_SCANS))
    paused_limits: LruCache[float] = field(default_factory=lambda: LruCache(1_000))  # `max_exploration`, by study.


@dataclass
class Context:
    shared: SharedState
    query: QueryParams
    can_write: bool

    @cached_property
    def view(self) -> StudyView:
        """The study that the query's `name` selects."""
        return self.shared.reader.open_view(self.query.get("name", ""))

    def get_page_number(self, page_count: int) -> int:
        """Return the query's `page`, clamped to the range from 1 to `page_count`."""
        text = self.query.get("page", "")
        return max(min(int(text[:15]) if text.isdecimal() else 1, page_count), 1)

    def scan_log(self, query: LogQuery) -> LogScan:
        key, scans = (self.view.log_key, query), self.shared.scans
        scan = scans.put(key, scans.get(key) or LogScan(query))
        scan.advance(self.view)
        return scan

    def render(self, template_name: str, /, **values: object) -> str:
        flags = {"can_write": self.can_write, "has_sign_in": self.shared.has_sign_in}
        return render_template(template_name, query=self.query, **flags, **values)

    def render_study(self, template_name: str, /, **values: object) -> str:
        view = self.view
        return self.render(template_name, view=view, name=view.name, spec=view.spec, status=view.status, **values)
