"""Converts the arguments of `Study` methods, blocking or asyncio, to those of a backend."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from loglip_core import checks, inputs, limits
from loglip_core.errors import InvalidInput
from loglip_core.spec import Spec
from loglip_core.trial import ExternalResult, LeaseKey, Outputs, Result, Reward, Trial


def validate_count(n: int, minimum: int) -> int:
    return checks.validate_int("n", n, minimum, limits.BATCH)


def validate_increment(n: int) -> int:
    return checks.validate_int("n", n, 1, limits.BUDGET)


def validate_timeout(seconds: float | None) -> float | None:
    return None if seconds is None or seconds == math.inf else checks.validate_float("the timeout", seconds, low=0)


def get_trial_id(trial: Trial | str) -> str:
    return trial.id if isinstance(trial, Trial) else inputs.validate_trial_id(trial)


def get_trial_key(trial: Trial | str | int) -> str | int:
    """Return a trial's id, or its number if only that is given."""
    if isinstance(trial, Trial | str):
        return get_trial_id(trial)
    return checks.validate_int("the trial number", trial, 0, limits.BUDGET)


def get_lease_key(trial: Trial | str) -> LeaseKey:
    return get_trial_id(trial), trial.request_id if isinstance(trial, Trial) else ""


def build_result(
    trial: Trial | str,
    reward: Reward | Outputs,
    metrics: Outputs | None = None,
    params: Mapping[str, object] | None = None,
) -> Result:
    if type(reward) is not float and isinstance(reward, Mapping):  # The first test is 10 times faster.
        return Result(get_trial_id(trial), reward, "", metrics, None, params)
    value, sem = inputs.split_reward(reward)
    return Result(get_trial_id(trial), value, "", metrics, sem, params)


def build_failure(trial: Trial | str, reason: str) -> Result:
    return Result(get_trial_id(trial), None, reason)


def build_results(pairs: Iterable[tuple[Trial | str, Reward | Outputs]]) -> list[Result]:
    return [build_result(trial, reward) for trial, reward in _validate_pairs(pairs, "(trial, reward)")]


def split_external_results(spec: Spec, results: Iterable[ExternalResult]) -> list[list[ExternalResult]]:
    """Split `results` into batches of the maximum size, such that an invalid result adds none."""
    pairs = _validate_pairs(results, "(params, reward)")
    for index in range(limits.BATCH, len(pairs)):  # The backend validates the first batch before it adds anything.
        inputs.validate_observation(spec, index + 1, *pairs[index])
    return [pairs[start : start + limits.BATCH] for start in range(0, len(pairs), limits.BATCH)]


def _validate_pairs(pairs: Iterable[tuple[Any, Any]], description: str) -> list[tuple[Any, Any]]:
    checks.require(isinstance(pairs, Iterable), f"expected a list of {description} pairs")
    pair_list = list(pairs)
    for pair in pair_list:
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise InvalidInput(f"expected a list of {description} pairs, but it holds {checks.abbreviate(pair)}")
    return pair_list
