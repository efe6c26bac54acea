"""The ASGI application: it admits each request, and passes it to the API or to the dashboard."""

import asyncio
import logging
import urllib.parse
from concurrent.futures import Executor
from importlib import resources

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from loglip_core.errors import AccessDenied, LoglipError
from loglip_server.access import READ_ONLY_MESSAGE, Role
from loglip_server.dispatch import INTERNAL_ERROR_MESSAGE, Dispatch
from loglip_server.web import api
from loglip_server.web.dashboard import Dashboard
from loglip_server.web.forms import build_url
from loglip_server.web.guard import Guard
from loglip_server.web.rendering import render_error, render_template
from loglip_server.web.requests import Rejection, convert_error, read_body

logger = logging.getLogger("loglip.server")

MAX_FORM_BYTES = 2**22
MAX_SIGN_IN_BYTES = 2**15  # The only body that is read before the caller is authenticated.

_PAGE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
# For each path: the package, the file in it, and its media type.
_STATIC_FILES = {
    "/static/report.css": ("loglip.report", "style.css", "text/css"),
    "/static/dashboard.css": (__package__, "static/dashboard.css", "text/css"),
    "/static/dashboard.js": (__package__, "static/dashboard.js", "text/javascript"),
    "/static/icon.svg": (__package__, "static/icon.svg", "image/svg+xml"),
}


class Application:
    def __init__(self, dispatch: Dispatch, guard: Guard, executor: Executor) -> None:
        self._dispatch, self._guard, self._executor = dispatch, guard, executor
        self._dashboard = Dashboard(dispatch, has_sign_in=bool(guard.access.token))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, is_api = Request(scope, receive), scope["path"].startswith(api.PATH_PREFIX)
        try:
            self._guard.check_source(request)
            if is_api:
                role = self._guard.access.authenticate(request.headers.get("authorization", ""))
                response = await api.handle_call(request, role, self._dispatch, self._executor)
            else:
                response = await self._handle_page(request)
        except Exception as error:
            if not isinstance(error, LoglipError):
                logger.exception("%s %r failed", request.method, scope["path"])
            rejection = convert_error(error if isinstance(error, LoglipError) else LoglipError(INTERNAL_ERROR_MESSAGE))
            is_page = request.method == "GET" and not is_api
            response = render_error(rejection) if is_page else api.build_error_response(rejection)
        if not is_api:
            response.headers.update(_PAGE_HEADERS)
        await response(scope, receive, send)

    async def _handle_page(self, request: Request) -> Response:
        path, run_in_thread = request.scope["path"], asyncio.get_running_loop().run_in_executor
        if request.method not in ("GET", "HEAD", "POST"):
            raise Rejection("UNIMPLEMENTED", "the dashboard takes only GET and POST", 405)
        if path in _STATIC_FILES:
            package, file_name, media_type = _STATIC_FILES[path]
            return Response(resources.files(package).joinpath(file_name).read_bytes(), media_type=media_type)
        if path in ("/sign-in", "/sign-out") and self._guard.access.token:
            return await self._handle_session(request)
        try:
            role = self._guard.authenticate_page(request)
        except AccessDenied:
            if request.method == "POST":
                raise AccessDenied("you are signed out: sign in again in another tab, then retry") from None
            target = f"{urllib.parse.quote(path)}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")
            return RedirectResponse(build_url("/sign-in", next=target), 303)
        if request.method != "POST":
            return await run_in_thread(self._executor, self._dashboard.show_page, request, role)
        if role is not Role.WRITER:
            raise Rejection("PERMISSION_DENIED", READ_ONLY_MESSAGE)
        form = QueryParams(await read_body(request, MAX_FORM_BYTES))
        return await run_in_thread(self._executor, self._dashboard.run_action, request, form)

    async def _handle_session(self, request: Request) -> Response:
        if request.method != "POST":
            return Response(render_template("sign_in.html", query=request.query_params), media_type="text/html")
        form = QueryParams(await read_body(request, MAX_SIGN_IN_BYTES))
        if request.scope["path"] == "/sign-out":
            response = JSONResponse({"location": "/sign-in"})
            self._guard.end_session(request, response)
            return response
        # Only a page of the dashboard is a valid target, so that a link cannot send the user to another site.
        target = form.get("next", "")
        response = JSONResponse({"location": target if self._dashboard.has_page(target.partition("?")[0]) else "/"})
        try:
            self._guard.start_session(request, response, form.get("token", ""))
        except AccessDenied as error:
            return JSONResponse({"error": str(error)})
        return response
