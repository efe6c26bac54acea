"""Implements `Study.optimize`: runs a Python function in the calling thread, in worker processes or on an executor."""

import inspect
import reprlib
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

from loglip.backend import Backend
from loglip.evaluation.loop import EvaluationLoop, Runner
from loglip.evaluation.objective import Objective, StepReporter, Task, call_objective
from loglip.evaluation.progress import Progress, ProgressDisplay
from loglip.evaluation.stopping import BUDGET_SPENT, StoppingCriteria
from loglip_core import checks
from loglip_core.errors import InvalidInput
from loglip_core.trial import Result


def optimize(
    backend: Backend,
    fn: Objective,
    workers: int | None,
    executor: Any,
    run_timeout: float | None,
    time_limit: float | None,
    max_failures: int,
    progress: bool,
    target: float | None = None,
    min_gain: float | None = None,
) -> None:
    """See `Study.optimize`."""
    checks.require(callable(fn), f"fn must be a function of a trial, got {reprlib.repr(fn)}")
    if run_timeout is not None:
        run_timeout = checks.validate_positive("run_timeout", run_timeout)
        checks.require(executor is None, "run_timeout needs loglip's own workers: an executor's runs cannot be stopped")
    has_steps = backend.spec.max_step is not None
    checks.require(has_steps or not inspect.isgeneratorfunction(fn), "fn yields steps, so the study needs max_step")
    criteria = StoppingCriteria(backend.spec, target, min_gain)
    loop = EvaluationLoop(_get_worker_count(executor) if workers is None else workers, time_limit, max_failures)
    runner = _create_runner(fn, loop.workers, executor, run_timeout)
    if isinstance(runner, _InlineRunner):
        loop.workers = 1
    if has_steps and isinstance(runner, _ExecutorRunner) and not runner.can_report_steps:
        cause = "steps cannot be reported from this executor's processes, so no trial is pruned"
        warnings.warn(f"{cause}; pass workers=N instead of an executor, or use a ThreadPoolExecutor", stacklevel=3)
    display = ProgressDisplay(backend) if progress else Progress()
    if (stop_reason := loop.run(backend, runner, display, criteria)) != BUDGET_SPENT:
        display.print_message(stop_reason.message)


def _get_worker_count(executor: Any) -> int:
    if hasattr(executor, "nthreads"):  # A Dask client.
        return max(sum(executor.nthreads().values()), 1)
    return getattr(executor, "_max_workers", 1)  # The standard pools have no public attribute for their size.


def _create_runner(fn: Objective, workers: int, executor: Any, run_timeout: float | None) -> Runner:
    if hasattr(executor, "get_executor"):  # A Dask client.
        executor = executor.get_executor(pure=False)
    if executor is not None:
        checks.require(hasattr(executor, "submit"), f"expected an Executor or a Dask client, got {executor!r}")
        return _ExecutorRunner(fn, executor)
    if workers == 1 and run_timeout is None:
        return _InlineRunner(fn)

    import cloudpickle

    from loglip.evaluation.processes import ProcessRunner

    try:
        pickled_fn = cloudpickle.dumps(fn)
    except Exception as error:  # Pickling runs the user's code, so it may raise any exception.
        cause = f"fn cannot be pickled ({error})"
        if run_timeout is not None:
            raise InvalidInput(f"{cause}, and run_timeout needs a worker process") from error
        # Threads would share the object that cannot be pickled, such as a simulator's handle, and mix up their rewards.
        remedy = f"if it is thread-safe, pass executor=ThreadPoolExecutor({workers})"
        warnings.warn(f"{cause}, so it runs one trial at a time in this thread; {remedy}", stacklevel=4)
        return _InlineRunner(fn)
    return ProcessRunner(pickled_fn, workers, run_timeout)


class _InlineRunner:
    """Runs `fn` in the calling thread, so that debuggers, side effects and main-thread APIs work as in a plain loop."""

    def __init__(self, fn: Objective) -> None:
        self._fn = fn
        self._is_running = self._is_interrupted = False

    def submit(self, task: Task, report_step: StepReporter) -> Future[Result | None]:
        def report_uninterruptibly(step: int, values: Mapping[str, float]) -> bool:
            self._is_running = False  # An exception inside the study could leave it inconsistent.
            should_stop = report_step(step, values)
            self._is_running = True
            if self._is_interrupted:
                raise KeyboardInterrupt
            return should_stop

        self._is_running = True
        try:
            result = call_objective(self._fn, task, report_uninterruptibly)
        finally:
            self._is_running = False
        future: Future[Result | None] = Future()
        future.set_result(result)
        return future

    def interrupt(self) -> None:
        self._is_interrupted = True
        if self._is_running:
            raise KeyboardInterrupt

    def close(self) -> None:
        pass


class _ExecutorRunner:
    """Runs `fn` on the caller's `executor`, which it neither interrupts nor shuts down."""

    def __init__(self, fn: Objective, executor: Executor) -> None:
        self._fn, self._executor = fn, executor
        self.can_report_steps = isinstance(executor, ThreadPoolExecutor)  # Another process cannot call the study.

    def submit(self, task: Task, report_step: StepReporter) -> Future[Result | None]:
        return self._executor.submit(call_objective, self._fn, task, report_step if self.can_report_steps else None)

    def interrupt(self) -> None:
        pass

    def close(self) -> None:
        pass
