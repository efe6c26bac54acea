"""The evaluation loop: asks a study for trials, submits them to a runner and tells the results.

The calling thread makes one exchange with the study for each finished run. A background thread renews leases and
refreshes the progress display, because the calling thread may be inside the user's function.

Until one of its runs succeeds, the loop cannot distinguish a bad configuration from a broken program or machine, so it
defers those failures. If it then stops, their trials are released, and the study records no failure.
"""

import contextlib
import functools
import math
import queue
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError, Future
from dataclasses import dataclass
from typing import Protocol

from loglip.backend import Backend, ExchangeResult
from loglip.evaluation import signals
from loglip.evaluation.objective import StepReporter, Task, format_exception
from loglip.evaluation.progress import Progress
from loglip.evaluation.stopping import BUDGET_SPENT, TIME_LIMIT_REACHED, StoppingCriteria, StopReason
from loglip_core import checks, limits
from loglip_core.errors import InvalidInput, LoglipError, Unavailable
from loglip_core.trial import Result, Trial

LEASE = 30.0  # Seconds. A longer lease tolerates a longer outage, and delays the reissue of a dead worker's trial.

_RENEWALS_PER_LEASE = 3
_POLL_INTERVAL = 0.25  # Seconds between checks of the leases, of the progress, and of a study that had no trial.
_RETRY_TIME_MULTIPLIER = 10  # An unavailable server is retried for this multiple of the run time that would be lost.
_DUPLICATE_SIGNAL_INTERVAL = 1.0  # Seconds. A launcher forwards a signal that this process has also received directly.
_SLOW_STOP_MESSAGE = "Stopping once the finished runs are saved. Press Ctrl-C again to discard them."


class RunsFailed(LoglipError):
    """Too many consecutive runs failed, so the program or function is probably broken. It quotes the first failure."""


class Runner(Protocol):
    """Runs trials for an `EvaluationLoop`."""

    def submit(self, task: Task, report_step: StepReporter) -> Future[Result | None]:
        """Start a run. Its result is None if `report_step`, which any thread may call, stopped it."""

    def interrupt(self) -> None:
        """Called from a signal handler. Raise `KeyboardInterrupt` if a trial is running in the main thread."""

    def close(self) -> None:
        """Stop the runs in progress, if the runner can."""


@dataclass(slots=True)
class _Lease:
    """A trial that this loop holds. Times are from `time.monotonic`."""

    trial: Trial
    start_time: float
    renewal_time: float
    duration: float = 0.0  # Of the run, once it has finished.
    can_report_steps: bool = True  # False after an error, so that an outage delays a run only once.


class EvaluationLoop:
    def __init__(self, workers: int, time_limit: float | None, max_failures: int) -> None:
        self.workers = checks.validate_int("workers", workers, 1, limits.BATCH)
        self._time_limit = math.inf if time_limit is None else checks.validate_positive("the time limit", time_limit)
        self._max_failures = checks.validate_int("max_failures", max_failures, 1, limits.BUDGET)
        self._leases: dict[str, _Lease] = {}  # By trial id, until the study has acknowledged the result.
        self._running: dict[Future[Result | None], Trial] = {}
        # Finished runs. A signal handler, in which `SimpleQueue.put` is safe, adds None to end a wait.
        self._finished_runs: queue.SimpleQueue[Future[Result | None] | None] = queue.SimpleQueue()
        self._unreported_results: list[Result] = []
        self._deferred_failures: list[Result] = []
        self._success_count = self._consecutive_failures = 0
        self._first_failure_reason = ""  # Of the current consecutive failures.
        self._stop_signal: tuple[int, float] | None = None  # The first stop signal's number and arrival time.
        self._is_stop_forced = False
        self._slow_stop_timer = threading.Timer(
            2 * _DUPLICATE_SIGNAL_INTERVAL, lambda: self._progress.print_message(_SLOW_STOP_MESSAGE)
        )

    def run(self, backend: Backend, runner: Runner, progress: Progress, criteria: StoppingCriteria) -> StopReason:
        """Run trials, and return why no more are run. A stop signal takes effect once the results are told."""
        self._backend, self._runner, self._progress = backend, runner, progress
        self._deadline = time.monotonic() + self._time_limit
        with self._defer_signals(), progress, self._run_background_thread():
            try:
                stop_reason = self._run_trials(criteria)
            finally:
                self._shut_down()
        has_only_failures = self._consecutive_failures and not self._success_count
        if has_only_failures and (status := backend.status()).finished and not status.completed:
            raise RunsFailed(f"every run failed. The first: {self._first_failure_reason}")
        return stop_reason

    def _run_trials(self, criteria: StoppingCriteria) -> StopReason:
        stop_reason = criteria.find_stop_reason(self._backend)
        while not self._stop_signal and time.monotonic() < self._deadline:
            # Each success raises the limit by one. Failures are often fast, so the runs in progress finish first.
            is_over_limit = self._consecutive_failures >= self._max_failures + self._success_count
            if is_over_limit and not self._running:
                cause = f"stopped after {self._consecutive_failures} runs in a row failed"
                raise RunsFailed(f"{cause}. The first: {self._first_failure_reason}")
            if criteria.is_enabled and self._unreported_results:
                stop_reason = self._tell_and_check_criteria(criteria)
            # The runs in progress finish first, and their results may cancel `stop_reason`.
            if stop_reason and not self._running:
                return stop_reason
            count = 0 if is_over_limit or stop_reason else self.workers - len(self._running)
            _, trials, finished = self._exchange(count)
            if finished:
                return stop_reason or BUDGET_SPENT
            for trial in trials:
                self._start_trial(trial)
            if self._deferred_failures and not self._running:  # The study issues no trial until it has these.
                self._unreported_results += self._deferred_failures
                self._deferred_failures = []
            else:
                self._collect_results(_POLL_INTERVAL if self._running else _POLL_INTERVAL / 10)
        return stop_reason or TIME_LIMIT_REACHED

    def _tell_and_check_criteria(self, criteria: StoppingCriteria) -> StopReason | None:
        self._exchange(0)
        with contextlib.suppress(Unavailable):  # The next exchange retries, or raises.
            return criteria.find_stop_reason(self._backend)
        return None

    def _exchange(self, count: int) -> ExchangeResult:
        if not count and not self._unreported_results:
            return ExchangeResult([], [], False)
        results, start_time = self._unreported_results[: limits.BATCH], time.monotonic()
        while True:
            try:
                response = self._backend.exchange(results, count, LEASE, 0 if self._running else _POLL_INTERVAL)
                break
            except Unavailable as error:
                now = time.monotonic()
                seconds_at_risk = sum(lease.duration or now - lease.start_time for lease in self._leases.values())
                seconds_at_risk -= len(self._running) * (now - start_time)
                retry_deadline = min(start_time + _RETRY_TIME_MULTIPLIER * seconds_at_risk, self._deadline)
                if self._stop_signal or now > retry_deadline:
                    raise
                self._progress.print_message(f"{error}; keeping {len(results)} results, and trying again")
                time.sleep(_POLL_INTERVAL)
        del self._unreported_results[: len(results)]
        for result in results:
            self._leases.pop(result.trial_id, None)
        return response

    def _start_trial(self, trial: Trial) -> None:
        if trial.id in self._leases:  # Its lease expired, as when this machine slept, and it was reissued here.
            self._leases[trial.id].trial, self._leases[trial.id].renewal_time = trial, 0.0
            return
        now = time.monotonic()
        self._leases[trial.id] = lease = _Lease(trial, now, now + LEASE / _RENEWALS_PER_LEASE)
        if not self._stop_signal:
            spec = self._backend.spec
            task = Task(trial, spec.outcomes, spec.max_step)
            future = self._runner.submit(task, functools.partial(self._report_step, lease))
            self._running[future] = trial
            future.add_done_callback(self._finished_runs.put)

    def _report_step(self, lease: _Lease, step: int, values: Mapping[str, float]) -> bool:
        if lease.trial.id not in self._leases:  # The loop has ended, and an executor's thread is still running.
            return True
        if lease.can_report_steps and values.keys() & self._backend.spec.objectives.keys():
            try:
                return self._backend.report_step(lease.trial.id, step, values)
            except LoglipError:  # The run continues unpruned. The next exchange raises a persistent error.
                lease.can_report_steps = False
        return False

    def _collect_results(self, timeout: float) -> None:
        with contextlib.suppress(queue.Empty):
            future = self._finished_runs.get(timeout=timeout)
            while True:
                if future is not None:
                    self._record_result(future)
                future = self._finished_runs.get_nowait()

    def _record_result(self, future: Future[Result | None]) -> None:
        trial = self._running.pop(future)
        try:
            result = future.result()
        except (BrokenExecutor, CancelledError, LoglipError, OSError):  # Not caused by the configuration.
            raise
        except Exception as error:
            result = Result(trial.id, None, format_exception(error))
        lease = self._leases[trial.id]
        lease.duration = time.monotonic() - lease.start_time
        if result is None or result.reward is not None:  # A pruned run also shows that the program works.
            self._success_count, self._consecutive_failures = self._success_count + 1, 0
            self._unreported_results += self._deferred_failures
            self._deferred_failures = []
            if result is None:
                del self._leases[trial.id]
            else:
                self._unreported_results.append(result)
        elif not self._stop_signal:  # After a stop signal, that signal may be the cause of the failure.
            if not self._consecutive_failures:
                self._first_failure_reason = result.reason
            self._consecutive_failures += 1
            (self._unreported_results if self._success_count else self._deferred_failures).append(result)
            self._progress.report_failure(
                trial, result.reason, show_details=self._consecutive_failures == 1 and not self._success_count
            )

    def _shut_down(self) -> None:
        """Tell the result of every finished run, and release every other trial."""
        self._runner.close()
        for future in self._running:
            result = None if future.cancel() or not future.done() or future.exception() else future.result()
            if result and result.reward is not None:
                self._unreported_results.append(result)
        self._running.clear()
        if self._is_stop_forced:
            return
        self._deadline = 0.0
        try:
            while self._unreported_results:
                self._exchange(0)
        except InvalidInput:  # The study rejects the results, such as a `Measurement` that its algorithm cannot use.
            self._release_trials()
            raise
        self._release_trials()

    def _release_trials(self) -> None:
        lease_keys = [(lease.trial.id, lease.trial.request_id) for lease in self._leases.values()]
        self._leases.clear()
        for index in range(0, len(lease_keys), limits.BATCH):
            self._backend.release(lease_keys[index : index + limits.BATCH])

    @contextlib.contextmanager
    def _run_background_thread(self) -> Iterator[None]:
        stopped = threading.Event()

        def maintain_leases() -> None:
            while not stopped.wait(_POLL_INTERVAL):
                with contextlib.suppress(LoglipError):  # The next exchange raises a persistent error.
                    self._renew_leases()
                    self._progress.refresh()

        thread = threading.Thread(target=maintain_leases, name="loglip-leases", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join(4 * _POLL_INTERVAL)  # It may be blocked in a call to an unavailable server.

    def _renew_leases(self) -> None:
        now = time.monotonic()
        if due_leases := [lease for lease in self._leases.copy().values() if lease.renewal_time <= now][: limits.BATCH]:
            self._backend.renew([(lease.trial.id, lease.trial.request_id) for lease in due_leases], LEASE)
            for lease in due_leases:
                lease.renewal_time = now + LEASE / _RENEWALS_PER_LEASE

    @contextlib.contextmanager
    def _defer_signals(self) -> Iterator[None]:
        """Defer stop signals, because an exception during an exchange could leave an in-process study inconsistent."""
        try:
            with signals.handle_stop_signals(self._handle_signal):
                yield
        except KeyboardInterrupt:
            if not self._stop_signal or self._stop_signal[0] == signal.SIGINT:
                raise
        finally:
            self._slow_stop_timer.cancel()
        if self._stop_signal:
            signal.raise_signal(self._stop_signal[0])

    def _handle_signal(self, number: int, _frame: object) -> None:
        if self._stop_signal is None:
            self._stop_signal = number, time.monotonic()
            self._finished_runs.put(None)
            self._slow_stop_timer.start()
            self._runner.interrupt()
        elif time.monotonic() - self._stop_signal[1] > _DUPLICATE_SIGNAL_INTERVAL:
            self._is_stop_forced = True
            raise KeyboardInterrupt
