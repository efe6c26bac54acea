"""The state that `hoo`, `zooming`, `ablin` and `ucb1` share: a growing table with one row for each arm.

A failure counts as a pull with the lowest reward observed so far. A pending trial counts as a pull wherever only the
number of pulls matters, so that parallel trials go to different arms.
"""

import math
from collections.abc import Sized
from dataclasses import replace

import numpy as np

from loglip_core import checks
from loglip_core.algorithms.base import Arm
from loglip_core.algorithms.lipschitz import SymmetricEstimate, compute_bonferroni_z
from loglip_core.errors import LimitExceeded
from loglip_core.running_statistics import RunningStatistics
from loglip_core.serialization import format_limits
from loglip_core.space import Point, Space
from loglip_core.v1 import arms_pb2

# The weight of the other arms' pooled variance in an arm's interval, in degrees of freedom. More narrows the interval
# of an arm with few rewards, and misleads if the noise varies over the space.
_POOLED_VARIANCE_WEIGHT = 8


def compute_max_rows(space: Space) -> int:
    return format_limits.MAX_ARM_TABLE_BYTES // (format_limits.ARM_ROW_BYTES + 4 * space.dimension)


def count_configurations(space: Space) -> float:
    return math.prod(float(axis.size or math.inf) for axis in space.axes)


def check_row_limit(algorithm: str, space: Space, budget: int | None, row_count: float) -> None:
    """Raise `LimitExceeded` if min(`row_count`, `budget`) rows would not fit in the table."""
    if (required := min(row_count, budget or math.inf)) > (max_rows := compute_max_rows(space)):
        raise LimitExceeded(
            f"algorithm {algorithm!r} could store {required:,.0f} arms with this budget, and the limit for this space "
            f"is {max_rows:,} ({format_limits.MAX_ARM_TABLE_BYTES // 2**20} MiB); "
            "lower the budget, or use 'logli' or 'guided'"
        )


class ArmTable:
    """Parallel lists indexed by row: `points`, `statistics`, `failure_counts` and `pending_counts`."""

    def __init__(self, space: Space) -> None:
        self._space, self._max_rows = space, compute_max_rows(space)
        self.min_reward = 0.0  # Before the first reward every row has this mean, so its value is irrelevant.
        self._best_observation: SymmetricEstimate | None = None
        self.clear_rows()

    def clear_rows(self) -> None:
        self.points: list[Point] = []
        self.statistics: list[RunningStatistics] = []
        self.failure_counts: list[int] = []
        self.pending_counts: list[int] = []
        self.row_by_point: dict[Point, int] = {}
        self._packed_points = bytearray()

    def __len__(self) -> int:
        return len(self.points)

    @property
    def is_full(self) -> bool:
        """True only after a budget extension or added results. The algorithm then pulls only existing arms."""
        return len(self.points) >= self._max_rows

    def add_row(self, point: Point) -> int:
        row = self.row_by_point[point] = len(self.points)
        self.points.append(point)
        self.statistics.append(RunningStatistics())
        self.failure_counts.append(0)
        self.pending_counts.append(0)
        self._packed_points += self._space.pack_point(point)
        return row

    def record_result(self, row: int | None, point: Point, reward: float | None, was_pending: bool) -> bool:
        """Record a result, which has no arm if `row` is None. Return True if other rows' penalized means changed."""
        if row is not None:
            self.pending_counts[row] -= was_pending and self.pending_counts[row] > 0
            if reward is None:
                self.failure_counts[row] += 1
            else:
                self.statistics[row].add(reward)
        if reward is None:
            return False
        is_first_reward = self._best_observation is None
        if self._best_observation is None or reward > self._best_observation.mean:
            self._best_observation = SymmetricEstimate(point, reward, math.inf, 1)
        if not is_first_reward and reward >= self.min_reward:
            return False
        self.min_reward = reward
        return any(self.failure_counts) or any(self.pending_counts)

    def count_pulls(self, row: int) -> int:
        return self.statistics[row].count + self.failure_counts[row] + self.pending_counts[row]

    def compute_penalized_mean(self, row: int) -> float:
        """Return the mean of `row`, with each failure counted as `min_reward`."""
        statistics, failure_count = self.statistics[row], self.failure_counts[row]
        if not statistics.count:
            return self.min_reward
        mean = statistics.mean
        return mean + (self.min_reward - mean) * failure_count / (statistics.count + failure_count)

    def get_best_observation(self) -> Arm | None:
        """Return the point of the highest single reward, with an unbounded interval."""
        if self._best_observation is None:
            return None
        row = self.row_by_point.get(self._best_observation.point)
        return replace(self._best_observation.to_arm(), failure_count=0 if row is None else self.failure_counts[row])

    def recommend_arm(self, noise_std: float) -> Arm | None:
        """Return the arm with the highest lower confidence bound on its penalized mean."""
        rows = [row for row, statistics in enumerate(self.statistics) if statistics.count]
        if not rows:
            return self.get_best_observation()
        width = noise_std * compute_bonferroni_z(len(rows))
        row = max(rows, key=lambda i: self.compute_penalized_mean(i) - width / math.sqrt(self.statistics[i].count))
        return self.estimate_row(row, noise_std).to_arm()

    def estimate_row(self, row: int, noise_std: float) -> SymmetricEstimate:
        """Return the estimate of `row`, with a Bonferroni correction because it was selected for its rewards.

        `noise_std` counts as one degree of freedom in the pooled variance of the table.
        """
        statistics, half_width = self.statistics[row], math.inf
        nonempty = [each for each in self.statistics if each.count]
        if degrees_of_freedom := sum(each.count - 1 for each in nonempty):
            variance = (sum(each.sum_squared_deviations for each in nonempty) + noise_std**2) / (degrees_of_freedom + 1)
            weight = min(degrees_of_freedom - statistics.count + 2, _POOLED_VARIANCE_WEIGHT)
            half_width = statistics.compute_half_width(variance, weight)
            half_width = half_width * compute_bonferroni_z(len(nonempty)) / compute_bonferroni_z(1)
        return SymmetricEstimate(
            self.points[row], statistics.mean, half_width, statistics.count, self.failure_counts[row]
        )

    def encode(self) -> arms_pb2.ArmTable:
        return arms_pb2.ArmTable(
            points=bytes(self._packed_points),
            counts=[each.count for each in self.statistics],
            means=[each.mean for each in self.statistics],
            sums_squared_deviations=[each.sum_squared_deviations for each in self.statistics],
            failure_counts=self.failure_counts,
            pending_counts=self.pending_counts,
            min_reward=self.min_reward if self._best_observation else None,
            best_observation=encode_estimate(self._best_observation, self._space),
        )

    def load_state(self, message: arms_pb2.ArmTable) -> None:
        row_count, point_size = len(message.counts), 4 * self._space.dimension
        checks.check_limit("the number of arms", row_count, self._max_rows)
        columns: tuple[Sized, ...] = (
            message.means,
            message.sums_squared_deviations,
            message.failure_counts,
            message.pending_counts,
        )
        lengths = {len(message.points) / point_size, *map(len, columns)}
        checks.require(lengths == {row_count}, f"every column of the arm table must have {row_count:,} rows")
        means, sums = np.array(message.means), np.array(message.sums_squared_deviations)
        is_valid = (np.abs(means) <= format_limits.MAX_MEAN) & (sums >= 0) & (sums <= format_limits.MAX_SUM_OF_SQUARES)
        checks.require(is_valid.all(), "an arm's mean or sum of squared deviations is out of range")
        self.clear_rows()
        packed_points = message.points
        for start in range(0, len(packed_points), point_size):
            self.add_row(self._space.unpack_point(packed_points[start : start + point_size]))
        self.statistics = list(map(RunningStatistics, message.counts, message.means, message.sums_squared_deviations))
        self.failure_counts, self.pending_counts = list(message.failure_counts), list(message.pending_counts)
        self.min_reward = checks.validate_float("min_reward", message.min_reward)
        self._best_observation = decode_estimate(message.best_observation, self._space)


def encode_estimate(estimate: SymmetricEstimate | None, space: Space) -> arms_pb2.ArmEstimate | None:
    if estimate is None:
        return None
    point = space.pack_point(estimate.point)
    return arms_pb2.ArmEstimate(
        point=point,
        mean=estimate.mean,
        half_width=estimate.half_width,
        count=estimate.count,
        failure_count=estimate.failure_count,
    )


def decode_estimate(message: arms_pb2.ArmEstimate, space: Space) -> SymmetricEstimate | None:
    if not message.point:
        return None
    return SymmetricEstimate.decode(
        space, message.point, message.mean, message.half_width, message.count, message.failure_count
    )
