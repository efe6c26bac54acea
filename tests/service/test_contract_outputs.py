"""Named outputs, constraints, conditional parameters and intermediate steps, on every backend."""

import math
import pickle

import numpy as np
import pytest

import loglip
from loglip import Choice, Float, Infeasible, Int, InvalidInput, Measurement
from tests.service.studies import LINE, get_log

CONSTRAINED = {"direction": None, "objectives": {"gain": "maximize"}, "outcome_constraints": ["power <= 5"]}
TWO_OBJECTIVES = {"direction": None, "objectives": {"lift": "maximize", "drag": "minimize"}}
GRID = [index / 10 for index in range(11)]


def test_log_keeps_named_outputs_and_their_standard_errors(create):
    study = create(log=True, **CONSTRAINED)
    first, second, third, fourth = study.ask_batch(4)
    assert study.tell(first, {"gain": Measurement(1, 0.5), "power": np.float32(2), "note": 7})
    assert study.tell(second, 3.0, {"power": Measurement(4, 0.25)})
    assert study.tell_batch([(third, {"gain": 5, "power": 6}), (third, {"gain": 0, "power": 0})]) == [True, False]
    assert study.exchange([(fourth, {"gain": 7, "power": 8})], 0) == []
    study.add([({"x": 0.5}, {"gain": 9, "power": Measurement(10, 1)}), ({"x": 0.25}, None)])
    assert [(each.reward, each.sem, each.metrics, each.metric_sems) for each in study.log()] == [
        (1, 0.5, {"gain": 1, "power": 2, "note": 7}, {"gain": 0.5}),
        (3, None, {"gain": 3, "power": 4}, {"power": 0.25}),
        (5, None, {"gain": 5, "power": 6}, {}),
        (7, None, {"gain": 7, "power": 8}, {}),
        (9, None, {"gain": 9, "power": 10}, {"power": 1}),
        (None, None, {}, {}),
    ]


def test_invalid_outputs_change_nothing(create):
    study, valid = create(**CONSTRAINED), {"gain": 1, "power": 1}
    first, second = study.ask_batch(2)
    checkpoint = study.checkpoint()
    for call, cause in [
        (lambda: study.tell(first, {"gain": 1}), "no value for 'power'"),
        (lambda: study.tell(first, 1.0), "no value for 'power'"),
        (lambda: study.tell(first, {}), "outputs|no value for"),
        (lambda: study.tell(first, valid | {"power": math.nan}), "output 'power' must be a finite number"),
        (lambda: study.tell(first, valid | {"power": Measurement(1, -1)}), "sem of output 'power'"),
        (lambda: study.tell(first, valid | {3: 1}), "an output's name"),
        (lambda: study.tell(first, valid, {"power": 2}), "two values for 'power'"),
        (lambda: study.tell_batch([(first, valid), (second, {"power": 1})]), "no value for 'gain'"),
        (lambda: study.add([({"x": 0}, valid), ({"x": 1}, {"gain": 1})]), "result 2: .*no value for 'power'"),
        (lambda: study.tell(first, valid, params={"y": 1}), "no parameter 'y'"),
        (lambda: study.tell(first, valid, params={}), "parameter 'x'"),
        (lambda: study.tell(first, valid, params={"x": object()}), "got <object"),
        (lambda: study.tell(first, valid, params=[1]), "params must be a dict"),
        (lambda: study.report_step(first, 1, 1.0), "max_step"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            call()
        assert study.checkpoint() == checkpoint, cause


def test_recommendation_meets_the_constraint_and_equals_that_of_the_restored_study(create):
    study = create(**CONSTRAINED)
    study.add([({"x": x}, {"gain": x, "power": 9 * x}) for x in GRID] * 2)
    best = study.best()
    assert (best.params, list(best.metrics), list(best.margins)) == ({"x": 0.5}, ["gain", "power"], ["power <= 5"])
    assert (best.metrics["power"].mean, best.margins["power <= 5"].mean) == pytest.approx((4.5, 0.5), abs=0.1)
    assert best.feasibility >= 0.95
    restored = loglip.Study.restore(study.checkpoint())
    assert repr((best, study.predict({"x": 0.33}))) == repr((restored.best(), restored.predict({"x": 0.33})))


def test_infeasible_error_has_the_closest_configuration_and_can_be_pickled(create):
    study = create(**CONSTRAINED)
    study.add([({"x": x}, {"gain": x, "power": 6 + 9 * x}) for x in GRID])
    with pytest.raises(Infeasible, match="power <= 5") as raised:
        study.best()
    with pytest.raises(Infeasible) as expected:
        loglip.Study.restore(study.checkpoint()).best()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.closest) == (str(expected.value), expected.value.closest)
    assert (copy.closest.params, copy.closest.feasibility < 0.95) == ({"x": 0}, True)
    assert study.get_pareto_front() == []


def test_pareto_front_has_only_non_dominated_configurations(create):
    study = create(**TWO_OBJECTIVES)
    assert study.get_pareto_front() == []
    study.add([({"x": x}, {"lift": -((x - 0.7) ** 2), "drag": (x - 0.3) ** 2}) for x in GRID] * 2)
    front = study.get_pareto_front()
    assert sorted(each.params["x"] for each in front) == pytest.approx([0.3, 0.4, 0.5, 0.6, 0.7])
    assert repr(front) == repr(loglip.Study.restore(study.checkpoint()).get_pareto_front())
    with pytest.raises(InvalidInput, match="get_pareto_front"):
        study.best()


def test_conditional_trials_match_the_in_process_study(create):
    values = [None, (1, 2), (1.0, 2), (True, 2), (), ("a", (None,))]
    space = {
        "layers": Choice(values),
        "depth": Int(1, 9, when={"layers": [None]}),
        "rate": Float(0, 1, when={"layers": [()]}),
    }
    study, local = create(space, log=True), loglip.Study(space, direction="maximize", budget=50, log=True)
    trials, expected = study.ask_batch(24), local.ask_batch(24)
    expected_params = repr([trial.params for trial in expected])
    assert repr([trial.params for trial in trials]) == expected_params
    assert repr([trial.params for trial in study.get_pending_trials()]) == expected_params
    assert {tuple(trial.params) for trial in trials} == {("layers",), ("layers", "depth"), ("layers", "rate")}
    assert {repr(trial.params["layers"]) for trial in trials} == set(map(repr, values))
    for each, batch in (study, trials), (local, expected):
        each.tell_batch([(trial, len(trial.params)) for trial in batch])
        each.add([({"layers": (1.0, 2)}, 0.5)])
    assert repr((get_log(study), study.best(), study.spec)) == repr((get_log(local), local.best(), local.spec))


def test_every_trial_meets_the_parameter_constraints(create):
    study = create({name: Float(0, 1) for name in "abc"}, parameter_constraints=["a + b + c == 1", "a * b <= 0.1"])
    for trial in study.ask_batch(8):
        a, b, c = trial.params.values()
        assert (a + b + c == pytest.approx(1, abs=1e-6), a * b <= 0.1) == (True, True)


def test_edited_configuration_is_learned_and_logged(create):
    study = create(log=True)
    assert study.tell(study.ask(), 1.0, params={"x": np.float32(0.125)})
    assert [(each.number, each.params) for each in study.log()] == [(0, {"x": 0.125})]
    assert study.best().params == {"x": 0.125}


def test_pending_trials_are_listed_in_order_across_pages(create):
    study = create(budget=2_100, algorithm="logli")
    assert study.get_pending_trials() == []
    first, *trials = study.ask_batch(2_100, lease=60)
    study.tell(first, 1.0)
    study.release(trials[0])
    pending = study.get_pending_trials()
    assert [(each.id, each.number, each.params, each.seed) for each in pending] == [
        (each.id, each.number, each.params, each.seed) for each in trials
    ]
    assert study.tell(pending[-1], 1.0)


@pytest.mark.parametrize("backend", ["local", "file"], indirect=True)
def test_backend_reports_leases_remaining_gain_and_repeated_request_ids(create):
    study = create()
    assert study.backend.estimate_remaining_gain() is None
    study.release(study.ask_batch(2, lease=60)[0])
    requeued, leased = study.backend.list_pending_trials()
    assert (requeued.is_leased, leased.is_leased, round(leased.deadline - leased.issued_at)) == (False, True, 60)
    for _ in range(2):
        study.backend.add([({"x": x}, -((x - 0.33) ** 2)) for x in GRID * 2], request_id="repeated")
    assert study.status().added == 22
    for trial in study.ask_batch(20):
        study.tell(trial, -((trial.params["x"] - 0.33) ** 2))
    expected_gain = loglip.Study.restore(study.checkpoint()).backend.estimate_remaining_gain()
    assert study.backend.estimate_remaining_gain() == expected_gain >= 0


def run_curve(study, trial, final_value):
    """Report the 8 steps of a curve that converges to `final_value`. Return whether the trial was pruned."""
    for step in range(1, 8):
        value = final_value - 0.1 / step
        if study.report_step(trial, step, value if step % 2 else {"reward": Measurement(value, 0.01)}):
            return True
    return not study.tell(trial, final_value - 0.1 / 8)


def test_hopeless_trial_is_pruned_once_and_spends_budget(create):
    study = create(max_step=8, log=True, budget=13)
    local = loglip.Study(LINE, direction="maximize", max_step=8, log=True, budget=13)
    for each in study, local:
        pruned = [
            run_curve(each, trial := each.ask(), trial.params["x"] - 50 * (trial.number == 12)) for _ in range(13)
        ]
        checkpoint = each.checkpoint()
        assert [pruned[-1], each.report_step(trial, 7, 1.0), each.tell(trial, 1.0)] == [True, True, False]
        assert each.checkpoint() == checkpoint
    status, record = study.status(), get_log(study)[-1]
    assert (status.pruned, status.failed, status.finished) == (sum(pruned), 0, True)
    assert (record.state, record.reward, record.steps[-1].values["reward"] < -48) == ("pruned", None, True)
    assert get_log(study) == get_log(local)


def test_invalid_step_changes_nothing(create):
    study = create(max_step=8)
    trial = study.ask()
    checkpoint = study.checkpoint()
    for step, value, cause in [
        (9, 1.0, "max_step is 8"),
        (-1, 1.0, "the step must be at least 0"),
        (1.5, 1.0, "an integer"),
        (1, math.nan, "finite number"),
        (1, None, "finite number"),
        (1, {"reward": "high"}, "output 'reward'"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            study.report_step(trial, step, value)
        assert study.checkpoint() == checkpoint, cause
