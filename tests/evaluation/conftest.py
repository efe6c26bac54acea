"""Fixtures for the tests of the evaluation loop."""

import signal

import pytest


@pytest.fixture
def default_sigint_handler():
    """A shell starts a background job, such as `pytest &`, with SIGINT ignored, and its children inherit that."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)
