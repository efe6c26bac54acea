"""Increasing maps from one output to the standardized values that its Gaussian process models."""

import math
from typing import NamedTuple

import numpy as np

from loglip_core.algorithms.guided.multi_output.config import CONFIG
from loglip_core.gp.arrays import Array, clip

_MAX_LOGIT = 30.0
_MAX_POSITION = 1e30  # In units of the range. It keeps the square of a distant bound finite.


class LogWarp(NamedTuple):
    """A shifted logarithm on [`low`, `high`], continued linearly outside that range.

    The slope at the high end is exp(`curvature`) times that at the low end, so a positive `curvature` compresses a
    tail of low values, a negative one a tail of high values, and 0 is linear. `low` < `high`.
    """

    low: float
    high: float
    curvature: float
    offset: float = 0.0  # The prior mean, which is subtracted.

    def _get_positions(self, outputs: Array) -> Array:
        """Return the distances from the steep end, in units of the range."""
        distances = self.high - outputs if self.curvature > 0 else outputs - self.low
        return clip(distances / (self.high - self.low), -_MAX_POSITION, _MAX_POSITION)

    def _compute_unit_slopes(self, positions: Array) -> Array:
        steepness = abs(self.curvature) or 1e-9
        return 1 / (steepness * (1 / math.expm1(steepness) + positions))

    @property
    def _gain(self) -> float:
        return -CONFIG.warped_range if self.curvature > 0 else CONFIG.warped_range

    def apply(self, outputs: Array) -> Array:
        positions, steepness = self._get_positions(outputs), abs(self.curvature) or 1e-9
        inside = clip(positions, 0, 1)
        values = np.log1p(math.expm1(steepness) * inside) / steepness
        return (values + (positions - inside) * self._compute_unit_slopes(inside)) * self._gain - self.offset

    def invert(self, values: Array) -> Array:
        values, steepness = (values + self.offset) / self._gain, abs(self.curvature) or 1e-9
        inside = clip(values, 0, 1)
        positions = np.expm1(steepness * inside) / math.expm1(steepness)
        distances = (positions + (values - inside) / self._compute_unit_slopes(positions)) * (self.high - self.low)
        return self.high - distances if self.curvature > 0 else self.low + distances

    def compute_slopes(self, outputs: Array) -> Array:
        slopes = self._compute_unit_slopes(clip(self._get_positions(outputs), 0, 1))
        return slopes * (CONFIG.warped_range / (self.high - self.low))


class LogitWarp(NamedTuple):
    """The log odds of a rate, for an output whose results are `low` or `high`."""

    low: float
    high: float

    def _get_rates(self, outputs: Array) -> Array:
        return clip((outputs - self.low) / (self.high - self.low), math.exp(-_MAX_LOGIT), 1 - math.exp(-_MAX_LOGIT))

    def apply(self, outputs: Array) -> Array:
        rates = self._get_rates(outputs)
        return np.log(rates / (1 - rates)) / CONFIG.logit_unit

    def invert(self, values: Array) -> Array:
        outputs: Array = self.low + (self.high - self.low) * (1 + np.tanh(values * (CONFIG.logit_unit / 2))) / 2
        return outputs

    def compute_slopes(self, outputs: Array) -> Array:
        rates = self._get_rates(outputs)
        return 1 / (CONFIG.logit_unit * (self.high - self.low) * rates * (1 - rates))
