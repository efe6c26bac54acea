"""Array types, and the array operations whose numpy form is slow on small inputs."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

_MAX_UNBLOCKED_SIZE = 32


def clip(values: Array, low: float | Array, high: float | Array) -> Array:
    return np.minimum(np.maximum(values, low), high)


def compute_squared_norms(rows: Array) -> Array:
    norms: Array = np.einsum("ij,ij->i", rows, rows)
    return norms


def compute_lower_median(values: Array) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2])


def compute_inverse_cholesky(covariance: Array) -> Array:
    """Return inv(L), where L @ L.T = `covariance`."""
    return _invert_lower_triangular(np.linalg.cholesky(covariance).astype(np.float64, copy=False))


def _invert_lower_triangular(matrix: Array) -> Array:
    """Invert by blocks, because numpy has no triangular solver and its general inverse does 6 times the work."""
    if len(matrix) <= _MAX_UNBLOCKED_SIZE:
        return np.linalg.inv(matrix).astype(np.float64, copy=False)
    half, inverse = len(matrix) // 2, np.zeros(matrix.shape)
    inverse[:half, :half] = upper = _invert_lower_triangular(matrix[:half, :half])
    inverse[half:, half:] = lower = _invert_lower_triangular(matrix[half:, half:])
    inverse[half:, :half] = -lower @ (matrix[half:, :half] @ upper)
    return inverse
