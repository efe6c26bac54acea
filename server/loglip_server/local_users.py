"""Finds which user owns the client end of a loopback TCP connection, through Linux's sock_diag(7)."""

import contextlib
import functools
import socket
import struct
import sys
import threading
import urllib.parse
from typing import TypeAlias

Endpoint: TypeAlias = tuple[str, int]  # IP address and port.

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_ESTABLISHED = 4, 20, 1, 1
_HEADER = struct.Struct("=IHHII")  # nlmsghdr: length, type, flags, sequence number, port id.
_REQUEST = struct.Struct("=BBxxi")  # inet_diag_req_v2 up to its socket id: family, protocol, state mask.
_SOCKET_ID = struct.Struct("!HH16s16sIq")  # inet_diag_sockid: both ports, both addresses, interface, cookie.
_RESPONSE = struct.Struct("=4xH10xxB2x48x12xI")  # Of nlmsghdr and inet_diag_msg: type, state, uid.


class PeerUserLookup:
    """Thread-safe. Results are not cached, since another user may reuse the port of a closed connection."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError("sock_diag needs Linux")
        self._netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
        self._lock = threading.Lock()

    def find_uid(self, peer: str, server_endpoints: tuple[Endpoint, ...]) -> int | None:
        """Return None unless gRPC's `peer`, such as "ipv4:127.0.0.1:4000", is connected to one of the endpoints."""
        for request in _build_requests(peer, server_endpoints):
            with self._lock:
                self._netlink.send(request)
                response = self._netlink.recv(400)
            message_type, state, uid = _RESPONSE.unpack_from(response.ljust(_RESPONSE.size))
            if message_type == _SOCK_DIAG_BY_FAMILY and state == _TCP_ESTABLISHED:  # A closed socket reports uid 0.
                return int(uid)
        return None

    def close(self) -> None:
        self._netlink.close()


@functools.lru_cache(maxsize=1_024)
def _build_requests(peer: str, server_endpoints: tuple[Endpoint, ...]) -> list[bytes]:
    scheme, _, address = urllib.parse.unquote(peer).partition(":")
    peer_ip, _, peer_port = address.rpartition(":")
    family = socket.AF_INET6 if scheme == "ipv6" else socket.AF_INET
    requests = []
    for ip, port in server_endpoints:
        if (":" in ip) == (family == socket.AF_INET6):
            ips = socket.inet_pton(family, peer_ip.strip("[]")), socket.inet_pton(family, ip)
            body = _REQUEST.pack(family, socket.IPPROTO_TCP, -1) + _SOCKET_ID.pack(int(peer_port), port, *ips, 0, -1)
            requests.append(_HEADER.pack(_HEADER.size + len(body), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + body)
    return requests


def open_peer_user_lookup() -> PeerUserLookup | None:
    """Return None if a test lookup fails. Other systems, and some sandboxes on Linux, lack sock_diag."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
        lookup = on_failure.enter_context(contextlib.closing(PeerUserLookup()))
        with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as client:
            client.connect(listener.getsockname())
            if lookup.find_uid(f"ipv4:127.0.0.1:{client.getsockname()[1]}", (listener.getsockname(),)) is not None:
                on_failure.pop_all()
                return lookup
    return None
