"""Moves the hyperparameters towards their posterior mode by damped Newton steps.

The Hessian is replaced by the average information matrix (as in AI-REML), which costs no more than the gradient. The
caller keeps the hyperparameters between fits, so one or two steps for each fit track the mode.
"""

import math
from typing import NamedTuple

import numpy as np

from loglip_core import checks
from loglip_core.gp.arrays import Array, Mask, clip, compute_lower_median
from loglip_core.gp.config import GpConfig, Normal
from loglip_core.gp.kernel import (
    ADDITIVE,
    BROAD,
    DECAY,
    GROUP_CORRELATION,
    MAX_LOG_SHEAR,
    NOISE,
    Domain,
    Hyperparameters,
)
from loglip_core.gp.posterior import Posterior

RESOLUTION = 2.0**-10  # Hyperparameters are multiples of this, so that each fits in an int16 without loss.

_LOG_LENGTHSCALE_BOUNDS, _LOGIT_BOUNDS, _DECAY_BOUNDS, _LOG_VARIANCE_BOUNDS = (-7, 4), (-4, 3), (0, 8), (-24, 8)
_RELEVANCE_DEGREES_OF_FREEDOM = 3  # Student's t, whose tails let an irrelevant axis reach a long length scale.
_DAMPING = 0.5  # Added to the information matrix's diagonal.


class NoiseSample(NamedTuple):
    """A direct estimate of the noise variance, from replicates."""

    variance: float
    degrees_of_freedom: float


def get_prior_mode(domain: Domain, config: GpConfig, is_deterministic: bool) -> Hyperparameters:
    d = domain.dimension
    log_lengthscales = np.full(d, config.lengthscale_priors[is_deterministic][0] + math.log(d) / 2)
    log_lengthscales[list(domain.distances)] += config.unordered_offsets[is_deterministic]
    means = [mean for mean, _ in _list_priors(config, is_deterministic)]
    return Hyperparameters(np.concatenate([log_lengthscales, means]), np.zeros((d, d)))


def constrain(hyperparameters: Hyperparameters) -> Hyperparameters:
    """Clip to the bounds, and round to `RESOLUTION`."""
    values, log_shear = hyperparameters
    bounds = (
        [_LOG_LENGTHSCALE_BOUNDS] * len(log_shear) + [_LOGIT_BOUNDS, _DECAY_BOUNDS] + [_LOG_VARIANCE_BOUNDS] * -BROAD
    )
    values, log_shear = clip(values, *np.array(bounds, float).T), clip(log_shear, -MAX_LOG_SHEAR, MAX_LOG_SHEAR)
    upper = np.triu(np.rint(log_shear / RESOLUTION) * RESOLUTION, 1)
    return Hyperparameters(np.rint(values / RESOLUTION) * RESOLUTION + 0.0, upper + upper.T + 0.0)


def pack_hyperparameters(domain: Domain, hyperparameters: Hyperparameters) -> bytes:
    """Return the values, then the log shear of each pair of ordered axes, as int16 multiples of `RESOLUTION`."""
    values = np.concatenate([hyperparameters.values, hyperparameters.log_shear[_build_shear_mask(domain)]])
    return (values / RESOLUTION).astype("<i2").tobytes()


def unpack_hyperparameters(domain: Domain, packed: bytes) -> Hyperparameters:
    mask, size = _build_shear_mask(domain), domain.dimension - GROUP_CORRELATION
    expected = 2 * (size + int(mask.sum()))
    checks.require(len(packed) == expected, f"the hyperparameters must take {expected} bytes, got {len(packed)}")
    values, log_shear = np.frombuffer(packed, "<i2") * RESOLUTION, np.zeros(mask.shape)
    log_shear[mask] = values[size:]
    return constrain(Hyperparameters(values[:size], log_shear))


def _build_shear_mask(domain: Domain) -> Mask:
    return np.triu(domain.is_ordered & domain.is_ordered[:, None], 1)


def update_hyperparameters(posterior: Posterior, noise: NoiseSample | None, config: GpConfig) -> Hyperparameters:
    """Take one step. `noise` is None for a deterministic output, whose noise term is a nugget."""
    domain, (values, log_shear) = posterior.kernel.domain, posterior.hyperparameters
    d = domain.dimension
    gradient, information, shear_gradient = differentiate_log_likelihood(posterior)

    # The shear takes a diagonal Newton step, with the information of each entry estimated from its two length scales.
    precision, roots = (d + 2) / config.shear_variance, np.sqrt(np.abs(information.diagonal()[:d]))
    shear_step = (shear_gradient - precision * log_shear) / (2 * roots * roots[:, None] + precision + 1)
    log_shear = log_shear + config.newton_step_size * clip(shear_step / 2, -1 / math.sqrt(d), 1 / math.sqrt(d))

    if noise is not None and noise.variance:
        ratio = min(noise.variance / posterior.noise_variance, 1e6)
        gradient[NOISE] += noise.degrees_of_freedom * (ratio - 1) / 2
        information[NOISE, NOISE] += noise.degrees_of_freedom * (ratio + 1) / 4
    offsets = values - get_prior_mode(domain, config, noise is None).values
    prior_precision = _compute_prior_precision(offsets[:d], config, noise is None)
    information += prior_precision
    information.flat[:: len(values) + 1] += _DAMPING + 1e-9 * information.trace()
    step = np.linalg.solve(information, gradient - prior_precision @ offsets).astype(np.float64)
    return constrain(Hyperparameters(values + config.newton_step_size * clip(step, -1, 1), log_shear))


def differentiate_log_likelihood(posterior: Posterior) -> tuple[Array, Array, Array]:
    """Return the gradient and the average information in `values`, and the gradient in `log_shear`.

    With C the covariance and w = inv(C) y, the gradient is trace((w w' - inv(C)) dC) / 2, and the average information
    is (dC_i w)' inv(C) (dC_j w) / 2. The shear's gradient is for a step applied on top of the current shear.
    """
    kernel, weights, data = posterior.kernel, posterior.weights, posterior.data
    d, size = kernel.domain.dimension, len(posterior.hyperparameters.values)
    gradient_matrix = weights * weights[:, None] - posterior.inverse_cholesky.T @ posterior.inverse_cholesky
    products, gradient = np.zeros((len(weights), size)), np.zeros(size)  # Column j of `products` is dC_j @ w.

    # For an ordered axis's log length scale, dC[a, b] = slope[a, b] (z[a] - z[b]) (v[a] - v[b]).
    slope = kernel.compute_radial_slope(posterior.radii)
    z = (data.points - data.points[0]) * kernel.axis_scales
    u = z @ kernel.shear
    v = u @ kernel.shear
    weighted, laplacian = slope * weights, -slope * gradient_matrix
    laplacian.flat[:: len(weights) + 1] -= laplacian.sum(1)
    products[:, :d] = z * (v * weighted.sum(1)[:, None] - weighted @ v) - v * (weighted @ z) + weighted @ (z * v)
    gradient[:d] = np.einsum("ij,ij->j", z, laplacian @ v)

    dense = list(posterior.terms.items())
    for axis, distances in zip(kernel.domain.distances, posterior.axis_distances, strict=True):
        dense.append((axis, slope * distances * (5 / kernel.lengthscales[axis] ** 2)))
    diagonal = [(NOISE, posterior.fitted_error_variances)]
    if data.loadings.size:
        rho = posterior.group_correlation
        dense += [(NOISE, posterior.group_covariance), (GROUP_CORRELATION, (1 - rho) * posterior.group_covariance)]
        diagonal.append((GROUP_CORRELATION, -rho * (1 - rho) * posterior.noise_variance * data.group_weights))
    for index, derivative in dense:
        products[:, index] += derivative @ weights
        gradient[index] += np.vdot(gradient_matrix, derivative) / 2
    for index, variances in diagonal:
        products[:, index] += variances * weights
        gradient[index] += gradient_matrix.diagonal() @ variances / 2

    columns = [*range(d), DECAY, ADDITIVE]
    additive = kernel.additive.differentiate(posterior.inputs.features[:, :-1], weights, gradient_matrix)
    products[:, columns] += additive[0]
    gradient[columns] += additive[1]
    whitened = posterior.inverse_cholesky @ products
    return gradient, whitened.T @ whitened / 2, -2 * u.T @ laplacian @ u


def _list_priors(config: GpConfig, is_deterministic: bool) -> list[Normal]:
    return [
        config.group_correlation_prior,
        config.spectral_decay_priors[is_deterministic],
        config.broad_variance_priors[is_deterministic],
        config.additive_variance_prior,
        config.categorical_variance_priors[is_deterministic],
        config.fine_variance_prior,
        config.white_variance_prior,
        config.noise_variance_priors[is_deterministic],
    ]


def _compute_prior_precision(offsets: Array, config: GpConfig, is_deterministic: bool) -> Array:
    """Each log length scale is a shared normal term plus its own Student's t term, here as a reweighted normal."""
    d, freedom = len(offsets), _RELEVANCE_DEGREES_OF_FREEDOM
    own = (freedom + 1) / (freedom * config.relevance_variance + (offsets - compute_lower_median(offsets)) ** 2)
    precision = np.diag(np.concatenate([own, [1 / variance for _, variance in _list_priors(config, is_deterministic)]]))
    precision[:d, :d] -= own * own[:, None] / (own.sum() + 1 / config.lengthscale_priors[is_deterministic][1])
    return precision
