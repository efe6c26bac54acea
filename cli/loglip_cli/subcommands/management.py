"""The subcommands that change a study as a whole: `create`, `update`, `extend`, `add`, `export`, `import`, `delete`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from loglip.formatting import print_to_stderr
from loglip_cli import options
from loglip_cli.location import StudyLocation
from loglip_cli.output import print_result, print_status
from loglip_cli.output_files import FileKind, write_output
from loglip_cli.subcommands.study_arguments import CHECKPOINT_FILE, STUDY, pass_study, read_checkpoint
from loglip_core import checks, limits
from loglip_core.errors import NotFound

if TYPE_CHECKING:
    from loglip import Study

_STUDY_FILE = click.argument("file", required=False, metavar="[STUDY.toml]", type=options.EXISTING_FILE)


@click.command()
@click.argument("name", metavar="STUDY")
@_STUDY_FILE
@options.study
@click.option("--log/--no-log", default=None, help="Keep a log of the trials. By default, only with a budget.")
@options.location
def create(name: str, file: Path | None, store: str, server: str, as_json: bool, **flags: Any) -> None:
    """Create a study for `ask` and `tell`, or check that it exists with this spec."""
    from loglip_cli.config import get_spec_options, load_config
    from loglip_cli.earlier import read_earlier
    from loglip_cli.study_setup import join_study, update_study
    from loglip_core.spec import Spec

    config = load_config(file, flags)
    is_log_requested = config.get("log")
    config.setdefault("log", "budget" in config)
    spec = Spec.from_arguments(config["space"], **get_spec_options(config))
    earlier = read_earlier(config, spec)
    with StudyLocation.from_flags(store, server).open(create=True) as client:
        study = join_study(client, name, config)
        if is_log_requested and not study.spec.log:
            print_to_stderr(f"The study exists without a log. To start one: loglip update {shlex.quote(name)} --log")
        update_study(study, spec.budget, earlier)
        print_status(as_json, name, study)


@click.command()
@STUDY
@_STUDY_FILE
@options.updatable
@options.previous_values
@click.option("--log/--no-log", default=None, help="Start or stop logging trials.")
@pass_study
def update(name: str, study: Study, file: Path | None, as_json: bool, **flags: Any) -> None:
    """Change a study's parameters, constraints or limits, keeping what it has learned and its pending trials.

    \b
      loglip update oven --float heat=100:300
      loglip update oven --int minutes=10:60 --previous minutes=30

    What is not given stays as it is. Constraints replace all those of their kind, and '' removes them. The value
    `none` removes --max-exploration or --max-loss.
    """
    from loglip_cli.config import merge_config
    from loglip_cli.study_setup import apply_partial_config, update_study

    config = merge_config(file, flags)
    checks.require(config, "give a parameter, a constraint or a limit to change; see `loglip update --help`")
    if not apply_partial_config(study, config):
        print_to_stderr("The study already has this spec.")
    update_study(study, config.get("budget"), None)
    print_status(as_json, name, study)


@click.command()
@STUDY
@click.argument("increment", metavar="N")
@pass_study
def extend(name: str, study: Study, increment: str, as_json: bool) -> None:
    """Add N to a study's budget, keeping what it has learned."""
    from loglip_cli.config.values import parse_number

    study.extend(checks.validate_int("N", parse_number(increment), 1, limits.BUDGET))
    print_status(as_json, name, study)


@click.command()
@STUDY
@click.argument("file", metavar="FILE.csv", type=options.EXISTING_FILE)
@click.option("--reward-column", metavar="NAME", help="The reward column, if not reward or score.")
@click.option("--force", is_flag=True, help="Add every row, even if the study appears to have it.")
@pass_study
def add(name: str, study: Study, file: Path, reward_column: str | None, force: bool, as_json: bool) -> None:
    """Learn from earlier results: a column for each parameter and for each output. It spends no budget.

    Rows that the study already has from this file are not added again.
    """
    from loglip_cli import earlier

    earlier.add_file(study, file, reward_column, force)
    print_status(as_json, name, study)


@click.command()
@STUDY
@click.argument("file", type=options.OUTPUT_FILE)
@pass_study
def export(name: str, study: Study, file: Path, as_json: bool) -> None:
    """Write a study's checkpoint: its whole state, but not its log."""
    if write_output(file, data := study.checkpoint(), FileKind.CHECKPOINT):
        print_result(as_json, {"name": name, "file": file, "bytes": len(data)}, f"{file}: {len(data):,} bytes")


@click.command("import")
@click.argument("name", metavar="STUDY")
@click.argument("file", type=CHECKPOINT_FILE)
@options.location
def import_(name: str, file: Path, store: str | None, server: str | None, as_json: bool) -> None:
    """Create a study from a checkpoint, under an unused name."""
    data = read_checkpoint(file)
    with StudyLocation.from_flags(store, server).open(create=True) as client:
        print_status(as_json, name, client.restore(name, data))


@click.command()
@STUDY
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation. Only a terminal is asked.")
@options.location
def delete(name: str, yes: bool, store: str | None, server: str | None, as_json: bool) -> None:
    """Delete a study and its log permanently. STUDY must be the full name."""
    with StudyLocation.from_flags(store, server).open() as client:
        if name not in client.studies():
            raise NotFound(f"there is no study {name!r}; `loglip list` gives the full names")
        if not yes and sys.stdin.isatty():
            click.confirm(f"Delete {name} permanently?", abort=True, err=True)
        client.delete(name)
    print_result(as_json, {"deleted": name}, f"deleted {name}")
