"""Synthetic loss functions, each with a global minimum of 0 at the origin.

A builder draws coefficients from `rng`. It returns a function of z (..., d), the offset from the optimum in unit
coordinates.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.linalg import norm
from numpy.random import Generator

from loglip_core.space import Array

Loss: TypeAlias = Callable[[Array], Array]
Shape: TypeAlias = Callable[[Generator, Array], Loss]  # The second argument is the optimum, in unit coordinates.


def _draw_rotation(rng: Generator, d: int) -> Array:
    return np.linalg.qr(rng.normal(size=(d, d)))[0] * rng.choice([-1, 1], d)


def build_bowl(rng: Generator, optimum: Array) -> Loss:
    """A separable quadratic with a condition number of at most 10."""
    weights = 10 ** rng.random(len(optimum))
    return lambda z: z**2 @ weights


def build_ripples(rng: Generator, optimum: Array) -> Loss:
    """About ten local minima along each axis, on a linear trend."""
    frequencies = rng.uniform(8, 12, len(optimum))
    return lambda z: (np.abs(z) + 0.5 * np.sin(np.pi * frequencies * z) ** 2).sum(-1)


def build_well(rng: Generator, optimum: Array) -> Loss:
    """A constant with one narrow Gaussian basin."""
    widths = rng.uniform(0.06, 0.12, len(optimum))
    return lambda z: 1 - np.exp(-((z / widths) ** 2).sum(-1) / 2)


def build_banana(rng: Generator, optimum: Array) -> Loss:
    """A narrow parabolic valley, similar to the Rosenbrock function."""
    rotation = _draw_rotation(rng, len(optimum))

    def loss(z: Array) -> Array:
        y = z @ rotation
        along, across = y[..., :1], y[..., 1:]
        return np.log1p(20 * along[..., 0] ** 2 + 400 * ((across - 2 * along**2) ** 2).mean(-1))

    return loss


def build_hills(rng: Generator, optimum: Array) -> Loss:
    """Ten Gaussian basins at random locations. The global one is no wider than the others."""
    centres = np.vstack([optimum, rng.random((9, len(optimum)))]) - optimum
    heights, widths = np.append(1, rng.uniform(0.4, 0.85, 9)), rng.uniform(0.1, 0.25, centres.shape)
    return lambda z: 1 - (heights * np.exp(-(((z[..., None, :] - centres) / widths) ** 2).sum(-1) / 2)).max(-1)


def build_cliff(rng: Generator, optimum: Array) -> Loss:
    """The optimum lies on a planar discontinuity, beyond which a third of the space has a high loss."""
    samples = rng.random((2000, len(optimum))) - optimum
    normals = rng.normal(size=(200, len(optimum)))
    normal = normals[np.abs((samples @ normals.T > 0).mean(0) - 1 / 3).argmin()]
    normal /= norm(normal)
    return lambda z: (z**2).sum(-1) + np.where(z @ normal > 0, 4, -0.5 * (z @ normal))


def build_terraces(rng: Generator, optimum: Array) -> Loss:
    """Piecewise constant along each axis, so the gradient is zero almost everywhere."""
    steps = rng.uniform(8, 16, len(optimum))
    return lambda z: (np.round(np.abs(z) * steps) / steps).sum(-1)


def build_pits(rng: Generator, optimum: Array) -> Loss:
    """Two local minima along each axis, and so 2^d in total."""
    local_offsets = np.where(optimum < 0.5, 1, -1) * rng.uniform(0.3, 0.45, len(optimum))
    offsets = rng.uniform(0.1, 0.3, len(optimum))
    return lambda z: np.log1p(np.minimum(40 * z**2, 40 * (z - local_offsets) ** 2 + offsets)).sum(-1)


def build_kinks(rng: Generator, optimum: Array) -> Loss:
    """The maximum of rotated absolute errors, which is not differentiable along its edges."""
    projection = _draw_rotation(rng, len(optimum)) * np.geomspace(1, 3, len(optimum))
    return lambda z: np.abs(z @ projection).max(-1)


def build_valley(rng: Generator, optimum: Array) -> Loss:
    """A rotated quadratic with a condition number of 1,000."""
    rotation, weights = _draw_rotation(rng, len(optimum)), np.geomspace(1, 1000, len(optimum))
    return lambda z: (z @ rotation) ** 2 @ weights


def build_bound(rng: Generator, optimum: Array) -> Loss:
    """A quadratic plus a linear term on a third of the axes. Moves `optimum`, in place, to a bound on those."""
    bounded_axes = rng.permutation(len(optimum))[: len(optimum) // 3]
    optimum[bounded_axes] = optimum[bounded_axes].round()
    bowl_loss = build_bowl(rng, optimum)
    return lambda z: bowl_loss(z) / 4 + np.abs(z[..., bounded_axes]).sum(-1)


def build_skewed(rng: Generator, optimum: Array) -> Loss:
    """Linear on one side of the optimum and exponential on the other, like the cost of a queue."""
    rates = rng.uniform(3, 7, len(optimum)) * rng.choice([-1, 1], len(optimum))
    return lambda z: (np.expm1(rates * z) - rates * z).sum(-1)


def build_sparse(rng: Generator, optimum: Array) -> Loss:
    """A rotated Gaussian basin in four axes. The other axes have no effect."""
    active_axes = rng.permutation(len(optimum))[:4]
    projection = _draw_rotation(rng, 4) / rng.uniform(0.2, 0.5, 4)
    return lambda z: 1 - np.exp(-((z[..., active_axes] @ projection) ** 2).sum(-1) / 2)
