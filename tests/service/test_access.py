"""TLS, client certificates, tokens and local users. Every socket here is on loopback."""

import os
import pickle
import subprocess
import sys

import grpc
import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from grpc_health.v1 import health_pb2, health_pb2_grpc

import loglip
from loglip import AccessDenied, InvalidInput
from loglip.remote.addresses import is_loopback
from loglip.remote.options import ConnectionConfig
from loglip_cli import main
from loglip_server.access import AccessPolicy
from tests.certificates import Authority
from tests.servers import SERVE_COMMAND, find_free_port
from tests.service.blocking import blocking_asyncio_client

TOKEN = "a-token-that-must-not-be-shown"
REMOTE_ADDRESS = "tuner.invalid:50051"  # Only validated: no channel or socket is created for it.


def list_studies(address, connect=loglip.connect, **options):
    with connect(address, **options) as client:
        return client.studies()


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def test_token_over_tls_is_required_and_never_logged(start_server, authority, tmp_path, monkeypatch):
    cert, key = authority.issue("server")
    token_file = tmp_path / "token"
    token_file.write_bytes(f"\ufeff{TOKEN}\r\n".encode())  # As Notepad saves it.
    server = start_server("--tls-cert", cert, "--tls-key", key, "--token-file", token_file)
    for connect in (loglip.connect, blocking_asyncio_client):
        assert list_studies(server.address, connect, ca=authority.cert, token=TOKEN) == []
        for options, cause in [
            ({"ca": authority.cert}, "needs a token"),
            ({"ca": authority.cert, "token": TOKEN + "x"}, "did not accept the token"),
            ({"ca": Authority(tmp_path, "untrusted").cert, "token": TOKEN}, "TLS with .* failed"),
        ]:
            with pytest.raises(AccessDenied, match=cause):
                list_studies(server.address, connect, **options)
    with pytest.raises(loglip.Unavailable, match="If the server uses TLS"):
        list_studies(server.address, patience=0)

    with grpc.secure_channel(server.address, grpc.ssl_channel_credentials(authority.cert.read_bytes())) as channel:
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            list(channel.stream_stream("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")(iter([b""])))

    monkeypatch.setenv("LOGLIP_TOKEN_FILE", str(token_file))
    monkeypatch.setenv("LOGLIP_CA", str(authority.cert))
    with loglip.connect(server.address) as client:
        assert pickle.loads(pickled := pickle.dumps(client)).studies() == []
    config = ConnectionConfig.from_options(server.address, {})
    assert TOKEN not in f"{pickled} {server.log.read_text()} {config} {AccessPolicy(token=TOKEN)}"


def test_mutual_tls_accepts_only_certificates_of_client_ca(start_server, authority, tmp_path):
    def issue_client_files(issuer, name):
        return dict(zip(("cert", "key"), issuer.issue(name), strict=True))

    cert, key = authority.issue("server")
    variables = {"LOGLIP_TLS_CERT": cert, "LOGLIP_TLS_KEY": key, "LOGLIP_CLIENT_CA": authority.cert}
    server = start_server(env=variables)
    assert list_studies(server.address, ca=authority.cert, **issue_client_files(authority, "worker")) == []
    for options in ({}, issue_client_files(Authority(tmp_path, "untrusted"), "untrusted-worker")):
        with pytest.raises((AccessDenied, loglip.Unavailable), match="certificate"):
            list_studies(server.address, ca=authority.cert, patience=0, **options)


def test_certificate_for_another_address_is_rejected(start_server, authority):
    cert, key = authority.issue("server", "127.0.0.2")
    server = start_server("--tls-cert", cert, "--tls-key", key)
    with pytest.raises(AccessDenied, match=r"TLS with .* failed"):
        list_studies(server.address, ca=authority.cert)


def test_tls_client_does_not_fall_back_to_plaintext(shared_server, authority):
    with pytest.raises(AccessDenied, match=r"TLS with .* failed"):
        list_studies(shared_server.address, ca=authority.cert, token=TOKEN)


def test_invalid_client_pem_is_rejected_before_connecting(authority):
    cert, key = authority.issue("worker")
    for options in ({"ca": key}, {"cert": cert, "key": authority.issue("other")[1]}):
        with pytest.raises(InvalidInput, match="must be PEM"):
            ConnectionConfig.from_options(REMOTE_ADDRESS, options)


def test_is_loopback_uses_no_dns():
    assert all(map(is_loopback, ["127.0.0.1:1", "127.8.9.1:1", "[::1]:1", "LocalHost:1"]))
    assert not any(
        map(is_loopback, ["0.0.0.0:1", "[::]:1", "127.0.0.1.invalid:1", "localhost.invalid:1", REMOTE_ADDRESS])
    )
    for address in (
        "127.0.0.1",
        ":1",
        "http://127.0.0.1:1",
        "127.0.0.1:65536",
        "unix:1",
        "127.0.0.1:1@tuner.invalid:1",
    ):
        with pytest.raises(InvalidInput, match="host:port"):
            is_loopback(address)


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", REMOTE_ADDRESS])
def test_non_loopback_address_needs_tls_and_credential_or_insecure(authority, address):
    tls = authority.issue("server")
    for policy in (AccessPolicy(), AccessPolicy(token=TOKEN), AccessPolicy(*tls)):
        with pytest.raises(InvalidInput, match=r"not loopback.*--insecure"):
            policy.validate_address(address)
    for policy in (
        AccessPolicy(*tls, token=TOKEN),
        AccessPolicy(*tls, client_ca=authority.cert),
        AccessPolicy(insecure=True),
    ):
        policy.validate_address(address)


def test_client_never_sends_token_in_plaintext_beyond_loopback():
    assert ConnectionConfig.from_options(REMOTE_ADDRESS, {"token": TOKEN}).uses_tls(REMOTE_ADDRESS)
    assert not ConnectionConfig.from_options(REMOTE_ADDRESS, {"insecure": True}).uses_tls(REMOTE_ADDRESS)
    with pytest.raises(InvalidInput, match="never sent"):
        ConnectionConfig.from_options(["127.0.0.1:1", REMOTE_ADDRESS], {"token": TOKEN, "insecure": True})


def test_proxy_variables_are_ignored_for_loopback(shared_server, monkeypatch):
    for variable in ("http_proxy", "https_proxy", "grpc_proxy"):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{find_free_port()}")
    assert "no such study" not in list_studies(shared_server.address, patience=0)


def test_invalid_flags_stop_server_before_store_is_created(authority, tmp_path):
    cert, key = map(str, authority.issue("server"))
    for arguments, environment, cause in [
        (["--tls-cert", cert], {}, "must be given together"),
        (["--client-ca", cert], {}, "needs --tls-cert"),
        (["--tls-cert", key, "--tls-key", cert], {}, "must be PEM"),
        ([], {"LOGLIP_TOKEN": "short"}, "at least 16"),
        ([], {"LOGLIP_TOKEN": ""}, "a token must be"),  # As when a secret fails to load.
        (["--address", "50051"], {}, "host:port"),
    ]:
        variables = {"LOGLIP_STORE": str(tmp_path / "s.db"), "LOGLIP_ADDRESS": "127.0.0.1:0"} | environment
        result = CliRunner().invoke(main, ["serve", *arguments], env=variables)
        assert (result.exit_code, cause in result.output) == (2, True), result.output
        assert not (tmp_path / "s.db").exists()


@pytest.mark.parametrize(
    ("key_type", "generate_key"),
    [
        ("Ed25519", ed25519.Ed25519PrivateKey.generate),
        ("Ed448", ed448.Ed448PrivateKey.generate),
        ("P-521", lambda: ec.generate_private_key(ec.SECP521R1())),
        ("another elliptic curve", lambda: ec.generate_private_key(ec.SECP256K1())),
    ],
)
def test_key_type_that_grpc_cannot_use_is_rejected_by_name(authority, tmp_path, key_type, generate_key):
    cert, key = authority.issue("server", key=generate_key())
    cert.write_bytes(cert.read_bytes() + authority.cert.read_bytes())  # The authority's own key is P-256.
    options = ["--address", "127.0.0.1:0", "--store", tmp_path / "s.db", "--tls-cert", cert, "--tls-key", key]
    process = subprocess.run([*SERVE_COMMAND, *options], capture_output=True, text=True, timeout=20)
    assert (process.returncode, f"is {key_type}, which gRPC cannot use" in process.stderr) == (2, True)
    with pytest.raises(InvalidInput, match=key_type):
        loglip.connect("127.0.0.1:1", cert=cert, key=key)


@pytest.mark.external
def test_rsa_and_p384_keys_work_on_both_sides(start_server, authority):
    keys = rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP384R1())
    for server_key, client_key in (keys, reversed(keys)):
        cert, key = authority.issue("server", key=server_key)
        server = start_server("--tls-cert", cert, "--tls-key", key, "--client-ca", authority.cert)
        cert, key = authority.issue("worker", key=client_key)
        assert list_studies(server.address, ca=authority.cert, cert=cert, key=key) == []
        server.kill()


LIST_AS_ANOTHER_USER = """
import os, sys, loglip

client = loglip.connect(sys.argv[1])
import loglip.remote.grpc_transport  # The other user may be unable to read the installation.
os.seteuid(65534)
try:
    print(client.studies())
except loglip.AccessDenied as error:
    print(error)
"""


@pytest.mark.external
@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root, on Linux, to change user")
@pytest.mark.parametrize(
    ("arguments", "environment", "expected"),
    [
        ([], {}, "accepts only the user who started it"),
        (["--insecure"], {}, "[]"),
        ([], {"LOGLIP_TOKEN": TOKEN}, "[]"),
    ],
)
def test_other_local_user_needs_token_or_insecure(start_server, arguments, environment, expected):
    command = [sys.executable, "-c", LIST_AS_ANOTHER_USER, start_server(*arguments, env=environment).address]
    assert expected in subprocess.check_output(command, env=os.environ | environment, text=True)
