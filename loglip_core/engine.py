"""A study as a state machine: it validates input, and converts between the user's values and the algorithm's.

Every call validates all of its input before it changes any state. The current time is an argument, as a Unix
timestamp. Nothing here is thread-safe. `trial_tracker` has the rules for trials, and `serialization` the stored form.
"""

import itertools
import secrets
from collections.abc import Iterable, Sequence
from typing import cast

from loglip_core import addition_ids, amendments, checks, estimates, inputs, limits, randomness, spec_update
from loglip_core.algorithms.base import EXTERNAL_TAG, MIN_FEASIBILITY, Arm
from loglip_core.corrections import Discard
from loglip_core.errors import InvalidInput
from loglip_core.outcomes import MeasuredValues
from loglip_core.policy import Policy
from loglip_core.rebuild import REMOVED_REASON
from loglip_core.space import Params, Point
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
    Step,
    Trial,
)
from loglip_core.trial_tracker import MAX_EXPIRIES, PendingTrial, TrialTracker

_PARAMS_CACHE_SIZE = 64  # Most trials of a long study or a large batch repeat one of a few points.
_NO_VALUES = MeasuredValues(None, None, {}, {})


class StudyEngine:
    def __init__(self, spec: Spec, uid: str | None = None) -> None:
        checks.check_limit("the size of the spec in bytes", len(spec.serialized), limits.SPEC_BYTES)
        self.spec, self.history = spec, spec_update.SpecHistory()
        self.uid = uid or secrets.token_hex(8)
        self.policy = Policy(spec)
        self.tracker = TrialTracker(self.uid, spec.space, self.policy, spec.budget, spec.max_pending)
        self.log: list[Record] = []  # Empty unless `spec.log` is set.
        self.log_revision = 0  # Records that have been replaced, so that a reader can cache the log.
        self.added_count = 0
        self.import_keys: list[ImportKey] = []
        # Hashes of the latest request ids, so that a retried request is applied once.
        self.recent_additions: list[int] = []
        self.recent_extensions: list[int] = []
        # Wall clock minus monotonic clock when the trials' timestamps were taken. The caller maintains it.
        self.clock_offset = 0.0
        self.sign = spec.outcomes.signs[0]  # Algorithms maximize `sign * reward`.
        self._seed_key = randomness.derive_seed_key(spec.seed)
        self._params_cache: dict[Point, Params] = {}

    @property
    def revision(self) -> int:
        return self.history.revision

    @property
    def interface_revision(self) -> int:
        return self.history.interface_revision

    def exchange(
        self, results: Sequence[Result], count: int, now: float, lease: float | None = None, request_id: str = ""
    ) -> tuple[list[bool], list[Trial]]:
        """Apply `results`, then issue up to `count` trials. Return whether each result was accepted, and the trials.

        An empty list of trials means that the study is finished, or that pending results must arrive first.
        """
        count, lease = inputs.validate_count(count), inputs.validate_lease(lease)
        if request_id:
            inputs.validate_request_id(request_id)
        accepted = self._apply_results(inputs.validate_results(results, self.tracker.pending), now) if results else []
        if not count:
            return accepted, []
        issued, expired = self.tracker.issue_trials(count, now, lease, request_id)
        for trial in expired if self.spec.log else ():
            is_valid = trial.issued is None or trial.issued.is_valid
            reason = f"its lease expired {MAX_EXPIRIES} times" if is_valid else REMOVED_REASON
            self.log.append(self._build_record(trial, _NO_VALUES, reason, now))
        get_params, get_seed = self.get_trial_params, self.get_trial_seed
        return accepted, [Trial(each.id, each.number, get_params(each), get_seed(each), request_id) for each in issued]

    def _apply_results(self, results: Sequence[Result], now: float) -> list[bool]:
        spec, close_trial, accepted = self.spec, self.tracker.close_trial, []
        # A bare number needs no further validation, and most studies get nothing else.
        takes_numbers = len(spec.outcomes.names) == 1 and spec.max_step is None and not spec.log
        if takes_numbers and all(type(each[1]) is float and each[3:] == (None, None, None) for each in results):
            for result in results:
                if closed := close_trial(result[0], "completed", now):
                    self.policy.record_reward(closed[0].point, closed[1], cast(float, result[1]))
                accepted.append(closed is not None)
            return accepted
        resolved = [self._resolve_result(result) for result in results]
        for result, (values, edit) in zip(results, resolved, strict=True):
            if closed := close_trial(result.trial_id, "failed" if values.reward is None else "completed", now):
                self._record_result(*closed, values, edit, result.reason, now)
            accepted.append(closed is not None)
        return accepted

    def _resolve_result(self, result: Result) -> tuple[MeasuredValues, tuple[Point, Params] | None]:
        """Validate `result` against the spec. Return its values, and its configuration if that was edited."""
        spec, trial = self.spec, self.tracker.find_trial(result.trial_id)
        values = spec.outcomes.split_values(result.reward, result.sem, result.metrics)
        required_names = spec.outcomes.names
        if trial is None and self.interface_revision:  # Perhaps a retry of a result from before the update.
            required_names = required_names[: spec.outcomes.objective_count]
        elif trial is not None and trial.issued is not None:
            required_names = tuple(name for name in required_names if name in trial.issued.output_names)
        inputs.check_values(spec, values, required_names)
        if result.params is None or trial is None or result.params == self.get_trial_params(trial):
            return values, None
        if trial.issued is not None and result.params == trial.issued.params:
            return values, None
        spec.require_model("a result with edited parameters")
        previous = self.history.previous_values
        added = {name: previous[name] for name in previous if trial.issued and name not in trial.issued.params}
        return values, inputs.validate_configuration(spec, result.params, added)

    def _record_result(
        self,
        trial: PendingTrial,
        tag: int,
        values: MeasuredValues,
        edit: tuple[Point, Params] | None,
        reason: str,
        now: float,
    ) -> None:
        point, params = edit or (trial.point, None)
        if edit is not None:
            self.policy.cancel_proposal(trial.point, tag)
        self.policy.record_values(point, EXTERNAL_TAG if edit else tag, values, trial.curve, is_trial=True)
        if self.spec.log:
            record = self._build_record(trial, values, reason, now, params)
            if trial.expiry_count < MAX_EXPIRIES:
                self.log.append(record)
            else:
                self.replace_record(record)

    def get_trial_params(self, trial: PendingTrial) -> Params:
        if trial.issued is None:
            return self.decode_point(trial.point)
        return self.spec.space.fill_params(trial.issued.params, self.history.previous_values)

    def get_trial_seed(self, trial: PendingTrial) -> int:
        """Per-trial seeds are indexed upwards from 0, and shared seeds downwards."""
        if trial.issued is not None:
            return trial.issued.seed
        shared_index = self.spec.algorithm.get_shared_seed_index(trial.proposal_tag)
        return randomness.derive_trial_seed(self._seed_key, trial.number if shared_index is None else -shared_index)

    def _build_record(
        self,
        trial: PendingTrial,
        values: MeasuredValues,
        reason: str,
        now: float,
        params: Params | None = None,
        is_pruned: bool = False,
    ) -> Record:
        pruner, steps = self.policy.pruner, tuple[Step, ...]()
        if pruner is not None and trial.curve:
            steps = tuple(
                Step(step, self.spec.outcomes.from_vector(each)) for step, each in pruner.list_steps(trial.curve)
            )
        return Record(
            trial.number,
            params or self.get_trial_params(trial),
            self.get_trial_seed(trial),
            values.reward,
            reason,
            values.metrics,
            trial.issued_at,
            max(now, trial.issued_at),  # The process that issued it may have a clock that is ahead of this one's.
            values.sem,
            values.metric_sems,
            steps,
            is_pruned,
        )

    def replace_record(self, record: Record) -> None:
        """Overwrite the record of the same trial, or append `record` if the log has none."""
        self.log_revision += 1
        indexes = (index for index in reversed(range(len(self.log))) if self.log[index].number == record.number)
        index = next(indexes, len(self.log))
        self.log[index : index + 1] = [record]

    def _collect_records(self, records: Iterable[Record] | None) -> Iterable[Record]:
        return self.log if records is None else records

    def report_step(self, trial_id: str, step: int, value: Reward | Outputs, now: float) -> bool:
        """Take an intermediate value. Return True if the trial has just been pruned, or was not pending."""
        step, outcomes = inputs.validate_step(step, self.spec.max_step), self.spec.outcomes
        vector = outcomes.to_vector(inputs.validate_step_values(outcomes, value))
        if (trial := self.tracker.pending.get(inputs.validate_trial_id(trial_id))) is None:
            return True
        trial.curve, should_prune = self.policy.report_step(trial.point, trial.proposal_tag, trial.curve, step, vector)
        self.tracker.mark_modified(trial)
        if should_prune:
            self.tracker.close_trial(trial_id, "pruned", now)
            self.policy.record_pruned(trial.point, trial.proposal_tag, trial.curve)
            if self.spec.log:
                self.log.append(self._build_record(trial, _NO_VALUES, "", now, is_pruned=True))
        return should_prune

    def list_pending_trials(self, min_number: int = 0, max_count: int | None = None) -> list[PendingInfo]:
        """Return up to `max_count` pending trials from `min_number` on, by ascending number, as they were issued."""
        infos = []
        for each in itertools.islice((t for t in self.tracker.pending.values() if t.number >= min_number), max_count):
            params = dict(each.issued.params) if each.issued else self.decode_point(each.point)
            trial = Trial(each.id, each.number, params, self.get_trial_seed(each))
            infos.append(PendingInfo(trial, each.issued_at, each.deadline, not each.is_requeued))
        return infos

    def release_leases(self, leases: Sequence[LeaseKey]) -> list[bool]:
        """Requeue trials. Return, for each, whether the caller still held its lease."""
        inputs.validate_leases(leases)
        return [self.tracker.release_lease(*lease) for lease in leases]

    def renew_leases(self, leases: Sequence[LeaseKey], now: float, lease_seconds: float | None = None) -> list[bool]:
        """Make leases last `lease_seconds` from `now`. Return, for each, whether the caller still held it."""
        inputs.validate_leases(leases)
        deadline = now + (inputs.validate_lease(lease_seconds) or limits.DEFAULT_LEASE_SECONDS)
        return [self.tracker.renew_lease(*lease, deadline) for lease in leases]

    def add_results(
        self, results: Sequence[ExternalResult], now: float, request_id: str = "", import_key: ImportKey | None = None
    ) -> None:
        """Learn from results that spend no budget. A repeated `request_id` or `import_key` adds nothing."""
        checks.check_limit("the number of results", len(results), limits.BATCH)
        if (recent_additions := addition_ids.record_request(self.recent_additions, request_id)) is None:
            return
        spec, added = self.spec, self.history.previous_values
        observations = [inputs.validate_observation(spec, index, *each, added) for index, each in enumerate(results, 1)]
        if import_key is not None:
            if (import_key := inputs.validate_import_key(import_key)) in self.import_keys:
                return
            self.import_keys = [*self.import_keys, import_key][-limits.IMPORT_KEYS :]
        else:
            self.recent_additions = recent_additions
        self.added_count += len(observations)
        for point, params, values in observations:
            self.policy.record_values(point, EXTERNAL_TAG, values, b"", is_trial=False)
            if spec.log:
                reward, sem, metrics, metric_sems = values
                self.log.append(Record(None, params, None, reward, "", metrics, now, now, sem, metric_sems))

    def correct_result(
        self,
        trial: str | int,
        value: Reward | Outputs | Discard | None,
        records: Iterable[Record] | None,
        now: float,
        request_id: str = "",
    ) -> None:
        """Replace the result of the trial with this id or number, and rebuild the model from the log, `records`.

        A `value` of None is a failure. A repeated `request_id` changes nothing.
        """
        amendments.correct_result(self, trial, value, self._collect_records(records), now, request_id)

    def update_spec(self, changes: SpecChanges, records: Iterable[Record] | None = None, request_id: str = "") -> None:
        """Replace the spec. The log, `records`, is read only if the set of modeled outputs changes."""
        amendments.update_spec(self, changes, self._collect_records(records), request_id)

    def replace_policy(self, spec: Spec, policy: Policy) -> None:
        self.spec, self.policy, self.tracker.space, self.tracker.policy = spec, policy, spec.space, policy
        self._params_cache.clear()

    def find_differences(self, requested: Spec) -> list[str]:
        """Describe why a worker that gives the spec `requested` cannot join. An earlier revision has no difference."""
        differences = list(self.spec.list_differences(requested))
        return [] if differences and requested.compute_fingerprint() in self.history.fingerprints else differences

    def raise_budget_to(self, budget: int) -> None:
        """Set a new total budget, unless the budget is already as large."""
        if self.tracker.budget is None:
            raise InvalidInput("a study with no budget cannot be extended: it runs without end")
        self.tracker.budget = max(self.tracker.budget, checks.validate_int("the new budget", budget, 1, limits.BUDGET))

    def extend_budget(self, increment: int, request_id: str = "") -> None:
        """Add `increment` to the budget. A repeated `request_id` adds nothing."""
        increment = checks.validate_int("the budget increment", increment, 1, limits.BUDGET)
        request_hash = inputs.hash_request_id(request_id)
        if request_hash not in self.recent_extensions:
            self.raise_budget_to((self.tracker.budget or 0) + increment)
            if request_hash is not None:
                self.recent_extensions = [*self.recent_extensions, request_hash][-limits.RECENT_EXTENSIONS :]

    def get_status(self) -> Status:
        tracker = self.tracker
        return Status(
            completed=tracker.completed_count,
            failed=tracker.failed_count,
            pending=len(tracker.pending),
            budget=tracker.budget,
            abandoned=tracker.abandoned_count,
            added=self.added_count,
            pruned=tracker.pruned_count,
            discarded=tracker.discarded_count,
        )

    def get_recommendation(self) -> Estimate | None:
        """Raise `Infeasible` if there are results, but no configuration meets the outcome constraints."""
        if (count := self.spec.outcomes.objective_count) > 1:
            raise InvalidInput(f"a study with {count} objectives has no single best; call get_pareto_front()")
        arm = self.policy.get_best_arm()
        return None if arm is None else estimates.require_feasible(self.build_estimate(arm, self._estimate_start()))

    def get_pareto_front(self) -> list[Estimate]:
        """Return the feasible configurations that no other dominates, best in the first objective first."""
        if self.spec.outcomes.objective_count > 1:
            arms = sorted(self.policy.model.get_pareto_set(), key=lambda arm: -arm.mean)
        else:
            arms = [arm] if (arm := self.policy.get_best_arm()) else []
        start = self._estimate_start()
        return [self.build_estimate(arm, start) for arm in arms if arm.feasibility >= MIN_FEASIBILITY]

    def estimate_remaining_gain(self) -> float | None:
        self.spec.require_stationary_model("min_gain")
        return self.policy.model.estimate_remaining_gain()

    def _estimate_start(self) -> Estimate | None:
        arm = self.policy.estimate_start()
        return None if arm is None else self.build_estimate(arm)

    def build_estimate(self, arm: Arm, start: Estimate | None = None) -> Estimate:
        return estimates.build_estimate(self.spec, arm, self.decode_point(arm.point), start)

    def decode_point(self, point: Point) -> Params:
        """Return the configuration at a unit point. The start configuration keeps the exact values of the spec."""
        if (params := self._params_cache.get(point)) is None:
            if len(self._params_cache) == _PARAMS_CACHE_SIZE:
                self._params_cache.clear()
            start = self.spec.start if self.policy.is_start(point) else None
            params = self._params_cache[point] = start or self.spec.space.decode_point(point)
        return params.copy()
