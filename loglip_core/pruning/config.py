"""Every tuning constant of early stopping, with what it trades. None limits what a checkpoint may hold."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PruningConfig:
    # Extrapolation.
    max_reference_count: int = 16  # More gives a steadier regression, which follows the search more slowly.
    level_std: float = 0.4  # Of the prior on the coefficient of the current value, whose mean is 1.
    slope_prior: tuple[float, float] = (0.5, 0.7)  # The mean and deviation for the gain since half the step.
    # The prior median of the residual deviation, over the deviation of the final values, for each halving of the step.
    residual_fraction: float = 0.1
    crossing_probability: float = 0.2  # The prior that curves do not keep their order. Higher begins to prune later.
    # In the references' deviations, beyond their range: how far the priors of crossing and of ordered curves reach.
    extrapolation_margins: tuple[float, float] = (1.0, 3.0)
    excess_std: float = 0.2  # The relative error of a level beyond that. Higher prunes a diverged trial later.
    reversal_z: float = 2.0  # The negative correlation, in standard errors, at which such a level says nothing.
    noise_factor: float = 2.0  # Times the estimated noise variance, since a trial is tested at many rungs.
    bandwidth: float = 0.7  # In deviations of the references' values. Lower fits the similar curves more closely.
    warp_width: float = 2.0  # In median distances from the best final value. Lower discounts low values more.

    # Decision. z is the number of deviations by which a prediction must be dominated.
    min_reference_count: int = 3  # Completed trials before any is pruned. More is safer, and saves less.
    progress_range: tuple[float, float] = (0.05, 0.8)  # Of `max_step`. To prune earlier or later saves too little.
    excess_z: float = 1.0  # Added for a curve that says nothing of its result. Lower prunes more of those at random.
    cheap_progress: float = 0.15  # Before it, z grows by `halving_z` for each halving, since to continue costs little.
    halving_z: float = 0.5
    late_progress: float = 0.35  # From it on, z is at least `late_z`: little is saved, and a reference is lost.
    late_z: float = 4.0
    # The least z grows from 0 to `mature_z` between these numbers of references, as the search turns to refinement.
    maturity_range: tuple[int, int] = (6, 14)
    mature_z: float = 1.5

    # Audits. More find late crossings sooner, and cost more.
    audit_fraction: float = 0.2  # Of the cost of the other trials.
    certain_z: float = 2.0  # A trial that is pruned by less earns `borderline_credit` of an audit.
    borderline_credit: float = 0.07

    # A proposal is not pruned if its distance to an estimate is below this times its distance to a result.
    promotion_ratio: float = 0.4


CONFIG = PruningConfig()
