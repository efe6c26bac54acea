"""`update_spec`: what is learned and what is pending survive it."""

import pytest

from loglip import Choice, Float, Infeasible, Int, InvalidInput, Study
from loglip_core.engine import StudyEngine
from loglip_core.spec import Spec
from tests.core.helpers import LINE, create_study, evaluate_tent, run_to_budget


def run_trials(study, count, evaluate=evaluate_tent):
    trials = []
    for _ in range(count):
        trials.append(study.ask())
        assert study.tell(trials[-1], evaluate(trials[-1].params))
    return trials


def test_widened_range_keeps_the_recommendation_and_reaches_the_new_optimum():
    study = create_study("guided", {"x": Float(0.5, 1)}, budget=30)
    run_trials(study, 15)
    before = study.best()
    study.update_spec(space=LINE)
    assert (study.best().params, study.best().mean) == (pytest.approx(before.params), before.mean)
    run_trials(study, 15)
    assert study.best().params["x"] == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    "changes", [{"space": {"x": Float(0.5, 0.9)}}, {"parameter_constraints": ["0.5 <= x <= 0.9"]}], ids=list
)
def test_removed_region_is_neither_proposed_nor_recommended(changes):
    study = create_study("guided", budget=40, start={"x": 0.3})
    run_trials(study, 20)
    study.update_spec(**changes)
    study = Study.restore(study.checkpoint())
    assert study.spec.start is None
    assert study.best() is None or 0.5 <= study.best().params["x"] <= 0.9
    assert study.predict({"x": 0.5}).mean == pytest.approx(0.8, abs=0.1)
    assert all(0.5 <= trial.params["x"] <= 0.9 for trial in run_trials(study, 20))
    assert study.best().params["x"] == pytest.approx(0.5, abs=0.02)


def test_choices_can_be_added_and_removed():
    def evaluate(params):
        return evaluate_tent(params) + {"a": 0, "b": 1, "c": 0.5}[params["solver"]]

    study = create_study("guided", LINE | {"solver": Choice(["a", "b"])}, budget=40, log=True)
    run_trials(study, 20, evaluate)
    assert study.best().params["solver"] == "b"
    study.update_spec(space=LINE | {"solver": Choice(["c", "a"])})
    assert {trial.params["solver"] for trial in run_trials(study, 20, evaluate)} <= {"a", "c"}
    study.correct(0, 0.0)
    assert study.best().params["solver"] == "c"


def test_added_parameter_has_its_previous_value_in_earlier_results():
    study, space = create_study("guided", log=True), LINE | {"n": Int(1, 9)}
    run_trials(study, 12)
    pending, expected = study.ask(), study.best().params | {"n": 4}
    with pytest.raises(InvalidInput, match="parameter 'n' is new, so previous_values"):
        study.update_spec(space=space)
    study.update_spec(space=space, previous_values={"n": 4})
    assert study.best().params == expected
    study.release(pending)
    assert study.ask().params == pending.params | {"n": 4}
    study.discard(next(record.number for record in study.log() if record.params["x"] != expected["x"]))
    assert study.best().params == expected


def test_parameter_of_a_new_choice_needs_no_previous_value():
    study = create_study("guided", LINE | {"solver": Choice(["a", "b"])}, log=True)
    run_trials(study, 8)
    expected = study.best().params
    study.update_spec(space=LINE | {"solver": Choice(["a", "b", "c"]), "n": Int(1, 9, when={"solver": ["c"]})})
    assert study.best().params == expected


def test_pending_trials_keep_their_ids_and_values_and_take_their_results():
    study = create_study("guided", budget=10, log=True)
    trials = study.ask_batch(6)
    study.update_spec(space={"x": Float(0.5, 2)}, outcome_constraints=["memory <= 1"])
    restored = Study.restore(study.checkpoint())
    assert [(t.id, t.params, t.seed) for t in restored.get_pending_trials()] == [
        (t.id, t.params, t.seed) for t in trials
    ]
    assert all(trial.params["x"] >= 0.5 for trial in restored.ask_batch(10))
    for each in study, restored:
        assert each.tell_batch([(trial, 1.0) for trial in trials]) == [True] * 6
        assert (each.status().completed, each.status().failed) == (6, 0)
    assert [record.params for record in study.log()] == [trial.params for trial in trials]
    with pytest.raises(InvalidInput, match="no value for 'memory'"):
        study.tell(study.ask(), 1.0)


def evaluate_with_memory(params):
    return {"reward": evaluate_tent(params), "memory": 1 - params["x"]}


def test_changed_bound_moves_the_recommendation_at_once():
    study = create_study("guided", outcome_constraints=["memory <= 0.9"])
    run_trials(study, 20, evaluate_with_memory)
    study.update_spec(outcome_constraints=["memory <= 0.5"])
    assert study.best().params["x"] >= 0.5
    study.update_spec(outcome_constraints=["memory <= -1"])
    with pytest.raises(Infeasible):
        study.best()
    study.update_spec(outcome_constraints=[])
    assert study.best().params["x"] == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("log", [True, False])
def test_new_constraint_is_met_with_or_without_logged_values(log):
    study = create_study("guided", budget=35, log=log)
    run_trials(study, 15, evaluate_with_memory)
    study.update_spec(outcome_constraints=["memory <= 0.5"])
    if log:
        assert study.best().params["x"] >= 0.5
    else:
        assert study.get_pareto_front() == []
    run_to_budget(study, lambda trial: evaluate_with_memory(trial.params))
    assert 0.5 <= study.best().params["x"] <= 0.55


def test_earlier_revision_joins_and_a_retried_update_changes_nothing():
    def create_spec(high, **options):
        return Spec.from_arguments({"x": Float(0, high)}, direction="maximize", **options)

    engine = StudyEngine(create_spec(1))
    for high, request_id in (2, "first"), (3, "second"), (2, "first"):
        engine.update_spec({"space": {"x": Float(0, high)}}, None, request_id)
    assert (engine.spec, engine.revision) == (create_spec(3), 2)
    assert [engine.find_differences(create_spec(high, log=True)) for high in (1, 2, 3)] == [[], [], []]
    assert "parameter 'x'" in engine.find_differences(create_spec(4))[0]


@pytest.mark.parametrize(
    ("algorithm", "changes", "message"),
    [
        ("guided", {"space": {"y": Float(0, 1)}}, "lacks parameter 'x'"),
        ("guided", {"seed": 3}, "cannot change 'seed'"),
        ("guided", {"previous_values": {"x": 0.5}}, "not a new parameter"),
        ("guided", {"space": {"x": Float(0.5, 1)}, "max_loss": 0.1}, "start"),
        ("guided", {"parameter_constraints": ["x >= 2"]}, "x >= 2"),
        ("logli", {"space": {"x": Float(0, 2)}}, "needs algorithm 'guided'"),
    ],
)
def test_invalid_update_changes_nothing(algorithm, changes, message):
    study = create_study(algorithm, start={"x": 0.3})
    run_trials(study, 3)
    checkpoint = study.checkpoint()
    with pytest.raises(InvalidInput, match=message):
        study.update_spec(**changes)
    assert study.checkpoint() == checkpoint


def test_edited_configuration_is_learned_and_logged():
    study = create_study("guided", log=True)
    assert study.tell(study.ask(), 5.0, params={"x": 0.125})
    assert next(study.log()).params == {"x": 0.125}
    assert study.best().params == {"x": 0.125}


@pytest.mark.parametrize("log", [True, False])
def test_constraint_on_an_unreported_output_can_be_removed_without_losing_results(log):
    study = create_study("guided", log=log)
    run_trials(study, 8)
    before = study.best()
    study.update_spec(outcome_constraints=["misspelled <= 1"])
    study.update_spec(outcome_constraints=[])
    assert (study.best().params, study.best().mean) == (before.params, pytest.approx(before.mean))


def test_edited_or_added_result_that_omits_an_added_parameter_has_its_previous_value():
    study = create_study("guided", log=True)
    earlier_trial = study.ask()
    study.update_spec(space=LINE | {"n": Int(1, 9)}, previous_values={"n": 4})
    assert study.tell(earlier_trial, 1.0, params={"x": 0.25})
    study.add([({"x": 0.5}, 0.5)])
    assert [record.params for record in study.log()] == [{"x": 0.25, "n": 4}, {"x": 0.5, "n": 4}]
    with pytest.raises(InvalidInput, match="parameter 'n'"):
        study.tell(study.ask(), 1.0, params={"x": 0.25})


def test_rebuild_learns_no_failure_from_a_trial_that_an_update_removed():
    study = create_study("guided", log=True)
    run_trials(study, 3)
    study.release(removed := study.ask())
    study.update_spec(space={"x": Float(2, 3)})
    study.ask()
    assert study.status().failed == 1
    study.update_spec(space=LINE)
    study.correct(0, 0.5)
    store = study.backend._engine.policy.algorithm.components.store
    assert removed.number in [record.number for record in study.log()]
    assert sum(row.failure_count for row in store.values()) == 0


def test_results_that_lack_an_added_output_survive_a_correction():
    study = create_study("guided", log=True)
    run_trials(study, 4)
    pending = study.ask()
    study.update_spec(outcome_constraints=["memory <= 1"])
    study.correct(0, -1.0)
    study.tell(pending, 0.5)
    store = study.backend._engine.policy.algorithm.components.store
    assert sum(row.count for row in store.values()) == 5
