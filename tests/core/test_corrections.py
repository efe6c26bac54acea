"""`correct` and `discard`: the log, the counts, retries, and the model that is rebuilt."""

import pytest

from loglip import InvalidInput, Measurement, Study
from loglip_core.engine import StudyEngine
from loglip_core.spec import Spec
from loglip_core.trial import Result
from tests.core.helpers import LINE, NOISE_STD, add_seeded_noise, create_study, evaluate_tent, run_to_budget
from tests.success_rate import assert_success_rate


def create_finished_study(budget=12, **arguments):
    study = create_study("guided", budget=budget, **{"log": True} | arguments)
    return study, run_to_budget(study, lambda trial: evaluate_tent(trial.params))


def test_correction_keeps_the_old_value_and_moves_the_recommendation_back():
    study, trials = create_finished_study()
    expected, worst = study.best(), min(trials, key=lambda trial: evaluate_tent(trial.params))
    study.correct(worst, 50)
    assert study.best().params == worst.params
    study.correct(worst.number, evaluate_tent(worst.params))
    assert (study.best().params, study.best().mean) == (expected.params, pytest.approx(expected.mean))
    record = list(study.log())[worst.number]
    assert [each.reward for each in record.corrections] == [evaluate_tent(worst.params), 50]
    assert (len(list(study.log())), study.status().completed) == (12, 12)


def test_discarded_trial_keeps_its_number_and_its_budget():
    study, trials = create_finished_study()
    best = study.best().params
    numbers = [trial.number for trial in trials if trial.params == best]
    for number in numbers:
        study.discard(number)
    restored = Study.restore(study.checkpoint())
    assert restored.best().params != best
    assert (restored.status().discarded, restored.status().finished) == (len(numbers), True)
    assert [record.number for record in study.log() if record.state == "discarded"] == numbers
    study.extend(1)
    assert study.ask().number == 12
    study.correct(numbers[0], Measurement(2, 0.001))
    assert (study.best().params, study.status().discarded) == (best, len(numbers) - 1)


def test_pending_trial_survives_a_correction():
    study, _ = create_finished_study()
    study.extend(2)
    trial = study.ask()
    study.correct(0, 0.1)
    for each in study, Study.restore(study.checkpoint()):
        (pending,) = each.get_pending_trials()
        assert (pending.id, pending.params, pending.seed) == (trial.id, trial.params, trial.seed)
        assert each.tell(trial, 0.5)


def test_retried_correction_does_not_overwrite_a_later_one():
    engine = StudyEngine(Spec.from_arguments(LINE, direction="maximize", log=True))
    (trial,) = engine.exchange([], 1, 0.0)[1]
    engine.exchange([Result(trial.id, 1.0)], 0, 0.0)
    for reward, request_id in (2.0, "first"), (3.0, "second"), (2.0, "first"):
        engine.correct_result(trial.id, reward, None, 1.0, request_id)
    assert (engine.log[0].reward, engine.get_recommendation().mean) == (3.0, 3.0)


def test_late_result_does_not_overwrite_the_correction_of_an_expired_trial():
    engine = StudyEngine(Spec.from_arguments(LINE, direction="maximize", log=True, budget=1))
    (trial,) = engine.exchange([], 1, 0.0, lease=1)[1]
    for now in 2.0, 4.0, 6.0:
        engine.exchange([], 1, now, lease=1)
    assert engine.get_status().failed == 1
    engine.correct_result(0, 2.0, None, 7.0)
    assert engine.exchange([Result(trial.id, 9.0)], 0, 8.0)[0] == [False]
    assert (engine.get_status().completed, engine.get_status().failed, engine.log[0].reward) == (1, 0, 2.0)


def test_correction_of_one_output_keeps_the_others():
    study = Study(LINE, objectives={"cost": "minimize"}, outcome_constraints=["memory <= 10"], log=True)
    trial = study.ask()
    study.tell(trial, {"cost": 30, "memory": 4, "note": 7})
    study.correct(trial, {"cost": 3, "memory": 4})
    assert next(study.log()).metrics == {"cost": 3, "memory": 4, "note": 7}


def test_correction_is_refused_by_cause():
    study, _ = create_finished_study()
    study.extend(1)
    pending, late_log = study.ask(), create_finished_study(log=False)[0]
    late_log.update_spec(log=True)
    late_log.extend(1)
    late_log.tell(late_log.ask(), 1)
    for target, trial, message in [
        (study, pending, "it is pending"),
        (study, 13, "has no trial 13"),
        (late_log, pending, "belongs to another study"),
        (late_log, 12, "its log lacks 12"),
        (Study.restore(study.checkpoint()), 0, "it has no log"),
        (create_study("logli", log=True), 0, "needs algorithm 'guided'"),
    ]:
        checkpoint = target.checkpoint()
        with pytest.raises(InvalidInput, match=message):
            target.correct(trial, 1)
        assert target.checkpoint() == checkpoint


def test_recommendation_is_near_the_optimum_after_a_tenfold_error_is_corrected():
    def is_success(seed):
        study, simulate = create_study("guided", budget=30, log=True, seed=seed), add_seeded_noise(evaluate_tent)
        trials = run_to_budget(study, lambda trial: simulate(trial) * (10 if trial.number == 3 else 1))
        study.correct(3, simulate(trials[3]))
        study.extend(30)
        run_to_budget(study)
        return 1 - evaluate_tent(study.best().params) <= 2 * NOISE_STD

    assert_success_rate(is_success)
