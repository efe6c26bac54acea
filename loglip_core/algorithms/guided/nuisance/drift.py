"""Estimates a baseline that all configurations share and that moves with time, and subtracts it from the rewards.

Before a batch, the rewards are regressed on two covariates that should not matter: whether a result is recent, which
detects a step or a cycle, and its time, which detects a slow trend. Nothing is subtracted until one is significant.

Each regression adds two parts. *Within* an observation, later results are compared with earlier ones; alone, that is
biased downwards, since points are repeated after high rewards. *Between* observations, the surrogate's residuals are
used; alone, that is biased upwards, since the search climbs. Their sum is the likelihood, in which the biases cancel.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from loglip_core import checks
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.observations import Observation, ObservationStore
from loglip_core.algorithms.guided.quantization import round_to_float32, validate_float32
from loglip_core.algorithms.guided.surrogate import Fit
from loglip_core.gp.arrays import Array
from loglip_core.v1 import guided_pb2

_MAX_SUM = 1e290


@dataclass(slots=True)
class DriftEstimator:
    level: float = 0.0  # Subtracted from each new reward.
    slope: float = 0.0  # Added to `level` at each trial.
    mean_step_statistic: float = 0.0
    # Sums within observations, of: residual times being recent; residual times time; squared time.
    step_sum: float = 0.0
    trend_sum: float = 0.0
    time_square_sum: float = 0.0

    def add(self, row: Observation, reward: float) -> None:
        """Take a reward, less `level`, that `row` does not include yet."""
        self.step_sum += (reward - row.mean) * max(row.count - row.recent_count, 0) / (row.count + 1)
        row.recent_count += 1

    def update(self, fit: Fit, store: ObservationStore, overdispersion: float) -> bool:
        """Test for drift if enough results are recent, and correct the means. Return whether any has changed.

        `overdispersion` divides the statistics, for noise that is skewed or shared among the recent results.
        """
        recent_counts, times = np.array([(row.recent_count, row.time) for row in fit.rows], float).T
        if recent_counts.sum() < CONFIG.drift_test_interval:
            return False
        fractions, times = np.minimum(recent_counts / fit.counts, 1), (times - store.get_time()) * store.time_unit
        step_sum, step_squares, self.step_sum = self.step_sum, float(recent_counts @ (1 - fractions)), 0.0
        for row in store.values():
            row.recent_count = 0
        if store.trial_count < 4 * CONFIG.drift_test_interval:  # Until then, a climb looks like a drift.
            return False
        lag = min(-float(recent_counts @ times) / step_squares, store.trial_count) if step_squares else 0.0
        self.trend_sum += lag * step_sum / overdispersion
        self.time_square_sum = round_to_float32(self.time_square_sum + lag * lag * step_squares / overdispersion)
        sums, squares = np.array([step_sum, self.trend_sum]), np.array([step_squares, self.time_square_sum])
        (step, slope), (step_statistic, trend_statistic) = _regress(fit, np.array([fractions, times]), sums, squares)

        # One test counts for at most 40 thresholds, so that a single step is forgotten.
        change = min(step_statistic / overdispersion, 40 * CONFIG.step_threshold) - self.mean_step_statistic
        self.mean_step_statistic = round_to_float32(self.mean_step_statistic + change / CONFIG.drift_memory)
        # In many dimensions, compression raises old means enough to resemble a falling baseline.
        bias = max(store.space.dimension / 3, 1)
        first_threshold = CONFIG.trend_threshold * (bias * bias if slope < 0 else 1)
        if trend_statistic > max(2 * step_statistic, 1 if self.slope else first_threshold):
            self.slope += slope
            self.trend_sum -= slope * self.time_square_sum
            errors = slope * times
        elif self.mean_step_statistic > CONFIG.step_threshold * max(bias / 3, 1):
            step *= max(1 - 1 / self.mean_step_statistic, 0)  # The Kalman gain for a random walk of this size.
            self.level += step
            self.trend_sum -= step * lag * step_squares / overdispersion
            self.slope /= 2 if step * self.slope < 0 else 1  # A step against the trend suggests that it has ended.
            errors = step * fractions
        else:
            return False
        for row, error in zip(fit.rows, errors.tolist(), strict=True):
            row.shift_mean(-error)
        return True

    def encode(self) -> guided_pb2.DriftState:
        return guided_pb2.DriftState(
            level=self.level,
            slope=self.slope,
            mean_step_statistic=self.mean_step_statistic,
            step_sum=self.step_sum,
            trend_sum=self.trend_sum,
            time_square_sum=self.time_square_sum,
        )

    @classmethod
    def decode(cls, state: guided_pb2.DriftState) -> Self:
        return cls(
            checks.validate_float("the drift's level", state.level, -1e120, 1e120),
            checks.validate_float("the drift's slope", state.slope, -1e120, 1e120),
            validate_float32("mean_step_statistic", state.mean_step_statistic, 0),
            checks.validate_float("step_sum", state.step_sum, -_MAX_SUM, _MAX_SUM),
            checks.validate_float("trend_sum", state.trend_sum, -_MAX_SUM, _MAX_SUM),
            validate_float32("time_square_sum", state.time_square_sum, 0),
        )


def _regress(fit: Fit, covariates: Array, within_sums: Array, within_squares: Array) -> tuple[list[float], list[float]]:
    """Return each covariate's coefficient in reward units, by generalized least squares, and its chi-squared statistic.

    A statistic is 0 if one observation explains much more, since that may hold an outlier or lie on a new optimum.
    """
    posterior, unit = fit.posterior, fit.transform.unit
    precision = posterior.inverse_cholesky.T @ posterior.inverse_cholesky
    row_sums = precision.sum(1)
    precision -= row_sums * row_sums[:, None] / row_sums.sum()  # Marginalizes a constant.
    residuals = precision @ posterior.data.values
    scores = covariates @ residuals + within_sums / unit / posterior.noise_variance
    information = (
        np.abs((covariates @ precision * covariates).sum(1)) + within_squares / posterior.noise_variance + 1e-9
    )
    statistics = scores * scores / information
    statistics *= statistics > (residuals**2 / (np.abs(precision.diagonal()) + 1e-9)).max() - CONFIG.rejection_z**2
    return (scores / information * unit).tolist(), statistics.tolist()
