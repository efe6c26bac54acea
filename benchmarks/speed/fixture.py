"""Temporary servers, clients and files for one benchmark section."""

import contextlib
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

import loglip
from tests.servers import ServerProcess


def format_memory_usage(pid: int | None = None) -> str:
    return f"{psutil.Process(pid).memory_info().rss / 1e6:.1f} MB"


class BenchmarkFixture(contextlib.ExitStack):
    """The directory is in the checkout, because the system temporary directory may be in memory."""

    def __init__(self) -> None:
        super().__init__()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix=".bench-", dir="."))).resolve()

    def start_server(self, *arguments: object, store: object = None, **options: Any) -> ServerProcess:
        path = self.directory / uuid.uuid4().hex
        server = ServerProcess(store or path.with_suffix(".db"), path.with_suffix(".log"), *arguments, **options)
        self.callback(server.kill)
        return server

    def connect(self, server: ServerProcess | None = None, **options: Any) -> loglip.Client:
        return self.enter_context(loglip.connect((server or self.start_server()).address, **options))


Section = Callable[[BenchmarkFixture], dict[str, str]]  # Returns Markdown tables by name.
