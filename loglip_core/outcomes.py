"""A study's objectives and outcome constraints, and the signed output vector that its algorithm sees.

The vector has the objectives first, and then each other output that a constraint names. A minimized objective is
negated, so an algorithm maximizes every objective.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, TypeAlias, TypeVar

from loglip_core import checks, limits
from loglip_core.errors import InvalidInput
from loglip_core.expression import Key, format_key, parse_comparisons
from loglip_core.gp.arrays import Array
from loglip_core.trial import Measurement, Outputs

Direction: TypeAlias = Literal["maximize", "minimize"]
ValueT = TypeVar("ValueT", float, Array)

DEFAULT_OBJECTIVE = "reward"  # The name of the objective of a study that has a `direction`.

_LABEL = "the outcome constraint"
_START = "start"


class OutcomeConstraint(NamedTuple):
    """A bound on the mean of one element of the signed vector. `text` may be shared by the two sides of a range."""

    text: str
    output_index: int
    sign: float
    offset: float
    start_factor: float = 0.0

    def compute_margin(self, mean: ValueT, start_mean: float = 0.0) -> ValueT:
        """Return the distance from the bound, in the output's units. From 0 up, the constraint is met."""
        return self.sign * (mean - self.offset - self.start_factor * start_mean)


class MeasuredValues(NamedTuple):
    """The values of one result, in the user's sign, as in the fields of `Record` with the same names."""

    reward: float | None
    sem: float | None
    metrics: Mapping[str, float]
    metric_sems: Mapping[str, float]


@dataclass(frozen=True)
class Outcomes:
    names: tuple[str, ...] = (DEFAULT_OBJECTIVE,)
    signs: tuple[float, ...] = (1.0,)
    objective_count: int = 1
    constraints: tuple[OutcomeConstraint, ...] = ()

    @classmethod
    def from_arguments(cls, objectives: Mapping[str, Direction], constraint_texts: Iterable[str] = ()) -> Self:
        signs = {name: 1.0 if direction == "maximize" else -1.0 for name, direction in objectives.items()}
        constraints = []
        for text in constraint_texts:
            for name, sign, offset, start_factor in _parse_bounds(text):
                output_sign = signs.setdefault(name, 1.0)
                index = list(signs).index(name)
                constraints.append(
                    OutcomeConstraint(text, index, sign * output_sign, offset * output_sign, start_factor)
                )
        outcomes = cls(tuple(signs), tuple(signs.values()), len(objectives), tuple(constraints))
        outcomes._reject_contradictions()
        return outcomes

    @property
    def is_scalar(self) -> bool:
        """Whether there is one objective and no constraint."""
        return self.objective_count == 1 and not self.constraints

    @property
    def is_relative(self) -> bool:
        """Whether a constraint refers to the start."""
        return any(constraint.start_factor for constraint in self.constraints)

    def _reject_contradictions(self) -> None:
        for lower in self.constraints:
            for upper in self.constraints:
                is_pair = lower.output_index == upper.output_index and lower.start_factor == upper.start_factor
                if is_pair and lower.sign > 0 > upper.sign and lower.offset > upper.offset:
                    texts = " and ".join(map(repr, dict.fromkeys([lower.text, upper.text])))
                    raise InvalidInput(f"no value of {self.names[lower.output_index]!r} meets {texts}")

    def split_values(
        self, reward: float | Outputs | None, sem: float | None = None, metrics: Outputs | None = None
    ) -> MeasuredValues:
        """Bring the validated fields of a `Result` into the form of the log."""
        objective, outputs = self.names[0], dict(metrics or {})
        if isinstance(reward, Mapping):
            for name, value in reward.items():
                _set_output(outputs, name, value)
            self.require_outputs(outputs, [objective])
            first = outputs.pop(objective) if objective == DEFAULT_OBJECTIVE else outputs[objective]
            reward, sem = (first.value, first.sem) if isinstance(first, Measurement) else (first, None)
        elif reward is not None and objective != DEFAULT_OBJECTIVE:
            _set_output(outputs, objective, reward if sem is None else Measurement(reward, sem))
        values = {name: each.value if isinstance(each, Measurement) else each for name, each in outputs.items()}
        sems = {name: each.sem for name, each in outputs.items() if isinstance(each, Measurement)}
        return MeasuredValues(reward, sem, values, sems)

    def require_outputs(self, present: Collection[str], required: Iterable[str]) -> None:
        if missing := [name for name in required if name not in present]:
            raise InvalidInput(
                f"the result has no value for {', '.join(map(repr, missing))}; "
                f"the study needs {', '.join(map(repr, self.names))}"
                + (f", and got {checks.abbreviate(list(present))}" if present else "")
            )

    def to_vector(self, values: Mapping[str, float]) -> list[float]:
        """Return the signed vector of named values, with NaN for each missing one."""
        return [sign * values.get(name, math.nan) for name, sign in zip(self.names, self.signs, strict=True)]

    def from_vector(self, vector: Sequence[float]) -> dict[str, float]:
        """Invert `to_vector`."""
        triples = zip(self.names, self.signs, vector, strict=True)
        return {name: sign * value + 0.0 for name, sign, value in triples if not math.isnan(value)}


def _set_output(outputs: dict[str, float | Measurement], name: str, value: float | Measurement) -> None:
    if outputs.setdefault(name, value) != value:
        raise InvalidInput(f"the result has two values for {name!r}: {value!r} and {outputs[name]!r}")


def _parse_bounds(text: str) -> list[tuple[str, float, float, float]]:
    """Return the output's name, `sign`, `offset` and `start_factor` of each comparison in `text`, unsigned."""
    bounds = []
    for comparison in parse_comparisons(text, _LABEL):
        checks.require(
            not comparison.is_equality,
            f"{_LABEL} {text!r} is an equality, which no estimated mean can meet; give a range, as in 9 <= x <= 11",
        )
        form = comparison.linear_form
        terms = {} if form is None else {key: factor for key, factor in form.coefficients.items() if factor}
        outputs = [key for key in terms if not _is_start_key(key)]
        if form is None or len(outputs) != 1 or not terms.keys() <= {outputs[0], (_START, *outputs[0])}:
            raise InvalidInput(
                f"{_LABEL} {text!r} must compare one output with a number, or with a multiple of its value at the "
                "start, as in latency <= 1.05 * start.latency; to bound a formula, report it as an output"
            )
        name, factor = checks.validate_name("an output's name", format_key(outputs[0])), terms[outputs[0]]
        offset = checks.validate_float(f"the bound of {text!r}", -form.constant / factor)
        start_factor = checks.validate_float(f"the factor of {text!r}", -terms.get((_START, *outputs[0]), 0.0) / factor)
        bounds.append((name, -math.copysign(1.0, factor), offset + 0.0, start_factor + 0.0))
    return bounds


def _is_start_key(key: Key) -> bool:
    return len(key) > 1 and key[0] == _START


def validate_objectives(direction: object, objectives: object) -> dict[str, Direction]:
    """Return the objectives that a study's `direction` or `objectives` argument gives."""
    if objectives is None:
        return {DEFAULT_OBJECTIVE: _validate_direction("direction", direction)}
    checks.require(direction is None, "a study takes direction or objectives, but not both")
    if not isinstance(objectives, Mapping) or not objectives:
        raise InvalidInput(f"objectives must be a dict of names to directions, got {checks.abbreviate(objectives)}")
    checks.check_limit("the number of objectives", len(objectives), limits.OBJECTIVES)
    return {
        checks.validate_name("an objective's name", name): _validate_direction(f"objective {name!r}", value)
        for name, value in objectives.items()
    }


def _validate_direction(label: str, value: object) -> Direction:
    if not isinstance(value, str) or value not in ("maximize", "minimize"):
        raise InvalidInput(f"{label} must be 'maximize' or 'minimize', got {checks.abbreviate(value)}")
    return "maximize" if value == "maximize" else "minimize"
