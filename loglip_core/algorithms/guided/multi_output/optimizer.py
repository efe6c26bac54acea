"""Maximizes the acquisition function, by random candidates and by gradient steps along the constraints."""

import numpy as np

from loglip_core.algorithms.guided.candidates import CandidateGenerator
from loglip_core.algorithms.guided.multi_output.acquisition import Evaluation, HypervolumeAcquisition
from loglip_core.algorithms.guided.multi_output.config import CONFIG
from loglip_core.algorithms.guided.multi_output.model import OutcomeModel
from loglip_core.algorithms.guided.multi_output.recommender import Recommendation
from loglip_core.gp.arrays import Array, clip, compute_squared_norms
from loglip_core.space import Point

_PROJECTION_STEP_COUNT = 5
_LINE_SEARCH_STEPS = np.array([1, 0.3, 0.1, 0.03, 0.01, 0.001])[:, None, None]
_ELITE_COUNT = 4  # Candidates around which a round samples.
_MAX_STEP, _STEP_RANGE = 3.0, 1e3  # The length of a gradient step before its projection is log-uniform.


class BatchSelector:
    """Selects the points of one batch in turn. Each counts as pending for the later ones."""

    def __init__(
        self, model: OutcomeModel, recommendation: Recommendation, rng: np.random.Generator, progress: float
    ) -> None:
        self._model, self._rng = model, rng
        self._acquisition = HypervolumeAcquisition(model, recommendation, rng, progress)
        self._generator = CandidateGenerator(model.store.space, model.fits[0].posterior, rng)
        points = np.array([model.rows[index].point for index in recommendation.indices or [0]])
        self._centers = self._generator.project(points)
        self._previous = points[:0]  # Good candidates of the previous selection, which save rounds of the next.

    def select(self, trial_count: int, lookahead_count: float) -> Point | None:
        """Return a point for `trial_count` trials, or None if every candidate would repeat a known result."""
        generator, count = self._generator, CONFIG.candidate_count
        center = self._centers[self._rng.integers(len(self._centers))]
        candidates = [
            self._previous,
            self._centers[self._rng.permutation(len(self._centers))[:count]],
            generator.sample_mutations(center, np.ones(len(center), bool), count),
            generator.sample_neighbors(self._centers, 0.01, 2 * count),
            generator.sample_uniform(count),
        ]
        points = np.concatenate(candidates)
        evaluation = self._acquisition.evaluate(points, lookahead_count)
        for _ in range(CONFIG.refinement_rounds[len(self._previous) > 0]):
            best = (-evaluation.scores).argsort()[:_ELITE_COUNT]
            ascents = self._sample_ascents(
                points[best[0]], evaluation.slacks[:, best[:1]], evaluation.slack_stds[:, best[:1]]
            )
            refined = np.concatenate([generator.sample_neighbors(points[best], 0.003, count), ascents])
            pairs = zip(evaluation, self._acquisition.evaluate(refined, lookahead_count), strict=True)
            points, evaluation = np.concatenate([points, refined]), Evaluation(*map(np.hstack, pairs))
        points, may_repeat = points[(-evaluation.scores).argsort(kind="stable")], self._model.is_noisy.any()
        self._previous = points[: 3 * count : 3]
        for candidate in points:
            point = tuple(candidate.tolist())
            if may_repeat or not self._model.store.is_visited(point):
                self._acquisition.add_pending(point, trial_count)
                return point
        return None

    def _sample_ascents(self, center: Array, slacks: Array, slack_stds: Array) -> Array:
        """Step up random mixtures of the objectives, and project onto the constraints, linearized at `center`.

        Random steps seldom stay in the wedge between several active constraints.
        """
        model, rng, count = self._model, self._rng, CONFIG.candidate_count * self._generator.is_continuous.any()
        if not count:
            return center[None]
        basis, objective_count = np.diag(self._generator.is_continuous.astype(float)), model.outcomes.objective_count
        posteriors = [fit.posterior for fit in model.fits]
        gradients = np.array(
            [each.weights @ each.kernel.compute_gradient_covariance(each.inputs, center, basis) for each in posteriors]
        )
        norms = np.sqrt(compute_squared_norms(gradients))[:, None] + 1e-12
        mixtures = rng.exponential(size=(count, objective_count)) ** 2
        directions = mixtures / mixtures.sum(1)[:, None] @ (gradients / norms)[:objective_count]
        directions += rng.normal(size=directions.shape) @ basis * (0.3 * rng.random((count, 1)) ** 2)
        targets = center + directions * _MAX_STEP / _STEP_RANGE ** rng.random((count, 1))
        if outputs := model.constrained_outputs:
            normals = model.signs * gradients[outputs] / norms[outputs]
            distances = (slacks - slack_stds * rng.uniform(-0.5, 2, count)) / norms[outputs]
            targets = project_onto_halfspaces(targets, normals, normals @ center - clip(distances, -1, 10).T)
        return self._generator.project(targets)


def project_onto_halfspaces(points: Array, normals: Array, limits: Array) -> Array:
    """Return, approximately, the nearest x in the unit cube to each of `points` (n, d) with normals @ x >= limits.

    `normals` is (k, d) and `limits` (n, k). It takes damped semismooth Newton steps on the dual problem.
    """
    multipliers, identity, indices = np.zeros(limits.shape), np.eye(len(normals)), np.arange(len(points))
    for _ in range(_PROJECTION_STEP_COUNT):
        unclipped = points + multipliers @ normals
        shortfalls = limits - clip(unclipped, 0, 1) @ normals.T
        is_active = (shortfalls > 0) | (multipliers > 0)
        rows = normals * is_active[:, :, None]
        freedoms = np.where((unclipped > 0) & (unclipped < 1), 1.0, 0.01)
        hessians = (rows * freedoms[:, None]) @ rows.transpose(0, 2, 1) + 1e-4 * identity
        steps = np.linalg.solve(hessians, (shortfalls * is_active)[:, :, None])[:, :, 0]
        options = np.maximum(multipliers + _LINE_SEARCH_STEPS * steps, 0)
        projections = clip(points + options @ normals, 0, 1)
        duals = ((projections - points) ** 2).sum(2) / 2 + (options * (limits - projections @ normals.T)).sum(2)
        multipliers = options[duals.argmax(0), indices]
    return clip(points + multipliers @ normals, 0, 1)
