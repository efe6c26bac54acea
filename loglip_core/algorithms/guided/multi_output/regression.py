"""Fits one output under given parameters, and chooses its warp. It holds no state.

Unlike a single reward, an objective of several or a constrained output matters over its whole range, and either tail
may be the heavy one. So its warp is chosen by marginal likelihood, together with whether the noise is constant in the
output's units or, like that of a waiting time, in the warped ones. A 0/1 output is modeled as log odds.
"""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from loglip_core.algorithms.guided.config import CONFIG as GUIDED_CONFIG
from loglip_core.algorithms.guided.multi_output.config import CONFIG
from loglip_core.algorithms.guided.multi_output.warping import LogitWarp, LogWarp
from loglip_core.gp import fit as hyperfit
from loglip_core.gp.arrays import Array, clip, compute_inverse_cholesky, compute_lower_median, compute_squared_norms
from loglip_core.gp.kernel import NOISE, Domain, Hyperparameters
from loglip_core.gp.posterior import Dataset, Posterior
from loglip_core.space import Point

MAX_CURVATURE = 40.0  # A limit of the format.

_MIN_RELATIVE_SLOPE = 0.3  # Constant noise is taken to shrink no further in a compressed tail.
_MAX_VARIANCE = 1e12  # Standardized.
_PROPAGATION_STEP_COUNT = 8
_DAMPING = 0.7  # Parallel expectation propagation oscillates without it.
_QUADRATURE_NODES = np.linspace(-5, 5, 61)[:, None]  # In deviations of a posterior marginal.


class Samples(NamedTuple):
    """One output of n rows. The error variance of a mean is `noise_weights` * noise + `known_variances`."""

    domain: Domain
    points: Array
    means: Array
    counts: Array
    noise_weights: Array
    known_variances: Array
    sample_variances: Array  # Of each row's own results, with `freedoms` degrees of freedom, which may be 0.
    freedoms: Array
    output_range: tuple[float, float]
    pessimism: float | None  # How far the prior mean lies below a typical value. None unless it is an objective.


class Parameters(NamedTuple):
    hyperparameters: Hyperparameters
    quartiles: tuple[float, float]  # Of the means at the first fit, before the search has concentrated.
    noise_std: float  # In output units, where the warp has its median slope. 0 if the noise term is a nugget.
    curvature: float = 0.0
    is_proportional: bool = False  # Whether the noise is constant in warped units.


class OutputFit(NamedTuple):
    posterior: Posterior
    warp: LogWarp | LogitWarp
    parameters: Parameters  # Those of `posterior`.
    noise: hyperfit.NoiseSample | None  # In standardized units. None for a deterministic output.
    median_slope: float = 1.0
    # For a rate: the 2.5%, 50% and 97.5% quantiles at each training point, under the exact likelihood of its results.
    quantiles: Mapping[Point, Array] = MappingProxyType({})

    def compute_noise_variances(self, values: Array) -> Array:
        """Return the standardized variance of one result at points whose standardized means are `values`."""
        if self.noise is None:
            return np.full(len(values), self.posterior.noise_variance)
        slopes = self.warp.compute_slopes(self.warp.invert(values))
        if isinstance(self.warp, LogitWarp):
            return slopes * ((self.warp.high - self.warp.low) / CONFIG.logit_unit)
        return _compute_noise_factors(slopes / self.median_slope, self.parameters) * self.posterior.noise_variance


class _Warped(NamedTuple):
    warp: LogWarp
    values: Array
    slopes: Array
    median_slope: float
    noise_factors: Array  # The standardized noise variance of each row, over that at the median slope.
    known_variances: Array


def _compute_noise_factors(relative_slopes: Array, parameters: Parameters) -> Array:
    if parameters.is_proportional or not parameters.noise_std:
        return np.ones(len(relative_slopes))
    return clip(relative_slopes, _MIN_RELATIVE_SLOPE, 1e6) ** 2


def _warp_samples(samples: Samples, parameters: Parameters) -> _Warped:
    warp = LogWarp(*samples.output_range, parameters.curvature)
    values, slopes = warp.apply(samples.means), warp.compute_slopes(samples.means)
    offset, slope = float(values.mean()), compute_lower_median(slopes)
    if samples.pessimism is not None:  # The mean rises as the search concentrates, and would draw it to corners.
        offset = min(offset, float(values.min() + values.max()) / 2) - samples.pessimism
    known_variances = np.minimum(np.sqrt(samples.known_variances) * slopes, _MAX_VARIANCE**0.5) ** 2
    factors = _compute_noise_factors(slopes / slope, parameters)
    return _Warped(warp._replace(offset=offset), values - offset, slopes, slope, factors, known_variances)


def _pool_sample_variances(samples: Samples, warped: _Warped) -> hyperfit.NoiseSample:
    """Return the standardized noise variance that the replicates show."""
    freedom = float(samples.freedoms.sum())
    variances = np.minimum(np.sqrt(samples.sample_variances) * warped.slopes, 1e6) ** 2 / warped.noise_factors
    variance = float(samples.freedoms @ variances) / max(freedom, 1)
    return hyperfit.NoiseSample(variance, min(freedom, GUIDED_CONFIG.noise_memory))


def fit_warped(samples: Samples, parameters: Parameters) -> OutputFit:
    warped, hyperparameters, noise = _warp_samples(samples, parameters), parameters.hyperparameters, None
    values, weights = warped.values, warped.noise_factors
    if parameters.noise_std:
        noise, logs = _pool_sample_variances(samples, warped), hyperparameters.values.copy()
        logs[NOISE] = 2 * math.log(parameters.noise_std * warped.median_slope)
        if noise.variance:  # A lower limit, since a model that interpolates the noise is overconfident.
            logs[NOISE] = max(logs[NOISE], math.log(noise.variance) - 4 / math.sqrt(noise.degrees_of_freedom))
        hyperparameters = hyperfit.constrain(hyperparameters._replace(values=logs))
        weights = weights * samples.noise_weights
        # The logarithm of a noisy mean is biased by half its variance (Jensen's inequality).
        gain = parameters.curvature / CONFIG.warped_range
        log_variances = gain * gain * (weights * math.exp(hyperparameters.values[NOISE]) + warped.known_variances)
        values = values - np.minimum(log_variances, 1) / (2 * gain or 1)
    data = _build_dataset(samples.points, values, weights, warped.known_variances)
    posterior = Posterior(samples.domain, hyperparameters, data, CONFIG)
    return OutputFit(posterior, warped.warp, parameters, noise, warped.median_slope)


def select_warp(samples: Samples, fit: OutputFit, step: float, may_switch: bool) -> Parameters:
    """Return the most probable parameters with a curvature within `step`, given the kernel of `fit` up to a factor.

    With `may_switch`, the other kind of noise is tried too.
    """
    posterior, current = fit.posterior, fit.parameters
    if current.quartiles[0] == current.quartiles[1] or posterior.data.values @ posterior.weights < 1e-9:
        return current._replace(curvature=0.0)
    options = {}
    for is_proportional in [False, True] if may_switch and current.noise_std else [current.is_proportional]:
        low, high = _get_curvature_limits(samples, current, is_proportional)
        for change in 0, step, -step:
            curvature = min(max(current.curvature + change, low), high)
            key = curvature, is_proportional and curvature != 0
            options[key] = current._replace(curvature=key[0], is_proportional=key[1])
    prior = _compute_prior(posterior)
    return max(options.values(), key=lambda option: _compute_log_posterior(samples, fit, prior, option))


def _get_curvature_limits(samples: Samples, parameters: Parameters, is_proportional: bool) -> tuple[float, float]:
    """The likelihood has no maximum if many means equal the highest or the lowest, so a warp has a minimum width."""
    (low, high), (lower, upper) = samples.output_range, parameters.quartiles
    noise_std = 0.0 if is_proportional else parameters.noise_std * math.sqrt(samples.noise_weights.max())
    fraction, limits = CONFIG.min_proportional_width if is_proportional else CONFIG.min_relative_width, []
    for distance in lower - low, high - upper:
        width = fraction * (distance if distance > 0 else abs(upper - lower))
        width = max(width, CONFIG.min_warp_width * noise_std, 1e-150)
        limits.append(math.floor(2 * min(math.log1p((high - low) / width), MAX_CURVATURE)) / 2)
    return -limits[0], limits[1]


def _compute_log_posterior(samples: Samples, fit: OutputFit, prior: Array, option: Parameters) -> float:
    """Return the log density of the results under the warp of `option`, up to a constant, plus its log prior."""
    posterior, warped = fit.posterior, _warp_samples(samples, option)
    whitened = posterior.inverse_cholesky @ warped.values
    factor = max(float(whitened @ whitened) / float(posterior.data.values @ posterior.weights), 1e-12)
    score = float(np.log(warped.slopes).sum()) - CONFIG.curvature_penalty * abs(option.curvature)
    if not option.noise_std:
        return score - len(prior) * math.log(factor) / 2
    # The noise does not scale with the kernel, so the covariance is factored again.
    variances = warped.noise_factors * posterior.noise_variance * (warped.median_slope / fit.median_slope) ** 2
    errors = variances * samples.noise_weights + warped.known_variances + factor * posterior.jitter
    ratios = np.minimum(np.sqrt(samples.sample_variances / variances) * warped.slopes, 1e6) ** 2
    score -= float(samples.freedoms @ (np.log(variances) - 2 * np.log(warped.slopes) + ratios)) / 2
    score -= CONFIG.proportional_penalty * option.is_proportional
    return score + _compute_log_likelihood(min(factor, 1e6) * prior, errors, warped.values)


def _compute_log_likelihood(prior: Array, error_variances: Array, values: Array) -> float:
    """The factor of the covariance bordered by `values` has the whitened values as its last row."""
    size = len(values)
    bordered = np.full((size + 1, size + 1), 1e100)
    bordered[:size, :size] = prior + np.diag(error_variances)
    bordered[size, :size] = bordered[:size, size] = values
    factor = np.linalg.cholesky(bordered)
    return float(-np.log(factor.diagonal()[:size]).sum() - factor[size, :size] @ factor[size, :size] / 2)


def fit_rate(samples: Samples, parameters: Parameters, rate_range: tuple[float, float]) -> OutputFit:
    """Fit the log odds of a rate, whose results are the ends of `rate_range`, by expectation propagation.

    Where every trial has passed the posterior is skewed, and no normal approximation would ever exclude a rate of 5%.
    """
    warp, counts, zeros = LogitWarp(*rate_range), samples.counts, np.zeros(len(samples.counts))
    successes = clip((samples.means - warp.low) / (warp.high - warp.low), 0, 1) * counts
    rates = (successes + 0.5) / (counts + 1)
    targets, precisions = (
        np.log(rates / (1 - rates)) / CONFIG.logit_unit,
        CONFIG.logit_unit**2 * counts * rates * (1 - rates),
    )

    def build_posterior() -> Posterior:
        data = _build_dataset(samples.points, targets, zeros, 1 / precisions)
        return Posterior(samples.domain, parameters.hyperparameters, data, CONFIG)

    posterior = build_posterior()
    prior, inverse_cholesky = _compute_prior(posterior), posterior.inverse_cholesky
    for step in range(_PROPAGATION_STEP_COUNT):
        if step:
            inverse_cholesky = compute_inverse_cholesky(prior + np.diag(1 / precisions + posterior.jitter))
        loo_variances = 1 / compute_squared_norms(inverse_cholesky.T)
        cavity_means = targets - (inverse_cholesky @ targets) @ inverse_cholesky * loo_variances
        cavity_precisions = 1 / np.maximum(loo_variances - 1 / precisions, 1e-10)
        totals = cavity_precisions + precisions
        nodes = (cavity_precisions * cavity_means + precisions * targets) / totals + _QUADRATURE_NODES / np.sqrt(totals)
        logits = CONFIG.logit_unit * nodes
        logs = (
            successes * logits - counts * np.logaddexp(0, logits) - cavity_precisions * (nodes - cavity_means) ** 2 / 2
        )
        weights = np.exp(logs - logs.max(0))
        means = (weights * nodes).sum(0) / weights.sum(0)
        variances = np.maximum((weights * (nodes - means) ** 2).sum(0) / weights.sum(0), 0.01 / totals)
        new_precisions = np.maximum(1 / variances - cavity_precisions, 1e-4)
        new_shifts = means * (new_precisions + cavity_precisions) - cavity_precisions * cavity_means
        shifts = precisions * targets + _DAMPING * (new_shifts - precisions * targets)
        precisions = precisions + _DAMPING * (new_precisions - precisions)
        targets = shifts / precisions
    cumulative = (weights.cumsum(0) - weights / 2) / weights.sum(0)
    quantiles = {
        tuple(point): np.interp([0.025, 0.5, 0.975], levels, grid)
        for point, levels, grid in zip(samples.points.tolist(), cumulative.T, nodes.T, strict=True)
    }
    return OutputFit(build_posterior(), warp, parameters, hyperfit.NoiseSample(0.0, 0), quantiles=quantiles)


def _compute_prior(posterior: Posterior) -> Array:
    prior: Array = sum(posterior.terms.values(), posterior.inputs.features @ posterior.inputs.features.T)
    return prior


def _build_dataset(points: Array, values: Array, noise_weights: Array, known_variances: Array) -> Dataset:
    return Dataset(points, values, noise_weights, known_variances, np.zeros(len(values)), np.zeros((len(values), 0)))
