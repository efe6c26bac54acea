"""The dashboard's routes. Its script polls the open page, and posts forms, whose responses are JSON."""

import hashlib
import threading
from collections.abc import Callable

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from loglip import blas
from loglip_core import checks
from loglip_core.errors import AlreadyExists, Finished, InvalidInput, NotFound, NothingNow
from loglip_server.access import Role
from loglip_server.dispatch import Dispatch
from loglip_server.web import actions, downloads, new_study, overview, pages, trials, what_if
from loglip_server.web.context import Context, SharedState
from loglip_server.web.study_view import StudyReader
from loglip_server.web.throttle import RenderThrottle

POLL_HEADER = "loglip-poll"  # A request with this header may get a cached page.

_PAGES: dict[str, Callable[[Context], str]] = {
    "/": pages.render_studies,
    "/new": new_study.render_form,
    "/study": overview.render_overview,
    "/study/what-if": what_if.render_what_if,
    "/study/trials": trials.render_trials,
    "/study/trial": trials.render_trial,
    "/study/results": pages.render_result_form,
    "/study/settings": pages.render_settings,
    # Parts of the pages above, which are slower and are polled separately.
    "/study/progress": overview.render_progress,
    "/study/model": overview.render_model,
    "/study/failures": trials.render_failures,
}
_DOWNLOADS: dict[str, Callable[[Context], Response]] = {
    "/study/trials.csv": downloads.download_log,
    "/study/checkpoint": downloads.download_checkpoint,
    "/study/report.html": downloads.download_report,
}
_ACTIONS: dict[str, Callable[[Context, QueryParams], actions.Outcome]] = {
    "/new": new_study.create_study,
    "/study/ask": actions.take_batch,
    "/study/tell": actions.save_results,
    "/study/release": actions.release_trial,
    "/study/correct": actions.correct_result,
    "/study/discard": actions.discard_result,
    "/study/extend": actions.extend_budget,
    "/study/ranges": actions.change_ranges,
    "/study/pause": actions.pause_exploration,
    "/study/explore": actions.limit_exploration,
}


class Dashboard:
    """Thread-safe. Its methods block."""

    def __init__(self, dispatch: Dispatch, has_sign_in: bool) -> None:
        self._throttle: RenderThrottle[tuple[bytes, str]] = RenderThrottle()
        self._shared = SharedState(StudyReader(dispatch, self._throttle.count_trials), has_sign_in)
        self._download_lock = threading.Lock()  # A download holds a whole log in memory.

    def has_page(self, path: str) -> bool:
        return path in _PAGES or path in _DOWNLOADS

    def show_page(self, request: Request, role: Role) -> Response:
        path, context = request.scope["path"], Context(self._shared, request.query_params, role is Role.WRITER)
        if path in _DOWNLOADS:
            with self._download_lock:
                return _DOWNLOADS[path](context)
        if path not in _PAGES:
            raise NotFound(f"there is no page at {checks.abbreviate(path)}")

        def render_page() -> tuple[bytes, str]:
            with blas.limit_to_one_thread():
                content = _PAGES[path](context).encode()
            return content, f'"{hashlib.blake2b(content, digest_size=12).hexdigest()}"'

        key = path, request.scope["query_string"], role
        content, etag = self._throttle.get_page(key, render_page, POLL_HEADER not in request.headers)
        if request.headers.get("if-none-match") == etag:
            return Response(status_code=304, headers={"etag": etag})
        return Response(content, headers={"etag": etag}, media_type="text/html")

    def run_action(self, request: Request, form: QueryParams) -> Response:
        """A mistake in the form is an ordinary outcome, with status 200, since browsers log any other as a fault."""
        if (path := request.scope["path"]) not in _ACTIONS:
            raise NotFound(f"there is no action at {checks.abbreviate(path)}")
        try:
            return JSONResponse(_ACTIONS[path](Context(self._shared, request.query_params, True), form))
        except (InvalidInput, AlreadyExists, Finished, NothingNow) as error:
            return JSONResponse({"error": str(error)})
