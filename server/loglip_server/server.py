"""Serves `Service` on a gRPC port with the standard health and reflection services, and runs periodic maintenance."""

import contextlib
import itertools
import logging
import queue
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from loglip import blas
from loglip.remote import wire
from loglip.remote.addresses import parse_host
from loglip_core import limits
from loglip_core.errors import LoglipError, StorageError, Unavailable
from loglip_server.access import AccessPolicy, check_same_user
from loglip_server.affinity import Affinity
from loglip_server.dispatch import build_dispatch, get_status_code
from loglip_server.listening import format_address, resolve_listen_address
from loglip_server.local_users import Endpoint
from loglip_server.service import MAX_LONG_POLLS, Service
from loglip_server.store import Store

if TYPE_CHECKING:
    from loglip_server.metrics import Metrics
    from loglip_server.web.http_server import HttpServer

logger = logging.getLogger("loglip.server")

MAX_THREADS = 2 * MAX_LONG_POLLS  # A thread is started only when all the others are busy.
SHUTDOWN_GRACE_SECONDS = 10.0  # How long calls in progress may run after SIGTERM.
TICK_SECONDS = 0.25  # Period of the maintenance loop.
TICKS_PER_HEALTH_CHECK = 8
MAX_UNSYNCED_SECONDS = 1.0  # An ask is normally synced by the next result. If none comes in this time, a tick syncs it.
MAX_ERROR_BYTES = 2_000  # An error is sent percent-encoded in metadata, of which clients accept 8 KiB.

_GRPC_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Otherwise two servers would share a port without an error.
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),  # Shorter than the SDK's keepalive interval.
)


class Server:
    def __init__(self, store: Store, address: str, access: AccessPolicy, metrics: "Metrics | None" = None) -> None:
        access.validate_address(address)
        self._is_healthy = True
        self._store, self._service = store, Service(store)
        self.dispatch = build_dispatch(self._service, metrics)
        self._user_lookup = access.open_user_lookup()
        self._health = health.HealthServicer()
        self._owns_process = False
        executor = ThreadPoolExecutor(MAX_THREADS, initializer=self._initialize_thread)
        self._grpc = grpc.server(executor, None, [access] if access.token else None, _GRPC_OPTIONS)
        handlers = {name: self._build_handler(name) for name in self._service.methods}
        self._grpc.add_registered_method_handlers(wire.SERVICE.full_name, handlers)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._grpc)
        service_names = [wire.SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(service_names, self._grpc)
        self._endpoints = self._bind_address(address, access.load_credentials())
        self.address = f"{parse_host(address)}:{self._endpoints[0][1]}"
        if metrics:
            metrics.add_gauge("loglip_studies_in_memory", "Studies in the cache.", self._service.studies.count_entries)
            metrics.add_gauge("loglip_store_up", "1 if the last store check passed.", lambda: self._is_healthy)
            metrics.add_study_gauges(store, self._service.studies)

    def _initialize_thread(self) -> None:
        if self._owns_process:
            blas.limit_threads_permanently()

    def _bind_address(self, address: str, credentials: grpc.ServerCredentials | None) -> tuple[Endpoint, ...]:
        """Bind every IP address of `address`, all on one port, and return those endpoints."""
        ips, port = resolve_listen_address(address)
        for ip in ips:
            try:
                if credentials is None:
                    port = self._grpc.add_insecure_port(format_address(ip, port))
                else:
                    port = self._grpc.add_secure_port(format_address(ip, port), credentials)
            except RuntimeError:
                raise LoglipError(f"cannot listen on {address}: gRPC cannot bind {format_address(ip, port)}") from None
        return tuple((ip, port) for ip in ips)

    def _build_handler(self, name: str) -> "grpc.RpcMethodHandler[Any, Any]":
        def handle_call(request: Any, context: grpc.ServicerContext) -> Any:
            try:
                if self._user_lookup:
                    check_same_user(self._user_lookup, context.peer(), self._endpoints)
                return self.dispatch(name, request, context.is_active)
            except LoglipError as error:
                message = str(error).encode()[:MAX_ERROR_BYTES].decode(errors="ignore")
                return context.abort(grpc.StatusCode[get_status_code(error)], message)

        codec = wire.get_request_type(name).FromString, wire.get_response_type(name).SerializeToString
        return grpc.unary_unary_rpc_method_handler(handle_call, *codec)

    def serve_until_signal(self, on_ready: Callable[[], None], http_server: "HttpServer | None" = None) -> None:
        """Serve until SIGTERM or SIGINT. This sets the process's signal handlers, CPU affinity and BLAS limit."""
        signals: queue.SimpleQueue[int] = queue.SimpleQueue()  # An Event would deadlock if set during its own `wait`.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: signals.put(number))
        self._owns_process = True
        self._initialize_thread()
        self.start()
        if http_server:
            http_server.start(self._initialize_thread)
        affinity = Affinity()
        on_ready()
        for tick in itertools.count(1):
            with contextlib.suppress(queue.Empty):
                logger.info("stopping on %s", signal.Signals(signals.get(timeout=TICK_SECONDS)).name)
                break
            affinity.rebalance()
            with contextlib.suppress(StorageError, Unavailable):  # The health check reports a failed store.
                self._store.sync_commits(MAX_UNSYNCED_SECONDS)
            if tick % TICKS_PER_HEALTH_CHECK == 0:
                self._service.studies.evict_idle()
                self._check_store()
        if http_server:
            http_server.begin_shutdown()
        self.stop()
        if http_server:
            http_server.close()

    def start(self) -> None:
        self._set_health(True)
        self._grpc.start()

    def stop(self) -> None:
        """Reject new calls, end waiting asks, and wait for the other calls to finish."""
        self._health.enter_graceful_shutdown()
        stopped = self._grpc.stop(SHUTDOWN_GRACE_SECONDS)
        self._service.drain()
        stopped.wait()
        if self._user_lookup:
            self._user_lookup.close()

    def _check_store(self) -> None:
        try:
            self._store.check_health()
        except (StorageError, Unavailable) as error:
            if self._is_healthy:
                logger.error("%s", error)
                self._set_health(False)
        else:
            if not self._is_healthy:
                logger.info("the store is available again")
                self._set_health(True)

    def _set_health(self, is_healthy: bool) -> None:
        self._is_healthy = is_healthy
        statuses = health_pb2.HealthCheckResponse
        for name in ("", wire.SERVICE.full_name):
            self._health.set(name, statuses.SERVING if is_healthy else statuses.NOT_SERVING)
