"""`Study.optimize` with `target` or `min_gain`."""

import math
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import loglip
from tests.evaluation.helpers import create_line_study, evaluate_cone

SPACE = {"x": loglip.Float(0, 1)}


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_target_stops_the_study_and_a_resumed_call(direction, sign, capsys):
    study = loglip.Study(SPACE, direction=direction, budget=100)
    best = study.optimize(lambda trial: sign * evaluate_cone(trial), target=sign * 0.9)
    status = study.status()
    assert (1 - abs(best.params["x"] - 0.3) >= 0.9, not status.finished, status.pending) == (True, True, 0)
    assert f"The target of {sign * 0.9} was reached" in capsys.readouterr().err
    study.optimize(evaluate_cone, target=sign * 0.9)
    assert study.status() == status


def test_single_high_result_does_not_reach_the_target():
    """No configuration has a mean above 0, and a sixth of all results exceed the target."""
    study, rng = create_line_study(40), random.Random(0)
    study.optimize(lambda trial: rng.gauss(0, 1), target=1)
    assert max(record.reward for record in study.log()) > 1
    assert study.status().finished


@pytest.mark.parametrize(
    ("count", "half_width", "expected"),
    [(2, 0.05, False), (2, 0.001, True), (9, 0.05, True), (9, 0.2, False), (1, math.inf, False)],
)
def test_interval_of_few_results_must_clear_the_target_by_far(monkeypatch, count, half_width, expected):
    study = create_line_study(1)
    monkeypatch.setattr(
        study.backend, "best", lambda: loglip.Estimate({"x": 0}, 1.1, 1.1 - half_width, 1.1 + half_width, count)
    )
    study.optimize(evaluate_cone, target=1)
    assert study.status().finished != expected


def test_runs_in_progress_are_recorded_when_the_target_is_reached():
    study, started = create_line_study(100), []
    with ThreadPoolExecutor(3) as pool:
        study.optimize(lambda trial: started.append(trial) or evaluate_cone(trial), executor=pool, target=0.5)
    assert len(started) == study.status().completed < 100


def test_min_gain_stops_near_the_optimum(capsys):
    study = create_line_study(200)
    best = study.optimize(lambda trial: -((trial.params["x"] - 0.3) ** 2), min_gain=0.01)
    assert not study.status().finished
    assert -best.mean < 0.01 * 0.0625  # The median over the space is -0.0625.
    assert "below the minimum of 0.01" in capsys.readouterr().err


def test_infeasible_configuration_does_not_reach_the_target():
    study = create_line_study(6, outcome_constraints=["load <= -1"])
    with pytest.raises(loglip.Infeasible):
        study.optimize(lambda trial: {"reward": 1, "load": trial.params["x"]}, target=0)
    assert study.status().finished


@pytest.mark.parametrize(
    ("study_options", "options", "message"),
    [
        ({"objectives": {"a": "maximize", "b": "maximize"}}, {"target": 1}, "one objective"),
        ({"direction": "maximize", "algorithm": "logli"}, {"min_gain": 0.1}, "needs algorithm"),
        ({"direction": "maximize"}, {"min_gain": 5}, "min_gain"),
        ({"direction": "maximize"}, {"target": math.nan}, "target"),
    ],
)
def test_invalid_criterion_is_rejected_before_any_trial(study_options, options, message):
    study = loglip.Study(SPACE, **study_options)
    with pytest.raises(loglip.InvalidInput, match=message):
        study.optimize(evaluate_cone, **options)
    assert study.status().pending == 0
