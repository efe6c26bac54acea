"""Objectives and outcome constraints: their syntax, the signed vector, and what a result must contain."""

import pickle

import pytest

from loglip import Infeasible, InvalidInput, LimitExceeded, Measurement, Study
from loglip_core.outcomes import Outcomes
from tests.core.helpers import LINE


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
@pytest.mark.parametrize(
    ("text", "name", "value", "expected_margins"),
    [
        ("memory <= 4096", "memory", 4000, [96]),
        ("4096 > memory", "memory", 5000, [-904]),
        ("2 * memory - 1 >= 5", "memory", 4, [1]),
        ("-memory <= -3", "memory", 4, [1]),
        ("1 <= memory <= 4", "memory", 2, [1, 2]),
        ("latency <= 1.5 * start.latency", "latency", 12, [3]),
        ("latency - start.latency >= -2", "latency", 12, [4]),
        ("yield >= 0.5", "yield", 0.75, [0.25]),
        ("'peak memory' <= 3", "peak memory", 1, [2]),
        ("val.loss <= start.val.loss", "val.loss", 4, [6]),
        ("cost <= 7", "cost", 5, [2]),
        ("cost >= 0.5 * start.cost + 1", "cost", 5, [-1]),
    ],
)
def test_margin_is_the_distance_from_the_bound_in_the_units_of_the_output(
    direction, text, name, value, expected_margins
):
    outcomes = Outcomes.from_arguments({"cost": direction}, [text])
    index = outcomes.names.index(name)
    mean, start_mean = (outcomes.to_vector({name: each})[index] for each in (value, 10))
    assert [each.compute_margin(mean, start_mean) for each in outcomes.constraints] == pytest.approx(expected_margins)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"objectives": {"a": "maximize"}, "direction": "maximize"}, "not both"),
        ({"objectives": {"a": "max"}}, "objective 'a' must be 'maximize' or 'minimize'"),
        ({"objectives": ["a"]}, "must be a dict"),
        ({"outcome_constraints": "a <= 1"}, "must be a list"),
        ({"outcome_constraints": ["a == 1"]}, "give a range"),
        ({"outcome_constraints": ["a + b <= 1"]}, "must compare one output"),
        ({"outcome_constraints": ["a * a <= 1"]}, "must compare one output"),
        ({"outcome_constraints": ["a <= start.b"]}, "must compare one output"),
        ({"outcome_constraints": ["1 <= 2"]}, "must compare one output"),
        ({"outcome_constraints": ["a <= 1", "a >= 2"]}, "no value of 'a' meets"),
        ({"outcome_constraints": ["a <= start.a"]}, "needs a start"),
        ({"outcome_constraints": ["x <= 1"]}, "move it to parameter_constraints"),
        ({"outcome_constraints": ["a <= 1"], "algorithm": "logli"}, "outcome_constraints needs algorithm 'guided'"),
        ({"max_step": 10, "algorithm": "logli"}, "max_step needs algorithm 'guided'"),
        ({"max_loss": 0.1}, "max_loss needs a start"),
        ({"max_exploration": 1.5}, "max_exploration must be from 0 to 1"),
    ],
)
def test_invalid_arguments_are_rejected_by_cause(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        Study(LINE, **({} if "objectives" in arguments else {"direction": "maximize"}), **arguments)


def test_ninth_objective_is_rejected():
    with pytest.raises(LimitExceeded, match="objectives is 9, and the limit is 8"):
        Study(LINE, objectives=dict.fromkeys("abcdefghi", "maximize"))


def create_constrained_study():
    return Study(LINE, objectives={"cost": "minimize"}, outcome_constraints=["memory <= 10"], log=True)


@pytest.mark.parametrize(
    "arguments",
    [
        ({"cost": Measurement(3, 0.5), "memory": Measurement(4, 0.25), "note": 7},),
        (Measurement(3, 0.5), {"memory": Measurement(4, 0.25), "note": 7}),
    ],
)
def test_both_forms_of_a_result_give_the_same_record(arguments):
    study = create_constrained_study()
    study.tell(study.ask(), *arguments)
    (record,) = study.log()
    assert (record.reward, record.sem) == (3, 0.5)
    assert record.metrics == {"cost": 3, "memory": 4, "note": 7}
    assert record.metric_sems == {"cost": 0.5, "memory": 0.25}


@pytest.mark.parametrize(
    ("invalid", "message"),
    [({"cost": 1}, "no value for 'memory'"), ({"memory": 1}, "no value for 'cost'"), (1.0, "no value for 'memory'")],
)
def test_missing_output_rejects_the_whole_batch(invalid, message):
    study = create_constrained_study()
    first, second = study.ask_batch(2)
    checkpoint = study.checkpoint()
    with pytest.raises(InvalidInput, match=message):
        study.tell_batch([(first, {"cost": 1, "memory": 1}), (second, invalid)])
    with pytest.raises(InvalidInput, match=f"earlier result 1: .*{message}"):
        study.add([({"x": 0.5}, invalid)])
    assert study.checkpoint() == checkpoint


def test_infeasible_names_the_closest_configuration_and_what_it_misses():
    study = create_constrained_study()
    assert study.best() is None
    for _ in range(12):
        trial = study.ask()
        study.tell(trial, {"cost": trial.params["x"], "memory": 13 - trial.params["x"]})
    with pytest.raises(Infeasible, match="misses 'memory <= 10' by 2") as raised:
        study.best()
    closest = pickle.loads(pickle.dumps(raised.value)).closest
    assert closest.params["x"] == max(record.params["x"] for record in study.log())
    assert closest.margins["memory <= 10"].mean == pytest.approx(closest.params["x"] - 3, abs=0.01)
    assert study.get_pareto_front() == []


def test_best_of_several_objectives_points_to_the_front():
    with pytest.raises(InvalidInput, match="get_pareto_front"):
        Study(LINE, objectives={"a": "maximize", "b": "minimize"}).best()
