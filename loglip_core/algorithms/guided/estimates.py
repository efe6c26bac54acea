"""How `guided` learns from pruned trials. It holds no state.

A pruned trial's extrapolated outputs become an *estimate*: a row with the extrapolation's variance as its known error.
The surrogates train on it, and nothing else does: it is no evidence of noise or drift, and is never recommended. A
point is pruned at most once, and the first real result of that point replaces its estimate.
"""

import math
from collections.abc import Sequence

import numpy as np

from loglip_core.algorithms.guided.nuisance import seed_groups
from loglip_core.algorithms.guided.nuisance.noise import NoiseEstimator
from loglip_core.algorithms.guided.observations import MAX_OUTPUT, Observation, ObservationStore
from loglip_core.algorithms.guided.proposal_queue import ACQUISITION, GLOBAL, REPLICATE
from loglip_core.gp.arrays import compute_squared_norms
from loglip_core.pruning.config import CONFIG
from loglip_core.space import Point


def is_prunable(store: ObservationStore, recommended: Sequence[Point], point: Point, tag: int) -> bool:
    """Only the first trial of a point is: pruning its low replicates would bias the mean of the others upwards.

    Nor is a proposal of the model that lies next to an estimate. The model needs more there than a pruned trial gave,
    and a second extrapolation would repeat the error of the first.
    """
    row, kind = store.get(point), seed_groups.strip_seed(tag)
    if point in recommended or kind == REPLICATE or (row is not None and row.count):
        return False
    rows = [other for other in store.values() if other.count]
    if not any(other.is_eligible for other in rows):  # There is no recommendation yet.
        return False
    if kind not in (ACQUISITION, GLOBAL):
        return True
    distances = np.sqrt(compute_squared_norms(np.array([other.point for other in rows]) - point))
    is_estimate = np.array([other.is_estimate for other in rows])
    estimate_distance, result_distance = (distances[mask].min(initial=np.inf) for mask in (is_estimate, ~is_estimate))
    return bool(estimate_distance >= CONFIG.promotion_ratio * result_distance)


def store_estimate(
    store: ObservationStore,
    noises: Sequence[NoiseEstimator],
    row: Observation,
    values: Sequence[float],
    variances: Sequence[float],
) -> None:
    """Make `row` an estimate, unless it has real results. `values` is NaN for an output that was not extrapolated.

    Estimates of one point are averaged. There are several if its trials were concurrent, or were pruned by Optuna.
    """
    rows = [other for other in store.values() if other.count and not other.is_estimate]
    # A result from before an update added an output is kept although no row has a value of that output yet.
    is_partial = not math.isnan(values[0]) and any(map(math.isnan, values))
    if not (rows or is_partial) or (row.reward_count and not row.is_estimate):
        return
    means, errors = list(values), list(variances)
    for index, noise in enumerate(noises):
        if math.isnan(means[index]):  # A typical value with so large an error has no effect on the posterior.
            means[index], errors[index] = sum(other.means[index] for other in rows) / (len(rows) or 1), MAX_OUTPUT**2
        else:  # A curve predicts the result of its own trial, which differs from the point's mean by the noise.
            errors[index] += noise.variance
    row.add(means)
    row.add_known_variances(errors, 1)
    row.is_estimate = True


def is_noise_test_deferred(store: ObservationStore, design_size: int, replicate_count: int) -> bool:
    """A replicate costs as much as many pruned trials, so it waits for as many full ones as the initial design has."""
    flags = [row.is_estimate for row in store.values() if row.count]
    return any(flags) and flags.count(False) < design_size and not replicate_count
