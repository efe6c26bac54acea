"""Tells an outage, in which every trial fails, from a change that has made the best points fail.

Either begins with an improbable streak of failures at points that have worked. Trials then alternate between the
incumbent and random points, and their failures are not stored. If the incumbent works again, it was an outage. If
only the random points work, the objective has changed.
"""

from dataclasses import dataclass
from typing import Self

from loglip_core import checks, limits
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.observations import Observation, ObservationStore
from loglip_core.v1 import guided_pb2

_MIN_FAILURE_RATE = 0.09  # Assumed of points that work, so that it takes at least 3 failures to begin.
_MIN_OTHER_SUCCESSES = 4


@dataclass(slots=True)
class OutageDetector:
    is_active: bool = False
    failure_streak: int = 0  # At points that have worked; while `is_active`, at the incumbent.
    other_success_count: int = 0

    def record_failure(self, store: ObservationStore, row: Observation, is_incumbent: bool) -> None:
        if self.is_active:
            self.failure_streak += is_incumbent
        elif row.count:
            self.failure_streak += 1
            rows = [each for each in store.values() if each.count] if self.failure_streak > 1 else []
            failure_count = max(sum(each.failure_count for each in rows) - self.failure_streak, 0)
            rate = (failure_count + 1) / (failure_count + sum(each.count for each in rows) + 2)
            if max(rate, _MIN_FAILURE_RATE) ** self.failure_streak < CONFIG.outage_probability:
                self.is_active, self.failure_streak = True, 0

    def record_success(self, is_incumbent: bool, has_worked: bool) -> int:
        """Return the incumbent's failures since the streak began, if this success shows that it is no outage, or 0."""
        if self.is_active and not is_incumbent:
            self.other_success_count += 1
            if min(self.other_success_count, self.failure_streak) < _MIN_OTHER_SUCCESSES:
                return 0
        elif not has_worked:
            return 0
        failure_count = self.failure_streak if self.is_active and not is_incumbent else 0
        self.is_active, self.failure_streak, self.other_success_count = False, 0, 0
        return failure_count

    def encode(self) -> guided_pb2.OutageState | None:
        state = guided_pb2.OutageState(
            is_active=self.is_active, failure_streak=self.failure_streak, other_success_count=self.other_success_count
        )
        return state if self.is_active or self.failure_streak else None

    @classmethod
    def decode(cls, state: guided_pb2.OutageState) -> Self:
        failure_streak = checks.validate_int("failure_streak", state.failure_streak, 0, 2 * limits.BUDGET)
        return cls(
            state.is_active,
            failure_streak,
            checks.validate_int("other_success_count", state.other_success_count, 0, 2 * limits.BUDGET),
        )
