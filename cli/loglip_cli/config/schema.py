"""The keys of a study file, and the validation of each key's value."""

import difflib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from loglip import files
from loglip_cli.config import values
from loglip_core import checks, limits
from loglip_core.algorithms import registry
from loglip_core.errors import InvalidInput
from loglip_core.space import Choice, Float, Int, Parameter, Tree

Config: TypeAlias = dict[str, Any]
_Converter: TypeAlias = Callable[[Any], object]


def validate_table(table: dict[str, Any], base_directory: Path) -> Config:
    """Convert each value of `table`. Relative paths start from `base_directory`."""
    converters = _build_converters(base_directory)
    config: Config = {}
    for written_key, value in table.items():
        key = written_key.replace("-", "_")
        if key in ("maximize", "minimize"):
            if not checks.validate_bool(key, value):
                continue
            checks.require("direction" not in config, "give maximize or minimize, not both")
            key, value = "direction", key
        if key not in converters:
            matches = difflib.get_close_matches(key.lower(), converters, 1)
            hint = f"did you mean {matches[0]!r}?" if matches else f"the keys are {', '.join(sorted(converters))}"
            raise InvalidInput(f"there is no key {checks.abbreviate(written_key)}; {hint}")
        with checks.add_error_context(written_key):
            key, convert = key.removesuffix("_file"), converters[key]
            checks.require(key not in config, f"{key} is given twice")
            config[key] = convert(value)
    return config


def _build_converters(base_directory: Path) -> dict[str, _Converter]:
    def resolve_path(value: object) -> Path:
        # `Path.expanduser` raises for an unknown user.
        return base_directory / os.path.expanduser(values.validate_text(value))  # noqa: PTH111

    def read_template(value: object) -> str:
        """Preserve every byte, since the encoding is the program's."""
        return files.read_bytes(resolve_path(value), limits.TEMPLATE_BYTES).decode(errors="surrogateescape")

    def read_inputs(value: object) -> object:
        paths = value if isinstance(value, dict) else {name: name for name in values.validate_text_list(value)}
        return _convert_items(paths, read_template)

    convert_texts = functools.partial(_convert_items, convert=values.validate_text)
    return {
        **dict.fromkeys(("name", "direction", "stdin", "keep", "reward_column"), values.validate_text),
        **dict.fromkeys(("score", "sem", "step"), values.validate_text),
        **dict.fromkeys(("budget", "seed", "workers", "max_failures", "max_step"), values.parse_if_text),
        **dict.fromkeys(("target", "min_gain"), values.parse_if_text),
        **dict.fromkeys(("max_exploration", "max_loss"), values.parse_limit),
        **dict.fromkeys(("parameter_constraints", "outcome_constraints"), values.parse_constraints),
        **dict.fromkeys(("objectives", "metric", "metric_sem"), convert_texts),
        **dict.fromkeys(("start", "previous_values"), functools.partial(_convert_items, convert=values.parse_choice)),
        **dict.fromkeys(("output", "pattern", "fail_on"), values.validate_text_list),
        **dict.fromkeys(("timeout", "time_limit"), values.parse_duration),
        "max_output": values.parse_size,
        "log": functools.partial(checks.validate_bool, "the value"),
        "algorithm": _build_algorithm_options,
        "command": values.parse_command,
        "earlier": resolve_path,
        "stdin_file": read_template,
        "input": read_inputs,
        "space": functools.partial(_convert_items, convert=_build_parameter),
        "when": functools.partial(_convert_items, convert=_convert_condition),
        "env": functools.partial(_convert_items, convert=values.format_argument),
    }


def _convert_items(table: object, convert: _Converter) -> dict[str, object]:
    if not isinstance(table, dict):
        raise InvalidInput(f"expected a table of names, got {checks.abbreviate(table)}")
    converted = {}
    for name, value in table.items():
        with checks.add_error_context(name):
            converted[name] = convert(value)
    return converted


def _build_algorithm_options(value: object) -> object:
    options = dict(value) if isinstance(value, dict) else {"name": value}
    return registry.create_options(options.pop("name", registry.DEFAULT_ALGORITHM), options)


def _convert_condition(table: object) -> dict[str, object]:
    """Return the values of each parent. A single value need not be in a list."""
    return _convert_items(table, lambda each: [*map(values.parse_choice, each if isinstance(each, list) else [each])])


def _build_parameter(table: Any) -> Parameter:
    match table:
        case {"when": condition, **rest}:
            with checks.add_error_context("when"):
                parent_values = _convert_condition(condition)
            return _build_parameter(rest).with_condition(parent_values)
        case {"float": [low, high], **rest} if rest.keys() <= {"log", "step"}:
            return Float(*map(values.parse_if_text, (low, high)), log=table.get("log", False), step=table.get("step"))
        case {"int": [low, high], **rest} if rest.keys() <= {"log", "step"}:
            return Int(*map(values.parse_if_text, (low, high)), log=table.get("log", False), step=table.get("step", 1))
        case {"choice": choices, **rest} if not rest:
            return Choice([*map(values.parse_choice, choices)] if isinstance(choices, list) else choices)
        case {"tree": taxonomy, **rest} if not rest:
            return Tree(taxonomy)
    forms = "{ float = [LOW, HIGH] } or { int = [LOW, HIGH] }, with an optional log or step; { choice = [...] }"
    hint = "" if isinstance(table, dict) else ". A key of the study itself must precede the first [table]"
    raise InvalidInput(f"expected {forms}; or {{ tree = {{...}} }}; got {checks.abbreviate(table)}{hint}")
