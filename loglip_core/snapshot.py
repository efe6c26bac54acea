"""The read model of a study: predictions and stored observations, for `predict` and the report.

There is one model, the surrogate of `guided`. `get_snapshot` returns a study's own, and `fit_snapshot` fits it to the
results of a study that has none. A snapshot is of one output, here called the reward. Rewards are in the user's
units and sign. Nothing here changes the study.
"""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loglip_core import estimates
from loglip_core.algorithms.base import Algorithm, Arm
from loglip_core.algorithms.guided.algorithm import GuidedSearch, ObservationSummary
from loglip_core.algorithms.guided.feasibility import Feasibility
from loglip_core.algorithms.guided.multi_output.search import MultiOutputSearch
from loglip_core.algorithms.guided.surrogate import Fit
from loglip_core.algorithms.logli import LogLiSearch
from loglip_core.algorithms.window import Windowed
from loglip_core.engine import StudyEngine
from loglip_core.gp.arrays import Mask, compute_inverse_cholesky
from loglip_core.gp.fit import NoiseSample
from loglip_core.gp.normal import Z_95
from loglip_core.space import Array, Point, Space
from loglip_core.trial import Estimate

__all__ = [
    "ModelSnapshot",
    "NoiseSample",
    "ObservationSummary",
    "Prediction",
    "compute_elimination_threshold",
    "fit_snapshot",
    "get_snapshot",
    "list_stored_outputs",
    "predict_outputs",
    "predict_reward",
]

_CHUNK_SIZE = 1500  # Points in one prediction. Memory is proportional to this times the number of observations.
_FIT_STEP_COUNT = 10  # Newton steps on the hyperparameters, for one estimate of the noise.
_NOISE_PASS_COUNT = 3  # Fits without replicates, each of which refines that estimate.
_MIN_RISK = 0.8  # The probability from which a point counts as infeasible. On the boundary it is about 0.5.
_MIN_LOG_BAYES_FACTOR = math.log(20)  # For a signal against pure noise: the conventional "strong evidence".
_TAIL_PROBABILITY = 0.025  # On each side of a 95% interval.
_TRACE_NOISE, _TRACE_DEGREES_OF_FREEDOM = 1e-4, 30  # A deviation in spreads of the rewards, and its weight.
_UNKNOWN_NOISE = NoiseSample(0.0, 0)


class Prediction(NamedTuple):
    """The expected reward at n points, with its 95% interval. Each array has shape (n,)."""

    mean: Array
    low: Array
    high: Array


class ModelSnapshot:
    """A view of the model of `search`, whose rewards are the user's times `sign`. It is valid until `search` changes.

    Predictions take unit points (n, d), and require `reward_point_count > 0`.
    """

    def __init__(self, search: GuidedSearch, sign: float) -> None:
        self._search, self._sign = search, sign

    @property
    def reward_point_count(self) -> int:
        """The number of stored points that have a mean reward."""
        return sum(row.count > 0 for row in self._search.components.store.values())

    def list_observations(self) -> list[ObservationSummary]:
        return [
            each if each.mean is None else each._replace(mean=self._sign * each.mean + 0.0)
            for each in self._search.list_observations()
        ]

    @property
    def has_replicates(self) -> bool:
        """Whether the noise has been measured. Until then `search` assumes that there is none."""
        return self._search.components.noise.replicate_count > 0

    @cached_property
    def has_signal(self) -> bool:
        """Whether the model explains the observations much better than a constant plus noise does.

        The surrogate's prior assumes that the reward varies, so its intervals alone find effects in pure noise.
        """
        posterior, noise = self._fit.posterior, self._fit.noise
        if noise is None:
            return True
        # The null model's covariance is the errors' times `factor`, which is fitted to the means and the replicates.
        errors = posterior.group_covariance + np.diag(posterior.error_variances + posterior.jitter)
        whitener, values = compute_inverse_cholesky(errors), posterior.data.values
        ones, whitened = whitener.sum(1), whitener @ values
        residuals = whitened - ones * (ones @ whitened) / (ones @ ones)
        replicate_squares = noise.degrees_of_freedom * noise.variance / posterior.noise_variance
        count = len(values) + noise.degrees_of_freedom
        factor = (residuals @ residuals + replicate_squares) / count
        null_likelihood = np.log(whitener.diagonal()).sum() - count * (math.log(factor or 1e-300) + 1) / 2
        return bool(
            posterior.compute_log_likelihood() - replicate_squares / 2 - null_likelihood > _MIN_LOG_BAYES_FACTOR
        )

    def predict(self, points: Array, cover_boundary: bool = False) -> Prediction:
        """Predict the reward of a trial that neither fails nor returns a rare low outlier.

        With `cover_boundary`, a point that may be on either side of a cliff gets an interval that covers both.
        """
        values = np.hstack([self._predict_signed(chunk) for chunk in _split_points(points)])
        if self._has_penalties:
            risks, penalties = self._predict_penalties(points)
            mean, low, high = np.where(risks > _MIN_RISK, penalties, values)
            is_uncertain = cover_boundary & (np.minimum(risks, 1 - risks) > _TAIL_PROBABILITY)
            low = np.where(is_uncertain, np.minimum(values[1], penalties[1]), low)
            values = np.array([mean, low, np.where(is_uncertain, np.maximum(values[2], penalties[2]), high)])
        values = self._sign * values + 0.0
        return Prediction(values[0], values[1:].min(0), values[1:].max(0))

    def _predict_signed(self, points: Array) -> Array:
        return np.array(self._model.predict(points))

    def find_infeasible(self, points: Array) -> Mask:
        """Return True in the regions where failures, penalties or low outliers occur."""
        return self._predict_risks(points) > _MIN_RISK

    def find_penalties(self, points: Array) -> Mask:
        """Return True where `predict` gives a penalty: a reward below a cliff, which the surrogate does not fit."""
        return self._predict_penalties(points)[0] > _MIN_RISK if self._has_penalties else np.zeros(len(points), bool)

    @property
    def _has_penalties(self) -> bool:
        return not self._feasibility.is_stochastic and any(row.count for row in self._feasibility.infeasible_rows)

    def _predict_risks(self, points: Array) -> Array:
        return np.concatenate([self._feasibility.predict_risks(chunk) for chunk in _split_points(points)])

    def _predict_penalties(self, points: Array) -> tuple[Array, Array]:
        """Return the probability (n,) of a penalty, and its signed mean and interval (3, n).

        The mean is that of the nearest penalty. Unless it is at the point itself, the interval spans all penalties.
        """
        components, rows = self._model.components, self._feasibility.infeasible_rows
        row_points, compute_radii = np.array([row.point for row in rows]), self._fit.posterior.kernel.compute_radii
        nearest = np.concatenate([compute_radii(chunk, row_points).argmin(1) for chunk in _split_points(points)])
        means, counts = np.array([(row.mean + components.drift.level, row.count) for row in rows]).T
        is_stored, half_widths = (
            (points == row_points[nearest]).all(1),
            Z_95 * self._fit.noise_std / np.sqrt(counts.clip(1)),
        )
        lows, highs = means - half_widths, means + half_widths
        low = np.where(is_stored, lows[nearest], lows[counts > 0].min())
        high = np.where(is_stored, highs[nearest], highs[counts > 0].max())
        risks = np.where(is_stored, 1.0, self._predict_risks(points)) * (counts[nearest] > 0)
        risks[[tuple(point) in self._fitted_points for point in points.tolist()]] = 0
        return risks, np.array([means[nearest], low, high])

    @cached_property
    def _model(self) -> GuidedSearch:
        """Without noise, `search` models the logarithm of the gap to its best result. That finds the optimum, but it
        underestimates distant gaps, so the observations are fitted anew as if they had a trace of noise."""
        store, observations = self._search.components.store, self._search.list_observations()
        if not self.has_replicates:
            return _fit_search(store.space, observations, _UNKNOWN_NOISE)
        if self._search.components.is_random or any(row.is_estimate for row in store.values()):
            return self._search
        spread = _compute_spread(np.array([each.mean for each in observations if each.mean is not None]))
        noise = NoiseSample((_TRACE_NOISE * spread) ** 2, _TRACE_DEGREES_OF_FREEDOM)
        return _fit_search(store.space, observations, noise) if noise.variance else self._search

    @cached_property
    def _fit(self) -> Fit:
        components = self._model.components
        return components.surrogate.build_fit(components.seed_groups)

    @cached_property
    def _fitted_points(self) -> set[Point]:
        return {row.point for row in self._fit.rows}

    @cached_property
    def _feasibility(self) -> Feasibility:
        return Feasibility(self._fit, self._model.components.store)


class _OutputSnapshot(ModelSnapshot):
    """A view of one output of a search that has several. A scalar model of its observations judges the signal, and
    finds the regions in which trials fail."""

    def __init__(self, search: MultiOutputSearch, output_index: int, sign: float) -> None:
        self._outputs, self._output_index, store = search, output_index, search.components.store
        observations = [
            ObservationSummary(row.point, row.means[output_index] if row.count else None, row.count, row.failure_count)
            for row in store.values()
            if row.has_result and not row.is_estimate
        ]
        super().__init__(_store_observations(store.space, observations), sign)

    @property
    def has_replicates(self) -> bool:
        return self._noise.degrees_of_freedom > 0

    @property
    def _noise(self) -> NoiseSample:
        noise = self._outputs.components.surrogates[self._output_index].noise
        return NoiseSample(noise.variance, noise.replicate_count)

    @cached_property
    def _model(self) -> GuidedSearch:
        return _fit_search(self._search.components.store.space, self._search.list_observations(), self._noise)

    @property
    def _has_penalties(self) -> bool:
        return False

    def _predict_signed(self, points: Array) -> Array:
        return self._outputs.predict_outputs(points)[:, self._output_index]


def _store_observations(space: Space, observations: Iterable[ObservationSummary]) -> GuidedSearch:
    search = GuidedSearch(space, None, 0, share_seeds=False)
    components = search.components
    for point, mean, reward_count, failure_count in observations:
        row = components.store.get_or_create(point)
        row.failure_count += failure_count
        if mean is not None:
            row.add([mean], reward_count)
            components.noise.add_value(mean)
    return search


def _fit_search(space: Space, observations: Iterable[ObservationSummary], noise: NoiseSample) -> GuidedSearch:
    """Return a search that stores all of `observations`, whose means are to be maximized, and has fitted them."""
    search = _store_observations(space, observations)
    components = search.components

    def fit_hyperparameters(sample: NoiseSample) -> float:
        """Return the fitted variance of one reward."""
        components.noise.variance, components.noise.replicate_count = sample.variance, int(sample.degrees_of_freedom)
        for _ in range(_FIT_STEP_COUNT):
            fit = components.surrogate.update(components.seed_groups)
        return fit.posterior.noise_variance * fit.transform.unit**2

    if noise.degrees_of_freedom:
        fit_hyperparameters(noise)
    else:
        # A fit that starts from little noise interpolates the noise, so the first estimate is the rewards' spread.
        variance = _compute_spread(np.array([row.mean for row in components.store.values() if row.count])) ** 2
        for _ in range(_NOISE_PASS_COUNT):
            variance = fit_hyperparameters(NoiseSample(variance, 1))
    return search


def _compute_spread(rewards: Array) -> float:
    return float(np.median(np.abs(rewards - np.median(rewards))) or rewards.std())


def _split_points(points: Array) -> list[Array]:
    return np.array_split(points, len(points) // _CHUNK_SIZE + 1)


def _get_search(engine: StudyEngine) -> Algorithm:
    """Return the engine's algorithm without its wrappers for a start and a window."""
    algorithm = engine.policy.algorithm
    return algorithm.current if isinstance(algorithm, Windowed) else algorithm


def get_snapshot(engine: StudyEngine, output_index: int = 0) -> ModelSnapshot | None:
    """Return a view of the engine's own model of one output, or None if its algorithm has no model."""
    search, sign = _get_search(engine), engine.spec.outcomes.signs[output_index]
    if isinstance(search, MultiOutputSearch):
        return _OutputSnapshot(search, output_index, sign)
    return ModelSnapshot(search, sign) if isinstance(search, GuidedSearch) else None


def fit_snapshot(
    space: Space, sign: float, observations: Iterable[ObservationSummary], noise: NoiseSample
) -> ModelSnapshot:
    """Fit a new model of a reward that is maximized times `sign`. The time is cubic in the number of `observations`.

    At least one of `observations` has a mean. `noise` is the pooled variance of their replicates; if there are none,
    the variation that the kernel cannot explain is taken to be noise.
    """
    signed = (each if each.mean is None else each._replace(mean=sign * each.mean) for each in observations)
    return ModelSnapshot(_fit_search(space, signed, noise), sign)


def list_stored_outputs(engine: StudyEngine) -> tuple[Array, Array]:
    """Return the points (n, d) that a search with several outputs stores, and their mean outputs (n, outputs)."""
    search, signs = _get_search(engine), engine.spec.outcomes.signs
    assert isinstance(search, MultiOutputSearch)
    rows = [row for row in search.components.store.values() if row.count and not row.is_estimate]
    points = np.reshape([row.point for row in rows], (-1, engine.spec.space.dimension))
    return points, np.reshape([row.means for row in rows], (-1, len(signs))) * signs


def predict_outputs(engine: StudyEngine, points: Array) -> Array:
    """Return the means (n, outputs) that a search with several outputs predicts at `points` (n, d)."""
    search = _get_search(engine)
    assert isinstance(search, MultiOutputSearch)
    means = np.hstack([search.predict_outputs(chunk)[0] for chunk in _split_points(points)])
    return np.asarray(means.T * engine.spec.outcomes.signs)


def compute_elimination_threshold(engine: StudyEngine) -> float:
    """Return the reward beyond which the algorithm now eliminates a cell. It is infinite if there is none."""
    search = _get_search(engine)
    threshold = search.compute_elimination_threshold() if isinstance(search, GuidedSearch | LogLiSearch) else -math.inf
    return engine.sign * threshold


def predict_reward(engine: StudyEngine, params: Mapping[str, object]) -> Estimate | None:
    """Return the estimate of each output and margin, with the counts that are stored for exactly `params`."""
    engine.spec.require_model("predict")
    space, search = engine.spec.space, _get_search(engine)
    assert isinstance(search, GuidedSearch | MultiOutputSearch)
    point, values = space.encode_params(params), space.normalize_params(params)
    # Decoding rounds a value to its digits, so the point that was issued with `values` may differ in its last bits.
    nearest = min(search.components.store, key=lambda stored: math.dist(stored, point), default=point)
    if space.is_valid_point(nearest) and space.decode_point(nearest) == values:
        point = nearest
    if isinstance(search, MultiOutputSearch):
        arm = search.estimate_point(point)
    else:
        arm = _estimate_arm(ModelSnapshot(search, 1.0), point)
    return None if arm is None else estimates.build_estimate(engine.spec, arm, values)


def _estimate_arm(snapshot: ModelSnapshot, point: Point) -> Arm | None:
    if not snapshot.reward_point_count:
        return None
    mean, low, high = (float(values[0]) for values in snapshot.predict(np.array([point]), cover_boundary=True))
    stored = [observation for observation in snapshot.list_observations() if observation.point == point]
    counts = sum(each.reward_count for each in stored), sum(each.failure_count for each in stored)
    return Arm(point, mean, low, high, *counts)
