"""The validated, immutable arguments of a study, and their protobuf encoding."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict, cast

from google.protobuf import struct_pb2

from loglip_core import checks, limits
from loglip_core.algorithms import registry
from loglip_core.algorithms.base import Options
from loglip_core.errors import InvalidInput
from loglip_core.outcomes import DEFAULT_OBJECTIVE, Direction, Outcomes, validate_objectives
from loglip_core.space import Choice, Parameter, Params, Space, decode_value, encode_value
from loglip_core.v1 import spec_pb2

__all__ = ["Direction", "Spec", "SpecChanges", "SpecOptions", "validate_changes"]

_DIRECTIONS: dict[Direction, spec_pb2.Direction.ValueType] = {
    "maximize": spec_pb2.DIRECTION_MAXIMIZE,
    "minimize": spec_pb2.DIRECTION_MINIMIZE,
}

# Validating the spec is most of the cost of opening a checkpoint, so small specs are cached.
_CACHE_SIZE, _MAX_CACHED_BYTES = 64, 2**14


class _UpdatableOptions(TypedDict, total=False):
    outcome_constraints: Sequence[str]
    parameter_constraints: Sequence[str]
    max_exploration: float | None
    max_loss: float | None
    log: bool


class SpecOptions(_UpdatableOptions, total=False):
    """The keyword arguments of `Spec.from_arguments`."""

    direction: str | None
    objectives: Mapping[str, str] | None
    budget: int | None
    seed: int
    algorithm: str | Options
    start: Mapping[str, object] | None
    max_pending: int
    max_step: int | None


class SpecChanges(_UpdatableOptions, total=False):
    """The keyword arguments of `update_spec`. Each replaces the whole argument of that name."""

    space: Mapping[str, Parameter]
    previous_values: Mapping[str, object]  # For each added parameter, its value in the trials so far.


@dataclass(frozen=True)
class Spec:
    """A study's validated arguments. An update replaces the spec; an extension does not change its `budget`."""

    space: Space  # Includes `parameter_constraints`.
    objectives: dict[str, Direction]
    budget: int | None
    seed: int
    algorithm: Options
    start: Params | None
    log: bool
    max_pending: int
    outcome_constraints: tuple[str, ...]
    parameter_constraints: tuple[str, ...]
    max_step: int | None
    max_exploration: float | None
    max_loss: float | None
    outcomes: Outcomes = field(compare=False, repr=False)

    @classmethod
    def from_arguments(
        cls,
        space: Mapping[str, Parameter],
        *,
        direction: str | None = None,
        objectives: Mapping[str, str] | None = None,
        outcome_constraints: Sequence[str] = (),
        parameter_constraints: Sequence[str] = (),
        budget: int | None = None,
        seed: int = 0,
        algorithm: str | Options = registry.DEFAULT_ALGORITHM,
        start: Mapping[str, object] | None = None,
        log: bool = False,
        max_pending: int = limits.DEFAULT_PENDING,
        max_step: int | None = None,
        max_exploration: float | None = None,
        max_loss: float | None = None,
    ) -> Self:
        parameter_texts = _CHANGE_VALIDATORS["parameter_constraints"](parameter_constraints)
        if not isinstance(space, Space) or tuple(space.constraints) != parameter_texts:
            space = Space(space, parameter_texts)
        directions = validate_objectives(direction, objectives)
        outcome_texts = _CHANGE_VALIDATORS["outcome_constraints"](outcome_constraints)
        if isinstance(algorithm, Options):  # Rebuilt from plain values, to behave as it will after a restore.
            options = registry.create_options(algorithm.name, registry.get_option_values(algorithm))
        else:
            options = registry.create_options(algorithm, {})
        spec = cls(
            space,
            directions,
            None if budget is None else checks.validate_int("budget", budget, 1, limits.BUDGET),
            checks.validate_int("seed", seed, 0, 2**64 - 1),
            options,
            None if start is None else _validate_start(space, start),
            checks.validate_bool("log", log),
            checks.validate_int("max_pending", max_pending, 1, limits.PENDING),
            outcome_texts,
            parameter_texts,
            None if max_step is None else checks.validate_int("max_step", max_step, 1, limits.MAX_STEP),
            _CHANGE_VALIDATORS["max_exploration"](max_exploration),
            _CHANGE_VALIDATORS["max_loss"](max_loss),
            Outcomes.from_arguments(directions, outcome_texts),
        )
        spec._check_combination()
        return spec

    def _check_combination(self) -> None:
        if self.outcomes.objective_count > 1:
            self.require_stationary_model("more than one objective")
        if self.outcome_constraints:
            self.require_stationary_model("outcome_constraints")
        if self.max_step is not None:
            self.require_stationary_model("max_step")
        if self.max_loss is not None:
            checks.require(self.start, "max_loss needs a start, whose reward the loss is measured from")
            checks.require(len(self.objectives) == 1, f"max_loss needs one objective, got {len(self.objectives)}")
        for constraint in self.outcomes.constraints:
            if constraint.start_factor and self.start is None:
                raise InvalidInput(f"the outcome constraint {constraint.text!r} needs a start, and the study has none")
            if (name := self.outcomes.names[constraint.output_index]) in self.space:
                raise InvalidInput(
                    f"the outcome constraint {constraint.text!r} names the parameter {name!r}; "
                    "move it to parameter_constraints, or give the output another name"
                )

    @property
    def direction(self) -> Direction:
        """The direction of the first objective."""
        return next(iter(self.objectives.values()))

    @property
    def has_named_outputs(self) -> bool:
        """Whether the study models anything but one "reward" without constraints."""
        return self.outcomes.names != (DEFAULT_OBJECTIVE,) or bool(self.outcome_constraints)

    def get_options(self) -> SpecOptions:
        """Return the keyword arguments with which `from_arguments` builds this spec from `space`."""
        return cast(SpecOptions, {name: getattr(self, name) for name in _OPTION_NAMES})

    def require_model(self, feature: str) -> None:
        """Raise `InvalidInput` unless the algorithm has a model of the reward, which `feature` needs."""
        message = (
            f"{feature} needs algorithm {registry.DEFAULT_ALGORITHM!r}, and this study uses {self.algorithm.name!r}"
        )
        checks.require(self.algorithm.has_model, message)

    def require_stationary_model(self, feature: str) -> None:
        """Raise `InvalidInput` unless the algorithm is a `ModelAlgorithm`."""
        self.require_model(feature)
        checks.require(not self.algorithm.is_nonstationary, f"{feature} cannot be used with the option window")

    def list_differences(self, other: Self) -> Iterator[str]:
        """Describe each field in which `other` differs, except `log`. Only the order of the objectives matters."""
        for name in {**self.space, **other.space}:
            actual, requested = self.space.get(name, "absent"), other.space.get(name, "absent")
            if actual != requested:
                yield f"parameter {name!r} is {actual}, not {requested}"
        if list(self.objectives) == list(other.objectives) == [DEFAULT_OBJECTIVE]:
            if self.direction != other.direction:
                yield f"direction is {self.direction!r}, not {other.direction!r}"
        elif list(self.objectives.items()) != list(other.objectives.items()):
            yield f"objectives is {self.objectives!r}, not {other.objectives!r}"
        for name in _OPTION_NAMES:
            value, other_value = getattr(self, name), getattr(other, name)
            if name.endswith("_constraints"):
                value, other_value = sorted(value), sorted(other_value)
            if value != other_value and name not in ("objectives", "log"):
                yield f"{name} is {value!r}, not {other_value!r}"

    def compute_fingerprint(self) -> int:
        """Return a 64-bit hash that two specs share if `list_differences` finds none."""
        message = self.encode()
        message.log = False
        message.parameters.sort(key=lambda parameter: parameter.name)
        message.outcome_constraints.sort()
        message.parameter_constraints.sort()
        return int.from_bytes(hashlib.blake2b(message.SerializeToString(deterministic=True), digest_size=8).digest())

    def encode(self) -> spec_pb2.StudySpec:
        message = spec_pb2.StudySpec(
            parameters=self.space.encode(),
            budget=self.budget,
            seed=self.seed,
            algorithm=self.algorithm.name,
            start={name: encode_value(value) for name, value in (self.start or {}).items()},
            log=self.log,
            max_pending=None if self.max_pending == limits.DEFAULT_PENDING else self.max_pending,
            outcome_constraints=self.outcome_constraints,
            parameter_constraints=self.parameter_constraints,
            max_step=self.max_step,
            max_exploration=self.max_exploration,
            max_loss=self.max_loss,
        )
        if list(self.objectives) == [DEFAULT_OBJECTIVE]:
            message.direction = _DIRECTIONS[self.direction]
        else:
            for name, direction in self.objectives.items():
                message.objectives.add(name=name, direction=_DIRECTIONS[direction])
        message.options.update(registry.get_option_values(self.algorithm))  # type: ignore[arg-type]
        return message

    @functools.cached_property
    def serialized(self) -> bytes:
        return self.encode().SerializeToString(deterministic=True)

    @staticmethod
    def decode(message: spec_pb2.StudySpec) -> "Spec":
        data = message.SerializeToString(deterministic=True)
        checks.check_limit("the size of the spec in bytes", len(data), limits.SPEC_BYTES)
        return (_parse_spec if len(data) > _MAX_CACHED_BYTES else _parse_spec_cached)(data)


_OPTION_NAMES = [name for name in SpecOptions.__annotations__ if name != "direction"]


def validate_changes(changes: Mapping[str, Any]) -> SpecChanges:
    """Return `changes` in built-in types. The checks that need the present spec are in `spec_update`."""
    validated: dict[str, object] = {}
    for name, value in changes.items():
        if name not in _CHANGE_VALIDATORS:
            raise InvalidInput(f"an update cannot change {name!r}; it takes {', '.join(_CHANGE_VALIDATORS)}")
        validated[name] = _CHANGE_VALIDATORS[name](value)
    return cast(SpecChanges, validated)


def _validate_previous_values(values: object) -> Params:
    if not isinstance(values, Mapping):
        raise InvalidInput(f"previous_values must be a dict of names to values, got {checks.abbreviate(values)}")
    checks.check_limit("the number of previous values", len(values), limits.PARAMETERS)
    with checks.add_error_context("previous_values"):
        return {
            checks.validate_name("a name", name): Choice([value]).validate().to_value(0.5)
            for name, value in values.items()
        }


_CHANGE_VALIDATORS: dict[str, Callable[[Any], Any]] = {
    "space": Space,
    "previous_values": _validate_previous_values,
    "parameter_constraints": lambda texts: _validate_texts(
        "parameter_constraints", texts, limits.PARAMETER_CONSTRAINTS
    ),
    "outcome_constraints": lambda texts: _validate_texts("outcome_constraints", texts, limits.OUTCOME_CONSTRAINTS),
    "max_exploration": lambda value: None if value is None else checks.validate_float("max_exploration", value, 0, 1),
    "max_loss": lambda value: None if value is None else checks.validate_positive("max_loss", value),
    "log": lambda value: checks.validate_bool("log", value),
}


def _parse_spec(data: bytes) -> Spec:
    message = spec_pb2.StudySpec.FromString(data)
    options = {name: _decode_option(value) for name, value in message.options.fields.items()}
    objectives = {each.name: _decode_direction(each.direction) for each in message.objectives}
    checks.require(len(objectives) == len(message.objectives), "two objectives have the same name")
    return Spec.from_arguments(
        Space.decode(message.parameters),
        direction=_decode_direction(message.direction) if message.direction or not objectives else None,
        objectives=objectives or None,
        outcome_constraints=list(message.outcome_constraints),
        parameter_constraints=list(message.parameter_constraints),
        budget=message.budget if message.HasField("budget") else None,
        seed=message.seed,
        algorithm=registry.create_options(message.algorithm or registry.DEFAULT_ALGORITHM, options),
        start={name: decode_value(value) for name, value in message.start.items()} or None,
        log=message.log,
        max_pending=message.max_pending if message.HasField("max_pending") else limits.DEFAULT_PENDING,
        max_step=message.max_step if message.HasField("max_step") else None,
        max_exploration=message.max_exploration if message.HasField("max_exploration") else None,
        max_loss=message.max_loss if message.HasField("max_loss") else None,
    )


_parse_spec_cached = functools.lru_cache(_CACHE_SIZE)(_parse_spec)


def _decode_option(value: struct_pb2.Value) -> object:
    kind = value.WhichOneof("kind")
    if kind == "list_value":
        return [_decode_option(each) for each in value.list_value.values]
    return None if kind in (None, "null_value") else getattr(value, kind)


def _validate_start(space: Space, start: Mapping[str, object]) -> Params:
    with checks.add_error_context("start"):
        return space.normalize_params(start)


def _decode_direction(code: int) -> str:
    return next((name for name, each in _DIRECTIONS.items() if each == code), "unspecified")


def _validate_texts(label: str, texts: object, limit: int) -> tuple[str, ...]:
    """Return the distinct texts of a list, in order."""
    if isinstance(texts, str | Mapping) or not isinstance(texts, Iterable):
        raise InvalidInput(f"{label} must be a list of texts, got {checks.abbreviate(texts)}")
    items = list(texts)
    checks.check_limit(f"the number of {label}", len(items), limit)
    return tuple(dict.fromkeys(checks.validate_str(f"each of {label}", text, limits.CHOICE_LENGTH) for text in items))
