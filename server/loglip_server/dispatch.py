"""Calls a `Service` method by name, with the error logging and the metrics that gRPC and HTTP share."""

import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from loglip.remote import wire
from loglip_core.errors import LoglipError, StorageError
from loglip_server.service import IsConnected, Service

if TYPE_CHECKING:
    from loglip_server.metrics import Metrics

logger = logging.getLogger("loglip.server")

# Takes an RPC's name and request, and returns its response. It makes one attempt, and raises only `LoglipError`.
Dispatch: TypeAlias = Callable[[str, Any, IsConnected], Any]

INTERNAL_ERROR_MESSAGE = "internal server error: see the server's log"


def get_status_code(error: LoglipError) -> str:
    """Return the name of the gRPC status code that reports `error`."""
    return wire.CODES.get(type(error), "INTERNAL")


def build_dispatch(service: Service, metrics: "Metrics | None" = None) -> Dispatch:
    def dispatch(method: str, request: Any, is_connected: IsConnected) -> Any:
        start_time, code, response = time.perf_counter(), "OK", None
        try:
            response = service.methods[method](request, is_connected)
        except LoglipError as error:
            if isinstance(error, StorageError):
                logger.error("%s: %s", method, error)
            code = get_status_code(error)
            raise
        except Exception:
            logger.exception("%s failed", method)
            code = "INTERNAL"
            raise LoglipError(INTERNAL_ERROR_MESSAGE) from None
        finally:
            if metrics:
                metrics.record_call(method, code, time.perf_counter() - start_time, response)
        return response

    return dispatch
