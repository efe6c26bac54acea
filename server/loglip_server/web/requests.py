"""What the API and the dashboard share: the HTTP status of each error, and the bounded reading of a body."""

import asyncio

from starlette.requests import Request

from loglip_core import checks
from loglip_core.errors import LoglipError
from loglip_server.dispatch import get_status_code

BODY_TIMEOUT_SECONDS = 120.0

# The Connect protocol's HTTP status for each gRPC status code that this server sends.
_HTTP_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "DATA_LOSS": 500,
    "INTERNAL": 500,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


class Rejection(LoglipError):
    """An error of the HTTP layer. `code` names a gRPC status code, and `http_status` overrides its usual status."""

    def __init__(self, code: str, message: str, http_status: int | None = None) -> None:
        super().__init__(message)
        self.code, self.http_status = code, http_status or _HTTP_STATUSES[code]


def convert_error(error: LoglipError) -> Rejection:
    return error if isinstance(error, Rejection) else Rejection(get_status_code(error), str(error))


async def read_body(request: Request, max_bytes: int) -> bytes:
    label, body = "the size of the request in bytes", bytearray()
    checks.check_limit(label, int(request.headers.get("content-length", 0)), max_bytes)
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            while True:
                event = await request.receive()
                if event["type"] == "http.disconnect":
                    raise Rejection("ABORTED", "the connection closed before the end of the request")
                body += event["body"]
                checks.check_limit(label, len(body), max_bytes)
                if not event["more_body"]:
                    return bytes(body)
    except TimeoutError:
        raise Rejection("DEADLINE_EXCEEDED", f"the body did not arrive in {BODY_TIMEOUT_SECONDS:g} s") from None
