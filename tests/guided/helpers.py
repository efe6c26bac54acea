import random

from loglip import Float, Study

LINE = {"x": Float(0, 1)}


def create_floats(count):
    return {f"x{index}": Float(0, 1) for index in range(count)}


def run_study(space, evaluate, budget, seed=0, batch_size=1, direction="maximize", **options):
    """Return the recommendation and each trial's (params, reward). `evaluate(trial, rng)` returns None to fail."""
    study, history = Study(space, direction=direction, budget=budget, seed=seed, **options), []
    rng = random.Random(f"noise {seed}")
    while trials := study.exchange([], batch_size, timeout=0):
        for trial in trials:
            reward = evaluate(trial, rng)
            study.fail(trial) if reward is None else study.tell(trial, reward)
            history.append((trial.params, reward))
    return study.best(), history


def count_repeats(history):
    return len(history) - len({tuple(params.values()) for params, _ in history})


def run_outputs(study, evaluate, batch_size=1, trial_count=None):
    """Tell `evaluate(*values)` for each trial, or fail it for None. Return each trial's values."""
    history = []
    while len(history) != trial_count and (trials := study.exchange([], batch_size, timeout=0)):
        for trial in trials:
            outputs = evaluate(*trial.params.values())
            study.fail(trial) if outputs is None else study.tell(trial, outputs)
            history.append(tuple(trial.params.values()))
    return history
