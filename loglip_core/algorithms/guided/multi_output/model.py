"""One fit of every output, and what follows from it: margins, the probability of feasibility, and intervals.

It holds no state of the study. Arrays are (output count, n) or (constraint count, n) for n points. A *value* is in the
standardized units of its output's warp.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loglip_core.algorithms.base import Arm
from loglip_core.algorithms.guided.config import CONFIG as GUIDED_CONFIG
from loglip_core.algorithms.guided.multi_output.config import CONFIG
from loglip_core.algorithms.guided.multi_output.surrogate import OutputSurrogate
from loglip_core.algorithms.guided.observations import Observation, ObservationStore
from loglip_core.gp import normal
from loglip_core.gp.arrays import Array, Mask, clip
from loglip_core.gp.classifier import RegionClassifier
from loglip_core.outcomes import Outcomes
from loglip_core.space import Point
from loglip_core.trial import Interval

_BINDING_FRACTION = 0.02  # A constraint binds if its margin is within this of the interquartile range, or its error.
_MAX_Z = 1e6  # Of a margin that is known exactly.


class Estimates(NamedTuple):
    points: list[Point]
    values: Array
    stds: Array  # Of `values`; 0 where an output is known exactly.
    means: Array  # In output units.
    skews: Array  # (2, output count, n): the factors on `stds` below and above a value. 1 except for a rate.


class OutcomeModel:
    def __init__(
        self, store: ObservationStore, surrogates: Sequence[OutputSurrogate], outcomes: Outcomes, start: Point | None
    ) -> None:
        """At least one row of `store` must have a mean."""
        self.store, self.outcomes, self._start = store, outcomes, start if outcomes.is_relative else None
        rows = [row for row in store.values() if row.count]
        is_penalty = _find_penalties(rows, surrogates, outcomes)
        self.rows = [row for row, flag in zip(rows, is_penalty, strict=True) if not flag]  # The training data.
        self.failed_rows = list(itertools.compress(rows, is_penalty))  # With only penalties or failures.
        self.failed_rows += [row for row in store.values() if row.failure_count and not row.count]
        self.fits = [surrogate.build_fit(self.rows) for surrogate in surrogates]
        self.is_noisy: Mask = np.array([fit.noise is not None for fit in self.fits])
        # Without a replicate, few rows cannot tell noise from roughness.
        self._has_unknown_noise = np.array(
            [not each.noise.replicate_count and each.get_rate_range() is None for each in surrogates]
        ) & (sum(not row.is_estimate for row in self.rows) < 4 * (store.space.dimension + 2))
        constraints = outcomes.constraints
        self.constrained_outputs = [constraint.output_index for constraint in constraints]
        self.signs = np.array([constraint.sign for constraint in constraints])[:, None]

        # Each bound in output units, and as a value with a deviation, which is that of a multiple of the start's mean.
        self._start_intervals = np.zeros((3, len(self.fits)))
        if self._start is not None:
            self._start_intervals = self.compute_intervals(self.estimate([self._start]))[:, :, 0]
        self._bounds, self.bound_values, self.bound_stds = np.zeros((3, len(constraints), 1))
        for index, constraint in enumerate(constraints):
            bounds = constraint.offset + constraint.start_factor * self._start_intervals[:, constraint.output_index]
            value, low, high = self.fits[constraint.output_index].warp.apply(bounds)
            self._bounds[index], self.bound_values[index] = bounds[0], value
            self.bound_stds[index] = abs(high - low) / (2 * normal.Z_95)

    def estimate(self, points: list[Point]) -> Estimates:
        """Return the posterior at `points`. A deterministic output at a point that was run is its own result."""
        rows = [self.store.get(point) for point in points]
        own = [index for index, row in enumerate(rows) if row is not None and row.has_own_mean]
        own_means = np.array([row.means for index in own if (row := rows[index]) is not None]).T
        values, stds, means = np.zeros((3, len(self.fits), len(points)))
        skews = np.ones((2, *values.shape))
        for index, fit in enumerate(self.fits):
            if fit.noise is not None or len(own) < len(points):
                values[index], variances = fit.posterior.predict(np.array(points))
                stds[index] = CONFIG.std_inflation * np.sqrt(variances + fit.posterior.jitter)
                for column, point in enumerate(points) if fit.quantiles else ():
                    if (quantiles := fit.quantiles.get(point)) is not None:
                        values[index, column] = quantiles[1]
                        widths = CONFIG.std_inflation * np.diff(quantiles) / normal.Z_95
                        skews[:, index, column] = np.maximum(widths / stds[index, column], 1e-9)
                means[index] = fit.warp.invert(values[index])
            if fit.noise is None and own:
                means[index, own], stds[index, own] = own_means[index], 0
                values[index, own] = fit.warp.apply(own_means[index])
        return Estimates(points, values, stds, means, skews)

    @functools.cached_property
    def row_estimates(self) -> Estimates:
        return self.estimate([row.point for row in self.rows])

    def compute_intervals(self, estimates: Estimates) -> Array:
        """Return the means and the ends of their 95% intervals, (3, output count, n)."""
        intervals = np.array([estimates.means] * 3)
        for index, (fit, values, stds) in enumerate(zip(self.fits, estimates.values, estimates.stds, strict=True)):
            ends = fit.warp.invert(values + normal.Z_95 * np.array([-stds, stds]) * estimates.skews[:, index])
            intervals[1:, index] = np.where(stds > 0, ends, estimates.means[index])
        return intervals

    def compute_margin_values(self, values: Array) -> Array:
        margins: Array = self.signs * (values[self.constrained_outputs] - self.bound_values)
        return margins

    def compute_z_scores(self, estimates: Estimates) -> Array:
        """Return each margin over its deviation."""
        outputs = self.constrained_outputs
        own_stds = estimates.stds[outputs] * np.where(self.signs > 0, *estimates.skews[:, outputs])
        stds = np.hypot(own_stds, self.bound_stds)
        if self._start in estimates.points:  # There the output and its bound have the same error.
            column, factors = estimates.points.index(self._start), self._get_start_factors()
            stds[:, column] = own_stds[:, column] * np.abs(1 - factors)
        margins = self.compute_margin_values(estimates.values)
        is_met = self.signs * (estimates.means[self.constrained_outputs] - self._bounds) >= 0
        exact = np.where(is_met, _MAX_Z, -_MAX_Z)
        return np.where(stds > 0, clip(margins / np.maximum(stds, 1e-12), -_MAX_Z, _MAX_Z), exact)

    def _get_start_factors(self) -> Array:
        return np.array([constraint.start_factor for constraint in self.outcomes.constraints])

    def compute_feasibilities(self, estimates: Estimates) -> Array:
        """Return the probability that each point meets all constraints. An unknown noise has a Cauchy distribution."""
        scores, is_unknown = self.compute_z_scores(estimates), self._has_unknown_noise[self.constrained_outputs, None]
        marginals = np.where(is_unknown, 0.5 + np.arctan(scores) / math.pi, np.exp(normal.compute_log_cdf(scores)))
        probabilities: Array = marginals.prod(0)
        return probabilities

    def build_arms(self, points: list[Point]) -> list[Arm]:
        estimates, arms = self.estimate(points), []
        intervals, feasibilities = self.compute_intervals(estimates), self.compute_feasibilities(estimates)
        intervals[1, self._has_unknown_noise], intervals[2, self._has_unknown_noise] = -np.inf, np.inf
        tolerances = [
            _BINDING_FRACTION * float(np.ptp(self.fits[index].parameters.quartiles))
            for index in self.constrained_outputs
        ]
        for point, columns, feasibility in zip(points, intervals.T.tolist(), feasibilities.tolist(), strict=True):
            outputs, row = tuple(Interval(*column) for column in columns), self.store.get(point)
            counts = (0, 0) if row is None or row.is_merged or row.is_estimate else (row.count, row.failure_count)
            mean, low, high = columns[0]
            margins = self._build_margins(point, outputs)
            binding = tuple(
                -math.inf < each.low <= each.high - each.low + size
                for each, size in zip(margins, tolerances, strict=True)
            )
            arms.append(Arm(point, mean, low, high, *counts, outputs, margins, feasibility, binding))
        return arms

    def _build_margins(self, point: Point, outputs: Sequence[Interval]) -> tuple[Interval, ...]:
        margins = []
        for constraint in self.outcomes.constraints:
            output, (start, start_low, start_high) = (
                outputs[constraint.output_index],
                self._start_intervals[:, constraint.output_index].tolist(),
            )
            own_factor, start_error = constraint.sign, abs(constraint.start_factor) * (start_high - start_low) / 2
            if point == self._start:
                own_factor, start_error = own_factor * (1 - constraint.start_factor), 0.0
            errors = [own_factor * (end - output.mean) if own_factor else 0.0 for end in (output.low, output.high)]
            below, above = (math.hypot(error, start_error) for error in sorted(errors))
            margin = constraint.compute_margin(output.mean, start) + 0.0
            margins.append(Interval(margin, margin - below, margin + above))
        return tuple(margins)

    @functools.cached_property
    def classifier(self) -> RegionClassifier | None:
        """The model of the region in which trials fail, or None if they have no such region."""
        rows = self.rows + self.failed_rows
        failure_counts, counts = np.array([(row.failure_count, row.count) for row in rows], float).T
        failure_counts[len(self.rows) :] += counts[len(self.rows) :]
        counts[len(self.rows) :] = 0
        if not failure_counts.any():
            return None
        domain, points = self.fits[0].posterior.kernel.domain, np.array([row.point for row in rows])
        log_prior, evidence = 0.0 if failure_counts.sum() > 1 else -1e3, GUIDED_CONFIG.failure_region_evidence
        classifier = RegionClassifier(
            domain, points, failure_counts, counts + failure_counts, log_prior, CONFIG, evidence
        )
        return classifier if classifier.has_region else None


def _find_penalties(rows: list[Observation], surrogates: Sequence[OutputSurrogate], outcomes: Outcomes) -> Mask:
    """Return which rows have an extreme output, such as 1e9 for a diverged simulation, on a side that is bad."""
    is_penalty = np.zeros(len(rows), bool)
    for index, surrogate in enumerate(surrogates):
        signs = {each.sign for each in outcomes.constraints if each.output_index == index}
        for sign in signs | {1.0} if index < outcomes.objective_count else signs:
            is_penalty |= surrogate.find_penalties(rows, sign)
    return is_penalty & (not is_penalty.all())
