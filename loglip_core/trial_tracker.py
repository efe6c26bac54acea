"""Trial ids, leases and exactly-once results, without a table of finished trials.

Only pending trials are tracked. A result for one is accepted and removes it; any other result is "not pending",
whether it is a duplicate or stale. An id contains the study's uid, the trial's number and a hash of its point, so a
result cannot be credited to another point, even after a restore from an older checkpoint.

              ask          result, failure or pruning
    (new) ---------> LEASED ----------------------> (removed)
                     |  ^ |  third expiry
     release, restore|  | +---------------> EXPIRED: counts as failed, until a late reward replaces the failure
                     v  | ask
                   REQUEUED                 (a reward is accepted in all three states)

An ask takes requeued trials first, then new ones, and only then trials whose lease has expired, which keep their ids.
A lease that the caller specified is explicit, and is always kept in full. Without one, a straggler may be reissued
early, but it does not count as failed before DEFAULT_LEASE_SECONDS have passed.

A study with no budget never reissues an expired trial, because the faster of two results is a biased sample. At
`max_pending` it abandons the oldest trial that has no unexpired explicit lease.

A trial whose configuration an update has removed from the space is never issued again: it expires instead.

A leased trial stores the request id of its ask. A retry of that ask gets the same trials; a release or renewal with
another request id comes from a previous holder, and does nothing.
"""

import bisect
import itertools
import math
import zlib
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from loglip_core import checks, limits
from loglip_core.algorithms.base import EXTERNAL_TAG
from loglip_core.policy import Policy
from loglip_core.space import Params, Point, Space
from loglip_core.trial import TrialState

MAX_EXPIRIES = 3  # Bounds the number of workers that one configuration can crash.

# A trial without an explicit lease is a straggler after this multiple of the longest trial duration, so that a dead
# worker does not stall the end of a study. The minimum keeps a short delay among instant trials from counting.
_STRAGGLER_FACTOR = 2
_MIN_STRAGGLER_SECONDS = 2.0

_Lease: TypeAlias = tuple[str, float, float, bool]  # PendingTrial's request_id, issued_at, deadline, has_explicit_lease


class IssuedValues(NamedTuple):
    """What a trial's worker received, once the present spec and model no longer determine it."""

    params: Params
    seed: int
    output_names: tuple[str, ...]
    is_valid: bool  # Whether `params` is in the present space.


@dataclass(slots=True)
class PendingTrial:
    """A trial whose result has not arrived. Times are Unix timestamps."""

    id: str
    point: Point
    number: int
    packed_point: bytes
    proposal_tag: int
    request_id: str
    issued_at: float
    deadline: float
    has_explicit_lease: bool
    previous_deadline: float = 0.0  # The latest deadline of the previous holders, who may still be evaluating it.
    expiry_count: int = 0
    is_requeued: bool = False
    curve: bytes = b""  # The pruner's summary of its steps.
    issued: IssuedValues | None = None


def format_trial_id(uid: str, number: int, checksum: int) -> str:
    return f"{uid}-{number}-{checksum.to_bytes(4).hex()}"


def parse_trial_id(trial_id: str) -> tuple[str, int, int]:
    """Invert `format_trial_id`."""
    uid, number, checksum = trial_id.split("-")
    return uid, int(number), int(checksum, 16)


class TrialTracker:
    """Counts trials and tracks the pending ones. The caller validates all arguments."""

    def __init__(self, uid: str, space: Space, policy: Policy, budget: int | None, max_pending: int) -> None:
        self.uid, self.budget = uid, budget
        self.completed_count = self.failed_count = self.pruned_count = self.discarded_count = 0
        self.abandoned_count = 0
        self.max_duration: float | None = None  # Longest time from ask to reward, in seconds.
        self.pending: OrderedDict[str, PendingTrial] = OrderedDict()  # Leased and requeued trials, oldest first.
        self.tracked: dict[int, PendingTrial] = {}  # Pending and expired trials, by ascending number.
        self.modified_numbers: set[int] | None = None  # Collects the numbers of modified trials, unless it is None.
        self.space, self.policy, self._max_pending = space, policy, max_pending
        self._expired: dict[str, PendingTrial] = {}
        self._requeued_numbers: list[int] = []  # Sorted.
        self._trials_by_request: dict[str, dict[int, PendingTrial]] = {}

    @property
    def spent_count(self) -> int:
        return self.completed_count + self.failed_count + self.pruned_count + self.discarded_count

    @property
    def issued_count(self) -> int:
        return self.spent_count + self.abandoned_count + len(self.pending)

    @property
    def is_finished(self) -> bool:
        return self.budget is not None and self.spent_count >= self.budget

    def issue_trials(
        self, count: int, now: float, lease_seconds: float | None, request_id: str
    ) -> tuple[list[PendingTrial], list[PendingTrial]]:
        """Return up to `count` trials to evaluate, and the trials that this call counted as failed."""
        lease = request_id, now, now + (lease_seconds or limits.DEFAULT_LEASE_SECONDS), lease_seconds is not None
        count = min(count, self._max_pending)
        if request_id in self._trials_by_request:
            return self._reissue_trials(sorted(self._trials_by_request[request_id]), lease), []
        trials, failed = self._reissue_requeued_trials(count, lease) if self._requeued_numbers else ([], [])
        if self.budget is None and len(self.pending) + count - len(trials) > self._max_pending:
            return trials + self._replace_oldest_trials(count - len(trials), now, lease, trials), failed
        trials += self._create_trials(count - len(trials), lease)
        if trials or self.budget is None:
            return trials, failed
        numbers, expired = self._expire_leases(count, now)
        return self._reissue_trials(numbers, lease) + self._create_trials(count - len(numbers), lease), failed + expired

    def _reissue_requeued_trials(self, count: int, lease: _Lease) -> tuple[list[PendingTrial], list[PendingTrial]]:
        trials: list[PendingTrial] = []
        failed = []
        while self._requeued_numbers and len(trials) < count:
            trial = self.tracked[self._requeued_numbers[0]]
            if trial.issued is None or trial.issued.is_valid:
                trials += self._reissue_trials([trial.number], lease)
            else:
                self._count_as_failed(trial)
                failed.append(trial)
        return trials, failed

    def _reissue_trials(self, numbers: list[int], lease: _Lease) -> list[PendingTrial]:
        trials = [self.tracked[number] for number in numbers]
        for trial in trials:
            self._remove_from_index(trial)
            trial.request_id, trial.issued_at, trial.deadline, trial.has_explicit_lease = lease
            self._add_to_index(trial)
        return trials

    def _create_trials(self, count: int, lease: _Lease) -> list[PendingTrial]:
        first_number, budget, pending, trials = self.issued_count, self.budget, self.pending, []
        if budget is not None:
            count = min(count, budget - first_number, self._max_pending - len(pending))
        for number in range(first_number, first_number + count):
            remaining_budget = None if budget is None else budget - number
            if (proposal := self.policy.propose_trial(number, remaining_budget, self.completed_count)) is None:
                break
            point, tag = proposal
            packed = self.space.pack_point(point)
            trial_id = format_trial_id(self.uid, number, zlib.crc32(packed))
            trial = PendingTrial(trial_id, point, number, packed, tag, *lease)
            pending[trial.id] = self.tracked[number] = trial
            self._add_to_index(trial)
            trials.append(trial)
        return trials

    def _replace_oldest_trials(
        self, count: int, now: float, lease: _Lease, reissued: list[PendingTrial]
    ) -> list[PendingTrial]:
        """Create up to `count` trials, and abandon as many old ones as `max_pending` requires."""
        free_count, reissued_numbers = self._max_pending - len(self.pending), {trial.number for trial in reissued}
        candidates = (
            trial
            for trial in self.pending.values()
            if trial.number not in reissued_numbers and not (trial.has_explicit_lease and trial.deadline > now)
        )
        evictable = list(itertools.islice(candidates, count - free_count))
        trials = self._create_trials(free_count + len(evictable), lease)
        for trial in evictable[: max(len(trials) - free_count, 0)]:
            self._remove_pending(self.tracked.pop(trial.number))
            self.abandoned_count += 1
        return trials

    def _expire_leases(self, count: int, now: float) -> tuple[list[int], list[PendingTrial]]:
        """Return the numbers of up to `count` trials to reissue, and the trials that reached MAX_EXPIRIES."""
        numbers: list[int] = []
        failed = []
        for trial in [trial for trial in self.pending.values() if self._get_expiry_time(trial) <= now]:
            if len(numbers) == count:
                break
            trial.expiry_count += 1
            trial.previous_deadline = max(trial.previous_deadline, trial.deadline)
            if trial.expiry_count < MAX_EXPIRIES and (trial.issued is None or trial.issued.is_valid):
                numbers.append(trial.number)
            else:
                self._count_as_failed(trial)
                failed.append(trial)
        return numbers, failed

    def _get_expiry_time(self, trial: PendingTrial) -> float:
        if trial.expiry_count == MAX_EXPIRIES - 1 or (trial.issued is not None and not trial.issued.is_valid):
            # The next expiry fails it, so every lease must have ended.
            return max(trial.deadline, trial.previous_deadline)
        if trial.has_explicit_lease or self.max_duration is None:
            return trial.deadline
        return min(trial.deadline, trial.issued_at + max(_STRAGGLER_FACTOR * self.max_duration, _MIN_STRAGGLER_SECONDS))

    def get_next_expiry_time(self) -> float:
        """Return the time at which a trial can next be reissued, if no result arrives first."""
        return min(map(self._get_expiry_time, () if self.budget is None else self.pending.values()), default=math.inf)

    def _count_as_failed(self, trial: PendingTrial) -> None:
        self._remove_pending(trial)
        self.failed_count += 1
        if trial.issued is None or trial.issued.is_valid:
            self.policy.record_reward(trial.point, trial.proposal_tag, None)
        trial.expiry_count = MAX_EXPIRIES
        self._expired[trial.id] = trial
        if len(self._expired) > self._max_pending:
            oldest = min(self._expired.values(), key=lambda each: each.number)
            del self._expired[oldest.id], self.tracked[oldest.number]
            self.mark_modified(oldest)

    def find_trial(self, trial_id: str) -> PendingTrial | None:
        """Return the pending or expired trial with this id."""
        return self.pending.get(trial_id) or self._expired.get(trial_id)

    def close_trial(self, trial_id: str, state: TrialState, now: float) -> tuple[PendingTrial, int] | None:
        """Count a result. Return the trial and the tag to learn it under, or None if the result is not accepted."""
        if (trial := self.pending.get(trial_id)) is not None:
            self._remove_pending(trial)
            tag = trial.proposal_tag
        elif state == "completed" and (trial := self._expired.pop(trial_id, None)) is not None:
            self.mark_modified(trial)
            self.failed_count -= 1
            tag = EXTERNAL_TAG
        else:
            return None
        del self.tracked[trial.number]
        if state == "completed":
            self.completed_count += 1
            if self.max_duration is None or now - trial.issued_at > self.max_duration:
                self.max_duration = max(now - trial.issued_at, 0.0)
        else:
            self._add_count(state, 1)
        return trial, tag

    def recount_trial(self, number: int, previous_state: TrialState, state: TrialState) -> None:
        """Count a corrected trial under its new state. If it had expired, no late result can replace the correction."""
        if (trial := self.tracked.pop(number, None)) is not None:
            del self._expired[trial.id]
            self.mark_modified(trial)
        self._add_count(previous_state, -1)
        self._add_count(state, 1)

    def _add_count(self, state: TrialState, increment: int) -> None:
        setattr(self, f"{state}_count", getattr(self, f"{state}_count") + increment)

    def release_lease(self, trial_id: str, request_id: str) -> bool:
        trial = self._find_leased_trial(trial_id, request_id)
        if trial is not None:
            self._requeue_trial(trial)
        return trial is not None

    def renew_lease(self, trial_id: str, request_id: str, deadline: float) -> bool:
        trial = self._find_leased_trial(trial_id, request_id)
        if trial is not None:
            trial.deadline, trial.has_explicit_lease = deadline, True
            self.mark_modified(trial)
        return trial is not None

    def release_all_leases(self) -> None:
        for trial in self.pending.values():
            self._requeue_trial(trial)

    def shift_timestamps(self, seconds: float) -> None:
        """Add `seconds` to every timestamp, after the clock has stepped by that amount."""
        for trial in self.tracked.values():
            trial.issued_at += seconds
            trial.deadline += seconds
            if trial.expiry_count:
                trial.previous_deadline += seconds
            self.mark_modified(trial)

    def _find_leased_trial(self, trial_id: str, request_id: str) -> PendingTrial | None:
        trial = self.pending.get(trial_id)
        return trial if trial and not trial.is_requeued and request_id in ("", trial.request_id) else None

    def _requeue_trial(self, trial: PendingTrial) -> None:
        self._remove_from_index(trial)
        trial.is_requeued = True
        self._add_to_index(trial)

    def _remove_pending(self, trial: PendingTrial) -> None:
        self._remove_from_index(trial)
        del self.pending[trial.id]
        self.mark_modified(trial)

    def _add_to_index(self, trial: PendingTrial) -> None:
        if trial.is_requeued:
            bisect.insort(self._requeued_numbers, trial.number)
        elif trial.request_id:
            self._trials_by_request.setdefault(trial.request_id, {})[trial.number] = trial
        self.mark_modified(trial)

    def _remove_from_index(self, trial: PendingTrial) -> None:
        if trial.is_requeued:
            del self._requeued_numbers[bisect.bisect_left(self._requeued_numbers, trial.number)]
        elif trial.request_id:
            leased = self._trials_by_request[trial.request_id]
            del leased[trial.number]
            if not leased:
                del self._trials_by_request[trial.request_id]
        trial.is_requeued, trial.request_id = False, ""

    def mark_modified(self, trial: PendingTrial) -> None:
        if self.modified_numbers is not None:
            self.modified_numbers.add(trial.number)

    def load_trials(self, trials: Iterable[PendingTrial]) -> None:
        """Track deserialized trials, and check them against the counts, which must already be set."""
        last_number = -1
        for trial in trials:
            checks.require(trial.number > last_number, "the pending trials are not in ascending order")
            last_number, self.tracked[trial.number] = trial.number, trial
            if trial.expiry_count >= MAX_EXPIRIES:
                self._expired[trial.id] = trial
            else:
                self.pending[trial.id] = trial
                self._add_to_index(trial)
        checks.check_limit("the highest pending trial number", last_number, self.issued_count - 1)
        checks.check_limit("the number of issued trials", self.issued_count, self.budget or limits.BUDGET)
        checks.check_limit("the number of pending trials", len(self.pending), self._max_pending)
        checks.check_limit("the number of expired trials", len(self._expired), self.failed_count)
