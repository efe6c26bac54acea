"""Fixtures that parametrize a test over the databases and the client backends."""

import contextlib
import uuid

import pytest

import loglip
from loglip_server import open_store
from tests.service.blocking import blocking_asyncio_client


class InProcessClient:
    """Creates in-process studies through the interface of `Client`."""

    def create_study(self, name, space, **options):
        return loglip.Study(space, **options)

    def restore(self, name, data):
        return loglip.Study.restore(data)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.external)])
def location(request, tmp_path):
    """The location of an empty store, for each database."""
    if request.param == "sqlite":
        return str(tmp_path / "studies.db")
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture(scope="session")
def open_backend(request, tmp_path_factory):
    """Return a function that opens a client of the named backend, once per session."""

    def get_address():
        return request.getfixturevalue("shared_server").address

    factories = {
        "remote": lambda: loglip.connect(get_address()),
        "asyncio": lambda: blocking_asyncio_client(get_address()),
        "file": lambda: open_store(tmp_path_factory.mktemp("store") / "studies.db"),
        "postgres": lambda: open_store(request.getfixturevalue("postgres").create_database()),
    }
    clients = {"local": InProcessClient()}
    with contextlib.ExitStack() as stack:
        yield lambda kind: clients.get(kind) or clients.setdefault(kind, stack.enter_context(factories[kind]()))


_CLIENTS = ["remote", "asyncio", "file", pytest.param("postgres", marks=pytest.mark.external)]


@pytest.fixture(params=_CLIENTS)
def any_client(request, open_backend):
    return open_backend(request.param)


@pytest.fixture(params=["local", *_CLIENTS])
def backend(request, open_backend):
    return open_backend(request.param)


@pytest.fixture
def create(backend):
    def create(space=None, **options):
        space = {"x": loglip.Float(0, 1)} if space is None else space
        return backend.create_study(uuid.uuid4().hex, space, **{"direction": "maximize", "budget": 50} | options)

    return create


@pytest.fixture
def restore(backend):
    return lambda data: backend.restore(uuid.uuid4().hex, data)
