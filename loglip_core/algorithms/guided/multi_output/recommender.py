"""Chooses the recommendation, or the Pareto set, among the points that were run. It holds no state.

With one objective, a point's utility is its estimated mean less the cost of a violation times its probability. That
keeps a margin of about three deviations where a margin is cheap, and less where it costs much of the objective.
"""

from typing import NamedTuple

import numpy as np

from loglip_core.algorithms.base import MIN_FEASIBILITY
from loglip_core.algorithms.guided.multi_output import hypervolume
from loglip_core.algorithms.guided.multi_output.config import CONFIG
from loglip_core.algorithms.guided.multi_output.model import OutcomeModel
from loglip_core.gp import normal
from loglip_core.gp.arrays import Array, Mask

MAX_FRONT_SIZE = 50

_SUBSET_MARGIN = 0.1  # Of the range of a front that is too large: the distance to its reference point.


class Recommendation(NamedTuple):
    indices: list[int]  # In `OutcomeModel.rows`, by descending first objective. Empty if no row is eligible.
    is_feasible: bool  # If False, `indices` has only the row that is closest to feasible.


def recommend(model: OutcomeModel) -> Recommendation:
    estimates, objective_count = model.row_estimates, model.outcomes.objective_count
    is_eligible, feasibilities = _find_eligible(model), model.compute_feasibilities(estimates)
    if not len(indices := np.flatnonzero(is_eligible & (feasibilities >= MIN_FEASIBILITY))):
        return Recommendation(_find_closest(model, is_eligible), False)
    means = estimates.means[:objective_count, indices].T
    if objective_count == 1:
        has_rate = any(model.fits[index].quantiles for index in model.constrained_outputs)
        cost = CONFIG.violation_costs[has_rate] * _compute_scale(estimates.means[0])
        return Recommendation([int(indices[(means[:, 0] - cost * (1 - feasibilities[indices])).argmax()])], True)
    is_optimal = hypervolume.find_non_dominated(means)
    indices, means = indices[is_optimal], means[is_optimal]
    positions = (means - means.min(0)) / np.maximum(np.ptp(means, axis=0), 1e-300)
    reference = np.full(objective_count, -_SUBSET_MARGIN)
    selected = hypervolume.select_subset(positions, MAX_FRONT_SIZE, reference, 4 * CONFIG.max_box_count)
    return Recommendation(indices[sorted(selected, key=lambda index: -means[index, 0])].tolist(), True)


def _find_eligible(model: OutcomeModel) -> Mask:
    """Return the valid rows that were run themselves. Those that tend to fail count only if there are no others."""
    is_eligible = np.array([row.is_eligible for row in model.rows])
    is_reliable = np.array([row.count >= row.failure_count for row in model.rows])
    if model.classifier is not None:
        is_reliable &= model.classifier.fitted_probabilities[: len(model.rows)] < 0.25
    return is_eligible & is_reliable if (is_eligible & is_reliable).any() else is_eligible


def _find_closest(model: OutcomeModel, is_eligible: Mask) -> list[int]:
    """Return the row with the least standardized violation, or the most probable one if several have none."""
    if not len(indices := np.flatnonzero(is_eligible)):
        return []
    violations = np.maximum(-model.compute_margin_values(model.row_estimates.values), 0).sum(0)
    log_probabilities = normal.compute_log_cdf(model.compute_z_scores(model.row_estimates)).sum(0)
    return [int(indices[np.lexsort((-log_probabilities[indices], violations[indices]))[0]])]


def _compute_scale(means: Array) -> float:
    """Return the distance between the best mean and the first decile, which a few extreme values do not change."""
    return float(means.max() - np.sort(means)[len(means) // 10])
