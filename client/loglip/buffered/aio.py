"""`loglip.aio.BufferedStudy`, which synchronizes in a task."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Self, Unpack

from loglip import arguments
from loglip.buffered.buffers import BufferConfig, BufferOptions, Buffers, BufferStatus, report_undelivered
from loglip.buffered.synchronizer import RETRY_SECONDS, Synchronizer
from loglip_core.errors import InvalidInput, LoglipError
from loglip_core.trial import Outputs, Result, Reward, Trial

if TYPE_CHECKING:
    from loglip.aio import Study


class BufferedStudy:
    """The awaitable form of `loglip.BufferedStudy`, around a `loglip.aio.Study`. Use it with `async with`."""

    def __init__(self, study: Study, **options: Unpack[BufferOptions]) -> None:
        if not hasattr(study, "_handle"):
            raise InvalidInput(f"expected a loglip.aio.Study, got {type(study)}; use loglip.BufferedStudy for that")
        self.undelivered: list[Result] = []
        self._wakeup, self._cycle_end = asyncio.Event(), asyncio.Condition()
        self._buffers = Buffers(study.spec, BufferConfig(**options), self._wake)
        self._synchronizer = Synchronizer(study._handle, self._buffers)
        self._task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        self._task = self._task or asyncio.create_task(self._synchronize())
        try:
            await self._wait_until(lambda: self._synchronizer.is_ready, self._buffers.config.timeout)
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def ask(self) -> Trial:
        self._get_task()
        if not self._buffers.get_status().buffered:
            await asyncio.sleep(0)  # Otherwise a caller that never suspends would keep the buffer empty.
        return self._buffers.ask()

    async def tell(self, trial: Trial | str, reward: Reward | Outputs, metrics: Outputs | None = None) -> bool:
        self._get_task()
        return self._buffers.tell(trial, reward, metrics)

    async def fail(self, trial: Trial | str, reason: str = "") -> bool:
        self._get_task()
        return self._buffers.fail(trial, reason)

    async def flush(self, timeout: float | None = None) -> bool:
        timeout, synchronizer = arguments.validate_timeout(timeout), self._synchronizer
        if not self._buffers.get_status().queued:
            return True
        cycle = synchronizer.started_count + 1
        self._wake()
        await self._wait_until(lambda: synchronizer.flushed_count >= cycle or self._buffers.is_closed, timeout)
        return synchronizer.flushed_count >= cycle or not self._buffers.get_status().queued

    def get_status(self) -> BufferStatus:
        return self._buffers.get_status()

    async def close(self) -> None:
        if self._buffers.is_closed or self._task is None:
            return
        self._buffers.close()
        self._wakeup.set()
        try:
            await asyncio.wait([self._task], timeout=self._buffers.config.timeout)
        finally:
            self._task.cancel()
            self.undelivered = report_undelivered(self._buffers)
        async with self._cycle_end:
            self._cycle_end.notify_all()

    def _get_task(self) -> asyncio.Task[None]:
        if self._task is None:
            raise LoglipError("enter the BufferedStudy with `async with` first")
        return self._task

    def _wake(self) -> None:
        self._get_task().get_loop().call_soon_threadsafe(self._wakeup.set)

    async def _wait_until(self, predicate: Callable[[], bool], timeout: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout), self._cycle_end:
                await self._cycle_end.wait_for(predicate)

    async def _synchronize(self) -> None:
        while not self._buffers.is_closed:
            self._wakeup.clear()
            delay = await self._synchronizer.run_cycle()
            async with self._cycle_end:
                self._cycle_end.notify_all()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._wakeup.wait()
        while not await self._synchronizer.finish():
            await asyncio.sleep(RETRY_SECONDS)
