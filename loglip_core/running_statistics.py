"""The running count, mean and variance of rewards, and the Student's t interval for their mean."""

import math
from dataclasses import dataclass
from typing import Self

from loglip_core import checks
from loglip_core.serialization import format_limits
from loglip_core.v1 import checkpoint_pb2

# An outcome that did not occur in n trials has a probability below RULE_OF_THREE / n, with 95% confidence.
RULE_OF_THREE = 3.0

# 97.5% quantiles: of the standard normal distribution, and of Student's t with 0 to 4 degrees of freedom.
_NORMAL_QUANTILE = 1.959964
_T_QUANTILES = (math.inf, 12.706, 4.303, 3.182, 2.776)


@dataclass(slots=True)
class RunningStatistics:
    """Count, mean and sum of squared deviations from the mean, maintained by Welford's algorithm."""

    count: int = 0
    mean: float = 0.0
    sum_squared_deviations: float = 0.0

    def add(self, reward: float) -> None:
        self.count += 1
        delta = reward - self.mean
        self.mean += delta / self.count
        self.sum_squared_deviations += delta * (reward - self.mean)

    def copy(self) -> Self:
        return type(self)(self.count, self.mean, self.sum_squared_deviations)

    def merge(self, other: Self) -> None:
        """Add the rewards that `other` summarizes, by the pairwise update of Chan, Golub and LeVeque."""
        if other.count:
            delta, fraction = other.mean - self.mean, other.count / (self.count + other.count)
            self.sum_squared_deviations += other.sum_squared_deviations + delta * delta * self.count * fraction
            self.mean += delta * fraction
            self.count += other.count

    @property
    def variance(self) -> float:
        """The unbiased sample variance, or 0 for fewer than two rewards."""
        return self.sum_squared_deviations / (self.count - 1) if self.count > 1 else 0.0

    def is_binary(self, sign: float) -> bool:
        """Whether the mean and the variance are those of rewards that are all 0 or `sign`. `count` must not be 0."""
        rate, variance = sign * self.mean, self.sum_squared_deviations / self.count
        return 0 <= rate <= 1 and math.isclose(variance, rate * (1 - rate), abs_tol=1e-12)

    def compute_half_width(self, prior_variance: float = 0.0, prior_weight: float = 0.0) -> float:
        """Return the half-width of the 95% interval for the mean, or infinity with no degree of freedom.

        `prior_variance` is pooled with the sample variance as `prior_weight` additional degrees of freedom.
        """
        degrees_of_freedom = self.count - 1 + prior_weight
        if not self.count or degrees_of_freedom < 1:
            return math.inf
        pooled_variance = (self.sum_squared_deviations + prior_weight * prior_variance) / degrees_of_freedom
        return compute_t_quantile(degrees_of_freedom) * math.sqrt(pooled_variance / self.count)

    def encode(self) -> checkpoint_pb2.Tally | None:
        if not self.count:
            return None
        return checkpoint_pb2.Tally(count=self.count, mean=self.mean, squares=self.sum_squared_deviations)

    @classmethod
    def decode(cls, message: checkpoint_pb2.Tally) -> Self:
        return cls(
            checks.validate_int("a reward count", message.count, 0, format_limits.MAX_RESULT_COUNT),
            checks.validate_float("a mean", message.mean, -format_limits.MAX_MEAN, format_limits.MAX_MEAN),
            checks.validate_float("a sum of squares", message.squares, 0, format_limits.MAX_SUM_OF_SQUARES),
        )


def compute_wilson_interval(rate: float, count: int, z_score: float = _NORMAL_QUANTILE) -> tuple[float, float]:
    """Return Wilson's score interval for a probability, given an observed `rate` in `count` trials."""
    weight = z_score**2 / count
    center = (rate + weight / 2) / (1 + weight)
    half_width = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return min(max(center - half_width, 0.0), rate), max(min(center + half_width, 1.0), rate)


def compute_t_quantile(degrees_of_freedom: float) -> float:
    """Return the 97.5% quantile of Student's t, from a table or Fisher's expansion (Abramowitz and Stegun, 26.7.5)."""
    n = degrees_of_freedom
    if n < len(_T_QUANTILES):
        return _T_QUANTILES[int(n)]
    return _NORMAL_QUANTILE + 2.37227 / n + 2.82250 / n**2 + 2.55585 / n**3
