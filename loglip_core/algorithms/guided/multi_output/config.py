"""The tuning constants for outcome constraints and several objectives. t is the number of trials, T the budget."""

from dataclasses import dataclass

from loglip_core.gp.config import GpConfig, Normal


@dataclass(frozen=True, eq=False, repr=False)
class MultiOutputConfig(GpConfig):
    # Surrogates. A boundary is extrapolated from points on both sides, so these priors are smoother than one reward's.
    lengthscale_priors: tuple[Normal, Normal] = ((-0.3, 0.5), (-0.3, 0.5))
    broad_variance_priors: tuple[Normal, Normal] = ((0.0, 2.0), (0.0, 2.0))
    spectral_decay_priors: tuple[Normal, Normal] = ((3.5, 1.5), (3.5, 1.5))
    noise_variance_priors: tuple[Normal, Normal] = ((-6.0, 9.0), (-16.0, 8.0))
    radial_variance: float = 1.0
    fine_variance_prior: Normal = (-9.0, 9.0)
    front_pessimism: float = 0.4  # Lowers the prior mean of several objectives. Lower sends more trials to corners.
    warped_range: float = 3.0  # Of the observed means, in standardized units.
    logit_unit: float = 3.0  # The log odds of a rate in one standardized unit.
    curvature_penalty: float = 0.5  # Minus the log prior of a warp, for each unit of curvature.
    proportional_penalty: float = 1.0  # Minus the log prior of noise that is constant in warped units.
    min_warp_width: float = 4.0  # In noise deviations. Lower fits a steep output better, and biases a mean.
    min_relative_width: float = 0.5  # The same, over the distance from the steep end to the nearer quartile.
    min_proportional_width: float = 0.1  # In its place, with noise that is constant in warped units.
    penalty_ratio: float = 300.0  # A gap over the range and size of the better means, at which the rest are failures.

    # Recommendation.
    std_inflation: float = 1.2  # Of a posterior deviation, for fitted hyperparameters and the choice among points.
    # Of an infeasible recommendation, in objective scales, without and with a bound on a rate, whose margin is so
    # expensive that the best point would otherwise be barely 95% likely. Higher keeps a wider margin.
    violation_costs: tuple[float, float] = (1.0, 8.0)

    # Acquisition.
    safety_z: float = 2.5  # Deviations inside each bound at which a point is expected to be recommended.
    lookahead_fraction: float = 0.5  # Of the remaining trials, which are assumed to follow up a promising point.
    # Each pair is at the start and at t = T.
    constraint_weights: tuple[float, float] = (2.0, 1.0)  # On a noisy margin's deviation. Lower stays near safe points.
    # The reference point is below the front by a fraction of its range, and below the best value by a multiple of its
    # distance from the design's lower quartile. More extends the ends of the front sooner, and fills its middle later.
    reference_margin: float = 0.5
    reference_spreads: tuple[float, float] = (1.5, 0.7)
    extension_weight: float = 0.2  # Of a gain beyond the best value, in 1 - t / T of the fits. Higher tries corners.
    front_optimism: float = 0.3  # Of an interval's upper half, added to the front. Lower takes noise for a gain.
    min_lookahead_count: float = 2.0  # Trials of a point that its objectives' noise is averaged over.
    max_box_count: int = 200  # In a decomposition of the non-dominated region. Beyond it, boxes are sampled.
    candidate_count: int = 32
    refinement_rounds: tuple[int, int] = (3, 1)  # Of local search, for the first point of a batch and for a later one.

    # Schedule.
    design_fraction: float = 0.6  # Of the initial design for one reward. Later trials tell about every output.
    batch_fraction: float = 0.1  # Of t, for the trials that one fit plans. More saves time, and adapts later.
    immediate_batch_size: int = 30  # From here, a study with a budget also spends trials on its current recommendation.
    min_validation_feasibility: float = 0.5  # Of a point that is replicated to certify a rate. Lower starts sooner.
    max_batch_point_count: int = 8
    coverage_interval: int = 16  # The least number of trials between two space-filling points.


CONFIG = MultiOutputConfig()
