"""A listen address that stands for several socket addresses."""

import socket
import subprocess

import pytest

import loglip
from loglip_server.listening import resolve_listen_address
from tests.servers import SERVE_COMMAND


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


pytestmark = pytest.mark.skipif(not has_ipv6_loopback(), reason="needs IPv6")


@pytest.fixture(params=[("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)], ids=["IPv4", "IPv6"])
def occupied_port(request):
    ip, family = request.param
    with socket.create_server((ip, 0), family=family) as listener:
        yield listener.getsockname()[1]


@pytest.mark.parametrize("flag", ["--address", "--metrics"])
def test_server_does_not_start_if_port_is_in_use_on_one_address(occupied_port, tmp_path, flag):
    options = ["--store", tmp_path / "s.db", "--address", "127.0.0.1:0", flag, f"localhost:{occupied_port}"]
    process = subprocess.run([*SERVE_COMMAND, *options], capture_output=True, text=True, timeout=20)
    assert (process.returncode, f":{occupied_port} is in use" in process.stderr) == (1, True), process.stderr
    assert not (tmp_path / "s.db").exists()


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]"])
def test_wildcard_is_rejected_if_port_is_in_use_on_one_family(occupied_port, host):
    with pytest.raises(loglip.LoglipError, match="is in use"):
        resolve_listen_address(f"{host}:{occupied_port}")


def test_localhost_is_served_on_both_families(start_server):
    server = start_server("--address", "localhost:0")
    for ip in ("127.0.0.1", "[::1]"):
        with loglip.connect(server.address.replace("localhost", ip), patience=0) as client:
            assert client.studies() == []
