"""The objective that most quality tests share, the gap that they require, and loops that run a study.

A simulator is a function of a trial and a `random.Random`, and returns a reward or None for a failure. A gap is the
optimum minus a configuration's expected reward. Each statistical test requires one of the gaps below, or a bound that
its docstring derives, in 90% of studies; tests/success_rate.py states the error rates.
"""

import random
import statistics

from loglip import Float, Study

LINE = {"x": Float(0, 1)}
PLANE = {"x": Float(0, 1), "y": Float(0, 1)}

# The required gap, as a fraction of the mean gap of a random configuration.
NOISY_GAP_FRACTION = 1 / 3  # If the noise is comparable with that mean gap.
PRECISE_GAP_FRACTION = 0.05  # If the noise is absent or small.

_RANDOM_TENT_GAP = 0.29  # (0.3^2 + 0.7^2) / 2
MAX_NOISY_GAP = NOISY_GAP_FRACTION * _RANDOM_TENT_GAP
MAX_PRECISE_GAP = PRECISE_GAP_FRACTION * _RANDOM_TENT_GAP


def create_unit_cube(dimension):
    return {f"x{i}": Float(0, 1) for i in range(dimension)}


def evaluate_tent(params):
    return 1 - abs(params["x"] - 0.3)


def compute_tent_gap(estimate, optimal_x=0.3):
    return abs(estimate.params["x"] - optimal_x)


def compute_random_gap(objective, optimum, space):
    """Return the mean gap of random points of the unit cube `space`, skipping those where `objective` is None."""
    rng = random.Random(0)
    rewards = [objective({name: rng.random() for name in space}) for _ in range(2_000)]
    return optimum - statistics.fmean(reward for reward in rewards if reward is not None)


def add_gaussian_noise(objective=evaluate_tent, noise_std=0.2):
    """Return a simulator of `objective`, which returns None where trials fail."""

    def simulate(trial, rng):
        mean = objective(trial.params)
        return None if mean is None else rng.gauss(mean, noise_std)

    return simulate


def create_trial_rng(trial):
    """Trials that share a seed get independent noise, as on a live system."""
    return random.Random(trial.seed + trial.number * 2**31)


def run_trials(study, simulate, max_count=None):
    """Run to the budget, or for `max_count` trials. Return (trial, reward) for each."""
    history = []
    for trial in study:
        reward = simulate(trial, create_trial_rng(trial))
        study.fail(trial) if reward is None else study.tell(trial, reward)
        history.append((trial, reward))
        if len(history) == max_count:
            break
    return history


def create_study(algorithm, budget, seed, space=LINE, direction="maximize", **options):
    return Study(space, direction=direction, budget=budget, seed=seed, algorithm=algorithm, **options)


def run_study(algorithm, simulate, budget, seed, space=LINE, **options):
    """Run a new study to its budget, and return its recommendation."""
    study = create_study(algorithm, budget, seed, space, **options)
    run_trials(study, simulate)
    return study.best()


def is_covered(estimate, true_mean):
    return estimate.low <= true_mean <= estimate.high
