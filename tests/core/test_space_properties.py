"""Property-based tests of every parameter type."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loglip import Choice, Float, Int, Tree
from loglip_core.space import RESOLUTION, Space

seeded = settings(max_examples=25, derandomize=True, deadline=None, database=None)
unit_coordinates = st.floats(0, 1)
TOLERANCE = 1e-7  # points are float32


def build_range_strategy(kind, bounds, **options):
    return st.builds(lambda ends, **chosen: kind(*sorted(ends), **chosen), st.tuples(bounds, bounds), **options)


def build_stepped_float(low, step, count):
    return Float(low / 100, (low + step * count) / 100, step=step / 100)


def build_taxonomy(shape, labels):
    return [{"group": build_taxonomy(part, labels)} if part else next(labels) for part in shape]


values = st.text(max_size=3) | st.integers(-9, 9) | st.floats(allow_nan=False) | st.booleans()
shapes = st.recursive(st.none(), lambda parts: st.lists(parts, min_size=1, max_size=4), max_leaves=20).filter(bool)

KINDS = {
    "float": build_range_strategy(Float, st.floats(-1e100, 1e100)),
    "log float": build_range_strategy(Float, st.floats(1e-300, 1e100), log=st.just(True)),
    "stepped float": st.builds(
        build_stepped_float, st.integers(-(10**12), 10**12), st.integers(1, 500), st.integers(0, 10**5)
    ),
    "int": build_range_strategy(Int, st.integers(-50, 50), step=st.integers(1, 7)),
    "huge int": build_range_strategy(Int, st.integers(-(2**53), 2**53)),
    "log int": build_range_strategy(Int, st.integers(1, 100) | st.integers(1, 2**53), log=st.just(True)),
    "choice": st.lists(values, min_size=1, max_size=9, unique_by=lambda value: (type(value), value)).map(Choice),
    "tree": shapes.map(lambda shape: Tree(build_taxonomy(shape, itertools.count()))),
}

pytestmark = pytest.mark.parametrize("kind", KINDS)


def draw_space(data, kind):
    space = Space({"p": data.draw(KINDS[kind])})
    return space, space["p"]


def list_points_in(space, low, high):
    return space.snap_points(np.linspace(low, high, 19)[1:-1, None])[:, 0]


@seeded
@given(data=st.data(), u=unit_coordinates)
def test_value_is_in_range_and_round_trips(kind, data, u):
    space, parameter = draw_space(data, kind)
    value = space.decode_point(space.snap_point([u]))["p"]
    if parameter.ordered:
        assert parameter.low <= value <= parameter.high
        assert type(value) is type(parameter.low)
    assert repr(space.decode_point(space.encode_params({"p": value}))["p"]) == repr(value)
    assert Space.decode(space.encode()) == space


@seeded
@given(data=st.data(), coordinates=st.lists(unit_coordinates, min_size=1, max_size=6))
def test_snapping_is_monotonic_and_idempotent(kind, data, coordinates):
    space, parameter = draw_space(data, kind)
    coordinates = np.array(sorted([0.0, *coordinates, 1.0]))[:, None]
    points = [space.snap_point(row) for row in coordinates.tolist()]
    assert space.snap_points(coordinates).tolist() == [list(point) for point in points]
    assert (
        [space.snap_point(point) for point in points]
        == points
        == [space.unpack_point(space.pack_point(p)) for p in points]
    )
    if parameter.ordered:
        decoded = [space.decode_point(point)["p"] for point in points]
        assert decoded == sorted(decoded)
        assert decoded[0] == parameter.low or parameter.size == 1
        assert decoded[-1] == parameter.high or kind == "int"  # where the step may not divide the range


@seeded
@given(data=st.data(), u=unit_coordinates)
def test_splitting_ends_at_one_value_and_each_part_contains_its_center(kind, data, u):
    space, parameter = draw_space(data, kind)
    low, high = 0.0, 1.0
    while (split := parameter.find_split(low, high)) is not None:
        assert low < space.snap_point([(low + split) / 2])[0] < split < space.snap_point([(split + high) / 2])[0] < high
        low, high = (split, high) if u >= split else (low, split)
    assert high - low <= RESOLUTION or len(set(list_points_in(space, low, high))) == 1
    assert parameter.find_enclosing_interval(u, 0) == (low, high)


@seeded
@given(data=st.data())
def test_distance_is_a_metric_of_at_most_one(kind, data):
    space, parameter = draw_space(data, kind)
    points = list_points_in(space, 0, 1)
    distances = parameter.compute_distance(points[:, None], points)
    assert np.array_equal(distances == 0, points[:, None] == points)
    assert np.array_equal(distances, distances.T)
    assert 0 <= distances.min() <= distances.max() <= 1
    assert (distances[:, None, :] <= distances[:, :, None] + distances + TOLERANCE).all()


@seeded
@given(data=st.data(), u=unit_coordinates, radius=st.floats(0.05, 1))
def test_partition_tiles_the_axis_and_respects_the_diameter(kind, data, u, radius):
    space, parameter = draw_space(data, kind)
    (u,) = space.snap_point([u])
    intervals = list(parameter.partition_interval(0.0, 1.0, radius))
    assert [low for low, _ in intervals] + [1.0] == [0.0] + [high for _, high in intervals]
    assert parameter.find_enclosing_interval(u, radius) in intervals
    inside = list_points_in(space, *parameter.find_enclosing_interval(u, radius))
    assert parameter.compute_distance(inside[:, None], inside).max() <= radius + TOLERANCE
    low, high = parameter.compute_ball(u, radius)
    assert low <= u <= high + TOLERANCE
    assert parameter.compute_distance(np.array(u), list_points_in(space, low, high)).max() <= radius + TOLERANCE
