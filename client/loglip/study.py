"""`Study`, the blocking interface to a study in this process, in a store or on a server."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, Unpack

from loglip import arguments, defaults
from loglip.backend import Backend, InProcessBackend
from loglip.evaluation.objective import Objective
from loglip_core.engine import StudyEngine
from loglip_core.errors import Finished
from loglip_core.serialization.checkpoint import restore_engine
from loglip_core.space import Parameter
from loglip_core.spec import Spec, SpecChanges, SpecOptions
from loglip_core.trial import Estimate, ExternalResult, Outputs, Record, Reward, Status, Trial


class Study:
    """Proposes configurations, and learns from their rewards. It is thread-safe.

    The constructor creates a study in this process; `Client.create_study` creates one on a server.

    Args:
        space: Parameters by name.
        direction: "maximize" or "minimize". It is short for one objective named "reward".
        objectives: The direction of each named output to optimize. Give this or `direction`.
        outcome_constraints: Bounds on the means of outputs, such as "latency <= 1.05 * start.latency".
        parameter_constraints: Inequalities and linear equalities that every trial meets, such as "a + b == 1".
        budget: The number of trials, including failures. By default there is no limit.
        seed: Equal seeds and equal calls give equal trials. 0 by default.
        algorithm: An algorithm's name, or its options object. "guided" by default.
        start: The baseline configuration. It is the first trial, and the recommendation is compared with it.
        log: Keep a log of finished trials. The log grows with the number of trials; the state does not.
        max_pending: The maximum number of pending trials. 10,000 by default.
        max_step: The step at which a trial is complete. It enables `report_step`.
        max_exploration: The largest fraction of trials that may differ from the recommendation and the start.
        max_loss: How far the mean expected reward of all trials may fall short of that of `start`.
    """

    def __init__(self, space: Mapping[str, Parameter], **options: Unpack[SpecOptions]) -> None:
        self.backend: Backend = InProcessBackend(StudyEngine(Spec.from_arguments(space, **options)))

    @classmethod
    def from_backend(cls, backend: Backend) -> Self:
        study = cls.__new__(cls)
        study.backend = backend
        return study

    @classmethod
    def restore(cls, data: bytes) -> Self:
        """Resume from a checkpoint, in this process. Its pending trials are reissued, and still accept results."""
        return cls.from_backend(InProcessBackend(restore_engine(StudyEngine, data)))

    @property
    def spec(self) -> Spec:
        """The study's arguments. An update from another process appears after this object's next call."""
        return self.backend.spec

    def __iter__(self) -> Iterator[Trial]:
        """Yield one trial at a time, until the budget is spent."""
        while True:
            try:
                trial = self.ask()
            except Finished:
                return
            yield trial

    def ask(self, *, lease: float | None = None, timeout: float | None = None) -> Trial:
        """Return the next trial. See `ask_batch`."""
        return self.ask_batch(1, lease=lease, timeout=timeout)[0]

    def ask_batch(self, n: int, *, lease: float | None = None, timeout: float | None = None) -> list[Trial]:
        """Return 1 to `n` trials. For `lease` seconds, if given, no other worker gets them.

        Raises `Finished` once the budget is spent. When pending results must arrive first, a study in process raises
        `NothingNow`; a remote study waits, and raises it only after `timeout` seconds.
        """
        count, timeout = arguments.validate_count(n, 1), arguments.validate_timeout(timeout)
        return self.backend.exchange((), count, lease, timeout).require_trials()

    def tell(
        self,
        trial: Trial | str,
        reward: Reward | Outputs,
        metrics: Outputs | None = None,
        *,
        params: Mapping[str, object] | None = None,
    ) -> bool:
        """Report a result. Return False, and change nothing, if the trial is not pending.

        Args:
            reward: The first objective, or a dict of outputs by name. A value is a number or a `Measurement`.
            metrics: More outputs. Those that no objective or constraint names go only to the log.
            params: The whole configuration that was evaluated, if it is not `trial.params`.
        """
        result = arguments.build_result(trial, reward, metrics, params)
        return self.backend.exchange([result], 0, None, None).accepted[0]

    def tell_batch(self, pairs: Iterable[tuple[Trial | str, Reward | Outputs]]) -> list[bool]:
        """Call `tell` for each (trial, reward) pair. If one is invalid, none is applied."""
        return self.backend.exchange(arguments.build_results(pairs), 0, None, None).accepted

    def exchange(
        self,
        pairs: Iterable[tuple[Trial | str, Reward | Outputs]],
        n: int = 1,
        *,
        lease: float | None = None,
        timeout: float | None = None,
    ) -> list[Trial]:
        """Do `tell_batch` and then `ask_batch` in one call. Return an empty list where `ask_batch` would raise."""
        count, timeout = arguments.validate_count(n, 0), arguments.validate_timeout(timeout)
        return self.backend.exchange(arguments.build_results(pairs), count, lease, timeout).trials

    def fail(self, trial: Trial | str, reason: str = "") -> bool:
        """Report that the configuration failed. This spends budget, and regions that keep failing are avoided."""
        return self.backend.exchange([arguments.build_failure(trial, reason)], 0, None, None).accepted[0]

    def report_step(self, trial: Trial | str, step: int, value: Reward | Outputs) -> bool:
        """Report the first objective, or a dict of outputs, at an intermediate `step` of at most `max_step`.

        Returns True if the caller should stop the trial and tell nothing: it has been pruned, or was not pending.
        """
        return self.backend.report_step(arguments.get_trial_id(trial), step, value)

    def correct(self, trial: Trial | str | int, reward: Reward | Outputs | None) -> None:
        """Replace the result of a trial, by object, id or number, and rebuild the model from the complete log.

        `reward` is as in `tell`, or None for a failure.
        """
        self.backend.correct(arguments.get_trial_key(trial), reward)

    def discard(self, trial: Trial | str | int) -> None:
        """Remove the result of a trial, as `correct` replaces one. Its budget stays spent."""
        self.backend.discard(arguments.get_trial_key(trial))

    def update_spec(self, **changes: Unpack[SpecChanges]) -> None:
        """Replace arguments of the study, keeping what was learned and the pending trials.

        It takes `space`, `parameter_constraints`, `outcome_constraints`, `max_exploration`, `max_loss` and `log`.
        `previous_values` gives the value that each added parameter had in the trials so far.
        """
        self.backend.update_spec(changes)

    def release(self, trial: Trial | str) -> bool:
        """Requeue a trial that this worker could not evaluate. This spends no budget."""
        return self.backend.release([arguments.get_lease_key(trial)])[0]

    def renew(self, trial: Trial | str, lease: float | None = None) -> bool:
        """Make the lease last `lease` seconds from now, or a day. Return False if the caller no longer holds it."""
        return self.backend.renew([arguments.get_lease_key(trial)], lease)[0]

    def add(self, results: Iterable[ExternalResult]) -> None:
        """Learn from earlier (params, reward or outputs) pairs, where None is a failure. This spends no budget."""
        for batch in arguments.split_external_results(self.spec, results):
            self.backend.add(batch)

    def extend(self, n: int) -> None:
        """Add `n` trials to the budget."""
        self.backend.extend(arguments.validate_increment(n))

    def optimize(
        self,
        fn: Objective,
        workers: int | None = None,
        executor: Any = None,
        *,
        run_timeout: float | None = None,
        time_limit: float | None = None,
        max_failures: int = defaults.MAX_FAILURES,
        progress: bool = True,
        target: float | None = None,
        min_gain: float | None = None,
    ) -> Estimate | list[Estimate] | None:
        """Call `fn(trial)` until the budget is spent. Return `best()`, or the Pareto front of several objectives.

        `fn` returns what `tell` takes. With `max_step` it may be a generator of (step, value) pairs, which is closed if
        its trial is pruned; its result is its return value, or else its last value. A call that raises, or that gives
        no finite value for a modeled output, fails its trial. Neither Ctrl-C nor `Infeasible` loses a result.

        Args:
            workers: The number of concurrent calls: 1 by default, or the capacity of `executor`. One worker is this
                thread. Several are processes, each with its own copy of `fn` and of the objects that it references.
            executor: A `concurrent.futures.Executor` or a Dask client, on which to call `fn` instead.
            run_timeout: Seconds after which a call is killed and fails. With it, a single worker is also a process.
            time_limit: Seconds after which to return, even if budget remains.
            max_failures: Raise `RunsFailed` after this many consecutive failures, plus one for each success so far.
            progress: Show progress and the current recommendation on stderr, and why an early stop occurred.
            target: Stop once the recommendation is feasible, and its whole 95% interval reaches this value.
            min_gain: Stop once the model bounds the remaining gain below this fraction of the gain so far.
        """
        from loglip.evaluation import functions  # Imported on use, to keep start-up quick.

        functions.optimize(
            self.backend, fn, workers, executor, run_timeout, time_limit, max_failures, progress, target, min_gain
        )
        return self.get_pareto_front() if len(self.spec.objectives) > 1 else self.best()

    def best(self) -> Estimate | None:
        """Return the recommended configuration, or None before the first reward. This never changes the study.

        Raises `Infeasible` if no configuration meets the outcome constraints with 95% probability, and `InvalidInput`
        if the study has several objectives.
        """
        return self.backend.best()

    def get_pareto_front(self) -> list[Estimate]:
        """Return up to 50 evaluated configurations that are feasible and non-dominated by their estimated means."""
        return self.backend.get_pareto_front()

    def get_pending_trials(self) -> list[Trial]:
        """Return the trials whose results have not arrived, by ascending number. This leases none of them."""
        return [pending.trial for pending in self.backend.list_pending_trials()]

    def predict(self, params: Mapping[str, object]) -> Estimate | None:
        """Return the model's estimate for any configuration, or None before the first reward. It needs `guided`."""
        return self.backend.predict(params)

    def status(self) -> Status:
        """Return the trial counts."""
        return self.backend.status()

    def checkpoint(self) -> bytes:
        """Return the study's whole state, without the log, for `Study.restore` or `Client.restore`."""
        return self.backend.checkpoint()

    def log(self) -> Iterator[Record]:
        """Yield the finished trials in the order of their results. It is empty unless the study has `log=True`."""
        return self.backend.log()
