"""Converts the core's value types to and from the service's messages, for the client and the server."""

from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

from loglip.v1 import service_pb2 as pb
from loglip_core import checks, errors, inputs, limits
from loglip_core.space import Params, decode_value, encode_value
from loglip_core.spec import Spec
from loglip_core.trial import (
    Estimate,
    ExternalResult,
    Interval,
    LeaseKey,
    Measurement,
    Outputs,
    PendingInfo,
    Result,
    Reward,
    Status,
    Summary,
    Trial,
)
from loglip_core.v1 import space_pb2, spec_pb2

SERVICE = pb.DESCRIPTOR.services_by_name["StudyService"]
CONTRACT_VERSION = 2

# The methods that change nothing.
READ_ONLY_METHODS = frozenset(
    {
        "EstimateRemainingGain",
        "GetBest",
        "GetCheckpoint",
        "GetParetoFront",
        "GetStatus",
        "GetStudy",
        "ListImports",
        "ListPendingTrials",
        "ListRecords",
        "ListStudies",
        "Predict",
    }
)
REBUILDING_METHODS = frozenset({"CorrectResult", "UpdateSpec"})  # They may take time in proportion to the log.

PAGE_SIZE = 1_000  # Names, records or pending trials in one response.
MAX_WAIT_SECONDS = 10.0  # For one long-polling ask. A larger value saves calls; a smaller one frees server threads.

# The name of each error's gRPC status code.
CODES: dict[type[errors.LoglipError], str] = {
    errors.InvalidInput: "INVALID_ARGUMENT",
    errors.LimitExceeded: "RESOURCE_EXHAUSTED",
    errors.NotFound: "NOT_FOUND",
    errors.AlreadyExists: "ALREADY_EXISTS",
    errors.Infeasible: "OUT_OF_RANGE",
    errors.BadCheckpoint: "DATA_LOSS",
    errors.AccessDenied: "UNAUTHENTICATED",
    errors.StorageError: "FAILED_PRECONDITION",
    errors.Unavailable: "UNAVAILABLE",
}


def get_request_type(method: str) -> Any:
    return getattr(pb, f"{method}Request")


def get_response_type(method: str) -> Any:
    return getattr(pb, f"{method}Response")


def encode_params(params: Params) -> dict[str, space_pb2.Value]:
    return {name: encode_value(value) for name, value in params.items()}


def write_params(params: Params, message: MutableMapping[str, space_pb2.Value]) -> None:
    """`encode_params` into a map field, in a third of the time for floats."""
    for name, value in params.items():
        if type(value) is float:
            message[name].float_value = value
        else:
            message[name].CopyFrom(encode_value(value))


def decode_params(message: Mapping[str, space_pb2.Value], names: Iterable[str] = ()) -> Params:
    return {name: decode_value(message[name]) for name in _order_keys(message, names)}


def _order_keys(message: Mapping[str, object], names: Iterable[str]) -> list[str]:
    """A protobuf map is unordered. Return its keys in the order of `names`, and then the others, sorted."""
    keys = [name for name in names if name in message]
    return keys if len(keys) == len(message) else keys + sorted(set(message).difference(keys))


def encode_trial(trial: Trial) -> pb.Trial:
    message = pb.Trial(id=trial.id, number=trial.number, seed=trial.seed)
    write_params(trial.params, message.params)
    return message


def encode_pending_trial(pending: PendingInfo) -> pb.PendingTrial:
    trial, issued_at, deadline, is_leased = pending
    return pb.PendingTrial(trial=encode_trial(trial), issued_at=issued_at, deadline=deadline, leased=is_leased)


def decode_pending_trial(message: pb.PendingTrial, names: Iterable[str]) -> PendingInfo:
    trial = message.trial
    decoded = Trial(trial.id, trial.number, decode_params(trial.params, names), trial.seed)
    return PendingInfo(decoded, message.issued_at, message.deadline, message.leased)


def encode_reward(reward: Reward | Outputs) -> dict[str, Any]:
    """Return the fields that `Result`, `EarlierResult` and `CorrectResultRequest` share, for a validated `reward`."""
    if isinstance(reward, Measurement):
        return {"reward": reward.value, "sem": reward.sem}
    if not isinstance(reward, Mapping):
        return {"reward": reward}
    return {"outputs": _get_values(reward), "sems": _get_sems(reward)}


def _get_values(outputs: Outputs) -> dict[str, float]:
    return {name: each.value if isinstance(each, Measurement) else each for name, each in outputs.items()}


def _get_sems(outputs: Outputs) -> dict[str, float]:
    return {name: each.sem for name, each in outputs.items() if isinstance(each, Measurement)}


def decode_reward(message: Any, alternative: str, has_alternative: bool) -> Reward | Outputs | None:
    """Invert `encode_reward`. Return None if the message instead sets its field named `alternative`."""
    has_reward, outputs = message.HasField("reward"), message.outputs
    if has_reward + bool(outputs) + has_alternative != 1:
        raise errors.InvalidInput(f"a result must set either reward or {alternative}, or else outputs")
    for name in message.sems:
        is_known = name in outputs or name in getattr(message, "metrics", ())
        checks.require(is_known, f"sems has {checks.abbreviate(name)}, and the result has no output of that name")
    if message.HasField("sem"):
        checks.require(has_reward, f"a {'dict of outputs' if outputs else 'failed trial'} cannot have a sem")
        return Measurement(message.reward, message.sem)
    return message.reward if has_reward else _decode_outputs(outputs, message.sems)


def _decode_outputs(values: Mapping[str, float], sems: Mapping[str, float]) -> Outputs | None:
    checks.check_limit("the number of outputs", len(values), limits.METRICS)
    return {
        name: Measurement(values[name], sems[name]) if name in sems else values[name] for name in sorted(values)
    } or None


def encode_result(result: Result, params: Params | None) -> pb.Result:
    """`params` is `result.params` as built-in values."""
    fields = {"failure": result.reason} if result.reward is None else {"sem": result.sem} | encode_reward(result.reward)
    message = pb.Result(trial_id=result.trial_id, params=params and encode_params(params), **fields)
    if result.metrics:
        message.metrics.update(_get_values(result.metrics))
        message.sems.update(_get_sems(result.metrics))
    return message


def decode_result(message: pb.Result) -> Result:
    value = decode_reward(message, "failure", message.HasField("failure"))
    reward, sem = (value.value, value.sem) if isinstance(value, Measurement) else (value, None)
    metrics = _decode_outputs(message.metrics, message.sems)
    return Result(message.trial_id, reward, message.failure, metrics, sem, decode_params(message.params) or None)


def encode_external_result(params: Params, reward: Reward | Outputs | None) -> pb.EarlierResult:
    fields = {"failed": True} if reward is None else encode_reward(reward)
    message = pb.EarlierResult(**fields)
    write_params(params, message.params)
    return message


def decode_external_result(message: pb.EarlierResult) -> ExternalResult:
    reward = decode_reward(message, "failed", message.failed)
    return decode_params(message.params), reward


def encode_leases(leases: Sequence[LeaseKey]) -> list[pb.Hold]:
    inputs.validate_leases(leases)
    return [pb.Hold(trial_id=trial_id, request_id=request_id) for trial_id, request_id in leases]


def decode_leases(messages: Sequence[pb.Hold]) -> list[LeaseKey]:
    checks.check_limit("the number of trials", len(messages), limits.BATCH)
    return [(message.trial_id, message.request_id) for message in messages]


def encode_estimate(estimate: Estimate | None) -> pb.Estimate | None:
    if estimate is None:
        return None
    nested: dict[str, Any] = {
        "params": encode_params(estimate.params),
        "start": encode_estimate(estimate.start),
        "metrics": _encode_intervals(estimate.metrics),
        "margins": _encode_intervals(estimate.margins),
    }
    return pb.Estimate(**vars(estimate) | nested)


def decode_estimate(message: pb.Estimate, spec: Spec) -> Estimate:
    return Estimate(
        decode_params(message.params, spec.space),
        message.mean,
        message.low,
        message.high,
        message.count,
        tuple(message.at_bounds),
        decode_estimate(message.start, spec) if message.HasField("start") else None,
        message.failure_count,
        _decode_intervals(message.metrics, spec.outcomes.names),
        _decode_intervals(message.margins, spec.outcome_constraints),
        get_optional(message, "feasibility"),
        tuple(message.binding_constraints),
    )


def _encode_intervals(intervals: Mapping[str, Interval]) -> dict[str, pb.Interval]:
    return {name: pb.Interval(**interval._asdict()) for name, interval in intervals.items()}


def _decode_intervals(message: Mapping[str, pb.Interval], names: Iterable[str]) -> dict[str, Interval]:
    return {
        key: Interval(message[key].mean, message[key].low, message[key].high) for key in _order_keys(message, names)
    }


def encode_status(status: Status, revision: int) -> pb.GetStatusResponse:
    return pb.GetStatusResponse(**vars(status), revision=revision)


def decode_status(message: pb.GetStatusResponse) -> Status:
    counts = message.abandoned, message.added, message.pruned, message.discarded
    return Status(message.completed, message.failed, message.pending, get_optional(message, "budget"), *counts)


def decode_summary(message: pb.StudySummary) -> Summary:
    if message.error:
        return Summary(message.study, error=message.error)
    direction = spec_pb2.Direction.Name(message.direction).removeprefix("DIRECTION_").lower()
    return Summary(message.study, direction, message.algorithm, decode_status(message.status))


def get_optional(message: Any, field: str, default: Any = None) -> Any:
    return getattr(message, field) if message.HasField(field) else default
