"""Checks that gRPC can sign a TLS handshake with a certificate's key.

gRPC loads an Ed25519 or P-521 key without an error, and then fails every handshake.
"""

import base64
import re
from pathlib import Path

from loglip import files
from loglip_core import limits
from loglip_core.errors import InvalidInput

# DER object identifiers, as they appear in a certificate's SubjectPublicKeyInfo (RFC 3279, RFC 5480 and RFC 8410).
_EC_KEY = "06072a8648ce3d0201"
_SUPPORTED_KEY_TYPES = {
    "RSA": "06092a864886f70d010101",
    "P-256": _EC_KEY + "06082a8648ce3d030107",
    "P-384": _EC_KEY + "06052b81040022",
}
_UNSUPPORTED_KEY_TYPES = {
    "Ed25519": "302a300506032b6570",
    "Ed448": "3043300506032b6571",
    "P-521": _EC_KEY + "06052b81040023",
    "another elliptic curve": _EC_KEY,
    "RSA-PSS": "06092a864886f70d01010a",
}


def validate_key_type(cert: Path) -> None:
    """Check the first certificate in the PEM file `cert`. Those of its authorities are only verified."""
    match = re.search(rb"-----BEGIN [\w ]*CERTIFICATE-----([^-]*)", files.read_bytes(cert, limits.CREDENTIAL_BYTES))
    der = base64.b64decode(match[1]) if match else b""
    if not any(bytes.fromhex(identifier) in der for identifier in _SUPPORTED_KEY_TYPES.values()):
        names = (name for name, identifier in _UNSUPPORTED_KEY_TYPES.items() if bytes.fromhex(identifier) in der)
        raise InvalidInput(
            f"the key type of the certificate {cert} is {next(names, 'unknown')}, which gRPC cannot use: "
            f"issue one with a key of type {', '.join(_SUPPORTED_KEY_TYPES)}"
        )
