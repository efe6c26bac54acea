"""The error rates and the cost of `RewardComparison`, on simulated programs."""

import numpy as np
import pytest

import loglip
from loglip_cli.verification.comparison import Evidence, Reference, RewardComparison, select_references
from loglip_core.space import Space

SPACE = Space({"x": loglip.Float(0, 1)})
NOISE_MODELS = {
    "none": lambda mean, rng: mean,
    "gaussian": lambda mean, rng: mean + rng.normal(0, 0.02),
    "heavy-tailed": lambda mean, rng: mean + 0.01 * rng.standard_t(1.5),
    "heteroscedastic": lambda mean, rng: mean + rng.normal(0, 0.002 - 0.1 * mean),
    "rounded": lambda mean, rng: round(mean + rng.normal(0, 0.005), 2),
    "flaky": lambda mean, rng: None if rng.random() < 0.3 else mean,
    "bernoulli": lambda mean, rng: float(rng.random() < 0.7 + mean),
}


def run_comparison(noise, seed, new_optimum, evidence, run_seconds=0.1):
    """Record 30 trials with the optimum at 0.2, then compare. Return whether it raised an alarm, and its run count."""
    rng, runs = np.random.default_rng(seed), []

    def evaluate(x, optimum):
        return NOISE_MODELS[noise](-((x - optimum) ** 2), rng)

    def run_batch(references):
        runs.extend(references)
        return [(evaluate(reference.params["x"], new_optimum), run_seconds) for reference in references]

    trials = [Reference({"x": x}, index, index, evaluate(x, 0.2)) for index, x in enumerate(rng.random(30).tolist())]
    successes = [trial for trial in trials if trial.reward is not None]
    references, failure_rate = select_references(successes, SPACE, 1), (31 - len(successes)) / 32
    return RewardComparison(references, run_batch, evidence, failure_rate).find_mismatch() is not None, len(runs)


@pytest.mark.parametrize("noise", NOISE_MODELS)
def test_false_alarm_rate_is_below_one_percent(noise):
    # At a rate of 1%, more than 3 alarms in 60 have a probability of 0.3%.
    evidences = [Evidence.CHANGED, Evidence.UNCHANGED] * 30
    assert sum(run_comparison(noise, seed, 0.2, evidence)[0] for seed, evidence in enumerate(evidences)) <= 3


@pytest.mark.parametrize("noise", sorted(NOISE_MODELS.keys() - {"bernoulli"}))
def test_moved_optimum_is_detected_in_95_percent_of_studies(noise):
    # At a miss rate of 5%, more than 4 misses in 20 have a probability of 0.3%.
    assert sum(run_comparison(noise, seed, 0.8, Evidence.CHANGED)[0] for seed in range(20)) >= 16


def test_slow_deterministic_program_needs_at_most_five_runs():
    assert run_comparison("none", 0, 0.2, Evidence.CHANGED, run_seconds=3600) == (False, 3)
    assert run_comparison("none", 0, 0.8, Evidence.CHANGED, run_seconds=3600) == (True, 5)
