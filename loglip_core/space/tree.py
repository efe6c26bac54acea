"""`Tree`: a categorical parameter whose values are the leaves of a taxonomy, with a path-length metric."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loglip_core import checks, limits
from loglip_core.errors import InvalidInput
from loglip_core.space.choice import Choice
from loglip_core.space.parameter import Array, Condition
from loglip_core.space.values import Value, decode_value, encode_value, is_ordered_collection, validate_value
from loglip_core.v1 import space_pb2

Taxonomy: TypeAlias = "Mapping[Any, Taxonomy] | Collection[Value | Mapping[Any, Taxonomy]]"


class Tree(Choice):
    """One leaf of a taxonomy, in which nearby leaves are expected to have similar rewards.

    A dict names groups, and a list or array holds leaves or further dicts. An edge at depth h has length 1/h, and the
    distance between two leaves is the length of their path. Leaves are indexed in depth-first order, so each group is
    one interval of the axis.
    """

    proto_field = "tree"

    def __init__(self, taxonomy: Taxonomy, *, when: Condition | None = None) -> None:
        self.taxonomy, self.when = taxonomy, when

    def __repr__(self) -> str:
        return f"Tree({checks.abbreviate(self.taxonomy)}{self._format_condition()})"

    @cached_property
    def _root(self) -> space_pb2.TreeNode:
        root = space_pb2.TreeNode()
        _add_children(root, self.taxonomy, depth=1, leaf_count=0)
        return root

    @cached_property
    def values(self) -> Sequence[Value]:  # type: ignore[override]
        return [decode_value(leaf.label) for leaf, _ in _iterate_leaves(self._root, ())]

    @cached_property
    def _ancestors(self) -> NDArray[np.int32]:
        """Shape (height, leaves). Row h - 1 has the id of each leaf's ancestor at depth h, or -1 below the leaf."""
        paths = [path for _, path in _iterate_leaves(self._root, ())]
        table = np.full((max(map(len, paths)), len(paths)), -1, np.int32)
        for leaf, path in enumerate(paths):
            table[: len(path), leaf] = path
        is_new_node = np.logical_or.accumulate(table[:, 1:] != table[:, :-1], axis=0)
        node_ids = np.pad(is_new_node, ((0, 0), (1, 0))).cumsum(axis=1, dtype=np.int32)
        return np.where(table < 0, table, node_ids)

    def validate(self) -> Self:
        tree = type(self)(_decode_taxonomy(self._root), when=self.when)
        tree._check_distinct_values()
        return tree

    def _find_split_index(self, start: int, stop: int, midpoint: float) -> int:
        """Split between two children of the range's lowest common ancestor, as near to `midpoint` as possible."""
        groups = self._ancestors[self._find_common_depth(start, stop), start:stop]
        middle_group = groups[int(midpoint) - start]
        boundaries = (
            start + int(groups.searchsorted(middle_group)),
            start + int(groups.searchsorted(middle_group, "right")),
        )
        return min((index for index in boundaries if start < index < stop), key=lambda index: abs(index - midpoint))

    def _find_common_depth(self, start: int, stop: int) -> int:
        """Return the depth of the lowest common ancestor of the two or more leaves in range(`start`, `stop`)."""
        return int((self._ancestors[:, start] != self._ancestors[:, stop - 1]).argmax())

    @cached_property
    def _depths(self) -> NDArray[np.int8]:
        return np.asarray((self._ancestors >= 0).sum(axis=0), np.int8)

    @cached_property
    def _root_distances(self) -> list[float]:
        """The distance from the root to each depth, normalized so that the deepest is 1/2."""
        lengths = [0.0, *itertools.accumulate(1 / depth for depth in range(1, len(self._ancestors) + 1))]
        return [length / (2 * lengths[-1]) for length in lengths]

    def _compute_range_diameter(self, start: int, stop: int) -> float:
        max_depth = int(self._depths[start:stop].max())
        return 2 * (self._root_distances[max_depth] - self._root_distances[self._find_common_depth(start, stop)])

    def compute_distance(self, a: Array, b: Array) -> Array:
        i, j = self.get_indices(a), self.get_indices(b)
        common_depths = np.zeros(np.broadcast_shapes(i.shape, j.shape), np.int8)
        for row in self._ancestors:
            common_depths += (row[i] == row[j]) & (row[i] >= 0)
        distances = np.array(self._root_distances)
        lengths = distances[self._depths[i]] + distances[self._depths[j]] - 2 * distances[common_depths]
        if min(np.min(a, initial=0), np.min(b, initial=0)) < 0:  # A removed leaf is in a branch of its own.
            a_lengths, b_lengths = (np.where(u < 0, 0.5, distances[self._depths[k]]) for u, k in ((a, i), (b, j)))
            lengths = np.where((a < 0) | (b < 0), (a_lengths + b_lengths) * (a != b), lengths)
        return np.asarray(lengths)

    def encode(self) -> space_pb2.TreeNode:
        return self._root

    @classmethod
    def decode(cls, message: space_pb2.TreeNode) -> Self:
        return cls(_decode_taxonomy(message))


def _add_children(node: space_pb2.TreeNode, taxonomy: Any, depth: int, leaf_count: int) -> int:
    """Add the groups and leaves of `taxonomy` under `node`, and return the updated `leaf_count`."""
    checks.check_limit("the depth of the tree", depth, limits.TREE_DEPTH)
    if not isinstance(taxonomy, Mapping) and not is_ordered_collection(taxonomy):
        raise InvalidInput(
            f"a group must be a dict, a list or a one-dimensional array, got {checks.abbreviate(taxonomy)}"
        )
    for member in [taxonomy] if isinstance(taxonomy, Mapping) else taxonomy:
        if isinstance(member, Mapping):
            for label, group in member.items():
                leaf_count = _add_children(
                    node.children.add(label=encode_value(validate_value(label))), group, depth + 1, leaf_count
                )
        else:
            node.children.add(label=encode_value(validate_value(member)))
            leaf_count += 1
            checks.check_limit("the number of leaves", leaf_count, limits.CHOICES)
    checks.require(node.children, "a group must not be empty")
    return leaf_count


def _decode_taxonomy(node: space_pb2.TreeNode) -> Taxonomy:
    return [
        {decode_value(child.label): _decode_taxonomy(child)} if child.children else decode_value(child.label)
        for child in node.children
    ]


def _iterate_leaves(
    node: space_pb2.TreeNode, path: tuple[int, ...]
) -> Iterator[tuple[space_pb2.TreeNode, tuple[int, ...]]]:
    for index, child in enumerate(node.children):
        if child.children:
            yield from _iterate_leaves(child, (*path, index))
        else:
            yield child, (*path, index)
