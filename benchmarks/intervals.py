"""Measures how often the 95% interval covers, under each kind of noise, for docs/benchmarks/intervals.md."""

import argparse
import math
import random
import statistics
from collections.abc import Sequence

import loglip
from benchmarks.markdown import format_table, publish_tables

BUDGETS = (30, 100, 1_000)

# Each draws a reward with the given mean, where x is the first parameter. Standard deviations are about 0.2.
# The keys seed the random streams, so renaming one changes its results.
NOISES = {
    "Gaussian": lambda mean, x, rng: rng.gauss(mean, 0.2),
    "0 or 1": lambda mean, x, rng: float(rng.random() < mean),
    "varying tenfold": lambda mean, x, rng: rng.gauss(mean, 0.04 * 10**x),
    "Student's t, 3": lambda mean, x, rng: mean + 0.12 * rng.gauss() / math.sqrt(rng.gammavariate(1.5, 2 / 3)),
    "log-normal, skew 3": lambda mean, x, rng: mean + 0.2 * (rng.lognormvariate(0, 0.715) - 1.2913) / 1.055,
    "none": lambda mean, x, rng: mean,
}
SEEDED_NOISE = "varying, from `trial.seed`"  # Trials with the same seed get the same draw.
# Gaussian noise plus events. logli-paper models neither kind.
FAILURES, RARE_REWARDS = "20% fail", "rare rewards"
FAILURE_RATE = 0.2
RARE_REWARD, RARE_RATE = 20.0, 0.025  # The probability of the reward is RARE_RATE times the ordinary mean.
MIN_RARE_BUDGET = 1_000  # At least 10 events are then expected.
NOISE_KINDS = (*NOISES, SEEDED_NOISE, FAILURES, RARE_REWARDS)
ALGORITHMS = ("guided", "logli", "logli-paper")


def measure_estimate(algorithm: str, kind: str, budget: int, seed: int) -> tuple[float, float, bool]:
    """Return the error of the mean, the half-width of the interval, and whether it contains the true mean."""
    rng = random.Random(f"{kind} {budget} {seed}")
    optimum = rng.random(), rng.random()

    def compute_mean(params: dict[str, float]) -> float:
        return 0.8 - 0.5 * math.dist(params.values(), optimum)

    space = {"x": loglip.Float(0, 1), "y": loglip.Float(0, 1)}
    paper_options = loglip.LogLiPaper(noise=0.5 if kind == "0 or 1" else 0.2, pulls=1, slack=1)
    options = paper_options if algorithm == paper_options.name else algorithm
    study = loglip.Study(space, direction="maximize", budget=budget, seed=seed, algorithm=options)
    for trial in study:
        noise, noise_rng = ("varying tenfold", random.Random(trial.seed)) if kind == SEEDED_NOISE else (kind, rng)
        mean = compute_mean(trial.params)
        reward = NOISES.get(noise, NOISES["Gaussian"])(mean, trial.params["x"], noise_rng)
        if kind == RARE_REWARDS and rng.random() < RARE_RATE * mean:
            reward += RARE_REWARD
        study.fail(trial) if kind == FAILURES and rng.random() < FAILURE_RATE else study.tell(trial, reward)
    best = study.best()
    true_mean = compute_mean(best.params) * (1 + RARE_RATE * RARE_REWARD * (kind == RARE_REWARDS))
    return abs(best.mean - true_mean), (best.high - best.low) / 2, best.low - 1e-12 <= true_mean <= best.high + 1e-12


def is_applicable(algorithm: str, kind: str, budget: int) -> bool:
    if algorithm == "logli-paper":
        return kind not in (FAILURES, RARE_REWARDS)
    return kind != RARE_REWARDS or budget >= MIN_RARE_BUDGET


def format_coverage(estimates: Sequence[tuple[float, float, bool]]) -> str:
    """Format results of `measure_estimate`. There are none for a kind that is not applicable."""
    if not estimates:
        return ""
    errors, half_widths, is_covered = zip(*estimates, strict=True)
    error_quantile = statistics.quantiles(errors, n=20, method="inclusive")[-1]
    ratio = f" ({statistics.median(half_widths) / error_quantile:.1f})" if error_quantile > 1e-12 else ""
    return f"{statistics.fmean(is_covered):.0%}{ratio}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200, help="the number of studies in each cell")
    parser.add_argument("--first-seed", type=int, default=5_000)
    arguments = parser.parse_args()
    seeds, rows = range(arguments.first_seed, arguments.first_seed + arguments.seeds), []
    for algorithm in ALGORITHMS:
        for budget in BUDGETS:
            rows.append([f"`{algorithm}`", f"{budget:,}", f"{seeds[0]}-{seeds[-1]}"])
            for kind in NOISE_KINDS:
                kind_seeds = seeds if is_applicable(algorithm, kind, budget) else ()
                rows[-1].append(format_coverage([measure_estimate(algorithm, kind, budget, s) for s in kind_seeds]))
            print(*rows[-1], sep=" | ", flush=True)
    publish_tables("intervals.md", {"intervals": format_table(["Algorithm", "Trials", "Seeds", *NOISE_KINDS], rows)})


if __name__ == "__main__":
    main()
