"""The `loglip` command: its table of subcommands, and the handling of their errors.

A subcommand's module is imported only when that subcommand is named, and the SDK only when it runs, so that help and
tab completion start quickly.
"""

import importlib
from typing import Any

import click
from click.shell_completion import CompletionItem

from loglip_cli.errors import EXIT_INTERRUPTED, get_exit_code
from loglip_core.errors import LoglipError

# For each subcommand: the module that defines its click command, and its summary in `loglip --help`.
_SUBCOMMANDS: dict[str, tuple[str, str]] = {
    "tune": ("tune", "Find a program's best configuration."),
    "report": ("subcommands.inspection", "Write a page that explains what a study found."),
    "best": ("subcommands.inspection", "Print the recommended configuration."),
    "pareto": ("subcommands.inspection", "Print the best trade-offs among several objectives."),
    "predict": ("subcommands.inspection", "Predict the outputs of any configuration."),
    "status": ("subcommands.inspection", "Count a study's trials."),
    "list": ("subcommands.inspection", "List the studies."),
    "log": ("subcommands.inspection", "Print the finished or the pending trials as CSV."),
    "create": ("subcommands.management", "Create a study for ask and tell."),
    "ask": ("subcommands.trials", "Lease the next trial, or a sheet of trials."),
    "tell": ("subcommands.trials", "Report, correct or discard a trial's result."),
    "step": ("subcommands.trials", "Report a trial's intermediate value."),
    "renew": ("subcommands.trials", "Renew a trial's lease."),
    "add": ("subcommands.management", "Learn from a CSV of earlier results."),
    "update": ("subcommands.management", "Change a study's parameters or constraints."),
    "extend": ("subcommands.management", "Add to a study's budget."),
    "export": ("subcommands.management", "Write a study's checkpoint to a file."),
    "import": ("subcommands.management", "Create a study from a checkpoint."),
    "delete": ("subcommands.management", "Delete a study."),
    "dashboard": ("dashboard", "Watch and operate studies in a browser."),
    "backup": ("backup", "Copy a store, even while it is in use."),
    "serve": ("serve", "Serve studies over gRPC."),
}


def _escape_message(message: str) -> str:
    from loglip.formatting import escape_control_characters

    return escape_control_characters(message)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUBCOMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{_SUBCOMMANDS[cmd_name][0]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _SUBCOMMANDS and not ctx.resilient_parsing:
            import difflib

            for match in difflib.get_close_matches(args[0], _SUBCOMMANDS, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {match!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _SUBCOMMANDS.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [name for name in _SUBCOMMANDS if name.startswith(incomplete)]
        subcommands = [CompletionItem(name, help=_SUBCOMMANDS[name][1]) for name in names]
        return subcommands + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(EXIT_INTERRUPTED)
        except BrokenPipeError:  # click exits silently when a reader, such as `head`, closes the pipe.
            raise
        except click.UsageError as error:  # Its message may quote an argument, such as a file name from a glob.
            raise click.UsageError(_escape_message(error.format_message()), error.ctx) from None
        except (LoglipError, OSError) as error:
            file_message = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
            click.echo(_escape_message(f"Error: {file_message or error}"), err=True)
            ctx.exit(get_exit_code(error))


@click.group(
    "loglip", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="loglip", message="loglip %(version)s")
def main() -> None:
    """Tune expensive, noisy things, with a checkpoint that does not grow.

    Begin with `loglip tune --help`.
    """
