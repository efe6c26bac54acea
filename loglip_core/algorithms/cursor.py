"""A depth-first traversal of the binary partition of a space, without a stack. Every form of Log-Li uses it.

Level k bisects axis k mod d. A cell's address has one bit for each level above it, which is 0 for the child that is
visited first. The next cell in depth-first order is therefore the address plus one, without its trailing zeros. An
axis that has been narrowed to one value has no second child: its bit is 1 from the start, and the carry passes over it.
"""

from typing import Self

from loglip_core import checks
from loglip_core.serialization import format_limits
from loglip_core.space import RESOLUTION, Point, Space
from loglip_core.v1 import cell_elimination_pb2


class Cursor:
    """A position in the traversal: the cell with the corners `low` (d,) and `high` (d,).

    The child that contains `anchor` is visited first, or the lower child if `anchor` is None. The cursor traverses
    only the subtree of its ancestor at `root_depth`.
    """

    __slots__ = ("_anchor", "_space", "address", "depth", "high", "low", "root_depth")

    def __init__(
        self, space: Space, anchor: Point | None = None, depth: int = 0, address: int = 0, root_depth: int = 0
    ) -> None:
        self._space, self._anchor = space, anchor
        self.depth, self.address, self.root_depth = depth, address, root_depth
        self.low, self.high = [0.0] * space.dimension, [1.0] * space.dimension
        for level in range(depth):
            self._bisect_cell(level)

    def descend(self) -> bool:
        """Move to the first child. Return False if this level's axis cannot be split, so the cell is unchanged."""
        self.depth += 1
        self.address <<= 1
        was_split = self._bisect_cell(self.depth - 1)
        self.address |= not was_split
        return was_split

    def advance(self) -> bool:
        """Move to the next cell outside the current subtree. Return False if the traversal is finished."""
        trailing_ones = (self.address ^ (self.address + 1)).bit_length() - 1
        depth = self.depth - trailing_ones
        if depth <= self.root_depth:
            return False
        self.depth, self.address = depth, (self.address >> trailing_ones) | 1
        dimension = self._space.dimension
        for axis_index in {level % dimension for level in range(depth - 1, depth + trailing_ones)}:
            self.low[axis_index], self.high[axis_index] = 0.0, 1.0
            for level in range(axis_index, depth, dimension):
                self._bisect_cell(level)
        return True

    def fork(self) -> Self | None:
        """Transfer the largest unvisited subtree to a new cursor. Return None if there is no such subtree."""
        unvisited_bits = ~self.address & ((1 << self.depth - self.root_depth) - 1)
        if not unvisited_bits:
            return None
        levels_up = unvisited_bits.bit_length() - 1
        self.root_depth = self.depth - levels_up
        return type(self)(self._space, self._anchor, self.root_depth, (self.address >> levels_up) | 1, self.root_depth)

    @property
    def is_singleton(self) -> bool:
        """Whether the cell contains exactly one configuration."""
        sides = zip(self._space.axes, self.low, self.high, strict=True)
        return all(axis.find_split(low, high) is None for axis, low, high in sides)

    def compute_distance(self, point: Point) -> float:
        """Return the L1 distance from the cell to `point`, in side lengths of the cell. It is 0 inside the cell."""
        distance = 0.0
        for axis, low, high, u in zip(self._space.axes, self.low, self.high, point, strict=True):
            if u < low or (u >= high and high < 1):
                distance += max(low - u, u - high, RESOLUTION) / (high - low) if axis.ordered else 1.0
        return distance

    def interpolate_point(self, fractions: list[float]) -> Point:
        """Return the point at `low + fractions * (high - low)`, for `fractions` (d,) in [0, 1]."""
        sides = zip(self.low, self.high, fractions, strict=True)
        return self._space.snap_point([low + fraction * (high - low) for low, high, fraction in sides])

    def get_center(self) -> Point:
        return self.interpolate_point([0.5] * self._space.dimension)

    def _bisect_cell(self, level: int) -> bool:
        """Narrow the cell to the child that `address` selects at `level`. Return False if the axis cannot be split."""
        axis_index = level % self._space.dimension
        split = self._space.axes[axis_index].find_split(self.low[axis_index], self.high[axis_index])
        if split is None:
            return False
        is_upper_first = self._anchor is not None and self._anchor[axis_index] >= split
        if is_upper_first != (self.address >> self.depth - 1 - level) & 1:
            self.low[axis_index] = split
        else:
            self.high[axis_index] = split
        return True

    def encode(self) -> cell_elimination_pb2.Cursor:
        address = self.address.to_bytes((self.depth + 7) // 8, "little")
        return cell_elimination_pb2.Cursor(depth=self.depth, address=address, root_depth=self.root_depth)

    @classmethod
    def decode(cls, message: cell_elimination_pb2.Cursor, space: Space, anchor: Point | None = None) -> Self:
        address = int.from_bytes(message.address, "little")
        max_depth = format_limits.MAX_DEPTH_PER_AXIS * space.dimension
        depth = checks.validate_int("a cursor's depth", message.depth, 0, max_depth)
        checks.validate_int("a cursor's root_depth", message.root_depth, 0, depth)
        checks.validate_int("the bit length of a cursor's address", address.bit_length(), 0, depth)
        return cls(space, anchor, depth, address, message.root_depth)
