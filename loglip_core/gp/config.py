"""The tuning constants of the Gaussian processes. Variances are in standardized output units."""

from dataclasses import dataclass
from typing import TypeAlias

Normal: TypeAlias = tuple[float, float]  # A mean and a variance.


@dataclass(frozen=True, eq=False, repr=False)
class GpConfig:
    # Kernel.
    fine_lengthscale_ratio: float = 5.5  # Broad over fine length scales. Higher fits sharper kinks and more noise.
    frequency_count: int = 60  # Of the additive kernel, over all axes. More resolves finer ripples and costs time.
    radial_variance: float = 2.0  # Higher concludes from fewer points that the bounds are better, or worse.

    # Hyperpriors. Each `Normal` is on the log of the quantity, except the group correlation's (logit) and the decay's.
    # A pair holds the prior with noise and the prior without, where a wrong extrapolation is soon corrected.
    lengthscale_priors: tuple[Normal, Normal] = ((-1.75, 0.3), (-0.8, 0.2))  # Over sqrt(d). Longer misses narrow peaks.
    broad_variance_priors: tuple[Normal, Normal] = ((0.0, 4.0), (1.2, 1.0))
    spectral_decay_priors: tuple[Normal, Normal] = ((2.5, 1.0), (3.5, 1.5))
    noise_variance_priors: tuple[Normal, Normal] = ((-3.0, 8.0), (-12.0, 8.0))  # Without noise, this is a nugget.
    unordered_offsets: tuple[float, float] = (0.0, 0.4)  # Added to the prior mean of an unordered axis's length scale.
    relevance_variance: float = 0.3  # Of one log length scale about the others. Higher drops an axis sooner.
    shear_variance: float = 0.3  # Over d + 2. Higher finds diagonal ridges sooner, and finds false ones in noise.
    fine_variance_prior: Normal = (-3.8, 4.0)
    white_variance_prior: Normal = (-4.0, 6.0)
    additive_variance_prior: Normal = (-2.3, 4.0)
    categorical_variance_priors: tuple[Normal, Normal] = ((-0.7, 0.7), (0.0, 0.7))
    group_correlation_prior: Normal = (-1.0, 4.0)
    newton_step_size: float = 0.6  # Higher converges in fewer fits, and may oscillate.

    # Output transform with noise.
    knee_position: float = 0.65  # From the reference value (0) to the median (1). Higher compresses more of the data.
    prior_mean_offset: float = 1.0  # Below the reference value. Lower sends more trials to the corners.
    output_unit: float = 0.6  # One standardized unit, as a fraction of the output scale.

    # Output transform without noise: -log(maximum - output + width), standardized.
    gap_width: float = 0.35  # Of the distance from the median to the maximum. Lower magnifies the best outputs more.
    min_gap_width: float = 0.01  # Of the output scale. Lower makes a smooth peak a spike.
    dense_sample_count: float = 40.0  # For each axis, at which the width has returned to the output scale.
    gap_mean: float = 0.5  # Of the standardized values, over the prior mean. Lower sends more trials to the corners.

    # Region classifier.
    region_curvature: float = (
        0.3  # Matern over linear variance. Higher follows curved boundaries, and flat ones slower.
    )
    region_lengthscale: float = 0.5
    rate_penalty: float = 2.5  # Minus the log prior of a rate other than 0 or 1.
    propagation_iterations: int = 10  # Of expectation propagation. More sharpens the boundary and costs time.
