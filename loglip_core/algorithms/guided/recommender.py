"""Chooses the recommendation and estimates its expected reward.

The *incumbent* is always a point that was run. Without noise it is the best feasible observation. Under noise the
maximum of the posterior mean becomes the *challenger*, and replaces the incumbent once its own results agree with the
model. Results from before a point was selected are biased upwards, so they are kept apart from later ones.
"""

import dataclasses
import math
from dataclasses import dataclass, field

import numpy as np

from loglip_core import checks, limits
from loglip_core.algorithms.base import Arm
from loglip_core.algorithms.guided import interval
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.feasibility import Feasibility
from loglip_core.algorithms.guided.nuisance.noise import NoiseEstimator
from loglip_core.algorithms.guided.observations import Observation, ObservationStore
from loglip_core.algorithms.guided.quantization import round_to_float32
from loglip_core.algorithms.guided.surrogate import Fit, Surrogate
from loglip_core.gp.arrays import Array
from loglip_core.running_statistics import RunningStatistics
from loglip_core.space import Point
from loglip_core.v1 import guided_pb2

_ROUNDING_ERROR = 1e-7  # Of a standardized value.


@dataclass(slots=True)
class RecommendedPoint:
    """A point's rewards as they were told, without outliers: those before it was selected, and those after."""

    point: Point
    selection: RunningStatistics = field(default_factory=RunningStatistics)
    validation: RunningStatistics = field(default_factory=RunningStatistics)
    failure_count: int = 0


class Recommender:
    def __init__(self, store: ObservationStore, noise: NoiseEstimator, surrogate: Surrogate) -> None:
        self._store, self._noise, self._surrogate = store, noise, surrogate
        self.incumbent: RecommendedPoint | None = None
        self.challenger: RecommendedPoint | None = None
        self._is_model_based = self.has_stochastic_region = False
        self._low_outlier_rate = 0.0

    def get_points(self) -> list[Point]:
        """Return the incumbent's point, then the challenger's. Replicates go to the last."""
        return [each.point for each in (self.incumbent, self.challenger) if each is not None]

    def record_reward(self, row: Observation, reward: float, adjusted_reward: float, validation_count: int) -> bool:
        """Take a reward that the mean of `row` includes. Return False if it refutes the challenger.

        The challenger takes over at `validation_count` rewards, so that the interval does not keep reopening.
        """
        incumbent, challenger = self.incumbent, self.challenger
        if incumbent is not None and row.point == incumbent.point:
            incumbent.validation.add(reward)
        elif incumbent is not None and challenger is not None and row.point == challenger.point:
            current = self._store[incumbent.point]
            tolerance = CONFIG.rejection_z * self._surrogate.noise_std * math.sqrt(1 + 1 / max(current.count, 1))
            if current.count and not challenger.validation.count and adjusted_reward < current.mean - tolerance:
                self.challenger = None
                return False
            challenger.validation.add(reward)
            if challenger.validation.count >= validation_count:
                self.incumbent, self.challenger = challenger, None
        self.compare(row)
        return True

    def record_event(self, row: Observation, is_failure: bool) -> bool:
        """Take a failure or a low outlier. Return False if it refutes the challenger."""
        for each in self.incumbent, self.challenger:
            if each is not None and each.point == row.point:
                each.failure_count += is_failure
                if each is self.challenger and not each.validation.count:
                    self.challenger = None
                    return False
        return True

    def compare(self, row: Observation) -> None:
        """Replace the incumbent between fits, if the confidence bounds separate or no fit has chosen it."""
        current = None if self.incumbent is None else self._store[self.incumbent.point]
        if current is None or not current.count or (self._noise.is_noisy and not self._is_model_based):
            self.select_by_results()
        elif row.mean > current.mean and row.point not in self.get_points() and _is_eligible(row):
            is_clear = self._compute_bounds([row], -1)[0] > self._compute_bounds([current], 1)[0]
            if is_clear and not self.has_stochastic_region:
                self._select(row)

    def select_by_results(self) -> None:
        """Select the observation with the highest lower confidence bound."""
        rows = [
            row
            for row in self._store.values()
            if _is_eligible(row) or (row.count and row.point in self.get_points()[:1])
        ]
        if rows := rows or [row for row in self._store.values() if row.count and row.is_valid and not row.is_estimate]:
            self._select(rows[int(np.argmax(self._compute_bounds(rows, -1)))])

    def select_by_model(self, fit: Fit, feasibility: Feasibility) -> None:
        """Select the observation whose posterior mean, less its deviation and the cost of its risk, is highest."""
        means, variances = fit.posterior.predict(fit.posterior.data.points)
        values = np.where(list(map(_is_eligible, fit.rows)), means - np.sqrt(variances), -np.inf)
        if values.max() > -np.inf:
            self._select(fit.rows[int((values - feasibility.fitted_penalties).argmax())])
            self._is_model_based = True

    def reset(self) -> None:
        """Select again, after results of the incumbent were removed from its mean."""
        previous, self.incumbent, self.challenger = self.incumbent, None, None
        self.select_by_results()
        self.incumbent = self.incumbent or previous

    def _compute_bounds(self, rows: list[Observation], sign: int) -> list[float]:
        if not self._noise.is_noisy:
            return [row.mean for row in rows]
        overall_mean = self._store.compute_overall_mean()
        prior_count = self._noise.compute_prior_count(overall_mean)
        radius = sign * CONFIG.rejection_z * max(self._noise.std, self._surrogate.noise_std)
        return [
            overall_mean
            + ((row.mean - overall_mean) * row.count + radius * (row.count + prior_count) ** 0.5)
            / (row.count + prior_count)
            for row in rows
        ]

    def _select(self, row: Observation) -> None:
        if self.challenger is not None and (self.challenger.validation.count or self.challenger.point == row.point):
            self.challenger = None
        if self.incumbent is None or self.incumbent.point != row.point:
            count = row.count if self._noise.is_noisy else 1
            selection = RunningStatistics(count, row.mean, self._noise.variance * (count - 1))
            self.incumbent = RecommendedPoint(row.point, selection, failure_count=row.failure_count)

    def update(self, fit: Fit, feasibility: Feasibility, maximum: Array | None, z: float) -> None:
        """Take a fit. `maximum` becomes the challenger if it leads the point now replicated by `z` standard errors."""
        indices, posterior = {row.point: index for index, row in enumerate(fit.rows)}, fit.posterior
        penalties = feasibility.fitted_penalties
        if feasibility.low_event_count == 1:  # A single event cannot locate a region, and counts against its point.
            losses = np.array([row.mean - row.include_outliers(row.mean) for row in fit.rows]) / fit.transform.unit
            penalties = penalties + np.clip(losses, 0, CONFIG.infeasible_cost)
        index = indices.get(self.get_points()[0])
        if not fit.is_noisy or index is None or feasibility.fitted_risks[index] > 0.5:
            values = (posterior.fitted_values if fit.is_noisy else posterior.data.values) - penalties
            values[[not _is_eligible(row) and other != index for other, row in enumerate(fit.rows)]] = -np.inf
            if values.max() > (-np.inf if index is None else values[index]):
                self._select(fit.rows[index := int(values.argmax())])
        self.has_stochastic_region = feasibility.is_stochastic
        risk = 0.0 if index is None else float(feasibility.fitted_risks[index])
        self._low_outlier_rate = round_to_float32(feasibility.estimate_low_event_rate(risk))
        if maximum is not None:
            self._is_model_based = True
            self._consider_maximum(fit, feasibility, maximum, dict(zip(indices, penalties.tolist(), strict=True)), z)

    def _consider_maximum(
        self, fit: Fit, feasibility: Feasibility, maximum: Array, penalties: dict[Point, float], z: float
    ) -> None:
        point, current = tuple(maximum.tolist()), self.get_points()[-1]
        (mean, current_mean), covariance = fit.posterior.predict_joint(np.array([point, current]))
        self._surrogate.set_maximum(fit, mean, math.sqrt(max(covariance[0, 0], 0)))
        if point == current or not (fit.is_noisy or feasibility.is_stochastic):
            return
        if point not in penalties and feasibility.is_stochastic:
            penalties[point] = feasibility.compute_penalties(feasibility.predict_risks(maximum[None]))[0]
        gain = mean - penalties.get(point, 0) - current_mean + penalties.get(current, 0)
        error = math.sqrt(max(covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1], 0))
        if gain > z * error + (_ROUNDING_ERROR if fit.is_noisy else CONFIG.merge_resolution):
            self._challenge(point, is_challenger_feasible=penalties.get(current, math.inf) < 0.5)

    def _challenge(self, point: Point, is_challenger_feasible: bool) -> None:
        if (
            self.challenger is not None
            and self.challenger.validation.count
            and is_challenger_feasible
            and point not in self.get_points()
        ):
            self.incumbent = self.challenger
        self.challenger = None
        if point != self.get_points()[0]:
            row = self._store.get_or_create(point)
            self.challenger = RecommendedPoint(point, failure_count=0 if row.is_merged else row.failure_count)

    def estimate(self) -> Arm | None:
        if (incumbent := self.incumbent) is None:
            return None
        row, selection, validation = self._store[incumbent.point], incumbent.selection, incumbent.validation
        if not self._is_model_based:  # Each result could have replaced the incumbent, so all are subject to selection.
            selection, validation = dataclasses.replace(selection), RunningStatistics()
            selection.merge(incumbent.validation)
        mean, low, high, count = interval.estimate_reward(
            self._store, self._noise, row, selection, validation, self._low_outlier_rate
        )
        return Arm(incumbent.point, mean, low, high, count, incumbent.failure_count)

    def encode(self) -> guided_pb2.RecommenderState:
        return guided_pb2.RecommenderState(
            incumbent=self._encode_point(self.incumbent),
            challenger=self._encode_point(self.challenger),
            is_model_based=self._is_model_based,
            has_stochastic_region=self.has_stochastic_region,
            low_outlier_rate=self._low_outlier_rate,
        )

    def _encode_point(self, each: RecommendedPoint | None) -> guided_pb2.RecommendedPoint | None:
        if each is None:
            return None
        return guided_pb2.RecommendedPoint(
            index=list(self._store).index(each.point),
            selection=each.selection.encode(),
            validation=each.validation.encode(),
            failure_count=each.failure_count,
        )

    def load(self, state: guided_pb2.RecommenderState) -> None:
        self._is_model_based, self.has_stochastic_region = state.is_model_based, state.has_stochastic_region
        self._low_outlier_rate = checks.validate_float("low_outlier_rate", state.low_outlier_rate, 0, 1)
        if state.HasField("incumbent"):
            self.incumbent = incumbent = self._decode(state.incumbent)
            checks.require(incumbent.selection.count or incumbent.validation.count, "the incumbent has no result")
            self.challenger = self._decode(state.challenger) if state.HasField("challenger") else None

    def _decode(self, state: guided_pb2.RecommendedPoint) -> RecommendedPoint:
        point = list(self._store)[
            checks.validate_int("the index of a recommended point", state.index, 0, len(self._store) - 1)
        ]
        failure_count = checks.validate_int("failure_count", state.failure_count, 0, 2 * limits.BUDGET)
        return RecommendedPoint(
            point, RunningStatistics.decode(state.selection), RunningStatistics.decode(state.validation), failure_count
        )


def _is_eligible(row: Observation) -> bool:
    return row.is_eligible and row.count >= row.failure_count
