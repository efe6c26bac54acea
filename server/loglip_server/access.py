"""Authenticates callers: by bearer token, by client certificate or, on loopback with neither, by user id."""

import enum
import hmac
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection

from loglip import files
from loglip.remote import wire
from loglip.remote.addresses import is_loopback
from loglip.remote.credentials import validate_pem_files
from loglip_core import checks, limits
from loglip_core.errors import AccessDenied, InvalidInput
from loglip_server.local_users import Endpoint, PeerUserLookup, open_peer_user_lookup

logger = logging.getLogger("loglip.server")

MIN_TOKEN_LENGTH = 16  # Failed attempts are not rate-limited, so a token must be too long to guess.
READ_ONLY_MESSAGE = "this token is read-only"


class Role(enum.Enum):
    READER = enum.auto()
    WRITER = enum.auto()

    def may_call(self, method: str) -> bool:
        return self is Role.WRITER or method in wire.READ_ONLY_METHODS


@dataclass(frozen=True)
class AccessPolicy(grpc.ServerInterceptor):
    """The access flags of `loglip serve` and `loglip dashboard`. As a gRPC interceptor, it checks the tokens."""

    cert: Path | None = None
    key: Path | None = None
    client_ca: Path | None = None
    token: str | None = field(default=None, repr=False)
    insecure: bool = False
    read_token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        checks.require(bool(self.cert) == bool(self.key), "--tls-cert and --tls-key must be given together")
        checks.require(self.cert or not self.client_ca, "--client-ca needs --tls-cert and --tls-key")
        if self.cert:
            validate_pem_files(self.cert, self.key, self.client_ca)
        if any(token is not None and len(token) < MIN_TOKEN_LENGTH for token in (self.token, self.read_token)):
            raise InvalidInput(f"a token needs at least {MIN_TOKEN_LENGTH} characters; try `openssl rand -hex 32`")
        if self.read_token:
            checks.require(self.token, "a read-only token needs a full token too: --token-file or LOGLIP_TOKEN")
            checks.require(self.read_token != self.token, "the read-only token must differ from the full token")

    @property
    def tokens(self) -> dict[Role, str]:
        return {role: token for role, token in ((Role.WRITER, self.token), (Role.READER, self.read_token)) if token}

    def authenticate(self, authorization: str) -> Role:
        """Return the role of a caller that sent this `authorization` header, or raise `AccessDenied`."""
        if not self.token:
            return Role.WRITER
        scheme, _, candidate = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise AccessDenied("the server needs a token: set LOGLIP_TOKEN, or send 'authorization: Bearer TOKEN'")
        for role, token in self.tokens.items():
            if hmac.compare_digest(candidate.strip().encode(), token.encode()):
                return role
        raise AccessDenied("the server did not accept the token")

    def validate_address(self, address: str) -> None:
        """Raise unless this policy makes it safe to listen on `address`."""
        if not (is_loopback(address) or self.insecure or (self.cert and (self.token or self.client_ca))):
            raise InvalidInput(
                f"{address} is not loopback, so it needs TLS (--tls-cert and --tls-key) and a credential "
                "(--token-file, LOGLIP_TOKEN or --client-ca); on a network that you trust, pass --insecure"
            )

    def load_credentials(self) -> grpc.ServerCredentials | None:
        if self.cert is None or self.key is None:
            return None
        ca_certificates = _read_pem(self.client_ca) if self.client_ca else None
        key_pair = _read_pem(self.key), _read_pem(self.cert)
        return grpc.ssl_server_credentials([key_pair], ca_certificates, require_client_auth=bool(ca_certificates))

    def open_user_lookup(self) -> PeerUserLookup | None:
        """Return a lookup for `check_same_user` if nothing else authenticates calls."""
        if self.token or self.client_ca or self.insecure:
            return None
        if (lookup := open_peer_user_lookup()) is None:
            logger.warning("every user of this machine can call the server: set LOGLIP_TOKEN to prevent that")
        return lookup

    def intercept_service(self, continuation: Callable[[Any], Any], details: grpc.HandlerCallDetails) -> Any:
        """Reject a call that lacks the token, without reading its request. Health checks need no token."""
        service, _, method = details.method.removeprefix("/").partition("/")
        if service == health.SERVICE_NAME:
            return continuation(details)
        try:
            role = self.authenticate(str(dict(details.invocation_metadata).get("authorization", "")))
        except AccessDenied as error:
            return _build_rejection(grpc.StatusCode[wire.CODES[AccessDenied]], str(error))
        if service != reflection.SERVICE_NAME and not role.may_call(method):
            return _build_rejection(grpc.StatusCode.PERMISSION_DENIED, READ_ONLY_MESSAGE)
        return continuation(details)


def check_same_user(lookup: PeerUserLookup, peer: str, server_endpoints: tuple[Endpoint, ...]) -> None:
    """Raise unless `peer` belongs to this process's user or to root, who can both read the store anyway."""
    if lookup.find_uid(peer, server_endpoints) not in (0, os.geteuid()):
        raise AccessDenied(
            "this server has no token, so it accepts only the user who started it: "
            "to share it, restart it with a token (LOGLIP_TOKEN) or with --insecure"
        )


def _read_pem(path: Path) -> bytes:
    return files.read_bytes(path, limits.CREDENTIAL_BYTES)


def _build_rejection(code: grpc.StatusCode, message: str) -> Any:
    return grpc.stream_unary_rpc_method_handler(lambda _, context: context.abort(code, message))
