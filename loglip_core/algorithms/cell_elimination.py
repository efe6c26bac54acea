"""Log-Li's depth-first cell elimination, with measured quantities in place of the constants of its proof.

As in the paper, each round traverses the partition to a greater depth, stores nothing about finished cells, and
eliminates a cell whose mean is more than a margin below a comparison reward. Unlike in the paper:

- a level bisects one axis, and the child that contains the incumbent is visited first;
- the margin follows the reward scale and the number of pulls follows the noise, as the owning algorithm measures them;
- a cell stops being pulled once it is eliminated, and gets extra pulls while it may be better than the incumbent;
- the coarsest levels are never eliminated and their number grows with time, which corrects too small a margin;
- with parallel trials, a new cursor takes over the largest unvisited subtree of a busy one.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from loglip_core import checks, randomness
from loglip_core.algorithms.base import Proposal
from loglip_core.algorithms.cursor import Cursor
from loglip_core.running_statistics import RunningStatistics
from loglip_core.serialization import format_limits
from loglip_core.serialization.format_limits import FIRST_CELL_TAG
from loglip_core.space import Point, Space
from loglip_core.v1 import cell_elimination_pb2

_MAX_CURSORS = 24  # More cursors fill a larger batch and make `ask` slower.
_MAX_DEPTH_PER_AXIS = 24  # A float32 coordinate has 24 significant bits.
_FAILURES_TO_ELIMINATE = 2  # A cell is eliminated at this many failures times (1 + its reward count).
_BOUND_PROBABILITY = 0.25  # Of sampling the bound itself, in an anchored cell that touches a bound of an axis.
_MIN_INITIAL_PULLS = 16  # Before its first result, a cell may have this many pulls pending, or a quarter of its total.
_CANDIDATE_COUNT = 16  # Samples of a cell to choose from, away from known points. More would favor the corners.
_OVERDUE_FRACTION = 0.1  # A pull that has been pending for this fraction of the study's trials may be lost.


@dataclass(frozen=True)
class EliminationConfig:
    """The tuning constants that the owning algorithm chooses."""

    margin: float  # The root cell's variation bound, in reward scales. Smaller eliminates more, good cells included.
    z_score: float  # The width of a cell's confidence bound, in standard errors.
    pull_factor: float  # A cell requires pull_factor * (noise_std / its variation bound)^2 pulls.
    jitter: float  # The fraction of each side, around the center, in which a cell's point is sampled.
    min_depth_factor: float  # Cells down to depth min_depth_factor * log2(pull_count) are split without pulls.
    depth_increment: int  # Levels added in each round.
    max_round_growth: float  # A round stops descending once it has multiplied pull_count by this.
    max_pull_multiplier: int = 4  # Multiplies the required pulls of a cell that may be better than the incumbent.
    # Whether a cell's point keeps each coordinate of the incumbent that lies in the cell, and cells next to the
    # incumbent are split without pulls. The traversal then also acts as a coordinate search.
    is_anchored: bool = False
    max_level_cost: float = math.inf  # No level is added whose required pulls * d exceed this fraction of pull_count.
    min_pull_fraction: float = 0.0  # pull_count is raised to this fraction of all trials, which it lags in batches.


@dataclass(slots=True)
class EliminationContext:
    """The owning algorithm's current estimates, in units of reward."""

    best_lower_bound: float  # The comparison reward.
    noise_std: float
    reward_scale: float  # The gap between the best configuration and a typical one.
    incumbent_point: Point
    known_points: Collection[Point] = ()  # If not empty, cells are sampled away from these points.


@dataclass(slots=True)
class ActiveCell:
    """A cell that is being pulled, always at `point`."""

    cursor: Cursor
    tag: int
    point: Point
    variation_bound: float  # How much the cell's best reward may exceed that of `point`, in reward scales.
    required_pulls: int
    pending_count: int = 0
    last_pull_index: int = 0  # The trial index of the latest pull.
    statistics: RunningStatistics = field(default_factory=RunningStatistics)
    failure_count: int = 0


@dataclass(frozen=True, slots=True)
class CellResult:
    """The results at the point of a finished cell."""

    point: Point
    statistics: RunningStatistics
    failure_count: int
    is_top_level: bool  # Whether the cell is on the first pulled level, which covers the space evenly.


class CellElimination:
    def __init__(self, space: Space, config: EliminationConfig, seed: int) -> None:
        self._space, self._config, self._seed = space, config, seed
        self._unordered_axes = [i for i, axis in enumerate(space.axes) if not axis.ordered]
        self._max_depth = _MAX_DEPTH_PER_AXIS * space.dimension
        self.pull_count = self._round_start = self._round_depth = 0
        self._anchor: Point | None = None  # The incumbent at the start of the round.
        self._last_tag = FIRST_CELL_TAG
        self._busy_since: int | None = None  # The smallest last_pull_index, while no cell can use another pull.
        self.active_cells: dict[int, ActiveCell] = {}  # By tag. Empty between rounds.

    def ask(self, trial_index: int, context: EliminationContext) -> Proposal | None:
        """Return a pull, or None if no cell can use one. `trial_index` counts all trials of the study."""
        if not self.active_cells:
            self.pull_count = max(self.pull_count, int(self._config.min_pull_fraction * trial_index))
            self._begin_round(context)
        if self.is_busy(trial_index):
            return None
        cell = self._find_idle_cell() or self._fork_cursor(context) or self._find_underfilled_cell(trial_index)
        if cell is None:
            return None
        self.pull_count += 1
        cell.pending_count += 1
        cell.last_pull_index = trial_index
        return cell.point, cell.tag

    def is_busy(self, trial_index: int) -> bool:
        """Return True only if `ask` would return None. It takes constant time, which matters in large batches."""
        return self._busy_since is not None and self._busy_since >= _compute_overdue_index(trial_index)

    def _find_idle_cell(self) -> ActiveCell | None:
        for cell in self.active_cells.values():
            if not cell.pending_count:
                return cell
        return None

    def _fork_cursor(self, context: EliminationContext) -> ActiveCell | None:
        if len(self.active_cells) < _MAX_CURSORS:
            for cell in self.active_cells.values():
                while (cursor := cell.cursor.fork()) is not None:
                    if new_cell := self._activate_cell(cursor, context):
                        return new_cell
        return None

    def _find_underfilled_cell(self, trial_index: int) -> ActiveCell | None:
        """Return a cell that can use more pulls than it has pending, or whose pending pulls are overdue."""
        overdue_index = _compute_overdue_index(trial_index)
        for cell in self.active_cells.values():
            count, required = cell.statistics.count, cell.required_pulls
            if count:
                max_pending = max(required - count, count // 2)
            else:
                max_pending = min(required, max(_MIN_INITIAL_PULLS, required // 4))
            if cell.pending_count < max_pending or cell.last_pull_index < overdue_index:
                return cell
        if self.active_cells:
            self._busy_since = min(cell.last_pull_index for cell in self.active_cells.values())
        return None

    def tell(
        self, tag: int, reward: float | None, context: EliminationContext, min_reward_count: int = 1
    ) -> CellResult | None:
        """Record a result for the cell with `tag`. Return the cell's results if that finishes it.

        A cell with fewer than `min_reward_count` rewards is finished only by failures.
        """
        cell = self.active_cells.get(tag)
        if cell is None:
            return None
        cell.pending_count -= cell.pending_count > 0
        self._busy_since = None
        statistics, config = cell.statistics, self._config
        if reward is None:
            cell.failure_count += 1
            if cell.failure_count < _FAILURES_TO_ELIMINATE * (1 + statistics.count):
                return None
            is_eliminated = True
        else:
            statistics.add(reward)
            mean, half_width = statistics.mean, config.z_score * context.noise_std / math.sqrt(statistics.count)
            is_eliminated = mean + half_width + cell.variation_bound * context.reward_scale < context.best_lower_bound
            multiplier = config.max_pull_multiplier if mean - half_width < context.best_lower_bound < mean else 1
            if statistics.count < (min_reward_count if is_eliminated else cell.required_pulls * multiplier):
                return None
        return self.finish_cell(tag, is_eliminated, context)

    def finish_cell(self, tag: int, is_eliminated: bool, context: EliminationContext) -> CellResult:
        """Stop pulling the cell with `tag`, move its cursor on, and return its results."""
        cell, self._busy_since = self.active_cells.pop(tag), None
        cursor, statistics, config = cell.cursor, cell.statistics, self._config
        result = CellResult(cell.point, statistics, cell.failure_count, cursor.depth <= self._min_pulled_depth)
        is_round_too_long = self.pull_count > config.max_round_growth * self._round_start + 20
        if (not is_eliminated and not is_round_too_long and self._descend_cursor(cursor)) or cursor.advance():
            self._activate_cell(cursor, context)
        return result

    def _begin_round(self, context: EliminationContext) -> None:
        self._round_start, self._anchor = self.pull_count, context.incumbent_point
        depth = max(self._round_depth + self._config.depth_increment, self.pull_count.bit_length() - 1)
        max_pulls = max(self._config.max_level_cost * (1 + self.pull_count) / self._space.dimension, 1)
        while depth > 1 and self._compute_required_pulls(self._compute_level_bound(depth), context) > max_pulls:
            depth -= 1
        self._round_depth = min(max(depth, self._min_pulled_depth), self._max_depth)
        self._activate_cell(Cursor(self._space, self._anchor), context)

    @property
    def _min_pulled_depth(self) -> int:
        """Shallower cells are never eliminated, so they are split without pulls."""
        return 1 + int(self._config.min_depth_factor * math.log2(1 + self._round_start))

    def _descend_cursor(self, cursor: Cursor) -> bool:
        """Move `cursor` to its first smaller descendant. Return False if there is none within the round's depth."""
        return any(cursor.descend() for _ in range(min(self._round_depth - cursor.depth, self._space.dimension)))

    def _activate_cell(self, cursor: Cursor, context: EliminationContext) -> ActiveCell | None:
        """Activate the first cell, from `cursor` on, that needs pulls. Return None if the cursor runs out."""
        # A cell within `adjacent_distance` of the incumbent has points that are about as good, so it is not eliminated.
        min_depth, adjacent_distance = self._min_pulled_depth, 1 / max(2, self._space.dimension)
        incumbent_point = context.incumbent_point
        while True:
            distance = cursor.compute_distance(incumbent_point) if self._config.is_anchored else math.inf
            if (distance < adjacent_distance or cursor.depth < min_depth) and self._descend_cursor(cursor):
                continue
            point = self._sample_cell(cursor, context) if distance else self._project_to_bounds(cursor, incumbent_point)
            if distance or point != incumbent_point:
                break
            if not cursor.advance():
                return None
        bound = self._compute_variation_bound(cursor)
        # A singleton cell has a bound of 0, and is measured as precisely as the round's deepest cells.
        pulls = self._compute_required_pulls(bound or self._compute_level_bound(self._round_depth), context)
        required_pulls = max(math.ceil(min(pulls, 1 + self.pull_count / 4)), 1)
        self._last_tag += 1
        cell = self.active_cells[self._last_tag] = ActiveCell(cursor, self._last_tag, point, bound, required_pulls)
        return cell

    def _compute_required_pulls(self, variation_bound: float, context: EliminationContext) -> float:
        """Return the number of pulls that reduces a cell's standard error to about its variation bound."""
        if margin := variation_bound * context.reward_scale:
            return self._config.pull_factor * min(context.noise_std / margin, 1e8) ** 2
        return math.inf if context.noise_std else 0.0

    def _sample_cell(self, cursor: Cursor, context: EliminationContext) -> Point:
        if context.known_points:
            return self._sample_maximin_point(cursor, context.known_points)
        is_anchored, coordinates = self._config.is_anchored, []
        draws = randomness.draw_uniform(self._seed, self._last_tag, self._space.dimension)
        anchor = self._space.fill_inactive_axes(context.incumbent_point, draws)
        for low, high, u, draw in zip(cursor.low, cursor.high, anchor, draws, strict=True):
            is_bound_drawn = (low == 0 and draw < _BOUND_PROBABILITY) or (high == 1 and draw > 1 - _BOUND_PROBABILITY)
            if is_anchored and (low <= u < high or u == high == 1):
                coordinates.append(u)
            elif is_anchored and is_bound_drawn:
                coordinates.append(float(round(draw)))
            else:
                coordinates.append(low + (0.5 + self._config.jitter * (draw - 0.5)) * (high - low))
        return self._space.snap_point(coordinates)

    def _sample_maximin_point(self, cursor: Cursor, known_points: Collection[Point]) -> Point:
        """Return the one of _CANDIDATE_COUNT random points of the cell that is farthest from `known_points`."""
        rng = randomness.create_generator(self._seed, 2**62 + self._last_tag)
        fractions = 0.5 + self._config.jitter * (rng.random((_CANDIDATE_COUNT, self._space.dimension)) - 0.5)
        candidates = cursor.low + fractions * np.subtract(cursor.high, cursor.low)  # (candidates, d)
        if self._space.constraints or self._space.has_conditions:
            candidates = self._space.snap_points(candidates)
        squared_distances = np.square(candidates[:, None] - np.array(list(known_points))).sum(2)  # (candidates, known)
        return self._space.snap_point(candidates[squared_distances.min(1).argmax()].tolist())

    def _project_to_bounds(self, cursor: Cursor, point: Point) -> Point:
        """Return `point`, moved to the bound of each axis on which the cell touches exactly one bound."""
        sides = zip(cursor.low, cursor.high, point, strict=True)
        return self._space.snap_point([u if (low == 0) == (high == 1) else float(high == 1) for low, high, u in sides])

    def compute_elimination_threshold(self, context: EliminationContext) -> float:
        """Return the reward below which a cell of the round's deepest level is eliminated."""
        if not self._round_depth:
            return -math.inf
        return context.best_lower_bound - self._compute_level_bound(self._round_depth) * context.reward_scale

    def _compute_level_bound(self, depth: int) -> float:
        """Return the variation bound of a cell at `depth` whose axes are all ordered."""
        return self._config.margin * math.exp2(-depth / self._space.dimension)

    def _compute_variation_bound(self, cursor: Cursor) -> float:
        if cursor.is_singleton:
            return 0.0
        bound = self._compute_level_bound(cursor.depth)
        for i in self._unordered_axes:  # Bisecting an unordered axis need not reduce its diameter.
            diameter = self._space.axes[i].compute_diameter(cursor.low[i], cursor.high[i])
            bound = max(bound, self._config.margin * diameter / 2)
        return bound

    def encode(self) -> cell_elimination_pb2.CellElimination:
        cells = [
            cell_elimination_pb2.ActiveCell(
                cursor=cell.cursor.encode(),
                tag=0 if cell.tag == self._last_tag else cell.tag,
                point=self._space.pack_point(cell.point),
                required_pulls=cell.required_pulls,
                pending_count=cell.pending_count,
                last_pull_index=cell.last_pull_index if cell.pending_count else 0,
                statistics=cell.statistics.encode(),
                failure_count=cell.failure_count,
            )
            for cell in self.active_cells.values()
        ]
        return cell_elimination_pb2.CellElimination(
            pull_count=self.pull_count,
            round_start=self._round_start,
            round_depth=self._round_depth,
            anchor=b"" if self._anchor is None else self._space.pack_point(self._anchor),
            last_tag=self._last_tag,
            active_cells=cells,
        )

    def load_state(self, message: cell_elimination_pb2.CellElimination) -> None:
        space, max_count = self._space, format_limits.MAX_TRIAL_COUNT
        self.pull_count = checks.validate_int("pull_count", message.pull_count, 0, max_count)
        self._round_start = checks.validate_int("round_start", message.round_start, 0, self.pull_count)
        self._round_depth = min(message.round_depth, self._max_depth)
        self._last_tag = checks.validate_int("last_tag", message.last_tag, FIRST_CELL_TAG, 2 * max_count)
        self._anchor = space.unpack_point(message.anchor) if message.anchor else None
        checks.check_limit("the number of active cells", len(message.active_cells), format_limits.MAX_ACTIVE_CELLS)
        for cell in message.active_cells:
            cursor = Cursor.decode(cell.cursor, space, self._anchor)
            tag = checks.validate_int("a cell's tag", cell.tag or self._last_tag, FIRST_CELL_TAG, self._last_tag)
            counts = cell.required_pulls, cell.pending_count, cell.last_pull_index
            checks.check_limit("a cell's pull count", max(*counts, cell.failure_count), max_count)
            point, statistics = space.unpack_point(cell.point), RunningStatistics.decode(cell.statistics)
            bound = self._compute_variation_bound(cursor)
            self.active_cells[tag] = ActiveCell(cursor, tag, point, bound, *counts, statistics, cell.failure_count)


def _compute_overdue_index(trial_index: int) -> float:
    """Return the trial index before which a pull that is still pending may be lost."""
    return trial_index * (1 - _OVERDUE_FRACTION) - _MAX_CURSORS
