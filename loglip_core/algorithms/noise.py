"""Estimators that use repeated trials of one point: the variance of the noise, and a drift common to all rewards."""

import math
from dataclasses import dataclass
from typing import Self

from loglip_core.running_statistics import RunningStatistics
from loglip_core.serialization import format_limits
from loglip_core.serialization.short_float import decode_short_float, encode_short_float, round_short_float
from loglip_core.v1 import logli_pb2

_NOISE_MEMORY = 200  # Repeats in the moving average. Fewer tracks the noise as the search moves, more is steadier.
_MAX_VARIANCE_RATIO = 100  # One repeat contributes at most this multiple of the variance, to limit an outlier's effect.
_MIN_RELIABLE_REPEATS = 10  # Fewer repeats may include an undetected outlier, or discrete rewards that tie by chance.
# An outlier is further from its point's mean than _OUTLIER_Z standard deviations of the noise and _OUTLIER_SCALES
# reward scales. While the noise is not yet known, _OUTLIER_RATIO reward scales are required.
_OUTLIER_Z, _OUTLIER_SCALES, _OUTLIER_RATIO = 10.0, 2.0, 20.0

_DRIFT_LEARNING_RATE = 0.15  # Higher tracks a fast drift, lower adds less noise.
_DRIFT_MEMORY = 1_000  # Repeats that the test for drift covers.
_DRIFT_Z_THRESHOLD = 4.0  # Rewards are corrected only while the test statistic exceeds this.


class RewardTypes:
    """Bit flags for the kinds of reward that have occurred. Minimizing turns a 0 into -0.0, which is NEGATIVE."""

    FRACTIONAL, NEGATIVE, POSITIVE, ABOVE_ONE = 1, 2, 4, 8
    UNBOUNDED = NEGATIVE | POSITIVE | ABOVE_ONE


@dataclass(slots=True)
class NoiseEstimator:
    variance: float = 0.0
    repeat_count: int = 0
    reward_types: int = 0
    has_tied_best: bool = False  # Whether two points of the initial design tied for the best reward.
    min_reward_gap: float = 0.0  # Between the best reward and another. It is kept while rewards may be discrete.

    @property
    def is_discrete(self) -> bool:
        """Whether repeats may be equal by chance, as with Bernoulli rewards of any scale."""
        return self.has_tied_best or not self.reward_types & RewardTypes.FRACTIONAL

    @property
    def is_noise_free(self) -> bool:
        """Whether repeats have been equal, too often for chance."""
        return not self.variance and self.repeat_count >= (_MIN_RELIABLE_REPEATS if self.is_discrete else 1)

    @property
    def is_binary(self) -> bool:
        """Whether every reward that the user told was 0 or 1."""
        return self.reward_types in (RewardTypes.NEGATIVE, RewardTypes.POSITIVE)

    @property
    def reward_bounds(self) -> tuple[float, float]:
        """The narrowest range that contains every reward so far, among those whose bounds are 0, +-1 or infinite."""
        has_negative, has_positive = self.reward_types & RewardTypes.NEGATIVE, self.reward_types & RewardTypes.POSITIVE
        limit = math.inf if self.reward_types & RewardTypes.ABOVE_ONE or (has_negative and has_positive) else 1.0
        return -limit if has_negative else 0.0, limit if has_positive else 0.0

    def observe_reward(self, reward: float) -> None:
        """Call this with every uncorrected reward, because the rewards of one point may be integers by chance."""
        if self.reward_types != RewardTypes.FRACTIONAL | RewardTypes.UNBOUNDED:
            self.reward_types |= RewardTypes.NEGATIVE if math.copysign(1, reward) < 0 else RewardTypes.POSITIVE
            self.reward_types |= RewardTypes.FRACTIONAL * (not reward.is_integer()) | RewardTypes.ABOVE_ONE * (
                abs(reward) > 1
            )

    def compare_with_best(self, reward: float, best_reward: float, is_initial_design: bool) -> None:
        """Update `has_tied_best` and `min_reward_gap` with the `reward` of a point other than the incumbent.

        Only a tie in the initial design counts, because later points may differ only in irrelevant parameters.
        """
        if self.variance or (self.repeat_count > 1 and not self.is_discrete):
            return
        if is_initial_design and reward >= best_reward:
            self.has_tied_best = reward == best_reward
        if reward != best_reward:
            self.min_reward_gap = round_short_float(min(self.min_reward_gap or math.inf, abs(reward - best_reward)))

    def add_repeat(self, reward: float, mean: float, count: float) -> None:
        """Update `variance` with `reward`, from a point whose `count` earlier rewards average `mean`."""
        sample = (reward - mean) ** 2 * count / (count + 1)  # An unbiased estimate of the variance.
        if self.repeat_count < _MIN_RELIABLE_REPEATS and 0 < sample < 1e-9 * self.variance:
            self.variance, self.repeat_count = 0.0, 0  # The estimate so far came from an outlier.
        elif self.repeat_count >= _MIN_RELIABLE_REPEATS // 2 and self.variance:
            sample = min(sample, _MAX_VARIANCE_RATIO * self.variance)
        self.repeat_count += self.repeat_count < _NOISE_MEMORY
        self.variance = round_short_float(self.variance + (sample - self.variance) / self.repeat_count)
        if self.min_reward_gap and self.repeat_count > 1 and not self.is_discrete:
            self.min_reward_gap = 0.0

    def discard_inflated_estimate(self, statistics: RunningStatistics) -> None:
        """Restart from the variance of the incumbent's `statistics` if an undetected outlier has inflated this one."""
        if (
            statistics.count > _MIN_RELIABLE_REPEATS // 2
            and 0 < statistics.variance < self.variance / _MAX_VARIANCE_RATIO
        ):
            self.variance, self.repeat_count = round_short_float(statistics.variance), _MIN_RELIABLE_REPEATS // 2

    def is_outlier(self, residual: float, reward_scale: float) -> bool:
        """Return whether a reward that is `residual` from its point's mean is an outlier."""
        if residual * residual <= _OUTLIER_Z**2 * self.variance or self.is_binary:
            return False
        is_noise_known = self.repeat_count >= _MIN_RELIABLE_REPEATS // 2
        threshold = (_OUTLIER_SCALES if is_noise_known else _OUTLIER_RATIO) * reward_scale
        return abs(residual) > threshold and bool(threshold or (is_noise_known and self.variance))

    def encode(self) -> logli_pb2.NoiseEstimator:
        return logli_pb2.NoiseEstimator(
            variance=encode_short_float(self.variance),
            repeat_count=self.repeat_count,
            reward_types=self.reward_types,
            has_tied_best=self.has_tied_best,
            min_reward_gap=encode_short_float(self.min_reward_gap),
        )

    @classmethod
    def decode(cls, message: logli_pb2.NoiseEstimator) -> Self:
        return cls(
            decode_short_float("the noise variance", message.variance, 0, format_limits.MAX_SUM_OF_SQUARES),
            min(message.repeat_count, _NOISE_MEMORY),
            message.reward_types,
            message.has_tied_best,
            decode_short_float("min_reward_gap", message.min_reward_gap, 0, format_limits.MAX_REWARD_SCALE),
        )


@dataclass(slots=True)
class DriftEstimator:
    """Tracks an offset that all configurations share.

    Without drift, consecutive residuals are uncorrelated. So `level`, the moving average of the residuals, is
    subtracted from rewards only while its correlation with the next residual is significant.
    """

    level: float = 0.0
    correlation_sum: float = 0.0  # The discounted sum of level * residual / noise variance.
    correlation_variance: float = 0.0  # The variance of that sum if there is no drift.

    @property
    def offset(self) -> float:
        return self.level if self.correlation_sum > _DRIFT_Z_THRESHOLD * math.sqrt(self.correlation_variance) else 0.0

    def add_residual(self, residual: float, noise_variance: float, point_variance: float) -> None:
        """Add an uncorrected reward minus the mean of the earlier corrected rewards at its point.

        A rare large reward is clipped here and in `noise_variance`, but counts fully in the mean. The residuals after
        it then all have one sign, as under drift. The excess of `point_variance`, which is not clipped, over
        `noise_variance` is therefore added to the variance of the test.
        """
        if not noise_variance:
            return
        level, max_step = self.level, 4 * math.sqrt(noise_variance)
        residual = min(max(residual, level - max_step), level + max_step)
        product = min(max(residual * level / noise_variance, -1e6), 1e6)
        excess = min(max(point_variance / noise_variance - 1, 0), 1e12) * level * level / noise_variance
        decay = 1 - 1 / _DRIFT_MEMORY
        self.correlation_sum = round_short_float(decay * self.correlation_sum + product)
        self.correlation_variance = round_short_float(
            decay * self.correlation_variance + product**2 + min(excess, 1e12)
        )
        self.level = round_short_float(level + _DRIFT_LEARNING_RATE * (residual - level))

    def encode(self) -> logli_pb2.DriftEstimator:
        return logli_pb2.DriftEstimator(
            level=encode_short_float(self.level),
            correlation_sum=encode_short_float(self.correlation_sum),
            correlation_variance=encode_short_float(self.correlation_variance),
        )

    @classmethod
    def decode(cls, message: logli_pb2.DriftEstimator) -> Self:
        limit = format_limits.MAX_MEAN
        return cls(
            decode_short_float("the drift level", message.level, -limit, limit),
            decode_short_float("correlation_sum", message.correlation_sum, -limit, limit),
            decode_short_float("correlation_variance", message.correlation_variance, 0, limit),
        )
