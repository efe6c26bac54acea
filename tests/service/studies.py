"""The spaces and the objective function that most of these tests use."""

import random
from dataclasses import replace

from loglip import Choice, Float, Int, Tree

LINE = {"x": Float(0, 1)}
MIXED = {
    "x": Float(0, 1),
    "n": Int(2, 11, step=3),
    "solver": Choice(["cg", 1, 1.0, True]),
    "ad": Tree({"sport": ["tennis", "golf"], "home": ["lamp"]}),
}


def compute_reward(trial):
    return 1 - abs(trial.params["x"] - 0.3) + random.Random(trial.seed).gauss(0, 0.2)


def run_trials(study, count, before_tell=lambda trial: None):
    """Run `count` trials in sequence, and return the (number, params, seed) of each."""
    trace = []
    for _ in range(count):
        trial = study.ask()
        before_tell(trial)
        assert study.tell(trial, compute_reward(trial))
        trace.append((trial.number, trial.params, trial.seed))
    return trace


def get_counts(study):
    status = study.status()
    return status.completed, status.failed, status.pending


def get_log(study):
    """Return the log without the fields that differ between two studies that got the same calls."""
    return [
        replace(
            record,
            started=0,
            finished=0,
            corrections=[(each.state, each.reward, each.sem, each.reason, each.metrics) for each in record.corrections],
        )
        for record in study.log()
    ]
