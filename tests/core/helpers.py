"""Small spaces and objectives, and a loop that runs a study on them."""

import dataclasses
import random

from loglip import Choice, Float, Int, Study, Tree
from loglip_core.algorithms import registry

NOISE_STD = 0.05

LINE = {"x": Float(0, 1)}
PLANE = {"x": Float(0, 1), "y": Float(0, 1)}
MIXED = {
    "x": Float(0, 1),
    "n": Int(1, 9, log=True),
    "solver": Choice(["cg", 1, True]),
    "ad": Tree({"sport": {"racket": ["tennis", "squash"], "club": ["golf"]}, "home": ["lamp"]}),
    "fixed": Float(2, 2),
}

# Options for the algorithms that have them. With the constants of the proofs, a short test would finish no round.
_TEST_OPTIONS = {"noise": NOISE_STD, "pulls": 2.0, "slack": 1.0}


def create_test_options(name, **values):
    fields = {field.name for field in dataclasses.fields(registry.ALGORITHMS[name])}
    return registry.create_options(name, {key: value for key, value in _TEST_OPTIONS.items() if key in fields} | values)


def create_study(algorithm, space=LINE, budget=200, direction="maximize", **arguments):
    return Study(space, direction=direction, budget=budget, algorithm=algorithm, **arguments)


def evaluate_tent(params):
    return 1 - abs(params["x"] - 0.3)


def add_seeded_noise(objective):
    """Return a simulator whose noise is determined by `trial.seed`. It fails where `objective` returns None."""

    def simulate(trial):
        mean = objective(trial.params)
        return None if mean is None else mean + random.Random(trial.seed).gauss(0, NOISE_STD)

    return simulate


def run_to_budget(study, simulate=None, workers=1, after_result=lambda: None):
    """Run to the budget with up to `workers` trials pending, which finish in random order. Return the trials."""
    simulate, rng, pending, trials = simulate or add_seeded_noise(evaluate_tent), random.Random(0), [], []
    while True:
        issued = study.exchange([], workers - len(pending), timeout=0)
        pending += issued
        trials += issued
        if not pending:
            assert study.status().finished, "the study neither issues a trial nor waits for one"
            return trials
        trial = pending.pop(rng.randrange(len(pending)))
        reward = simulate(trial)
        assert study.fail(trial) if reward is None else study.tell(trial, reward)
        after_result()


def get_trial_trace(trials):
    return [(trial.number, trial.params, trial.seed) for trial in trials]
