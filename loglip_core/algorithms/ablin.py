"""A-BLiN, from Feng, Huang and Wang, "Lipschitz Bandits with Batched Feedback".

Batch m pulls every active cube of edge r_m equally often, eliminates the cubes whose mean is too far below the batch's
best, and splits the rest. No result is needed before a batch ends. If the next batch does not fit in the budget, the
cleanup phase pulls the active cubes in turn. On an unordered axis, a cube's side is a group of diameter at most r_m.
"""

import itertools
import math
from dataclasses import dataclass, replace

from loglip_core import checks, limits, randomness
from loglip_core.algorithms.arm_table import (
    ArmTable,
    check_row_limit,
    compute_max_rows,
    decode_estimate,
    encode_estimate,
)
from loglip_core.algorithms.base import Algorithm, Arm, Proposal
from loglip_core.algorithms.lipschitz import LipschitzOptions, SymmetricEstimate
from loglip_core.serialization import format_limits
from loglip_core.space import RESOLUTION, Interval, Point, Space
from loglip_core.v1 import arms_pb2

Cube = tuple[Interval, ...]

_CLEANUP_TAG, _FIRST_CUBE_TAG = 1, 2  # A pull in a batch has the tag _FIRST_CUBE_TAG + its cube's row.
_MAX_LEVEL = round(-math.log2(RESOLUTION))  # A cube at level k has the edge 2^-k.
_SERIES_TOLERANCE = 1e-6  # The series that defines the levels is truncated at the first term below this.


@dataclass(frozen=True, kw_only=True)
class ABLiN(LipschitzOptions):
    """A-BLiN, with the constants of its proof as defaults. It stores the active cubes of one batch."""

    name = "ablin"

    zooming_dimension: float = 0.0  # d_z, which determines the edges.
    pulls: float = 16.0  # A cube of edge r gets pulls * s^2 ln T / (L r)^2 trials.
    slack: float = 4.0  # A cube is eliminated if its mean is more than slack * L r below the batch's best.
    edges: tuple[float, ...] | None = None  # Explicit edges r_1, r_2, ...: decreasing powers of 1/2.

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.validate_float("zooming_dimension", self.zooming_dimension, 0, limits.PARAMETERS)
        self._check_positive_fields("pulls", "slack")
        if (edges := self.edges) is not None:
            powers = [2.0**-level for level in range(1, _MAX_LEVEL + 1)]
            is_valid = isinstance(edges, tuple | list) and edges and list(edges) == [r for r in powers if r in edges]
            rule = f"edges must be a list of decreasing powers of 1/2, from 0.5 to at least 2**-{_MAX_LEVEL}"
            checks.require(is_valid, f"{rule}, got {checks.abbreviate(edges)}")

    def build_algorithm(self, space: Space, budget: int | None, seed: int) -> Algorithm:
        self.require_box(space)
        horizon = self.get_horizon(budget)
        for level in self.compute_levels(space.dimension, horizon):
            cube_count = math.prod(float(axis.size or 2**level) for axis in space.axes)
            check_row_limit(self.name, space, budget, min(cube_count, horizon // self.compute_pulls(level, horizon)))
        return _ABLiNSearch(self, space, horizon, seed)

    def compute_pulls(self, level: int, horizon: int) -> int:
        """Return the number of pulls of one cube at `level`."""
        pulls = self.pulls * self.compute_log_horizon(horizon) * (self.noise * 2**level / self.lipschitz) ** 2
        return math.ceil(min(pulls, format_limits.MAX_RESULT_COUNT))

    def compute_levels(self, d: int, horizon: int) -> list[int]:
        """Return -log2 of each batch's edge: the partial sums of a geometric series, each rounded down and up."""
        if self.edges is not None:
            return [round(-math.log2(edge)) for edge in self.edges]
        d_z = self.zooming_dimension
        checks.require(d_z <= d, f"zooming_dimension must be at most the space's {d}, got {d_z!r}")
        effective_horizon = (self.lipschitz / self.noise) ** 2 * horizon / self.compute_log_horizon(horizon)
        term, total, levels = (d_z + 1) * math.log2(effective_horizon) / ((d + 2) * (d_z + 2)), 0.0, set()
        while term > _SERIES_TOLERANCE:
            total += term
            levels |= {min(math.floor(total), _MAX_LEVEL), min(math.ceil(total), _MAX_LEVEL)}
            term *= (d + 1 - d_z) / (d + 2)
        return sorted(levels - {0})


class _ABLiNSearch:
    def __init__(self, options: ABLiN, space: Space, horizon: int, seed: int) -> None:
        self._options, self._space, self._seed = options, space, seed
        self._levels = options.compute_levels(space.dimension, horizon)
        self._pulls_by_level = [options.compute_pulls(level, horizon) for level in range(_MAX_LEVEL + 1)]
        self._table, self._level, self._trial_count = ArmTable(space), 0, 0
        self._proposed_count: int | None = None  # In this batch. None between batches.
        self._best_cube: SymmetricEstimate | None = None
        self._set_active_cubes([((0.0, 1.0),) * space.dimension])

    def _set_active_cubes(self, cubes: list[Cube]) -> None:
        self._cubes, self._result_count = cubes, 0
        self._next_batch_size: float | None = None  # None until it has been computed.
        self._table.clear_rows()
        for cube in cubes:
            self._table.add_row(self._space.snap_point([(low + high) / 2 for low, high in cube]))

    @property
    def _batch_size(self) -> int:
        return len(self._cubes) * self._pulls_by_level[self._level]

    def ask(self, remaining_budget: int | None) -> Proposal | None:
        if self._proposed_count is None:
            self._begin_batch(remaining_budget or 0)
        if self._proposed_count is None:
            row, tag = self._trial_count % len(self._cubes), _CLEANUP_TAG
        elif self._proposed_count < self._batch_size:
            row = self._proposed_count % len(self._cubes)
            tag, self._proposed_count = _FIRST_CUBE_TAG + row, self._proposed_count + 1
        else:
            return None
        self._trial_count += 1
        fractions = randomness.draw_uniform(self._seed, self._trial_count, self._space.dimension)
        sides = zip(self._cubes[row], fractions, strict=True)
        return self._space.snap_point([low + fraction * (high - low) for (low, high), fraction in sides]), tag

    def _begin_batch(self, remaining_budget: int) -> None:
        """Split the active cubes to the next level, if that batch fits in `remaining_budget` and in the table."""
        if self._next_batch_size is not None and self._next_batch_size > remaining_budget:
            return
        self._next_batch_size = math.inf
        level = min((each for each in self._levels if each > self._level), default=None)
        if level is None:
            return
        max_rows, cube_count, partitions = compute_max_rows(self._space), 0, []
        for cube in self._cubes:
            intervals_by_axis, child_count = [], 1
            for axis, side in zip(self._space.axes, cube, strict=True):
                intervals = axis.partition_interval(*side, 2.0**-level)
                intervals_by_axis.append(list(itertools.islice(intervals, max_rows // child_count + 1)))
                child_count *= len(intervals_by_axis[-1])
                if cube_count + child_count > max_rows:
                    return
            partitions.append(intervals_by_axis)
            cube_count += child_count
        self._next_batch_size = cube_count * self._pulls_by_level[level]
        if self._next_batch_size <= remaining_budget:
            self._level, self._proposed_count = level, 0
            self._set_active_cubes([cube for partition in partitions for cube in itertools.product(*partition)])

    def tell(self, point: Point, tag: int, reward: float | None) -> None:
        is_in_batch = self._proposed_count is not None and 0 <= tag - _FIRST_CUBE_TAG < len(self._cubes)
        self._table.record_result(tag - _FIRST_CUBE_TAG if is_in_batch else None, point, reward, was_pending=False)
        self._result_count += is_in_batch
        if reward is None and (best := self._best_cube) and point == best.point:
            self._best_cube = replace(best, failure_count=best.failure_count + 1)
        if is_in_batch and self._result_count >= self._batch_size:
            self._end_batch()

    def _end_batch(self) -> None:
        table, options = self._table, self._options
        means = [table.compute_penalized_mean(row) for row in range(len(table))]
        best_row = max(range(len(table)), key=lambda row: (means[row], table.statistics[row].count))
        if (statistics := table.statistics[best_row]).count:
            diameter = self._space.compute_diameter(*zip(*self._cubes[best_row], strict=True))
            half_width = options.compute_cell_half_width(statistics, diameter, len(table))
            # The center was pulled only if it is the cube's only point.
            counts = (0, 0) if diameter else (statistics.count, table.failure_counts[best_row])
            self._best_cube = SymmetricEstimate(table.points[best_row], statistics.mean, half_width, *counts)
        threshold = means[best_row] - options.slack * options.lipschitz * 2.0**-self._level
        self._proposed_count = None
        self._set_active_cubes([cube for cube, mean in zip(self._cubes, means, strict=True) if mean >= threshold])

    def best(self) -> Arm | None:
        return self._best_cube.to_arm() if self._best_cube else self._table.get_best_observation()

    def save_state(self) -> bytes:
        return arms_pb2.ABLiNState(
            cubes=self._table.encode(),
            level=self._level,
            trial_count=self._trial_count,
            proposed_count=self._proposed_count,
            best_cube=encode_estimate(self._best_cube, self._space),
        ).SerializeToString()

    def load_state(self, state: bytes) -> None:
        message = arms_pb2.ABLiNState.FromString(state)
        self._table.load_state(message.cubes)
        checks.require(self._table.points, "there must be at least one active cube")
        self._proposed_count = message.proposed_count if message.HasField("proposed_count") else None
        self._level = checks.validate_int("level", message.level, int(self._proposed_count is not None), _MAX_LEVEL)
        self._trial_count = checks.validate_int("trial_count", message.trial_count, 0, format_limits.MAX_TRIAL_COUNT)
        self._best_cube = decode_estimate(message.best_cube, self._space)
        axes, edge = self._space.axes, 2.0**-self._level
        self._cubes = [
            tuple(axis.find_enclosing_interval(u, edge) for axis, u in zip(axes, center, strict=True))
            for center in self._table.points
        ]
        self._result_count = sum(map(self._table.count_pulls, range(len(self._cubes))))
        if self._proposed_count is not None:
            max_count = min(self._proposed_count, self._batch_size - 1)
            checks.check_limit("the result count of the open batch", self._result_count, max_count)
