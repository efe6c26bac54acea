"""Remembers which configurations of a finite space were run, so that compression does not lead to repeats."""

import itertools
import math
import struct
import zlib
from functools import cached_property

from loglip_core import checks
from loglip_core.space import Point, Space

_MAX_BYTES = 1024  # A limit of the format.


class VisitedSet:
    """Exact if the space has a bit for each configuration. Otherwise it holds checksums of the latest points."""

    def __init__(self, space: Space) -> None:
        self._space, self._sizes = space, [axis.size or 0 for axis in space.axes]
        self._is_finite = all(self._sizes)
        self._is_product = not space.constraints and not space.has_conditions  # Of the axes' values.
        self._bits = 0
        self._checksums: dict[int, None] = {}  # Oldest first.

    @cached_property
    def _size(self) -> float:
        """The number of configurations, which may be infinite if they are too many to list."""
        if self._is_product:
            return math.prod(self._sizes) or math.inf
        return math.inf if (points := self._space.listed_points) is None else len(points)

    @cached_property
    def _is_exact(self) -> bool:
        return self._is_finite and self._size <= 8 * _MAX_BYTES

    @cached_property
    def _listed_indexes(self) -> dict[Point, int]:
        points = self._space.listed_points
        return {} if points is None else {tuple(point): index for index, point in enumerate(points.tolist())}

    def __contains__(self, point: Point) -> bool:
        if self._bits:
            return (index := self._get_index(point)) is not None and bool(self._bits >> index & 1)
        return bool(self._checksums) and zlib.crc32(self._space.pack_point(point)) in self._checksums

    @property
    def is_full(self) -> bool:
        return self._bits > 0 and self._size <= self._bits.bit_count()

    def update(self, point: Point, is_random: bool) -> None:
        """Add `point`, or empty the set if outcomes are random and repeats are therefore informative."""
        if is_random or not self._is_finite:
            self._bits, self._checksums = 0, {}
        elif not self._is_exact:
            self._checksums[zlib.crc32(self._space.pack_point(point))] = None
            if 4 * len(self._checksums) > _MAX_BYTES:
                del self._checksums[next(iter(self._checksums))]
        elif (index := self._get_index(point)) is not None:
            self._bits |= 1 << index

    def find_missing(self) -> Point | None:
        """Return the first configuration that an exact set lacks."""
        index, coordinates = (~self._bits & self._bits + 1).bit_length() - 1, []
        if not self._bits or index >= self._size:
            return None
        if not self._is_product:
            return next(itertools.islice(self._listed_indexes, index, None))
        for axis, size in zip(self._space.axes[::-1], self._sizes[::-1], strict=True):
            index, position = divmod(index, size)
            coordinates.append(axis.get_bin_center(position))
        return self._space.snap_point(coordinates[::-1])

    def _get_index(self, point: Point) -> int | None:
        """Return None for an observation that is not a configuration of the space."""
        if not self._is_product:
            return self._listed_indexes.get(point)
        if not self._space.is_valid_point(point):
            return None
        index = 0
        for axis, size, coordinate in zip(self._space.axes, self._sizes, point, strict=True):
            index = index * size + axis.get_index(coordinate)
        return index

    def encode(self) -> bytes:
        if self._is_exact:
            return self._bits.to_bytes((self._bits.bit_length() + 7) // 8, "little")
        return struct.pack(f"<{len(self._checksums)}I", *self._checksums)

    def load(self, data: bytes) -> None:
        checks.check_limit("the bytes of the visited set", len(data), _MAX_BYTES if self._is_finite else 0)
        if self._is_exact:
            self._bits = int.from_bytes(data, "little")
        else:
            self._checksums = dict.fromkeys(struct.unpack_from(f"<{len(data) // 4}I", data))
