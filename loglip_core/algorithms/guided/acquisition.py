"""Selects the next points: by expected improvement without noise, and by the knowledge gradient with it.

Both treat pending points, and each point that they have selected, as observed at the posterior mean (the kriging
believer), so that parallel trials differ. Infeasible points count as observed too, so that none is tried again.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from loglip_core.algorithms.guided import quantization
from loglip_core.algorithms.guided.candidates import CandidateGenerator, Maximum
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.feasibility import Feasibility
from loglip_core.algorithms.guided.observations import ObservationStore
from loglip_core.algorithms.guided.surrogate import Fit
from loglip_core.gp import normal
from loglip_core.gp.arrays import Array, clip, compute_inverse_cholesky, compute_squared_norms
from loglip_core.gp.kernel import SQRT_5, Inputs
from loglip_core.gp.posterior import ConditionedPosterior
from loglip_core.space import Point


class Selection(NamedTuple):
    point: Point
    trial_count: int
    is_global: bool = False


class Context(NamedTuple):
    """What an acquisition function needs from one fit."""

    store: ObservationStore
    fit: Fit
    feasibility: Feasibility
    generator: CandidateGenerator
    maximum: Maximum
    progress: float  # The fraction of the budget that is spent.
    noise_variance: float  # Of the next trial, in standardized units.


class Acquisition(ABC):
    def __init__(self, context: Context) -> None:
        self._context, self._model = context, ConditionedPosterior(context.fit.posterior)
        infeasible = set(context.feasibility.infeasible_rows)
        self._believed_rows = [row for row in context.store.values() if row.pending_count or row in infeasible]
        if self._believed_rows:
            counts = [
                row.pending_count + (row in infeasible) * (row.count + row.failure_count) for row in self._believed_rows
            ]
            self._model.condition(
                np.array([row.point for row in self._believed_rows]), context.noise_variance / np.maximum(counts, 1)
            )

    @abstractmethod
    def select(self, min_count: int, max_count: int) -> Selection | None:
        """Return a point with a number of trials in this range, or None if no trial is worth its cost."""

    def _quantize(self, point: Array) -> Point:
        """Move a new point onto a grid, by a small fraction of its distance from the nearest known point."""
        kernel = self._model.kernel
        distance = float(kernel.compute_radii(self._model.inputs.points, point[None]).min())
        # Where points are dense, or a grid has few, it would repeat those that compression has removed.
        if (exact := tuple(point.tolist())) in self._context.store or distance < CONFIG.min_grid_distance:
            return exact
        store = self._context.store
        is_fine = not self._context.fit.is_noisy and store.space.dimension <= 3 and store.trial_count > len(store) + 3
        return quantization.quantize(store.space, point, kernel.metric, CONFIG.grid_tolerance * distance, is_fine)

    def _compute_directions(self, regularizer: Array | float) -> Array:
        """Return inv(chol(|H| + regularizer)), for the curvature H at the maximum in the continuous axes' basis."""
        basis = self._model.kernel.get_basis(self._context.generator.is_continuous)
        eigenvalues, eigenvectors = np.linalg.eigh(basis @ self._context.maximum.curvature @ basis.T)
        hessian = (eigenvectors * np.abs(eigenvalues)) @ eigenvectors.T
        hessian.flat[:: len(basis) + 1] += regularizer + 1e-12 * hessian.trace()
        return compute_inverse_cholesky(hessian)


class ExpectedImprovement(Acquisition):
    """Log expected improvement over the best feasible observation, weighted by feasibility."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        posterior, feasibility = context.fit.posterior, context.feasibility
        values = posterior.fitted_values - feasibility.fitted_penalties
        self._best_points = posterior.data.points[(-values).argsort()[:5]]
        is_valid = np.array([row.is_valid for row in context.fit.rows])
        self._best_value = float(values.max(where=is_valid, initial=values.min()))
        if pending := [row.point for row in self._believed_rows if not row.has_result]:
            self._raise_best_value(np.array(pending))
        self._std_weight = float(np.interp(context.progress, (0, 1), CONFIG.improvement_weights))
        self._selected: Point | None = None

    def select(self, min_count: int, max_count: int) -> Selection | None:
        store, _, feasibility, generator, maximum, _, noise_variance = self._context
        if self._selected is not None:
            self._model.condition(np.array([self._selected]), np.array([noise_variance]))
            self._raise_best_value(np.array([self._selected]))
        count, best = CONFIG.candidate_count, self._best_points[0]
        candidates = [
            maximum.point[None],
            generator.sample_mutations(best, np.ones(len(best), bool), count),
            generator.sample_neighbors(self._best_points, 0.01, 2 * count),
            generator.sample_uniform(count),
        ]
        if generator.is_continuous.any():
            candidates.append(generator.sample_ellipsoids(maximum.point, self._compute_directions(1e-3), 1e-3, count))
        points, scores = generator.maximize(self._score, np.concatenate(candidates), 0.003, CONFIG.refinement_rounds)
        for point in points[scores > np.log(CONFIG.min_improvement)]:
            if not feasibility.is_stochastic and store.is_visited(tuple(point.tolist())):
                continue
            if not feasibility.is_stochastic and self._is_unresolved(point):
                break
            quantized = self._quantize(point)
            is_repeat = store.is_visited(quantized) and not feasibility.is_stochastic
            self._selected = tuple(point.tolist()) if is_repeat else quantized
            return Selection(self._selected, max_count)
        return None

    def _is_unresolved(self, point: Array) -> bool:
        """Whether `point` is finer than the model resolves, as it is near a kink, where random search does better."""
        posterior = self._model.posterior
        (mean,), (variance,), _ = self._model.predict(posterior.kernel.prepare(point[None]))
        resolution = posterior.noise_variance + posterior.kernel.white_variance + posterior.jitter
        return bool(variance + max(mean - self._best_value, 0) ** 2 < min(2 * resolution, CONFIG.merge_resolution**2))

    def _raise_best_value(self, points: Array) -> None:
        feasibility = self._context.feasibility
        values = self._model.posterior.predict_mean(points) - feasibility.compute_penalties(
            feasibility.predict_risks(points)
        )
        self._best_value = max(self._best_value, float(values.max()))

    def _score(self, points: Array) -> Array:
        feasibility = self._context.feasibility
        means, variances, _ = self._model.predict(self._model.kernel.prepare(points))
        scores = normal.compute_log_expected_improvement(
            means - self._best_value, self._std_weight * np.sqrt(variances)
        )
        if feasibility.has_region:
            scores += np.log(feasibility.compute_weights(feasibility.predict_risks(points)) + 1e-300)
        return scores


class KnowledgeGradient(Acquisition):
    """An approximate knowledge gradient: the expected increase of the maximum of the posterior mean, over its cost.

    The *local* term is the gain from a better gradient at the maximum, which moves it by inv(H) times the change. The
    *global* term is the gain if the candidate itself proves higher. The local term sends most trials to the slopes
    around the maximum, where a gradient is measurable.

    The reward that a trial loses discounts its gain by `regret_weight`, and costs `regret_price` for each unit, plus
    `global_price` in the global term.
    """

    def __init__(self, context: Context, regret_weight: float, regret_price: float, global_price: float) -> None:
        super().__init__(context)
        model, generator, feasibility, center = (
            self._model,
            context.generator,
            context.feasibility,
            context.maximum.point,
        )
        kernel, known_points, count = model.kernel, model.posterior.data.points, CONFIG.candidate_count
        basis = kernel.get_basis(generator.is_continuous)
        whitened_gradients = model.inverse_cholesky @ kernel.compute_gradient_covariance(model.inputs, center, basis)

        # The regularizer limits the expected move to `max_shift`, and to a fifth of that along an axis at its bound.
        variances = kernel.compute_gradient_variances(center, basis) - compute_squared_norms(whitened_gradients.T)
        limits = (
            CONFIG.max_shift
            * np.minimum(1, SQRT_5 / kernel.lengthscales)
            / np.where((center <= 0) | (center >= 1), 5, 1)
        )
        directions = self._compute_directions(
            np.sqrt(np.maximum(variances, model.posterior.jitter)) / limits[generator.is_continuous]
        )

        modes = (
            generator.sample_secondary_modes(count)
            if context.store.trial_count >= 100 and CONFIG.secondary_mode_weight
            else known_points[:0]
        )
        candidates = [
            center[None],
            modes,
            generator.sample_ellipsoids(center, directions, CONFIG.min_radius, 2 * count),
            generator.sample_antithetic(center, count),
            generator.sample_near_best(count),
            generator.sample_mutations(center, np.ones(len(center), bool), count),
            generator.sample_uniform(count),
            known_points,
        ]
        self._inputs = kernel.prepare(np.concatenate(candidates))
        means, self._variances, self._whitened = model.predict(self._inputs)
        self._gaps = means[0] - means
        self._std_weights = np.full(len(means), np.interp(context.progress, (0, 1), CONFIG.exploration_weights))
        self._std_weights[1 : 1 + len(modes)] *= CONFIG.secondary_mode_weight
        # Each candidate's covariance with the value at the maximum, and with the gradient there times `directions`.
        self._value_covariances = self._compute_covariances(0)
        gradients = kernel.compute_gradient_covariance(self._inputs, center, basis)
        self._gradient_covariances = (gradients - self._whitened @ whitened_gradients) @ directions.T

        risks = feasibility.predict_risks(self._inputs.points)
        risks[-len(known_points) :] = feasibility.fitted_risks
        losses = np.maximum(self._gaps, 0) + feasibility.compute_penalties(risks)
        self._weights = feasibility.compute_weights(risks) / (1 + regret_weight * losses)
        self._weights[-len(known_points) :] *= [CONFIG.replicate_bonus * row.is_valid for row in context.fit.rows]
        self._costs = regret_price * losses
        self._global_costs = global_price * np.maximum(self._gaps, np.sqrt(self._variances) / 2)
        self._selected: tuple[int, float] | None = None

    def select(self, min_count: int, max_count: int) -> Selection | None:
        if self._selected is not None:
            self._condition(*self._selected)
        noise_variance, gaps = self._context.noise_variance, self._gaps
        variances = np.maximum(self._variances, 10 * self._model.posterior.jitter)
        counts = clip(np.floor(CONFIG.replicate_fraction * noise_variance / variances), min_count, max_count)
        errors = noise_variance / counts
        local_gains = (
            compute_squared_norms(self._gradient_covariances) * (CONFIG.local_weight / 2) / (variances + errors)
        )
        stds = (
            self._std_weights
            * np.abs(variances - self._value_covariances)
            / np.sqrt(variances + errors / CONFIG.lookahead)
        )
        global_gains = np.exp(normal.compute_log_expected_improvement(-gaps, stds + 1e-12))
        local_gains *= self._weights / counts
        global_gains = np.maximum(global_gains * self._weights / counts - self._global_costs, 0)
        scores = local_gains + global_gains - self._costs
        best = int(scores.argmax())
        if not scores[best] > 0:
            return None
        self._selected = best, float(variances[best] + errors[best])
        return Selection(
            self._quantize(self._inputs.points[best]), int(counts[best]), bool(global_gains[best] > local_gains[best])
        )

    def _compute_covariances(self, index: int) -> Array:
        """Return the posterior covariance of every candidate with one of them."""
        other = Inputs(self._inputs.points[index, None], self._inputs.features[index, None])
        covariances: Array = self._model.kernel.compute_covariance(self._inputs, other)[:, 0]
        covariances -= self._whitened @ self._whitened[index]
        return covariances

    def _condition(self, index: int, variance: float) -> None:
        """Update the covariances for a result at a candidate, whose predictive variance is `variance`."""
        column = self._compute_covariances(index) / variance**0.5
        self._whitened = np.concatenate([self._whitened, column[:, None]], axis=1)
        self._variances = self._variances - column * column
        self._value_covariances -= column * column[0]
        self._gradient_covariances -= column[:, None] * (self._gradient_covariances[index] / variance**0.5)
        self._gaps[index] = max(self._gaps[index], 0)  # A selected point's sure gain is not counted twice.
