"""Example-based tests of parameters and spaces."""

import decimal
import math
import pickle

import numpy as np
import pandas as pd
import pytest

from loglip import Choice, Float, Int, InvalidInput, LimitExceeded, Study, Tree
from loglip_core import limits
from loglip_core.space import Space

SHOP = {"sport": {"racket": ["tennis", "squash"], "club": ["golf"]}, "home": ["lamp", "sofa"]}


def list_values(parameter):
    space = Space({"p": parameter})
    return list(dict.fromkeys(space.decode_point(space.snap_point([u]))["p"] for u in np.linspace(0, 1, 501)))


def round_trip(parameter, value):
    space = Space({"p": parameter})
    return space.decode_point(space.encode_params({"p": value}))["p"]


def build_nested_taxonomy(depth):
    return ["last"] if depth == 1 else [f"leaf {depth}", {"group": build_nested_taxonomy(depth - 1)}]


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (Float(0.1, 0.7, step=0.2), [0.1, 0.3, 0.5, 0.7]),
        (Float(-0.3, 0.35, step=0.3), [-0.3, 0.0, 0.3]),
        (Float(0, 1, step=1 / 3), [0.0, 1 / 3, 2 / 3, 1.0]),
        (Float(1e12 + 0.1, 1e12 + 0.7, step=0.2), [1e12 + 0.1, 1e12 + 0.3, 1e12 + 0.5, 1e12 + 0.7]),
        (Float(2, 2), [2.0]),
        (Int(2, 11, step=3), [2, 5, 8, 11]),
        (Int(2, 12, step=3), [2, 5, 8, 11]),
        (Int(1, 6, log=True), [1, 2, 3, 4, 5, 6]),
        (Int(np.int64(1), 3.0), [1, 2, 3]),
        (Choice(np.array([0.5, 2.0])), [0.5, 2.0]),
        (Tree(SHOP), ["tennis", "squash", "golf", "lamp", "sofa"]),
    ],
)
def test_discrete_parameter_has_exactly_its_values(parameter, expected):
    assert repr(list_values(parameter)) == repr(expected)
    assert [round_trip(parameter, value) for value in expected] == expected


def test_steps_ignore_the_callers_decimal_precision():
    with decimal.localcontext(prec=1):
        assert list_values(Float(10.1, 10.7, step=0.2)) == [10.1, 10.3, 10.5, 10.7]


@pytest.mark.parametrize("value", [1, 1.0, True, "1"], ids=repr)
def test_choices_are_distinct_by_type(value):
    assert repr(round_trip(Choice([1, 1.0, True, "1"]), value)) == repr(value)


def test_integer_matches_an_int_or_a_float_choice():
    assert repr(round_trip(Choice([0.5, 2.0]), 2)) == "2.0"
    assert repr(round_trip(Choice([1, 2]), 2.0)) == "2"


@pytest.mark.parametrize("parameter", [Float(1e-5, 0.1, log=True), Float(-2, 12), Int(1, 10**12, log=True)])
def test_both_bounds_of_a_range_are_reachable(parameter):
    space = Space({"p": parameter})
    ends = [space.snap_point([0.0]), space.snap_point([1.0])]
    assert [space.decode_point(end)["p"] for end in ends] == [parameter.low, parameter.high]
    assert [space.find_parameters_at_bounds(point) for point in [*ends, space.snap_point([0.5])]] == [
        ("p",),
        ("p",),
        (),
    ]


@pytest.mark.parametrize("parameter", [Float(1e-5, 1, log=True), Float(0.001, 1.5, log=True), Float(-3, 1)])
def test_short_decimal_round_trips(parameter):
    values = [thousandths / 1000 for thousandths in range(1, 1001)]
    assert [round_trip(parameter, value) for value in values] == values


def test_log_range_gives_each_decade_an_equal_length():
    space = Space({"p": Float(1e-4, 1, log=True)})
    assert [space.decode_point((u,))["p"] for u in (0.25, 0.5, 0.75)] == [0.001, 0.01, 0.1]


def test_constant_parameter_has_no_axis():
    space = Space({"fixed": Choice(["a"]), "x": Float(0, 2), "n": Int(3, 3)})
    assert space.dimension == 1
    assert space.decode_point((0.25,)) == {"fixed": "a", "x": 0.5, "n": 3}


def test_space_copies_the_lists_of_its_parameters():
    values, leaves = ["a", "b"], ["c", "d"]
    space = Space({"choice": Choice(values), "tree": Tree({"group": leaves})})
    values.reverse()
    leaves.reverse()
    assert space.decode_point((0.0, 0.0)) == {"choice": "a", "tree": "c"}


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        (Float(2, 1), "low must not be above high"),
        (Int(2, 1), "low must not be above high"),
        (Float(-1, 1, log=True), "log range must lie above zero"),
        (Int(0, 9, log=True), "log range must lie above zero"),
        (Float(1, 2, log=True, step=0.5), "log or step, not both"),
        (Float(0, 1, step=0), "step must be above 0"),
        (Float(0, 1, step=1e-30), "too small"),
        (Int(0, 9, step=0), "step must be at least 1"),
        (Float(0, float("inf")), "high must be a finite number"),
        (Float("0", 1), "low must be a finite number"),
        (Int(0, 2.5), "high must be an integer"),
        (Choice([]), "at least one value"),
        (Choice(["a", "b", "a"]), "'a' is repeated"),
        (Choice("abc"), "must be a list"),
        (Choice({"a", "b"}), "must be a list"),
        (Choice([[1]]), "must be a str, int, float, bool, None or tuple"),
        (Choice([float("nan")]), "cannot be NaN"),
        (Tree({"a": ["x"], "b": ["x"]}), "'x' is repeated"),
        (Tree({"a": []}), "must not be empty"),
        (Tree({"a": "x"}), "must be a dict, a list or"),
        ((0, 1), "must be a Float, Int, Choice or Tree"),
    ],
)
def test_invalid_parameter_is_rejected_by_name(parameter, message):
    with pytest.raises(InvalidInput, match=f"parameter 'speed': .*{message}"):
        Space({"x": Float(0, 1), "speed": parameter})


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({}, "at least one parameter"), ([Float(0, 1)], "must be a dict"), ({"": Float(0, 1)}, "not empty")],
)
def test_invalid_space_is_rejected(parameters, message):
    with pytest.raises(InvalidInput, match=message):
        Space(parameters)


@pytest.mark.parametrize("parameter", [Choice(range(10**12)), Tree(build_nested_taxonomy(limits.TREE_DEPTH + 1))])
def test_parameter_beyond_a_limit_is_rejected(parameter):
    with pytest.raises(LimitExceeded, match="the limit is"):
        Space({"p": parameter})


def test_deepest_tree_round_trips_through_protobuf_and_pickle():
    space = Space({"p": Tree(build_nested_taxonomy(limits.TREE_DEPTH))})
    messages = [type(message).FromString(message.SerializeToString()) for message in space.encode()]
    assert Space.decode(messages) == space == pickle.loads(pickle.dumps(space))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": 1.5}, "'x': the value must be from 0 to 1"),
        ({"x": 0.3}, "'x': 0.3 is not 0.0 plus a multiple of 0.25"),
        ({"n": 3}, "'n': 3 is not 2 plus a multiple of 3"),
        ({"c": True}, "'c': True is not one of"),
        ({"other": 1}, "no parameter 'other'"),
    ],
)
def test_configuration_outside_the_space_is_rejected_by_name(change, message):
    space = Space({"x": Float(0, 1, step=0.25), "n": Int(2, 11, step=3), "c": Choice([0, 1])})
    with pytest.raises(InvalidInput, match=message):
        space.encode_params({"x": 0.5, "n": 5, "c": 0} | change)


@pytest.mark.parametrize(
    ("a", "b", "path"),
    [
        ("tennis", "tennis", 0),
        ("tennis", "squash", 1 / 3 + 1 / 3),
        ("tennis", "golf", 2 * (1 / 3 + 1 / 2)),
        ("lamp", "sofa", 1 / 2 + 1 / 2),
        ("golf", "lamp", 1 / 3 + 1 / 2 + 1 + 1 + 1 / 2),
    ],
)
def test_leaf_distance_is_the_weighted_path_length(a, b, path):
    tree = Tree(SHOP).validate()
    longest = 2 * (1 + 1 / 2 + 1 / 3)
    assert tree.compute_distance(np.array(tree.to_coordinate(a)), np.array(tree.to_coordinate(b))) == pytest.approx(
        path / longest
    )


@pytest.mark.parametrize(
    "create_values",
    [np.array, pd.array, pd.Series, pd.Index, pd.Categorical, lambda values: pd.Series(values).unique()],
    ids=["ndarray", "array", "Series", "Index", "Categorical", "unique"],
)
@pytest.mark.parametrize("values", [["b", "a"], [3, 1], [0.5, 0.25], [True, False]], ids=repr)
def test_choice_and_tree_accept_numpy_and_pandas_containers(create_values, values):
    scalars = list(np.array(values))
    for parameter in Choice(create_values(values)), Tree({"group": create_values(values)}), Choice(scalars):
        assert repr(list_values(parameter)) == repr(values)
        assert repr([round_trip(parameter, scalar) for scalar in scalars]) == repr(values)


def test_choice_ignores_the_index_of_a_series():
    assert list_values(Choice(pd.Series(["a", "b"], index=[1, 0]))) == ["a", "b"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros((2, 2)), "one-dimensional"),
        (np.array(1), "one-dimensional"),
        (pd.DataFrame({"a": [1, 2]}), "one-dimensional"),
        (np.array([]), "at least one value|must not be empty"),
        (pd.array([1, None]), "got <NA>"),
        (pd.Series([1, None]), "NaN"),
        (np.array([1, 2], "datetime64[ns]"), "must be a str, int, float, bool, None or tuple"),
        (np.array([1, 2], "timedelta64[ns]"), "must be a str, int, float, bool, None or tuple"),
    ],
)
@pytest.mark.parametrize("parameter_type", [Choice, Tree])
def test_invalid_container_is_rejected(parameter_type, values, message):
    with pytest.raises(InvalidInput, match=message):
        Space({"p": parameter_type(values)})


@pytest.mark.parametrize(
    ("parameter", "value", "expected"),
    [
        (Float(0, 0.3), 0.1 + 0.2, 0.3),
        (Float(0, 1), 0.3 - 0.1 - 0.2, 0.0),
        (Float(0, 1), sum([0.001] * 1000) + 1e-15, 1.0),
        (Float(0, 2 / 3), 0.666666666666667, 2 / 3),
        (Float(0, 0.3), np.float32(0.3), 0.3),
        (Float(0.3, 0.3), 0.1 + 0.2, 0.3),
        (Float(1e-5, 1, log=True), math.nextafter(1e-5, 0), 1e-5),
        (Float(0, 0.3, step=0.1), 0.1 + 0.2, 0.3),
        (Float(0, 20, step=0.1), np.float32(12.3), 12.3),
        (Float(1e9, 1e9 + 1, step=0.01), 1e9 + 0.01 + 0.01 + 0.01 + 0.01, 1e9 + 0.04),
        (Int(0, 3), (0.1 + 0.2) * 10, 3),
        (Int(0, 100), 0.29 * 100, 29),
        (Choice([0.1, 0.3, "none"]), 0.1 + 0.2, 0.3),
        (Choice([0.1, 0.3]), np.float32(0.1), 0.1),
        (Choice([0.3, 0.1 + 0.2]), 0.1 + 0.2, 0.1 + 0.2),
        (Tree({"group": [28, 29]}), 0.29 * 100, 29),
    ],
)
def test_value_within_rounding_error_is_normalized(parameter, value, expected):
    space = Space({"p": parameter})
    assert repr(space.normalize_params({"p": value})["p"]) == repr(expected)
    assert space.encode_params({"p": value}) == space.encode_params({"p": expected})
    study = Study(space, direction="maximize", algorithm="logli", start={"p": value})
    assert repr(Study.restore(study.checkpoint()).ask().params["p"]) == repr(expected)


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        (Float(0, 0.3), 0.300000001),
        (Float(0, 1e6), -0.001),
        (Float(1e12, 1e12 + 1), 1e12 + 1.01),
        (Float(1e-20, 1, log=True), 1e-21),
        (Float(1e-20, 1, log=True), 0),
        (Float(0, 1, step=0.1), 0.3001),
        (Int(0, 3), 2.000001),
        (Choice([0.0, 0.3]), 1e-15),
        (Choice([10**13, 2 * 10**13]), 1e13 + 1),
    ],
)
def test_value_beyond_rounding_error_is_rejected(parameter, value):
    with pytest.raises(InvalidInput, match="parameter 'p'"):
        round_trip(parameter, value)


@pytest.mark.parametrize(
    "call",
    [
        lambda n: Space({"p": Float(0, n)}),
        lambda n: Space({"p": Int(-abs(n), 0)}),
        lambda n: Space({"p": Int(0, 1, step=n)}),
        lambda n: Space({"p": Choice([n])}),
        lambda n: Space({"p": Choice(n)}),
        lambda n: Space({"p": Choice([[n]])}),
        lambda n: Space({"p": Tree({n: ["a"]})}),
        lambda n: Space({"p": n}),
        lambda n: Space({n: Float(0, 1)}),
        lambda n: Space({"p": Float(0, 1)}).encode_params({n: 0}),
        lambda n: round_trip(Float(0, 1), n),
        lambda n: round_trip(Int(0, 1), n),
        lambda n: round_trip(Choice([0, 1]), n),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_huge_integer_is_rejected_with_its_magnitude(call, sign):
    with pytest.raises(InvalidInput, match="1e5000"):
        call(sign * 10**5000)


def test_choice_of_a_range_longer_than_an_index_is_rejected():
    with pytest.raises(LimitExceeded, match="the number of values"):
        Space({"p": Choice(range(10**30))})


@pytest.mark.parametrize("parameter", [Float(-0.0, 1.0), Float(-1.0, -0.0), Float(-1e-45, 2.0), Float(0, 1.00000001)])
@pytest.mark.parametrize("u", [0.0, 1e-16, 1 - 2**-24, 1.0])
def test_value_near_a_bound_round_trips(parameter, u):
    space = Space({"p": parameter})
    value = space.decode_point(space.snap_point([u]))["p"]
    assert repr(round_trip(parameter, value)) == repr(value) != "-0.0"


def test_tree_is_split_between_its_top_level_groups():
    tree = Tree({"few": ["a"], "many": {"left": ["b", "c", "d", "e"], "right": ["f"]}}).validate()
    assert tree.find_split(0, 1) == 1 / 6
    assert tree.find_split(1 / 6, 1) == 5 / 6
