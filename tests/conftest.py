"""Fixtures that start servers and connect to them."""

import contextlib
import os
import uuid

import pytest

import loglip
from tests.postgres import Postgres
from tests.servers import ServerProcess

for _variable in [each for each in os.environ if each.startswith("LOGLIP_")]:
    del os.environ[_variable]  # A developer's own server address and token must not affect the tests.


@pytest.fixture(scope="session", autouse=True)
def _use_temporary_cache_directory(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))  # `tune` stores program baselines there.


@pytest.fixture
def start_server(tmp_path):
    """A function that starts `loglip serve` with extra arguments. Its servers are killed after the test."""
    servers = []

    def start(*arguments, store=tmp_path / "studies.db", **options):
        servers.append(ServerProcess(store, tmp_path / f"server-{len(servers)}.log", *arguments, **options))
        return servers[-1]

    yield start
    for each in servers:
        each.kill()


@pytest.fixture
def server(start_server):
    """A server for this test only, which it may kill and restart."""
    return start_server()


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """One server for all tests that do not stop it. Name studies with the `name` fixture."""
    directory = tmp_path_factory.mktemp("server")
    server = ServerProcess(directory / "studies.db", directory / "server.log")
    yield server
    server.kill()


@pytest.fixture
def client(shared_server):
    with loglip.connect(shared_server.address) as client:
        yield client


@pytest.fixture
def name():
    """A study name that no other test uses."""
    return uuid.uuid4().hex


@pytest.fixture(scope="session")
def postgres():
    with contextlib.closing(Postgres()) as postgres:
        yield postgres
