"""Serves each RPC of the service's descriptor as a unary call of the Connect protocol, in JSON or binary protobuf."""

import asyncio
import json
from concurrent.futures import Executor
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from starlette.requests import Request
from starlette.responses import Response

from loglip.formatting import truncate_line
from loglip.remote import wire
from loglip_core import checks, limits
from loglip_core.errors import InvalidInput
from loglip_server.access import READ_ONLY_MESSAGE, Role
from loglip_server.dispatch import Dispatch
from loglip_server.service import IsConnected
from loglip_server.web.requests import Rejection, read_body

PATH_PREFIX = f"/{wire.SERVICE.full_name}/"

_JSON, _PROTO = "application/json", "application/proto"
_MAX_CAUSE_LENGTH = 500  # A parser's message quotes the input.


async def handle_call(request: Request, role: Role, dispatch: Dispatch, executor: Executor) -> Response:
    method = request.scope["path"].removeprefix(PATH_PREFIX)
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if method not in wire.SERVICE.methods_by_name:
        raise Rejection("UNIMPLEMENTED", f"there is no method {checks.abbreviate(method)}", 404)
    if request.method != "POST":
        raise Rejection("UNIMPLEMENTED", f"{method} needs POST", 405)
    if media_type not in (_JSON, _PROTO):
        raise Rejection("INVALID_ARGUMENT", f"Content-Type must be {_JSON} or {_PROTO}", 415)
    if request.headers.get("content-encoding", "identity") != "identity":
        raise Rejection("UNIMPLEMENTED", "the only supported Content-Encoding is identity")
    if not role.may_call(method):
        raise Rejection("PERMISSION_DENIED", READ_ONLY_MESSAGE)
    body = await read_body(request, limits.MESSAGE_BYTES)
    arguments = dispatch, method, body, media_type, request.scope["state"]["is_connected"]
    content = await asyncio.get_running_loop().run_in_executor(executor, _call_method, *arguments)
    return Response(content, media_type=media_type)


def build_error_response(rejection: Rejection) -> Response:
    content = json.dumps({"code": rejection.code.lower(), "message": str(rejection)})
    headers = {401: {"www-authenticate": "Bearer"}, 405: {"allow": "POST"}}.get(rejection.http_status)
    return Response(content, rejection.http_status, headers, _JSON)


def _call_method(dispatch: Dispatch, method: str, body: bytes, media_type: str, is_connected: IsConnected) -> bytes:
    response = dispatch(method, _parse_request(method, body, media_type), is_connected)
    if media_type == _PROTO:
        return bytes(response.SerializeToString())
    # A client with no schema can then read `"number": 0` and `"finished": false`.
    return json.dumps(json_format.MessageToDict(response, always_print_fields_with_no_presence=True)).encode()


def _parse_request(method: str, body: bytes, media_type: str) -> Any:
    """An unknown JSON field is an error, since a misspelled one would otherwise be ignored."""
    message = wire.get_request_type(method)()
    try:
        if media_type == _PROTO:
            message.ParseFromString(body)
        else:
            text = body.decode("utf-8-sig").strip() or "{}"
            checks.require(text.startswith("{"), "expected a JSON object")
            json_format.Parse(text, message)
    except (DecodeError, json_format.ParseError, ValueError) as error:
        cause = truncate_line(str(error), _MAX_CAUSE_LENGTH)
        raise InvalidInput(f"the body is not a valid {method}Request: {cause}") from None
    return message
