"""Runs the web application under uvicorn in a background thread, with limits on connections and headers."""

import asyncio
import contextlib
import logging
import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from loglip.remote.addresses import parse_host
from loglip_core.errors import LoglipError
from loglip_server.access import AccessPolicy
from loglip_server.dispatch import Dispatch
from loglip_server.listening import resolve_listen_address
from loglip_server.web.app import Application
from loglip_server.web.guard import Guard

MAX_CONNECTIONS = 900  # Under the usual limit of 1,024 open files, and above the service's MAX_LONG_POLLS.
MAX_HEADER_BYTES = 2**18  # Of the request line and headers. A link to a configuration holds all its values.
HEADER_TIMEOUT_SECONDS = 30.0  # From a connection's opening or its last response, until the headers are complete.
SHUTDOWN_GRACE_SECONDS = 10


class _LimitedProtocol(HttpToolsProtocol):
    """uvicorn limits neither the size of headers nor the connections that never complete a request."""

    _header_byte_count: int | None = 0  # None while a body is being received.
    _header_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"is_connected": lambda: not transport.is_closing()}  # Copied to each request's scope.
        self._restart_header_timer()
        if len(self.connections) > MAX_CONNECTIONS:
            transport.abort()

    def data_received(self, data: bytes | memoryview) -> None:
        if self._header_byte_count is not None:
            if self._header_byte_count > MAX_HEADER_BYTES:
                self.send_400_response(f"The request's headers exceed {MAX_HEADER_BYTES:,} bytes.")
                return
            self._header_byte_count += len(data)
        super().data_received(data)

    def on_headers_complete(self) -> None:
        self._header_byte_count = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_byte_count = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._restart_header_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._header_timer:
            self._header_timer.cancel()

    def _restart_header_timer(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
        self._header_timer = self.loop.call_later(HEADER_TIMEOUT_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()


class HttpServer:
    """Binds `address` at once, and serves `dispatch` from `start` on. `host_names` are accepted as `Host` headers."""

    def __init__(self, dispatch: Dispatch, address: str, access: AccessPolicy, host_names: Sequence[str] = ()) -> None:
        access.validate_address(address)
        self._sockets = _bind_address(address)
        self.address = f"{parse_host(address)}:{self._sockets[0].getsockname()[1]}"
        self.url = f"http{'s' * bool(access.cert)}://{self.address}"
        self._guard = Guard(access, [parse_host(address), *host_names])
        self._initialize_thread: Callable[[], None] = lambda: None
        self._executor = ThreadPoolExecutor(MAX_CONNECTIONS, "http", lambda: self._initialize_thread())
        options: dict[str, Any] = {}
        if access.cert:
            options = {"ssl_certfile": access.cert, "ssl_keyfile": access.key}
        if access.client_ca:
            options |= {"ssl_ca_certs": str(access.client_ca), "ssl_cert_reqs": ssl.CERT_REQUIRED}
        config = uvicorn.Config(
            Application(dispatch, self._guard, self._executor),
            http=_LimitedProtocol,
            loop="asyncio",
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level=logging.ERROR,
            access_log=False,
            proxy_headers=False,  # The peer's address decides access, so a header must not replace it.
            server_header=False,
            timeout_keep_alive=int(HEADER_TIMEOUT_SECONDS),
            timeout_graceful_shutdown=SHUTDOWN_GRACE_SECONDS,
            **options,
        )
        config.load()
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=(self._sockets,), name="http", daemon=True)

    def start(self, initialize_thread: Callable[[], None] = lambda: None) -> None:
        """`initialize_thread` is called in each new thread that handles requests."""
        self._initialize_thread = initialize_thread
        self._thread.start()

    def begin_shutdown(self) -> None:
        """Stop accepting requests. Those in progress get SHUTDOWN_GRACE_SECONDS."""
        self._server.should_exit = True

    def close(self) -> None:
        self.begin_shutdown()
        self._thread.join()
        self._executor.shutdown(wait=False, cancel_futures=True)
        self._guard.close()


def _bind_address(address: str) -> list[socket.socket]:
    """Listen on every IP address of `address`, all on one port. As in gRPC, a wildcard covers both families."""
    ips, port = resolve_listen_address(address)
    sockets = []
    with contextlib.ExitStack() as on_failure:
        for ip in ips:
            is_dual_stack = ip in ("0.0.0.0", "::") and socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if is_dual_stack or ":" in ip else socket.AF_INET
            try:
                endpoint = "::" if is_dual_stack else ip, port
                listener = socket.create_server(endpoint, family=family, dualstack_ipv6=is_dual_stack)
            except OSError as error:
                raise LoglipError(f"cannot listen on {address}: {error.strerror}") from None
            sockets.append(on_failure.enter_context(listener))
            # Accepted sockets inherit this. Without it, a response's body waits for the ACK of its headers.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            port = listener.getsockname()[1]
        on_failure.pop_all()
    return sockets
