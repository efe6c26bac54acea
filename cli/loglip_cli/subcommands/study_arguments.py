"""The STUDY argument of a subcommand, and the decorators that resolve it to an open study."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from loglip_cli import options
from loglip_cli.location import StudyLocation, find_study
from loglip_core import limits
from loglip_core.errors import LoglipError

CHECKPOINT_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


def _complete_study_name(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[CompletionItem]:
    store, server = ctx.params.get("store"), ctx.params.get("server")
    with contextlib.suppress(LoglipError), StudyLocation.from_flags(store, server).open() as client:
        return [CompletionItem(name) for name in client.studies() if name.startswith(incomplete)]
    return []


STUDY = click.argument("name", metavar="STUDY", shell_complete=_complete_study_name)
OPTIONAL_STUDY = click.argument("name", metavar="[STUDY]", required=False, shell_complete=_complete_study_name)


def pass_study(function: Callable[..., None]) -> Callable[..., None]:
    """Add the location flags to a subcommand, and call it with the resolved name and the study."""

    @functools.wraps(function)
    def command(name: str | None, store: str | None, server: str | None, **arguments: Any) -> None:
        with StudyLocation.from_flags(store, server).open() as client:
            function(*find_study(client, name), **arguments)

    return options.location(command)


def pass_study_or_checkpoint(function: Callable[..., None]) -> Callable[..., None]:
    store_command = pass_study(function)

    @click.option("--checkpoint", type=CHECKPOINT_FILE, help="Read this file instead of a store.")
    @functools.wraps(store_command)
    def command(
        name: str | None, store: str | None, server: str | None, checkpoint: Path | None, **arguments: Any
    ) -> None:
        if checkpoint is None:
            store_command(name, store, server, **arguments)
        else:
            from loglip.study import Study

            function(name or checkpoint.stem, Study.restore(read_checkpoint(checkpoint)), **arguments)

    return command


def read_checkpoint(path: Path) -> bytes:
    with click.open_file(path, "rb") as file:
        return bytes(file.read(limits.CHECKPOINT_BYTES + 1))
