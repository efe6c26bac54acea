"""The 95% interval of one point's expected reward, from its own results and the noise seen elsewhere."""

import dataclasses
import math

from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.nuisance import outliers
from loglip_core.algorithms.guided.nuisance.noise import MANY_LEVELS, NoiseEstimator
from loglip_core.algorithms.guided.observations import (
    HIGH,
    LOW,
    NO_OUTLIERS,
    OBJECTIVE,
    Observation,
    ObservationStore,
    Outliers,
)
from loglip_core.gp.normal import Z_95
from loglip_core.running_statistics import RunningStatistics

Interval = tuple[float, float]

_RULE_OF_THREE = 3.0  # An outcome that n trials never showed may have probability 3 / n.


def estimate_reward(
    store: ObservationStore,
    noise: NoiseEstimator,
    row: Observation,
    selection: RunningStatistics,
    validation: RunningStatistics,
    low_outlier_rate: float,
) -> tuple[float, float, float, int]:
    """Return the mean, the interval and the number of rewards in the mean, for the point of `row`.

    The `selection` results are biased upwards. They are used, with a wider interval, only if that is still narrower.
    """
    is_told = noise.has_known_error and row.known_count == row.count > 0
    known_variance, overall_mean = row.known_variances[OBJECTIVE] if is_told else None, store.compute_overall_mean()
    results = dataclasses.replace(selection)
    results.merge(validation)
    low, high = _compute_inlier_interval(results, noise, overall_mean, known_variance)
    if selection.count:
        if noise.level_count != 2 or not noise.is_noisy or is_told:
            low, high = (results.mean + CONFIG.selection_widening * (bound - results.mean) for bound in (low, high))
        else:
            low, high = _compute_score_interval(results.mean, results.count, noise, CONFIG.selection_widening**2)
        if validation.count and row.outliers == NO_OUTLIERS:
            fresh_low, fresh_high = _compute_inlier_interval(validation, noise, overall_mean, known_variance)
            if fresh_high - fresh_low < high - low:
                results, low, high = validation, fresh_low, fresh_high

    # Outliers are added from the point's whole history, and from their rate elsewhere once they have recurred.
    mean, count = results.mean, results.count
    if row.outliers != NO_OUTLIERS:
        mean, count = row.include_outliers(mean), row.reward_count
    total_count = sum([each.reward_count for each in store.values()])
    lows, highs = outliers.sum_outliers(store, LOW), outliers.sum_outliers(store, HIGH)
    low_mean, high_mean = lows.mean if lows.size else noise.minimum, highs.mean if highs.size else noise.maximum
    high_rate = highs.size / total_count if highs.size >= CONFIG.min_event_count else 0.0
    for side, outlier_mean, rate in (LOW, low_mean, low_outlier_rate), (HIGH, high_mean, high_rate):
        below, above = _compute_outlier_interval(row.outliers[side], row.reward_count, outlier_mean, rate, results.mean)
        low, high = low + below, high + above
    if total_count >= CONFIG.discrete_test_count and (math.isfinite(low) or noise.level_count <= 2):
        low, high = _clip_rate_interval(low, high, min(noise.minimum, low_mean), max(noise.maximum, high_mean))
    return mean, min(low, mean), max(high, mean), count


def _compute_inlier_interval(
    results: RunningStatistics, noise: NoiseEstimator, overall_mean: float, known_variance: float | None
) -> Interval:
    """`overall_mean` is that of all points. `known_variance` is the mean told error variance of `results`, if any."""
    mean, count = results.mean, results.count
    # What an unseen outcome could add, to rewards that have few levels and so may agree by chance.
    unseen = _RULE_OF_THREE * (noise.maximum - noise.minimum or abs(mean) or 1) * (noise.level_count < MANY_LEVELS)
    if known_variance is not None:
        half_width = Z_95 * math.sqrt(max(known_variance, results.variance) / count)
    elif not noise.is_noisy:
        half_width = unseen / max(count, noise.replicate_count) if noise.replicate_count else math.inf
    elif noise.level_count == 2:
        return _compute_score_interval(mean, count, noise, 1.0)
    elif noise.compute_prior_count(overall_mean) > 1:
        dispersion = noise.variance / (overall_mean - noise.minimum) / (noise.maximum - overall_mean)
        return _compute_score_interval(mean, count, noise, min(dispersion, 1.0))
    elif results.variance or count == 1:
        # The cap approximates the 98% upper confidence limit of the variance, given the point's own.
        cap = results.variance * math.exp(8 / (count - 1)) if count > 1 else math.inf
        weight = min(noise.replicate_count, CONFIG.pooled_variance_weight)
        half_width = results.compute_half_width(min(noise.variance, cap), weight)
    else:
        half_width = max(Z_95 * noise.std / math.sqrt(count), unseen / count)
    return mean - half_width, mean + half_width


def _compute_score_interval(mean: float, count: int, noise: NoiseEstimator, dispersion: float) -> Interval:
    """Wilson's interval, for the variance function dispersion * (mean - minimum) * (maximum - mean)."""
    span, weight = noise.maximum - noise.minimum, dispersion * Z_95**2 / count
    rate = min(max((mean - noise.minimum) / span, 0), 1)
    center, radius = rate + weight / 2, math.sqrt(weight * rate * (1 - rate) + weight * weight / 4)
    low, high = (noise.minimum + span * (center + sign * radius) / (1 + weight) for sign in (-1, 1))
    return min(low, mean), max(high, mean)


def _compute_outlier_interval(own: Outliers, count: int, mean: float, rate: float, inlier_mean: float) -> Interval:
    """Return the interval of what outliers add to the expected reward of a point with `count` results, `own` included.

    Elsewhere they occur at `rate` and have this `mean`. If `rate` is 0, only the point's own are evidence.
    """
    if not rate and not own.size:
        return 0.0, 0.0
    excess = (mean if rate else own.mean) - inlier_mean
    shape, exposure = (
        (own.size + CONFIG.outlier_rate_shape, count + CONFIG.outlier_rate_shape / rate)
        if rate
        else (own.size + 0.5, count)
    )
    # Gamma quantiles, by the Wilson-Hilferty approximation.
    low, high = (
        min(shape * max(1 - 1 / (9 * shape) + z / (3 * shape**0.5), 0) ** 3 / exposure, 1) * excess
        for z in (-Z_95, Z_95)
    )
    return min(low, high), max(low, high)


def _clip_rate_interval(low: float, high: float, minimum: float, maximum: float) -> Interval:
    """Keep the interval of a rate within [0, 1], or within [-1, 0] if it is minimized and so has been negated."""
    if 0 <= minimum <= maximum <= 1 and math.copysign(1, maximum) > 0:  # A negated 0 is -0.0.
        return max(low, 0.0), min(high, 1.0)
    if -1 <= minimum <= maximum <= 0:
        return max(low, -1.0), min(high, 0.0)
    return low, high
