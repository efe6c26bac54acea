"""Measures early stopping at equal cost, on synthetic learning curves. docs/benchmarks/pruning.md has the figures.

    python -m benchmarks.pruning curves    # loglip with and without pruning
    python -m benchmarks.pruning optuna    # LoglipSampler beside TPE, with each of Optuna's pruners

A *gap* is the distance of the recommendation's true final value from the best, over that of a median configuration.
"""

import argparse
import math
import statistics
import warnings
from collections.abc import Callable

import numpy as np
import optuna

import loglip
from loglip.optuna import LoglipSampler

MAX_STEP = 32
NAMES = ["x0", "x1", "x2", "x3"]
AXIS_WEIGHTS = np.array([2, 1.5, 1, 0.6])
NOISE_STD = 0.1
SHAPES = ["ordered", "slow start", "late crossing", "reversed", "noisy steps", "noisy trials"]
PRUNERS = {
    "none": optuna.pruners.NopPruner,
    "median": optuna.pruners.MedianPruner,
    "percentile 25": lambda: optuna.pruners.PercentilePruner(25),
    "successive halving": optuna.pruners.SuccessiveHalvingPruner,
    "Hyperband": optuna.pruners.HyperbandPruner,
    "patient median": lambda: optuna.pruners.PatientPruner(optuna.pruners.MedianPruner(), 1),
    "threshold": lambda: optuna.pruners.ThresholdPruner(lower=0.3, n_warmup_steps=MAX_STEP // 4),
    "Wilcoxon": optuna.pruners.WilcoxonPruner,
}


class Problem:
    """The final value is a Gaussian bump of height 1, whose position depends on `seed`."""

    def __init__(self, shape: str, seed: int) -> None:
        self._shape, self._rng = shape, np.random.default_rng(seed)
        self._optimum, self._early_optimum = self._rng.uniform(0.15, 0.85, (2, len(NAMES)))
        self._median = statistics.median(_compute_bump(x, self._optimum) for x in self._rng.random((200, len(NAMES))))

    def compute_gap(self, params: dict) -> float:
        return (1 - _compute_bump(np.array([params[name] for name in NAMES]), self._optimum)) / (1 - self._median)

    def compute_curve(self, params: dict) -> list[float]:
        """Return the values at the steps from 1 to `MAX_STEP`."""
        x, progress = np.array([params[name] for name in NAMES]), np.arange(1, MAX_STEP + 1) / MAX_STEP
        final = _compute_bump(x, self._optimum)
        time_constant = 0.02 + 0.8 * final**2 if self._shape == "slow start" else 0.04 + 0.2 * x[3]
        rise = np.expm1(-progress / time_constant) / math.expm1(-1 / time_constant)
        if self._shape == "late crossing":
            return (
                progress**3 * final + (1 - progress**3) * 0.7 * rise * _compute_bump(x, self._early_optimum)
            ).tolist()
        if self._shape == "reversed":
            return (progress**2 * final + (1 - progress**2) * 0.4 * (1 - final)).tolist()
        if self._shape == "noisy trials":
            final += NOISE_STD * self._rng.normal()
        return (final * rise + NOISE_STD * self._rng.normal(size=MAX_STEP) * (self._shape == "noisy steps")).tolist()


def _compute_bump(x: np.ndarray, center: np.ndarray) -> float:
    return math.exp(-2 * float(((AXIS_WEIGHTS * (x - center)) ** 2).sum()))


def run_loglip(problem: Problem, seed: int, costs: list[int], is_pruning: bool) -> list[float]:
    """Return the gap at each of `costs`, which are in full trials."""
    space = dict.fromkeys(NAMES, loglip.Float(0, 1))
    study = loglip.Study(space, direction="maximize", seed=seed, max_step=MAX_STEP if is_pruning else None)
    step_count, gaps = 0, []
    for cost in costs:
        while step_count < cost * MAX_STEP:
            trial = study.ask()
            for step, value in enumerate(problem.compute_curve(trial.params), 1):
                step_count += 1
                if step == MAX_STEP:
                    study.tell(trial, value)
                elif is_pruning and study.report_step(trial, step, value):
                    break
        gaps.append(problem.compute_gap(study.best().params))
    return gaps


def run_optuna(problem: Problem, seed: int, cost: int, create_pruner: Callable, is_loglip: bool) -> float:
    def evaluate_trial(trial: optuna.Trial) -> float:
        curve = problem.compute_curve({name: trial.suggest_float(name, 0, 1) for name in NAMES})
        for step, value in enumerate(curve, 1):
            trial.report(value, step)
            if step < MAX_STEP and trial.should_prune():
                raise optuna.TrialPruned
        return curve[-1]

    sampler = LoglipSampler(seed=seed) if is_loglip else optuna.samplers.TPESampler(seed=seed)
    study = optuna.create_study(study_name=str(seed), direction="maximize", sampler=sampler, pruner=create_pruner())
    while sum(trial.last_step for trial in study.get_trials(deepcopy=False)) < cost * MAX_STEP:
        study.optimize(evaluate_trial, 1)
    return problem.compute_gap(sampler.best(study).params if is_loglip else study.best_params)


def format_gaps(gaps: list[float]) -> str:
    return f"{statistics.mean(gaps):.3f} ± {statistics.stdev(gaps) / math.sqrt(len(gaps)):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=["curves", "optuna"])
    parser.add_argument("--rows", nargs="+", choices=[*SHAPES, *PRUNERS])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=5000)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    if args.suite == "curves":
        print("| Curves | No pruning, cost 10 | No pruning, cost 30 | Pruning, cost 10 | Pruning, cost 30 |")
        for shape in args.rows or SHAPES:
            tables = [
                [run_loglip(Problem(shape, seed), seed, [10, 30], flag) for seed in seeds] for flag in (False, True)
            ]
            cells = [format_gaps(list(column)) for table in tables for column in zip(*table, strict=True)]
            print("|", " | ".join([shape, *cells]), "|", flush=True)
        return
    print("| Pruner, with noisy steps at cost 30 | TPE | LoglipSampler | Ratio |")
    for name in args.rows or PRUNERS:
        tpe_gaps, gaps = (
            [run_optuna(Problem("noisy steps", seed), seed, 30, PRUNERS[name], flag) for seed in seeds]
            for flag in (False, True)
        )
        print(
            f"| {name} | {format_gaps(tpe_gaps)} | {format_gaps(gaps)} | {sum(tpe_gaps) / sum(gaps):.1f} |", flush=True
        )


if __name__ == "__main__":
    main()
