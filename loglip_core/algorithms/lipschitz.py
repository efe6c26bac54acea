"""The Lipschitz constant and noise level that the published algorithms take as options, and intervals based on them."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from loglip_core import checks
from loglip_core.algorithms.base import Arm, Options
from loglip_core.running_statistics import RunningStatistics
from loglip_core.space import Point, Space

_MIN_CELL_REWARDS = 5  # With fewer, a cell's variance cannot reveal that `lipschitz` or `noise` is too small.


@dataclass(frozen=True, kw_only=True)
class LipschitzOptions(Options):
    """The options of an algorithm that must be given the scale of the rewards."""

    lipschitz: float = 1.0  # L: the largest change in reward per unit of maximum-norm distance in the unit cube.
    noise: float = 1.0  # s: the standard deviation of a reward.

    def __post_init__(self) -> None:
        self._check_positive_fields("lipschitz", "noise")

    def _check_positive_fields(self, *names: str) -> None:
        for name in names:
            checks.validate_float(name, getattr(self, name), 1e-30, 1e30)

    def require_box(self, space: Space) -> None:
        """The published algorithms assume that the points of the unit cube are valid and distinct."""
        for feature, is_used in (("parameter_constraints", space.constraints), ("`when`", space.has_conditions)):
            checks.require(not is_used, f"algorithm {self.name!r} cannot take {feature}; use 'guided' or 'logli'")

    def compute_log_horizon(self, budget: int | None) -> float:
        """Return max(ln T, 1)."""
        return max(math.log(self.get_horizon(budget)), 1.0)

    def compute_cell_half_width(self, statistics: RunningStatistics, diameter: float, cell_count: float) -> float:
        """Bound the difference between a point's expected reward and the mean of its cell, the best of `cell_count`.

        The bound is L * `diameter` plus a simultaneous confidence term. It is inflated if the cell's rewards vary more
        than noise of s plus a uniform spread of width L * `diameter` would explain.
        """
        if statistics.count < _MIN_CELL_REWARDS:
            return math.inf
        variation = self.lipschitz * diameter
        inflation = max(1.0, math.sqrt(statistics.variance) / math.hypot(self.noise, variation / math.sqrt(12)))
        return inflation * (variation + compute_bonferroni_z(cell_count) * self.noise / math.sqrt(statistics.count))


@dataclass(frozen=True, slots=True)
class SymmetricEstimate:
    """A point whose expected reward is `mean` +- `half_width`, in the form that a checkpoint stores."""

    point: Point
    mean: float
    half_width: float
    count: int = 0  # 0 if the estimate is from other points of a cell.
    failure_count: int = 0  # At `point` itself.

    def to_arm(self) -> Arm:
        return Arm.from_half_width(self.point, self.mean, self.half_width, self.count, self.failure_count)

    @classmethod
    def decode(cls, space: Space, point: bytes, mean: float, half_width: float, *counts: int) -> "SymmetricEstimate":
        checks.require(half_width >= 0, f"an interval's half_width must be at least 0, got {half_width!r}")
        return cls(space.unpack_point(point), checks.validate_float("a mean", mean), half_width, *counts)


def compute_bonferroni_z(interval_count: float) -> float:
    """Return the z-score at which `interval_count` two-sided intervals hold simultaneously with 95% confidence."""
    return -NormalDist().inv_cdf(0.025 / interval_count)
