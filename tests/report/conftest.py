"""Limits BLAS threads as `report.html` does, for the tests that call the report's components directly."""

import pytest

from loglip import blas


@pytest.fixture(autouse=True)
def _limit_blas_threads():
    with blas.limit_to_one_thread():
        yield
