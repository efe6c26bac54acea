"""Hierarchical optimistic optimization: truncated HOO, from Bubeck, Munos, Stoltz and Szepesvari, "X-Armed Bandits".

Each pull adds a node to a binary tree of cells, at the end of the path that follows the larger B. For a node at depth
h whose subtree has N pulls:

    U = mean + s sqrt(2 ln T / N) + nu rho^h        B = min(U, the larger B of the two children)

With the horizon T in place of the current time, a pull changes only the nodes on its path. Axes are bisected in turn,
so nu = 2 L and rho = 2^(-1/d). Bisecting an unordered axis need not reduce its diameter, so nu rho^h is raised to L
times the cell's diameter where that is larger. A node is not split once this term is below s / sqrt(T).
"""

import math
from dataclasses import dataclass, replace

from loglip_core import checks
from loglip_core.algorithms.arm_table import ArmTable, check_row_limit, count_configurations
from loglip_core.algorithms.base import EXTERNAL_TAG, Algorithm, Arm, Proposal
from loglip_core.algorithms.lipschitz import LipschitzOptions, compute_bonferroni_z
from loglip_core.space import Point, Space
from loglip_core.v1 import arms_pb2


@dataclass(frozen=True, kw_only=True)
class Hoo(LipschitzOptions):
    """Truncated HOO. It stores a node for each trial, down to its maximum depth."""

    name = "hoo"

    def build_algorithm(self, space: Space, budget: int | None, seed: int) -> Algorithm:
        self.require_box(space)
        horizon = self.get_horizon(budget)
        max_depth = math.ceil(space.dimension * math.log2(2 * self.lipschitz * math.sqrt(horizon) / self.noise))
        max_nodes = 2.0 ** min(max_depth + 1, 64) if all(axis.ordered for axis in space.axes) else math.inf
        check_row_limit(self.name, space, budget, min(max_nodes, 2 * count_configurations(space)))
        return _HooSearch(self, space, horizon)


@dataclass(slots=True, eq=False)
class _Node:
    """A cell with one arm of its own, at `row` of the table. The sum and the counts cover its whole subtree."""

    parent: "_Node | None"
    row: int
    diameter: float
    variation_bound: float  # nu rho^h
    split_level: int  # The children have depth split_level + 1, and differ on axis split_level mod d.
    split: float | None  # The coordinate between the children. None if the cell is never split.
    lower: "_Node | None" = None
    upper: "_Node | None" = None
    reward_sum: float = 0.0
    result_count: int = 0
    pull_count: int = 0
    b_value: float = math.inf


class _HooSearch:
    """The tag of a pull is its node's row plus 1."""

    def __init__(self, options: Hoo, space: Space, horizon: int) -> None:
        self._options, self._space = options, space
        self._confidence_scale = options.noise * math.sqrt(2 * options.compute_log_horizon(horizon))
        self._min_variation_bound = options.noise / math.sqrt(horizon)
        self._table = ArmTable(space)
        self._nodes: list[_Node] = []  # By row, so parents precede their children.
        # The latest pull's node, whose path is not yet updated. With sequential trials, `tell` updates it just once.
        self._stale_node: _Node | None = None

    def ask(self, remaining_budget: int | None) -> Proposal:
        self._update_path(self._stale_node)
        node, is_upper = self._find_optimistic_node()
        if node is None or (node.split is not None and not self._table.is_full):
            low, high = self._compute_cell(node, is_upper)
            row = self._table.add_row(self._space.snap_point([(a + b) / 2 for a, b in zip(low, high, strict=True)]))
            node = self._add_node(node, is_upper, row, low, high)
        self._table.pending_counts[node.row] += 1
        self._stale_node = node
        return self._table.points[node.row], node.row + 1

    def _find_optimistic_node(self) -> tuple[_Node | None, bool]:
        """Return the last node on the path of largest B, and whether its next child is the upper one."""
        if not self._nodes:
            return None, False
        node = self._nodes[0]
        while node.lower and node.upper:
            node = node.upper if node.upper.b_value > node.lower.b_value else node.lower
        return node, node.lower is not None

    def _find_enclosing_node(self, point: Point) -> tuple[_Node | None, bool]:
        """Return the deepest node that contains `point`, and whether `point` is in its upper half."""
        node, is_upper, child = None, False, self._nodes[0] if self._nodes else None
        while child:
            node, is_upper = child, child.split is not None and point[child.split_level % len(point)] >= child.split
            child = node.upper if is_upper else node.lower
        return node, is_upper

    def _compute_cell(self, parent: _Node | None, is_upper: bool) -> tuple[list[float], list[float]]:
        """Return the lower and upper corners of a child of `parent`."""
        d = self._space.dimension
        low, high = [0.0] * d, [1.0] * d
        while parent and parent.split is not None:
            axis_index = parent.split_level % d
            if is_upper:
                low[axis_index] = max(low[axis_index], parent.split)
            else:
                high[axis_index] = min(high[axis_index], parent.split)
            is_upper = parent.parent is not None and parent.parent.upper is parent
            parent = parent.parent
        return low, high

    def _add_node(self, parent: _Node | None, is_upper: bool, row: int, low: list[float], high: list[float]) -> _Node:
        axes, d, h = self._space.axes, self._space.dimension, parent.split_level + 1 if parent else 0
        diameter = self._space.compute_diameter(low, high)
        for level in range(h, h + d):  # Skip the axes that have been narrowed to one value.
            if (split := axes[level % d].find_split(low[level % d], high[level % d])) is not None:
                break
        bound = 0.0 if split is None else self._options.lipschitz * max(2 ** (1 - h / d), diameter)
        node = _Node(parent, row, diameter, bound, level, split if bound > self._min_variation_bound else None)
        if parent and is_upper:
            parent.upper = node
        elif parent:
            parent.lower = node
        self._nodes.append(node)
        return node

    def _update_path(self, node: _Node | None, include_ancestors: bool = True) -> None:
        """Recompute the subtree totals and the B-value of `node`, and then of its ancestors."""
        table = self._table
        while node:
            row, lower, upper = node.row, node.lower, node.upper
            result_count = table.statistics[row].count + table.failure_counts[row]
            reward_sum = table.compute_penalized_mean(row) * result_count
            pull_count = result_count + table.pending_counts[row]
            for child in lower, upper:
                if child:
                    reward_sum += child.reward_sum
                    result_count += child.result_count
                    pull_count += child.pull_count
            mean = reward_sum / result_count if result_count else table.min_reward
            u_value = mean + self._confidence_scale / math.sqrt(pull_count or 1) + node.variation_bound
            node.reward_sum, node.result_count, node.pull_count = reward_sum, result_count, pull_count
            node.b_value = min(u_value, max(lower.b_value, upper.b_value)) if lower and upper else u_value
            node = node.parent if include_ancestors else None

    def _update_all_nodes(self) -> None:
        for node in reversed(self._nodes):
            self._update_path(node, include_ancestors=False)

    def tell(self, point: Point, tag: int, reward: float | None) -> None:
        node = self._nodes[tag - 1] if EXTERNAL_TAG < tag <= len(self._nodes) else self._insert_point(point)
        if self._table.record_result(node.row if node else None, point, reward, tag != EXTERNAL_TAG):
            self._update_all_nodes()
        else:
            self._update_path(node)
        if node is self._stale_node:
            self._stale_node = None

    def _insert_point(self, point: Point) -> _Node | None:
        """Return the node for an external result. HOO may pull any arm of a cell, so a new node can use `point`."""
        node, is_upper = self._find_enclosing_node(point)
        if node is None or (node.split is not None and not self._table.is_full):
            return self._add_node(node, is_upper, self._table.add_row(point), *self._compute_cell(node, is_upper))
        return node if self._table.points[node.row] == point else None

    def best(self) -> Arm | None:
        """Descend toward the highest lower confidence bound, and recommend the arm at the end of that path."""
        table, options = self._table, self._options
        subtrees = [statistics.copy() for statistics in table.statistics]  # By row: the rewards of its subtree.
        bounds = [-math.inf] * len(table)  # By row: the highest lower confidence bound in its subtree.
        width = options.noise * compute_bonferroni_z(len(table) or 1)
        for node in reversed(self._nodes):
            if count := subtrees[node.row].count:
                bounds[node.row] = max(bounds[node.row], node.reward_sum / node.result_count - width / math.sqrt(count))
                if node.parent:
                    subtrees[node.parent.row].merge(subtrees[node.row])
                    bounds[node.parent.row] = max(bounds[node.parent.row], bounds[node.row])
        if not subtrees or not subtrees[0].count:
            return table.get_best_observation()
        path = [self._nodes[0]]
        while children := [child for child in (path[-1].lower, path[-1].upper) if child and subtrees[child.row].count]:
            path.append(max(children, key=lambda child: bounds[child.row]))
        estimate = table.estimate_row(path[-1].row, options.noise)
        for node in path[:-1]:  # Most arms have one pull, so an enclosing cell may give a narrower interval.
            cell = subtrees[node.row]
            if (half_width := options.compute_cell_half_width(cell, node.diameter, len(table))) < estimate.half_width:
                estimate = replace(estimate, mean=cell.mean, half_width=half_width, count=cell.count)
        return estimate.to_arm()

    def save_state(self) -> bytes:
        return self._table.encode().SerializeToString()

    def load_state(self, state: bytes) -> None:
        self._table.load_state(arms_pb2.ArmTable.FromString(state))
        for row, point in enumerate(self._table.points):
            parent, is_upper = self._find_enclosing_node(point)
            checks.require(parent is None or parent.split is not None, "a node is below the tree's maximum depth")
            self._add_node(parent, is_upper, row, *self._compute_cell(parent, is_upper))
        self._update_all_nodes()
