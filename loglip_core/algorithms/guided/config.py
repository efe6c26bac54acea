"""Every tuning constant of `guided`, with what it trades. No constant here limits what a checkpoint may hold.

The *scale* is the distance from a typical configuration's reward to the best. t is the number of trials so far, T the
budget and d the number of axes.
"""

from dataclasses import dataclass

from loglip_core.gp.config import GpConfig


@dataclass(frozen=True, eq=False, repr=False)  # Generating those methods for so many fields would slow start-up.
class GuidedConfig(GpConfig):
    # Observations. More bytes give better recommendations; at d = 2 and d = 10 these fill the checkpoint's limits.
    observation_bytes: tuple[tuple[int, int], ...] = ((2, 530), (5, 1650), (10, 3000), (25, 8000), (100, 30_000))
    max_observation_count: int = 200  # More costs time, as its cube.
    grid_tolerance: float = 0.25  # Of the distance to the nearest observation. Higher saves bytes, and blurs proposals.
    min_grid_distance: float = 0.02  # As a kernel radius. A point that is nearer to another stays off the grids.

    # Compression.
    infeasible_fraction: float = 0.25  # Of the capacity. More maps a boundary better, and the objective worse.
    merge_resolution: float = 0.01  # A standardized difference that is not worth an observation.
    merge_reach: float = 16.0  # Standard errors of prior variance within which a pair is averaged; else one is dropped.
    bulk_fraction: float = 1 / 3  # Of the capacity, freed at once when results arrive without a fit between them.

    # Noise and outliers.
    noise_memory: int = 200  # Replicates, or t / 3 if that is more. Fewer follows local noise, and is less steady.
    discrete_test_count: int = 8  # Equal replicates that prove an output with few distinct values deterministic.
    noise_retest_index: int = 40  # The trial at which an output that seemed deterministic is tested once more.
    noise_test_interval: int = 4  # Times the replicates so far: the trials between two tests for noise.
    max_deterministic_replicates: int = 3
    outlier_distance: float = 8.0  # In scales or noise deviations. Lower treats more of a heavy tail as rare events.
    cliff_ratio: float = 1.5  # A gap in the rewards over the range above it, at which those below are penalties.
    rare_reward_count: float = 50.0  # A reward is rare if it occurs less than once in so many trials.
    min_event_count: int = 3  # High outliers from which they count as part of the expected reward in the search.

    # Drift. Thresholds are chi-squared statistics: lower detects a drift sooner, and detects false ones.
    drift_test_interval: int = 12  # Results between two tests.
    drift_memory: float = 16.0  # Tests in the moving average of the step statistic.
    step_threshold: float = 2.5
    trend_threshold: float = 10.0

    # Shared seeds.
    seed_group_size: int = 8  # More cancels more noise, and fits the recommendation to fewer seeds.
    max_seed_groups: int = 20  # Their bytes are taken from the observations.
    min_seed_correlation: float = 0.5  # For sharing to continue after `seed_test_trials`; pro rata before.
    seed_test_trials: int = 150

    # Feasibility.
    infeasible_cost: float = 3.0  # In standardized units. Higher keeps further from a region that sometimes fails.
    max_rare_rate: float = 0.1  # Up to this rate, compression moves each event to the nearest point that worked.
    # The log Bayes factor for a region in which only some trials fail. Lower avoids one sooner, but replicates gather
    # at the optimum, so failures that are independent of the point then push the recommendation away from it.
    failure_region_evidence: float = 3.0
    risk_aversion: float = 1.5  # A point whose probability of being infeasible exceeds 1 / this is never proposed.

    # Acquisition.
    candidate_count: int = 32  # Of each kind. More costs time and gains little.
    refinement_rounds: int = 3  # Of local search on the expected improvement.
    improvement_weights: tuple[float, float] = (2.6, 1.6)  # On the posterior deviation, at the start and at t = T.
    min_improvement: float = 1e-5  # Standardized. Below it, random perturbation replaces the model.
    radius_factors: tuple[float, float] = (0.75, 2.5)  # After a perturbation that does not improve, and one that does.
    perturbation_radii: tuple[float, ...] = (
        0.5,
        0.07,
        0.01,
    )  # In the unit cube, for random search around the incumbent.
    exploration_weights: tuple[float, float] = (1.8, 1.0)  # The same for the knowledge gradient's global term.
    secondary_mode_weight: float = 2.0  # Multiplies that near a secondary local maximum.
    local_weight: float = 1.2  # Of the knowledge gradient's local term against the global one.
    max_shift: float = 1.3  # The largest expected move of the maximum, as a kernel radius.
    lookahead: float = 2.5  # The global term assumes this many times the planned trials, since a gain is followed up.
    replicate_fraction: float = 0.3  # A point gets trials until they remove about this fraction of its variance.
    replicate_bonus: float = 1.4  # Favors a stored point over a new one, which costs bytes.
    min_radius: float = 0.16  # Of candidates around the maximum under noise, in length scales.

    # Regret under noise.
    regret_weight: float = 4.5  # Higher prefers, of two equally informative trials, the one with the better reward.
    regret_horizon: int = 1000  # Regret is weighted by sqrt(T / this), up to 1: a short study is for its result.
    regret_dimension: int = 12  # Beyond it, `regret_weight` falls as 1 / d: only far points measure many slopes.
    regret_price: float = 0.12  # Of one trial's regret, over T^0.7. Higher stops the search sooner.
    noise_allowance: float = 10.0  # Regret budgets grow, and `regret_weight` falls, by 1 + this * noise / scale.
    model_regret_budget: tuple[float, float] = (30.0, 1.5)  # a + b sqrt(t) scales. More finds more optima.
    global_regret_budget: tuple[float, float] = (17.0, 0.08)  # The same, for the global term alone.
    coverage_regret_budget: tuple[float, float] = (8.0, 0.017)  # a + b t^0.75 scales.

    # Schedule.
    initial_design_size: tuple[float, float] = (5.0, 0.6)  # a + b d trials. More finds more optima, and starts later.
    min_model_size: int = 4  # Results for the first fit. Its exploration does better than the rest of the design.
    # Until this trial, or this fraction of T, noise is not tested for, and expected improvement selects every trial.
    # Later explores more under noise, and leaves fewer trials for the knowledge gradient and the interval.
    exploration_trial_count: int = 25
    exploration_fraction: float = 0.8
    coverage_fraction: float = 0.4  # Of the trials, over log2(t), for cell elimination.
    event_coverage: float = 4.0  # Times log2(t): its least number of trials while events seem independent of the point.
    batch_fractions: tuple[float, float] = (1 / 21, 1 / 11)  # Of t, early and late, for one fit. More saves time.
    batch_point_count: int = 4  # Distinct points in a batch: at least d / 6, and 2 more in a large batch.
    incumbent_fractions: tuple[float, float] = (0.125, 0.3)  # Of a batch under noise, with and without a budget.
    validation_fraction: float = 0.05  # Of T. More narrows the interval, and leaves less for the search.
    early_trial_count: int = 300  # Until then every result is stored; afterwards only promising ones of random trials.

    # Recommendation.
    challenge_z: float = 1.0  # Standard errors by which a challenger must lead. Lower follows the model more closely.
    rejection_z: float = 3.0  # Standard errors at which results decide between two points without the model.
    selection_widening: float = 1.8  # Of an interval that includes the results for which its point was selected.
    pooled_variance_weight: int = 3  # In degrees of freedom. More narrows an interval, wrongly where the noise varies.
    outlier_rate_shape: float = (
        2.0  # Of the gamma prior on a point's outlier rate. Higher trusts the overall rate more.
    )
    outage_probability: float = 1e-3  # A failure streak of the incumbent that is less probable suspends learning.


CONFIG = GuidedConfig()
# A few dozen events can support only a broad trend, and would not overcome a pessimistic prior mean at the bounds.
RARE_REWARD_CONFIG = GuidedConfig(lengthscale_priors=((-0.5, 0.1), (-0.5, 0.1)), prior_mean_offset=0.0)
