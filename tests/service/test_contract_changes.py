"""`correct`, `discard` and `update_spec`, on every backend."""

import math

import pytest

import loglip
from loglip import Choice, Float, InvalidInput, Measurement
from tests.service.studies import LINE, get_log, run_trials


def run_study_with_typo(study):
    """Return 12 trials of a reward that peaks at 0.3, of which the worst was told as 100."""
    trials = study.ask_batch(12)
    worst = max(trials, key=lambda trial: trial.params["x"])
    study.tell_batch([(trial, 100 if trial == worst else -abs(trial.params["x"] - 0.3)) for trial in trials])
    return trials, worst


def test_correction_replaces_the_result_and_keeps_the_old_one(create):
    study, local = create(log=True), loglip.Study(LINE, direction="maximize", budget=50, log=True)
    for each in study, local:
        _, worst = run_study_with_typo(each)
        pending = each.ask()
        each.correct(worst, Measurement(50, sem=2))
        each.correct(worst.id, {"reward": 20, "note": Measurement(7, sem=1)})
        each.correct(worst.number, -0.7)
        assert each.tell(pending, -abs(pending.params["x"] - 0.3))
    record = list(study.log())[worst.number]
    assert (record.reward, [(each.reward, each.sem) for each in record.corrections]) == (
        -0.7,
        [(100, None), (50, 2), (20, None)],
    )
    assert record.finished <= record.corrections[0].replaced_at
    assert (study.status().completed, study.best().params["x"]) == (13, pytest.approx(0.3, abs=0.1))
    assert (get_log(study), study.best(), run_trials(study, 3)) == (get_log(local), local.best(), run_trials(local, 3))


def test_discarded_trial_keeps_its_number_and_its_spent_budget(create):
    study = create(log=True, budget=13)
    _, worst = run_study_with_typo(study)
    study.fail(failed := study.ask(), "diverged")
    study.discard(worst.number)
    study.correct(failed, None)
    assert study.status().failed == 1
    study.correct(failed, -1.0)
    assert study.status() == loglip.Status(12, 0, 0, 13, 0, 0, pruned=0, discarded=1)
    assert study.status().finished
    assert study.best().params["x"] == pytest.approx(0.3, abs=0.1)
    assert [(each.number, each.state, each.corrections[0].state) for each in study.log() if each.corrections] == [
        (worst.number, "discarded", "completed"),
        (12, "completed", "failed"),
    ]
    assert not study.tell(worst, 1.0)


def test_correction_needs_a_complete_log(create, restore):
    unlogged, logged = create(), create(log=True)
    run_trials(unlogged, 2)
    run_trials(logged, 2)
    late = restore(unlogged.checkpoint())
    late.update_spec(log=True)
    run_trials(late, 1)
    for study, number in (unlogged, 0), (restore(logged.checkpoint()), 0), (late, 2):
        with pytest.raises(InvalidInput, match="log"):
            study.correct(number, 1.0)
        with pytest.raises(InvalidInput, match="log"):
            study.discard(number)


def test_invalid_change_names_its_cause_and_changes_nothing(create):
    study, other = create(log=True), create()
    run_trials(study, 1)
    pending, other_trial = study.ask(), other.ask()
    before = study.checkpoint(), get_log(study), study.spec
    for call, cause in [
        (lambda: study.correct(0, math.nan), "finite number"),
        (lambda: study.correct(0, {"loss": 1}), "no value for 'reward'"),
        (lambda: study.correct(pending, 1.0), "pending"),
        (lambda: study.correct(other_trial, 1.0), "trial"),
        (lambda: study.correct(7, 1.0), "7"),
        (lambda: study.discard(-1), "the trial number must be at least 0"),
        (lambda: study.discard("0"), "a trial or its id"),
        (lambda: study.update_spec(seed=1), "seed"),
        (lambda: study.update_spec(space={"x": Float(2, 1)}), "parameter 'x'"),
        (lambda: study.update_spec(space={}), "at least one parameter"),
        (lambda: study.update_spec(space=LINE | {"y": Float(0, 1)}), "previous_values"),
        (lambda: study.update_spec(parameter_constraints="x <= 1"), "a list"),
        (lambda: study.update_spec(parameter_constraints=["z <= 1"]), "'z'"),
        (lambda: study.update_spec(max_exploration=2), "max_exploration"),
        (lambda: study.update_spec(max_exploration="all"), "max_exploration"),
        (lambda: study.update_spec(max_loss=0.1), "needs a start"),
        (lambda: study.update_spec(log=None), "log"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            call()
        assert (study.checkpoint(), get_log(study), study.spec) == before, cause


@pytest.mark.parametrize("has_log", [False, True])
def test_update_keeps_pending_trials_and_matches_the_in_process_study(create, has_log):
    old_space = {"x": Float(0, 1), "solver": Choice(["cg", "gmres"])}
    new_space = {"damping": Float(0, 1), "x": Float(0.2, 2), "solver": Choice(["cg", None])}
    study, local = create(old_space, log=has_log), loglip.Study(old_space, direction="maximize", budget=50, log=has_log)
    for each in study, local:
        run_trials(each, 6)
        requeued, pending = each.ask_batch(2)
        each.release(requeued)
        each.update_spec(space=new_space, previous_values={"damping": 0.5})
        assert dict(each.spec.space) == new_space
        assert [(trial.id, trial.params) for trial in each.get_pending_trials()] == [
            (trial.id, trial.params) for trial in (requeued, pending)
        ]
        assert each.tell(pending, 0.5)
    assert run_trials(study, 4) == run_trials(local, 4)
    assert (study.status(), study.best(), get_log(study)) == (local.status(), local.best(), get_log(local))
    assert list(study.ask().params) == ["x", "solver", "damping"]


def test_update_sets_and_clears_each_option(create, restore):
    study = create(start={"x": 0.5})
    original = study.spec
    changes = {
        "parameter_constraints": ("x <= 0.9",),
        "outcome_constraints": ("reward >= 0",),
        "max_exploration": 0.0,
        "max_loss": 0.5,
        "log": True,
    }
    study.update_spec(**changes)
    assert {name: getattr(restore(study.checkpoint()).spec, name) for name in changes} == changes
    assert [trial.params for trial in study.ask_batch(3)] == [{"x": 0.5}] * 3
    study.update_spec(**{name: getattr(original, name) for name in changes})
    assert study.spec == original
