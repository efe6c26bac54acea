"""Infers a loglip space from the parameters that an objective function has suggested, and converts values.

The space is the union of the trials' parameters:

- One that some trials lack is conditional on a more frequent one, if that explains where it occurs. Otherwise it is
  always active, and the objective function may ignore it.
- One whose range was replaced has its latest range. Earlier results may lie outside it.
- One whose range keeps varying is *relative*: the model chooses a position from 0 to 1 in whatever range is asked for.

The result depends on the order neither of the trials nor of their parameters, which Optuna's gRPC storage does not
keep, so processes that share a storage agree on it.
"""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial

from loglip_core import limits
from loglip_core.errors import InvalidInput
from loglip_core.space import Choice, Float, Int, Parameter, Params

_MAX_INT_PARENT_SIZE = 32  # An integer with more values would explain any condition by chance.
_MIN_RANGE_USE = 4  # Trials for each range, on average, if a parameter with three or more ranges is not relative.


class _Usage(NamedTuple):
    first_number: int
    last_number: int


@dataclass(frozen=True)
class SearchSpace:
    """The model's value of a categorical parameter is its index, since Optuna's categories may be nan or repeat."""

    parameters: dict[str, Parameter]
    distributions: dict[str, BaseDistribution]  # Of the parameters that are not relative.

    def convert_to_optuna(self, name: str, value: Any, distribution: BaseDistribution) -> Any:
        """Return Optuna's value, from `distribution`, for the model's `value` of the parameter `name`."""
        if name not in self.distributions:
            value = convert_distribution(distribution).to_value(value)
        return distribution.to_external_repr(value)

    def convert_from_optuna(self, trial: FrozenTrial) -> Params:
        """Return the model's values of those parameters of `trial` that it has."""
        params: Params = {}
        for name in self.parameters.keys() & trial.params.keys():
            value = _get_value(trial, name)
            is_relative = name not in self.distributions
            parameter = convert_distribution(trial.distributions[name]) if is_relative else None
            params[name] = value if parameter is None else parameter.encode_observation(value)
        return params

    def compute_distance(self, trial: FrozenTrial, params: Params) -> float:
        """Return how far `trial` is from what the model's `params` would have given it, in the unit cube."""
        differences = []
        for name in self.parameters.keys() & trial.params.keys():
            if name not in params:
                differences.append(1.0)
                continue
            parameter = convert_distribution(self.distributions.get(name) or trial.distributions[name])
            value: Any = params[name]
            expected = value if name in self.distributions else parameter.to_value(value)
            actual = _get_value(trial, name)
            differences.append(parameter.encode_observation(actual) - parameter.encode_observation(expected))
        return math.hypot(*differences)


class SpaceInference:
    def __init__(self) -> None:
        self._trial_count = 0
        self._name_counts: Counter[str] = Counter()
        self._usages: dict[str, dict[BaseDistribution, _Usage]] = defaultdict(dict)
        # By a possible parent and its value: the number of trials, and of those that also have each parameter.
        self._value_counts: dict[str, Counter[int]] = defaultdict(Counter)
        self._child_counts: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)

    def add_trial(self, trial: FrozenTrial) -> None:
        """Take a trial that has suggested all of its parameters."""
        names = list(trial.params)
        self._trial_count += 1
        self._name_counts.update(names)
        for name in names:
            usages, distribution = self._usages[name], trial.distributions[name]
            first, last = usages.get(distribution, (trial.number, trial.number))
            usages[distribution] = _Usage(min(first, trial.number), max(last, trial.number))
            if _can_be_parent(distribution):
                value = int(_get_value(trial, name))
                self._value_counts[name][value] += 1
                self._child_counts[name, value].update(names)

    def infer_space(self, has_conditions: bool) -> SearchSpace:
        """Parameters with one value are left out, and so are the rarest beyond `limits.PARAMETERS`."""
        parameters: dict[str, Parameter] = {}
        distributions = {}
        for name in sorted(self._name_counts, key=lambda name: (-self._name_counts[name], name)):
            if len(parameters) == limits.PARAMETERS:
                break
            if (distribution := self._find_current_distribution(name)) is None:
                parameters[name] = Float(0, 1)
            elif not distribution.single():
                parameters[name], distributions[name] = convert_distribution(distribution), distribution
        for name in parameters if has_conditions else ():
            if self._name_counts[name] < self._trial_count:
                parameters[name] = parameters[name].with_condition(self._find_condition(name, distributions))
        return SearchSpace(dict(sorted(parameters.items())), distributions)

    def _find_current_distribution(self, name: str) -> BaseDistribution | None:
        """Return None if the parameter is relative."""
        usages = self._usages[name]
        if len(usages) > 1:
            is_varying = len(usages) > max(2, self._name_counts[name] / _MIN_RANGE_USE)
            if is_varying or any(isinstance(each, CategoricalDistribution) for each in usages):
                return None
            if any(a.last_number > b.first_number for a, b in itertools.pairwise(sorted(usages.values()))):
                return None
        return max(usages, key=usages.__getitem__)

    def _find_condition(self, name: str, distributions: Mapping[str, BaseDistribution]) -> dict[str, list[int]] | None:
        """Of the parents that explain where `name` occurs, prefer a categorical one, then the most frequent."""
        candidates = []
        for parent, value_counts in self._value_counts.items():
            if value_counts.total() <= self._name_counts[name]:  # This also rules out cycles.
                continue
            counts = {value: self._child_counts[parent, value][name] for value in value_counts}
            is_explained = sum(counts.values()) == self._name_counts[name] and all(
                count in (0, value_counts[value]) for value, count in counts.items()
            )
            if is_explained and _can_be_parent(distribution := distributions.get(parent)):
                if isinstance(distribution, IntDistribution):  # An untried integer is like the nearest tried one.
                    grid = range(distribution.low, distribution.high + 1, distribution.step)
                    values = [value for value in grid if counts[_find_nearest(counts, value)]]
                else:
                    assert isinstance(distribution, CategoricalDistribution)
                    values = [index for index in range(len(distribution.choices)) if counts.get(index, 1)]
                rank = isinstance(distribution, IntDistribution), -value_counts.total(), len(counts), parent
                candidates += [(rank, {parent: values})] if values else []
        return min(candidates)[1] if candidates else None


def _find_nearest(values: Mapping[int, int], target: int) -> int:
    return min(values, key=lambda value: (abs(value - target), value))


def _can_be_parent(distribution: BaseDistribution | None) -> bool:
    if isinstance(distribution, IntDistribution):
        return (distribution.high - distribution.low) // distribution.step < _MAX_INT_PARENT_SIZE
    return isinstance(distribution, CategoricalDistribution)


def _get_value(trial: FrozenTrial, name: str) -> Any:
    distribution, value = trial.distributions[name], trial.params[name]
    return int(distribution.to_internal_repr(value)) if isinstance(distribution, CategoricalDistribution) else value


def convert_distribution(distribution: BaseDistribution) -> Parameter:
    match distribution:
        case FloatDistribution(low=low, high=high, log=log, step=step):
            return Float(low, high, log=log, step=step).validate()
        case IntDistribution(low=low, high=high, log=log, step=step):
            return Int(low, high, log=log, step=step).validate()
        case CategoricalDistribution(choices=choices):
            return _create_index_choice(len(choices))
    raise InvalidInput(f"LoglipSampler does not support {distribution}")


@functools.lru_cache(maxsize=64)
def _create_index_choice(size: int) -> Choice:
    return Choice(range(size)).validate()
