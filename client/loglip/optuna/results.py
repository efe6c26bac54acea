"""Reads the outputs of Optuna's finished trials: objectives, constraints, and the extrapolation of a pruned trial."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from loglip.optuna.curves import estimate_final
from loglip.optuna.search_space import SpaceInference
from loglip_core import limits
from loglip_core.gp.arrays import Array

_CONSTRAINTS_KEY = "constraints"
_MAX_REFERENCE_COUNT = 64  # Completed trials from which a pruned one is extrapolated.


class History:
    """The finished trials of one study, and what they say about its space and its constraints."""

    def __init__(self) -> None:
        self.trials: dict[int, FrozenTrial] = {}  # By number, ascending.
        self.completed: list[FrozenTrial] = []  # Those with usable values, in the same order.
        self.inference = SpaceInference()
        self.constraint_names: list[str] = []
        self._curves: dict[int, Array] = {}  # A cache, by number.

    def is_continued_by(self, trials: Sequence[FrozenTrial]) -> bool:
        """False if `trials` are of another study, which may have the name and the id of a deleted one."""
        last = next(reversed(self.trials.values()), None)
        return last is None or (last.number < len(trials) and trials[last.number].datetime_start == last.datetime_start)

    def update(self, trials: Sequence[FrozenTrial]) -> None:
        new_trials = [trial for trial in trials if trial.number not in self.trials and trial.state.is_finished()]
        for trial in new_trials:
            self.trials[trial.number] = trial
            if has_values(trial):
                self.completed.append(trial)
                self.constraint_names = sorted({*self.constraint_names, *get_constraints(trial)})
            if trial.state == TrialState.COMPLETE or has_curve(trial):
                self.inference.add_trial(trial)
        if new_trials:
            self.trials = dict(sorted(self.trials.items()))
            self.completed.sort(key=lambda trial: trial.number)

    def get_outputs(self, trial: FrozenTrial) -> list[float]:
        """Return the objectives and then the constraints of a trial that `has_values`.

        Optuna takes a constraint that was not set as met, so it gets a typical negative value. So does -inf.
        """
        outputs, constraints = list(trial.values), get_constraints(trial)
        for name in self.constraint_names:
            if not _is_usable(value := constraints.get(name, -math.inf)):
                others = (get_constraints(each).get(name, 0.0) for each in self.completed[-100:])
                value = -statistics.median([abs(each) for each in others if each and _is_usable(each)] or [1.0])
            outputs.append(value)
        return outputs

    def extrapolate_outputs(
        self, trial: FrozenTrial, sign: float, has_ordered_steps: bool
    ) -> tuple[list[float], list[float]]:
        """Return the outputs of a trial that `has_curve`, and their variances. They are NaN where unknown."""
        references = [each for each in self.completed if each.intermediate_values][-_MAX_REFERENCE_COUNT:]
        curves = [self._get_curve(each) for each in references]
        finals = [each.values[0] for each in references]
        value, variance = estimate_final(_read_curve(trial), curves, finals, sign, has_ordered_steps)
        constraints = [get_constraints(trial).get(name, math.nan) for name in self.constraint_names]
        constraints = [each if _is_usable(each) else math.nan for each in constraints]
        return [value, *constraints], [variance, *[0.0] * len(constraints)]

    def _get_curve(self, trial: FrozenTrial) -> Array:
        if trial.number not in self._curves:
            self._curves[trial.number] = _read_curve(trial)
        return self._curves[trial.number]

    def compute_replicate_error(self, trial: FrozenTrial) -> float | None:
        """Return a sample of the noise variance, if a trial with the same parameters completed past the last step."""
        for other in reversed(self.completed):
            value = other.intermediate_values.get(trial.last_step or 0, math.nan)
            if other.params == trial.params and _is_usable(value):
                return (trial.intermediate_values[trial.last_step or 0] - value) ** 2 / 2
        return None


def _read_curve(trial: FrozenTrial) -> Array:
    """Return the steps, ascending, and their usable values (2, n)."""
    return (
        np.array([pair for pair in sorted(trial.intermediate_values.items()) if _is_usable(pair[1])]).reshape(-1, 2).T
    )


def _is_usable(value: float) -> bool:
    return abs(value) <= limits.MAGNITUDE


def has_values(trial: FrozenTrial) -> bool:
    """Whether `trial` completed with numbers that the model can take. An infinite value counts as a failure."""
    is_complete = trial.state == TrialState.COMPLETE and all(map(_is_usable, trial.values))
    return is_complete and all(value <= limits.MAGNITUDE for value in get_constraints(trial).values())


def has_curve(trial: FrozenTrial) -> bool:
    """Whether `trial` was pruned for a usable intermediate value. Any other pruned trial counts as a failure."""
    step = trial.last_step
    return trial.state == TrialState.PRUNED and step is not None and _is_usable(trial.intermediate_values[step])


def get_constraints(trial: FrozenTrial) -> dict[str, float]:
    """Return the constraints of `trial`, which are met up to 0. Optuna 4 has no `FrozenTrial.constraints`.

    Those of `set_constraint` are in the system attributes "constraints:NAME", and those of a sampler's
    `constraints_func` are a list in "constraints".
    """
    constraints = {str(index): value for index, value in enumerate(trial.system_attrs.get(_CONSTRAINTS_KEY) or ())}
    for key, value in trial.system_attrs.items():
        if key.startswith(f"{_CONSTRAINTS_KEY}:"):
            constraints[key.partition(":")[2]] = value
    return constraints
