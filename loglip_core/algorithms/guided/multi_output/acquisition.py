"""The acquisition function: expected hypervolume improvement times the probability of feasibility.

With one objective, the hypervolume improvement is the improvement. Until a point is feasible the front is empty, and
the probability dominates. Under noise a point must be several deviations inside its bounds to be recommended, so the
probability is that of being so after further trials. Pending points count as observed at the posterior mean.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from loglip_core.algorithms.guided.config import CONFIG as GUIDED_CONFIG
from loglip_core.algorithms.guided.multi_output.config import CONFIG
from loglip_core.algorithms.guided.multi_output.hypervolume import NonDominatedRegion
from loglip_core.algorithms.guided.multi_output.model import OutcomeModel
from loglip_core.algorithms.guided.multi_output.recommender import Recommendation
from loglip_core.gp import normal
from loglip_core.gp.arrays import Array
from loglip_core.gp.posterior import ConditionedPosterior
from loglip_core.space import Point


class Evaluation(NamedTuple):
    scores: Array  # The log of the acquisition value, (n,).
    slacks: Array  # By how much each standardized margin exceeds what a recommendation needs, (constraint count, n).
    slack_stds: Array


class HypervolumeAcquisition:
    def __init__(
        self, model: OutcomeModel, recommendation: Recommendation, rng: np.random.Generator, progress: float
    ) -> None:
        """`progress` is the fraction of the budget that is spent."""
        self._model, self._objective_count = model, model.outcomes.objective_count
        self._posteriors = [ConditionedPosterior(fit.posterior) for fit in model.fits]
        self._extension_weight = 1.0 if rng.random() < progress else CONFIG.extension_weight
        self._constraint_weight = _interpolate(CONFIG.constraint_weights, progress)

        # The region's coordinates are 0 at the reference point, and 1 at the best value of each objective.
        estimates = model.row_estimates
        means = estimates.means[: self._objective_count].T
        front = means[recommendation.indices] if recommendation.is_feasible else means
        ideal, quartiles = front.max(0), [fit.parameters.quartiles[0] for fit in model.fits[: self._objective_count]]
        spans = (1 + CONFIG.reference_margin) * np.ptp(front, axis=0)
        spreads = _interpolate(CONFIG.reference_spreads, progress) * (ideal - quartiles)
        self._units = np.maximum(np.maximum(spans, spreads), 1e-6 * np.abs(ideal) + 1e-140)
        self._origin = ideal - self._units
        warps = [functools.partial(self._warp_objective, index) for index in range(len(ideal))]
        self._region = NonDominatedRegion(
            np.zeros(len(ideal)), np.full(len(ideal), 1.1), CONFIG.max_box_count, rng, warps
        )
        if recommendation.is_feasible:
            if len(ideal) > 1:  # Otherwise a point's error, which its neighbors on the front share, would seem a gain.
                front = (
                    front
                    + CONFIG.front_optimism
                    * (model.compute_intervals(estimates)[2, : len(ideal)].T - means)[recommendation.indices]
                )
            self._region.add_points((front - self._origin) / self._units)
        self._front_size = len(front) if recommendation.is_feasible else 1

        self._believed = [(row.point, row.pending_count) for row in model.store.values() if row.pending_count]
        self._believed += [(row.point, 0) for row in model.failed_rows]

    def _warp_objective(self, index: int, positions: Array) -> Array:
        return self._model.fits[index].warp.apply(self._origin[index] + self._units[index] * positions)

    def add_pending(self, point: Point, trial_count: int) -> None:
        self._believed.append((point, trial_count))

    def _condition(self) -> None:
        """Take the points in `_believed`. Those without trials have failed, and only lose their variance."""
        fits = self._model.fits
        points, counts = np.array([each[0] for each in self._believed]), np.array([each[1] for each in self._believed])
        self._believed, values = [], np.array([fit.posterior.predict_mean(points) for fit in fits])
        for fit, posterior, means in zip(fits, self._posteriors, values, strict=True):
            posterior.condition(points, fit.compute_noise_variances(means) / np.maximum(counts, 1))
        if (is_feasible := (self._model.compute_margin_values(values) >= 0).all(0) & (counts > 0)).any():
            means = np.array([fits[index].warp.invert(values[index]) for index in range(self._objective_count)])
            self._region.add_points((means.T[is_feasible] - self._origin) / self._units)

    def evaluate(self, points: Array, lookahead_count: float) -> Evaluation:
        """Score `points` (n, d), whose feasibility is judged as if each will get `lookahead_count` trials."""
        if self._believed:
            self._condition()
        model, count = self._model, self._objective_count
        values, variances = np.zeros((2, len(self._posteriors), len(points)))
        for index, posterior in enumerate(self._posteriors):
            values[index], variances[index], _ = posterior.predict(posterior.kernel.prepare(points))
        # Trials move a mean by less than its deviation, and those of a front are spread over its points.
        errors = self._compute_error_variances(values, range(count))[:count] / max(
            lookahead_count / self._front_size, CONFIG.min_lookahead_count
        )
        stds = variances[:count] / np.sqrt(variances[:count] + errors)
        scores = self._region.compute_log_expected_improvements(values[:count], stds, self._extension_weight)
        slacks, slack_stds = self._compute_slacks(values, variances, lookahead_count)
        scores += normal.compute_log_cdf(slacks / slack_stds).sum(0)
        if model.classifier is not None:
            scores += 2 * np.log(np.maximum(1 - GUIDED_CONFIG.risk_aversion * model.classifier.predict(points), 1e-150))
        return Evaluation(scores, slacks, slack_stds)

    def _compute_error_variances(self, values: Array, outputs: Iterable[int]) -> Array:
        """Return the noise variance of one result for `outputs`, and 0 for the other outputs."""
        variances = np.zeros(values.shape)
        for index in outputs:
            if self._model.is_noisy[index]:
                variances[index] = self._model.fits[index].compute_noise_variances(values[index])
        return variances

    def _compute_slacks(self, values: Array, variances: Array, lookahead_count: float) -> tuple[Array, Array]:
        """The trials leave some of the variance, which the margin must cover. The rest is that of the new mean."""
        model, outputs = self._model, self._model.constrained_outputs
        errors = self._compute_error_variances(values, set(outputs)) / lookahead_count
        remaining = variances * errors / (variances + errors)
        required = CONFIG.safety_z * np.sqrt(CONFIG.std_inflation**2 * remaining[outputs] + model.bound_stds**2)
        stds = np.sqrt(np.maximum(variances - remaining, 0.1 * variances)[outputs])
        weights = np.where(model.is_noisy[outputs], self._constraint_weight, 1)[:, None]
        return model.compute_margin_values(values) - required, weights * stds


def _interpolate(ends: tuple[float, float], progress: float) -> float:
    return ends[0] + (ends[1] - ends[0]) * progress
