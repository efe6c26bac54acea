"""Locates the region of the domain in which an event is more frequent.

    P(event at x) = inside_rate if g(x) > 0 else background_rate,   g ~ GP(constant + linear + Matern-5/2)

The rates (0, 1) describe a deterministic boundary, (0.1, 0.1) events that do not depend on x, and (0, 0.02) a region
with rare events. Expectation propagation (EP) gives the posterior of g. The rates are chosen from a grid by their
prior times the leave-one-out likelihood, which EP's cavity distributions supply.
"""

import math
from typing import NamedTuple

import numpy as np

from loglip_core.gp import normal
from loglip_core.gp.arrays import Array, Mask, clip, compute_inverse_cholesky, compute_squared_norms
from loglip_core.gp.config import GpConfig
from loglip_core.gp.kernel import SQRT_5, Domain, compute_matern

_RATES = np.array([1e-7, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1 - 1e-7])
_BACKGROUND, _INSIDE = np.triu_indices(len(_RATES))  # Indices in `_RATES` of each pair on the grid.
_DETERMINISTIC = len(_RATES) - 1  # The index of the pair (0, 1).
_IS_EXCLUSIVE = (_BACKGROUND == 0) & (_INSIDE > 0) & (_INSIDE < _DETERMINISTIC)
_NUGGET = 1e-7  # The variance of g that is independent at each point.
_MAX_Z = 5.0
_DAMPING = 0.7  # Parallel EP oscillates without it.


class _Solution(NamedTuple):
    score: float
    pair: int
    axis_variances: Array
    weights: Array
    whitener: Array
    log_odds: Array  # That each training point is inside the region.
    exclusive_score: float  # The best score of a region that holds all events, at a rate below 1.


class RegionClassifier:
    def __init__(
        self,
        domain: Domain,
        points: Array,
        event_counts: Array,
        counts: Array,
        log_prior: float,
        config: GpConfig,
        min_log_bayes_factor: float = 0.0,
    ) -> None:
        """`counts` includes the events. `log_prior` favors a region with a rate below 1 and no background rate.

        `min_log_bayes_factor` is the additional evidence that any region with a rate below 1 needs.
        """
        self._domain, self._points, self._config = domain, points, config
        self._origin = points.mean(0)
        self._curved = self._compute_curved_covariance(points)
        self._log_likelihoods = event_counts[:, None] * np.log(_RATES) + (counts - event_counts)[:, None] * np.log1p(
            -_RATES
        )
        is_region = _BACKGROUND < _INSIDE
        free_rate_counts = (_BACKGROUND > 0) * (0.5 + 4 * _RATES[_BACKGROUND]) + is_region * (
            _INSIDE < _DETERMINISTIC
        ) * 1.5
        self._log_priors = -config.rate_penalty * free_rate_counts + log_prior * (_BACKGROUND == 0) * (
            _INSIDE < _DETERMINISTIC
        )
        self._log_priors -= min_log_bayes_factor * (is_region & (_INSIDE < _DETERMINISTIC))

        # EP converges to a local optimum, so it starts from each explanation of the events unless the first suffices.
        solution = self._propagate(0, _DETERMINISTIC)
        # Points outside a region that only `min_log_bayes_factor` rules out. Their replicates would decide.
        self.is_test_point: Mask = np.zeros(len(points), bool)
        if solution.pair != _DETERMINISTIC and event_counts.sum() > 1:
            overall = int(np.abs(np.log(_RATES[:-2] * counts.sum() / event_counts.sum())).argmin())
            others = self._propagate(0, overall + 1), self._propagate(overall, _DETERMINISTIC)
            solution = max(solution, *others, key=lambda each: each.score)
            if 0 < solution.score - others[0].exclusive_score < min_log_bayes_factor:
                self.is_test_point = (others[0].log_odds < -1) & (event_counts == 0)
        self._solution = solution
        self.has_region = bool(is_region[solution.pair])
        self.is_stochastic = self.has_region and _INSIDE[solution.pair] < _DETERMINISTIC
        self.background_rate, self.inside_rate = (float(_RATES[each[solution.pair]]) for each in (_BACKGROUND, _INSIDE))
        self.fitted_probabilities: Array = self.has_region * (1 + np.tanh(solution.log_odds / 2)) / 2

    def predict(self, points: Array) -> Array:
        """Return the probability that each point lies in the region."""
        if not self.has_region:
            return np.zeros(len(points))
        solution, offsets = self._solution, points - self._origin
        cross = (
            self._compute_curved_covariance(points)
            + (offsets * solution.axis_variances) @ (self._points - self._origin).T
        )
        variances = (
            self._curved[0, 0]
            + offsets**2 @ solution.axis_variances
            - compute_squared_norms(cross @ solution.whitener.T)
        )
        return np.exp(normal.compute_log_cdf(cross @ solution.weights / np.sqrt(np.maximum(variances, 0) + _NUGGET)))

    def _compute_curved_covariance(self, points: Array) -> Array:
        """Return the constant and Matern terms. The constant's variance is that of a unit slope over half an axis."""
        squares = self._domain.compute_squared_distances(points, self._points)
        radii = np.sqrt(squares / self._domain.dimension) * (SQRT_5 / self._config.region_lengthscale)
        return compute_matern(radii, self._config.region_curvature) + 0.25

    def _score_rates(self, probabilities: Array) -> Array:
        """Return each pair's log posterior, given the leave-one-out probability that each point is in the region."""
        likelihoods = np.exp(self._log_likelihoods - self._log_likelihoods.max(1)[:, None])
        inside, outside = likelihoods * probabilities[:, None], likelihoods * (1 - probabilities)[:, None]
        scores: Array = np.log(inside[:, _INSIDE] + outside[:, _BACKGROUND] + 1e-300).sum(0) + self._log_priors
        return scores

    def _propagate(self, background: int, inside: int) -> _Solution:
        """Run parallel EP from these rates. From halfway on, the rates are selected again three times."""
        size, iteration_count = len(self._points), self._config.propagation_iterations
        offsets = self._points - self._origin
        axis_variances = self._domain.is_ordered.astype(np.float64)
        precisions, shifts = np.zeros(size), np.zeros(size)  # The natural parameters of each site.
        pair, score = int(np.flatnonzero((background == _BACKGROUND) & (inside == _INSIDE))[0]), 0.0
        for iteration in range(iteration_count + 1):
            prior = self._curved + (offsets * axis_variances) @ offsets.T
            prior.flat[:: size + 1] += _NUGGET
            roots = np.sqrt(precisions)
            whitener = compute_inverse_cholesky(np.eye(size) + roots[:, None] * prior * roots) * roots
            weights = shifts - (whitener @ (prior @ shifts)) @ whitener
            variances = np.maximum(prior.diagonal() - compute_squared_norms(prior @ whitener.T), _NUGGET / 10)
            cavity_variances = variances / np.maximum(1 - variances * precisions, 1e-3)
            cavity_stds = np.sqrt(cavity_variances)
            z = clip((prior @ weights / variances - shifts) * cavity_stds, -_MAX_Z, _MAX_Z)
            log_in, log_out = normal.compute_log_cdf(z), normal.compute_log_cdf(-z)
            if iteration in (iteration_count // 2, iteration_count - 2, iteration_count):
                scores = self._score_rates(np.exp(log_in))
                # Equal rates carry no information about g, so they are selected only at the end.
                pair = int(
                    np.where((_BACKGROUND < _INSIDE) | (iteration == iteration_count), scores, -math.inf).argmax()
                )
                score = float(scores[pair])
            log_odds = (
                self._log_likelihoods[:, _INSIDE[pair]] - self._log_likelihoods[:, _BACKGROUND[pair]] + log_in - log_out
            )
            if iteration == iteration_count:
                break
            # Match the moments of the tilted distribution, which is a mixture of two truncated normals.
            probabilities, log_pdf = (1 + np.tanh(log_odds / 2)) / 2, normal.compute_log_pdf(z)
            step = probabilities * np.exp(log_pdf - log_in) - (1 - probabilities) * np.exp(log_pdf - log_out)
            ratios = clip(1 - step * (step + z), 0.02, 1)  # Of the tilted variance to the cavity's.
            precisions += _DAMPING * ((1 / ratios - 1) / cavity_variances - precisions)
            shifts += _DAMPING * (((z + step) / ratios - z) / cavity_stds - shifts)
            # One EM step on the slopes' variances makes a limit on a single axis more probable than a diagonal one.
            explained = compute_squared_norms((whitener @ offsets).T)
            moments = axis_variances + axis_variances**2 * ((weights @ offsets) ** 2 - explained)
            axis_variances = np.maximum(moments, 0) * (axis_variances.sum() / max(moments.sum(), 1e-300))
        return _Solution(score, pair, axis_variances, weights, whitener, log_odds, float(scores[_IS_EXCLUSIVE].max()))
