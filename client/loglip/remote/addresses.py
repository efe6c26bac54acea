"""Parses host:port addresses, for the client and the server."""

import ipaddress
import re

from loglip_core import checks
from loglip_core.errors import InvalidInput

DEFAULT_ADDRESS = "127.0.0.1:50051"

_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):([0-9]{1,5})", re.ASCII)
_GRPC_SCHEMES = ("unix", "unix-abstract", "dns", "ipv4", "ipv6", "vsock", "xds")  # gRPC would not read these as hosts.


def parse_host(address: object) -> str:
    match = _ADDRESS.fullmatch(address) if isinstance(address, str) else None
    if match is None or int(match[2]) >= 2**16 or match[1] in _GRPC_SCHEMES:
        raise InvalidInput(f"an address must be host:port, such as {DEFAULT_ADDRESS}, got {checks.abbreviate(address)}")
    return match[1]


def is_loopback(address: str) -> bool:
    """Decide without DNS, since a name that resolves to loopback now may resolve elsewhere later."""
    host = parse_host(address).strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
