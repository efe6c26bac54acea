"""The estimate and the 95% interval of `logli`'s recommendation.

The highest of many noisy means overestimates its point. So the ordinary rewards that a point was selected for are
excluded once it has later validation rewards, and the last trials of a budget collect more of those. Outliers are
never excluded, and the interval allows for those that have occurred only at other points.
"""

import math
from dataclasses import replace

from loglip_core.algorithms.arm_statistics import ArmStatistics
from loglip_core.algorithms.base import Arm
from loglip_core.algorithms.noise import NoiseEstimator
from loglip_core.algorithms.rare_events import RareEvents
from loglip_core.running_statistics import RULE_OF_THREE, RunningStatistics, compute_t_quantile, compute_wilson_interval

_VALIDATION_FRACTION = 0.05  # Of the budget. More narrows the interval and leaves fewer trials for the search.
_NOISE_PRIOR_WEIGHT = 3  # Degrees of freedom of the study-wide variance. More misleads if noise varies over the space.
_MAX_PRIOR_VARIANCE_RATIO = 9.0  # Limits that variance to a multiple of the point's own, given enough rewards.
_MIN_EQUAL_REPEATS = 2  # After this many equal discrete rewards, the interval is bounded by the rule of three.
_SELECTION_INFLATION = 2.2  # Multiplies the width of an interval that is based on selection rewards.
_SURVIVAL_INFLATION = 1.1  # Multiplies every width, since an incumbent with low validation rewards would be replaced.
_RATE_PRIOR_WEIGHT = 0.2  # The weight of the study-wide outlier rate in that of a point, as a number of outliers.
_Z = _SURVIVAL_INFLATION * compute_t_quantile(math.inf)


def count_validation_trials(budget: int, noise: NoiseEstimator, events: RareEvents) -> int:
    """Return how many of the last trials of `budget` go to the recommendation."""
    return 1 if noise.is_noise_free and not events.is_active else math.ceil(_VALIDATION_FRACTION * budget)


def estimate_arm(arm: ArmStatistics, validation: RunningStatistics, noise: NoiseEstimator, drift_offset: float) -> Arm:
    """Return the estimate from the ordinary rewards of `arm`. `validation` has those since its promotion."""
    total = replace(arm.statistics, mean=arm.statistics.mean + drift_offset)
    statistics, inflation = (validation, 1.0) if validation.count else (total, _SELECTION_INFLATION)
    mean, count = statistics.mean, statistics.count
    unseen_width = RULE_OF_THREE * (noise.min_reward_gap or abs(mean) or 1) / count if noise.is_discrete else 0.0
    if noise.is_noise_free:
        half_width, count = unseen_width, total.count
    elif noise.variance:
        half_width = inflation * math.hypot(_compute_half_width(count, total, noise), unseen_width)
    else:  # All repeats have been equal, perhaps by chance.
        half_width = inflation * unseen_width if noise.repeat_count >= _MIN_EQUAL_REPEATS else math.inf
    estimate = Arm.from_half_width(arm.point, mean, _SURVIVAL_INFLATION * half_width, count, arm.failure_count)
    if noise.is_binary and (math.isfinite(half_width) or noise.min_reward_gap):
        low, high = compute_wilson_interval(min(abs(mean), 1), count, _Z * math.sqrt(inflation))
        low, high = (low, high) if noise.reward_bounds[1] else (-high, -low)
        return replace(estimate, mean=min(max(mean, low), high), low=low, high=high)
    return estimate


def _compute_half_width(count: int, total: RunningStatistics, noise: NoiseEstimator) -> float:
    """Return the half-width for the mean of `count` rewards, with the variance estimated from all of `total`."""
    own_variance, own_weight = total.variance, total.count - 1
    prior_variance, prior_weight = noise.variance, min(noise.repeat_count, _NOISE_PRIOR_WEIGHT)
    if own_weight > _NOISE_PRIOR_WEIGHT and own_variance:
        prior_variance = min(prior_variance, _MAX_PRIOR_VARIANCE_RATIO * own_variance)
    if not (weight := own_weight + prior_weight):
        return math.inf
    variance = (own_weight * own_variance + prior_weight * prior_variance) / weight
    return compute_t_quantile(weight) * math.sqrt(variance / count)


def add_outliers(estimate: Arm, arm: ArmStatistics, drift_offset: float, events: RareEvents) -> Arm:
    """Return `estimate` with the outliers of `arm`, and with the uncertainty of their rate at its point.

    The bounds on the rate are Garwood's for a Poisson count, with a little of the rate over the whole study
    mixed in. A study's only outlier affects only its own point, and may have a rate of 0.
    """
    own_count, count = arm.outlier_count, arm.statistics.count + arm.outlier_count
    if not own_count and (events.outlier_count < 2 or events.is_outlier_free(arm.point)):
        return estimate
    exposure = count + (_RATE_PRIOR_WEIGHT / study_rate if (study_rate := events.compute_outlier_rate()) else 0)
    is_recurring = own_count and events.outlier_count > 1
    min_rate = _compute_gamma_quantile(own_count + _RATE_PRIOR_WEIGHT, -_Z) / exposure if is_recurring else 0.0
    max_rate = min(_compute_gamma_quantile(own_count + 1, _Z) / exposure, 1)
    own_sum = arm.outlier_sum - own_count * arm.statistics.mean  # Of their distances from the ordinary mean.
    size = (own_sum + events.outlier_mean) / (own_count + 1)
    size_variance = max(events.outlier_rms**2 - events.outlier_mean**2, 0)
    size_width = _Z * max_rate * math.sqrt(size_variance / (own_count + 1))
    low = estimate.low + min(min_rate * size, max_rate * size) - size_width
    high = estimate.high + max(min_rate * size, max_rate * size) + size_width
    if own_count:
        estimate = replace(estimate, mean=arm.statistics.mean + drift_offset + own_sum / count, count=count)
    return replace(estimate, low=min(low, estimate.mean), high=max(high, estimate.mean))


def _compute_gamma_quantile(shape: float, z_score: float) -> float:
    """Return the quantile at `z_score` of the unit-scale gamma distribution, by the Wilson-Hilferty approximation."""
    return shape * max(1 - 1 / (9 * shape) + z_score / (3 * math.sqrt(shape)), 0) ** 3
