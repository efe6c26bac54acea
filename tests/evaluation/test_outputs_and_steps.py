"""`Study.optimize` with named outputs, and with a generator of steps."""

import math
import signal
import time
from concurrent.futures import Executor, ThreadPoolExecutor

import pytest

import loglip
from tests.evaluation.helpers import create_line_study

SPACE = {"x": loglip.Float(0, 1)}
MAX_STEP = 8


@pytest.fixture(params=["inline", "process", "threads"])
def runner_options(request):
    with ThreadPoolExecutor(2) as pool:
        yield {"inline": {}, "process": {"run_timeout": 60}, "threads": {"executor": pool}}[request.param]


def test_mapping_is_modeled_and_an_invalid_one_fails_only_its_trial(runner_options):
    def evaluate_trial(trial):
        x = trial.params["x"]
        outputs = {
            "reward": x,
            "load": loglip.Measurement(2 * x, sem=0.001),
            "twice": 2 * x,
            "note": "a",
            "r": math.nan,
        }
        return {1: {"reward": x}, 2: outputs | {"load": math.inf}, 3: x}.get(trial.number, outputs)

    study = create_line_study(14, outcome_constraints=["load <= 1"])
    best = study.optimize(evaluate_trial, **runner_options)
    assert best.params["x"] <= 0.5
    log = sorted(study.log(), key=lambda record: record.number)
    reasons = ["no value for 'load'", "output 'load' must be", "must return a dict with 'reward', 'load'"]
    assert [expected in record.reason for expected, record in zip(reasons, log[1:4], strict=True)] == [True] * 3
    for record in log[4:]:
        assert record.metrics == dict.fromkeys(["load", "twice"], 2 * record.params["x"])
        assert record.metric_sems == {"load": 0.001}


def test_several_objectives_return_the_front(capsys):
    study = loglip.Study(SPACE, objectives={"gain": "maximize", "cost": "minimize"}, budget=8)
    front = study.optimize(lambda trial: {"gain": trial.params["x"], "cost": trial.params["x"] ** 2})
    assert front == study.get_pareto_front()
    assert len(front) > 1
    assert f"front of {len(front)} configurations, gain " in capsys.readouterr().err


def test_results_are_kept_when_nothing_is_feasible(capsys):
    study = create_line_study(6, outcome_constraints=["load <= -1"])
    with pytest.raises(loglip.Infeasible):
        study.optimize(lambda trial: {"reward": 1, "load": trial.params["x"]})
    assert study.status().completed == 6
    progress = capsys.readouterr().err
    assert "no feasible configuration yet" in progress
    assert "load <= -1: violated, margin -1" in progress


def test_pruned_generator_is_closed_at_its_step(runner_options, tmp_path):
    def train(trial):
        try:
            for step in range(1, MAX_STEP + 1):
                yield step, (1 - abs(trial.params["x"] - 0.3)) * (1 - 0.5**step)
        finally:
            (tmp_path / str(trial.number)).write_text(str(step))

    study = create_line_study(16, max_step=MAX_STEP)
    study.optimize(train, **runner_options)
    assert (study.status().spent, study.status().failed, study.status().pending) == (16, 0, 0)
    assert study.status().pruned
    for record in study.log():
        last_step = int((tmp_path / str(record.number)).read_text())
        assert (record.steps[-1].step, record.is_pruned) == (last_step, last_step < MAX_STEP)
        assert record.reward == (None if record.is_pruned else record.steps[-1].values["reward"])


def test_generator_result_is_its_return_value_and_a_bad_step_fails_its_trial():
    def train(trial):
        yield {1: 0.5, 2: (MAX_STEP + 1, 0.5)}.get(trial.number, (1, math.nan))
        yield 2, {"reward": 0.25, "rate": 3}
        return 7 if trial.number == 0 else None

    study = create_line_study(4, max_step=MAX_STEP)
    study.optimize(train)
    log = list(study.log())
    assert [record.reward for record in log] == [7, None, None, 0.25]
    assert ("(step, value) pairs" in log[1].reason, "max_step is 8" in log[2].reason) == (True, True)


def generate_steps(trial):
    yield from ((step, trial.params["x"]) for step in range(1, MAX_STEP + 1))


def test_generator_needs_max_step():
    with pytest.raises(loglip.InvalidInput, match="needs max_step"):
        create_line_study(2).optimize(generate_steps)


def test_executor_that_cannot_report_steps_warns_and_completes_every_trial():
    class OtherExecutor(Executor):
        def submit(self, *arguments):
            return pool.submit(*arguments)

    study = create_line_study(3, max_step=MAX_STEP)
    with ThreadPoolExecutor(1) as pool, pytest.warns(UserWarning, match="no trial is pruned"):
        study.optimize(generate_steps, executor=OtherExecutor())
    assert [(record.reward, record.steps) for record in study.log()] == [(each.params["x"], ()) for each in study.log()]


def test_run_timeout_covers_all_steps_of_a_run():
    def train(trial):
        while True:
            time.sleep(0.02)
            yield 1, 1.0

    with pytest.raises(loglip.RunsFailed, match=r"timed out after 0\.2 s"):
        create_line_study(1, max_step=MAX_STEP).optimize(train, run_timeout=0.2)


@pytest.mark.usefixtures("default_sigint_handler")
def test_sigint_is_deferred_while_a_step_is_reported(monkeypatch):
    study, steps = create_line_study(3, max_step=MAX_STEP), []
    monkeypatch.setattr(
        study.backend, "report_step", lambda *step: signal.raise_signal(signal.SIGINT) or steps.append(step)
    )
    with pytest.raises(KeyboardInterrupt):
        study.optimize(generate_steps)
    assert (len(steps), study.status().spent, study.ask().number) == (1, 0, 0)


def test_outage_during_a_step_does_not_fail_the_trial(monkeypatch):
    study, calls = create_line_study(2, max_step=MAX_STEP), []

    def raise_unavailable(*step):
        calls.append(step)
        raise loglip.Unavailable("no server")

    monkeypatch.setattr(study.backend, "report_step", raise_unavailable)
    study.optimize(generate_steps)
    assert (study.status().completed, len(calls)) == (2, 2)
