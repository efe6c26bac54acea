"""What replicates show about one output: whether it is noisy, and its pooled variance."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from loglip_core import checks, limits
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.observations import MAX_OUTPUT, validate_output
from loglip_core.v1 import guided_pb2

MANY_LEVELS = 4  # Distinct values are counted up to this.


@dataclass(slots=True)
class NoiseEstimator:
    """An output is noisy, deterministic, or neither while too few replicates have agreed."""

    variance: float = 0.0
    replicate_count: int = 0
    minimum: float = 0.0
    maximum: float = 0.0
    level_count: int = 0
    third_value: float = 0.0  # Lies between `minimum` and `maximum` while `level_count` is 3.
    has_fraction: bool = False
    has_known_error: bool = False

    @property
    def std(self) -> float:
        return math.sqrt(self.variance)

    @property
    def is_noisy(self) -> bool:
        return self.variance > 0

    @property
    def is_deterministic(self) -> bool:
        """Whether enough replicates have agreed. Integers, and outputs with few levels, can agree by chance."""
        if self.level_count < MANY_LEVELS:
            return not self.variance and self.replicate_count >= CONFIG.discrete_test_count
        return not self.variance and self.replicate_count >= (1 if self.has_fraction else 2)

    @property
    def is_untested(self) -> bool:
        """Whether the values differ and no replicate has shown why."""
        return not self.replicate_count and self.level_count > 1

    def add_value(self, value: float) -> None:
        """Take every output as it was told, except outliers."""
        self.has_fraction = self.has_fraction or not value.is_integer()
        if not self.level_count:
            self.minimum, self.maximum, self.level_count = value, value, 1
        elif self.level_count < MANY_LEVELS and value not in (self.minimum, self.maximum):
            if self.level_count == 2:
                self.level_count, self.third_value = 3, min(max(value, self.minimum), self.maximum)
            elif self.level_count == 1 or value != self.third_value:
                self.level_count, self.third_value = self.level_count + 1, 0.0
        self.minimum, self.maximum = min(self.minimum, value), max(self.maximum, value)

    def reset_range(self, values: Iterable[float]) -> None:
        """Recompute the range from `values`, after a value that it included has proved to be an outlier."""
        self.level_count, self.third_value = 0, 0.0
        for value in values:
            self.add_value(value)

    def add_replicate(self, squared_error: float) -> None:
        """Take one unbiased sample of the variance."""
        self.replicate_count += 1
        memory = min(self.replicate_count, max(CONFIG.noise_memory, self.replicate_count / 3))
        self.variance += (squared_error - self.variance) / memory

    def add_known_variance(self, variance: float) -> None:
        """Take a told error variance. It counts as a replicate, and predicts the error of results that have none."""
        self.has_known_error = True
        self.add_replicate(variance)

    def compute_prior_count(self, overall_mean: float) -> float:
        """Return how many results it takes for the standard error to fall to the distance from the mean to a bound.

        It is 0 for symmetric noise, and about 1 / p for a reward that occurs with a small probability p. The mean of
        fewer results says more about chance than about its point.
        """
        distance = min(overall_mean - self.minimum, self.maximum - overall_mean)
        return max(min(self.std / distance, 1e3) ** 2 - 1, 0.0) if distance > 0 and not self.has_known_error else 0.0

    def encode(self) -> guided_pb2.NoiseState:
        return guided_pb2.NoiseState(
            variance=self.variance,
            replicate_count=self.replicate_count,
            minimum=self.minimum,
            maximum=self.maximum,
            level_count=self.level_count,
            third_value=self.third_value,
            has_fraction=self.has_fraction,
            has_known_error=self.has_known_error,
        )

    def load(self, state: guided_pb2.NoiseState) -> None:
        self.variance = checks.validate_float("the noise variance", state.variance, 0, MAX_OUTPUT**2)
        self.replicate_count = checks.validate_int("replicate_count", state.replicate_count, 0, 2 * limits.BUDGET)
        self.minimum, self.maximum = (
            validate_output("the minimum", state.minimum),
            validate_output("the maximum", state.maximum),
        )
        self.level_count = checks.validate_int("level_count", state.level_count, 0, MANY_LEVELS)
        is_consistent = self.minimum < self.maximum if self.level_count > 1 else self.minimum == self.maximum
        checks.require(
            is_consistent, f"level_count={self.level_count} does not match the range {self.minimum} to {self.maximum}"
        )
        self.third_value = validate_output("third_value", state.third_value)
        self.has_fraction, self.has_known_error = state.has_fraction, state.has_known_error
