"""The options of `connect`, merged with their environment variables and validated."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

from loglip import files
from loglip.remote.addresses import is_loopback
from loglip.remote.credentials import FilePath, read_token, validate_pem_files
from loglip_core import checks, limits
from loglip_core.errors import InvalidInput

DEFAULT_RETRY_TIMEOUT = 300.0  # Seconds. Longer than a reboot, but a worker whose server never returns still exits.

_VARIABLES_BY_OPTION = {
    "patience": "LOGLIP_PATIENCE",
    "token": "LOGLIP_TOKEN",
    "token_file": "LOGLIP_TOKEN_FILE",
    "ca": "LOGLIP_CA",
    "cert": "LOGLIP_CLIENT_CERT",
    "key": "LOGLIP_CLIENT_KEY",
    "insecure": "LOGLIP_INSECURE",
}


class ConnectOptions(TypedDict, total=False):
    """The keyword arguments of `connect`. `patience` is the public name of the retry timeout."""

    patience: float | None
    token: str | None
    token_file: FilePath | None
    ca: FilePath | None
    cert: FilePath | None
    key: FilePath | None
    insecure: bool | None


@dataclass(frozen=True)
class ConnectionConfig:
    """The validated arguments of `connect`. Its pickle has no secret that came from a file or the environment."""

    addresses: tuple[str, ...]
    retry_timeout: float
    insecure: bool
    ca: bytes | None
    cert: bytes | None
    key: bytes | None = field(repr=False)
    token: str | None = field(repr=False)
    arguments: ConnectOptions = field(repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return ConnectionConfig.from_options, (self.addresses, self.arguments)

    @classmethod
    def from_options(cls, address: str | Sequence[str], arguments: ConnectOptions) -> Self:
        options = _merge_with_environment(arguments)
        addresses = [each.strip() for each in address.split(",")] if isinstance(address, str) else address
        checks.require(isinstance(addresses, Sequence) and addresses, f"expected host:port, got {address!r}")
        paths = (options[name] for name in ("ca", "cert", "key"))
        ca, cert, key = (files.read_bytes(path, limits.CREDENTIAL_BYTES) if path else None for path in paths)
        checks.require((cert is None) == (key is None), "a client's certificate and its key must be given together")
        if ca or cert:
            validate_pem_files(options["cert"], options["key"], options["ca"])
        insecure = str(options["insecure"]).lower() in ("1", "true", "yes", "on")
        checks.require(not (insecure and (ca or cert)), "insecure disables TLS, so it cannot be used with ca or cert")
        token = read_token(options["token"], options["token_file"])
        for each in addresses:
            if not is_loopback(each) and insecure and token:
                raise InvalidInput(f"a token is never sent to {each} without TLS: remove either token or insecure")
        retry_timeout = read_retry_timeout(arguments.get("patience"))
        return cls(tuple(addresses), retry_timeout, insecure, ca, cert, key, token, arguments)

    def uses_tls(self, address: str) -> bool:
        return bool(self.ca or self.cert) or not (self.insecure or is_loopback(address))


def _merge_with_environment(arguments: ConnectOptions) -> dict[str, Any]:
    if unknown := arguments.keys() - _VARIABLES_BY_OPTION.keys():
        raise TypeError(f"connect() got an unexpected keyword argument {unknown.pop()!r}")
    options = {name: os.environ.get(variable) or None for name, variable in _VARIABLES_BY_OPTION.items()}
    if arguments.get("token") is not None:
        options["token_file"] = None
    return options | {name: value for name, value in arguments.items() if value is not None}


def read_retry_timeout(argument: float | None) -> float:
    """Return `argument` if it is given, or else LOGLIP_PATIENCE or the default."""
    value = (os.environ.get(_VARIABLES_BY_OPTION["patience"]) or None) if argument is None else argument
    try:
        seconds = DEFAULT_RETRY_TIMEOUT if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    checks.require(seconds >= 0, f"patience must be a number of seconds, got {checks.abbreviate(value)}")
    return seconds
