"""Lets one run exclude all others, so that the file accesses during it are its own."""

import contextlib
import threading
from collections.abc import Iterator


class RunGate:
    """A readers-writer lock that prefers writers: any number of concurrent runs, or one exclusive run."""

    def __init__(self) -> None:
        self._entry_lock, self._condition, self._active_count = threading.Lock(), threading.Condition(), 0

    @contextlib.contextmanager
    def run_concurrently(self) -> Iterator[None]:
        with self._entry_lock, self._condition:
            self._active_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._active_count -= 1
                self._condition.notify()

    @contextlib.contextmanager
    def run_exclusively(self) -> Iterator[None]:
        with self._entry_lock:
            with self._condition:
                self._condition.wait_for(lambda: not self._active_count)
            yield
