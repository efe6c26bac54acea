"""The studies of the fixtures. Each scenario drives a study into a state that sets its `required_fields`."""

import random
from collections.abc import Callable
from typing import NamedTuple

import loglip

PLANE = {"x": ["Float", [0, 1], {}], "y": ["Float", [-2, 12], {}]}
TEN_FLOATS = PLANE | {f"z{index}": ["Float", [0, 1], {}] for index in range(8)}
FINITE = {"x": ["Float", [0, 1], {"step": 0.1}], "n": ["Int", [1, 8], {}]}
LONG_CHOICE = {"x": ["Float", [0, 1], {}], "label": ["Choice", [list("abcdefghijklm")], {}]}
MIXED = {
    "x": ["Float", [0, 1], {}],
    "rate": ["Float", [1e-5, 0.1], {"log": True}],
    "fraction": ["Float", [0.1, 0.7], {"step": 0.2}],
    "n": ["Int", [-4, 11], {"step": 3}],
    "size": ["Int", [1, 4096], {"log": True}],
    "constant": ["Float", [2, 2], {}],
    "solver": ["Choice", [["cg", "größe", 1, 1.0, True]], {}],
    "ad": ["Tree", [{"sport": ["tennis", "golf"], "home": {"light": ["lamp"], "seat": ["sofa", 7]}}], {}],
}
MIXED_START = {"x": 0.8, "rate": 0.001, "fraction": 0.3, "n": 5, "size": 64, "constant": 2, "solver": True, "ad": 7}
SMALL_MIXED = {name: MIXED[name] for name in ("x", "solver")}


class Clock:
    """Replaces time.time, so that leases expire without a wait and lie in the past of every test run."""

    now = 1_700_000_000.0


def evaluate_cone(trial, noise=0.1, seed_noise=0.0):
    """Return a reward with independent `noise`, plus `seed_noise` that is equal for equal trial seeds."""
    params = trial.params
    mean = 1 - abs(params["x"] - 0.3) - abs(params.get("y", 4) - 4) / 14 - abs(params.get("n", 5) - 5) / 20
    return mean + random.Random(trial.number).gauss(0, noise) + random.Random(trial.seed).gauss(0, seed_noise)


def evaluate_with_failures(trial):
    return None if trial.params["x"] > 0.85 or trial.number % 17 == 0 else evaluate_cone(trial)


def evaluate_with_drift(trial):
    return evaluate_cone(trial, 0.05) + 0.004 * trial.number


def evaluate_with_outliers(trial):
    return evaluate_cone(trial, 0.05) + {40: 30, 90: -1e9}.get(trial.number, 0)


def evaluate_with_early_outlier(trial):
    return 100 if trial.number == 3 else evaluate_cone(trial)


def evaluate_intermittently(trial):
    return None if trial.number >= 50 and trial.number % 4 else evaluate_cone(trial)


def evaluate_until_outage(trial):
    return None if trial.number >= 50 and trial.params["x"] < 0.6 else evaluate_cone(trial)


def run_trials(study, count, objective=evaluate_cone, batch_size=1):
    sign = 1 if study.spec.direction == "maximize" else -1
    while count:
        for trial in study.ask_batch(min(count, batch_size)):
            count -= 1
            Clock.now += 0.25
            if (reward := objective(trial)) is None:
                study.fail(trial, f"trial {trial.number} diverged: Δ > 1")
            else:
                study.tell(trial, sign * reward, metrics={"steps": trial.number + 1, "val/loss": -reward})


def run_then_ask(count, objective=evaluate_cone, batch_size=1, pending_count=3):
    def drive(study):
        run_trials(study, count, objective, batch_size)
        if pending_count:
            study.ask_batch(pending_count)

    return drive


def drive_shared_seeds(study):
    run_then_ask(130, lambda trial: evaluate_cone(trial, 0.01, 0.2), pending_count=2)(study)


def drive_extended(study):
    """Add results in two requests, spend the first budget, extend it, and stop near the new one."""
    study.add([(MIXED_START | {"x": 0.25}, -0.9), (MIXED_START | {"x": 0.95}, None)])
    study.add([(MIXED_START | {"x": 0.25}, -0.95)])
    run_trials(study, 40, evaluate_with_failures)
    study.extend(40)
    run_then_ask(36, evaluate_with_failures, pending_count=2)(study)


def drive_leases(study):
    """Leave trials in every lease state, on three pages of a store. Return the ids of the written-off trials."""
    run_trials(study, 20, evaluate_with_failures)
    trials = study.ask_batch(3, lease=1)
    for _ in range(2):
        Clock.now += 10
        assert study.ask_batch(3, lease=1) == trials
    Clock.now += 10
    assert study.exchange([], 3, timeout=0) == []  # The third expiry writes all three off.
    assert study.tell(trials[0], 0.25, metrics={"late": 1})  # The release logs this trial a second time.
    study.extend(2)
    expired = study.ask_batch(2, lease=1)
    Clock.now += 10
    assert study.ask_batch(2, lease=1) == expired
    study.extend(160)
    batch = study.ask_batch(140, lease=3600)
    assert all([study.renew(batch[0], 7200), study.release(batch[1]), study.release(batch[-1])])
    assert study.tell(batch[70], 0.5)
    return [trial.id for trial in trials[1:]]


def drive_abandoned(study):
    run_trials(study, 30)
    for _ in range(3):
        study.ask_batch(4)


class Scenario(NamedTuple):
    space: dict
    options: dict  # Keyword arguments of create_study. The seed is the first that sets `required_fields`.
    drive: Callable
    required_fields: str = ""


def define_scenario(algorithm, budget, drive, required_fields="", space=PLANE, **options):
    defaults = {"direction": "maximize", "algorithm": algorithm, "budget": budget}
    return Scenario(space, defaults | options, drive, required_fields)


SCALE = {"lipschitz": 2.0, "noise": 0.1}
START = {"x": 0.9, "y": 1.5}
PAPER = loglip.LogLiPaper(**SCALE, delta=0.05, pulls=100, slack=2)
SCENARIOS = {
    "guided-empty": define_scenario("guided", 12, run_then_ask(0, pending_count=0)),
    "guided-initial-design": define_scenario("guided", 20, run_then_ask(3), start=START),
    "guided-only-failures": define_scenario("guided", 20, run_then_ask(6, lambda trial: None)),
    "guided-finished": define_scenario("guided", 30, run_then_ask(30, pending_count=0), log=True),
    "guided-shared-seeds": define_scenario("guided", 170, drive_shared_seeds, "Blocks.cleaned GuidedState.plan"),
    "guided-drift": define_scenario(
        loglip.Guided(share_seeds=False), 270, run_then_ask(220, evaluate_with_drift), "Baseline.trend Baseline.scatter"
    ),
    "guided-cell-elimination": define_scenario(
        "guided", 500, run_then_ask(420, batch_size=12, pending_count=30), "Cursor.floor Allowance.sweep"
    ),
    "guided-outliers": define_scenario(
        "guided", 140, run_then_ask(139, evaluate_with_early_outlier), "GuidedState.outliers"
    ),
    "guided-failing-incumbent": define_scenario(
        "guided", 90, run_then_ask(89, evaluate_intermittently), "GuidedState.elsewhere Incumbent.failures"
    ),
    "guided-finite": define_scenario(
        "guided", 110, run_then_ask(75, lambda trial: evaluate_cone(trial, 0)), "Tour.settings", FINITE
    ),
    "guided-binary": define_scenario(
        "guided", 50, run_then_ask(20, lambda trial: float(trial.params["x"] < 0.5)), "Noise.tied Noise.grain"
    ),
    "guided-long-choice": define_scenario("guided", 130, run_then_ask(85), "Tour.values", LONG_CHOICE),
    "guided-ten-floats": define_scenario("guided", 220, run_then_ask(190, batch_size=4), "", TEN_FLOATS),
    "guided-window": define_scenario(loglip.Guided(window=50), 95, run_then_ask(65), "WindowState.count"),
    "guided-extended": define_scenario(
        "guided",
        40,
        drive_extended,
        "Checkpoint.start Checkpoint.start_failures",
        MIXED,
        direction="minimize",
        start=MIXED_START,
        log=True,
    ),
    "guided-leases": define_scenario("guided", 23, drive_leases, "PendingTrials.expiries", log=True),
    "guided-abandoned": define_scenario("guided", None, drive_abandoned, "Checkpoint.abandoned", max_pending=5),
    "logli-leases": define_scenario("logli", 23, drive_leases, "PendingTrials.due", SMALL_MIXED, log=True),
    "logli-drift": define_scenario("logli", 440, run_then_ask(400, evaluate_with_drift), "Drift.level", start=START),
    "logli-outliers": define_scenario(
        "logli", 200, run_then_ask(160, evaluate_with_outliers), "LogLiState.outliers LogLiState.disasters"
    ),
    "logli-climb": define_scenario(
        "logli", 1260, run_then_ask(1000, evaluate_with_failures, 250, 230), "Climb.wanted Contender.failures"
    ),
    "logli-failures": define_scenario(
        "logli", 130, run_then_ask(100, evaluate_until_outage), "Visit.failures", direction="minimize"
    ),
    "logli-window": define_scenario(loglip.LogLi(window=50), 150, run_then_ask(115), "WindowState.count"),
    "logli-paper": define_scenario(
        PAPER, 330, run_then_ask(280, batch_size=5, pending_count=60), "LogLiPaperState.current"
    ),
    "logli-paper-cleanup": define_scenario(PAPER, 330, run_then_ask(322), "LogLiPaperState.cleanup"),
    "logli-paper-only-failures": define_scenario(
        PAPER, 40, run_then_ask(1, lambda trial: None), "LogLiPaperState.unscored"
    ),
    "hoo": define_scenario(loglip.Hoo(**SCALE), 90, run_then_ask(60, evaluate_with_failures), start=START),
    "zooming": define_scenario(
        loglip.Zooming(**SCALE), 90, run_then_ask(60, evaluate_with_failures), "ZoomingState.unchecked"
    ),
    "ablin": define_scenario(
        loglip.ABLiN(**SCALE, zooming_dimension=1, pulls=8, slack=2, edges=(0.5, 0.25, 0.125)),
        60,
        run_then_ask(25, evaluate_with_failures),
        "ABLiNState.answer ABLiNState.proposed",
    ),
    "ucb1": define_scenario(
        loglip.Ucb1(**SCALE, points=4), 90, run_then_ask(60, evaluate_with_failures), "", SMALL_MIXED, log=True
    ),
}
