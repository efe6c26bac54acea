"""Maps the model's recommendations to completed Optuna trials, so that each is a whole configuration that was run."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from optuna.trial import FrozenTrial

from loglip.optuna import results
from loglip.optuna.model import MATCH_TOLERANCE, Model
from loglip_core import estimates
from loglip_core.algorithms.base import Arm
from loglip_core.algorithms.guided.algorithm import GuidedSearch
from loglip_core.running_statistics import RunningStatistics
from loglip_core.space import Params
from loglip_core.trial import Estimate


class _Configuration(NamedTuple):
    trial: FrozenTrial  # The first trial with these parameters.
    rewards: RunningStatistics  # Of the first objective.


class Configurations:
    """The distinct configurations of the completed trials. `sign` is -1 if the first objective is minimized."""

    def __init__(self, history: results.History, sign: float) -> None:
        self._history, self._sign = history, sign
        by_key: dict[str, _Configuration] = {}
        for trial in history.completed:
            by_key.setdefault(_get_key(trial.params), _Configuration(trial, RunningStatistics())).rewards.add(
                trial.values[0]
            )
        self._all = list(by_key.values())
        self._failure_counts = Counter(
            _get_key(trial.params)
            for trial in history.trials.values()
            if not results.has_values(trial) and not results.has_curve(trial)
        )
        degrees_of_freedom = sum(rewards.count - 1 for _, rewards in self._all)
        self._variance = sum(rewards.sum_squared_deviations for _, rewards in self._all) / max(degrees_of_freedom, 1)

    def select_best(self, model: Model) -> Estimate:
        """Return the recommendation of a study with one objective.

        Under noise, `guided` recommends a new point once its replicates confirm it. A pruner stops most of those, so
        the recommendation is then the completed configuration with the highest posterior mean.
        """
        search, arm = model.policy.algorithm, model.policy.get_best_arm()
        best = self.estimate_best() if arm is None else self.convert_arm(model, arm)
        has_pruned = any(map(results.has_curve, self._history.trials.values()))
        if not (has_pruned and isinstance(search, GuidedSearch) and search.components.noise.is_noisy):
            return best
        points = np.array([model.encode_trial(trial) for trial, _ in self._all])
        is_eligible = model.spec.space.is_valid(points)
        is_eligible &= [self._count_failures(trial.params) <= rewards.count for trial, rewards in self._all]
        means = search.predict(points)[0]
        if not (is_eligible := is_eligible & ~np.isnan(means)).any():
            return best
        selected = self._all[int(np.where(is_eligible, means, -np.inf).argmax())]
        return best if _get_key(selected.trial.params) == _get_key(best.params) else self.estimate_best([selected])

    def convert_arm(self, model: Model, arm: Arm) -> Estimate:
        """Return the estimate of the configuration that is nearest to `arm`.

        If that is not `arm` itself, or the model cannot tell it from others, its interval is from its own results.
        """
        params = model.decode_point(arm.point)
        estimate = estimates.build_estimate(model.spec, arm, params, None)
        distances = [model.space.compute_distance(trial, params) for trial, _ in self._all]
        limit = min(distances) + MATCH_TOLERANCE
        nearest = [each for each, distance in zip(self._all, distances, strict=True) if distance < limit]
        if len(nearest) > 1 or min(distances) >= MATCH_TOLERANCE:
            own = self.estimate_best(nearest)
            return replace(own, feasibility=estimate.feasibility, margins=estimate.margins)
        params = dict(nearest[0].trial.params)
        at_bounds = tuple(name for name in estimate.at_bounds if name in params)
        return replace(estimate, params=params, at_bounds=at_bounds, failure_count=self._count_failures(params))

    def estimate_best(self, candidates: Sequence[_Configuration] = ()) -> Estimate:
        """Without the model: select the best mean after a penalty of two standard errors, feasible ones first.

        The interval is from its own rewards, and is infinite if it has only one. It was selected by those rewards, so
        the level is Bonferroni-corrected for all replicated configurations.
        """
        trial, rewards = max(candidates or self._all, key=self._rank_configuration)
        count, mean, half_width = rewards.count, rewards.mean, math.inf
        if count > 1:
            z = NormalDist().inv_cdf(1 - 0.025 / sum(each.rewards.count > 1 for each in self._all))
            t = math.sqrt((count - 1) * math.expm1(z * z / (count - 1.5)))  # Wallace's bound on Student's quantile.
            half_width = t * math.sqrt(max(rewards.variance, self._variance) / count)
        params, failure_count = dict(trial.params), self._count_failures(trial.params)
        return Estimate(params, mean, mean - half_width, mean + half_width, count, failure_count=failure_count)

    def _rank_configuration(self, configuration: _Configuration) -> tuple[bool, float]:
        trial, rewards = configuration
        is_feasible = all(value <= 0 for value in results.get_constraints(trial).values())
        return is_feasible, self._sign * rewards.mean - 2 * math.sqrt(self._variance / rewards.count)

    def _count_failures(self, params: Params) -> int:
        return self._failure_counts[_get_key(params)]


def _get_key(params: Params) -> str:
    return repr(sorted(params.items()))  # A category may be nan, or unhashable.
