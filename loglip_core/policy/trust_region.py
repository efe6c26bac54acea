"""Keeps the trials of a live study near its recommendation, in a box that grows with the number of results."""

import math

import numpy as np

from loglip_core import randomness
from loglip_core.space import Point, Space

_INITIAL_RADIUS = 0.12  # In the unit cube. Larger loses more before the first results, and measures slopes better.
_GROWTH_COUNT = 8  # Results that double the squared radius. The box covers the space after about 550.


def compute_radius(completed_count: int) -> float:
    """Return the box's half-width. Pending trials do not count, since they have shown nothing to be safe."""
    return _INITIAL_RADIUS * math.sqrt(1 + completed_count / _GROWTH_COUNT)


def move_inside(space: Space, point: Point, center: Point, radius: float, seed: int, number: int) -> Point:
    """Return `point` if it is within `radius` of `center`, or else a valid point that is, in the same direction.

    An axis with no value that near, such as a choice, keeps its proposed value with probability `radius`.
    """
    if point == center:
        return point
    origin = np.array(center)
    offsets = np.array(point) - origin
    is_active = space.get_active_mask(origin[None])[0]
    is_coarse = np.array([not axis.ordered or (axis.size or math.inf) * radius < 1 for axis in space.axes])
    is_scaled, is_sampled = is_active & ~is_coarse, is_active & is_coarse & (offsets != 0)
    distance = np.abs(offsets[is_scaled]).max(initial=0.0)
    if distance <= radius and not is_sampled.any():
        return point
    offsets[is_scaled] *= radius / max(distance, radius)
    if is_sampled.any():
        offsets[is_sampled] *= randomness.create_generator(seed, number).random(int(is_sampled.sum())) < radius
    moved = space.snap_points(np.clip(origin + offsets, 0, 1)[None])
    return tuple(moved[0].tolist()) if space.is_valid(moved)[0] else center
