"""The interface between a study and its algorithm: `Algorithm`, its `Options`, and the `Arm` that it recommends."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol, Self, TypeAlias

from loglip_core.errors import InvalidInput
from loglip_core.outcomes import Outcomes
from loglip_core.space import Point, Space
from loglip_core.trial import Interval

# A point and a tag above 0. `tell` gets the tag back with the result, so an algorithm needs no list of pending trials.
Proposal: TypeAlias = tuple[Point, int]

# The tag of a result that the algorithm is not waiting for: an added result, a trial of the start configuration, or a
# result that arrived after its trial was counted as failed. An algorithm may ignore such a result.
EXTERNAL_TAG = 0

MIN_FEASIBILITY = 0.95  # The probability with which a recommendation must meet the outcome constraints.


class Problem(NamedTuple):
    """What an algorithm is built for. `budget` is the study's initial budget, without extensions."""

    space: Space
    budget: int | None
    seed: int
    outcomes: Outcomes
    start_point: Point | None


@dataclass(frozen=True, slots=True)
class Arm:
    """A point and the estimate of its expected reward, which lies in [`low`, `high`] with 95% confidence."""

    point: Point
    mean: float
    low: float
    high: float
    count: int  # Rewards that the interval is based on.
    failure_count: int = 0  # Failed trials at `point`.
    outputs: tuple[Interval, ...] = ()  # Each element of the signed output vector. It may be empty for one output.
    margins: tuple[Interval, ...] = ()  # Of each outcome constraint.
    feasibility: float = 1.0  # The probability that every margin is at least 0.
    binding: tuple[bool, ...] = ()  # Whether each margin is so small that its constraint limits the objectives.

    @classmethod
    def from_half_width(cls, point: Point, mean: float, half_width: float, count: int, failure_count: int = 0) -> Self:
        """Return an arm whose interval is `mean` +- `half_width`. `half_width` may be infinite."""
        return cls(point, mean, mean - half_width, mean + half_width, count, failure_count)

    def clip_interval(self, low: float, high: float) -> Self:
        """Return a copy whose mean and interval are clipped to [`low`, `high`]."""
        mean, low, high = (min(max(value, low), high) for value in (self.mean, self.low, self.high))
        return replace(self, mean=mean, low=low, high=high)

    @property
    def half_width(self) -> float:
        return (self.high - self.low) / 2


class Algorithm(Protocol):
    """A state machine that maximizes a reward over the unit cube.

    Results arrive in any order, and in a study without a budget some never arrive. `save_state` may be called between
    any two calls, and an algorithm that loads those bytes must continue exactly as the original does.
    """

    def ask(self, remaining_budget: int | None) -> Proposal | None:
        """Return the next proposal, or None if pending results must arrive first.

        `remaining_budget` counts the trials still to be issued, including this one. It is None without a budget.
        """

    def tell(self, point: Point, tag: int, reward: float | None) -> None:
        """Record a result. `reward` is None for a failed trial."""

    def best(self) -> Arm | None:
        """Return the recommendation, or None before the first reward. Does not change the state."""

    def save_state(self) -> bytes: ...

    def load_state(self, state: bytes) -> None:
        """Load `state` into a newly built algorithm. `state` is untrusted: raise `InvalidInput` if it is invalid."""


class WeightedAlgorithm(Algorithm, Protocol):
    """An algorithm that can weight a result by its known error. See `Options.has_model`."""

    def tell_outputs(
        self, point: Point, tag: int, values: Sequence[float] | None, variances: Sequence[float | None] | None
    ) -> None:
        """Record the signed output vector, or a failure if `values` is None.

        `variances` are the squared standard errors, with None for each unknown one, or None if all are unknown.
        """

    def cancel_proposal(self, point: Point, tag: int) -> None:
        """Stop waiting for the result of a proposal."""


class ModelAlgorithm(WeightedAlgorithm, Protocol):
    """An algorithm that models every output of `Problem.outcomes`. It is stationary: see `Options.is_nonstationary`.

    If no point is feasible with probability `MIN_FEASIBILITY`, `best` returns the closest one.
    """

    def tell_estimate(self, point: Point, tag: int, values: Sequence[float], variances: Sequence[float]) -> None:
        """Learn from outputs that are extrapolated, or NaN where unknown. They never make `point` a recommendation."""

    def is_prunable(self, point: Point, tag: int) -> bool:
        """Whether a proposal may be stopped early. A replicate may not, since it was proposed for its final value."""

    def get_pareto_set(self) -> list[Arm]:
        """Return the feasible points that have been run and are not dominated. Does not change the state."""

    def estimate_point(self, point: Point) -> Arm | None:
        """Return the estimate of any point, or None before the first reward. Does not change the state."""

    def estimate_remaining_gain(self) -> float | None:
        """Return an upper bound on the first objective's remaining gain, as a fraction of the gain so far."""


@dataclass(frozen=True)
class Options(ABC):
    """An algorithm's name and options. Each field is a number, a bool, a tuple of numbers or None."""

    name: ClassVar[str]
    has_model: ClassVar[bool] = False  # Whether the algorithm is a `WeightedAlgorithm`, and can predict rewards.

    @abstractmethod
    def build_algorithm(self, space: Space, budget: int | None, seed: int) -> Algorithm:
        """Return the algorithm in its initial state. `budget` is the study's initial budget, without extensions."""

    def build_model(self, problem: Problem) -> Algorithm:
        """Return the algorithm for `problem`. An algorithm with `has_model` overrides this to take all its outputs."""
        return self.build_algorithm(problem.space, problem.budget, problem.seed)

    @property
    def is_nonstationary(self) -> bool:
        """Whether expected rewards are assumed to change over time, so that old results are not evidence."""
        return False

    def get_shared_seed_index(self, tag: int) -> int | None:
        """Return the index of the seed that a trial with `tag` shares with other trials, or None if it has its own."""
        return None

    def get_horizon(self, budget: int | None) -> int:
        """Return `budget` as the horizon T, for an algorithm whose formulas need one."""
        if budget is None:
            raise InvalidInput(f"algorithm {self.name!r} needs a budget, got None")
        return budget
