"""Compares a sum-to-one parameter constraint with normalizing the parts in the objective.

Each seed has its own optimum and curvature. The loss is 0 at the optimum and approaches 1 far from it.
"""

import math
from collections.abc import Sequence

import numpy as np

import loglip

PART_NAMES = "abcde"
TRIAL_COUNT, BATCH_SIZE = 40, 8
SEEDS = range(100, 120)
SUM_CONSTRAINT = " + ".join(PART_NAMES) + " == 1"


def measure_gap(seed: int, noise_std: float, constraints: Sequence[str]) -> float:
    """Return the true loss of the recommendation. For an odd `seed`, the optimum omits its small parts."""
    rng, size = np.random.default_rng(seed), len(PART_NAMES)
    optimum = rng.dirichlet(np.ones(size))
    optimum *= optimum > 0.1 * (seed % 2)
    root = rng.normal(size=(size, size))
    curvature = 2 * root @ root.T / size + np.eye(size)

    def compute_loss(params: dict[str, float]) -> float:
        parts = np.array(list(params.values())) + 1e-12
        assert not constraints or abs(parts.sum() - 1) < 1e-6, f"invalid trial {params}"
        offset = parts / parts.sum() - optimum / optimum.sum()
        return 1 - math.exp(-offset @ curvature @ offset)

    space = {name: loglip.Float(0, 1) for name in PART_NAMES}
    study = loglip.Study(space, direction="minimize", parameter_constraints=constraints, budget=TRIAL_COUNT, seed=seed)
    for _ in range(TRIAL_COUNT // BATCH_SIZE):
        for trial in study.ask_batch(BATCH_SIZE):
            study.tell(trial, compute_loss(trial.params) + noise_std * rng.normal())
    best = study.best()
    assert best
    return compute_loss(best.params)


def main() -> None:
    for noise_std in 0, 0.02:
        for label, constraints in ("constraint", [SUM_CONSTRAINT]), ("normalized", []):
            gaps = [measure_gap(seed, noise_std, constraints) for seed in SEEDS]
            print(f"noise {noise_std}, {label}: mean gap {np.mean(gaps):.2g}, median {np.median(gaps):.2g}", flush=True)


if __name__ == "__main__":
    main()
