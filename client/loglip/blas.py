"""Limits numpy's BLAS to one thread while a study computes, and restores the limit for the user's own code.

The surrogate's matrices are too small to gain from more threads. When workers keep every core busy, BLAS threads that
wait for each other make a fit ten times slower.

MKL and OpenMP builds of OpenBLAS keep a limit for each calling thread. Other builds have one for the whole process.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import threadpoolctl

from loglip_core.algorithms.guided import Guided
from loglip_core.spec import Spec

# At this dimension or below, threads slow only early fits, and setting the limit would double the cost of later calls.
_MAX_UNLIMITED_DIMENSION = 2
_NO_LIMIT = contextlib.nullcontext()
# Held by the thread that has changed the process-wide limit. A second thread would save and restore the first one's 1.
_process_limit_lock = threading.Lock()
_thread_state = threading.local()


def limit_threads(spec: Spec) -> contextlib.AbstractContextManager[None]:
    """Return a single-use context in which to call the engine of a study with `spec`."""
    if spec.space.dimension <= _MAX_UNLIMITED_DIMENSION or not isinstance(spec.algorithm, Guided):
        return _NO_LIMIT
    return limit_to_one_thread()


def limit_to_one_thread() -> contextlib.AbstractContextManager[None]:
    """Return a single-use context in which BLAS uses one thread."""
    return _NO_LIMIT if hasattr(_thread_state, "is_limited") else _limit_threads_temporarily()


def limit_threads_permanently() -> None:
    """For a server, which runs no user code. Each of its threads must call this."""
    per_thread_libraries, process_libraries = _find_libraries()
    per_thread_libraries.limit(limits=1)
    if _process_limit_lock.acquire(blocking=False):
        process_libraries.limit(limits=1)
    _thread_state.is_limited = True


@functools.cache
def _find_libraries() -> tuple[threadpoolctl.ThreadpoolController, threadpoolctl.ThreadpoolController]:
    """Return the loaded BLAS libraries whose limit is per thread, and those whose limit is per process."""
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas")
    return (
        libraries.select(filepath=[info["filepath"] for info in libraries.info() if _has_per_thread_limit(info)]),
        libraries.select(filepath=[info["filepath"] for info in libraries.info() if not _has_per_thread_limit(info)]),
    )


def _has_per_thread_limit(info: dict[str, Any]) -> bool:
    api = info["internal_api"]
    return bool(api == "mkl" or (api == "openblas" and info["threading_layer"] == "openmp"))


@contextlib.contextmanager
def _limit_threads_temporarily() -> Iterator[None]:
    per_thread_libraries, process_libraries = _find_libraries()
    with per_thread_libraries.limit(limits=1) if per_thread_libraries else _NO_LIMIT:
        if not _process_limit_lock.acquire(blocking=False):
            yield
            return
        try:
            with process_libraries.limit(limits=1):
                yield
        finally:
            _process_limit_lock.release()
