"""The additive kernel: one independent function of each ordered axis, as a truncated Fourier series.

An observation of one axis's effect holds for all values of the other axes, so the best value of each axis can be
combined from different points. Frequency k has period 2 / k and variance proportional to (4 + k^2)^-decay, which is
the spectrum of a Matern kernel.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from loglip_core.gp.arrays import Array, Mask

_FREQUENCIES_PER_AXIS = 8, 20  # Minimum and maximum.


class AdditiveKernel:
    """k(a, b) = features(a) @ features(b). `variance` is shared among the axes in proportion to lengthscale^-2."""

    def __init__(self, is_ordered: Mask, lengthscales: Array, variance: float, decay: float, count: int) -> None:
        relevances = 1 / (lengthscales * lengthscales)
        self._fractions = relevances / relevances.sum()
        self._frequencies, self._phases, self._log_spectrum = _build_spectrum(len(lengthscales), count)
        self._ones = np.ones(len(self._frequencies) // len(lengthscales))
        powers = (variance * self._fractions * is_ordered).repeat(len(self._ones)) * np.exp(-decay * self._log_spectrum)
        self._amplitudes = np.sqrt(powers)
        self.variance = float(powers.sum()) / 2
        self.gradient_variances = self._sum_by_axis(powers * self._frequencies**2) / 2

    def compute_features(self, points: Array, is_active: Mask) -> Array:
        # Points have float32 precision, and the float32 cosine is several times faster.
        angles = points.astype(np.float32).repeat(len(self._ones), axis=1)
        angles *= self._frequencies
        angles += self._phases
        features: Array = np.cos(angles, out=angles) * self._amplitudes
        return features if is_active.all() else features * is_active.repeat(len(self._ones), axis=1)

    def compute_gradients(self, features: Array, point: Array) -> Array:
        """Return d k(x, point) / d point, (n, d), for the x that have these `features`."""
        return self._sum_by_axis(features * (self._amplitudes * -self._frequencies * np.sin(self._get_angles(point))))

    def compute_curvatures(self, features: Array, point: Array) -> Array:
        """Return minus the diagonal of the Hessian of k(x, point) in `point`. The other entries are 0."""
        return self._sum_by_axis(features * (self._amplitudes * self._frequencies**2 * np.cos(self._get_angles(point))))

    def differentiate(self, features: Array, weights: Array, gradient_matrix: Array) -> tuple[Array, Array]:
        """Return dK @ weights, (n, d + 2), and trace(gradient_matrix @ dK) / 2, (d + 2,).

        The derivatives are in each log length scale, the decay and the log variance.
        """
        traces = np.einsum("ij,ij->j", features, gradient_matrix @ features) / 2
        terms = np.concatenate([features * (weights @ features), [traces]])
        by_axis = self._sum_by_axis(terms)
        total = by_axis.sum(1)[:, None]
        columns = [2 * (total * self._fractions - by_axis), -terms @ self._log_spectrum[:, None], total]
        derivatives = np.concatenate(columns, axis=1)
        return derivatives[:-1], derivatives[-1]

    def _sum_by_axis(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-1], -1, len(self._ones)) @ self._ones

    def _get_angles(self, point: Array) -> Array:
        return point.repeat(len(self._ones)) * self._frequencies + self._phases


@functools.cache
def _build_spectrum(dimension: int, total_count: int) -> tuple[NDArray[np.float32], NDArray[np.float32], Array]:
    """Return the angular frequency, phase and log((4 + k^2) / 5) of each axis's cosines and then its sines."""
    count = min(max(total_count // dimension, _FREQUENCIES_PER_AXIS[0]), _FREQUENCIES_PER_AXIS[1])
    k = np.tile(np.arange(1, count + 1), 2 * dimension)
    phases = np.tile(np.repeat([0, math.pi / 2], count), dimension)
    return (math.pi * k).astype(np.float32), phases.astype(np.float32), np.log((4 + k * k) / 5)
