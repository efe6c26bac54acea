"""The configuration of `tune` and `create`, merged from a TOML file and flags. Each key is the flag of that name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loglip import formatting
from loglip_cli.config.flags import convert_flags
from loglip_cli.config.schema import Config, validate_table
from loglip_cli.config.toml_file import read_toml
from loglip_cli.config.values import parse_number
from loglip_core import checks
from loglip_core.space import Choice, Parameter, Space

__all__ = [
    "Config",
    "build_space",
    "get_spec_options",
    "inherit_conditions",
    "load_config",
    "merge_config",
    "parse_params",
]

_SPEC_KEYS = (
    *("direction", "objectives", "budget", "seed", "algorithm", "start", "log", "max_step"),
    *("parameter_constraints", "outcome_constraints", "max_exploration", "max_loss"),
)


def load_config(file: Path | None, flags: Mapping[str, Any]) -> Config:
    """Return the configuration of a whole study, with a `Space` and with typed values in `start`."""
    config = merge_config(file, flags)
    checks.require(config.get("space"), "there is nothing to tune: give --float, --int or --choice, or a [space]")
    checks.require(
        "direction" in config or "objectives" in config,
        "give a direction: --maximize, --minimize or --objective, or `direction` or `objectives` in the file",
    )
    config["space"] = space = build_space(config["space"], config.pop("when", {}))
    if "start" in config:
        config["start"] = parse_params(space, config["start"], "start: ")
    return config


def merge_config(file: Path | None, flags: Mapping[str, Any]) -> Config:
    """Flags override the file. Paths in the file are relative to it, and those in flags to the current directory."""
    config: Config = {}
    if file is not None:
        table = read_toml(file)
        with checks.add_error_context(str(file)):
            config = validate_table(table, file.parent)
    overrides = validate_table(convert_flags(flags), Path())
    if "direction" in overrides or "objectives" in overrides:
        config = {key: value for key, value in config.items() if key not in ("direction", "objectives")}
    if "space" in overrides:
        overrides["space"] = inherit_conditions(overrides["space"], config.get("space", {}))
    for key, value in overrides.items():
        config[key] = {**config.get(key, {}), **value} if isinstance(value, dict) else value
    return config


def inherit_conditions(parameters: Mapping[str, Parameter], replaced: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """A flag that changes a parameter's range keeps the condition of the parameter that it replaces."""
    return {
        name: each.with_condition(replaced[name].when) if name in replaced and not each.when else each
        for name, each in parameters.items()
    }


def build_space(parameters: Mapping[str, Parameter], conditions: Mapping[str, Mapping[str, list[object]]]) -> Space:
    """Apply `conditions`, whose parent values may still be text, to `parameters`."""
    conditional_parameters = {}
    for name, condition in conditions.items():
        checks.require(name in parameters, f"when: the space has no parameter {name!r}")
        with checks.add_error_context(f"when: parameter {name!r}"):
            when = {
                key: [_parse_value(parameters.get(key), each) for each in texts] for key, texts in condition.items()
            }
        conditional_parameters[name] = parameters[name].with_condition(when)
    return Space({**parameters, **conditional_parameters})


def get_spec_options(config: Config) -> dict[str, Any]:
    return {"log": True} | {key: config[key] for key in _SPEC_KEYS if key in config}


def parse_params(space: Space, values: Mapping[str, object], error_prefix: str = "") -> dict[str, object]:
    """Convert each text in `values` to its parameter's type. `space` later reports an unknown name or choice."""
    params = {}
    for name, value in values.items():
        with checks.add_error_context(f"{error_prefix}parameter {name!r}"):
            params[name] = _parse_value(space.get(name), value)
    return params


def _parse_value(parameter: Parameter | None, value: object) -> object:
    if not isinstance(value, str) or parameter is None:
        return value
    if isinstance(parameter, Choice):
        matches = (choice for choice in parameter.values if formatting.format_value(choice) == value)
        return value if value in parameter.values else next(matches, value)
    return parse_number(value)
