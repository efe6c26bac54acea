"""Synthetic problems with a known optimum.

A point's gap is (best reward - its expected reward) / (best reward - median reward), so a random point has a gap of
about 1. Noise is Gaussian, in the same unit. The seed sets the optimum's location and the shape's coefficients.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from benchmarks.quality import shapes
from benchmarks.spaces import create_float_space
from loglip import Choice, Float, Int
from loglip_core.space import Array, Space


def _create_choice(count: int) -> Choice:
    return Choice([f"option{i}" for i in range(count)])


def _get_shape_name(shape: shapes.Shape) -> str:
    return shape.__name__.removeprefix("build_")


# A problem's name seeds its random stream, so renaming one invalidates its stored results.
FLOATS = {
    f"{_get_shape_name(shape)}{count}": (shape, create_float_space(count))
    for shape, count in [
        (shapes.build_ripples, 1),
        (shapes.build_well, 2),
        (shapes.build_banana, 2),
        (shapes.build_hills, 3),
        (shapes.build_cliff, 3),
        (shapes.build_terraces, 4),
        (shapes.build_pits, 5),
        (shapes.build_kinks, 6),
        (shapes.build_valley, 7),
        (shapes.build_bound, 9),
        (shapes.build_skewed, 11),
        (shapes.build_sparse, 15),
    ]
}
WIDE = {
    f"{_get_shape_name(shape)}{count}": (shape, create_float_space(count))
    for count in (20, 50)
    for shape in (shapes.build_bowl, shapes.build_valley, shapes.build_skewed, shapes.build_sparse)
}
MIXED = {
    "catalogue3": (
        shapes.build_bowl,
        {"item": _create_choice(12), "price": Float(1, 100, log=True), "discount": Float(0, 0.5)},
    ),
    "solver4": (
        shapes.build_banana,
        {
            "method": _create_choice(4),
            "tolerance": Float(1e-9, 1e-2, log=True),
            "damping": Float(0, 2),
            "restart": Int(5, 60),
        },
    ),
    "roster6": (
        shapes.build_skewed,
        {
            **{f"shift{i}": Int(1, 12) for i in range(4)},
            "routing": _create_choice(3),
            "overtime": Choice([False, True]),
        },
    ),
    "network7": (
        shapes.build_kinks,
        {
            "rate": Float(1e-5, 1, log=True),
            "decay": Float(1e-6, 0.1, log=True),
            "dropout": Float(0, 0.6),
            "width": Int(8, 1024, log=True),
            "depth": Int(1, 8),
            "activation": _create_choice(4),
            "optimizer": _create_choice(3),
        },
    ),
    "flags10": (
        shapes.build_bowl,
        {
            **{f"flag{i}": Choice([False, True]) for i in range(5)},
            "policy": _create_choice(5),
            "buffer": Int(1, 4096, log=True),
            "threads": Int(1, 32),
            "timeout": Float(0.01, 10, log=True),
            "fill": Float(0, 1),
        },
    ),
}
_ALL_PROBLEMS = FLOATS | WIDE | MIXED


class Problem:
    """One instance, to be maximized. Points are in unit coordinates.

    Each suboptimal value of a choice adds its own cost, and shifts the optimum of the ordered parameters.
    """

    def __init__(self, name: str, noise: float, seed: int) -> None:
        shape, parameters = _ALL_PROBLEMS[name]
        self.space, self.noise = Space(parameters), noise
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        self.optimum = self.space.snap_points(rng.random(self.space.dimension) * 0.8 + 0.1)
        self._ordered = np.flatnonzero([axis.ordered for axis in self.space.axes])
        ordered = self.optimum[self._ordered]
        self._shape = shape(rng, ordered)
        self.optimum[self._ordered] = ordered
        sample = self.space.snap_points(rng.random((4001, self.space.dimension)))
        median_loss = np.median(self._shape((sample - self.optimum)[:, self._ordered]))
        self._choices = []
        for i, axis in enumerate(self.space.axes):
            if isinstance(axis, Choice):
                is_suboptimal = np.arange(axis.size) != rng.integers(axis.size)
                self.optimum[i] = axis.get_bin_center(is_suboptimal.argmin())
                costs = is_suboptimal * rng.uniform(0.1, 0.8, axis.size) * median_loss
                self._choices.append(
                    (i, costs, is_suboptimal[:, None] * rng.normal(0, 0.08, (axis.size, len(ordered))))
                )
        self._gap_unit = float(np.median(self._compute_loss(sample)))
        self.best_reward = rng.uniform(-3, 3)
        self._rng = rng

    def _compute_loss(self, point: Array) -> Array:
        z, cost = (point - self.optimum)[..., self._ordered], 0.0
        for i, costs, shifts in self._choices:
            index = self.space.axes[i].get_indices(point[..., i])
            z, cost = z - shifts[index], cost + costs[index]
        return self._shape(z) + cost

    def compute_gap(self, point: Sequence[float]) -> float:
        return float(self._compute_loss(self.space.snap_points(np.asarray(point, float)))) / self._gap_unit

    def evaluate(self, point: Sequence[float], seed: int | None = None) -> tuple[float, float]:
        """Return a noisy reward and the true gap. The noise is independent of `seed`."""
        gap = self.compute_gap(point)
        return self.best_reward - gap + self.noise * self._rng.normal(), gap
