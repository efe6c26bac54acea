"""Computes a run's reward and metrics from its outputs, by `--pattern`, `--score`, `--metric` and `--sem`."""

import contextlib
import math
import re
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence

from loglip_cli.programs.json_fields import read_json_fields
from loglip_cli.programs.number_syntax import parse_number
from loglip_cli.programs.output_stream import OutputStream
from loglip_cli.programs.patterns import DEFAULT_NAME, Occurrence, Pattern, compile_regex
from loglip_core import checks, limits
from loglip_core.errors import InvalidInput
from loglip_core.expression import Expression, Key, format_key
from loglip_core.outcomes import DEFAULT_OBJECTIVE
from loglip_core.trial import Measurement, Reward

_DURATION_FUNCTION = "seconds"
_DURATION_CALL = re.compile(rf"\b{_DURATION_FUNCTION}\s*\(")
_LAST_LINE: Key = ("the last line", -1)  # The source of a reward that has no formula and no pattern.
_OUTPUT_HINT = "; --output selects another output, such as stderr"
_COMMA_HINT = "; print numbers with no comma (--env LC_ALL=C may do it), or put a separating comma in the pattern"


class RunFailure(Exception):
    """A run gave no reward. The message is the trial's failure reason."""


class Scorer:
    """The scoring options of a program, validated.

    Each of `output_names`, the study's modeled outputs, is the formula of that name in `metrics`, or else the named
    group or JSON field. The output "reward" is `score`; by default, the only other named group, or the last line.
    """

    def __init__(
        self,
        patterns: Sequence[str],
        score: str | None,
        fail_on: Sequence[str],
        parameter_names: Collection[str],
        sem: str | None = None,
        *,
        output_names: Sequence[str] = (DEFAULT_OBJECTIVE,),
        metrics: Mapping[str, str] | None = None,
        metric_sems: Mapping[str, str] | None = None,
        step: str | None = None,
    ) -> None:
        self.output_names = output_names
        self._patterns = [Pattern(pattern) for pattern in patterns]
        self.fail_on = [compile_regex(pattern) for pattern in fail_on]
        for regex in self.fail_on:
            checks.require(not regex.search("\0") or not regex.search(""), f"'{regex.pattern}' fails every run")
        names = [name for pattern in self._patterns for name in pattern.names]
        for name in names:
            checks.require(names.count(name) == 1, f"two patterns give {name!r}; name each value, as (?P<name>...)")
        self._sems = _parse_formulas("--sem", sem, "--metric-sem", metric_sems or {}, [])
        given = _parse_formulas("--score", score, "--metric", metrics or {}, [_DURATION_FUNCTION])
        self._step = None if step is None else Expression(step, "--step", [])
        for flag, formula in ("score", score), ("sem", sem):
            checks.require(
                formula is None or DEFAULT_OBJECTIVE in output_names,
                f"--{flag} is for the output {DEFAULT_OBJECTIVE!r}, which the study does not have; "
                f"write --{'metric' if flag == 'score' else 'metric-sem'} {output_names[0]}=FORMULA",
            )
        for name in self._sems:
            checks.require(name in output_names, f"--metric-sem names {name!r}, which is no objective or constraint")

        # An output with no formula is read by its key. The modeled outputs come first.
        self._sources: dict[str, Expression | Key] = {**{name: (name,) for name in output_names}, **given}
        if DEFAULT_OBJECTIVE in output_names and DEFAULT_OBJECTIVE not in given:
            other_keys = _list_keys([*self._sources.values(), self._step])
            unused_names = [name for name in names if name == DEFAULT_OBJECTIVE or (name,) not in other_keys]
            self._sources[DEFAULT_OBJECTIVE] = _select_reward_key(unused_names)
        self.timed_names = {name for name, formula in given.items() if _DURATION_CALL.search(formula.text)}
        self._keys = _list_keys([*self._sources.values(), *self._sems.values()])
        self._pattern_keys, self._parameter_keys = {(name,) for name in names}, {(name,) for name in parameter_names}
        # The values that a step must have, and those that it may have.
        required_keys = _list_keys([self._sources[output_names[0]]])
        self.step_keys = {key for key in required_keys if key in self._pattern_keys or key not in self._parameter_keys}
        self.step_keys |= {*_list_keys([self._step])}
        self.modeled_keys = {*_list_keys(self._sources[name] for name in output_names)} - self._parameter_keys

    def create_stream(self, name: str, has_reward: bool = True) -> OutputStream:
        """Return a stream that searches for `fail_on` and, if `has_reward`, for `patterns`."""
        return OutputStream(name, self._patterns if has_reward else [], self.fail_on)

    def compute_reward(
        self, streams: Sequence[OutputStream], params: Mapping[str, object], seconds: float
    ) -> tuple[float, dict[str, Reward], float | None]:
        """Return the first objective, the metrics and its sem, or raise `RunFailure`. The run took `seconds`."""
        values = self._collect_values(streams)
        outputs: dict[str, Reward] = {}
        for name, source in self._sources.items():
            if source == _LAST_LINE:
                outputs[name] = reward = _read_last_line(streams[-1])
            else:
                outputs[name] = reward = _evaluate_source(source, values, params, seconds)
            if name in self._sems:
                if (sem := _evaluate_source(self._sems[name], values, params, seconds)) < 0:
                    flag = "--sem" if name == DEFAULT_OBJECTIVE else f"--metric-sem {name}"
                    raise RunFailure(f"no reward: {flag} must not be negative, got {sem:g}")
                outputs[name] = Measurement(reward, sem)
        objective = self.output_names[0]
        first = outputs.pop(objective) if objective == DEFAULT_OBJECTIVE else outputs[objective]
        for key in values:
            if key != (DEFAULT_NAME,) and format_key(key) not in outputs and len(outputs) < limits.METRICS - 1:
                with contextlib.suppress(RunFailure, InvalidInput):
                    name = checks.validate_name("a metric name", format_key(key))
                    outputs[name] = _evaluate_source(key, values, params, seconds)
        return (first.value, outputs, first.sem) if isinstance(first, Measurement) else (first, outputs, None)

    def _collect_values(self, streams: Sequence[OutputStream]) -> dict[Key, object]:
        """Return the JSON fields and pattern values. Each key of a formula must be one of them, or a parameter."""
        values = self._read_json_values([stream.text for stream in streams], self._keys)
        stream_names = " or ".join(stream.name for stream in streams)
        for pattern in self._patterns:
            for name in pattern.names:
                if sources := [stream for stream in streams if name in stream.occurrences]:
                    values[name,] = _mark_truncation(sources[-1].occurrences[name].text, sources[-1])
                elif (name,) in self._keys:
                    cause = f"nothing in {stream_names} matches '{pattern.regex.pattern}'"
                    raise RunFailure(f"no reward: {cause}{_OUTPUT_HINT}")
        for key in self._keys:
            if key not in values and key not in self._parameter_keys and key != _LAST_LINE:
                cause = f"no JSON object in {stream_names} has the field {format_key(key)!r}"
                raise RunFailure(f"no reward: {cause}, and no pattern names it")
        return values

    def _read_json_values(self, texts: Sequence[str], keys: Collection[Key]) -> dict[Key, object]:
        """An output's name such as val.loss is a field with that name or, if there is none, a nested field."""
        keys = [key for key in keys if key not in self._pattern_keys and key != _LAST_LINE]
        paths = {key: _parse_path(str(key[0])) for key in keys if "." in str(key[0]) and key in self._sources.values()}
        values = read_json_fields(texts, [*dict.fromkeys([*keys, *paths.values()])]) if keys else {}
        return {key: values[path] for key, path in paths.items() if path in values} | values

    def read_line(self, line: str) -> dict[Key, object]:
        """Return the values of `step_keys` and `modeled_keys` that are in one line of output, without its line end."""
        keys = self.step_keys | self.modeled_keys
        values = self._read_json_values([line], keys) if line.lstrip().startswith("{") else {}
        occurrences: dict[str, Occurrence] = {}
        for pattern in self._patterns:
            pattern.update_occurrences(occurrences, f"{line}\n", len(line) + 1, is_final=False)
        values |= {(name,): occurrence.text for name, occurrence in occurrences.items()}
        if _LAST_LINE in keys and parse_number(line) is not None:
            values[_LAST_LINE] = line
        return {key: value for key, value in values.items() if key in keys}

    def compute_step(
        self, values: Mapping[Key, object], params: Mapping[str, object], seconds: float
    ) -> tuple[float | None, dict[str, float]]:
        """Return the value of `step`, if that is given, and each modeled output that `values` make finite."""
        outputs = {}
        for name in self.output_names:
            with contextlib.suppress(RunFailure):
                outputs[name] = _evaluate_source(self._sources[name], values, params, seconds)
        return _evaluate_source(self._step, values, params, seconds) if self._step else None, outputs


def _parse_formulas(
    reward_flag: str, reward_text: str | None, flag: str, texts: Mapping[str, str], functions: Collection[str]
) -> dict[str, Expression]:
    """Return the formulas by output name: `reward_text` for "reward", and `texts` for the others."""
    checks.require(DEFAULT_OBJECTIVE not in texts, f"{flag} cannot name {DEFAULT_OBJECTIVE!r}; give {reward_flag}")
    checks.check_limit(f"the number of {flag} formulas", len(texts), limits.METRICS // 2)
    formulas = {
        checks.validate_name(f"the name in {flag}", name): Expression(text, f"{flag} {name}", functions)
        for name, text in texts.items()
    }
    if reward_text is not None:
        formulas[DEFAULT_OBJECTIVE] = Expression(reward_text, reward_flag, functions)
    return formulas


def _select_reward_key(pattern_names: Sequence[str]) -> Key:
    if DEFAULT_NAME in pattern_names:
        return (DEFAULT_NAME,)
    checks.require(len(pattern_names) < 2, f"give --score, to compute the reward from {', '.join(pattern_names)}")
    return tuple(pattern_names) or _LAST_LINE


def _list_keys(sources: Iterable[Expression | Key | None]) -> list[Key]:
    keys = (key for each in sources if each for key in (each.keys if isinstance(each, Expression) else [each]))
    return list(dict.fromkeys(keys))


def _parse_path(name: str) -> Key:
    """Invert `format_key`."""
    first, *steps = name.split(".")
    return first, *(int(step) if re.fullmatch(r"-?[0-9]{1,9}", step) else step for step in steps)


def _evaluate_source(
    source: Expression | Key, values: Mapping[Key, object], params: Mapping[str, object], seconds: float
) -> float:
    def get_value(key: Key) -> float:
        if key not in values and key[0] not in params:
            raise RunFailure(f"no reward: the parameter {format_key(key)} is inactive, and a formula needs its value")
        return _convert_to_float(format_key(key), values[key] if key in values else params[str(key[0])])

    if not isinstance(source, Expression):
        return get_value(source)
    try:
        result = source.evaluate(get_value, {_DURATION_FUNCTION: seconds})
    except (ArithmeticError, ValueError) as error:
        raise RunFailure(f"no reward: {source.text} cannot be computed: {error}") from None
    return _convert_to_float(source.text, result)


def _read_last_line(stream: OutputStream) -> float:
    if not (line := stream.get_last_line()):
        raise RunFailure(f"no reward: {stream.name} is empty")
    hint = "; --pattern or --score can find one"
    return _convert_to_float(f"the last line of {stream.name}", _mark_truncation(line, stream), hint)


def _mark_truncation(value: str, stream: OutputStream) -> str:
    """Make `value` unparsable if the output stops at its decimal point, with no line end."""
    return f"{value}<end of output>" if value.endswith(".") and stream.text.endswith(value) else value


def _convert_to_float(label: str, value: object, hint: str = "") -> float:
    """Return `value` as a float within `limits.MAGNITUDE`, or raise a `RunFailure` that names `label`."""
    number = parse_number(value) if isinstance(value, str) else value
    if not isinstance(number, int | float):
        if isinstance(value, str) and re.fullmatch(r"\W?[\d.]+,\d[\d,.]*", value.strip()):
            hint = _COMMA_HINT
        raise RunFailure(f"no reward: {label} is not a number: {reprlib.repr(value)}{hint}")
    if not abs(number) <= limits.MAGNITUDE:
        raise RunFailure(f"no reward: {label} is {'too large' if abs(number) < math.inf else number}")
    return float(number)
