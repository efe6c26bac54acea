"""Runs a measurement in a new interpreter, so that it inherits no imports, memory or GIL contention."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def create_worker_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_in_subprocess(function: Callable[..., Any], *arguments: object) -> Any:
    with create_worker_process() as executor:
        return executor.submit(function, *arguments).result()
