"""`ArmTracker`: the incumbent and the challenger of `logli`, and everything that is estimated from their results.

It classifies each result as an ordinary reward, an outlier or a failure. Arms are compared by the lower confidence
bounds of their ordinary rewards, minus the penalty that `RareEvents` assigns to their points.
"""

import math

from loglip_core import checks
from loglip_core.algorithms.arm_statistics import ArmStatistics
from loglip_core.algorithms.base import Arm
from loglip_core.algorithms.cell_elimination import EliminationContext
from loglip_core.algorithms.event_map import FAILURE, OUTLIER
from loglip_core.algorithms.noise import DriftEstimator, NoiseEstimator
from loglip_core.algorithms.rare_events import Penalty, RareEvents
from loglip_core.algorithms.validation import add_outliers, estimate_arm
from loglip_core.running_statistics import RunningStatistics
from loglip_core.serialization import format_limits
from loglip_core.serialization.short_float import decode_short_float, encode_short_float, round_short_float
from loglip_core.space import Point, Space
from loglip_core.v1 import logli_pb2

_SCALE_MEMORY = 16  # Gaps in the reward scale's average. Fewer tracks an improving incumbent, more is steadier.
_MIN_GAP_RATIO, _MAX_GAP_RATIO = 1e-3, 10.0  # A gap is clipped to these multiples of the reward scale.
_MIN_SCALE_TO_NOISE = 0.5  # Without this floor, cells of a flat objective would require unbounded pulls.

# Standard errors between a mean and its lower bound. Each exceeds 1, so that one outlier of either sign lowers the
# bound. A larger difference between the two makes promotion harder.
_INCUMBENT_Z, _CHALLENGER_Z = 1.2, 1.7
_LEAVE_BOUND_Z = 3.0  # For a challenger that is at fewer bounds than the incumbent, since `at_bounds` is reported.
_COMPARISON_INTERVAL = 16  # Rewards of an established incumbent between comparisons. Fewer detects a decline sooner.

_MAX_ORDINARY_GAP = 20.0  # In reward scales. A reward further below the incumbent is an outlier or a penalty value.


class ArmTracker:
    """A `reward` argument has had the drift offset subtracted, unless stated otherwise."""

    def __init__(self, space: Space, seed: int) -> None:
        self._space = space
        self.trial_count = 0  # Of the whole search, which increments it.
        self.incumbent: ArmStatistics | None = None
        self.challenger: ArmStatistics | None = None
        # Of the incumbent's uncorrected ordinary rewards since its promotion. Only the count and the mean are used.
        self._validation = RunningStatistics()
        self.events = RareEvents(space, seed)
        self.noise, self.drift = NoiseEstimator(), DriftEstimator()
        self.reward_scale, self._gap_count = 0.0, 0

    def is_tracked(self, point: Point) -> bool:
        incumbent, challenger = self.incumbent, self.challenger
        return bool((incumbent and point == incumbent.point) or (challenger and point == challenger.point))

    def record_incumbent_result(self, incumbent: ArmStatistics, reward: float | None, corrected: float | None) -> None:
        """`reward` is as it was told, and `corrected` has had the drift offset subtracted."""
        mean, count, outlier_count = incumbent.statistics.mean, incumbent.statistics.count, incumbent.outlier_count
        self.record_result(incumbent, corrected)
        if reward is not None and corrected is not None and incumbent.outlier_count == outlier_count:
            self.drift.add_residual(reward - mean, self.noise.variance, incumbent.statistics.variance)
            self.noise.add_repeat(corrected, mean, count)
            self.noise.discard_inflated_estimate(incumbent.statistics)
            self._validation.add(reward)
        if not incumbent.consecutive_events and (count < _COMPARISON_INTERVAL or count % _COMPARISON_INTERVAL == 0):
            self.compare_challenger(incumbent)

    def record_result(self, arm: ArmStatistics, reward: float | None, is_duplicate: bool = False) -> None:
        """Add a result to `arm` and to the event map, or only to `arm` if a tracked arm gets it too (`is_duplicate`).

        The map gets results only of points that have an ordinary reward, and only the first of a run of events. That
        excludes regions that always fail, which the search handles exactly, and makes an outage one event.
        """
        statistics, kind, residual = arm.statistics, FAILURE if reward is None else None, 0.0
        is_recorded = statistics.count > 0 and not arm.consecutive_events
        if reward is None:
            arm.add_result(None)
        elif not statistics.count:
            kind, is_recorded = FAILURE if arm.failure_count else None, not self.is_extremely_low(reward)
            arm.add_result(reward)
        elif statistics.count == 1 and self._is_first_reward_outlier(arm, reward):
            kind, residual, is_recorded = OUTLIER, statistics.mean - reward, True
            arm.add_result(statistics.mean, is_outlier=True)
            statistics.mean, arm.consecutive_events = reward, 0
            if arm is self.incumbent:
                self.reward_scale, self._gap_count = 0.0, 0  # The gaps were measured from the outlier.
        else:
            residual = reward - statistics.mean
            kind = OUTLIER if self.noise.is_outlier(residual, self.reward_scale) else None
            arm.add_result(reward, kind == OUTLIER)
        if is_recorded and not is_duplicate and (kind is not None or self.events.is_active):
            if kind == OUTLIER:
                self.events.add_outlier_size(residual)
            tracked_points = [each.point for each in (self.incumbent, self.challenger) if each]
            self.events.record_result(arm.point, kind, tracked_points, self.trial_count)

    def is_extremely_low(self, reward: float) -> bool:
        gap = self.incumbent.statistics.mean - reward if self.incumbent else 0.0
        return gap > _MAX_ORDINARY_GAP * self.reward_scale > 0

    def _is_first_reward_outlier(self, arm: ArmStatistics, reward: float) -> bool:
        """Return whether the only reward of `arm` is far from `reward`, and also the farther from another point's."""
        other = self.challenger if arm is self.incumbent else self.incumbent
        if other is None:
            return False
        residual, gap = arm.statistics.mean - reward, abs(reward - other.statistics.mean)
        if abs(arm.statistics.mean - other.statistics.mean) <= gap:
            return False
        # If the incumbent holds the outlier, the reward scale was measured from it, and `gap` is the better scale.
        is_scale_inflated = arm is self.incumbent and gap and abs(residual) > self.reward_scale / 2
        return self.noise.is_outlier(
            residual, min(gap / 2, self.reward_scale) if is_scale_inflated else self.reward_scale
        )

    def record_control_result(
        self, incumbent: ArmStatistics, point: Point, reward: float | None, is_tracked: bool
    ) -> None:
        if (first_reward := self.events.control_reward) is not None:
            self.record_result(arm := ArmStatistics(point, RunningStatistics(1, first_reward)), reward, is_tracked)
            is_usable = not arm.failure_count and not arm.outlier_count
        elif is_usable := reward is not None and not self.is_extremely_low(reward):
            self.events.control_reward = reward
        if not is_usable:
            self.events.discard_control_point(had_event=first_reward is not None)

    def update_reward_scale(self, gap: float) -> None:
        """Add abs(`gap`) to a moving geometric mean, which a penalty value or an outlier cannot move far."""
        if gap:
            self._gap_count += self._gap_count < _SCALE_MEMORY
            if self._gap_count > _SCALE_MEMORY // 4:
                gap = min(max(abs(gap), _MIN_GAP_RATIO * self.reward_scale), _MAX_GAP_RATIO * self.reward_scale)
            weight = 1 / self._gap_count
            self.reward_scale = round_short_float(self.reward_scale ** (1 - weight) * abs(gap) ** weight)

    def offer_challenger(self, incumbent: ArmStatistics, candidate: ArmStatistics) -> None:
        """Make `candidate` the challenger if it ranks higher than the current one."""

        def compute_rank(arm: ArmStatistics) -> tuple[tuple[bool, bool], float]:
            lower_bound = arm.compute_lower_bound(_CHALLENGER_Z, self.noise.variance)
            is_better, is_promising = self.compare_means(arm, incumbent)
            penalty = self.compute_penalty(arm.point)
            return (is_better, is_promising), lower_bound - (penalty.pessimistic if is_better else penalty.optimistic)

        challenger = self.challenger
        if candidate.point == incumbent.point or (challenger and candidate.point == challenger.point):
            return
        if challenger is None or compute_rank(candidate) > compute_rank(challenger):
            self.challenger = candidate
            self.compare_challenger(incumbent)

    def compare_challenger(self, incumbent: ArmStatistics) -> None:
        challenger, variance = self.challenger, self.noise.variance
        if challenger is None or challenger.is_disqualified:
            self.challenger = None
        elif challenger.consecutive_events:
            return
        elif incumbent.is_disqualified:
            # Every trial may have been failing. Now that a point works, the former incumbent gets a few more trials.
            incumbent.consecutive_events //= 2
            self._promote_challenger()
        else:
            bound = incumbent.compute_lower_bound(_INCUMBENT_Z, variance)
            if self.events.is_active:
                bound += self.compute_penalty(challenger.point).pessimistic
                bound -= self.compute_penalty(incumbent.point).pessimistic
            if challenger.compute_lower_bound(_CHALLENGER_Z, variance) <= bound:
                return
            is_repeated = challenger.statistics.count > 1 or incumbent.statistics.count == 1 or self.noise.is_noise_free
            find_at_bounds = self._space.find_parameters_at_bounds
            leaves_bound = len(find_at_bounds(challenger.point)) < len(find_at_bounds(incumbent.point))
            if is_repeated and (not leaves_bound or challenger.compute_lower_bound(_LEAVE_BOUND_Z, variance) > bound):
                self._promote_challenger()

    def _promote_challenger(self) -> None:
        self.incumbent, self.challenger, self._validation = self.challenger, self.incumbent, RunningStatistics()

    def compute_penalty(self, point: Point) -> Penalty:
        return self.events.compute_penalty(point, self.reward_scale)

    def compare_means(self, arm: ArmStatistics, incumbent: ArmStatistics) -> tuple[bool, bool]:
        """Return whether `arm` has the higher mean after the pessimistic penalties, and after the optimistic ones."""
        difference = arm.statistics.mean - incumbent.statistics.mean
        if not self.events.is_active:
            return difference > 0, difference > 0
        own, other = self.compute_penalty(arm.point), self.compute_penalty(incumbent.point)
        return difference > own.pessimistic - other.pessimistic, difference > own.optimistic - other.optimistic

    def build_context(self, incumbent: ArmStatistics) -> EliminationContext:
        noise_std = math.sqrt(self.noise.variance)
        reward_scale = max(self.reward_scale, _MIN_SCALE_TO_NOISE * noise_std)
        lower_bound = incumbent.compute_lower_bound(_INCUMBENT_Z, self.noise.variance)
        return EliminationContext(lower_bound, noise_std, reward_scale, incumbent.point)

    def estimate_incumbent(self) -> Arm | None:
        if (incumbent := self.incumbent) is None:
            return None
        estimate = estimate_arm(incumbent, self._validation, self.noise, self.drift.offset)
        estimate = add_outliers(estimate, incumbent, self.drift.offset, self.events)
        return estimate.clip_interval(*self.noise.reward_bounds) if math.isfinite(estimate.half_width) else estimate

    def encode(self) -> logli_pb2.LogLiState:
        """Return a message in which only this object's fields are set."""
        return logli_pb2.LogLiState(
            trial_count=self.trial_count,
            incumbent=self.incumbent.encode(self._space) if self.incumbent else None,
            challenger=self.challenger.encode(self._space) if self.challenger else None,
            validation_count=self._validation.count,
            validation_mean=self._validation.mean,
            noise=self.noise.encode(),
            drift=self.drift.encode(),
            reward_scale=encode_short_float(self.reward_scale),
            gap_count=self._gap_count,
            events=self.events.encode(),
        )

    def load_state(self, message: logli_pb2.LogLiState) -> None:
        space = self._space
        self.trial_count = checks.validate_int("trial_count", message.trial_count, 0, format_limits.MAX_TRIAL_COUNT)
        self.incumbent = ArmStatistics.decode(message.incumbent, space) if message.HasField("incumbent") else None
        self.challenger = ArmStatistics.decode(message.challenger, space) if message.HasField("challenger") else None
        self._validation = RunningStatistics(
            checks.validate_int("validation_count", message.validation_count, 0, message.incumbent.count),
            checks.validate_float(
                "validation_mean", message.validation_mean, -format_limits.MAX_MEAN, format_limits.MAX_MEAN
            ),
        )
        self.noise, self.drift = NoiseEstimator.decode(message.noise), DriftEstimator.decode(message.drift)
        max_scale = format_limits.MAX_REWARD_SCALE
        self.reward_scale = decode_short_float("reward_scale", message.reward_scale, 0, max_scale)
        self._gap_count = min(message.gap_count, _SCALE_MEMORY)
        self.events.load_state(message.events)
