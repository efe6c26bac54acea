"""The value types that a study takes and returns. All are in the user's units and sign."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from loglip_core.space import Params

# A trial id, and the request id of the ask that leased the trial. An empty request id matches any holder.
LeaseKey: TypeAlias = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Measurement:
    """A value with a known standard error `sem`, such as the mean of several replications."""

    value: float
    sem: float


Reward: TypeAlias = float | Measurement
Outputs: TypeAlias = Mapping[str, Reward]  # The values that one trial measured, by name.
TrialState: TypeAlias = Literal["completed", "failed", "pruned", "discarded"]

# A configuration that was evaluated outside the study, and its reward or outputs. None is a failure.
ExternalResult: TypeAlias = tuple[Mapping[str, object], Reward | Outputs | None]


@dataclass(frozen=True, slots=True)
class Trial:
    """A configuration to evaluate. Seed the simulation with `seed`, and report the result under `id`.

    Several trials may share a `seed` (common random numbers), so identify a trial by `number` or `id`.
    """

    id: str
    number: int = field(compare=False)
    params: Params = field(compare=False)
    seed: int = field(compare=False)
    request_id: str = field(default="", compare=False, repr=False)  # Identifies the ask that holds the lease.
    is_fallback: bool = field(default=False, compare=False, repr=False)  # Made by a `BufferedStudy`, not by the study.


class PendingInfo(NamedTuple):
    """A trial whose result has not arrived. Times are Unix timestamps."""

    trial: Trial
    issued_at: float
    deadline: float
    is_leased: bool  # False if it is requeued.


class Result(NamedTuple):
    """The outcome of a trial: the first objective's value and other `metrics`, or all outputs by name.

    A reward of None is a failure. `reason`, and each output that the study does not model, go only to the log.
    """

    trial_id: str
    reward: float | Outputs | None
    reason: str = ""
    metrics: Outputs | None = None
    sem: float | None = None  # The standard error of a numeric `reward`, if it is known.
    params: Mapping[str, object] | None = None  # The configuration that was evaluated, if it is not the issued one.


class ImportKey(NamedTuple):
    """Identifies the first `row_count` rows of an imported table by content, so that they are added only once."""

    digest: int
    row_count: int


class Interval(NamedTuple):
    """An expected value, and its 95% confidence interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    """A configuration and its expected first objective, with a 95% confidence interval from `low` to `high`."""

    params: Params
    mean: float
    low: float
    high: float
    count: int  # Number of results that the interval is based on.
    at_bounds: tuple[str, ...] = ()  # Parameters that are at a bound of their range.
    start: "Estimate | None" = None  # The estimate of the start configuration, once it has a result.
    failure_count: int = 0  # Failed trials of this configuration.
    metrics: Mapping[str, Interval] = field(default_factory=dict)  # Each modeled output.
    margins: Mapping[str, Interval] = field(default_factory=dict)  # By outcome constraint. From 0 up, it is met.
    feasibility: float | None = None  # The probability that every outcome constraint is met, if there is one.
    binding_constraints: tuple[str, ...] = ()  # Those whose margin is so small that they limit the objectives.


@dataclass(frozen=True)
class Status:
    """A study's trial counts."""

    completed: int
    failed: int
    pending: int
    budget: int | None
    abandoned: int  # Trials evicted at `max_pending`, in a study with no budget.
    added: int  # Results from `add`, which spend no budget.
    pruned: int = 0  # Trials that `report_step` stopped.
    discarded: int = 0  # Trials whose result `discard` removed.

    @property
    def spent(self) -> int:
        """The number of trials that have used budget."""
        return self.completed + self.failed + self.pruned + self.discarded

    @property
    def finished(self) -> bool:
        return self.budget is not None and self.spent >= self.budget


@dataclass(frozen=True)
class Summary:
    """One entry of a study listing. A corrupt study has only `name` and `error`."""

    name: str
    direction: str = ""
    algorithm: str = ""
    status: Status | None = None
    error: str = ""


class Step(NamedTuple):
    """The intermediate values of a trial at one step, by output name."""

    step: int
    values: Mapping[str, float]


@dataclass(frozen=True, slots=True)
class Correction:
    """The result that a record held until `correct` or `discard` replaced it at the Unix timestamp `replaced_at`."""

    state: TrialState
    reward: float | None
    sem: float | None
    reason: str
    metrics: Mapping[str, float]
    replaced_at: float
    request_hash: int = field(default=0, repr=False)  # 64 bits. It identifies a retry of the replacing request.


@dataclass(frozen=True, slots=True)
class Record:
    """One entry of the trial log. An added result has no `number` or `seed`. Times are Unix timestamps.

    `reward` is the first objective, or None unless the trial completed. `metrics` has every output but "reward".
    """

    number: int | None
    params: Params
    seed: int | None
    reward: float | None
    reason: str
    metrics: Mapping[str, float]
    started: float
    finished: float
    sem: float | None = None  # The standard error that was reported with `reward`.
    metric_sems: Mapping[str, float] = field(default_factory=dict)  # Those that were reported with `metrics`.
    steps: tuple[Step, ...] = ()  # A bounded sample of the reported steps, which includes the last.
    is_pruned: bool = False
    is_discarded: bool = False
    corrections: tuple[Correction, ...] = ()  # The previous results, oldest first.

    @property
    def state(self) -> TrialState:
        if self.reward is not None:
            return "completed"
        return "discarded" if self.is_discarded else "pruned" if self.is_pruned else "failed"
