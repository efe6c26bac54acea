"""A point is saved in few bytes where possible, and always exactly."""

import numpy as np
import pytest

from loglip import Choice, Float, Int
from loglip_core.algorithms.guided import quantization
from loglip_core.space import Space

MIXED = Space({"x": Float(0, 1), "few": Int(1, 9), "many": Int(1, 10**6, log=True), "kind": Choice(range(1_000))})
FLOATS = Space({"x": Float(0, 1), "y": Float(0, 1)})


@pytest.mark.parametrize("space", [MIXED, FLOATS])
def test_packing_is_lossless(space):
    for coordinates in [*np.random.default_rng(0).random((200, space.dimension)), *np.identity(space.dimension)]:
        for point in map(space.snap_point, [coordinates, *quantization.round_to_grids(space, coordinates)]):
            assert quantization.unpack_point(space, quantization.pack_point(space, point)) == point


@pytest.mark.parametrize(("tolerance", "size"), [(1e-2, 2), (1e-4, 4), (1e-7, 8)])
def test_a_point_takes_the_coarsest_grid_within_its_tolerance(tolerance, size):
    point = FLOATS.snap_points(np.array([0.123456, 0.654321]))
    moved = quantization.quantize(FLOATS, point, np.identity(2), tolerance)
    assert np.linalg.norm(moved - point) <= tolerance
    assert len(quantization.pack_point(FLOATS, moved)) == size


def test_a_choice_is_never_changed_to_fit_a_grid():
    for point in MIXED.snap_points(np.random.default_rng(0).random((50, 4))):
        assert quantization.quantize(MIXED, point, np.diag([1.0, 1, 1, 0]), 1.0)[3] == point[3]
