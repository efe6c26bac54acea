"""The zooming algorithm, from Kleinberg, Slivkins and Upfal, "Multi-Armed Bandits in Metric Spaces".

An active arm with n pulls has the confidence radius r = s sqrt(2 ln T / (n + 1)), and covers the ball of radius r / L.
Each trial activates and pulls an uncovered point if there is one, and otherwise pulls the highest index, mean + 2 r.

The paper assumes an oracle that finds an uncovered point. In the maximum norm a ball is a box, and only a box that has
just shrunk can uncover anything. That box is pushed on a stack, and balls are subtracted from it until it is empty or
a part of it intersects no ball.
"""

import math
from array import array
from dataclasses import dataclass

import numpy as np

from loglip_core import checks
from loglip_core.algorithms.arm_table import ArmTable, check_row_limit, count_configurations
from loglip_core.algorithms.base import EXTERNAL_TAG, Algorithm, Arm, Proposal
from loglip_core.algorithms.lipschitz import LipschitzOptions
from loglip_core.space import RESOLUTION, Point, Space
from loglip_core.v1 import arms_pb2

Box = list[float]  # 2d numbers: the lower corner, then the upper corner.

_PULL_TAG = 1

# A ball shrinks in steps: n + 1 is rounded up to this many significant bits. With 3, a ball is at most 11% too small,
# and the cover is checked 4 times for each doubling of n instead of at every pull.
_SIGNIFICANT_BITS = 3
# In high dimensions, proving that a box is covered can take exponential time. The search pauses until the next trial
# after _MAX_BOXES_PER_TRIAL boxes, and the stack drops its oldest boxes beyond _MAX_STACK_SIZE. Larger values are
# slower and miss fewer uncovered points.
_MAX_BOXES_PER_TRIAL = 256
_MAX_STACK_SIZE = 1024


@dataclass(frozen=True, kw_only=True)
class Zooming(LipschitzOptions):
    """The zooming algorithm. It stores every arm that it has activated."""

    name = "zooming"

    def build_algorithm(self, space: Space, budget: int | None, seed: int) -> Algorithm:
        self.require_box(space)
        horizon = self.get_horizon(budget)
        confidence_scale = self.noise * math.sqrt(2 * self.compute_log_horizon(budget))

        def bound_arm_count(n: int) -> float:
            """At most T / n arms have n pulls. The others form a packing by balls of the radius at n pulls."""
            per_axis = 1 + self.lipschitz * math.sqrt(n) / confidence_scale
            return horizon // n + math.prod(per_axis if axis.ordered else float(axis.size or 1) for axis in space.axes)

        max_arms = min(bound_arm_count(2**power) for power in range(1, horizon.bit_length() + 1))
        check_row_limit(self.name, space, budget, min(max_arms, count_configurations(space)))
        return _ZoomingSearch(self, space, confidence_scale)


def _round_up_count(n: int) -> int:
    dropped_bits = max(n.bit_length() - _SIGNIFICANT_BITS, 0)
    return -(-n >> dropped_bits) << dropped_bits


class _ZoomingSearch:
    def __init__(self, options: Zooming, space: Space, confidence_scale: float) -> None:
        self._options, self._space, self._confidence_scale = options, space, confidence_scale
        self._table = ArmTable(space)
        self._indices = array("d")  # By row: mean + 2 r.
        self._balls = [array("d") for _ in range(2 * space.dimension)]  # Shape (2d, rows): each row's Box.
        self._unchecked_boxes: list[Box] = [[0.0] * space.dimension + [1.0] * space.dimension]

    def ask(self, remaining_budget: int | None) -> Proposal:
        if self._table.is_full:
            self._unchecked_boxes.clear()
        point = self._find_uncovered_point() if self._unchecked_boxes else None
        row = int(np.frombuffer(self._indices).argmax()) if point is None else self._activate_arm(point)
        self._table.pending_counts[row] += 1
        self._update_after_pull(row)
        return self._table.points[row], _PULL_TAG

    def _activate_arm(self, point: Point) -> int:
        row = self._table.add_row(point)
        self._append_columns(row)
        return row

    def _append_columns(self, row: int) -> None:
        self._indices.append(self._compute_index(row))
        for column, bound in zip(self._balls, self._compute_ball(row), strict=True):
            column.append(bound)

    def _compute_index(self, row: int) -> float:
        table = self._table
        return table.compute_penalized_mean(row) + 2 * self._confidence_scale / math.sqrt(table.count_pulls(row) + 1)

    def _compute_ball(self, row: int) -> Box:
        n = self._table.count_pulls(row) or 1  # An arm is pulled as soon as it is activated.
        radius = max(self._confidence_scale / math.sqrt(_round_up_count(n + 1)) / self._options.lipschitz, RESOLUTION)
        point = self._table.points[row]
        sides = [axis.compute_ball(u, radius) for axis, u in zip(self._space.axes, point, strict=True)]
        return [low for low, _ in sides] + [high for _, high in sides]

    def _update_after_pull(self, row: int) -> None:
        self._indices[row] = self._compute_index(row)
        n = self._table.count_pulls(row)
        if _round_up_count(n) == n:
            old_ball, new_ball = [column[row] for column in self._balls], self._compute_ball(row)
            for column, bound in zip(self._balls, new_ball, strict=True):
                column[row] = bound
            self._push_difference(old_ball, new_ball)

    def _push_difference(self, box: Box, ball: Box) -> None:
        """Push the parts of `box` that are outside `ball` on the stack. The two must intersect. Modifies `box`."""
        d = self._space.dimension
        for low in range(d):
            high = low + d
            if box[low] < ball[low]:
                self._unchecked_boxes.append([*box[:high], ball[low], *box[high + 1 :]])
                box[low] = ball[low]
            if box[high] > ball[high]:
                self._unchecked_boxes.append([*box[:low], ball[high], *box[low + 1 :]])
                box[high] = ball[high]
        del self._unchecked_boxes[:-_MAX_STACK_SIZE]

    def _find_uncovered_point(self) -> Point | None:
        d, balls = self._space.dimension, np.array(self._balls)
        for _ in range(_MAX_BOXES_PER_TRIAL):
            if not self._unchecked_boxes:
                break
            box = self._unchecked_boxes[-1]
            bounds = np.array(box)[:, None]  # (2d, 1)
            overlaps = np.minimum(balls[d:], bounds[d:]) - np.maximum(balls[:d], bounds[:d])  # (d, rows)
            intersecting_rows = np.flatnonzero(overlaps.min(axis=0) > 0)
            if len(intersecting_rows):
                row = intersecting_rows[np.log(overlaps[:, intersecting_rows]).sum(axis=0).argmax()]
                self._push_difference(self._unchecked_boxes.pop(), balls[:, row].tolist())
                continue
            center = self._space.snap_point([(box[i] + box[d + i]) / 2 for i in range(d)])
            if center not in self._table.row_by_point:
                return center
            self._unchecked_boxes.pop()  # The box is too thin to contain a new point.
        return None

    def tell(self, point: Point, tag: int, reward: float | None) -> None:
        row = self._table.row_by_point.get(point)
        if row is None and not self._table.is_full and not self._is_covered(point):
            row = self._activate_arm(point)
        if self._table.record_result(row, point, reward, tag != EXTERNAL_TAG):
            self._indices = array("d", map(self._compute_index, range(len(self._table))))
        if row is not None and tag == EXTERNAL_TAG:
            self._update_after_pull(row)
        elif row is not None:
            self._indices[row] = self._compute_index(row)

    def _is_covered(self, point: Point) -> bool:
        d, balls, coordinates = len(point), np.array(self._balls), np.array(point)[:, None]
        return bool(((balls[:d] <= coordinates) & (coordinates <= balls[d:])).all(axis=0).any())

    def best(self) -> Arm | None:
        return self._table.recommend_arm(self._options.noise)

    def save_state(self) -> bytes:
        bounds = [bound for box in self._unchecked_boxes for bound in box]
        return arms_pb2.ZoomingState(arms=self._table.encode(), unchecked_boxes=bounds).SerializeToString()

    def load_state(self, state: bytes) -> None:
        message = arms_pb2.ZoomingState.FromString(state)
        self._table.load_state(message.arms)
        for row in range(len(self._table)):
            self._append_columns(row)
        bounds, box_size = list(message.unchecked_boxes), 2 * self._space.dimension
        is_valid = len(bounds) % box_size == 0 and all(0 <= bound <= 1 for bound in bounds)
        checks.require(is_valid, f"each of unchecked_boxes must have {box_size} numbers from 0 to 1")
        checks.require(bounds or self._table.points, "there must be an arm or an unchecked box")
        self._unchecked_boxes = [bounds[start : start + box_size] for start in range(0, len(bounds), box_size)]
