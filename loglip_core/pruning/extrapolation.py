"""Predicts one output's final value from the start of its curve, by Bayesian regression on completed curves.

    final = a + b level + c slope + error,   error ~ N(0, v / weight)

`level` is the value at the current step, and `slope` its gain since half that step. A reference's `weight` falls with
the distance of its level from the current one. a has a flat prior, and v is integrated over a grid. (b, c) has a
mixture of two normal priors: that curves keep their order, and that they do not. So how well a step predicts the
result is learned, and no shape of the curve is assumed. Values are warped first, so that a diverged trial does not
dominate the fit.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from loglip_core import limits
from loglip_core.gp.arrays import Array, clip
from loglip_core.pruning.config import CONFIG

_MAX_WARPED = 3.0  # Values further than sinh(this) widths from the best final value are clipped.
_MIN_WIDTH, _MIN_SPREAD = 1e-150, 1e-6
_LOG_STD_GRID = np.linspace(-4, 4, 25)  # The log of the residual deviation over its prior median; a standard normal.


class Warp(NamedTuple):
    """Linear within `width` of `center`, and logarithmic beyond."""

    center: float
    width: float

    def apply(self, values: Array) -> Array:
        return clip(np.arcsinh((values - self.center) / self.width), -_MAX_WARPED, _MAX_WARPED)

    def invert(self, warped: float) -> float:
        return self.center + self.width * math.sinh(min(max(warped, -2 * _MAX_WARPED), 2 * _MAX_WARPED))


class Prediction(NamedTuple):
    """A normal distribution of the warped final value."""

    warp: Warp
    mean: float
    std: float
    reference_count: int
    reference_z: float  # The distance of the best reference from their mean, in their deviations.
    unexplained_fraction: float  # The variance over that of the references, up to 1: then the curve says nothing.

    def compute_quantile(self, z: float) -> float:
        """Return the final value that is `z` deviations above the median, in output units."""
        return self.warp.invert(self.mean + z * self.std)

    def compute_estimate(self) -> tuple[float, float]:
        """Return the median and the variance, in output units."""
        low, median, high = (self.compute_quantile(z) for z in (-1, 0, 1))
        return min(max(median, -limits.MAGNITUDE), limits.MAGNITUDE), min((high - low) / 2, limits.MAGNITUDE) ** 2


class _Prior(NamedTuple):
    means: Array  # Of the coefficients of the level and the slope.
    stds: Array
    residual_std: float  # The median of a log-normal distribution.
    probability: float


def predict_final(current: Array, references: Array, halving_count: float, segments: Array) -> Prediction | None:
    """Return None if no reference has both a level and a final value.

    `current` (2,) is the curve's value at about half the current step, and at that step. `references` (n, 3) has the
    same two and the final value, or NaN. `halving_count` is log2 of the last step over the current one.
    `segments` (n, k) has the references' values at consecutive rungs around that step, to measure their noise.
    """
    table = references[~np.isnan(references[:, 1:]).any(axis=1)]
    if not len(table):
        return None
    table[:, 0] = np.where(np.isnan(table[:, 0]), table[:, 1], table[:, 0])
    warp = _fit_warp(table[:, 1:], float(current[1]))
    (earlier, levels, finals), (current_earlier, level) = warp.apply(table).T, warp.apply(current)
    features, query = np.column_stack([levels, levels - earlier]), np.array([level, level - current_earlier])
    if len(table) > 1:
        spread, feature_stds = float(finals.std(ddof=1)), features.std(axis=0, ddof=1)
    else:
        spread, feature_stds = abs(float(level - levels[0])), np.abs(query - features[0])
    spread, feature_stds = max(spread, _MIN_SPREAD), np.maximum(feature_stds, _MIN_SPREAD)

    weights = 1 / (1 + ((levels - level) / (CONFIG.bandwidth * feature_stds[0])) ** 2)
    weights /= weights.max()
    # The fraction of the differences between levels that is not noise, and so can carry over to the final values.
    noise_variance = _estimate_noise_variance(warp.apply(segments))
    level_variance = max(float(np.append(levels, level).var(ddof=1)), _MIN_SPREAD**2)
    reliability = max(1 - CONFIG.noise_factor * noise_variance / level_variance, 0.0)
    ordered = _Prior(
        reliability * np.array([1.0, CONFIG.slope_prior[0]]),
        max(reliability, 0.1) * np.array([CONFIG.level_std, CONFIG.slope_prior[1]]),
        spread * math.hypot(CONFIG.residual_fraction * halving_count, 1 - reliability),
        1 - CONFIG.crossing_probability,
    )
    crossing = _Prior(np.zeros(2), spread / feature_stds / math.sqrt(2), spread / 2, CONFIG.crossing_probability)
    # The regression describes only the references' range. The wider a prior, the less far it can be extrapolated.
    near_query, far_query = (
        clip(query, features.min(axis=0) - margin * feature_stds, features.max(axis=0) + margin * feature_stds)
        for margin in CONFIG.extrapolation_margins
    )
    fits = [
        _regress(features, finals, weights, far_query, ordered),
        _regress(features, finals, np.ones(len(table)), near_query, crossing),
    ]
    mean, std = _combine_components(np.concatenate(fits, axis=1))
    std = max(std, spread * math.sqrt(1 - reliability))  # A close fit to levels that are mostly noise is by chance.
    # The rest of the level carries over, unless the references show that the order of curves reverses.
    excess = float(level - far_query[0]) * reliability
    reversal_probability = _estimate_reversal_probability(levels, finals)
    mean += excess * (1 - reversal_probability)
    std = math.hypot(std, excess * (CONFIG.excess_std + reversal_probability))
    reference_z = float(finals.max() - finals.mean()) / spread
    return Prediction(warp, mean, std, len(table), reference_z, min(std / math.hypot(spread, excess), 1) ** 2)


def _estimate_reversal_probability(levels: Array, finals: Array) -> float:
    """Test for a negative correlation. Its standard error is about 1 / sqrt(n - 1) if there is none."""
    x, y = levels - levels.mean(), finals - finals.mean()
    correlation = float(x @ y) / max(math.sqrt(float(x @ x) * float(y @ y)), _MIN_SPREAD**2)
    return NormalDist().cdf(-correlation * math.sqrt(len(x) - 1) - CONFIG.reversal_z)


def _fit_warp(table: Array, level: float) -> Warp:
    """`table` (n, 2) has the references' levels and final values. Without enough of them, `level` gives the scale."""
    center = float(table[:, -1].max())
    distances = np.abs(table - center).max(axis=1)
    distance = float(np.median(distances) or distances.max())
    if not distance or len(table) < CONFIG.min_reference_count:
        distance = max(distance, abs(level - center))
    return Warp(center, max(CONFIG.warp_width * distance, _MIN_WIDTH))


def _estimate_noise_variance(segments: Array) -> float:
    """Return the variance of independent noise that would explain the roughness of the curves' differences."""
    curvatures = np.diff(segments, 2)
    is_known = ~np.isnan(curvatures)
    curvatures, counts = np.where(is_known, curvatures, 0), is_known.sum(axis=0)
    squares = (is_known * (curvatures - curvatures.sum(axis=0) / np.maximum(counts, 1)) ** 2).sum()
    return float(squares / (6 * max(np.maximum(counts - 1, 0).sum(), 1)))  # 6 = 1 + 2^2 + 1.


def _regress(features: Array, targets: Array, weights: Array, query: Array, prior: _Prior) -> Array:
    """Return the log evidence and the predictive mean and variance at `query` (k,), for each residual deviation.

    `features` is (n, k), `targets` and `weights` are (n,), and the result is (3, grid).
    """
    (row_count, feature_count), total_weight, roots = features.shape, weights.sum(), np.sqrt(weights)
    feature_means, target_mean = weights @ features / total_weight, weights @ targets / total_weight
    residuals = (targets - target_mean - (features - feature_means) @ prior.means) * roots
    centered = (features - feature_means) * prior.stds * roots[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(centered.T @ centered)
    projections, offsets = residuals @ centered @ eigenvectors, (query - feature_means) * prior.stds @ eigenvectors
    variances = (prior.residual_std * np.exp(_LOG_STD_GRID)) ** 2
    precisions = 1 / (np.maximum(eigenvalues, 0) + variances[:, None])  # (grid, k)
    deviances = (
        np.maximum(residuals @ residuals - precisions @ projections**2, 0) / variances
        + (row_count - 1 - feature_count) * np.log(variances)
        - np.log(precisions).sum(axis=1)
        + (math.log(total_weight) - np.log(weights).sum())
        + _LOG_STD_GRID**2
    )
    means = target_mean + (query - feature_means) @ prior.means + precisions @ (projections * offsets)
    predictive_variances = variances * (1 + 1 / total_weight + precisions @ offsets**2)
    return np.array([math.log(prior.probability) - deviances / 2, means, predictive_variances])


def _combine_components(components: Array) -> tuple[float, float]:
    """Return the mean and the deviation of a mixture, given the log weight, mean and variance of each column."""
    log_weights, means, variances = components
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    mean = float(weights @ means)
    return mean, math.sqrt(weights @ (variances + (means - mean) ** 2))
