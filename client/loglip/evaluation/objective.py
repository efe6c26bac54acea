"""Calls a user's objective function, and converts its return value, its steps or its exception to a `Result`."""

import contextlib
import reprlib
import traceback
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple, TypeAlias

from loglip_core import checks, inputs, limits
from loglip_core.errors import InvalidInput
from loglip_core.outcomes import Outcomes
from loglip_core.trial import Measurement, Outputs, Result, Reward, Trial

StepGenerator: TypeAlias = Generator[tuple[int, Reward | Outputs], None, Reward | Outputs | None]
Objective: TypeAlias = Callable[[Trial], Reward | Outputs | StepGenerator]
# Reports one step of a trial, with its values by output name. True means that the run must stop.
StepReporter: TypeAlias = Callable[[int, Mapping[str, float]], bool]

_MAX_TRACEBACK_FRAMES = 10  # The innermost frames, so that the traceback fits in a failure reason.


class Task(NamedTuple):
    """A trial, and the parts of the spec against which its values are validated. It can be pickled."""

    trial: Trial
    outcomes: Outcomes
    max_step: int | None


class _InvalidStep(Exception):
    """A generator's item is invalid. Unlike `InvalidInput`, the user's function cannot have raised it."""


def call_objective(fn: Objective, task: Task, report_step: StepReporter | None = None) -> Result | None:
    """Return the trial's result, or None if `report_step` stopped it. An invalid value fails only this trial."""
    trial_id = task.trial.id
    try:
        value: object = fn(task.trial)
        if isinstance(value, Generator):
            with contextlib.closing(value) as generator:
                is_stopped, value = _run_steps(generator, task, report_step)
            if is_stopped:
                return None
    except _InvalidStep as error:
        return Result(trial_id, None, str(error))
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
        stack = "".join(traceback.format_list(frames[-_MAX_TRACEBACK_FRAMES:]))
        return Result(trial_id, None, f"{format_exception(error)}\n{stack}".rstrip())
    try:
        return _build_result(trial_id, value, task.outcomes)
    except InvalidInput as error:
        return Result(trial_id, None, str(error))


def _run_steps(
    generator: Generator[Any, None, object], task: Task, report_step: StepReporter | None
) -> tuple[bool, object]:
    """Return whether the run was stopped, and the generator's return value or else the value of its last step."""
    value: object = None
    while True:
        try:
            item = next(generator)
        except StopIteration as stop:
            return False, value if stop.value is None else stop.value
        try:
            is_pair = isinstance(item, tuple | list) and len(item) == 2
            checks.require(is_pair, f"the function must yield (step, value) pairs, got {reprlib.repr(item)}")
            step, value = inputs.validate_step(item[0], task.max_step), item[1]
        except InvalidInput as error:
            raise _InvalidStep(str(error)) from None
        # A value that is not finite is skipped: only the final value decides whether the trial fails.
        outputs = _select_valid_outputs(value if isinstance(value, Mapping) else {task.outcomes.names[0]: value})
        values = {name: each.value if isinstance(each, Measurement) else each for name, each in outputs.items()}
        if report_step and report_step(step, values):
            return True, None


def _build_result(trial_id: str, value: object, outcomes: Outcomes) -> Result:
    if isinstance(value, Mapping):
        outcomes.require_outputs(value, outcomes.names)
        modeled = inputs.validate_outputs({name: value[name] for name in outcomes.names}, "output")
        return Result(trial_id, _select_valid_outputs({**modeled, **value}))
    names = ", ".join(map(repr, outcomes.names))
    checks.require(len(outcomes.names) == 1, f"the function must return a dict with {names}, got {reprlib.repr(value)}")
    if isinstance(value, Measurement):
        reward = checks.validate_float("the value of the function's Measurement", value.value)
        return Result(trial_id, reward, sem=inputs.validate_sem(value.sem))
    return Result(trial_id, checks.validate_float("the function's return value", value))


def _select_valid_outputs(outputs: Mapping[Any, object]) -> dict[str, Reward]:
    """Return the first `limits.METRICS` finite outputs, so that one that is only logged cannot fail a trial."""
    valid_outputs: dict[str, Reward] = {}
    for name, value in outputs.items():
        if len(valid_outputs) < limits.METRICS:
            with contextlib.suppress(InvalidInput):
                valid_outputs |= inputs.validate_outputs({name: value})
    return valid_outputs


def format_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
