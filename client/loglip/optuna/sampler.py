"""`LoglipSampler`: the calls that Optuna makes, and those that return the recommendation."""

import functools
import random
import secrets
import threading
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from loglip import blas
from loglip.optuna.model import Model, build_spec_arguments, compute_signature
from loglip.optuna.recommendation import Configurations
from loglip.optuna.results import History
from loglip.optuna.search_space import SearchSpace, convert_distribution
from loglip_core import checks, estimates, limits
from loglip_core.algorithms import registry
from loglip_core.algorithms.base import MIN_FEASIBILITY, Options
from loglip_core.space import Float, Params
from loglip_core.trial import Estimate

STATE_KEY = "loglip:state"  # A system attribute of the study.
_MAX_ATTEMPTS = 5  # Of one proposal, while other processes keep replacing the state that it was based on.


class LoglipSampler(optuna.samplers.BaseSampler):
    """Tunes all of a study's parameters jointly, with its constraints and objectives. The first trial is random.

    It learns from every trial in the storage, and saves its state there, so samplers in many processes act as one.

    Args:
        budget: The total number of trials in the Optuna study. If given, the last ones validate the recommendation.
        seed: Equal seeds and equal results give equal trials. It is random by default.
        algorithm: An algorithm's name, or its options object.
    """

    def __init__(
        self,
        budget: int | None = None,
        *,
        seed: int | None = None,
        algorithm: str | Options = registry.DEFAULT_ALGORITHM,
    ) -> None:
        self._budget = None if budget is None else checks.validate_int("budget", budget, 1, limits.BUDGET)
        self._given_seed = seed  # If None, each unpickled copy draws its own seed.
        self._seed = secrets.randbits(32) if seed is None else checks.validate_int("seed", seed, 0, 2**32 - 1)
        self._algorithm = algorithm if isinstance(algorithm, Options) else registry.create_options(algorithm, {})
        self._lock = threading.RLock()
        self._reset_caches(None)

    def _reset_caches(self, study_name: str | None) -> None:
        self._study_name, self._history, self._space = study_name, History(), SearchSpace({}, {})
        self._model: Model | None = None
        self._state: Any = None  # The saved state that `_model` continues from.
        self._proposals: dict[int, tuple[SearchSpace, Params]] = {}  # Of this sampler's running trials, by number.

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), seed=self._given_seed, algorithm=self._algorithm), (self._budget,)

    def best(self, study: optuna.Study) -> Estimate | None:
        """Return the recommendation: all the parameters of a completed trial, with an estimate of their mean value.

        With noisy values, `study.best_trial` has selection bias. Return None before any trial has completed. Raise
        `Infeasible` if no configuration meets the constraints with 95% probability.
        """
        count = len(study.directions)
        checks.require(count == 1, f"a study with {count} objectives has no single best; call get_pareto_front(study)")
        candidates = self._list_recommendations(study)
        return estimates.require_feasible(candidates[0]) if candidates else None

    def get_pareto_front(self, study: optuna.Study) -> list[Estimate]:
        """Return the feasible configurations that no other dominates, best in the first objective first."""
        candidates = self._list_recommendations(study)
        return [each for each in candidates if each.feasibility is None or each.feasibility >= MIN_FEASIBILITY]

    def _list_recommendations(self, study: optuna.Study) -> list[Estimate]:
        with self._lock, blas.limit_to_one_thread():
            model = self._synchronize(study)
            if not self._history.completed:
                return []
            configurations = Configurations(self._history, model.spec.outcomes.signs[0])
            if len(study.directions) > 1:
                arms = sorted(model.policy.model.get_pareto_set(), key=lambda arm: -arm.mean)
                return [configurations.convert_arm(model, arm) for arm in arms]
            return [configurations.select_best(model)]

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        with self._lock:
            return dict(self._read_trials(study).distributions)

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        with self._lock, blas.limit_to_one_thread():
            for attempt in range(1, _MAX_ATTEMPTS + 1):
                model = self._synchronize(study)
                if not self._space.parameters:
                    return {}
                params = model.propose_params(trial.number)
                # Optuna has no atomic update. A concurrent one that this misses costs at most a repeated proposal.
                if attempt == _MAX_ATTEMPTS or _read_state(study) == self._state:
                    break
                self._model = None
            self._state = model.save_state()
            study._storage.set_study_system_attr(study._study_id, STATE_KEY, self._state)
            self._proposals[trial.number] = model.space, params
        return {
            name: model.space.convert_to_optuna(name, params[name], distribution)
            for name, distribution in search_space.items()
            if name in params and distribution == model.space.distributions.get(name)
        }

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Optuna calls this for a relative parameter, and for one whose name or range is new, which is random."""
        with self._lock:
            is_known = study.study_name == self._study_name and trial.number in self._proposals
            space, params = self._proposals[trial.number] if is_known else (self._space, {})
        if param_name in params and param_name not in space.distributions:
            return space.convert_to_optuna(param_name, params[param_name], param_distribution)
        coordinate = random.Random(f"{self._seed} {trial.number} {param_name}").random()
        value: Any = convert_distribution(param_distribution).to_value(coordinate)
        return param_distribution.to_external_repr(value)

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        with self._lock:
            self._proposals.pop(trial.number, None)

    def _read_trials(self, study: optuna.Study) -> SearchSpace:
        """Bring the history up to date, and return its space."""
        # With `HyperbandPruner`, `study.get_trials` returns only the trials of one bracket.
        trials = study._storage.get_all_trials(study._study_id, deepcopy=False)
        if study.study_name != self._study_name or not self._history.is_continued_by(trials):
            self._reset_caches(study.study_name)
        finished_count = len(self._history.trials)
        self._history.update(trials)
        if len(self._history.trials) > finished_count:
            self._space = self._history.inference.infer_space(has_conditions=self._algorithm.has_model)
        return self._space

    def _synchronize(self, study: optuna.Study) -> Model:
        """Return a model of the current space that has learned from every finished trial."""
        state = _read_state(study)  # Before the trials, so that they include all that it has learned from.
        space = self._read_trials(study)
        arguments = build_spec_arguments(study, self._history, self._algorithm)
        if not space.parameters:  # The outputs of a study with nothing to tune still have estimates.
            space = SearchSpace({"unused": Float(0, 1)}, {})
        signature = compute_signature(space, arguments, self._budget)
        model = self._model if self._model and self._model.signature == signature and state == self._state else None
        if model is None and isinstance(state, dict) and state.get("signature") == signature:
            model = Model.load_state(state, space, arguments, self._budget)
        model = model or Model(space, arguments, self._budget, self._seed, len(self._history.trials))
        self._model, self._state = model, state
        model.record_trials(self._history, not isinstance(study.pruner, optuna.pruners.WilcoxonPruner))
        return model


def _read_state(study: optuna.Study) -> Any:
    return study._storage.get_study_system_attrs(study._study_id).get(STATE_KEY)
