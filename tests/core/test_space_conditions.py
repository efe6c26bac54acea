"""Conditional parameters, choices of None and tuples, and observations that lie outside their space."""

import numpy as np
import pytest

import loglip
from loglip import Choice, Float, Int, InvalidInput, Tree
from loglip_core.algorithms.guided import quantization
from loglip_core.algorithms.guided.design import build_design
from loglip_core.space import Space

NESTED = {
    "gamma": Int(1, 3, when={"kernel": "rbf"}),  # Before its parent.
    "model": Choice(["svm", "tree", None]),
    "kernel": Tree({"all": ["rbf", "linear"]}, when={"model": ["svm"]}),
    "widths": Choice([(8,), (8, 4)], when={"model": None}),
    "rate": Float(0, 1, step=0.5, when={"widths": (8, 4), "model": [None, "tree"]}),
}
NESTED_CONFIGURATIONS = [
    *({"gamma": gamma, "model": "svm", "kernel": "rbf"} for gamma in (1, 2, 3)),
    {"model": "svm", "kernel": "linear"},
    {"model": "tree"},
    {"model": None, "widths": (8,)},
    *({"model": None, "widths": (8, 4), "rate": rate} for rate in (0.0, 0.5, 1.0)),
]


def test_each_configuration_has_one_point_and_omits_inactive_parameters():
    space = Space.decode(Space(NESTED).encode())
    assert space == Space(NESTED)
    coordinates = np.random.default_rng(0).random((500, space.dimension))
    points = space.snap_points(coordinates)
    assert [space.snap_point(each) for each in coordinates] == list(map(tuple, points))
    assert set(map(tuple, points)) == set(map(space.encode_params, NESTED_CONFIGURATIONS))
    for params in NESTED_CONFIGURATIONS:
        point = space.encode_params({"gamma": 3} | params)
        assert space.decode_point(point) == params
        assert space.get_active_mask(np.array([point]))[0].tolist() == [name in params for name in space.axis_names]


def test_study_without_noise_evaluates_every_configuration_before_it_repeats_more_than_three():
    study = loglip.Study(NESTED, direction="maximize", budget=12, log=True)
    for trial in study:
        study.tell(trial, NESTED_CONFIGURATIONS.index(trial.params))
    assert {record.reward for record in study.log()} == set(range(9))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": Int(0, 1, when={"c": 1})}, "parameter 'a': `when` names 'c'"),
        ({"a": Int(0, 1, when={"b": 1}), "b": Int(0, 1, when={"a": 1})}, "cycle: 'a' -> 'b' -> 'a'"),
        ({"b": Int(0, 1, when={"a": 2})}, "parameter 'b': `when` for parent 'a'"),
        ({"b": Int(0, 1, when={"a": []})}, "must list from 1"),
        ({"b": Int(0, 1, when={"a": range(10**20)})}, "must list from 1"),
        ({"b": Int(0, 1, when="a")}, "must be a dict"),
        ({"a": Float(0, 1), "b": Int(0, 1, when={"a": 1})}, "a parent must be"),
        ({"b": Int(0, 1, when={"a": 1}), "c": Int(0, 1, when={"a": 0, "b": 1})}, "'c' is never active"),
    ],
)
def test_invalid_condition_is_rejected_by_name(changes, message):
    with pytest.raises(InvalidInput, match=message):
        Space({"a": Int(0, 1)} | changes)


def test_repr_shows_a_condition_only_if_there_is_one():
    assert repr(Float(0, 1)) == "Float(low=0, high=1, log=False, step=None)"
    assert repr(Choice([None, (1,)], when={"a": [1]})) == "Choice([None, (1,)], when={'a': [1]})"
    assert Choice([1], when={"a": [1]}) != Choice([1])


def test_tuples_differ_by_the_types_of_their_items():
    space = Space({"a": Choice([(1, 2), (1.0, 2), (True, 2), ()])})
    assert len({space.encode_params({"a": value}) for value in ([1, 2], (1.0, 2), (True, 2), ())}) == 4


@pytest.mark.parametrize("seed", range(5))
def test_initial_design_covers_every_branch(seed):
    parameters = NESTED | {"count": Int(1, 100), "extra": Float(0, 1, when={"count": 100})}
    space = Space(parameters)
    design = space.snap_points(build_design(space, 8, np.random.default_rng(seed)))
    assert space.get_active_mask(design).any(0).all()


def test_search_leaves_a_branch_that_is_better_on_average():
    branch_names = ["flat", "peak"]
    space = {"branch": Choice(branch_names), "shared": Float(0, 1)}
    space |= {name: Float(0, 1, when={"branch": name}) for name in branch_names}
    study = loglip.Study(space, direction="minimize", budget=30)
    for trial in study:
        params = trial.params
        loss = 0.1 + params["flat"] / 20 if "flat" in params else 3 * (params["peak"] - 0.85) ** 2
        study.tell(trial, loss + (params["shared"] - 0.2) ** 2)
    assert study.best().params == pytest.approx({"branch": "peak", "shared": 0.2, "peak": 0.85}, abs=0.05)


WIDE = Space({"x": Float(1, 100, log=True), "n": Int(1, 64, log=True), "k": Int(0, 9), "c": Choice(["a", "b", "c"])})
NARROW = Space({"x": Float(1, 10, log=True), "n": Int(4, 8, log=True), "k": Int(0, 6, step=2), "c": Choice(["b", "a"])})
INSIDE = {"x": 2.0, "n": 5, "k": 4, "c": "a"}


@pytest.mark.parametrize("change", [{"x": 50.0}, {"n": 1}, {"n": 60}, {"k": 3}, {"k": 9}, {"c": "c"}])
def test_observation_outside_the_space_is_invalid_and_keeps_its_values(change):
    point = NARROW.convert_point(WIDE.encode_params(INSIDE | change), WIDE, {})
    assert point == pytest.approx(NARROW.encode_observation(INSIDE | change), rel=1e-6)
    assert not NARROW.is_valid_point(point)
    assert not NARROW.is_valid(np.array([point]))[0]
    assert quantization.unpack_point(NARROW, quantization.pack_point(NARROW, point)) == point
    assert WIDE.decode_point(WIDE.convert_point(point, NARROW, {})) == INSIDE | change


def test_result_is_not_credited_to_the_value_that_a_parameter_is_fixed_at():
    fixed = Space(dict(WIDE) | {"c": Choice(["a"])})
    points = [fixed.convert_point(WIDE.encode_params(INSIDE | {"c": value}), WIDE, {}) for value in "abc"]
    assert len(set(points)) == 3
    assert list(map(fixed.is_valid_point, points)) == [True, False, False]


@pytest.mark.parametrize(
    ("change", "message"), [({"c": "d"}, "not one of"), ({"k": 2.5}, "integer"), ({"x": 0}, "log")]
)
def test_value_of_the_wrong_kind_is_not_an_observation(change, message):
    with pytest.raises(InvalidInput, match=message):
        NARROW.normalize_observation(INSIDE | change)
