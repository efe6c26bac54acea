"""Bounds what further trials could gain, for a rule that ends a study early. It holds no state."""

from collections.abc import Callable

import numpy as np

from loglip_core import randomness
from loglip_core.algorithms.guided.candidates import CandidateGenerator
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.observations import ObservationStore
from loglip_core.gp.arrays import Array
from loglip_core.gp.posterior import Posterior
from loglip_core.space import Point


def has_enough_trials(store: ObservationStore, design_size: int) -> bool:
    """With fewer than three designs' worth of results, the posterior says more about its prior than about the data."""
    return sum(row.count for row in store.values()) >= 3 * design_size


def estimate_fraction(
    store: ObservationStore,
    posterior: Posterior,
    compute_upper_bounds: Callable[[Array], Array],
    recommended_point: Point,
    recommended_mean: float,
    gain: float,
) -> float | None:
    """Return how far the highest upper bound in the space exceeds `recommended_mean`, over the `gain` so far."""
    if gain <= 0:
        return None
    generator = CandidateGenerator(store.space, posterior, randomness.create_generator(0, store.trial_count))
    count = 4 * CONFIG.candidate_count
    points = [generator.sample_neighbors(np.array([recommended_point]), 0.003, count), generator.sample_uniform(count)]
    _, bounds = generator.maximize(compute_upper_bounds, np.concatenate(points), 0.003, CONFIG.refinement_rounds)
    return max(float(bounds[0]) - recommended_mean, 0.0) / gain
