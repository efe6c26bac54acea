"""The buffer of trials and the queue of results of a `BufferedStudy`. Nothing here does I/O, and all is thread-safe."""

import collections
import itertools
import logging
import os
import random
import secrets
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from loglip import arguments
from loglip_core import checks, inputs, limits
from loglip_core.errors import LoglipError, NothingNow
from loglip_core.space import Params
from loglip_core.spec import Spec
from loglip_core.trial import Measurement, Outputs, Result, Reward, Trial

logger = logging.getLogger("loglip")

_FALLBACK_PREFIX = "fallback-"
_OUTAGE_SECONDS = 1.0  # A call that has taken this long counts as an outage.


class BufferOptions(TypedDict, total=False):
    """The keyword arguments of `BufferedStudy`."""

    max_buffer_size: int
    max_queue_size: int
    flush_interval: float
    lease: float
    timeout: float


@dataclass(frozen=True)
class BufferConfig:
    max_buffer_size: int = 4096
    max_queue_size: int = 100_000
    flush_interval: float = 0.05
    lease: float = 600.0
    timeout: float = 10.0

    def __post_init__(self) -> None:
        checks.validate_int("max_buffer_size", self.max_buffer_size, 1, limits.BATCH)
        checks.validate_int("max_queue_size", self.max_queue_size, 1, limits.BUDGET)
        checks.validate_positive("flush_interval", self.flush_interval, limits.LEASE_SECONDS)
        checks.validate_positive("lease", self.lease, limits.LEASE_SECONDS)
        checks.validate_float("timeout", self.timeout, 0, limits.LEASE_SECONDS)


class BufferStatus(NamedTuple):
    """The counts of one `BufferedStudy`. Each result that was told is in exactly one of the last four."""

    buffered: int  # Trials that `ask` can return now.
    fallbacks: int  # Fallback trials that `ask` has returned.
    queued: int  # Results that are not yet durable.
    stored: int
    not_pending: (
        int  # The trial already had a result, perhaps from an attempt whose response was lost, or was abandoned.
    )
    dropped: int  # The queue was full, or the study rejected the result.


class Buffers:
    """`wake` asks the synchronizer to run soon. It must not block."""

    def __init__(self, spec: Spec, config: BufferConfig, wake: Callable[[], None]) -> None:
        self.spec, self.config, self._wake = spec, config, wake
        self.fallback_params: Params | None = spec.start
        self.outage_time = float("inf")  # The monotonic time from which the study counts as unavailable.
        self.is_closed = False
        self._lock, self._pid = threading.Lock(), os.getpid()
        self._trials: collections.deque[tuple[float, Trial]] = collections.deque()  # With the time of each lease.
        self._refill_level = 0  # `ask` calls `wake` when the buffer falls to this size.
        self._ask_count = 0  # Since `take_demand`.
        self._queue: list[Result] = []  # A fallback's result has `params`.
        self._sending: dict[int, Result] = {}  # Taken from the queue, and not yet acknowledged; by `id`.
        self._rejected: collections.deque[Result] = collections.deque(maxlen=config.max_queue_size)
        self._open_fallbacks: collections.OrderedDict[str, Params] = collections.OrderedDict()
        self._fallback_prefix, self._rng = f"{_FALLBACK_PREFIX}{secrets.token_hex(8)}-", random.Random()
        self._fallback_count = self._stored_count = self._not_pending_count = self._dropped_count = 0
        self._is_overflowing = False

    def _require_open(self) -> None:
        if self.is_closed:
            raise LoglipError("the BufferedStudy is closed")

    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def _get_lock(self) -> threading.Lock:
        if self.is_forked():
            raise LoglipError("a BufferedStudy cannot be used after a fork; create one in each worker process")
        return self._lock

    def ask(self) -> Trial:
        with self._get_lock():
            self._require_open()
            self._ask_count += 1
            is_available = time.monotonic() < self.outage_time
            if self._trials and (is_available or self.fallback_params is None):
                trial = self._trials.popleft()[1]
                if len(self._trials) == self._refill_level:
                    self._wake()
                return trial
            if (params := self.fallback_params) is None:
                raise NothingNow("no trial is buffered, and the study has no recommendation or start to fall back on")
            self._fallback_count += 1
            self._open_fallbacks[trial_id := f"{self._fallback_prefix}{self._fallback_count}"] = params
            if len(self._open_fallbacks) > self.config.max_queue_size:
                self._open_fallbacks.popitem(last=False)
            return Trial(trial_id, -1, params.copy(), self._rng.getrandbits(31), is_fallback=True)

    def tell(self, trial: Trial | str, reward: Reward | Outputs, metrics: Outputs | None) -> bool:
        if metrics is None and len(self.spec.outcomes.names) == 1 and isinstance(reward, int | float):
            return self._enqueue(Result(_get_id(trial), inputs.validate_reward(reward)))
        value = inputs.validate_reward_or_outputs(reward)
        metrics = None if metrics is None else inputs.validate_outputs(metrics)
        number, sem = (value.value, value.sem) if isinstance(value, Measurement) else (value, None)
        inputs.check_values(self.spec, self.spec.outcomes.split_values(number, sem, metrics), self.spec.outcomes.names)
        return self._enqueue(Result(_get_id(trial), number, "", metrics, sem))

    def fail(self, trial: Trial | str, reason: str) -> bool:
        checks.require(isinstance(reason, str), f"the reason must be text, got {checks.abbreviate(reason)}")
        return self._enqueue(Result(_get_id(trial), None, reason[: limits.REASON_LENGTH]))

    def _enqueue(self, result: Result) -> bool:
        with self._get_lock():
            self._require_open()
            is_fallback = result.trial_id.startswith(_FALLBACK_PREFIX)
            if is_fallback and result.trial_id not in self._open_fallbacks:
                self._not_pending_count += 1
                return False
            if len(self._queue) + len(self._sending) < self.config.max_queue_size:
                params = self._open_fallbacks.pop(result.trial_id) if is_fallback else None
                self._queue.append(Result(*result[:5], params) if is_fallback else result)
                return True
            self._dropped_count += 1
            was_overflowing, self._is_overflowing = self._is_overflowing, True
        if not was_overflowing:
            logger.warning("loglip: BufferedStudy is dropping results at max_queue_size=%d", self.config.max_queue_size)
        return False

    def get_status(self) -> BufferStatus:
        with self._get_lock():
            queued_count = len(self._queue) + len(self._sending)
            counts = self._stored_count, self._not_pending_count, self._dropped_count
            return BufferStatus(len(self._trials), self._fallback_count, queued_count, *counts)

    def close(self) -> None:
        """Make `ask` and `tell` raise, so that nothing is queued after the last flush."""
        with self._get_lock():
            self.is_closed = True

    def list_undelivered(self) -> list[Result]:
        with self._get_lock():
            return [*self._rejected, *self._sending.values(), *self._queue]

    # The synchronizer calls the methods below.

    def begin_call(self) -> None:
        self.outage_time = min(self.outage_time, time.monotonic() + _OUTAGE_SECONDS)

    def end_call(self) -> None:
        self.outage_time = float("inf")

    def take_demand(self) -> int:
        """Return the number of `ask` calls since the previous call of this method."""
        with self._lock:
            count, self._ask_count = self._ask_count, 0
            return count

    def add_trials(self, trials: Sequence[Trial], lease_time: float, target_size: int) -> None:
        entries = list(zip(itertools.repeat(lease_time), trials))
        with self._lock:
            self._trials.extend(entries)
            self._refill_level = min(target_size, len(self._trials)) // 2

    def take_trials(self, max_lease_time: float) -> list[Trial]:
        """Remove the trials that were leased up to `max_lease_time`."""
        with self._lock:
            trials = []
            while self._trials and self._trials[0][0] <= max_lease_time:
                trials.append(self._trials.popleft()[1])
            return trials

    def take_results(self) -> list[Result]:
        """Return the queued results. They count as queued until `acknowledge` or `reject`."""
        with self._lock:
            results, self._queue = self._queue, []
            self._sending.update(zip(map(id, results), results, strict=True))
            return results

    def acknowledge(self, results: Sequence[Result], stored_count: int) -> None:
        with self._lock:
            for result in results:
                del self._sending[id(result)]
            self._stored_count += stored_count
            self._not_pending_count += len(results) - stored_count
            self._is_overflowing &= 2 * (len(self._queue) + len(self._sending)) > self.config.max_queue_size

    def reject(self, result: Result) -> None:
        with self._lock:
            self._rejected.append(self._sending.pop(id(result)))
            self._dropped_count += 1


def report_undelivered(buffers: Buffers) -> list[Result]:
    """Return the results that the study has not confirmed, and log a warning if any result may be lost."""
    status = buffers.get_status()
    if status.queued or status.dropped:
        message = "loglip: BufferedStudy closed with results that were not stored: %d unconfirmed, %d dropped"
        logger.warning(message, status.queued, status.dropped)
    return buffers.list_undelivered()


def _get_id(trial: Trial | str) -> str:
    return trial if isinstance(trial, str) and trial.startswith(_FALLBACK_PREFIX) else arguments.get_trial_id(trial)


def get_outputs(spec: Spec, result: Result) -> Reward | Outputs | None:
    """Return the values of `result` in the form that `add` takes."""
    reward = result.reward
    value = Measurement(reward, result.sem) if isinstance(reward, float) and result.sem is not None else reward
    if value is None or not result.metrics:
        return value
    return {**result.metrics, **(value if isinstance(value, Mapping) else {spec.outcomes.names[0]: value})}
