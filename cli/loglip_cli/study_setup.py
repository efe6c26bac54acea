"""Creates, joins and updates the stored study that the flags and TOML file of a subcommand describe."""

import contextlib
import shlex
from collections.abc import Iterator
from typing import cast

from loglip.formatting import format_params, format_value, print_to_stderr
from loglip.remote.client import Client
from loglip.study import Study
from loglip_cli.config import Config, build_space, get_spec_options, inherit_conditions, parse_params
from loglip_cli.earlier import ResultTable, add_earlier
from loglip_core import checks
from loglip_core.errors import AlreadyExists, InvalidInput, NotFound
from loglip_core.spec import Spec, SpecChanges

UPDATABLE_KEYS = ("parameter_constraints", "outcome_constraints", "max_exploration", "max_loss")
_FIXED_KEYS = ("direction", "objectives", "seed", "algorithm", "max_step")
_NO_BUDGET_MESSAGE = (
    "study {0} was created without a budget, and cannot be given one. Continue with --time-limit instead, or restart "
    "from its results: save them with `loglip log {0} -o old.csv`, then give --fresh --earlier old.csv"
)


def join_study(client: Client, name: str, config: Config) -> Study:
    """Create the study, or open it if its spec matches `config` in everything but the budget."""
    options = get_spec_options(config)
    with contextlib.suppress(NotFound):
        if (stored_budget := client.study(name).spec.budget) is not None:
            options["budget"] = stored_budget
        elif options.get("budget") is not None:
            raise AlreadyExists(_NO_BUDGET_MESSAGE.format(shlex.quote(name)))
    try:
        return client.create_study(name, config["space"], **options)
    except AlreadyExists as error:
        raise AlreadyExists(f"{error}; use `loglip update`, choose another name, or delete that study") from None


def update_study(study: Study, budget: int | None, earlier: ResultTable | None) -> None:
    """Raise the study's budget to `budget`, and add the rows of `earlier` that it does not have."""
    current_budget = study.status().budget
    if budget and current_budget and budget > current_budget:
        study.backend.raise_budget_to(budget)
    elif budget and current_budget and budget < current_budget:
        print_to_stderr(f"The study's budget is already {current_budget:,}, and a budget cannot be reduced.")
    add_earlier(study, earlier)


def apply_partial_config(study: Study, config: Config) -> bool:
    """Update what `config`, from `merge_config`, gives. Return whether the spec has changed."""
    stored = study.spec.space
    parameters = {**stored, **inherit_conditions(config.get("space", {}), stored)}
    space = build_space(parameters, config.get("when", {}))
    return apply_changes(study, build_changes(study.spec, config | {"space": space}))


def build_changes(old: Spec, config: Config) -> SpecChanges:
    """Return the changes to `old` that `config`, which has a whole `Space`, gives."""
    space = config["space"]
    _require_fixed_keys(old, config)
    previous_values = parse_params(space, config.get("previous_values", {}), "--previous: ")
    for name in previous_values:
        checks.require(name in space, f"--previous gives {name!r}, which is not a parameter")
    for name in space:
        if name not in old.space and name not in previous_values and not space.is_inactive_in(name, old.space):
            raise InvalidInput(
                f"the study has no parameter {name!r}; to add it, give the value that it had in the trials so far, "
                f"as in --previous {name}=VALUE"
            )
    changes = {key: config[key] for key in (*UPDATABLE_KEYS, "space", "log") if key in config}
    # A repeated command gives previous values of parameters that it has already added.
    changes["previous_values"] = {name: value for name, value in previous_values.items() if name not in old.space}
    return cast(SpecChanges, changes)


def apply_changes(study: Study, changes: SpecChanges) -> bool:
    """Update the study, and print each change. Return whether there was any."""
    old = study.spec
    study.update_spec(**changes)
    descriptions = list(_describe_changes(old, study.spec))
    for description in descriptions:
        print_to_stderr(f"Updated {description}")
    return bool(descriptions)


def _require_fixed_keys(spec: Spec, config: Config) -> None:
    for key in _FIXED_KEYS:
        if key in config and config[key] != getattr(spec, key):
            raise InvalidInput(f"an update cannot change {key}, which is {getattr(spec, key)!r}, not {config[key]!r}")
    start = parse_params(config["space"], config.get("start", {}), "start: ")
    for name, value in (spec.start or {}).items():
        checks.require(start.get(name, value) == value, f"an update cannot change start, in which {name} is {value!r}")


def _describe_changes(old: Spec, new: Spec) -> Iterator[str]:
    for name, parameter in new.space.items():
        if parameter != (previous := old.space.get(name, "absent")):
            yield f"parameter {name}: {parameter}, was {previous}"
    for key in (*UPDATABLE_KEYS, "log", "start"):
        if (value := getattr(new, key)) != getattr(old, key):
            yield f"{key}: {_format_option(value)}, was {_format_option(getattr(old, key))}"


def _format_option(value: object) -> str:
    if isinstance(value, tuple):
        return " and ".join(map(repr, value)) or "none"
    return format_params(value) if isinstance(value, dict) else format_value(value).lower()
