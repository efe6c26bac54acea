"""Short encodings of points, which about double the number of observations that a checkpoint holds.

A point on a grid of 255 or 65,535 steps takes one or two bytes for each axis, and any other point four. Proposals are
moved onto a grid before they are run, so saving loses nothing. A point outside the unit cube is on no grid.
"""

import struct

import numpy as np

from loglip_core import checks
from loglip_core.gp.arrays import Array, compute_squared_norms
from loglip_core.space import Point, Space

WIDTHS = 1, 2, 4  # Bytes for each axis.
_STEP_COUNTS = np.array([255.0, 65535.0])[:, None]
_MAX_FLOAT32 = 3e38


def round_to_grids(space: Space, point: Array | Point) -> Array:
    """Return the nearest point of each grid, (2, d)."""
    return space.round_points(np.rint(_STEP_COUNTS * point) / _STEP_COUNTS)


def quantize(space: Space, point: Array, metric: Array, tolerance: float, is_fine: bool = False) -> Point:
    """Move `point` to the coarsest grid that is within `tolerance` under `metric`. Unordered axes do not move.

    `is_fine` excludes the coarse grid.
    """
    grid_points = round_to_grids(space, point) if space.region is None else _round_to_valid_points(space, point, metric)
    rounded = np.where(metric.any(1), grid_points, point)[int(is_fine) :]
    for each, square in zip(rounded.tolist(), compute_squared_norms((rounded - point) @ metric).tolist(), strict=True):
        if square <= tolerance * tolerance:
            return tuple(each)
    return tuple(point.tolist())


def _round_to_valid_points(space: Space, point: Array, metric: Array) -> Array:
    """`round_to_grids` under constraints. Where no rounding meets them, the result is `point`.

    It tries every threshold between rounding down and up, since one of them keeps a sum of coordinates.
    """
    scaled = (_STEP_COUNTS * point)[:, None]
    fractions = scaled % 1
    thresholds = np.concatenate([fractions.transpose(0, 2, 1), np.full((2, 1, 1), -1)], 1)
    indices = np.floor(scaled) + (fractions > np.maximum(thresholds, 0))
    points = np.where(metric.any(1), space.round_points(indices / _STEP_COUNTS[:, None]), point)
    is_valid = space.is_valid(points.reshape(-1, len(point))).reshape(2, -1)
    nearest = np.where(is_valid, np.square((points - point) @ metric).sum(2), np.inf).argmin(1)
    return np.where(is_valid.any(1, keepdims=True), points[[0, 1], nearest], point)


def pack_point(space: Space, point: Point) -> bytes:
    if min(point) < 0 or max(point) > 1:
        return space.pack_point(point)
    for width, each in zip(WIDTHS, round_to_grids(space, point).tolist(), strict=False):
        if tuple(each) == point:
            packed: bytes = np.rint(_STEP_COUNTS[width - 1] * point).astype(f"<u{width}").tobytes()
            return packed
    return space.pack_point(point)


def unpack_point(space: Space, data: bytes) -> Point:
    width = len(data) // space.dimension
    if width == WIDTHS[-1]:
        return space.unpack_point(data, is_observation=True)
    return space.grid.round_point((np.frombuffer(data, f"<u{width}") / _STEP_COUNTS[width - 1]).tolist())


def round_to_float32(value: float) -> float:
    """Round a value that is saved as a float, so that a restored study continues identically."""
    return float(struct.unpack("f", struct.pack("f", min(max(value, -_MAX_FLOAT32), _MAX_FLOAT32)))[0])


def validate_float32(name: str, value: float, low: float = -2 * _MAX_FLOAT32) -> float:
    return checks.validate_float(name, value, low, 2 * _MAX_FLOAT32)
