"""gRPC channels, the translation of gRPC errors, and the blocking transport with failover between replicas."""

import os
import threading
from typing import Any

import grpc

from loglip.remote import wire
from loglip.remote.addresses import is_loopback
from loglip.remote.options import ConnectionConfig
from loglip.remote.transport import Transport
from loglip.v1.service_pb2_grpc import StudyServiceStub
from loglip_core import limits
from loglip_core.errors import AccessDenied, Infeasible, LoglipError, Unavailable

# One attempt's deadline is the retry timeout, clamped to allow a slow call and still detect a hung server.
_MIN_DEADLINE_SECONDS, _MAX_DEADLINE_SECONDS = 2.0, 60.0
_REBUILD_SECONDS = 600.0  # Added to the deadline of a call that rebuilds the model from the log.

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    ("grpc.max_send_message_length", limits.MESSAGE_BYTES),
    # A new channel then shares no connection, and no backoff, with an older one or with a parent process.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.min_reconnect_backoff_ms", 5_000),  # Despite its name, the timeout of one connection attempt.
    ("grpc.keepalive_time_ms", 15_000),  # Detects a host that becomes unreachable during a call.
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),  # Without it, grpcio 1.86 waits a minute for a ping acknowledgement.
    ("grpc.enable_retries", 0),
)

_ERRORS_BY_CODE = {code: error_class for error_class, code in wire.CODES.items() if error_class is not Infeasible}
_ERRORS_BY_CODE["PERMISSION_DENIED"] = AccessDenied
# A broken connection can end a call with any of these codes. The server itself sends only the first.
_RETRYABLE_CODES = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "UNKNOWN")
_TLS_ERRORS = ("CERTIFICATE_VERIFY_FAILED", "Hostname Verification", "is not in peer certificate", "WRONG_VERSION")
_CONNECT_ERRORS = ("Failed to connect to remote host", "Connection refused")

_active_calls: set[tuple[int, int]] = set()  # The process id and thread id of each blocking call in progress.


class EndpointChannel:
    """A channel to the address at `index`, modulo the number of addresses. `api` is `grpc` or `grpc.aio`."""

    def __init__(self, api: Any, config: ConnectionConfig, index: int) -> None:
        self.index, self.pid = index, os.getpid()
        if any(pid != self.pid for pid, _ in _active_calls.copy()):
            raise LoglipError(
                "this process was forked while another thread was in a gRPC call, which leaves gRPC unsafe to use: "
                "start workers with multiprocessing.get_context('spawn')"
            )
        self._address = address = config.addresses[index % len(config.addresses)]
        self._uses_tls = config.uses_tls(address)
        options = (*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not is_loopback(address))))
        if self._uses_tls:
            credentials = grpc.ssl_channel_credentials(config.ca, config.key, config.cert)
            self.channel = api.secure_channel(address, credentials, options)
        else:
            self.channel = api.insecure_channel(address, options)
        self._metadata = (("authorization", f"Bearer {config.token}"),) if config.token else None
        self._deadline = min(max(config.retry_timeout, _MIN_DEADLINE_SECONDS), _MAX_DEADLINE_SECONDS)
        self._stub = StudyServiceStub(self.channel)  # type: ignore[no-untyped-call]

    def call(self, method: str, request: Any) -> Any:
        deadline = self._deadline + (request.wait_seconds if method == "Exchange" else 0)
        if method in wire.REBUILDING_METHODS:
            deadline += _REBUILD_SECONDS
        return getattr(self._stub, method)(request, timeout=deadline, metadata=self._metadata)

    def translate_error(self, error: Any) -> LoglipError:
        """Return the loglip error for a `grpc.RpcError`. It is `Unavailable` if a retry may succeed."""
        code, details = error.code().name, str(error.details() or "")
        if code not in _RETRYABLE_CODES:
            return _ERRORS_BY_CODE[code](details) if code in _ERRORS_BY_CODE else LoglipError(f"{code}: {details}")
        if not details.startswith("failed to connect"):  # For example, the server reports that its database is down.
            return Unavailable(details)
        if any(text in details for text in _TLS_ERRORS):
            return AccessDenied(f"TLS with {self._address} failed: {details}")
        if any(text in details for text in _CONNECT_ERRORS):
            return Unavailable(details.rpartition(": ")[2])  # The operating system's message.
        # A rejected handshake looks the same as a server that is exiting: the connection closes.
        if self._uses_tls:
            return Unavailable(f"{details}. If the server admits only clients with a certificate, check cert and key")
        return Unavailable(f"{details}. If the server uses TLS, give its authority as ca")


class GrpcTransport(Transport):
    """The blocking transport. It can be pickled, and reconnects after a fork."""

    def __init__(self, config: ConnectionConfig) -> None:
        super().__init__(config.addresses, config.retry_timeout)
        self._config = config
        self._endpoint = EndpointChannel(grpc, config, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return GrpcTransport, (self._config,)

    async def _send(self, method: str, request: Any) -> Any:
        endpoint = self._endpoint
        if endpoint.pid != os.getpid():
            endpoint = self._endpoint = EndpointChannel(grpc, self._config, endpoint.index)
        caller = endpoint.pid, threading.get_ident()
        try:
            _active_calls.add(caller)
            return endpoint.call(method, request)
        except ValueError as error:  # gRPC raises this for a channel that another thread has closed.
            if not self._closed.is_set():
                raise
            raise Unavailable(str(error)) from None
        except grpc.RpcError as error:
            translated = endpoint.translate_error(error)
            # The old channel is not closed, since other threads may have calls in progress on it.
            if isinstance(translated, Unavailable) and self._endpoint is endpoint:
                self._endpoint = EndpointChannel(grpc, self._config, endpoint.index + 1)
            raise translated from None
        finally:
            _active_calls.discard(caller)

    async def _disconnect(self) -> None:
        if self._endpoint.pid == os.getpid():
            self._endpoint.channel.close()
