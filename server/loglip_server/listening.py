"""Resolves a listen address to the socket addresses that clients may reach it at, and checks that all are free.

gRPC starts if it can bind any one of a host's addresses. Clients that pick another would then reach another program.
"""

import errno
import os
import socket

from loglip.remote.addresses import parse_host
from loglip_core.errors import LoglipError

_WILDCARD_IPS = ("0.0.0.0", "::")  # gRPC listens on both families for either.
_LOOPBACK_IPS = ("127.0.0.1", "::1")  # gRPC clients try both for `localhost`, whatever the hosts file lists.
_NOT_LOCAL_ERRNOS = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


def resolve_listen_address(address: str) -> tuple[list[str], int]:
    """Return the local IP addresses to bind for `address`, and its port. Raise if the port is in use on any."""
    host, port = parse_host(address).strip("[]"), int(address.rpartition(":")[2])
    try:
        ips = [ip for ip in _resolve_host(host) if _is_bindable(ip, port, address)]
    except OSError as error:
        raise LoglipError(f"cannot listen on {address}: {error.strerror}") from None
    if not ips:
        raise LoglipError(f"cannot listen on {address}: it is not an address of this machine")
    return [host] if host in _WILDCARD_IPS else ips, port


def format_address(ip: str, port: int) -> str:
    return f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"


def _resolve_host(host: str) -> tuple[str, ...]:
    if host in _WILDCARD_IPS:
        return _WILDCARD_IPS
    if host.lower() == "localhost":
        return _LOOPBACK_IPS
    return tuple(dict.fromkeys(str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)))


def _is_bindable(ip: str, port: int, address: str) -> bool:
    """Return False if this machine does not have `ip`."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET) as probe:
            if os.name == "posix":  # As gRPC does, so that the connections of a stopped server do not count.
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((ip, port))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise LoglipError(f"cannot listen on {address}: {format_address(ip, port)} is in use") from None
        if error.errno in _NOT_LOCAL_ERRNOS:
            return False
        raise
    return True
