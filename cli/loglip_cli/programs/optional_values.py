"""Decides what a program's templates leave out when a parameter has no value, because it is inactive or None.

An argument or a variable that passes only that parameter is left out whole. Anywhere else the user must write a
section, `{name?...}`, since no rule could tell how much of the text belongs to the value.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from loglip_cli.programs.template import Guard, Template
from loglip_core import checks
from loglip_core.space import Choice, Space

_OPTION = re.compile(r"--?[^\W\d][\w.-]*")


def list_optional_names(space: Space) -> list[str]:
    return [name for name, each in space.items() if each.when or (isinstance(each, Choice) and None in each.values)]


def guard_arguments(arguments: Sequence[Template], optional_names: Collection[str]) -> None:
    """Guard `--depth={depth}`, and both words of `--depth {depth}`. The first argument, the program, is required."""
    for index in range(1, len(arguments)):
        argument, previous = arguments[index], arguments[index - 1]
        if (guard := _find_guard(argument, optional_names)) is None:
            continue
        if index > 1 and _OPTION.fullmatch(previous.text) and not argument.text.startswith("-"):
            checks.require(
                not argument.parts[0],
                f"{guard.name} can have no value, and {argument.text} may or may not belong to {previous.text}; "
                f"write {{{guard.name}?{argument.text}}}, and also {{{guard.name}?{previous.text}}} if it does",
            )
            previous.add_guard(guard)
        argument.add_guard(guard)


def guard_variables(variables: Iterable[Template], optional_names: Collection[str]) -> None:
    for variable in variables:
        if guard := _find_guard(variable, optional_names):
            variable.add_guard(guard)


def _find_guard(template: Template, optional_names: Collection[str]) -> Guard | None:
    """Return the guard for a template that is one word, such as depth={depth}, with one unguarded optional value."""
    names = template.list_unguarded_names()
    is_one_value = len(names) == len(template.placeholders) == 1 and not template.guards
    if is_one_value and names[0] in optional_names and re.fullmatch(r"[\w./:=+-]*", str(template.parts[0])):
        return Guard(names[0]) if re.fullmatch(r"[\w./%]*", "".join(map(str, template.parts[2:]))) else None
    return None


def check_guards(template: Template, optional_names: Collection[str], samples: Mapping[str, Sequence[object]]) -> None:
    """Raise `InvalidInput` for an optional value outside its section, or for a section that is always rendered."""
    for name in template.list_unguarded_names():
        checks.require(
            name not in optional_names,
            f"{template.label} has {{{name}}}, which can be inactive or None; "
            f"enclose the text to leave out in a section, as in {{{name}?{name}={{{name}}}}}",
        )
    for guard in sorted(template.guards):
        checks.require(
            guard.name in optional_names or not all(map(guard.is_met, samples[guard.name])),
            f"{template.label} has {{{guard.name}?...}}, but {guard.name} is never inactive, None or false; "
            "a flag needs the choices true and false",
        )
