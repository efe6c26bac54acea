"""Converts what a study reports to JSON values. The generator and the tests share it, so that the two compare."""

import random

import loglip

OPTION_NAMES = {
    "guided": ["window", "share_seeds"],
    "logli": ["window"],
    "logli-paper": ["lipschitz", "noise", "delta", "pulls", "slack"],
    "hoo": ["lipschitz", "noise"],
    "zooming": ["lipschitz", "noise"],
    "ablin": ["lipschitz", "noise", "zooming_dimension", "pulls", "slack", "edges"],
    "ucb1": ["lipschitz", "noise", "points"],
}


def get_attributes(source, *names):
    values = {name: getattr(source, name) for name in names}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def describe_spec(spec):
    """Return the arguments of the study, except its space, which `build_space` covers."""
    options = get_attributes(spec.algorithm, "name", *OPTION_NAMES[spec.algorithm.name])
    return get_attributes(spec, "direction", "budget", "seed", "start", "log", "max_pending") | {"algorithm": options}


def build_space(definition):
    """Build a space from {name: [parameter class, positional arguments, keyword arguments]}."""
    return {name: getattr(loglip, kind)(*values, **options) for name, (kind, values, options) in definition.items()}


def describe_status(status):
    return get_attributes(status, "completed", "failed", "pending", "budget", "abandoned", "added", "finished")


def describe_estimate(estimate):
    if estimate is None:
        return None
    fields = get_attributes(estimate, "params", "mean", "low", "high", "count", "at_bounds")
    return fields | {"start": describe_estimate(estimate.start)}


def describe_trial(trial):
    return get_attributes(trial, "id", "number", "params", "seed")


def describe_log(study):
    names = "number", "params", "seed", "reward", "reason", "started", "finished"
    return [
        get_attributes(record, *names) | {"metrics": dict(sorted(record.metrics.items()))} for record in study.log()
    ]


def continue_study(study, pending_trials, trial_count):
    """Report a reward for each of `pending_trials`, then run and return up to `trial_count` new trials."""

    def report_reward(trial):
        assert study.tell(trial, 1 - abs(trial.params["x"] - 0.3) + 0.2 * (random.Random(trial.seed).random() - 0.5))
        return describe_trial(trial)

    for trial in pending_trials:
        report_reward(trial)
    return [report_reward(trial) for _, trial in zip(range(trial_count), study, strict=False)]
