"""One dashboard in this process, on a store that the tests also open directly."""

import pytest

from loglip_server import open_store
from tests.web.helpers import serve_in_process


@pytest.fixture(scope="package")
def store_path(tmp_path_factory):
    return tmp_path_factory.mktemp("web") / "studies.db"


@pytest.fixture(scope="package")
def store(store_path):
    with open_store(store_path) as client:
        yield client


@pytest.fixture(scope="package")
def web(store_path):
    with serve_in_process(store_path) as client:
        yield client
