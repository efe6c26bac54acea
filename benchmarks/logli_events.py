"""Prints the table of docs/logli.md: `logli` under failures and rare extreme rewards."""

import random
import statistics
from collections.abc import Callable
from typing import NamedTuple

import loglip

SEEDS = range(1_000, 1_200)


class Scenario(NamedTuple):
    """At x, a trial is an event with `compute_probability(x)`. An event adds `size`, or fails if that is None."""

    label: str
    budget: int
    compute_ordinary_mean: Callable[[float], float]
    noise_std: float
    compute_probability: Callable[[float], float]
    size: float | None


def evaluate_tent(x: float) -> float:
    return 1 - abs(x - 0.3)


SCENARIOS = [
    Scenario("Reward x; above 0.5, -10,000 in 2%", 1_000, float, 0, lambda x: 0.02 * (x > 0.5), -1e4),
    Scenario("Reward x ± 0.1; above 0.5, -10,000 in 2%", 1_000, float, 0.1, lambda x: 0.02 * (x > 0.5), -1e4),
    Scenario("Reward x; above 0.5, half fail", 300, float, 0, lambda x: 0.5 * (x > 0.5), None),
    Scenario("Reward x ± 0.1; 10% fail, but 55% above 0.5", 1_000, float, 0.1, lambda x: 0.1 + 0.45 * (x > 0.5), None),
    Scenario("0.1 ± 0.02, plus 100 with probability x / 200", 5_000, lambda x: 0.1, 0.02, lambda x: x / 200, 100),
    Scenario("Maximum at 0.3, ± 0.1; -10,000 in 2% everywhere", 1_000, evaluate_tent, 0.1, lambda x: 0.02, -1e4),
    Scenario("Clicks at 4%", 400, lambda x: 0, 0, lambda x: 0.04, 1),
]


def run_study(scenario: Scenario, seed: int) -> loglip.Estimate:
    space, rng = {"x": loglip.Float(0, 1)}, random.Random(seed)
    study = loglip.Study(space, direction="maximize", budget=scenario.budget, seed=seed, algorithm="logli")
    for trial in study:
        x = trial.params["x"]
        reward = rng.gauss(scenario.compute_ordinary_mean(x), scenario.noise_std)
        if rng.random() >= scenario.compute_probability(x):
            study.tell(trial, reward)
        elif scenario.size is None:
            study.fail(trial)
        else:
            study.tell(trial, reward + scenario.size)
    return study.best()


def measure_scenario(scenario: Scenario) -> list[str]:
    estimates = [run_study(scenario, seed) for seed in SEEDS]
    xs = [estimate.params["x"] for estimate in estimates]
    means = [scenario.compute_ordinary_mean(x) + scenario.compute_probability(x) * (scenario.size or 0) for x in xs]
    pairs = list(zip(estimates, means, strict=True))
    coverage = statistics.fmean(estimate.low <= mean <= estimate.high for estimate, mean in pairs)
    errors = [abs(estimate.mean - mean) for estimate, mean in pairs]
    return [
        scenario.label,
        f"{scenario.budget:,}",
        f"{statistics.median(xs):.2f}",
        f"{statistics.fmean(x > 0.5 for x in xs):.1%}",
        f"{coverage:.1%}",
        f"{statistics.median((estimate.high - estimate.low) / 2 for estimate in estimates):.3g}",
        f"{statistics.quantiles(errors, n=20)[-1]:.3g}",
    ]


def main() -> None:
    header = [
        "Rewards",
        "Trials",
        "Median x",
        "x above 0.5",
        "Coverage",
        "Median half-width",
        "95th percentile of error",
    ]
    print("|", " | ".join(header), "|\n| --- |" + " ---: |" * (len(header) - 1))
    for scenario in SCENARIOS:
        print("|", " | ".join(measure_scenario(scenario)), "|", flush=True)


if __name__ == "__main__":
    main()
