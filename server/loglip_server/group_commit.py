"""Group commit: concurrent callers share one unit of work, such as a transaction, without a dedicated thread."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from loglip_core.errors import Unavailable

Item = TypeVar("Item")
Output = TypeVar("Output")


class _Batch(Generic[Item, Output]):
    def __init__(self) -> None:
        self.items: list[Item] = []
        self.outputs: Sequence[Output] = ()
        self.error: Exception | None = None
        self.completion_lock = threading.Lock()  # Held until the batch has run.
        self.completion_lock.acquire()


class GroupCommitter(Generic[Item, Output]):
    """Runs one batch at a time. Items submitted meanwhile form the next batch, which its first caller runs."""

    def __init__(self) -> None:
        self._queue_lock, self._run_lock = threading.Lock(), threading.Lock()
        self._next_batch: _Batch[Item, Output] | None = None

    def submit(self, item: Item, process_items: Callable[[list[Item]], Sequence[Output]]) -> Output:
        """Return the output for `item`. All callers must pass the same `process_items`; if it raises, they all do."""
        if self._next_batch is None and not self._run_lock.locked():  # Callers that race here each run alone.
            with self._run_lock:
                return process_items([item])[0]
        with self._queue_lock:
            batch = self._next_batch = self._next_batch or _Batch()
            index = len(batch.items)
            batch.items.append(item)
        if index == 0:
            self._run_batch(batch, process_items)
        else:
            with batch.completion_lock:
                if not batch.outputs:
                    raise batch.error or Unavailable("the call was interrupted")
        return batch.outputs[index]

    def get_run_lock(self) -> AbstractContextManager[object]:
        """Return a lock, while holding which no batch runs."""
        return self._run_lock

    def _run_batch(self, batch: _Batch[Item, Output], process_items: Callable[[list[Item]], Sequence[Output]]) -> None:
        try:
            with self._run_lock:
                self._close_batch(batch)
                batch.outputs = process_items(batch.items)
        except Exception as error:
            batch.error = error
            raise
        finally:
            self._close_batch(batch)  # KeyboardInterrupt may have come before `_run_lock` was acquired.
            batch.completion_lock.release()

    def _close_batch(self, batch: _Batch[Item, Output]) -> None:
        with self._queue_lock:
            if self._next_batch is batch:
                self._next_batch = None
