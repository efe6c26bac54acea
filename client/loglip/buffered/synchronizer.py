"""The background half of a `BufferedStudy`: it stores results, refills the buffer and updates the fallback.

It is written once, as coroutines. With a blocking connection they never suspend.
"""

import collections
import contextlib
import math
import secrets
import time
from collections.abc import Awaitable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from loglip.backend import ExchangeResult
from loglip.buffered.buffers import Buffers, get_outputs, logger
from loglip_core import addition_ids, limits
from loglip_core.errors import Infeasible, InvalidInput
from loglip_core.trial import Estimate, ExternalResult, ImportKey, LeaseKey, Result, Status, Trial

T = TypeVar("T")

RETRY_SECONDS = 1.0  # After an error that the connection does not retry, or has stopped retrying.
_REFRESH_SECONDS = 1.0  # The fallback is updated this often, and whenever the results have grown by _REFRESH_GROWTH.
_REFRESH_GROWTH = 1.1
# A buffered trial was proposed without the results that arrive while it waits. So the buffer holds only what a few
# cycles need, and at most a fraction of the completed trials.
_MIN_BUFFER_SIZE = 8
_BUFFERED_CYCLES = 3
_MAX_BUFFERED_FRACTION = 0.1
_DEMAND_DECAY = 0.9  # For each cycle.


class Connection(Protocol):
    """The methods of `StudyHandle` that a synchronizer uses."""

    @property
    def revision(self) -> int: ...

    async def exchange(
        self, results: Sequence[Result], count: int, lease: float | None, timeout: float | None
    ) -> ExchangeResult: ...

    async def add_results(
        self, results: Sequence[ExternalResult], import_key: ImportKey | None, request_id: str
    ) -> None: ...

    async def release_leases(self, leases: Sequence[LeaseKey]) -> list[bool]: ...

    async def get_recommendation(self) -> Estimate | None: ...

    async def get_status(self) -> Status: ...


class _Batch(NamedTuple):
    results: list[Result]
    is_fallback: bool


class Synchronizer:
    def __init__(self, connection: Connection, buffers: Buffers) -> None:
        self._connection, self._buffers, self._config = connection, buffers, buffers.config
        self._batches: collections.deque[_Batch] = collections.deque()  # The first is retried until it is stored.
        self._unused_trials: list[Trial] = []
        self._sequence_name, self._sequence_number = secrets.token_hex(12), 0
        self._revision = connection.revision
        self._result_count: int | None = None  # Completed trials at the first cycle, plus those told from here.
        self._demand = 0.0
        self._refresh_time, self._refresh_count = -math.inf, 0
        self._next_ask_time = -math.inf
        self._logged_errors: dict[str, str] = {}  # By activity, so that a lasting error is logged once.
        self.started_count = self.flushed_count = 0  # The latest cycle that began, and that stored all it took.
        self.is_ready = False  # Whether a cycle has ended.

    async def run_cycle(self) -> float:
        """Return the seconds until the next cycle, unless one is requested earlier."""
        try:
            await self._flush_results()
            if self._result_count is None:
                status = await self._call(self._connection.get_status())
                self._result_count = status.completed
            await self._refresh_fallback()  # Before the refill, which is slow while the study is young.
            await self._release_stale_trials()
            await self._refill_buffer()
        except Exception as error:  # Nothing may end the background, since results would then be lost.
            self._log_error("retrying", error)
            return RETRY_SECONDS
        finally:
            self.is_ready = True
        self._logged_errors.pop("retrying", None)
        return self._config.flush_interval

    async def finish(self) -> bool:
        """Store the queued results, and release the unused trials. Return False if that must be retried."""
        try:
            await self._flush_results()
            await self._release_trials(math.inf)
        except Exception as error:
            self._log_error("retrying", error)
            return False
        return True

    async def _call(self, request: Awaitable[T]) -> T:
        """An error that is not about the request itself leaves the study marked as unavailable."""
        self._buffers.begin_call()
        try:
            response = await request
        except (InvalidInput, Infeasible):
            self._buffers.end_call()
            raise
        self._buffers.end_call()
        return response

    def _log_error(self, activity: str, error: Exception) -> None:
        if self._logged_errors.get(activity) != (kind := type(error).__name__):
            self._logged_errors[activity] = kind
            logger.warning("loglip: BufferedStudy is %s: %s: %s", activity, kind, error)

    async def _flush_results(self) -> None:
        self.started_count = cycle = self.started_count + 1
        results = self._buffers.take_results()
        for is_fallback in False, True:
            group = [result for result in results if (result.params is not None) == is_fallback]
            starts = range(0, len(group), limits.BATCH)
            self._batches.extend(_Batch(group[start : start + limits.BATCH], is_fallback) for start in starts)
        while self._batches:
            batch = self._batches[0]
            try:
                stored_count = await self._store_batch(batch)
            except InvalidInput as error:  # Nothing was stored. Bisection finds the results that are at fault.
                self._batches.popleft()
                if middle := len(batch.results) // 2:
                    halves = batch.results[middle:], batch.results[:middle]
                    self._batches.extendleft(_Batch(half, batch.is_fallback) for half in halves)
                else:
                    self._buffers.reject(batch.results[0])
                    self._log_error("dropping a result that the study rejected", error)
                continue
            self._buffers.acknowledge(self._batches.popleft().results, stored_count)
            if self._result_count is not None and not batch.is_fallback:  # A repeated configuration teaches little.
                self._result_count += stored_count
        self.flushed_count = cycle

    async def _store_batch(self, batch: _Batch) -> int:
        """Return the number of results that the study accepted."""
        if not batch.is_fallback:
            return sum((await self._call(self._connection.exchange(batch.results, 0, None, 0))).accepted)
        spec, request_id = (
            self._buffers.spec,
            addition_ids.format_sequenced_id(self._sequence_name, self._sequence_number),
        )
        pairs = [(result.params or {}, get_outputs(spec, result)) for result in batch.results]
        await self._call(self._connection.add_results(pairs, None, request_id))
        self._sequence_number = (self._sequence_number + 1) % addition_ids.SEQUENCE_LENGTH
        if not self._sequence_number:
            self._sequence_name = secrets.token_hex(12)
        return len(pairs)

    async def _release_stale_trials(self) -> None:
        """A trial is handed out with at least half of its lease left, and only under the spec that it was issued in."""
        is_updated, self._revision = self._connection.revision != self._revision, self._connection.revision
        await self._release_trials(math.inf if is_updated else time.monotonic() - self._config.lease / 2)

    async def _release_trials(self, max_lease_time: float) -> None:
        self._unused_trials += self._buffers.take_trials(max_lease_time)
        if self._unused_trials:
            await self._call(self._connection.release_leases([(t.id, t.request_id) for t in self._unused_trials]))
            self._unused_trials = []

    def _compute_target_size(self) -> int:
        self._demand = max(self._buffers.take_demand(), _DEMAND_DECAY * self._demand)
        size = min(_BUFFERED_CYCLES * self._demand, _MAX_BUFFERED_FRACTION * (self._result_count or 0))
        max_size = min(self._config.max_buffer_size, max(self._buffers.spec.max_pending // 2, 1))
        return min(max(math.ceil(size), _MIN_BUFFER_SIZE), max_size)

    async def _refill_buffer(self) -> None:
        target_size, now = self._compute_target_size(), time.monotonic()
        if (count := target_size - self._buffers.get_status().buffered) <= 0 or now < self._next_ask_time:
            return
        try:
            response = await self._call(self._connection.exchange((), count, self._config.lease, 0))
        except InvalidInput as error:  # An update has added a parameter or an output.
            self._log_error("returning only fallbacks", error)
            self._next_ask_time = now + RETRY_SECONDS
            return
        self._buffers.add_trials(response.trials, now, target_size)
        if response.finished:
            self._next_ask_time = now + RETRY_SECONDS

    async def _refresh_fallback(self) -> None:
        spec, now, result_count = self._buffers.spec, time.monotonic(), self._result_count or 0
        if now < self._refresh_time + _REFRESH_SECONDS and result_count <= _REFRESH_GROWTH * self._refresh_count:
            return
        self._refresh_time, self._refresh_count = now, result_count
        if len(spec.objectives) > 1:  # There is no recommendation. The call shows an outage, and an update.
            await self._call(self._connection.get_status())
            return
        params = spec.start or self._buffers.fallback_params
        with contextlib.suppress(Infeasible):
            params = best.params if (best := await self._call(self._connection.get_recommendation())) else params
        if params and params.keys() <= spec.space.keys():  # The caller cannot apply a parameter that was added later.
            self._buffers.fallback_params = params
