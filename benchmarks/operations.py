"""Measures corrections, updates and the limits on exploration, and writes docs/benchmarks/operations.md."""

import argparse
import collections
import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np

import loglip
from benchmarks.markdown import format_table, publish_tables

FIRST_SEED = 5_000
PEAK, WIDTH, START_DISTANCE = 0.7, 0.244, 0.2  # The start's expected reward is 0.5.
BUDGET, NOISE_STD = 60, 0.02
LIVE_TRIAL_COUNT, DELAY, MAX_LOSS = 5_000, 200, 0.03


class Bump:
    """A Gaussian bump at a random point, on 2 to 5 floats, and a start in a random direction from it."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.space = {f"x{index}": loglip.Float(0, 1) for index in range(2 + seed % 4)}
        self.optimum = self.rng.uniform(START_DISTANCE, 1 - START_DISTANCE, len(self.space))
        direction = self.rng.normal(size=len(self.space))
        start = self.optimum + START_DISTANCE * direction / np.linalg.norm(direction)
        self.start = dict(zip(self.space, start.tolist(), strict=True))

    def compute_mean(self, params: Mapping[str, float]) -> float:
        squared_distance = sum((params[name] - best) ** 2 for name, best in zip(self.space, self.optimum, strict=True))
        return float(PEAK * np.exp(-squared_distance / (2 * WIDTH**2)))

    def run_trials(self, study: loglip.Study, count: int, wrong_number: int | None = None) -> list[float]:
        """Return the true rewards. That of trial `wrong_number` is told ten times too high."""
        rewards = []
        for _ in range(count):
            trial = study.ask()
            rewards.append(self.compute_mean(trial.params) + self.rng.normal(0, NOISE_STD))
            study.tell(trial, rewards[-1] * (10 if trial.number == wrong_number else 1))
        return rewards

    def compute_gap(self, study: loglip.Study) -> float:
        best = study.best()
        assert best is not None
        return 1 - self.compute_mean(best.params) / PEAK


def measure_amendment(seed: int, scenario: str) -> float:
    bump, half = Bump(seed), BUDGET // 2
    narrow = bump.space | {"x0": loglip.Float(0, float(bump.optimum[0]) - START_DISTANCE / 2)}
    space, budget = narrow if scenario == "widened" else bump.space, half if scenario == "new study" else BUDGET
    study = loglip.Study(space, direction="maximize", budget=budget, seed=seed, log=scenario == "corrected")
    wrong_number = half // 2 if scenario in ("wrong", "corrected") else None
    rewards = bump.run_trials(study, half, wrong_number)
    if scenario == "corrected":
        study.correct(half // 2, rewards[half // 2])
    elif scenario == "widened":
        study.update_spec(space=bump.space)
    bump.run_trials(study, budget - half)
    return bump.compute_gap(study)


def measure_live_study(seed: int, **options: Any) -> tuple[float, float, float]:
    """Return the mean loss of the first DELAY trials, its maximum from trial 100 on, and the fraction of the gain."""
    bump = Bump(seed)
    study = loglip.Study(bump.space, direction="maximize", start=bump.start, seed=seed, **options)
    start_mean, pending, losses = bump.compute_mean(bump.start), collections.deque[tuple[loglip.Trial, bool]](), []
    for _ in range(LIVE_TRIAL_COUNT):
        trial = study.ask()
        losses.append(start_mean - (mean := bump.compute_mean(trial.params)))
        pending.append((trial, bump.rng.random() < mean))
        if len(pending) > DELAY:
            study.tell(*pending.popleft())
    mean_losses = np.cumsum(losses) / np.arange(1, LIVE_TRIAL_COUNT + 1)
    return mean_losses[DELAY - 1], mean_losses[99:].max(), 1 - bump.compute_gap(study) * PEAK / (PEAK - start_mean)


def build_amendment_table(seeds: range) -> str:
    labels = {
        "plain": "No error, and the whole range from the beginning",
        "wrong": "Trial 15 is told ten times too high",
        "corrected": "The same, and corrected after 30 trials",
        "widened": "A range excludes the optimum, and is widened after 30 trials",
        "new study": "A new study of 30 trials in place of that update",
    }
    rows = []
    for scenario, label in labels.items():
        gaps = [measure_amendment(seed, scenario) for seed in seeds]
        rows.append([label, len(seeds), f"{statistics.median(gaps):.4f}", f"{statistics.fmean(gaps):.4f}"])
    return format_table(["Study", "Seeds", "Median gap", "Mean gap"], rows)


def build_live_row(label: str, seeds: range, **options: Any) -> list[object]:
    first_losses, worst_losses, gains = np.array([measure_live_study(seed, **options) for seed in seeds]).T
    within_fraction = np.mean(worst_losses <= MAX_LOSS)
    return [label, len(seeds), f"{first_losses.mean():.3f}", f"{within_fraction:.0%}", f"{gains.mean():.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().seeds)
    header = ["Study", "Seeds", "Loss in the first 200 trials", "Within 0.03 from trial 100 on", "Gain found"]
    rows = [build_live_row("Default", seeds[:20]), build_live_row("`max_loss=0.03`", seeds, max_loss=MAX_LOSS)]
    publish_tables(
        "operations.md", {"amendments": build_amendment_table(seeds[:40]), "live": format_table(header, rows)}
    )


if __name__ == "__main__":
    main()
