"""A backend that replaces a stored study only once a run has succeeded, for `tune --fresh`.

Until then the trials come from an identical study in memory. The calls are then replayed on the new stored study,
which proposes the same trials, because equal seeds and equal calls give equal trials.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from loglip.backend import Backend, ExchangeResult
from loglip_core.trial import LeaseKey, Measurement, Outputs, Result, Trial


class StagedBackend:
    """Thread-safe. Methods that are not defined here go to the current backend."""

    def __init__(self, staging: Backend, replace_study: Callable[[], Backend]) -> None:
        """`replace_study` deletes the stored study, and returns the backend of its replacement."""
        self._current, self._replace_study = staging, replace_study
        self.is_committed = False
        self._replays: list[Callable[[], object]] = []  # Each repeats one staged call on the stored study.
        self._stored_trials: dict[str, Trial] = {}  # By the id of the staged trial.
        self._staged_trials: dict[str, Trial] = {}  # The same pairs, by the id of the stored trial.
        self._unmatched_trials: dict[str, Trial] = {}  # Staged trials that the stored study did not propose.
        self._lock = threading.RLock()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._current, name)

    def exchange(
        self, results: Sequence[Result], count: int, lease: float | None, timeout: float | None
    ) -> ExchangeResult:
        with self._lock:
            if not self.is_committed and any(result.reward is not None for result in results):
                self._commit()
            if not self.is_committed:
                exchanged = self._current.exchange(results, count, lease, timeout)
                if results or exchanged.trials:
                    self._replays.append(
                        functools.partial(self._replay_exchange, results, count, lease, exchanged.trials)
                    )
                return exchanged
        exchanged = self._current.exchange(self._translate_results(results), count, lease, timeout)
        for index, trial in enumerate(exchanged.trials):  # A reissued trial keeps the id that the caller knows.
            if trial.id in self._staged_trials:
                exchanged.trials[index] = staged = dataclasses.replace(trial, id=self._staged_trials[trial.id].id)
                self._stored_trials[staged.id] = trial
        return exchanged

    def report_step(self, trial_id: str, step: int, value: Mapping[str, float]) -> bool:
        with self._lock:
            if not self.is_committed:
                self._replays.append(functools.partial(self.report_step, trial_id, step, value))
                return self._current.report_step(trial_id, step, value)
            stored = self._stored_trials.get(trial_id)
        if trial_id in self._unmatched_trials:
            return False
        return self._current.report_step(stored.id if stored else trial_id, step, value)

    def release(self, leases: Sequence[LeaseKey]) -> list[bool]:
        with self._lock:
            return self._current.release(self._translate_leases(leases))

    def renew(self, leases: Sequence[LeaseKey], lease_seconds: float | None) -> list[bool]:
        with self._lock:
            backend, leases = self._current, self._translate_leases(leases)
        return backend.renew(leases, lease_seconds)

    def _commit(self) -> None:
        self._current, self.is_committed = self._replace_study(), True
        for replay in self._replays:
            replay()

    def _replay_exchange(
        self, results: Sequence[Result], count: int, lease: float | None, staged_trials: list[Trial]
    ) -> None:
        stored_trials = self._current.exchange(self._translate_results(results), count, lease, 0).trials
        for staged in staged_trials:
            key = staged.number, staged.params, staged.seed
            stored = next((each for each in stored_trials if (each.number, each.params, each.seed) == key), None)
            if stored:
                self._stored_trials[staged.id], self._staged_trials[stored.id] = stored, staged
            else:  # Another worker joined during the replay.
                self._unmatched_trials[staged.id] = staged
        if unused := [trial for trial in stored_trials if trial.id not in self._staged_trials]:
            self._current.release([(trial.id, trial.request_id) for trial in unused])

    def _translate_results(self, results: Sequence[Result]) -> list[Result]:
        """Map ids to the stored study. The result of an unmatched trial is added as an external result instead."""
        for result in results:
            if trial := self._unmatched_trials.get(result.trial_id):
                self._current.add([(trial.params, self._get_outputs(result))])
                del self._unmatched_trials[result.trial_id]
        stored = self._stored_trials
        return [
            each._replace(trial_id=stored[each.trial_id].id) if each.trial_id in stored else each for each in results
        ]

    def _get_outputs(self, result: Result) -> Outputs | None:
        if result.reward is None or isinstance(result.reward, Mapping):
            return result.reward
        reward = result.reward if result.sem is None else Measurement(result.reward, result.sem)
        return {**(result.metrics or {}), self._current.spec.outcomes.names[0]: reward}

    def _translate_leases(self, leases: Sequence[LeaseKey]) -> list[LeaseKey]:
        stored = self._stored_trials
        return [(stored[key[0]].id, stored[key[0]].request_id) if key[0] in stored else key for key in leases]
