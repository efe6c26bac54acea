"""`ArmStatistics`: a point that `logli` tracks, with its ordinary rewards, its outliers and its failures."""

import math
from dataclasses import dataclass
from typing import Self

from loglip_core import checks
from loglip_core.running_statistics import RunningStatistics
from loglip_core.serialization import format_limits
from loglip_core.serialization.short_float import decode_short_float, encode_short_float, round_short_float
from loglip_core.space import Point, Space
from loglip_core.v1 import logli_pb2

_BASE_FAILURE_LIMIT = 4  # Consecutive events that disqualify a point with one ordinary reward.


def exceeds_failure_limit(consecutive_events: int, reward_count: int) -> bool:
    """Return whether a point is disqualified. The limit rises by 2 for each doubling of `reward_count`."""
    return consecutive_events > 0 and consecutive_events >= _BASE_FAILURE_LIMIT + 2 * math.log2(reward_count or 1)


@dataclass(slots=True)
class ArmStatistics:
    """An event is a failure or an outlier. A long run of events means that `statistics` no longer describes `point`."""

    point: Point
    statistics: RunningStatistics  # Of the ordinary rewards.
    consecutive_events: int = 0
    failure_count: int = 0
    outlier_count: int = 0
    outlier_sum: float = 0.0

    def __post_init__(self) -> None:
        self._round_variance()

    def _round_variance(self) -> None:
        """Keep the variance at the precision of a checkpoint."""
        if (count := self.statistics.count) > 1:
            variance = self.statistics.sum_squared_deviations / (count - 1)
            self.statistics.sum_squared_deviations = round_short_float(variance) * (count - 1)

    def add_result(self, reward: float | None, is_outlier: bool = False) -> None:
        if reward is None:
            self.failure_count += 1
            self.consecutive_events += not self.is_disqualified
        elif is_outlier:
            self.outlier_count += 1
            self.outlier_sum = round_short_float(self.outlier_sum + reward)
            self.consecutive_events += not self.is_disqualified
        else:
            self.statistics.add(reward)
            self._round_variance()
            self.consecutive_events = 0

    @property
    def is_disqualified(self) -> bool:
        return exceeds_failure_limit(self.consecutive_events, self.statistics.count)

    def compute_lower_bound(self, z_score: float, noise_variance: float) -> float:
        """Return the mean minus `z_score` standard errors, from the larger of `noise_variance` and its own variance."""
        statistics = self.statistics
        return statistics.mean - z_score * math.sqrt(max(noise_variance, statistics.variance) / statistics.count)

    def encode(self, space: Space) -> logli_pb2.ArmStatistics:
        return logli_pb2.ArmStatistics(
            point=space.pack_point(self.point),
            count=self.statistics.count,
            mean=self.statistics.mean,
            variance=encode_short_float(self.statistics.variance),
            consecutive_events=self.consecutive_events,
            failure_count=self.failure_count,
            outlier_count=self.outlier_count,
            outlier_sum=encode_short_float(self.outlier_sum),
        )

    @classmethod
    def decode(cls, message: logli_pb2.ArmStatistics, space: Space, allow_empty: bool = False) -> Self:
        checks.require(allow_empty or message.count, "an incumbent or a challenger must have a reward")
        max_count, max_sum = format_limits.MAX_RESULT_COUNT, format_limits.MAX_REWARD_SCALE
        count = checks.validate_int("an arm's count", message.count, 0, max_count)
        mean = checks.validate_float("an arm's mean", message.mean, -format_limits.MAX_MEAN, format_limits.MAX_MEAN)
        variance = decode_short_float("an arm's variance", message.variance, 0, format_limits.MAX_SUM_OF_SQUARES)
        return cls(
            space.unpack_point(message.point),
            RunningStatistics(count, mean, variance * max(count - 1, 0)),
            message.consecutive_events,
            checks.validate_int("failure_count", message.failure_count, 0, max_count),
            checks.validate_int("outlier_count", message.outlier_count, 0, max_count),
            decode_short_float("outlier_sum", message.outlier_sum, -max_sum, max_sum),
        )
