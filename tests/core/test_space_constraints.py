"""Parameter constraints: parsing, projection, sampling, and the trials of a study."""

import itertools
import math

import numpy as np
import pytest

import loglip
from loglip import Choice, Float, Int, InvalidInput
from loglip_core.expression import parse_comparisons
from loglip_core.space import Space


def repeat_parameter(count, parameter):
    return {f"x{index}": parameter for index in range(count)}


def format_sum(count, term="{}"):
    return " + ".join(term.format(f"x{index}") for index in range(count))


def assert_constraints_hold(params, texts):
    """Python's own evaluation is the reference. A constraint with an inactive parameter is skipped."""
    for text in texts:
        if all(name in params or name == "sqrt" for name in compile(text, "", "eval").co_names):
            sides = [eval(side, {"sqrt": math.sqrt}, dict(params)) for side in text.split("==")]
            assert abs(sides[0] - sides[1]) <= 1e-6 if len(sides) == 2 else sides[0], (text, params)


def sample_configurations(space, count):
    rng = np.random.default_rng(0)
    return [space.decode_point(point) for point in space.spread_points(rng.random((count, space.dimension)), rng)]


MIXTURE = repeat_parameter(3, Float(0, 1)), ["x0 + x1 + x2 == 1"]
REGIONS = {
    "large equalities": (
        repeat_parameter(4, Float(0, 1e7)),
        [format_sum(4) + " == 12345678.9", "x0 + 2 * x1 == 3 * x2", "x1 <= x3"],
    ),
    "log mixture": (repeat_parameter(3, Float(1e-5, 1, log=True)), MIXTURE[1]),
    "small ball": (repeat_parameter(4, Float(-500, 500)), [format_sum(4, "({} - 1) ** 2") + " <= 0.01"]),
    "ring": (repeat_parameter(2, Float(-5, 5)), ["3.99 <= x0 ** 2 + x1 ** 2 <= 4"]),
    "weighted integers": (repeat_parameter(3, Int(0, 100)), ["3 * x0 + 5 * x1 + 7 * x2 == 470"]),
    "large integers": (repeat_parameter(3, Int(0, 10**9)), ["x0 + x1 + x2 == 1000000007"]),
    "steps": (repeat_parameter(3, Float(0, 1, step=0.05)), ["x0 + x1 + x2 == 1", "x0 < x1"]),
    "no interior": (repeat_parameter(2, Float(0, 1)), ["x0 + x1 <= 0"]),
    "mixed": (
        {"n": Int(1, 64, log=True), "rate": Float(1e-4, 10, log=True), "batch": Choice([64, 16]), "x": Float(0, 5)},
        ["n * rate <= 0.1", "n * batch <= 256", "n + x == 7.5"],
    ),
    "branches": (
        {
            "m": Choice(["a", "b"]),
            "x": Float(0, 1),
            "y": Float(0, 1, when={"m": "a"}),
            "z": Float(0, 1, when={"m": "b"}),
        },
        ["x + y == 1", "sqrt(x - z) >= 0.5"],
    ),
}


@pytest.mark.parametrize("name", REGIONS)
def test_projected_and_sampled_points_decode_to_valid_values(name):
    space, rng = Space(*REGIONS[name]), np.random.default_rng(0)
    coordinates = rng.random((30, space.dimension))
    points = np.vstack([space.snap_points(coordinates), space.spread_points(coordinates, rng)])
    assert space.is_valid(points).all()
    assert (space.snap_points(points) == points).all()
    for point in points:
        params = space.decode_point(point)
        assert_constraints_hold(params, space.constraints)
        assert space.is_valid_point(space.encode_observation(space.normalize_params(params)))


@pytest.mark.parametrize(("relation", "total", "part_count"), [("==", 1, 20), ("<=", 0.01, 21)])
def test_simplex_of_20_parameters_is_sampled_uniformly(relation, total, part_count):
    space = Space(repeat_parameter(20, Float(0, 1)), [f"{format_sum(20)} {relation} {total}"])
    parts = np.sort([value / total for params in sample_configurations(space, 200) for value in params.values()])
    # Each part is Beta(1, part_count - 1). 2 / sqrt(n) is the 0.1% level of Kolmogorov's test, here for n / 2 parts.
    deviations = 1 - (1 - parts) ** (part_count - 1) - np.linspace(0, 1, len(parts))
    assert np.abs(deviations).max() < 2 / math.sqrt(len(parts) / 2)


def test_integer_sum_is_sampled_uniformly_and_listed():
    space = Space(repeat_parameter(3, Int(0, 1000)), ["x0 + x1 + x2 == 3"])
    expected = {each for each in itertools.product(range(4), repeat=3) if sum(each) == 3}
    assert {tuple(space.decode_point(point).values()) for point in space.listed_points} == expected
    samples = [tuple(params.values()) for params in sample_configurations(space, 500)]
    assert sum((samples.count(each) - 50) ** 2 / 50 for each in expected) < 27.9  # Chi-squared(9) at 0.1%.


def test_projection_onto_a_simplex_is_the_nearest_point():
    space = Space(*MIXTURE)
    projected = space.snap_points(np.array([[0.9, 0.5, 0.1], [0.1, 0.2, 0.1], [1, 0, 0]]))
    assert projected == pytest.approx(np.array([[0.7, 0.3, 0], [0.3, 0.4, 0.3], [1, 0, 0]]), abs=1e-6)
    assert space.decode_point(projected[0]) == {"x0": 0.7, "x1": 0.3, "x2": 0}


def test_axes_span_a_box_around_the_region():
    """Checkpoints store coordinates in this box, so the exact bounds are part of their format."""
    parameters = {"a": Float(0, 100), "b": Int(0, 10**6), "c": Float(-50, 50), "d": Float(0, 1)}
    space = Space(parameters, ["a + b / 1000 <= 0.5", "(c - 1) ** 2 <= 0.25", "d <= 0.9"])
    assert space.axes == [Float(0, 0.64), Int(0, 544), Float(0.28, 1.72), Float(0, 1)]
    assert dict(space) == parameters
    assert space.find_parameters_at_bounds((0, 1, 0, 0.5)) == ("a",)


@pytest.mark.parametrize(
    "text",
    ["1 / (a - 1) >= 5", "a ** b >= 60", "(a - b) ** 3 >= 1500", "log(a) + abs(b) <= -1", "min(a, -b) * b < -70"],
)
def test_box_excludes_no_valid_value(text):
    space = Space({"a": Float(-9, 9), "b": Float(-9, 9)}, [text])
    values = dict(zip("ab", np.random.default_rng(0).uniform(-9, 9, (2, 100_000)), strict=True))
    lower, upper = parse_comparisons(text, "")[0].evaluate_sides(lambda key: values[key[0]])
    for axis, column in zip(space.axes, values.values(), strict=True):
        assert axis.low <= column[lower <= upper].min() <= column[lower <= upper].max() <= axis.high


def test_comparison_is_oriented_and_has_a_linear_form():
    first, second = parse_comparisons("1 < (a - 2 * b) / 4 >= 1.05 * start.a - 2 ** 3", "")
    assert (first.is_strict, first.linear_form) == (True, ({("a",): -0.25, ("b",): 0.5}, 1))
    assert (second.is_strict, second.linear_form) == (False, ({("start", "a"): 1.05, ("a",): -0.25, ("b",): 0.5}, -8))
    assert parse_comparisons("a * b == 1", "")[0].linear_form is None


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a + b >= 3"], r"no configuration .* 'a \+ b >= 3'$"),
        (["n <= 3", "a + b >= 1.5", "a <= 0.2", "b < 1"], r"'a <= 0.2' together with \['a \+ b >= 1.5'\]$"),
        (["2 * n == 5"], "no configuration"),
        (["c <= 1"], "names 'c', and the space has no such parameter"),
        (["kind <= 1"], "not all finite numbers"),
        (["a * b == 0.5"], "nonlinear equality"),
        (["a = 1"], "is not a comparison"),
        (["a != 1"], "must be a comparison"),
        (["1 < 2"], "names no parameter"),
        (["__import__('os').getpid() < a"], "cannot contain"),
        (["-" * 400 + "a < 1"], "nested"),
    ],
)
def test_invalid_constraint_is_rejected_by_cause(texts, message):
    with pytest.raises(InvalidInput, match=message):
        Space({"a": Float(0, 1), "b": Float(0, 1), "n": Int(0, 9), "kind": Choice(["x", "y"])}, texts)


def test_start_must_meet_the_constraints_up_to_rounding():
    options = {"direction": "maximize", "parameter_constraints": ["x0 + x1 + x2 == 1", "x0 + x1 <= 0.3"]}
    with pytest.raises(InvalidInput, match=r"start: .*'x0 \+ x1 <= 0.3' does not hold for x0=0.2, x1=0.2"):
        loglip.Study(MIXTURE[0], start={"x0": 0.2, "x1": 0.2, "x2": 0.6}, **options)
    start = {"x0": 0.1, "x1": 0.2, "x2": 0.7}
    assert loglip.Study(MIXTURE[0], start=start, **options).ask().params == start


@pytest.mark.parametrize(("algorithm", "budget"), [("guided", 24), ("logli", 200)])
def test_study_reaches_a_vertex_with_valid_trials_and_resumes_exactly(algorithm, budget):
    texts = ["x0 + x1 + x2 == 1", "x0 <= 3 * x1"]
    study = loglip.Study(
        MIXTURE[0], direction="maximize", parameter_constraints=texts, budget=budget, algorithm=algorithm
    )
    for index in range(budget):
        restored = loglip.Study.restore(study.checkpoint()) if index == budget - 3 else None
        trial = study.ask()
        assert restored is None or restored.ask().params == trial.params
        assert_constraints_hold(trial.params, texts)
        study.tell(trial, 3 * trial.params["x0"] + trial.params["x1"] + trial.params["x2"] / 2)
    assert study.best().params == pytest.approx({"x0": 0.75, "x1": 0.25, "x2": 0}, abs=0.01)


@pytest.mark.parametrize("algorithm", ["logli-paper", "hoo", "zooming", "ablin", "ucb1"])
def test_published_algorithm_rejects_constraints_and_conditions(algorithm):
    options = {"direction": "maximize", "budget": 10, "algorithm": algorithm}
    with pytest.raises(InvalidInput, match=f"'{algorithm}' cannot take parameter_constraints"):
        loglip.Study(MIXTURE[0], parameter_constraints=MIXTURE[1], **options)
    with pytest.raises(InvalidInput, match=f"'{algorithm}' cannot take `when`"):
        loglip.Study({"a": Int(0, 1), "b": Int(0, 1, when={"a": 1})}, **options)
