"""The covariance function: broad Matern-5/2 + fine Matern-5/2 + additive + radial + categorical main effects.

The fine term fits ripples and kinks, which would otherwise shorten the broad length scales or be taken for noise.
On a finite domain a white term gives each point an effect of its own, which no replicate averages out.
The radial term is one coefficient, of either sign, times the squared distance from the center. A few points then show
whether the output rises or falls towards the bounds, which the other terms would have to learn for each corner.

An inactive axis has a fixed coordinate, so it adds nothing to r between two points that both lack it. It has no
additive or radial term. The other axes' terms are common to all branches of a conditional space.

Both Matern terms are functions of r, where r^2 = |(a - b) @ metric|^2 + 5 sum_j distance_j(a, b) / lengthscale_j^2
over the unordered axes j. `metric` = diag(sqrt(5) / lengthscales) @ expm(log_shear), so a ridge can be diagonal.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from loglip_core.gp.additive import AdditiveKernel
from loglip_core.gp.arrays import Array, Mask, clip, compute_squared_norms
from loglip_core.gp.config import GpConfig

SQRT_5 = math.sqrt(5)  # The value of r at one length scale.
MAX_LOG_SHEAR = 3.0

# Indices in `Hyperparameters.values`, after the d log length scales. The last six are log variances.
GROUP_CORRELATION, DECAY, BROAD, ADDITIVE, CATEGORICAL, FINE, WHITE, NOISE = range(-8, 0)


class Domain(NamedTuple):
    """The unit cube. `distances` maps each unordered axis to its squared Euclidean distance, which is in [0, 1]."""

    dimension: int
    distances: Mapping[int, Callable[[Array, Array], Array]]
    is_finite: bool = False
    get_active_mask: Callable[[Array], Mask] | None = None  # (n, d) to (n, d). None if every axis is always active.

    @property
    def is_ordered(self) -> Mask:
        return np.array([axis not in self.distances for axis in range(self.dimension)])

    def compute_axis_distances(self, a: Array, b: Array) -> list[Array]:
        """Return one (len(a), len(b)) matrix for each unordered axis."""
        return [distance(a[:, axis, None], b[:, axis]) for axis, distance in self.distances.items()]

    def compute_squared_distances(self, a: Array, b: Array) -> Array:
        """Return the squared distance of each pair, (len(a), len(b)), with a length scale of 1 on every axis."""
        u, v = a * self.is_ordered, b * self.is_ordered
        squares = compute_squared_norms(u)[:, None] + compute_squared_norms(v) - 2 * u @ v.T
        return sum(self.compute_axis_distances(a, b), np.abs(squares))


class Hyperparameters(NamedTuple):
    values: Array  # (d + 8,)
    log_shear: Array  # (d, d), symmetric; 0 on the diagonal and for unordered axes


class Inputs(NamedTuple):
    """Points, with their features for the additive kernel and, in the last column, for the radial term."""

    points: Array
    features: Array


class Kernel:
    def __init__(self, domain: Domain, hyperparameters: Hyperparameters, config: GpConfig) -> None:
        values, is_ordered = hyperparameters.values, domain.is_ordered
        self.domain, self.lengthscales = domain, np.exp(values[: domain.dimension])
        self.broad_variance, self.fine_variance = math.exp(values[BROAD]), math.exp(values[FINE])
        self.categorical_variance = math.exp(values[CATEGORICAL]) if domain.distances else 0.0
        self.white_variance = math.exp(values[WHITE]) if domain.is_finite else 0.0
        self.additive = AdditiveKernel(
            is_ordered, self.lengthscales, math.exp(values[ADDITIVE]), float(values[DECAY]), config.frequency_count
        )
        self._stationary_variance = (
            self.broad_variance + self.fine_variance + self.categorical_variance + self.white_variance
        )
        self.variance = self._stationary_variance + self.additive.variance
        self._radial_weights = is_ordered * (12 * math.sqrt(config.radial_variance) / domain.dimension)
        self._ratio = config.fine_lengthscale_ratio
        self.axis_scales: Array = SQRT_5 / self.lengthscales * is_ordered
        eigenvalues, eigenvectors = np.linalg.eigh(hyperparameters.log_shear)
        self.shear: Array = (eigenvectors * np.exp(clip(eigenvalues, -MAX_LOG_SHEAR, MAX_LOG_SHEAR))) @ eigenvectors.T
        self.metric: Array = self.axis_scales[:, None] * self.shear
        # A bound on the rounding error of r^2 in `compute_radii`, inside the unit cube.
        self.rounding_error = 1e-14 * (1 + float(np.vdot(self.metric, self.metric)))
        self._rounding_radius = math.sqrt(self.rounding_error * domain.dimension)
        self._bases: dict[bytes, Array] = {}

    def prepare(self, points: Array) -> Inputs:
        squares = (points - 0.5) ** 2
        is_active = squares <= 1  # Further outside the cube, the periodic features would alias a point inside it.
        if self.domain.get_active_mask is not None:
            is_active &= self.domain.get_active_mask(points)
        radial = ((squares - 1 / 12) * is_active) @ self._radial_weights  # Its mean over the cube is 0.
        return Inputs(points, np.concatenate([self.additive.compute_features(points, is_active), radial[:, None]], 1))

    def compute_covariance(self, a: Inputs, b: Inputs) -> Array:
        axis_distances = self.domain.compute_axis_distances(a.points, b.points)
        radii = self.compute_radii(a.points, b.points, axis_distances)
        covariance = self.compute_broad(radii)
        covariance += self.compute_fine(radii)
        covariance += a.features @ b.features.T
        if self.white_variance:
            covariance += self.compute_white(radii)
        return covariance + self.compute_categorical(axis_distances) if axis_distances else covariance

    def compute_variances(self, inputs: Inputs) -> Array:
        return self._stationary_variance + compute_squared_norms(inputs.features)

    def compute_radii(self, a: Array, b: Array, axis_distances: list[Array] | None = None) -> Array:
        """Return r for each pair, (len(a), len(b))."""
        u, v = (a - 0.5) @ self.metric, (b - 0.5) @ self.metric
        squares: Array = u @ (-2 * v.T)
        squares += compute_squared_norms(u)[:, None]
        squares += compute_squared_norms(v)
        if axis_distances is None:
            axis_distances = self.domain.compute_axis_distances(a, b)
        for axis, distances in zip(self.domain.distances, axis_distances, strict=True):
            squares += 5 / self.lengthscales[axis] ** 2 * distances
        return np.sqrt(np.abs(squares, out=squares), out=squares)

    def compute_broad(self, radii: Array) -> Array:
        return compute_matern(radii, self.broad_variance)

    def compute_fine(self, radii: Array) -> Array:
        return compute_matern(radii * self._ratio, self.fine_variance)

    def compute_white(self, radii: Array) -> Array:
        return np.where(radii < self._rounding_radius, self.white_variance, 0.0)

    def compute_categorical(self, axis_distances: list[Array]) -> Array:
        """Return the sum of one main effect for each unordered axis. 1 - distance would be indefinite for a tree."""
        total: Array = np.exp(-3 * np.array(axis_distances)).sum(0)
        return total * (self.categorical_variance / len(axis_distances))

    def compute_radial_slope(self, radii: Array) -> Array:
        """Return -k'(r) / r for the sum of the two Matern terms."""
        fine = self._ratio * radii
        broad_slope = (1 + radii) * np.exp(-radii) * (self.broad_variance / 3)
        return broad_slope + (1 + fine) * np.exp(-fine) * (self.fine_variance * self._ratio**2 / 3)

    def get_basis(self, is_free: Mask) -> Array:
        """Return steps, (is_free.sum(), d), that move only the free ordered axes and are orthonormal under `metric`."""
        key = is_free.tobytes()
        if key not in self._bases:
            rows = self.shear[is_free]
            eigenvalues, eigenvectors = np.linalg.eigh(rows @ rows.T)
            basis = self._bases[key] = np.zeros(rows.shape)
            basis[:, is_free] = (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.T / self.axis_scales[is_free]
        return self._bases[key]

    def compute_gradient_covariance(self, inputs: Inputs, point: Array, basis: Array) -> Array:
        """Return the covariance, (n, len(basis)), of f(inputs) with the derivative of f at `point` along each step."""
        offsets, radii = self._compute_offsets(inputs.points, point)
        matern = (offsets * self.compute_radial_slope(radii)[:, None]) @ self.metric.T
        return (matern + self._compute_feature_gradients(inputs.features, point)) @ basis.T

    def compute_gradient_variances(self, point: Array, basis: Array) -> Array:
        matern = (self.broad_variance + self.fine_variance * self._ratio**2) / 3
        return (
            matern + basis**2 @ self.additive.gradient_variances + (basis @ self._compute_radial_gradient(point)) ** 2
        )

    def compute_derivatives(self, inputs: Inputs, weights: Array, point: Array) -> tuple[Array, Array]:
        """Return the gradient and minus the Hessian, at `point`, of sum_i weights[i] k(inputs[i], point)."""
        offsets, radii = self._compute_offsets(inputs.points, point)
        slopes = self.compute_radial_slope(radii) * weights
        second = (
            np.exp(-radii) * self.broad_variance + np.exp(-self._ratio * radii) * self.fine_variance * self._ratio**4
        )
        curvature = -(offsets.T * (second * weights / 3)) @ offsets
        curvature.flat[:: len(point) + 1] += slopes.sum()
        curvature, features = self.metric @ curvature @ self.metric.T, weights @ inputs.features
        curvature.flat[:: len(point) + 1] += (
            self.additive.compute_curvatures(features[:-1], point) - 2 * features[-1] * self._radial_weights
        )
        return self.metric @ (slopes @ offsets) + self._compute_feature_gradients(features, point), curvature

    def _compute_feature_gradients(self, features: Array, point: Array) -> Array:
        radial = features[..., -1:] * self._compute_radial_gradient(point)
        return self.additive.compute_gradients(features[..., :-1], point) + radial

    def _compute_radial_gradient(self, point: Array) -> Array:
        return (2 * point - 1) * self._radial_weights

    def _compute_offsets(self, points: Array, point: Array) -> tuple[Array, Array]:
        offsets = (points - point) @ self.metric
        if self.domain.distances:
            return offsets, self.compute_radii(points, point[None])[:, 0]
        return offsets, np.sqrt(compute_squared_norms(offsets))


def compute_matern(radii: Array, variance: float) -> Array:
    """Return variance (1 + r + r^2 / 3) exp(-r)."""
    covariance = radii * (variance / 3)
    covariance += variance
    covariance *= radii
    covariance += variance
    covariance *= np.exp(-radii)
    return covariance
