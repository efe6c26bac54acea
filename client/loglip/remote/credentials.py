"""Reads and validates bearer tokens and PEM files, for the client and the server."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from loglip import files
from loglip.remote.key_types import validate_key_type
from loglip_core import checks, limits
from loglip_core.errors import InvalidInput

FilePath: TypeAlias = str | os.PathLike[str]


def read_token(token: str | None, token_file: FilePath | None) -> str | None:
    """Return the content of `token_file` if it is given, or else `token`. No error message includes the token."""
    if token_file is not None:
        token = files.read_bytes(token_file, limits.CREDENTIAL_BYTES).decode("utf-8-sig", errors="replace")
    if token is None:
        return None
    is_valid = isinstance(token, str) and re.fullmatch(r"[!-~]{1,4096}", token.strip())
    checks.require(is_valid, "a token must be from 1 to 4,096 visible ASCII characters, with no spaces")
    return token.strip()


def validate_pem_files(cert: FilePath | None, key: FilePath | None, ca: FilePath | None) -> None:
    """Raise an error that names the cause. gRPC would report only that it could not bind or connect."""
    import ssl  # Slow to import.

    for path in filter(None, (cert, key, ca)):  # OpenSSL would read a file of any size.
        files.read_bytes(path, limits.CREDENTIAL_BYTES)
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if cert:
            context.load_cert_chain(cert, key, password="")
        if ca:
            context.load_verify_locations(ca)
    except ssl.SSLError as error:
        raise InvalidInput(f"the TLS files must be PEM, with an unencrypted key that matches: {error}") from None
    if cert:
        validate_key_type(Path(cert))
