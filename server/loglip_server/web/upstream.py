"""Where a standalone dashboard sends its calls: to a store that it opens itself, or to a gRPC server."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from loglip.remote.grpc_transport import GrpcTransport
from loglip.remote.options import ConnectionConfig
from loglip.remote.transport import run_blocking
from loglip_server import store
from loglip_server.dispatch import Dispatch, build_dispatch
from loglip_server.service import IsConnected, Service

CALL_TIMEOUT_SECONDS = 60.0


class Upstream(NamedTuple):
    dispatch: Dispatch
    drain: Callable[[], None]  # Ends the asks that are waiting.


@contextlib.contextmanager
def open_store_upstream(location: str) -> Iterator[Upstream]:
    with contextlib.closing(store.connect(location)) as opened_store:
        service = Service(opened_store)
        yield Upstream(build_dispatch(service), service.drain)


@contextlib.contextmanager
def open_server_upstream(address: str, token: str | None) -> Iterator[Upstream]:
    config = ConnectionConfig.from_options(address, {"token": token, "patience": CALL_TIMEOUT_SECONDS})
    transport = _ForwardingTransport(config)
    try:
        yield Upstream(transport.dispatch, lambda: None)
    finally:
        run_blocking(transport.close())


class _ForwardingTransport(GrpcTransport):
    def dispatch(self, method: str, request: Any, _: IsConnected) -> Any:
        """Make one attempt: a request from an HTTP client may lack the id that makes a retry safe."""
        return run_blocking(self._send(method, request))
