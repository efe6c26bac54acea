"""The flags that several subcommands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from loglip_cli import defaults

F = TypeVar("F", bound=Callable[..., Any])

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


def _combine_decorators(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


location = _combine_decorators(
    click.option("--store", metavar="FILE|URL", help=f"The store: LOGLIP_STORE, or else {defaults.STORE}."),
    click.option("--server", metavar="HOST:PORT", help="Use a server instead. Also LOGLIP_SERVER."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
)

# The part of a study's spec that `update` can change.
updatable = _combine_decorators(
    click.option("--float", multiple=True, metavar="NAME=LOW:HIGH", help="A real parameter. Add :log or :STEP."),
    click.option("--int", multiple=True, metavar="NAME=LOW:HIGH", help="An integer parameter. Add :log or :STEP."),
    click.option("--choice", multiple=True, metavar="NAME=A,B", help="A categorical parameter. \\, is a comma."),
    click.option("--when", multiple=True, metavar="NAME:PARENT=A,B", help="NAME is used only if PARENT is A or B."),
    click.option(
        "--parameter-constraint",
        "parameter_constraints",
        multiple=True,
        metavar="FORMULA",
        help="Every trial meets it, as in 'a + b <= 1'.",
    ),
    click.option(
        "--outcome-constraint",
        "outcome_constraints",
        multiple=True,
        metavar="BOUND",
        help="A bound on an output's mean, as in 'memory <= 4096'.",
    ),
    click.option("--max-exploration", metavar="FRACTION", help="The largest fraction of trials that may explore."),
    click.option("--max-loss", metavar="X", help="How much worse than --start the trials' mean reward may be."),
)

previous_values = click.option(
    "--previous",
    "previous_values",
    multiple=True,
    metavar="NAME=VALUE",
    help="The value that an added parameter had in the trials so far.",
)

study = _combine_decorators(
    updatable,
    click.option("--maximize", is_flag=True, help="A higher reward is better."),
    click.option("--minimize", is_flag=True, help="A lower reward is better."),
    click.option(
        "--objective",
        "objectives",
        multiple=True,
        metavar="NAME=DIRECTION",
        help="A named output to maximize or minimize, in place of the reward.",
    ),
    click.option("--budget", metavar="N", help="Total trials; raise it to continue. Unlimited by default."),
    click.option("--max-step", metavar="N", help="The step at which a trial is complete. It enables pruning."),
    click.option("--start", multiple=True, metavar="NAME=VALUE", help="The current configuration, as a baseline."),
    click.option("--earlier", metavar="FILE.csv", help="Results to start from, a column for each parameter."),
    click.option("--reward-column", metavar="NAME", help="Their reward column, if not reward or score."),
    click.option("--algorithm", metavar="NAME", help="guided by default."),
    click.option("--seed", metavar="N", help="0 by default."),
)
