"""Generates a certificate authority and its certificates at test time, so that no key is checked in."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Authority:
    def __init__(self, directory, name="authority"):
        self._directory, self._name, self._key = directory, name, ec.generate_private_key(ec.SECP256R1())
        self.cert, _ = self._write_certificate(name, self._key, x509.BasicConstraints(ca=True, path_length=0))

    def issue(self, name, address="127.0.0.1", key=None):
        """Return the paths of a new certificate for the IP `address`, and of its `key` (P-256 by default)."""
        names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
        return self._write_certificate(name, key or ec.generate_private_key(ec.SECP256R1()), names)

    def _write_certificate(self, name, key, extension):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (self._name, name))
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        certificate = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        cert_path, key_path = self._directory / f"{name}.pem", self._directory / f"{name}.key"
        pem = serialization.Encoding.PEM
        cert_path.write_bytes(certificate.public_bytes(pem))
        key_path.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        return cert_path, key_path
