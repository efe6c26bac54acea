"""Generates the points among which a trial is chosen, and maximizes the posterior mean. Every point is in the space."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.feasibility import Feasibility
from loglip_core.gp.arrays import Array, Mask, clip, compute_squared_norms
from loglip_core.gp.kernel import SQRT_5
from loglip_core.gp.posterior import Posterior
from loglip_core.space import Region, Space

_MAX_DISCRETE_SIZE = 12  # An ordered axis with more values is treated as continuous.
_MAX_STEP_LENGTHSCALE = 1.5  # Steps use no longer length scale, or all would end on the bounds.
_INHERITED_FRACTION = 0.7  # Of the candidates that enter a branch. The others get random values there.
_BEST_DONOR_PROBABILITY = 0.7  # That such a candidate inherits from the branch's best observation, not a lower one.
_BOUNDARY_DISTANCE = 3e-3  # A point this near a constraint's boundary moves along it. The coarse grid's step is 4e-3.
_EQUALITY_CURVATURE = 1e4  # Across an equality, in units of the largest curvature, so that no step leaves it.
_LINE_SEARCH_STEPS = np.array([0, 0.03, 0.1, 0.3, 0.6, 1, 1.6])[:, None]


class Maximum(NamedTuple):
    point: Array
    curvature: Array  # Minus the Hessian of the posterior mean, (d, d).


class CandidateGenerator:
    def __init__(self, space: Space, posterior: Posterior, rng: np.random.Generator) -> None:
        self._space, self._posterior, self._rng = space, posterior, rng
        self._is_ordered = posterior.kernel.domain.is_ordered
        sizes = np.array([axis.size or math.inf for axis in space.axes], float)
        self.is_continuous: Mask = self._is_ordered & (sizes > _MAX_DISCRETE_SIZE)
        self._min_steps = np.where(self.is_continuous, 0.01, 1 / sizes)
        self._step_lengths = np.minimum(posterior.kernel.lengthscales, _MAX_STEP_LENGTHSCALE)

    def project(self, coordinates: Array) -> Array:
        """Return the nearest valid points."""
        return self._space.snap_points(clip(coordinates, 0, 1))

    def _fill_inactive_axes(self, points: Array) -> Array:
        """Give each inactive axis of `points` the value that it is to have if a change of a parent activates it.

        That is its value in one of the best observations that have one, or else a random value.
        """
        if not self._space.has_conditions:
            return points
        rng, order = self._rng, (-self._posterior.fitted_values).argsort()
        donors = self._posterior.data.points[order]
        is_usable = self._space.get_active_mask(donors) & (donors >= 0) & (donors <= 1)
        best_rows = (~is_usable).argsort(0, kind="stable")  # For each axis, the rows that have a value come first.
        ranks = rng.geometric(_BEST_DONOR_PROBABILITY, (len(points), 1)) - 1
        columns = np.arange(points.shape[1])
        values = donors[best_rows[np.minimum(ranks, len(donors) - 1), columns], columns]
        is_inherited = (ranks < is_usable.sum(0)) & (rng.random((len(points), 1)) < _INHERITED_FRACTION)
        return np.where(
            self._space.get_active_mask(points), points, np.where(is_inherited, values, rng.random(points.shape))
        )

    def sample_uniform(self, count: int) -> Array:
        return self._space.spread_points(self._rng.random((count, self._space.dimension)), self._rng)

    def sample_ellipsoids(self, center: Array, directions: Array, min_radius: float, count: int) -> Array:
        """Sample at log-uniform radii from `min_radius` to one length scale.

        The rows of `directions` are steps, in the basis of the continuous axes, that each lose the same reward.
        """
        kernel, steps = self._posterior.kernel, self._rng.normal(size=(count, len(directions))) @ directions
        radii = min_radius ** self._rng.random(count) * 1.1 * SQRT_5 / (np.sqrt(compute_squared_norms(steps)) + 1e-300)
        steps *= radii[:, None] * (self._step_lengths / kernel.lengthscales)[self.is_continuous]
        return self.project(center + steps @ kernel.get_basis(self.is_continuous))

    def sample_antithetic(self, center: Array, count: int) -> Array:
        """Reflect observations through `center`. Such a pair measures a slope whatever the curvature."""
        points = self._posterior.data.points
        return self.project(center + (center - points[self._rng.permutation(len(points))[:count]]) * self.is_continuous)

    def sample_mutations(self, center: Array, is_mutable: Mask, count: int) -> Array:
        """Change one or two of the mutable axes of `center`, to a nearby value or to any."""
        if self._space.has_conditions and (is_active := is_mutable & self._space.get_active_mask(center)).any():
            is_mutable = is_active
        rows, axes = np.arange(count + count // 3) % count, np.flatnonzero(is_mutable)
        columns = axes[self._rng.integers(len(axes), size=len(rows))]
        exponents, choices, uniform = self._rng.random((3, len(rows)))
        min_steps = self._min_steps[columns]
        nearby = center[columns] + self._rng.normal(size=len(rows)) * min_steps * (0.3 / min_steps) ** exponents
        points = self._fill_inactive_axes(center[None].repeat(count, 0))
        points[rows, columns] = np.where(choices < 0.6, uniform, nearby)
        return self.project(points)

    def sample_neighbors(self, centers: Array, min_radius: float, count: int) -> Array:
        """Perturb a random subset of the axes of random `centers`, at log-uniform scales."""
        rng, d = self._rng, self._space.dimension
        points = self._fill_inactive_axes(centers[rng.integers(len(centers), size=count)])
        scales, densities = rng.random((2, count, 1))
        selectors, resampled = rng.random((2, count, d))
        steps = rng.normal(size=(count, d)) * self._step_lengths * min_radius**scales * (selectors < densities + 1 / d)
        return self.project(
            np.where(self._is_ordered, points + steps, np.where(selectors < 1.2 / d, resampled, points))
        )

    def sample_near_best(self, count: int) -> Array:
        """Sample around the better half of the observations, which may lie near other local maxima."""
        points, d = self._posterior.data.points, self._space.dimension
        centers = points[
            (-self._posterior.fitted_values).argsort()[self._rng.integers(max(len(points) // 2, 1), size=count)]
        ]
        radii = self._rng.uniform(0.1, 0.8, (count, 1)) / math.sqrt(d)
        centers = self._fill_inactive_axes(centers)
        return self.project(centers + self._rng.normal(size=(count, d)) * self._step_lengths * radii)

    def sample_secondary_modes(self, count: int) -> Array:
        """Sample around observations that a dip in the mean separates from the nearest higher one, if any."""
        posterior, d = self._posterior, self._space.dimension
        values, points = posterior.fitted_values, posterior.data.points
        radii = np.where(values > values[:, None], posterior.radii, np.inf)
        nearest, distances = radii.argmin(1), radii.min(1)
        lower = np.flatnonzero((distances < np.inf) & (distances > 0.1))
        between = posterior.predict_mean(self.project(points[lower] + 0.4 * (points[nearest[lower]] - points[lower])))
        modes = lower[values[lower] - between > 0.05 + 2 * np.sqrt(posterior.error_variances[lower])]
        if not len(modes):
            return points[:0]
        modes = modes[self._rng.integers(len(modes), size=count)]
        scales = self._rng.uniform(0.1, 0.4, count) * distances[modes] / SQRT_5 / math.sqrt(d)
        return self.project(points[modes] + self._rng.normal(size=(count, d)) * self._step_lengths * scales[:, None])

    def maximize(
        self, score: Callable[[Array], Array], points: Array, min_radius: float, round_count: int
    ) -> tuple[Array, Array]:
        """Refine the best of `points` by rounds of local sampling. Return the last points and scores, best first."""
        scores = score(points)
        for _ in range(round_count):
            best = (-scores).argsort()[:4]
            neighbors = self.sample_neighbors(points[best], min_radius, 2 * CONFIG.candidate_count)
            points, scores = np.concatenate([points[best], neighbors]), np.concatenate([scores[best], score(neighbors)])
        order = (-scores).argsort(kind="stable")
        return points[order], scores[order]

    def maximize_mean(self, feasibility: Feasibility) -> Maximum:
        """Climb the posterior mean from the best feasible observation, by Newton steps and by mutation."""
        posterior, kernel = self._posterior, self._posterior.kernel
        start = int((posterior.fitted_values - feasibility.fitted_penalties).argmax())
        point, baseline = posterior.data.points[start], posterior.fitted_values[start]

        def score(points: Array) -> Array:
            gains = posterior.predict_mean(points) - baseline
            return (
                feasibility.compute_gains(gains, feasibility.predict_risks(points)) if feasibility.has_region else gains
            )

        for _ in range(2):  # The next fit continues from the observation that this maximum becomes.
            gradient, curvature = kernel.compute_derivatives(posterior.inputs, posterior.weights, point)
            basis = kernel.get_basis(
                self.is_continuous & ~((point <= 0) & (gradient < 0) | (point >= 1) & (gradient > 0))
            )
            if self._space.region is not None:
                basis, curvature = self._restrict_to_boundary(self._space.region, point, gradient, basis, curvature)
            eigenvalues, eigenvectors = np.linalg.eigh(basis @ curvature @ basis.T)
            slopes = basis @ gradient @ eigenvectors
            step = eigenvectors @ (slopes / (np.abs(eigenvalues) + np.abs(slopes) + 1e-12))  # Uphill, and at most 1.
            points = self.project(point + _LINE_SEARCH_STEPS * (step @ basis))
            if self._space.region is not None:  # Leaving a bound may take a joint move of several axes.
                uphill = gradient * self.is_continuous * np.square(self._step_lengths)
                uphill *= 0.2 / (np.abs(uphill).max() + 1e-300)
                points = np.concatenate([points, self.project(point + _LINE_SEARCH_STEPS[1:] ** 2 * uphill)])
            if not self.is_continuous.all():
                points = np.concatenate(
                    [points, self.sample_mutations(point, ~self.is_continuous, 2 * CONFIG.candidate_count)]
                )
            point = self.maximize(score, points, 0.003, CONFIG.refinement_rounds * feasibility.has_region)[0][0]
            if self.is_continuous.all() and step @ step < 0.05**2:
                break
        return Maximum(point, curvature)

    def _restrict_to_boundary(
        self, region: Region, point: Array, gradient: Array, basis: Array, curvature: Array
    ) -> tuple[Array, Array]:
        """Return the part of `basis` that is tangent to the constraints that block `gradient` at `point`, and
        `curvature` with a steep term across each equality."""
        normals, is_equality = region.compute_normals(point, _BOUNDARY_DISTANCE)
        if not len(normals) or not len(basis):
            return basis, curvature
        multipliers = np.linalg.lstsq(basis @ normals.T, basis @ gradient, rcond=1e-9)[0]
        if (is_blocking := is_equality | (multipliers > 0)).any():
            _, singular_values, rotation = np.linalg.svd(normals[is_blocking] @ basis.T)
            basis = rotation[(singular_values > 1e-9).sum() :] @ basis
        across = normals[is_equality] * self.is_continuous
        return basis, curvature + _EQUALITY_CURVATURE * np.abs(curvature).max() * across.T @ across
