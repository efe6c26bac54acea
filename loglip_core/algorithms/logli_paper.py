"""Log-Li as published: Algorithms 1 and 2 of Zhu and Huang, "Lipschitz Bandits in Optimal Space".

This is the only form that the paper's Theorem 1 covers. The paper's notation is round m, level h, edge r_h, pulls n_h
and time t. Its recursion is unrolled onto a `Cursor`, on which one level of the paper is d bisections.
docs/choosing.md lists the corrections to the pseudo-code.
"""

import math
from dataclasses import dataclass, replace

from loglip_core import checks, randomness
from loglip_core.algorithms.base import Algorithm, Arm, Proposal
from loglip_core.algorithms.cursor import Cursor
from loglip_core.algorithms.lipschitz import LipschitzOptions, SymmetricEstimate
from loglip_core.running_statistics import RunningStatistics
from loglip_core.serialization import format_limits
from loglip_core.space import Point, Space
from loglip_core.v1 import logli_paper_pb2

_CUBE_TAG, _CLEANUP_TAG = 1, 2


@dataclass(frozen=True, kw_only=True)
class LogLiPaper(LipschitzOptions):
    """The paper's algorithm, with the constants of its proof as defaults."""

    name = "logli-paper"

    delta: float = 0.01  # The theorem holds with probability 1 - 2 delta.
    pulls: float = 16.0  # A cube of edge r gets pulls * s^2 ln(T / delta) / (L r)^2 trials.
    slack: float = 4.0  # A cube is split unless its mean is slack * L r below the comparison reward.

    def __post_init__(self) -> None:
        checks.require(checks.validate_positive("delta", self.delta) < 1, f"delta must be below 1, got {self.delta!r}")
        self._check_positive_fields("lipschitz", "noise", "pulls", "slack")

    def build_algorithm(self, space: Space, budget: int | None, seed: int) -> Algorithm:
        self.require_box(space)
        return _LogLiPaperSearch(self, space, self.get_horizon(budget), seed)


class _LogLiPaperSearch:
    def __init__(self, options: LogLiPaper, space: Space, horizon: int, seed: int) -> None:
        self._options, self._space, self._seed = options, space, seed
        self._log_confidence = math.log(horizon) - math.log(options.delta)
        self._trial_count, self._round = 0, 1  # t and m
        self._cursor = Cursor(space)
        self._reset_cube()
        # The best cube of the deepest level, with the interval of Lemma 2 at 95%: mu^(m-1) and mu^m.
        self._previous_best: SymmetricEstimate | None = None
        self._current_best: SymmetricEstimate | None = None
        self._cleanup_statistics = RunningStatistics()
        self._min_reward: float | None = None  # Imputed for a failure.

    def _reset_cube(self) -> None:
        self._proposed_count, self._cube_statistics = 0, RunningStatistics()
        self._unimputed_count = 0  # Failures before the study's first reward.

    @property
    def _level(self) -> int:
        """h"""
        return self._cursor.depth // self._space.dimension + 1

    @property
    def _variation_bound(self) -> float:
        """L r_h: the most that the expected reward varies within the current cube."""
        return float(self._options.lipschitz) * 2.0 ** (1 - self._level)

    @property
    def _required_pulls(self) -> int:
        """n_h"""
        options = self._options
        pulls = float(options.pulls) * float(options.noise) ** 2 * self._log_confidence / self._variation_bound**2
        return math.ceil(min(pulls, format_limits.MAX_RESULT_COUNT))

    def ask(self, remaining_budget: int | None) -> Proposal | None:
        required_pulls = self._required_pulls
        if self._proposed_count >= required_pulls:
            return None
        self._trial_count += 1
        if self._proposed_count or required_pulls <= (remaining_budget or 0):  # The first line of Algorithm 1.
            self._proposed_count += 1
            return self._sample_cube(), _CUBE_TAG
        # The cleanup of Algorithm 2. If no round has finished, the cursor's cube is the whole space.
        return self._previous_best.point if self._previous_best else self._sample_cube(), _CLEANUP_TAG

    def _sample_cube(self) -> Point:
        fractions = randomness.draw_uniform(self._seed, self._trial_count, self._space.dimension)
        return self._cursor.interpolate_point(fractions)

    def tell(self, point: Point, tag: int, reward: float | None) -> None:
        if reward is not None:
            self._min_reward = reward if self._min_reward is None else min(self._min_reward, reward)
        best = self._previous_best
        if reward is None and best is not None and point == best.point:
            self._previous_best = replace(best, failure_count=best.failure_count + 1)
        if tag == _CLEANUP_TAG and reward is not None and (best is None or point == best.point):
            self._cleanup_statistics.add(reward)
        elif tag == _CUBE_TAG:
            self._record_cube_result(reward)

    def _record_cube_result(self, reward: float | None) -> None:
        statistics = self._cube_statistics
        if self._min_reward is None:
            self._unimputed_count += 1
        else:
            for _ in range(self._unimputed_count):
                statistics.add(self._min_reward)
            self._unimputed_count = 0
            statistics.add(self._min_reward if reward is None else reward)
        if statistics.count + self._unimputed_count >= self._required_pulls:
            self._reset_cube()
            self._finish_cube(statistics)

    def _finish_cube(self, statistics: RunningStatistics) -> None:
        """Apply Algorithm 1 to a cube that has had its pulls. `statistics` is empty only if the study has no reward."""
        cursor, options = self._cursor, self._options
        diameter = self._space.compute_diameter(cursor.low, cursor.high)  # r_h, or more on an unordered axis.
        margin = options.slack * max(self._variation_bound, options.lipschitz * diameter)
        if self._level >= self._round:
            if statistics.count and (self._current_best is None or statistics.mean > self._current_best.mean):
                half_width = options.compute_cell_half_width(
                    statistics, diameter, min(2**cursor.depth, self._trial_count)
                )
                self._current_best = SymmetricEstimate(cursor.get_center(), statistics.mean, half_width)
        elif not statistics.count or not self._previous_best or self._previous_best.mean - statistics.mean < margin:
            cursor.descend()
            self._descend_to_cube()
            return
        if cursor.advance():
            self._descend_to_cube()
        else:
            self._begin_next_round()

    def _descend_to_cube(self) -> None:
        """Descend until every axis has been bisected equally often."""
        while self._cursor.depth % self._space.dimension:
            self._cursor.descend()

    def _begin_next_round(self) -> None:
        """The loop of Algorithm 2."""
        if self._current_best is not None:
            self._previous_best, self._cleanup_statistics = self._current_best, RunningStatistics()
        self._current_best, self._cursor = None, Cursor(self._space)
        self._round = min(self._round + 1, format_limits.MAX_DEPTH_PER_AXIS)

    def best(self) -> Arm | None:
        if self._min_reward is None:
            return None
        best, cleanup = self._previous_best, self._cleanup_statistics
        if best is None:
            statistics = cleanup if cleanup.count else self._cube_statistics
            mean = statistics.mean if statistics.count else self._min_reward
            return Arm.from_half_width(Cursor(self._space).get_center(), mean, math.inf, 0)
        if not cleanup.count:
            return best.to_arm()
        # The `noise` option counts as one degree of freedom, so that equal rewards do not give a width of 0.
        half_width = cleanup.compute_half_width(self._options.noise**2, 1)
        return Arm.from_half_width(best.point, cleanup.mean, half_width, cleanup.count, best.failure_count)

    def save_state(self) -> bytes:
        return logli_paper_pb2.LogLiPaperState(
            trial_count=self._trial_count,
            round=self._round,
            cursor=self._cursor.encode(),
            proposed_count=self._proposed_count,
            cube_statistics=self._cube_statistics.encode(),
            previous_best=self._encode_cube(self._previous_best),
            current_best=self._encode_cube(self._current_best),
            cleanup_statistics=self._cleanup_statistics.encode(),
            min_reward=self._min_reward,
            unimputed_count=self._unimputed_count,
        ).SerializeToString()

    def load_state(self, state: bytes) -> None:
        message = logli_paper_pb2.LogLiPaperState.FromString(state)
        self._trial_count = checks.validate_int("trial_count", message.trial_count, 0, format_limits.MAX_TRIAL_COUNT)
        self._round = checks.validate_int("round", message.round, 1, format_limits.MAX_DEPTH_PER_AXIS)
        self._cursor = Cursor.decode(message.cursor, self._space)
        self._proposed_count = checks.validate_int("proposed_count", message.proposed_count, 0, self._trial_count)
        self._cube_statistics = RunningStatistics.decode(message.cube_statistics)
        self._unimputed_count = message.unimputed_count
        result_count = self._cube_statistics.count + self._unimputed_count
        checks.check_limit("the cube's result count", result_count, min(self._proposed_count, self._required_pulls - 1))
        self._previous_best = self._decode_cube(message.previous_best) if message.HasField("previous_best") else None
        self._current_best = self._decode_cube(message.current_best) if message.HasField("current_best") else None
        self._cleanup_statistics = RunningStatistics.decode(message.cleanup_statistics)
        if message.HasField("min_reward"):
            self._min_reward = checks.validate_float("min_reward", message.min_reward)

    def _encode_cube(self, cube: SymmetricEstimate | None) -> logli_paper_pb2.BestCube | None:
        if cube is None:
            return None
        center = self._space.pack_point(cube.point)
        return logli_paper_pb2.BestCube(
            center=center, mean=cube.mean, half_width=cube.half_width, failure_count=cube.failure_count
        )

    def _decode_cube(self, message: logli_paper_pb2.BestCube) -> SymmetricEstimate:
        return SymmetricEstimate.decode(
            self._space, message.center, message.mean, message.half_width, 0, message.failure_count
        )
