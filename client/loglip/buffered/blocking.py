"""`loglip.BufferedStudy`, which synchronizes in a thread."""

import atexit
import threading
import time
from collections.abc import Sequence
from typing import Self, Unpack

from loglip import arguments
from loglip.backend import Backend, ExchangeResult
from loglip.buffered.buffers import BufferConfig, BufferOptions, Buffers, BufferStatus, report_undelivered
from loglip.buffered.synchronizer import RETRY_SECONDS, Synchronizer
from loglip.remote.transport import run_blocking
from loglip.study import Study
from loglip_core.errors import InvalidInput
from loglip_core.trial import Estimate, ExternalResult, ImportKey, LeaseKey, Outputs, Result, Reward, Status, Trial


class BufferedStudy:
    """A context manager around a study, whose `ask` and `tell` never wait for the network. It is thread-safe.

    Args:
        max_buffer_size: The most trials that are leased ahead: 4,096 by default. The size follows the demand.
        max_queue_size: The most results that wait to be stored: 100,000 by default.
        flush_interval: Seconds between two flushes of the queue: 0.05 by default.
        lease: Seconds for which a trial is leased: 600 by default.
        timeout: Seconds that the constructor waits for the first trials, and `close` for the last flush: 10 by default.
    """

    def __init__(self, study: Study, **options: Unpack[BufferOptions]) -> None:
        if not isinstance(study, Study):
            raise InvalidInput(f"expected a loglip.Study, got {type(study)}; for asyncio, use loglip.aio.BufferedStudy")
        self.undelivered: list[Result] = []  # After `close`, the results that the study has not confirmed.
        self._wakeup, self._cycle_end = threading.Event(), threading.Condition()
        self._buffers = Buffers(study.spec, BufferConfig(**options), self._wakeup.set)
        self._synchronizer = Synchronizer(_BlockingConnection(study.backend), self._buffers)
        self._close_deadline = float("inf")
        self._thread = threading.Thread(target=self._synchronize, name="loglip-buffer", daemon=True)
        self._thread.start()
        atexit.register(self.close)
        with self._cycle_end:
            self._cycle_end.wait_for(lambda: self._synchronizer.is_ready, self._buffers.config.timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def ask(self) -> Trial:
        """Return a buffered trial, or a fallback if there is none or the study is unavailable.

        A fallback has `is_fallback` set, and the last known recommendation or else the start. With neither, this
        raises `NothingNow`.
        """
        return self._buffers.ask()

    def tell(self, trial: Trial | str, reward: Reward | Outputs, metrics: Outputs | None = None) -> bool:
        """Queue a result, as `Study.tell` takes it. Return False if the queue is full, or the fallback is not open."""
        return self._buffers.tell(trial, reward, metrics)

    def fail(self, trial: Trial | str, reason: str = "") -> bool:
        """Queue a failure, as `tell` queues a result."""
        return self._buffers.fail(trial, reason)

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until the study has answered for every result told so far. Return False after `timeout` seconds."""
        timeout, synchronizer = arguments.validate_timeout(timeout), self._synchronizer
        if not self._buffers.get_status().queued:
            return True
        cycle = synchronizer.started_count + 1
        self._wakeup.set()
        with self._cycle_end:
            self._cycle_end.wait_for(lambda: synchronizer.flushed_count >= cycle or self._buffers.is_closed, timeout)
        return synchronizer.flushed_count >= cycle or not self._buffers.get_status().queued

    def get_status(self) -> BufferStatus:
        """Return this object's counts of trials and results, without a call to the study."""
        return self._buffers.get_status()

    def close(self) -> None:
        """Flush the queue and release the unused trials, within `timeout`. Interpreter exit also calls this."""
        if self._buffers.is_closed or self._buffers.is_forked():
            return
        atexit.unregister(self.close)
        self._close_deadline = time.monotonic() + self._buffers.config.timeout
        self._buffers.close()
        self._wakeup.set()
        self._thread.join(self._buffers.config.timeout)
        self.undelivered = report_undelivered(self._buffers)

    def _synchronize(self) -> None:
        while not self._buffers.is_closed:
            self._wakeup.clear()
            delay = run_blocking(self._synchronizer.run_cycle())
            self._notify_waiters()
            if not self._buffers.is_closed:
                self._wakeup.wait(delay)
        while not run_blocking(self._synchronizer.finish()) and time.monotonic() < self._close_deadline:
            time.sleep(RETRY_SECONDS)
        self._notify_waiters()

    def _notify_waiters(self) -> None:
        with self._cycle_end:
            self._cycle_end.notify_all()


class _BlockingConnection:
    """A `Backend` as the synchronizer's `Connection`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @property
    def revision(self) -> int:
        return self._backend.revision

    async def exchange(
        self, results: Sequence[Result], count: int, lease: float | None, timeout: float | None
    ) -> ExchangeResult:
        return self._backend.exchange(results, count, lease, timeout)

    async def add_results(
        self, results: Sequence[ExternalResult], import_key: ImportKey | None, request_id: str
    ) -> None:
        self._backend.add(results, import_key, request_id)

    async def release_leases(self, leases: Sequence[LeaseKey]) -> list[bool]:
        return self._backend.release(leases)

    async def get_recommendation(self) -> Estimate | None:
        return self._backend.best()

    async def get_status(self) -> Status:
        return self._backend.status()
