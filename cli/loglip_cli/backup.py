"""The `loglip backup` subcommand."""

from pathlib import Path

import click

from loglip_cli.serve import STORE_OPTION


@click.command()
@STORE_OPTION
@click.argument("target", type=click.Path(dir_okay=False, path_type=Path))
def backup(store: str, target: Path) -> None:
    """Copy a SQLite store to the new file TARGET, even while it is in use.

    The copy is itself a store: pass it as --store to read it or to continue from it.
    """
    from loglip_server.store import back_up_store

    back_up_store(store, target)
