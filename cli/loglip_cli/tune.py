"""The `loglip tune` subcommand."""

import os
import shlex
from pathlib import Path
from typing import Any

import click

from loglip.defaults import MAX_FAILURES
from loglip_cli import options
from loglip_cli.defaults import KEEP, RUNS
from loglip_cli.location import StudyLocation
from loglip_core import checks
from loglip_core.errors import InvalidInput

_SEPARATOR_HINT = "A program and its arguments go last, after --, as in: loglip tune ... -- ./sim --x {x}"


class _CommandWithProgram(click.Command):
    """Arguments after `--` are the program. The separator is required, so its flags are never parsed as loglip's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        try:
            remaining = super().parse_args(ctx, args[:end])
        except click.UsageError as error:
            if end < len(args) or not (isinstance(error, click.NoSuchOption) or "{" in "".join(args)):
                raise
            raise click.UsageError(f"{error.format_message()}\n{_SEPARATOR_HINT}", ctx) from None
        ctx.params["command"] = tuple(args[end + 1 :])
        return remaining


def _parse_config_path(_context: click.Context, _parameter: click.Parameter, arguments: tuple[str, ...]) -> Path | None:
    if len(arguments) > 1 or (arguments and not arguments[0].lower().endswith(".toml")):
        raise InvalidInput(f"expected one .toml file at most, got: {shlex.join(arguments)}\n{_SEPARATOR_HINT}")
    return Path(arguments[0]) if arguments else None


@click.command(cls=_CommandWithProgram)
@click.argument(
    "file", nargs=-1, metavar="[STUDY.toml] [-- PROGRAM ARGUMENTS...]", type=click.Path(), callback=_parse_config_path
)
@options.study
@click.option("--env", multiple=True, metavar="NAME=TEMPLATE", help="An environment variable for the program.")
@click.option("--input", multiple=True, metavar="FILE[=TEMPLATE_FILE]", help="A template file to render for each run.")
@click.option("--stdin", metavar="TEMPLATE", help="Text for the program's standard input.")
@click.option("--stdin-file", metavar="TEMPLATE_FILE", help="The same, from a file.")
@click.option("--output", multiple=True, metavar="FILE", help="Read the reward from this file, or stderr, not stdout.")
@click.option("--pattern", multiple=True, metavar="REGEX", help="Its last match is the reward, or gives named values.")
@click.option("--score", metavar="FORMULA", help="A JSON field, arithmetic such as 'cl / cd', or 'seconds()'.")
@click.option("--sem", metavar="FORMULA", help="The reward's standard error, written as --score is.")
@click.option("--metric", multiple=True, metavar="NAME=FORMULA", help="A named output, written as --score is.")
@click.option("--metric-sem", multiple=True, metavar="NAME=FORMULA", help="The standard error of a named output.")
@click.option(
    "--step", metavar="FORMULA", help="With --max-step, the step of a printed value. By default they are counted."
)
@click.option("--target", metavar="X", help="Stop once the recommendation's whole interval reaches this value.")
@click.option("--min-gain", metavar="FRACTION", help="Stop once less than this fraction of the gain so far remains.")
@click.option("--fail-on", multiple=True, metavar="REGEX", help="A run whose output matches this has failed.")
@click.option("--workers", type=int, metavar="N", help="Concurrent runs: 1 by default.")
@click.option("--timeout", metavar="TIME", help="For each run, such as 30, 5m or 2h. A run that takes longer fails.")
@click.option("--time-limit", metavar="TIME", help="For this command. The study can be resumed.")
@click.option("--max-output", metavar="SIZE", help="A run that prints more fails: 1G by default.")
@click.option(
    "--max-failures", type=int, metavar="N", help=f"Stop if the first N runs fail: {MAX_FAILURES} by default."
)
@click.option("--keep", type=click.Choice(KEEP), help=f"Which runs' files stay in {RUNS}: failed by default.")
@click.option("--log/--no-log", default=None, help="Keep a log of the trials, as by default.")
@click.option("--name", metavar="NAME", help="The study's name. By default, a hash of the command and the space.")
@click.option("--fresh", is_flag=True, help="Replace the study, once a run has succeeded.")
@click.option("--update", is_flag=True, help="Change the study's space and constraints to these, and keep its results.")
@options.previous_values
@click.option("--no-verify", is_flag=True, help="Resume even if the program's rewards have changed.")
@click.option("--shared", multiple=True, metavar="PATH", type=Path, help="A path that runs can safely share.")
@click.option("--quiet", is_flag=True, help="Show no progress.")
@click.option("--dashboard", is_flag=True, help="Serve the dashboard while the study runs, and print its URL.")
@options.location
def tune(file: Path | None, store: str, server: str, **flags: Any) -> None:
    """Run a program repeatedly to find its best configuration. The same command, given again, resumes.

    \b
      loglip tune --float x=0:1 --int n=1:64 --choice solver=a,b --maximize --budget 200 \\
          -- ./sim --x {x} -n {n} --solver {solver} --seed {seed}
      loglip tune study.toml --workers 4

    {NAME} stands for a parameter, and {NAME:.3f} formats it; there are also {seed}, {trial} and {folder}. {NAME?TEXT}
    is TEXT unless NAME is inactive or false. By default, the reward is the last line that the program prints. Most
    flags can be keys in STUDY.toml.
    """
    checks.require(os.name == "posix", "loglip tune needs Linux or macOS; on Windows, run it under WSL")
    from loglip_cli.tune_session import SessionOptions, TuneSession

    session_options = SessionOptions(*map(flags.pop, SessionOptions._fields))
    TuneSession(file, flags, StudyLocation.from_flags(store, server), session_options).run()
