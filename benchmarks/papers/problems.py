"""The papers' reward functions, each defined on the unit cube and with a known maximum."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from loglip import Float, Tree
from loglip_core.space import Point, Space

NOISE = 0.1  # The default standard deviation of a reward.
LOW_NOISE = 0.01  # One trial equals 100 at NOISE, so the proof's constants eliminate cubes within the budget.

PAIRS = [((0.8, 0.7), (0.1, 0.1)), ((0.3, 0.6), (0.9, 0.2)), ((0.15, 0.35), (0.55, 0.85))]  # x1 and x2
CONE_HEIGHT = 10_000 ** (-1 / 4)  # The lower-bound construction's r for T = 10,000 and d_z = 2
BRANCH_COUNT, LEVEL_COUNT = 10, 4  # of the taxonomy

UNIT_INTERVAL = Space({"x": Float(0, 1)})
UNIT_SQUARE = Space({"x": Float(0, 1), "y": Float(0, 1)})


@dataclass(frozen=True)
class Problem:
    space: Space
    mean: Callable[[Point], float]
    optimum: float
    noise: float = NOISE
    is_bernoulli: bool = False  # Rewards are 0 or 1.


def create_two_distances(x1: Point, x2: Point, weight1: float, weight2: float) -> Problem:
    return Problem(
        UNIT_SQUARE,
        lambda x: 1 - weight1 * math.dist(x, x1) - weight2 * math.dist(x, x2),
        1 - weight2 * math.dist(x1, x2),
    )


def create_section5_factory(pair: int) -> Callable[[int], Problem]:
    return lambda seed: create_two_distances(*PAIRS[pair], weight1=1, weight2=0.5)


def create_notebook(seed: int) -> Problem:
    return create_two_distances(*PAIRS[0], weight1=0.5, weight2=0.3)


def create_two_sines(seed: int) -> Problem:
    def mean(x: Point) -> float:
        return (math.sin(13 * x[0]) * math.sin(27 * x[0]) + 1) / 2

    return Problem(
        UNIT_INTERVAL, mean, max(mean((x,)) for x in np.linspace(0.86, 0.88, 2001).tolist()), is_bernoulli=True
    )


def _draw_apex(seed: int) -> list[float]:
    """Return a random point at least `CONE_HEIGHT` from every side of the square."""
    return list(np.random.default_rng([seed, 1]).uniform(CONE_HEIGHT, 1 - CONE_HEIGHT, 2).tolist())


def create_hidden_cone(seed: int) -> Problem:
    a, b = _draw_apex(seed)
    return Problem(
        UNIT_SQUARE, lambda x: 0.5 + max(CONE_HEIGHT - max(abs(x[0] - a), abs(x[1] - b)), 0), 0.5 + CONE_HEIGHT
    )


def create_flat(seed: int) -> Problem:
    """Zooming dimension 2: no arm can be eliminated."""
    return Problem(UNIT_SQUARE, lambda x: 0.5, 0.5)


def create_peak(seed: int) -> Problem:
    """Zooming dimension 0."""
    a, b = _draw_apex(seed)
    return Problem(UNIT_SQUARE, lambda x: 1 - max(abs(x[0] - a), abs(x[1] - b)), 1)


def create_ridge(seed: int) -> Problem:
    """Zooming dimension 1: the arms within r of the best fill a strip of width 2 r."""
    a, _ = _draw_apex(seed)
    return Problem(UNIT_SQUARE, lambda x: 1 - abs(x[0] - a), 1)


def create_low_noise_peak(seed: int) -> Problem:
    return replace(create_peak(seed), noise=LOW_NOISE)


def create_low_noise_ridge(seed: int) -> Problem:
    return replace(create_ridge(seed), noise=LOW_NOISE)


def create_taxonomy(seed: int) -> Problem:
    """A leaf's mean sums a random gain for each edge above it. A gain is at most its edge's weight, so L <= 1."""

    def build_group(prefix: str) -> object:
        members = [f"{prefix}{branch}" for branch in range(BRANCH_COUNT)]
        return members if len(prefix) == LEVEL_COUNT - 1 else {member: build_group(member) for member in members}

    rng, weights = np.random.default_rng([seed, 1]), 1 / np.arange(1, LEVEL_COUNT + 1)
    means = np.zeros(1)
    for weight in weights / weights.sum():
        means = means.repeat(BRANCH_COUNT) + weight * rng.random(len(means) * BRANCH_COUNT)
    space, leaf_means = Space({"leaf": Tree(build_group(""))}), means.tolist()
    return Problem(space, lambda x: leaf_means[space.axes[0].get_index(x[0])], max(leaf_means))


# Factories that take a seed. The names are part of the keys of the stored results.
PROBLEMS: dict[str, Callable[[int], Problem]] = {
    **{f"section5-{pair + 1}": create_section5_factory(pair) for pair in range(len(PAIRS))},
    "notebook": create_notebook,
    "two_sines": create_two_sines,
    "hidden_cone": create_hidden_cone,
    "flat": create_flat,
    "taxonomy": create_taxonomy,
    "peak": create_peak,
    "ridge": create_ridge,
    "quiet_peak": create_low_noise_peak,
    "quiet_ridge": create_low_noise_ridge,
}
