"""The interface between a `Study` and its state, and the implementation that keeps the state in this process."""

import itertools
import os
import secrets
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from loglip import blas, clock
from loglip_core.corrections import DISCARD
from loglip_core.engine import StudyEngine
from loglip_core.errors import Finished, LoglipError, NothingNow
from loglip_core.serialization.checkpoint import serialize_engine
from loglip_core.spec import Spec, SpecChanges
from loglip_core.trial import (
    Estimate,
    ExternalResult,
    ImportKey,
    LeaseKey,
    Outputs,
    PendingInfo,
    Record,
    Result,
    Reward,
    Status,
    Trial,
)

_COPY_HINT = (
    "since results told to a copy would be lost; "
    "send its trials to the workers, save it with checkpoint(), or share it through a server"
)


class ExchangeResult(NamedTuple):
    accepted: list[bool]
    trials: list[Trial]
    finished: bool

    def require_trials(self) -> list[Trial]:
        """Return the trials, or raise the error that explains why there are none."""
        if self.trials:
            return self.trials
        if self.finished:
            raise Finished("the budget is spent; extend the study to continue")
        raise NothingNow(
            "no trial can be issued until a pending one is told, failed or released, or a paused search resumes"
        )


class Backend(Protocol):
    """Each method is the batch form of the `Study` method with the same name, and is thread-safe."""

    @property
    def spec(self) -> Spec: ...

    @property
    def revision(self) -> int:
        """The number of updates that led to `spec`."""

    def exchange(
        self, results: Sequence[Result], count: int, lease: float | None, timeout: float | None
    ) -> ExchangeResult:
        """A remote backend waits up to `timeout` seconds for a trial, or indefinitely if `timeout` is None."""

    def release(self, leases: Sequence[LeaseKey]) -> list[bool]: ...

    def renew(self, leases: Sequence[LeaseKey], lease_seconds: float | None) -> list[bool]: ...

    def report_step(self, trial_id: str, step: int, value: Reward | Outputs) -> bool: ...

    def correct(self, trial: str | int, reward: Reward | Outputs | None) -> None:
        """`trial` is an id or a number."""

    def discard(self, trial: str | int) -> None: ...

    def update_spec(self, changes: SpecChanges) -> None: ...

    def add(self, results: Sequence[ExternalResult], import_key: ImportKey | None = None, request_id: str = "") -> None:
        """Add `results` atomically, unless the study already has `import_key` or has recently seen `request_id`."""

    def list_imports(self) -> list[ImportKey]:
        """Return the stored import keys, oldest first."""

    def extend(self, increment: int) -> None: ...

    def raise_budget_to(self, budget: int) -> None:
        """Set a total budget, unless it is already as large. Unlike `extend`, every worker can call it."""

    def best(self) -> Estimate | None: ...

    def get_pareto_front(self) -> list[Estimate]: ...

    def estimate_remaining_gain(self) -> float | None:
        """Return an upper bound on the first objective's remaining gain, as a fraction of the gain so far."""

    def list_pending_trials(self) -> list[PendingInfo]: ...

    def predict(self, params: Mapping[str, object]) -> Estimate | None: ...

    def status(self) -> Status: ...

    def checkpoint(self) -> bytes: ...

    def log(self) -> Iterator[Record]: ...


class InProcessBackend:
    """An engine behind a lock."""

    def __init__(self, engine: StudyEngine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._pid, self._request_ids = os.getpid(), itertools.count(secrets.randbits(48))

    @property
    def spec(self) -> Spec:
        return self._engine.spec

    @property
    def revision(self) -> int:
        return self._engine.revision

    def __reduce__(self) -> str:
        raise TypeError(f"a study in process cannot be pickled, {_COPY_HINT}")

    def _get_write_lock(self) -> AbstractContextManager[object]:
        if os.getpid() != self._pid:
            raise LoglipError(f"a study in process cannot be changed after a fork, {_COPY_HINT}")
        return self._lock

    def exchange(
        self, results: Sequence[Result], count: int, lease: float | None, timeout: float | None
    ) -> ExchangeResult:
        engine = self._engine
        with self._get_write_lock(), blas.limit_threads(engine.spec):
            request_id = hex(next(self._request_ids)) if count else ""
            accepted, trials = engine.exchange(results, count, clock.synchronize(engine), lease, request_id)
            return ExchangeResult(accepted, trials, engine.tracker.is_finished)

    def release(self, leases: Sequence[LeaseKey]) -> list[bool]:
        with self._get_write_lock():
            return self._engine.release_leases(leases)

    def renew(self, leases: Sequence[LeaseKey], lease_seconds: float | None) -> list[bool]:
        with self._get_write_lock():
            return self._engine.renew_leases(leases, clock.synchronize(self._engine), lease_seconds)

    def report_step(self, trial_id: str, step: int, value: Reward | Outputs) -> bool:
        with self._get_write_lock(), blas.limit_threads(self.spec):
            return self._engine.report_step(trial_id, step, value, clock.synchronize(self._engine))

    def correct(self, trial: str | int, reward: Reward | Outputs | None) -> None:
        with self._get_write_lock(), blas.limit_threads(self.spec):
            self._engine.correct_result(trial, reward, self._engine.log, time.time())

    def discard(self, trial: str | int) -> None:
        with self._get_write_lock(), blas.limit_threads(self.spec):
            self._engine.correct_result(trial, DISCARD, self._engine.log, time.time())

    def update_spec(self, changes: SpecChanges) -> None:
        with self._get_write_lock(), blas.limit_to_one_thread():
            self._engine.update_spec(changes, self._engine.log)

    def add(self, results: Sequence[ExternalResult], import_key: ImportKey | None = None, request_id: str = "") -> None:
        with self._get_write_lock(), blas.limit_threads(self.spec):
            self._engine.add_results(results, time.time(), request_id, import_key)

    def list_imports(self) -> list[ImportKey]:
        with self._lock:
            return self._engine.import_keys.copy()

    def extend(self, increment: int) -> None:
        with self._get_write_lock():
            self._engine.extend_budget(increment)

    def raise_budget_to(self, budget: int) -> None:
        with self._get_write_lock():
            self._engine.raise_budget_to(budget)

    def best(self) -> Estimate | None:
        with self._lock:
            return self._engine.get_recommendation()

    def get_pareto_front(self) -> list[Estimate]:
        with self._lock, blas.limit_threads(self.spec):
            return self._engine.get_pareto_front()

    def estimate_remaining_gain(self) -> float | None:
        with self._lock, blas.limit_threads(self.spec):
            return self._engine.estimate_remaining_gain()

    def list_pending_trials(self) -> list[PendingInfo]:
        with self._lock:
            return self._engine.list_pending_trials()

    def predict(self, params: Mapping[str, object]) -> Estimate | None:
        from loglip_core.snapshot import predict_reward  # Imported on use, to keep start-up quick.

        with self._lock, blas.limit_threads(self.spec):
            return predict_reward(self._engine, params)

    def status(self) -> Status:
        with self._lock:
            return self._engine.get_status()

    def checkpoint(self) -> bytes:
        with self._lock:
            return serialize_engine(self._engine)

    def log(self) -> Iterator[Record]:
        with self._lock:
            return iter(self._engine.log.copy())
