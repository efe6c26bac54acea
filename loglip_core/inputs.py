"""Validators for the arguments of a study's calls. The remote client runs them too, before it encodes a request."""

import hashlib
import re
from collections.abc import Container, Mapping, Sequence

from loglip_core import checks, limits
from loglip_core.errors import InvalidInput
from loglip_core.outcomes import MeasuredValues, Outcomes
from loglip_core.space import Params, Point
from loglip_core.spec import Spec
from loglip_core.trial import ImportKey, LeaseKey, Measurement, Result, Reward

_TRIAL_ID = re.compile(r"[0-9a-f]{16}-[0-9]{1,16}-[0-9a-f]{8}")


def validate_trial_id(value: object) -> str:
    if not isinstance(value, str) or not _TRIAL_ID.fullmatch(value):
        raise InvalidInput(f"expected a trial or its id, got {checks.abbreviate(value)}")
    return value


def validate_request_id(value: object) -> str:
    if type(value) is str and value.isascii() and len(value) <= limits.REQUEST_ID_LENGTH:
        return value
    return checks.validate_str("the request id", value, limits.REQUEST_ID_LENGTH)


def validate_count(value: object) -> int:
    return checks.validate_int("the number of trials", value, 0, limits.BATCH)


def validate_lease(value: object) -> float | None:
    """Return a lease duration in seconds, or None if the caller specified none."""
    return None if value is None else checks.validate_positive("the lease", value, limits.LEASE_SECONDS)


def validate_reward(value: object) -> float:
    if type(value) is float and abs(value) <= limits.MAGNITUDE:
        return value
    try:
        return checks.validate_float("the reward", value)
    except InvalidInput as error:
        raise InvalidInput(f"{error}; call fail(trial) to report a failed trial") from None


def validate_sem(value: object) -> float:
    return checks.validate_float("sem", value, low=0)


def split_reward(reward: object) -> tuple[float, float | None]:
    """Validate a number or a `Measurement`, and return its value and its standard error."""
    if isinstance(reward, Measurement):
        return validate_reward(reward.value), validate_sem(reward.sem)
    return validate_reward(reward), None


def validate_results(results: Sequence[Result], valid_ids: Container[str] = ()) -> list[Result]:
    """Validate a batch. Ids in `valid_ids` skip the syntax check, which is slow."""
    checks.check_limit("the number of results", len(results), limits.BATCH)
    return [_validate_result(result, valid_ids) for result in results]


def _validate_result(result: Result, valid_ids: Container[str]) -> Result:
    trial_id, reward, reason, metrics, sem, params = result
    if not (isinstance(trial_id, str) and trial_id in valid_ids):
        validate_trial_id(trial_id)
    is_plain = reason == "" and metrics is None and sem is None and params is None
    if is_plain and type(reward) is float and abs(reward) <= limits.MAGNITUDE:
        return result
    if not isinstance(reason, str):
        raise InvalidInput(f"the reason must be text, got {checks.abbreviate(reason)}")
    reason = reason[: limits.REASON_LENGTH].encode(errors="replace").decode()
    metrics = None if metrics is None else validate_outputs(metrics)
    if params is not None and not isinstance(params, Mapping):
        raise InvalidInput(f"params must be a dict of names to values, got {checks.abbreviate(params)}")
    if reward is None or isinstance(reward, Mapping):
        checks.require(sem is None, f"a {'failed trial' if reward is None else 'dict of outputs'} cannot have a sem")
        return Result(
            trial_id, None if reward is None else validate_outputs(reward, "output"), reason, metrics, None, params
        )
    return Result(
        trial_id, validate_reward(reward), reason, metrics, None if sem is None else validate_sem(sem), params
    )


def validate_outputs(outputs: object, noun: str = "metric") -> dict[str, Reward]:
    if not isinstance(outputs, Mapping):
        raise InvalidInput(f"{noun}s must be a dict, got {checks.abbreviate(outputs)}")
    checks.check_limit(f"the number of {noun}s", len(outputs), limits.METRICS)
    name_label = "an output's name" if noun == "output" else f"a {noun}'s name"
    return {
        checks.validate_name(name_label, name): _validate_output(f"{noun} {name!r}", value)
        for name, value in outputs.items()
    }


def _validate_output(label: str, value: object) -> Reward:
    if isinstance(value, Measurement):
        sem = checks.validate_float(f"the sem of {label}", value.sem, low=0)
        return Measurement(checks.validate_float(label, value.value), sem)
    return checks.validate_float(label, value)


def validate_step(step: object, max_step: int | None) -> int:
    if max_step is None:
        raise InvalidInput("report_step needs a study with max_step, the step at which a trial is complete")
    number = checks.validate_int("the step", step, 0, limits.MAX_STEP)
    checks.require(number <= max_step, f"the step is {number:,}, and the study's max_step is {max_step:,}")
    return number


def validate_reward_or_outputs(value: object, label: str = "the reward") -> Reward | dict[str, Reward]:
    return validate_outputs(value, "output") if isinstance(value, Mapping) else _validate_output(label, value)


def validate_step_values(outcomes: Outcomes, value: object) -> dict[str, float]:
    """Return the intermediate values by name. A bare number is the first objective's."""
    given = validate_reward_or_outputs(value, "the value")
    outputs = given if isinstance(given, dict) else {outcomes.names[0]: given}
    objectives = outcomes.names[: outcomes.objective_count]
    if not any(name in outputs for name in objectives):
        outcomes.require_outputs(outputs, objectives)
    return {name: each.value if isinstance(each, Measurement) else each for name, each in outputs.items()}


def validate_leases(leases: Sequence[LeaseKey]) -> None:
    checks.check_limit("the number of trials", len(leases), limits.BATCH)
    for trial_id, _ in leases:
        validate_trial_id(trial_id)


def validate_values(spec: Spec, reward: object, required_names: Sequence[str] = ()) -> MeasuredValues:
    """Validate a reward, a `Measurement`, a dict of outputs with all of `required_names`, or None for a failure."""
    value = None if reward is None else validate_reward_or_outputs(reward)
    if isinstance(value, Measurement):
        values = spec.outcomes.split_values(value.value, value.sem)
    else:
        values = spec.outcomes.split_values(value)
    check_values(spec, values, required_names)
    return values


def check_values(spec: Spec, values: MeasuredValues, required_names: Sequence[str]) -> None:
    """Raise `InvalidInput` unless the study can learn from `values`, which has all of `required_names`."""
    if values.sem is not None:
        spec.require_model("a result with a sem")
    if values.reward is not None and len(spec.outcomes.names) > 1:
        spec.outcomes.require_outputs({spec.outcomes.names[0]: None, **values.metrics}, required_names)


def validate_configuration(
    spec: Spec, params: Mapping[str, object], previous_values: Params | None = None
) -> tuple[Point, Params]:
    """Return the point and the plain values of a configuration that was evaluated, but not issued.

    A model also learns from one outside the space. `previous_values` has defaults for parameters that an update added.
    """
    space = spec.space
    if previous_values and isinstance(params, Mapping):
        params = {**previous_values, **params}
    if spec.algorithm.has_model:
        return space.encode_observation(params), space.normalize_observation(params)
    return space.encode_params(params), space.normalize_params(params)


def validate_observation(
    spec: Spec, position: int, params: Mapping[str, object], reward: object, previous_values: Params | None = None
) -> tuple[Point, Params, MeasuredValues]:
    """Validate an added result. `position` counts from 1."""
    with checks.add_error_context(f"earlier result {position}"):
        return *validate_configuration(spec, params, previous_values), validate_values(
            spec, reward, spec.outcomes.names
        )


def hash_request_id(request_id: str) -> int | None:
    """Return a 64-bit hash, or None for an empty id."""
    if not validate_request_id(request_id):
        return None
    return int.from_bytes(hashlib.blake2b(request_id.encode(), digest_size=8).digest())


def validate_import_key(key: ImportKey) -> ImportKey:
    return ImportKey(
        checks.validate_int("the import key's digest", key.digest, 0, 2**64 - 1),
        checks.validate_int("the import key's row_count", key.row_count, 0, limits.BUDGET),
    )


def validate_study_name(value: object) -> str:
    return checks.validate_name("a study's name", value)
