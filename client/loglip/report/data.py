"""Reads what the report needs from a study: its recommendation, its trial log and its model."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from loglip.report.observations import Observations
from loglip.report.trial_log import TrialLog
from loglip.study import Study
from loglip_core import snapshot
from loglip_core.engine import StudyEngine
from loglip_core.errors import Infeasible
from loglip_core.outcomes import Outcomes
from loglip_core.serialization.checkpoint import restore_engine
from loglip_core.snapshot import ModelSnapshot, NoiseSample, ObservationSummary
from loglip_core.space import Array, Mask, Params
from loglip_core.space.parameter import is_foreign
from loglip_core.trial import Estimate, Record

FULL_WIDTH = 880  # Of a chart, in pixels.

_EXTRA_OBSERVATIONS = 4  # A model needs this many more observations than there are parameters.
_SAMPLE_SIZE_RANGE = 10, 40  # Bounds on the number of observations that represent the whole space.
# Outlier rules, as (fraction, multiple). Let `distance` run from the best reward to the reward that the best `fraction`
# of the space exceeds. If a reward is over `multiple * distance` from the best, those over half of that are outliers.
# The first rule detects a penalty value that covers most of the space.
_OUTLIER_RULES = (0.1, 1000), (0.5, 6)


class RewardRange(NamedTuple):
    low: float
    high: float


class Bound(NamedTuple):
    """One side of an outcome constraint, in the output's own sign."""

    output_index: int
    is_lower: bool
    value: float


class ReportData:
    """One consistent view of a study that may still be running.

    The *reward* is one objective: the first, or another in a view from `list_objective_views`. `best` is the
    configuration that the report describes: the recommendation, the closest to feasible if none `is_feasible`, or with
    several objectives the most balanced one of `front`. `best_label` says which.

    Args:
        records: The trial log, or a sample of it.
        log_indices: For a sample, the ascending index of each record in the log. The last record must be included.
        chart_width: Of a chart that fills the page, in pixels.
        build_link: Returns the URL that a plotted configuration opens.
    """

    def __init__(
        self,
        checkpoint: bytes,
        records: Iterable[Record] = (),
        log_indices: Iterable[int] | None = None,
        chart_width: int = FULL_WIDTH,
        build_link: Callable[[Params], str] | None = None,
    ) -> None:
        self._engine = engine = restore_engine(StudyEngine, checkpoint)
        self.chart_width, self._build_link = chart_width, build_link
        self.spec, self.space = engine.spec, engine.spec.space
        self.status, self.front = engine.get_status(), engine.get_pareto_front()
        self.has_several_objectives = self.spec.outcomes.objective_count > 1
        self.best = _select_balanced(self.front, self.spec.outcomes) if self.front else _find_closest(engine)
        self.is_feasible = self.best is None or bool(self.front)
        self.best_label = (
            "Closest" if not self.is_feasible else "Balanced" if self.has_several_objectives else "Recommended"
        )
        self.window = int(getattr(self.spec.algorithm, "window", None) or 0)  # 0 if the study has none
        tracked = self.best.params if self.best else None, self.spec.start
        self.log = TrialLog(self.spec, records, engine.history.previous_values, tracked)
        self.failures, (self.best_metrics, self.start_metrics) = self.log.failures, self.log.metrics
        self.log_indices = np.arange(len(self.log)) if log_indices is None else np.fromiter(log_indices, int)
        self.log_length = int(self.log_indices.max(initial=-1)) + 1
        self._select_objective(0)
        self._initial_attributes = vars(self).copy()  # Without any cached property.

    def _select_objective(self, index: int) -> None:
        outcomes = self.spec.outcomes
        self.objective_index, self.reward_name, self.sign = index, outcomes.names[index], outcomes.signs[index]
        self.rewards = self.log.outputs[:, index]  # NaN unless the trial completed
        self._snapshot = snapshot.get_snapshot(self._engine, index)
        stored = self._snapshot.list_observations() if self._snapshot else []
        self.stored_observations = [each for each in stored if not is_foreign(min(each.point))]

    def list_objective_views(self) -> list[Self]:
        """Return a view for each objective, in which it is the reward. The first is this one."""
        views = [self]
        for index in range(1, self.spec.outcomes.objective_count):
            views.append(view := object.__new__(type(self)))
            vars(view).update(self._initial_attributes)
            view._select_objective(index)
            view.best = self.best and _select_output(self.best, view.reward_name)
        return views

    @classmethod
    def from_study(cls, study: Study) -> Self:
        return cls(study.checkpoint(), study.log() if study.spec.log else ())

    def build_links(self, configurations: Iterable[Params]) -> list[str]:
        """Return the URLs for `Scatter.links`. A self-contained page has none."""
        return list(map(self._build_link, configurations)) if self._build_link else []

    @cached_property
    def bounds(self) -> list[Bound]:
        """A relative bound is at the start's estimate, and is omitted while there is none."""
        outcomes, bounds = self.spec.outcomes, []
        start_metrics = self.best.start.metrics if self.best and self.best.start else {}
        for each in outcomes.constraints:
            name, sign = outcomes.names[each.output_index], outcomes.signs[each.output_index]
            if not each.start_factor or name in start_metrics:
                value = sign * each.offset + (each.start_factor and each.start_factor * start_metrics[name].mean)
                bounds.append(Bound(each.output_index, each.sign * sign > 0, value))
        return bounds

    def find_violations(self, outputs: Array) -> Mask:
        """Return whether each row of `outputs` (n, modeled outputs) is beyond a bound."""
        is_violating = np.zeros(len(outputs), bool)
        for index, is_lower, value in self.bounds:
            is_violating |= outputs[:, index] < value if is_lower else outputs[:, index] > value
        return is_violating

    def predict_violations(self, points: Array) -> Mask:
        """Return whether the predicted means at `points` (n, d) break an outcome constraint."""
        if not self.bounds:
            return np.zeros(len(points), bool)
        return self.find_violations(snapshot.predict_outputs(self._engine, points))

    @cached_property
    def evaluated_outputs(self) -> tuple[Array, Array]:
        """For a study with several outputs: points (n, d), and the outputs (n, modeled outputs) that they gave."""
        if not self.uses_log:
            return snapshot.list_stored_outputs(self._engine)
        is_completed = np.isfinite(self.log.outputs[:, 0])
        return self.log.points[self.log.point_indices[is_completed]], self.log.outputs[is_completed]

    def hide_coordinates(self, points: Array) -> Array:
        """Return `points` (n, d) with NaN on each axis that is inactive, or on which they lie outside the range."""
        return np.where(self.space.get_active_mask(points) & (points >= 0) & (points <= 1), points, np.nan)

    @cached_property
    def _is_modeled(self) -> Mask:
        """Which records to model. With a `window` the optimum moves, so older results are stale."""
        is_recent = self.log_indices >= (self.log_length - self.window if self.window else 0)
        return np.asarray(is_recent & ~is_foreign(self.log.points.min(1, initial=0)[self.log.point_indices]))

    @cached_property
    def _recent_results(self) -> tuple[NDArray[np.int64], Array]:
        return self.log.point_indices[self._is_modeled], self.rewards[self._is_modeled]

    @property
    def _failed_point_indices(self) -> NDArray[np.int64]:
        return self.log.point_indices[self._is_modeled & self.log.is_failed]

    @cached_property
    def uses_log(self) -> bool:
        """False if the log has under half as many rewards as the stored observations, as it may after a restore."""
        return bool(self._logged_reward_count >= max(self._stored_reward_count / 2, 1))

    @property
    def _logged_reward_count(self) -> float:
        """The number of rewards to model in the whole log. For a sample, it is extrapolated."""
        rewards = self._recent_results[1]
        record_count = min(self.log_length, self.window or self.log_length)
        return int(np.isfinite(rewards).sum()) * record_count / max(len(rewards), 1)

    @cached_property
    def uncompressed_observations(self) -> Observations:
        if not self.uses_log:
            stored = [observation for observation in self.stored_observations if observation.reward_count]
            means = np.array([observation.mean for observation in stored])
            counts = np.array([observation.reward_count for observation in stored], float)
            return Observations(self._encode_points(stored), means, counts, np.zeros(len(stored)))
        point_indices, rewards = self._recent_results
        point_indices, rewards = point_indices[np.isfinite(rewards)], rewards[np.isfinite(rewards)]
        indices, first_indices, labels, sizes = np.unique(
            point_indices, return_index=True, return_inverse=True, return_counts=True
        )
        # Deviations from one of the point's own rewards are exactly 0 without noise; those from its mean may not be.
        shifted = rewards - rewards[first_indices][labels]
        offsets = np.bincount(labels, shifted) / sizes
        means = rewards[first_indices] + offsets
        squares = np.bincount(labels, (shifted - offsets[labels]) ** 2).astype(float)
        return Observations(self.log.points[indices], means, sizes.astype(float), squares)

    @cached_property
    def observations(self) -> Observations:
        return self.uncompressed_observations.compress(self.space)

    @cached_property
    def failed_points(self) -> Array:
        if not self.failures.count:
            return self._encode_points([stored for stored in self.stored_observations if stored.failure_count])
        return self.log.points[np.unique(self._failed_point_indices)]

    def _encode_points(self, observations: list[ObservationSummary]) -> Array:
        return np.reshape([observation.point for observation in observations], (-1, self.space.dimension))

    @cached_property
    def _min_observation_count(self) -> float:
        space_size = math.prod(float(axis.size or math.inf) for axis in self.space.axes)
        if self.space.has_conditions and math.isfinite(space_size) and self.space.listed_points is not None:
            space_size = len(self.space.listed_points)
        return max(min(self.space.dimension + _EXTRA_OBSERVATIONS, space_size), 2)

    @property
    def uses_own_model(self) -> bool:
        """False if the algorithm has no model, or if the log gives a better one.

        It does at the start of a window, before any replicate has measured the noise, and once compression has dropped
        results, which biases the algorithm's model far from the optimum. Only its own model has pruned trials.
        """
        if self._snapshot is None or self._snapshot.reward_point_count < self._min_observation_count:
            return False
        has_all_rewards = self._stored_reward_count >= self._logged_reward_count
        return bool(self._snapshot.has_replicates and (has_all_rewards or self.status.pruned)) or not self.uses_log

    @property
    def _stored_reward_count(self) -> int:
        return sum(observation.reward_count for observation in self.stored_observations)

    @property
    def model(self) -> ModelSnapshot | None:
        """The study's own model, or else one that is fitted to the log. None if there are too few observations."""
        return self._snapshot if self.uses_own_model else self._log_model

    @property
    def has_signal(self) -> bool:
        """Whether the rewards are more than noise. The log is preferred, since compression selects what is stored."""
        model = self._log_model or self.model
        return model is not None and model.has_signal

    @cached_property
    def _log_model(self) -> ModelSnapshot | None:
        if not self.uses_log or len(observations := self.observations) < self._min_observation_count:
            return None
        rows = zip(observations.points.tolist(), observations.means.tolist(), observations.counts.tolist(), strict=True)
        summaries = [ObservationSummary(tuple(point), mean, round(count), 0) for point, mean, count in rows]
        indices, counts = np.unique(self._failed_point_indices, return_counts=True)
        zeros = np.zeros(len(indices))
        failures = Observations(self.log.points[indices], zeros, counts.astype(float), zeros).compress(self.space)
        failure_rows = zip(failures.points.tolist(), failures.counts.tolist(), strict=True)
        summaries += [ObservationSummary(tuple(point), None, 0, round(count)) for point, count in failure_rows]
        return snapshot.fit_snapshot(self.space, self.sign, summaries, self._estimate_noise())

    def _estimate_noise(self) -> NoiseSample:
        """Pool the variance within the observations that are not outliers. A cluster's width counts as noise."""
        observations = self.observations
        is_inlier = observations.means == np.clip(observations.means, *self.observation_range)
        freedom = float((observations.counts[is_inlier] - 1).sum())
        return NoiseSample(float(observations.squared_deviations[is_inlier].sum()) / max(freedom, 1), freedom)

    @property
    def elimination_margin(self) -> float:
        """How much worse than the recommendation a cell's reward must be for the algorithm to eliminate it."""
        assert self.best
        return self.sign * (self.best.mean - snapshot.compute_elimination_threshold(self._engine))

    @cached_property
    def observation_range(self) -> RewardRange:
        return self.compute_inlier_range(self.observations.means)

    def compute_inlier_range(self, rewards: Array) -> RewardRange:
        """Return the range of `rewards` and the recommendation's mean, without outliers. See `_OUTLIER_RULES`.

        Quantiles of `rewards` cannot define outliers: in a converged study they exclude every exploratory trial.
        """
        assert self.best
        signed_rewards = self.sign * rewards
        best_reward = max(self.sign * self.best.mean, np.quantile(signed_rewards, 0.98, method="lower"))
        for fraction, multiple in _OUTLIER_RULES:
            distance = best_reward - self._compute_space_quantile(fraction)
            deviations = np.abs(signed_rewards - best_reward)
            if distance > 0 and deviations.max(initial=0) > multiple * distance:
                signed_rewards = signed_rewards[deviations <= multiple * distance / 2]
        inliers = np.append(self.sign * signed_rewards, self.best.mean)
        return RewardRange(float(inliers.min()), float(inliers.max()))

    def _compute_space_quantile(self, fraction: float) -> float:
        """Return the signed reward that the best `fraction` of the space reaches, or -inf without observations."""
        if not self.observations:
            return -math.inf
        sample_size = int(np.clip(len(self.observations) // 5, *_SAMPLE_SIZE_RANGE))
        means, weights = self.observations.sample_space(self.space, sample_size)
        best_first = np.argsort(-self.sign * means)
        rank = np.searchsorted(weights[best_first].cumsum(), fraction * weights.sum())
        return float(self.sign * means[best_first[rank]])


def _find_closest(engine: StudyEngine) -> Estimate | None:
    """Return the configuration that is closest to feasible, or None if there is no result."""
    if engine.spec.outcomes.objective_count > 1:
        arm = engine.policy.algorithm.best()
        return None if arm is None else engine.build_estimate(arm)
    try:
        return engine.get_recommendation()
    except Infeasible as error:
        return error.closest


def _select_balanced(front: Sequence[Estimate], outcomes: Outcomes) -> Estimate:
    """Return the configuration that is nearest to the best value of each objective, in units of the front's ranges."""
    means = np.array([[each.mean for each in estimate.metrics.values()] for estimate in front]) * outcomes.signs
    losses = (means.max(0) - means)[:, : outcomes.objective_count]
    return front[int(np.square(losses / np.maximum(losses.max(0), 1e-300)).sum(1).argmin())]


def _select_output(estimate: Estimate, name: str) -> Estimate:
    start = estimate.start if estimate.start and name in estimate.start.metrics else None
    return replace(estimate, **estimate.metrics[name]._asdict(), start=start and _select_output(start, name))
