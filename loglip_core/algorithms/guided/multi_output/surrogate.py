"""The Gaussian process of one objective or constrained output. Owns its parameters and its noise estimate."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from loglip_core import checks
from loglip_core.algorithms.guided.multi_output import regression
from loglip_core.algorithms.guided.multi_output.config import CONFIG
from loglip_core.algorithms.guided.multi_output.penalties import find_low_penalties
from loglip_core.algorithms.guided.multi_output.regression import MAX_CURVATURE, OutputFit, Parameters, Samples
from loglip_core.algorithms.guided.nuisance.noise import NoiseEstimator
from loglip_core.algorithms.guided.observations import (
    MAX_OUTPUT,
    MAX_SAMPLE_COUNT,
    MISSING_VARIANCE,
    Observation,
    validate_output,
)
from loglip_core.gp import fit as hyperfit
from loglip_core.gp.arrays import Array, Mask
from loglip_core.gp.kernel import NOISE, Domain
from loglip_core.v1 import guided_pb2

_INITIAL_STEP_COUNT = 5  # Newton steps from the prior's mode; later fits take one.
_CURVATURE_STEPS = 0.5, 2.5  # A fit tries one of them, in both directions.
_MIN_DISTINCT_COUNT = 5  # Of the means, for quartiles and a warp.
_MIN_SPAN = 1e-140


class OutputSurrogate:
    def __init__(self, domain: Domain, index: int, pessimism: float | None, bounds: Sequence[float]) -> None:
        """`bounds` are the constant bounds that constraints put on this output. See `Samples.pessimism`."""
        self._domain, self._index, self._pessimism, self._bounds = domain, index, pessimism, bounds
        self.noise = NoiseEstimator()
        self._parameters: Parameters | None = None

    def get_rate_range(self) -> tuple[float, float] | None:
        """Return the two values of a rate, such as 0 and 1, or None for another output.

        Two values are a rate if replicates have differed and repeated them, or if they are 1 apart around a bound.
        """
        noise = self.noise
        if noise.level_count > 2 or noise.has_known_error:
            return None
        observed = noise.minimum, noise.maximum
        if noise.level_count == 2 and noise.is_noisy and noise.replicate_count > 1:
            return observed
        for low, high in (0.0, 1.0), (-1.0, 0.0), observed:
            is_binary = set(observed) <= {low, high} and math.isclose(high - low, 1)
            if is_binary and (noise.is_noisy or any(low < bound < high for bound in self._bounds)):
                return low, high
        return None

    def build_fit(self, rows: Sequence[Observation]) -> OutputFit:
        """Return the posterior given `rows`, which all have a mean. It changes no state."""
        rows = list(itertools.compress(rows, self._find_present(rows))) or rows
        samples, rate_range, parameters = self._collect_samples(rows), self.get_rate_range(), self._parameters
        has_noise = rate_range is not None or self.noise.is_noisy or not self.noise.replicate_count
        quartiles, step_count = self._get_quartiles(samples.means), 0
        if parameters is None or has_noise != bool(parameters.noise_std):
            prior = hyperfit.get_prior_mode(self._domain, CONFIG, not has_noise)
            prior_std = math.exp(prior.values[NOISE] / 2) * float(np.ptp(samples.output_range)) / CONFIG.warped_range
            parameters, step_count = Parameters(prior, quartiles, prior_std * has_noise), _INITIAL_STEP_COUNT
        parameters = parameters._replace(quartiles=quartiles)
        while True:
            if rate_range is not None:
                fit = regression.fit_rate(samples, parameters, rate_range)
            else:
                fit = regression.fit_warped(samples, parameters)
                is_wide = (len(rows) + int(samples.counts.max()) + step_count) % 3 == 0  # About every third fit.
                selected = regression.select_warp(samples, fit, _CURVATURE_STEPS[is_wide], is_wide)
                if (selected.curvature, selected.is_proportional) != (parameters.curvature, parameters.is_proportional):
                    fit = regression.fit_warped(samples, selected)
            if (step_count := step_count - 1) < 0:
                return fit
            parameters = _step_parameters(fit)

    def update(self, fit: OutputFit) -> None:
        """Move the hyperparameters one step from those of `fit`."""
        self._parameters = _step_parameters(fit)

    def _get_replicate_std(self) -> float:
        """Return the pooled deviation, unless it includes told errors, of which one may be huge."""
        return 0.0 if self.noise.has_known_error else self.noise.std

    def _get_quartiles(self, means: Array) -> tuple[float, float]:
        """They are of distinct values, and are estimated again only while they are equal."""
        if self._parameters is not None and self._parameters.quartiles[0] < self._parameters.quartiles[1]:
            return self._parameters.quartiles
        values = np.unique(means).tolist()
        depth = (len(values) + 1) // 4 if len(values) >= _MIN_DISTINCT_COUNT else None
        return (values[0], values[0]) if depth is None else (values[depth], values[-1 - depth])

    def _find_present(self, rows: Sequence[Observation]) -> Mask:
        """Return which rows have a value of this output. An estimate may lack one."""
        return np.array(
            [
                not (row.is_estimate and row.known_count and row.known_variances[self._index] > MISSING_VARIANCE / 2)
                for row in rows
            ]
        )

    def find_penalties(self, rows: Sequence[Observation], sign: float) -> Mask:
        """Return which rows have a penalty value: a very low one if `sign` is 1, and a very high one if it is -1."""
        is_present, is_penalty = self._find_present(rows), np.zeros(len(rows), bool)
        means = np.array([row.means[self._index] for row in rows])[is_present]
        lower, upper = self._get_quartiles(means) if len(means) else (0, 0)
        if lower < upper:
            points = np.array([row.point for row in rows])[is_present]
            levels = [sign * level for level in (upper if sign > 0 else lower, *self._bounds)]
            is_penalty[is_present] = find_low_penalties(points, sign * means, levels, self._get_replicate_std())
        return is_penalty

    def _collect_samples(self, rows: Sequence[Observation]) -> Samples:
        means, counts = np.array([(row.means[self._index], row.count) for row in rows], float).T
        known_counts, known_variances, sample_variances, freedoms = np.zeros((4, len(rows)))
        for index, row in enumerate(rows):
            if row.known_count and not math.isnan(variance := row.known_variances[self._index]):
                known_counts[index], known_variances[index] = row.known_count, variance
            elif row.sample_variances:
                sample_variances[index] = row.sample_variances[self._index]
                freedoms[index] = min(row.count, MAX_SAMPLE_COUNT) - 1
        points, squares = np.array([row.point for row in rows]), counts * counts
        errors = (counts - known_counts) / squares, known_counts * known_variances / squares
        return Samples(
            self._domain,
            points,
            means,
            counts,
            *errors,
            sample_variances,
            freedoms,
            self._get_range(means),
            self._pessimism,
        )

    def _get_range(self, means: Array) -> tuple[float, float]:
        """Equal means have no range, so the noise or the distance to a bound stands in for it."""
        low, high = float(means.min()), float(means.max())
        fallback = min([abs(bound - low) for bound in self._bounds], default=0.0) or abs(low) or 1.0
        span = max(high - low or fallback, self._get_replicate_std(), 1e-12 * abs(low), _MIN_SPAN)
        return (low, high) if span == high - low else (low - span / 2, high + span / 2)

    def encode(self) -> guided_pb2.OutputSurrogateState:
        state = guided_pb2.OutputSurrogateState(noise=self.noise.encode())
        if self._parameters is not None:
            hyperparameters, quartiles, state.noise_std, state.curvature, state.is_proportional = self._parameters
            state.lower_quartile, state.upper_quartile = quartiles
            state.hyperparameters = hyperfit.pack_hyperparameters(self._domain, hyperparameters)
        return state

    def load(self, state: guided_pb2.OutputSurrogateState) -> None:
        self.noise.load(state.noise)
        if state.hyperparameters:
            self._parameters = Parameters(
                hyperfit.unpack_hyperparameters(self._domain, state.hyperparameters),
                (
                    validate_output("a quartile", state.lower_quartile),
                    validate_output("a quartile", state.upper_quartile),
                ),
                checks.validate_float("noise_std", state.noise_std, 0, MAX_OUTPUT),
                checks.validate_float("a warp's curvature", state.curvature, -MAX_CURVATURE, MAX_CURVATURE),
                state.is_proportional,
            )


def _step_parameters(fit: OutputFit) -> Parameters:
    hyperparameters = hyperfit.update_hyperparameters(fit.posterior, fit.noise, CONFIG)
    noise_std = 0.0 if fit.noise is None else math.exp(hyperparameters.values[NOISE] / 2) / fit.median_slope
    return fit.parameters._replace(hyperparameters=hyperparameters, noise_std=min(noise_std, MAX_OUTPUT))
