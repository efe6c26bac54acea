"""Functions of the standard normal distribution on arrays. numpy has no erf, so they interpolate tables."""

import functools
import math

import numpy as np

from loglip_core.gp.arrays import Array, clip

Z_95 = 1.959964  # The 97.5% quantile.

_MAX_Z, _TABLE_STEP = 24.0, 1 / 128


@functools.cache
def _build_tables() -> tuple[Array, Array]:
    z = np.arange(-_MAX_Z, _MAX_Z + 2 * _TABLE_STEP, _TABLE_STEP)
    cdf = np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in z.tolist()])
    return np.log(cdf), np.log(z * cdf + np.exp(compute_log_pdf(z)))


def _interpolate(table: Array, z: Array) -> Array:
    """Interpolate linearly. Below the table, both tabulated functions follow -z^2 / 2."""
    positions = (clip(z, -_MAX_Z, _MAX_Z) + _MAX_Z) / _TABLE_STEP
    indices = positions.astype(np.intp)
    values: Array = table[indices] + (positions - indices) * (table[indices + 1] - table[indices])
    values -= (np.minimum(z, -_MAX_Z) ** 2 - _MAX_Z**2) / 2
    return values


def compute_log_pdf(z: Array) -> Array:
    return -(z * z + math.log(2 * math.pi)) / 2


def compute_log_cdf(z: Array) -> Array:
    return _interpolate(_build_tables()[0], z)


def compute_log_expected_improvement(differences: Array, stds: Array) -> Array:
    """Return log E[max(difference + std Z, 0)] for a standard normal Z. It does not underflow."""
    z = differences / stds
    return np.log(stds * np.maximum(z / _MAX_Z, 1)) + _interpolate(_build_tables()[1], z)
