"""The actions of `loglip tell` on one trial. Each returns whether it changed the study, and a message."""

from collections.abc import Sequence

from loglip import formatting
from loglip.study import Study
from loglip_cli import trial_lookup
from loglip_core import checks
from loglip_core.errors import InvalidInput
from loglip_core.space import Params
from loglip_core.spec import Spec
from loglip_core.trial import Measurement, Outputs, Record, Result, Reward

_NOT_PENDING = "not pending, so nothing changed"
_SPREADSHEET_DIGITS = 15


def parse_outputs(spec: Spec, value_texts: Sequence[str], sem_texts: Sequence[str] = ()) -> dict[str, Reward]:
    """Parse NAME=VALUE arguments. A bare value is that of the first objective."""
    objective = spec.outcomes.names[0]
    values, sems = _parse_numbers(value_texts, objective), _parse_numbers(sem_texts, objective)
    for name, sem in sems.items():
        checks.validate_float("--sem", sem, low=0)
        checks.require(name in values, f"--sem is given for {name!r}, which has no value")
    for name in values.keys() & spec.space.keys() - set(spec.outcomes.names):
        raise InvalidInput(
            f"{name!r} is a parameter, not an output; if another value was used, give --param {name}=..."
        )
    return {name: Measurement(value, sems[name]) if name in sems else value for name, value in values.items()}


def _parse_numbers(texts: Sequence[str], default_name: str) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        try:
            number = float(value)
        except ValueError:
            cause = "is not an option of this subcommand" if text.startswith("--") else "is not a number or NAME=NUMBER"
            raise InvalidInput(f"{checks.abbreviate(text)} {cause}") from None
        checks.require((name := name or default_name) not in numbers, f"{name!r} is given twice")
        try:
            numbers[name] = checks.validate_float(repr(name), number)
        except InvalidInput as error:
            raise InvalidInput(f"{error}; report a failed trial with --fail REASON") from None
    return numbers


def tell_result(
    study: Study, trial_text: str, outputs: Outputs | None, reason: str, param_texts: Sequence[str]
) -> tuple[bool, str]:
    """A different second result is only a warning, since two workers of a reissued trial both report it."""
    if trial_id := trial_lookup.find_open_id(study, trial_text):
        params = _parse_edits(study, trial_id, param_texts) if param_texts else None
        if study.backend.exchange([Result(trial_id, outputs, reason, params=params)], 0, None, None).accepted[0]:
            return True, "accepted"
    number = trial_lookup.require_issued(study, trial_text)
    if (record := trial_lookup.find_record(study, number)) is None:
        formatting.print_to_stderr(
            f"Warning: trial {number} is not pending, so this result was not recorded. "
            "Its first result is not in a log, so --replace cannot correct it."
        )
    elif not has_result(record, outputs):
        formatting.print_to_stderr(
            f"Warning: trial {number} already has {describe_result(study.spec, record)}; this result was not recorded. "
            "To correct it, repeat the command with --replace."
        )
    return False, _NOT_PENDING


def _parse_edits(study: Study, trial_id: str, param_texts: Sequence[str]) -> Params | None:
    """Return the issued configuration with the values of `--param`, or None if the trial takes no result."""
    from loglip_cli.config import parse_params
    from loglip_cli.config.flags import parse_configuration

    space, engine = study.spec.space, trial_lookup.read_engine(study)
    edits = parse_params(space, parse_configuration("--param", param_texts))
    if (trial := engine.tracker.find_trial(trial_id)) is None:
        return None
    params = engine.get_trial_params(trial) | edits
    return {name: value for name, value in params.items() if name in edits or space.is_active(name, params)}


def release_trial(study: Study, trial_text: str) -> tuple[bool, str]:
    if (trial_id := trial_lookup.find_open_id(study, trial_text)) and study.release(trial_id):
        return True, "accepted"
    trial_lookup.require_issued(study, trial_text)
    return False, _NOT_PENDING


def replace_result(study: Study, trial_text: str, outputs: Outputs | None) -> tuple[bool, str]:
    """An output that `outputs` lacks keeps its recorded value. None is a failure."""
    number, record = _find_correctable_record(study, trial_text)
    previous = describe_result(study.spec, record)
    if has_result(record, outputs):
        return False, f"trial {number} already has {previous}, so nothing changed"
    if outputs is not None and record.reward is not None:
        objective = study.spec.outcomes.names[0]
        outputs = {objective: get_outputs(record)[objective], **outputs}
    study.correct(number, outputs)
    return True, f"corrected trial {number}, which had {previous}"


def discard_result(study: Study, trial_text: str) -> tuple[bool, str]:
    number, record = _find_correctable_record(study, trial_text)
    if record.is_discarded:
        return False, f"trial {number} is already discarded, so nothing changed"
    study.discard(number)
    return True, f"discarded trial {number}, which had {describe_result(study.spec, record)}"


def _find_correctable_record(study: Study, trial_text: str) -> tuple[int, Record]:
    number = trial_lookup.require_issued(study, trial_text)
    is_pending = any(trial.number == number for trial in study.get_pending_trials())
    checks.require(not is_pending, f"trial {number} is pending, so it has no result to replace or discard")
    if (record := trial_lookup.find_record(study, number)) is None:
        raise InvalidInput(
            f"a correction rebuilds the model from the log, and no log has trial {number}; "
            "a log is complete only if the study was created with a budget or --log, and not by `loglip import`"
        )
    return number, record


def get_outputs(record: Record) -> dict[str, Reward]:
    """Return a completed trial's outputs. "reward" is the first objective, unless an output has that name."""
    values, sems = {"reward": record.reward or 0.0, **record.metrics}, {"reward": record.sem, **record.metric_sems}
    return {
        name: value if (sem := sems.get(name)) is None else Measurement(value, sem) for name, value in values.items()
    }


def has_result(record: Record, outputs: Outputs | None) -> bool:
    """Whether `record` has each of `outputs`, to the digits that a spreadsheet keeps. None is a failure."""
    if outputs is None or record.reward is None:
        return outputs is None and record.state == "failed"
    recorded = get_outputs(record)
    return all(name in recorded and _format_value(recorded[name]) == _format_value(outputs[name]) for name in outputs)


def describe_result(spec: Spec, record: Record) -> str:
    if record.reward is None:
        return {"failed": "a failure", "pruned": "a pruned result"}.get(record.state, "a discarded result")
    outputs = get_outputs(record)
    if not spec.has_named_outputs:
        return f"the reward {_format_value(outputs['reward'])}"
    return ", ".join(f"{name}={_format_value(outputs[name])}" for name in spec.outcomes.names if name in outputs)


def _format_value(value: Reward) -> str:
    if isinstance(value, Measurement):
        return f"{_format_value(value.value)} ± {_format_value(value.sem)}"
    return f"{value + 0.0:.{_SPREADSHEET_DIGITS}g}"
