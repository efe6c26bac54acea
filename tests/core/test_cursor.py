"""`Cursor`, compared with a recursive traversal."""

import pytest

from loglip import Choice, Float, Int, InvalidInput, Tree
from loglip_core.algorithms.cursor import Cursor
from loglip_core.space import Space
from loglip_core.v1 import cell_elimination_pb2

SPACES = {
    "line": Space({"x": Float(0, 1)}),
    "cube": Space({name: Float(0, 1) for name in "xyz"}),
    "mixed": Space({"on": Choice([False, True]), "x": Float(0, 1), "n": Int(1, 5, log=True)}),
    "tree": Space({"ad": Tree({"a": ["b"], "c": {"d": ["e", "f", "g"], "h": ["i"]}})}),
}
MAX_DEPTH = 7


@pytest.fixture(params=SPACES)
def space(request):
    return SPACES[request.param]


@pytest.fixture(params=[None, 0.7], ids=["no anchor", "anchor"])
def anchor(request, space):
    return request.param and space.snap_point([request.param] * space.dimension)


def should_split(depth, low, high):
    """A pseudo-random rule, so that the traversal backtracks at every depth."""
    return depth < 2 or (depth < MAX_DEPTH and int(1000 * sum(low) + 77 * sum(high) + depth) % 4 > 0)


def traverse_recursively(space, anchor, depth, low, high):
    yield depth, low, high
    if not should_split(depth, low, high):
        return
    axis = depth % space.dimension
    split = space.axes[axis].find_split(low[axis], high[axis])
    halves = [(low, high)]
    if split is not None:
        halves = [(low, (*high[:axis], split, *high[axis + 1 :])), ((*low[:axis], split, *low[axis + 1 :]), high)]
    for half in reversed(halves) if anchor and split and anchor[axis] >= split else halves:
        yield from traverse_recursively(space, anchor, depth + 1, *half)


def list_cells(space, anchor):
    return list(traverse_recursively(space, anchor, 0, (0.0,) * space.dimension, (1.0,) * space.dimension))


def get_cell(cursor):
    return cursor.depth, tuple(cursor.low), tuple(cursor.high)


def step_cursor(cursor):
    if should_split(*get_cell(cursor)):
        cursor.descend()
        return True
    return cursor.advance()


def test_cursor_visits_cells_in_recursive_order(space, anchor):
    cursor = Cursor(space, anchor)
    visited = [get_cell(cursor)]
    while step_cursor(cursor):
        visited.append(get_cell(cursor))
    assert visited == list_cells(space, anchor)


def test_cursor_round_trips_at_every_cell(space, anchor):
    cursor = Cursor(space, anchor)
    for cell in list_cells(space, anchor):
        cursor = Cursor.decode(cursor.encode(), space, anchor)
        assert get_cell(cursor) == cell
        step_cursor(cursor)


def test_forked_cursors_visit_each_cell_exactly_once(space, anchor):
    cursors, visited, fork_count = [Cursor(space, anchor)], [], 0
    while cursors:
        cursor = Cursor.decode(cursors.pop(0).encode(), space, anchor)
        visited.append(get_cell(cursor))
        if len(visited) % 2 and (forked := cursor.fork()):
            cursors.append(forked)
            fork_count += 1
        if step_cursor(cursor):
            cursors.append(cursor)
    assert fork_count
    assert sorted(visited) == sorted(list_cells(space, anchor))


def test_first_descent_converges_to_the_anchor(space):
    anchor = space.snap_point([0.3] * space.dimension)
    cursor = Cursor(space, anchor)
    for _ in range(30 * space.dimension):
        cursor.descend()
    assert cursor.get_center() == pytest.approx(anchor, abs=1e-6)


@pytest.mark.parametrize("fields", [{"depth": 10**9}, {"depth": 2, "address": b"\x04"}, {"depth": 2, "root_depth": 3}])
def test_invalid_cursor_message_is_rejected(fields):
    with pytest.raises(InvalidInput, match="a cursor's"):
        Cursor.decode(cell_elimination_pb2.Cursor(**fields), SPACES["line"])
