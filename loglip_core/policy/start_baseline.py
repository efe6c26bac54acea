"""Schedules the trials of a study's start configuration, and estimates its first objective as a baseline."""

import math
from dataclasses import replace

from loglip_core.algorithms.base import Algorithm, Arm
from loglip_core.running_statistics import RULE_OF_THREE, RunningStatistics, compute_wilson_interval
from loglip_core.space import Point

# The start gets trials _START_SPACING * k^2 for k = 0, 1, 2, ... They span the study, so drift affects the start and
# the recommendation alike, and their fraction of all trials tends to 0.
_START_SPACING = 4
_NOISE_FREE_REPEAT_COUNT = 3  # After this many equal rewards without evidence of noise, the start is not repeated.


class StartBaseline:
    """The results at `point`. With `can_be_best`, they can override the recommendation of `algorithm`."""

    def __init__(self, algorithm: Algorithm, point: Point, can_be_best: bool) -> None:
        self._algorithm, self.point, self._can_be_best = algorithm, point, can_be_best
        self.statistics = RunningStatistics()  # Of the signed rewards.
        self.failure_count = 0

    def is_due(self, trial_number: int) -> bool:
        if trial_number != _START_SPACING * math.isqrt(trial_number // _START_SPACING) ** 2:
            return False
        return self.statistics.count < _NOISE_FREE_REPEAT_COUNT or self._compute_half_width() > 0

    def record_reward(self, reward: float | None) -> None:
        if reward is None:
            self.failure_count += 1
        else:
            self.statistics.add(reward)

    def estimate_start(self) -> Arm | None:
        """Return the estimate for the start configuration, or None before its first reward."""
        statistics = self.statistics
        if not statistics.count:
            return None
        mean, count = statistics.mean, statistics.count
        arm = Arm.from_half_width(self.point, mean, self._compute_half_width(), count, self.failure_count)
        # The start's statistics do not show whether rewards are rates, but the recommendation's interval does.
        best = self._algorithm.best()
        if (
            best is None
            or best.low == best.high
            or not (0 <= best.low <= best.high <= 1 or -1 <= best.low <= best.high <= 0)
        ):
            return arm
        sign = 1.0 if best.high > 0 else -1.0
        if not statistics.is_binary(sign):
            return arm
        low, high = sorted(sign * bound for bound in compute_wilson_interval(sign * mean, count))
        return replace(arm, low=low, high=high)

    def _compute_half_width(self) -> float:
        statistics = self.statistics
        half_width = statistics.compute_half_width()
        if half_width or (best := self._algorithm.best()) is None:
            return half_width
        # The start's rewards are all equal, perhaps by chance. Allow for an outcome that has not occurred yet, at a
        # distance of `outcome_gap`, unless the recommendation's interval shows that there is no noise.
        outcome_gap = max(abs(statistics.mean), abs(best.mean))
        if math.isinf(best.half_width):  # No noise has been observed, so `best.mean` is itself an outcome.
            outcome_gap = abs(statistics.mean - best.mean) or outcome_gap
        return min(RULE_OF_THREE * outcome_gap, best.half_width * (best.count or 1)) / statistics.count

    def select_best(self) -> Arm | None:
        """Return the algorithm's recommendation, or the start if it has never failed and its lower bound is higher."""
        best, start = self._algorithm.best(), self.estimate_start()
        if best is None:
            return start if self._can_be_best else None
        if start is not None and self._can_be_best and not self.failure_count and start.low > best.mean:
            return start
        if best.point == self.point:  # The algorithm may not have tracked the start's earlier failures.
            return replace(best, failure_count=max(best.failure_count, self.failure_count))
        return best
