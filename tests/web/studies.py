"""Creates one study of each kind that the dashboard shows."""

import contextlib
import math
import random

from loglip import Choice, Float, Int

REACTOR_SPACE = {
    "temperature": Float(20, 120, step=0.5),
    "catalyst": Float(0.01, 10, log=True),
    "minutes": Int(5, 90),
    "solvent": Choice(["water", "ethanol", "acetone"]),
}
REACTOR_START = {"temperature": 50, "catalyst": 0.1, "minutes": 30, "solvent": "water"}
SQUARE = {"x": Float(0, 1), "y": Float(0, 1)}


def evaluate_reactor(trial):
    params, rng = trial.params, random.Random(trial.number)
    distance = ((params["temperature"] - 82) / 45) ** 2 + (math.log10(params["catalyst"]) / 2.5) ** 2
    penalty = {"water": 9, "ethanol": 0, "acetone": 5}[params["solvent"]] + 120 / params["minutes"]
    cost = 6 * params["catalyst"] + 0.2 * params["minutes"] + 0.1 * params["temperature"]
    return {"purity": 94 * math.exp(-distance / 2) - penalty + rng.gauss(0, 1), "cost": cost + rng.gauss(0, 0.3)}


def create_reactor_study(client, name, trial_count, **options):
    """A trial fails above 110 degrees, and so does trial 5."""
    options = {"objectives": {"purity": "maximize"}, "budget": 100, "start": REACTOR_START, "log": True} | options
    study = client.create_study(name, REACTOR_SPACE, **options)
    for _ in range(trial_count):
        trial = study.ask()
        if trial.params["temperature"] > 110 or trial.number == 5:
            study.fail(trial, "The mixture boiled over")
        else:
            study.tell(trial, evaluate_reactor(trial))
    return study


def create_square_study(client, name, trial_count, **options):
    study = client.create_study(name, SQUARE, **{"direction": "maximize", "budget": 50, "log": True} | options)
    for _ in range(trial_count):
        trial = study.ask()
        study.tell(trial, -math.dist(trial.params.values(), (0.3, 0.7)))
    return study


def create_pruning_study(client, name, trial_count):
    """Its `y` is conditional."""
    space = {"x": Float(0, 1), "kind": Choice(["plain", "tuned", None]), "y": Float(0, 1, when={"kind": ["tuned"]})}
    study = client.create_study(name, space, direction="minimize", budget=100, max_step=9, log=True)
    for _ in range(trial_count):
        trial = study.ask()
        loss = abs(trial.params["x"] - 0.3) + trial.params.get("y", 0.4)
        with contextlib.suppress(StopIteration):
            next(step for step in range(1, 9) if study.report_step(trial, step, loss + 1 / step))
        study.tell(trial, loss + 1 / 9)  # A pruned trial is no longer pending, so this changes nothing.
    return study
