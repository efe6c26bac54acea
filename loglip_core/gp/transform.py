"""The output transform: linear above a knee and logarithmic below it, so that low values do not flatten the top."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from loglip_core.gp.arrays import Array, clip, compute_lower_median
from loglip_core.gp.config import GpConfig
from loglip_core.gp.kernel import Domain

_MAX_LOG_COMPRESSION = 1.5  # The noise of a low value shrinks by at most exp(this), since the value itself is noisy.
_MAX_EXPONENT = 20.0
_MIN_STD = 0.02  # Of the warped outputs, in widths. It keeps unit^2 from underflowing at the smallest output scale.


@dataclass(frozen=True)
class OutputTransform:
    """Maps outputs to standardized values, for which the prior mean is 0."""

    knee: float
    width: float  # The distance below `knee` at which the slope has halved.
    unit: float  # The output difference of one standardized unit, above `knee`.
    offset: float = 0.0

    @classmethod
    def from_outputs(cls, outputs: Array, reference: float, scale: float, width: float, config: GpConfig) -> Self:
        """`reference` is the output of a typical point of the domain, and `scale` its distance from the maximum."""
        knee = reference + config.knee_position * (compute_lower_median(outputs) - reference)
        centered = cls(knee, width, config.output_unit * scale)
        values = centered.apply(np.append(outputs, reference))
        offset = config.prior_mean_offset - min(float(values[:-1].mean()), float(values[-1]))
        return cls(knee, centered.width, centered.unit, offset)

    @classmethod
    def from_exact_outputs(cls, outputs: Array, scale: float, density: float, config: GpConfig) -> Self:
        """Put the knee at the maximum, so that differences among the best outputs weigh most.

        The width follows the median of `outputs`, and so shrinks as a search converges. It returns to `scale` as
        `density`, the number of samples for each axis, grows: the logarithm would limit the final precision.
        """
        top = float(outputs.max())
        min_width = scale * (config.min_gap_width + min(density / config.dense_sample_count, 1) ** 4)
        width = config.gap_width * (top - compute_lower_median(outputs)) + min_width
        values = cls(top, width, width).apply(outputs)
        std = max(float(values.std()) or 1.0, _MIN_STD)
        return cls(top, width, width * std, config.gap_mean - float(values.mean()) / std)

    def apply(self, outputs: Array) -> Array:
        excess = (outputs - self.knee) / self.width
        return np.where(excess < 0, -np.log1p(np.abs(excess)), excess) * (self.width / self.unit) + self.offset

    def invert(self, values: Array) -> Array:
        warped = (values - self.offset) * (self.unit / self.width)
        outputs: Array = self.knee + self.width * (np.maximum(warped, 0) - np.expm1(clip(-warped, 0, _MAX_EXPONENT)))
        return outputs

    def compute_relative_slopes(self, values: Array) -> Array:
        """Return the slope of `apply` at these standardized values, over its slope above the knee."""
        return np.exp(-clip((self.offset - values) * (self.unit / self.width), 0, _MAX_LOG_COMPRESSION))


def estimate_domain_median(domain: Domain, points: Array, outputs: Array, sample_size: int) -> tuple[float, float]:
    """Return the median output over the domain, from `points` (n, d) that may cluster at a maximum, and their spacing.

    Farthest-point traversal from the maximum selects up to 4 * `sample_size` points, whatever their order. A weight
    grows with the distance from the points selected before, so a cluster counts about as much as one point. It is
    limited at the spacing, which is that distance after `sample_size` steps.
    """
    if len(outputs) <= sample_size + 1:
        return compute_lower_median(outputs), 0.0
    indices, squares, nearest = [int(outputs.argmax())], [np.inf], np.full(len(outputs), np.inf)
    for _ in range(min(4 * sample_size, len(outputs)) - 1):
        nearest = np.minimum(nearest, domain.compute_squared_distances(points[indices[-1], None], points)[0])
        indices.append(int(nearest.argmax()))
        squares.append(float(nearest.max()))
    order = outputs[indices].argsort()
    cumulative = (np.minimum(squares, squares[sample_size])[order] ** 2).cumsum()
    return float(outputs[indices][order[cumulative.searchsorted(cumulative[-1] / 2)]]), squares[sample_size] ** 0.5
