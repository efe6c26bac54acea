"""UCB1, from Auer, Cesa-Bianchi and Fischer: pull each arm once, then the highest mean + s sqrt(2 ln n / N).

Here n counts all pulls, and N those of the arm. The arms are the points of a grid, and are treated as independent.
An arm is stored only once it is pulled, so a grid with more arms than the budget takes no extra memory.
"""

import bisect
import math
from array import array
from dataclasses import dataclass

import numpy as np

from loglip_core import checks, limits, randomness
from loglip_core.algorithms.arm_table import ArmTable, check_row_limit, count_configurations
from loglip_core.algorithms.base import EXTERNAL_TAG, Algorithm, Arm, Proposal
from loglip_core.algorithms.lipschitz import LipschitzOptions
from loglip_core.space import Parameter, Point, Space
from loglip_core.v1 import arms_pb2

_PULL_TAG = 1
# The inverse golden ratio, as a fraction. A stride of this fraction of the grid spreads the first pass evenly.
_STRIDE_NUMERATOR, _STRIDE_DENOMINATOR = 618_033_988_749_895, 10**15


@dataclass(frozen=True, kw_only=True)
class Ucb1(LipschitzOptions):
    """UCB1 on a grid. A finite space is its own grid, unless it has more configurations than the budget."""

    name = "ucb1"

    points: int | None = None  # Grid points on each range. The default is (L^2 T / (s^2 ln T))^(1 / (d + 2)).

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.points is not None:
            checks.validate_int("points", self.points, 1, limits.CHOICES)

    def build_algorithm(self, space: Space, budget: int | None, seed: int) -> Algorithm:
        self.require_box(space)
        point_count = self._compute_points_per_axis(space, budget)
        grid = [_build_axis_grid(axis, point_count) for axis in space.axes]
        check_row_limit(self.name, space, budget, math.prod(float(len(axis_grid)) for axis_grid in grid))
        return _Ucb1Search(self, space, grid, seed)

    def _compute_points_per_axis(self, space: Space, budget: int | None) -> int:
        if self.points is not None:
            return int(self.points)
        is_enumerable = count_configurations(space) <= min(budget or math.inf, limits.CHOICES)
        if is_enumerable or not any(axis.ordered for axis in space.axes):
            return limits.CHOICES
        horizon, log_horizon = self.get_horizon(budget), self.compute_log_horizon(budget)
        effective_horizon = (self.lipschitz / self.noise) ** 2 * horizon / log_horizon
        return min(max(round(math.pow(effective_horizon, 1 / (space.dimension + 2))), 2), limits.CHOICES)


def _build_axis_grid(axis: Parameter, point_count: int) -> list[float]:
    """Return the sorted coordinates of the grid on `axis`. An unordered axis keeps all of its values."""
    if axis.size is not None and (axis.size <= point_count or not axis.ordered):
        coordinates = axis.get_bin_center(np.arange(axis.size))
    else:
        coordinates = axis.snap_coordinates((np.arange(point_count) + 0.5) / point_count)
    return list(np.unique(coordinates.astype(np.float32)).tolist())


def _is_on_grid(axis_grid: list[float], u: float) -> bool:
    return axis_grid[bisect.bisect_right(axis_grid, u) - 1] == u


class _Ucb1Search:
    def __init__(self, options: Ucb1, space: Space, grid: list[list[float]], seed: int) -> None:
        self._noise_std, self._grid = options.noise, grid
        self._arm_count = math.prod(map(len, grid))
        self._first_arm = self._arm_count * int(randomness.draw_uniform(seed, 0, 1)[0] * 2**32) >> 32
        self._stride = self._arm_count * _STRIDE_NUMERATOR // _STRIDE_DENOMINATOR
        while math.gcd(self._stride, self._arm_count) != 1:
            self._stride += 1
        self._table, self._first_pass_count, self._pull_count = ArmTable(space), 0, 0
        self._means, self._widths = array("d"), array("d")  # By row: the penalized mean, and 1 / sqrt(N).

    def ask(self, remaining_budget: int | None) -> Proposal:
        row = self._add_next_unpulled_arm()
        if row is None:
            scale = self._noise_std * math.sqrt(2 * math.log(self._pull_count or 1))
            row = int((np.frombuffer(self._means) + scale * np.frombuffer(self._widths)).argmax())
        self._table.pending_counts[row] += 1
        self._pull_count += 1
        self._update_row(row)
        return self._table.points[row], _PULL_TAG

    def _add_next_unpulled_arm(self) -> int | None:
        """Return the row of the next arm of the first pass, or None if that pass is finished."""
        while self._first_pass_count < self._arm_count and not self._table.is_full:
            arm_index, coordinates = (self._first_arm + self._first_pass_count * self._stride) % self._arm_count, []
            self._first_pass_count += 1
            for axis_grid in self._grid:
                arm_index, index = divmod(arm_index, len(axis_grid))
                coordinates.append(axis_grid[index])
            if tuple(coordinates) not in self._table.row_by_point:
                return self._add_arm(tuple(coordinates))
        return None

    def _add_arm(self, point: Point) -> int:
        self._means.append(0.0)
        self._widths.append(0.0)
        return self._table.add_row(point)

    def _update_row(self, row: int) -> None:
        self._means[row] = self._table.compute_penalized_mean(row)
        self._widths[row] = 1 / math.sqrt(self._table.count_pulls(row) or 1)

    def _update_all_rows(self) -> None:
        for row in range(len(self._table)):
            self._update_row(row)

    def tell(self, point: Point, tag: int, reward: float | None) -> None:
        row = self._table.row_by_point.get(point)
        if row is None and not self._table.is_full and all(map(_is_on_grid, self._grid, point)):
            row = self._add_arm(point)
        if self._table.record_result(row, point, reward, tag != EXTERNAL_TAG):
            self._update_all_rows()
        if row is not None:
            self._pull_count += tag == EXTERNAL_TAG
            self._update_row(row)

    def best(self) -> Arm | None:
        return self._table.recommend_arm(self._noise_std)

    def save_state(self) -> bytes:
        message = arms_pb2.Ucb1State(arms=self._table.encode(), first_pass_count=self._first_pass_count)
        return message.SerializeToString()

    def load_state(self, state: bytes) -> None:
        message = arms_pb2.Ucb1State.FromString(state)
        self._table.load_state(message.arms)
        row_count = len(self._table)
        self._first_pass_count = checks.validate_int("first_pass_count", message.first_pass_count, 0, row_count)
        self._pull_count = sum(map(self._table.count_pulls, range(row_count)))
        self._means, self._widths = array("d", [0.0]) * row_count, array("d", [0.0]) * row_count
        self._update_all_rows()
