"""The posterior of a zero-mean Gaussian process, given aggregated observations with grouped noise.

    values = f(points) + error,  cov(error) = diag(s2 (noise_weights - rho group_weights) + known_variances)
                                              + s2 rho loadings @ loadings.T

s2 is the noise variance of one sample, and rho the correlation of two samples in one group.
"""

import math
from typing import NamedTuple

import numpy as np

from loglip_core.gp.arrays import Array, compute_inverse_cholesky, compute_squared_norms
from loglip_core.gp.config import GpConfig
from loglip_core.gp.kernel import (
    BROAD,
    CATEGORICAL,
    FINE,
    GROUP_CORRELATION,
    NOISE,
    WHITE,
    Domain,
    Hyperparameters,
    Inputs,
    Kernel,
)

_JITTER = 1e-10  # Times the prior variance. It keeps the covariance positive definite.


class Dataset(NamedTuple):
    points: Array  # (n, d)
    values: Array  # (n,)
    noise_weights: Array  # (n,); 1 / count for a mean of `count` samples
    known_variances: Array  # (n,)
    group_weights: Array  # (n,); the part of `noise_weights` from samples that are in a group
    loadings: Array  # (n, group count); the derivative of each value in each group's standardized effect


class Posterior:
    def __init__(self, domain: Domain, hyperparameters: Hyperparameters, data: Dataset, config: GpConfig) -> None:
        self.hyperparameters, self.data = hyperparameters, data
        self.kernel = kernel = Kernel(domain, hyperparameters, config)
        self.noise_variance = math.exp(hyperparameters.values[NOISE])
        self.group_correlation = rho = 1 / (1 + math.exp(-hyperparameters.values[GROUP_CORRELATION]))
        self.fitted_error_variances: Array = self.noise_variance * (data.noise_weights - rho * data.group_weights)
        self.error_variances: Array = self.fitted_error_variances + data.known_variances
        self.group_covariance: Array = data.loadings @ (data.loadings.T * (self.noise_variance * rho))
        self.jitter = (_JITTER + 100 * kernel.rounding_error) * kernel.variance

        self.inputs = kernel.prepare(data.points)
        self.axis_distances = domain.compute_axis_distances(data.points, data.points)
        self.radii = kernel.compute_radii(data.points, data.points, self.axis_distances)
        # The terms of the prior covariance, by the index of their log variance.
        self.terms = {BROAD: kernel.compute_broad(self.radii), FINE: kernel.compute_fine(self.radii)}
        if domain.distances:
            self.terms[CATEGORICAL] = kernel.compute_categorical(self.axis_distances)
        if domain.is_finite:
            self.terms[WHITE] = kernel.compute_white(self.radii)
        prior: Array = sum(self.terms.values(), self.inputs.features @ self.inputs.features.T)
        covariance = prior + self.group_covariance
        # Outside the unit cube, the rounding error of the radii grows with the squared coordinates.
        jitters = self.jitter * np.maximum((data.points**2 * domain.is_ordered).max(1), 1)
        covariance.flat[:: len(prior) + 1] += self.error_variances + jitters
        self.inverse_cholesky = compute_inverse_cholesky(covariance)
        self.weights: Array = (self.inverse_cholesky @ data.values) @ self.inverse_cholesky
        self.fitted_values: Array = prior @ self.weights

    def compute_log_likelihood(self) -> float:
        """Return the log marginal likelihood, without its constant term."""
        return float(np.log(self.inverse_cholesky.diagonal()).sum() - self.data.values @ self.weights / 2)

    def compute_group_effects(self) -> Array:
        return (self.weights @ self.data.loadings) * (self.noise_variance * self.group_correlation)

    def predict_mean(self, points: Array) -> Array:
        return self.kernel.compute_covariance(self.kernel.prepare(points), self.inputs) @ self.weights

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Return the mean and the variance of f at `points`."""
        inputs = self.kernel.prepare(points)
        cross = self.kernel.compute_covariance(inputs, self.inputs)
        variances = self.kernel.compute_variances(inputs) - compute_squared_norms(cross @ self.inverse_cholesky.T)
        return cross @ self.weights, np.maximum(variances, 0)

    def predict_joint(self, points: Array) -> tuple[Array, Array]:
        """Return the mean and the covariance matrix of f at `points`."""
        inputs = self.kernel.prepare(points)
        cross = self.kernel.compute_covariance(inputs, self.inputs)
        whitened = cross @ self.inverse_cholesky.T
        return cross @ self.weights, self.kernel.compute_covariance(inputs, inputs) - whitened @ whitened.T


class ConditionedPosterior:
    """A posterior whose covariance is also conditioned on points with unknown values (the kriging believer)."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.kernel = posterior, posterior.kernel
        self.inputs, self.inverse_cholesky = posterior.inputs, posterior.inverse_cholesky

    def condition(self, points: Array, error_variances: Array) -> None:
        """Extend the inverse Cholesky factor by one block."""
        inputs, size = self.kernel.prepare(points), len(self.inverse_cholesky)
        joined = Inputs(*map(np.concatenate, zip(self.inputs, inputs, strict=True)))
        prior = self.kernel.compute_covariance(inputs, joined)
        whitened = prior[:, :size] @ self.inverse_cholesky.T
        schur = prior[:, size:] - whitened @ whitened.T
        # The Schur complement of near-duplicate points loses digits, so its jitter is larger.
        schur.flat[:: len(points) + 1] += error_variances + 1e3 * self.posterior.jitter
        block, extended = compute_inverse_cholesky(schur), np.zeros((len(joined.points),) * 2)
        extended[:size, :size], extended[size:, size:] = self.inverse_cholesky, block
        extended[size:, :size] = -block @ whitened @ self.inverse_cholesky
        self.inputs, self.inverse_cholesky = joined, extended

    def predict(self, inputs: Inputs) -> tuple[Array, Array, Array]:
        """Return the means, the variances and the whitened cross-covariances W: cov = prior - W @ W.T."""
        cross = self.kernel.compute_covariance(inputs, self.inputs)
        whitened, weights = cross @ self.inverse_cholesky.T, self.posterior.weights
        variances = self.kernel.compute_variances(inputs) - compute_squared_norms(whitened)
        return cross[:, : len(weights)] @ weights, np.maximum(variances, self.posterior.jitter), whitened
