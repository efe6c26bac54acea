"""The `loglip dashboard` subcommand, and the dashboard of `loglip tune --dashboard`."""

import contextlib
import os
import queue
import signal
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from loglip_cli import defaults
from loglip_cli.location import StudyLocation
from loglip_cli.serve import (
    add_access_options,
    build_access_policy,
    configure_logging,
    require_web_extra,
    validate_listen_address,
)
from loglip_core.errors import LoglipError

if TYPE_CHECKING:
    from loglip_server.access import AccessPolicy

__all__ = ["dashboard", "require_web_extra", "start_dashboard"]

DEFAULT_ADDRESS, FREE_PORT_ADDRESS = "127.0.0.1:8080", "127.0.0.1:0"


@click.command()
@click.option("--address", metavar="HOST:PORT", help=f"Listen address: {DEFAULT_ADDRESS}, or else a free port.")
@click.option("--store", metavar="FILE|URL", help=f"The store: LOGLIP_STORE, or else {defaults.STORE}.")
@click.option("--server", metavar="HOST:PORT", help="Show a server's studies instead. Also LOGLIP_SERVER.")
@add_access_options
def dashboard(
    address: str | None, store: str | None, server: str | None, http_host: tuple[str, ...], **access_flags: Any
) -> None:
    """Serve the dashboard and the HTTP API, until SIGTERM or Ctrl-C.

    The first line on stdout is the URL to open. A token is needed to sign in, and is also sent to --server.
    """
    require_web_extra()
    configure_logging()
    location, access = StudyLocation.from_flags(store, server), build_access_policy(**access_flags)
    if address is None:
        address = FREE_PORT_ADDRESS
        with contextlib.suppress(LoglipError):
            validate_listen_address(DEFAULT_ADDRESS, access)
            address = DEFAULT_ADDRESS
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()
    with _serve_dashboard(location, address, access, http_host) as url:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: signals.put(number))
        click.echo(url)
        click.echo(f"The dashboard of {location} is running. Press Ctrl-C to stop it.", err=True)
        signals.get()


@contextlib.contextmanager
def start_dashboard(location: StudyLocation, study_name: str) -> Iterator[str]:
    """Serve on a free loopback port in the background, and provide the URL of the study's page."""
    require_web_extra()
    from loglip_server.web.forms import build_url

    access = build_access_policy(token_file=os.environ.get("LOGLIP_TOKEN_FILE") or None)
    with _serve_dashboard(location, FREE_PORT_ADDRESS, access, ()) as url:
        yield build_url(f"{url}/study", name=study_name)


@contextlib.contextmanager
def _serve_dashboard(
    location: StudyLocation, address: str, access: "AccessPolicy", host_names: Sequence[str]
) -> Iterator[str]:
    from loglip_server.web.http_server import HttpServer
    from loglip_server.web.upstream import open_server_upstream, open_store_upstream

    validate_listen_address(address, access)
    opened = (
        open_server_upstream(location.server, access.token) if location.server else open_store_upstream(location.store)
    )
    with opened as upstream, contextlib.closing(HttpServer(upstream.dispatch, address, access, host_names)) as server:
        server.start()
        try:
            yield server.url
        finally:
            server.begin_shutdown()
            upstream.drain()
