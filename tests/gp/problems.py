"""A random regression problem that uses every term of the model, and its covariance written out entry by entry."""

import math

import numpy as np

from loglip_core.gp import fit
from loglip_core.gp.config import GpConfig
from loglip_core.gp.kernel import (
    ADDITIVE,
    BROAD,
    CATEGORICAL,
    DECAY,
    FINE,
    GROUP_CORRELATION,
    NOISE,
    WHITE,
    Domain,
    Hyperparameters,
)
from loglip_core.gp.posterior import Dataset

CONFIG = GpConfig()
DOMAIN = Domain(4, {2: lambda a, b: (a != b) * 1.0}, is_finite=True)
ORDERED_AXES = [0, 1, 3]


def sample_points(rng, count):
    points = rng.random((count, DOMAIN.dimension))
    points[:, 2] = (rng.integers(3, size=count) + 0.5) / 3
    return points.astype(np.float32).astype(float)


def create_problem(seed, count=40):
    rng = np.random.default_rng(seed)
    values = fit.get_prior_mode(DOMAIN, CONFIG, is_deterministic=False).values + rng.normal(0, 0.3, 12)
    upper = np.triu(rng.normal(0, 0.2, (4, 4)), 1) * np.outer(DOMAIN.is_ordered, DOMAIN.is_ordered)
    counts, groups = rng.integers(1, 5, count), np.eye(5)[rng.integers(5, size=count)]
    data = Dataset(
        sample_points(rng, count),
        rng.normal(size=count),
        1 / counts,
        0.01 * rng.random(count),
        1 / counts**2,
        groups / counts[:, None],
    )
    return Hyperparameters(values, upper + upper.T), data


def compute_reference_kernel(hyperparameters, a, b):
    values, log_shear = hyperparameters
    lengthscales = np.exp(values[:4])
    shear = sum(np.linalg.matrix_power(log_shear, k) / math.factorial(k) for k in range(20))
    differs = float(a[2] != b[2])
    scaled = ((a - b) * DOMAIN.is_ordered / lengthscales) @ shear
    distance = math.sqrt(scaled @ scaled + differs / lengthscales[2] ** 2)

    def compute_matern(r):
        return (1 + math.sqrt(5) * r + 5 * r * r / 3) * math.exp(-math.sqrt(5) * r)

    additive = sum(
        lengthscales[axis] ** -2 * ((4 + k * k) / 5) ** -values[DECAY] * math.cos(math.pi * k * (a[axis] - b[axis]))
        for axis in ORDERED_AXES
        for k in range(1, CONFIG.frequency_count // 4 + 1)
    )
    radial_a, radial_b = (sum(12 * (x[axis] - 0.5) ** 2 - 1 for axis in ORDERED_AXES) / 4 for x in (a, b))
    return (
        CONFIG.radial_variance * radial_a * radial_b
        + math.exp(values[BROAD]) * compute_matern(distance)
        + math.exp(values[FINE]) * compute_matern(distance * CONFIG.fine_lengthscale_ratio)
        + math.exp(values[ADDITIVE]) * additive / (lengthscales**-2).sum()
        + math.exp(values[WHITE]) * (a == b).all()
        + math.exp(values[CATEGORICAL] - 3 * differs)
    )


def compute_reference_matrix(hyperparameters, a, b):
    return np.array([[compute_reference_kernel(hyperparameters, x, y) for y in b] for x in a])


def compute_reference_errors(hyperparameters, data):
    variance, rho = (
        math.exp(hyperparameters.values[NOISE]),
        1 / (1 + math.exp(-hyperparameters.values[GROUP_CORRELATION])),
    )
    independent = variance * (data.noise_weights - rho * data.group_weights) + data.known_variances
    return np.diag(independent) + variance * rho * data.loadings @ data.loadings.T
