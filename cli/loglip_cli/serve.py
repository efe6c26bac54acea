"""The `loglip serve` subcommand, and the access flags that `loglip dashboard` shares."""

import contextlib
import gc
import importlib
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from loglip.remote.addresses import DEFAULT_ADDRESS, is_loopback
from loglip.remote.credentials import FilePath, read_token
from loglip_cli import defaults
from loglip_cli.options import EXISTING_FILE
from loglip_core import checks
from loglip_core.errors import LoglipError

if TYPE_CHECKING:
    from loglip_server.access import AccessPolicy
    from loglip_server.metrics import Metrics

GC_THRESHOLD = 20_000  # Allocations between collections: more than a large batch keeps alive at once.
SWITCH_INTERVAL_SECONDS = 0.0005  # How long a slow study may hold the GIL, which every other call needs several times.


def _add_option(name: str, **attributes: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a click option that also reads the LOGLIP_* variable of the same name."""
    variable = "LOGLIP_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, envvar=variable, show_envvar=True, show_default=True, **attributes)


STORE_OPTION = _add_option(
    "--store", default=defaults.STORE, metavar="FILE|URL", help="A SQLite file, or a postgresql:// URL."
)


_ACCESS_OPTIONS = (
    _add_option("--tls-cert", type=EXISTING_FILE, help="The server's certificate chain, as PEM."),
    _add_option("--tls-key", type=EXISTING_FILE, help="Its private key."),
    _add_option(
        "--client-ca", type=EXISTING_FILE, help="Accept only clients with a certificate from these authorities."
    ),
    _add_option(
        "--token-file", type=EXISTING_FILE, help="Accept only calls with this bearer token, or LOGLIP_TOKEN's."
    ),
    _add_option("--read-token-file", type=EXISTING_FILE, help="A second, read-only token, or LOGLIP_READ_TOKEN's."),
    _add_option("--http-host", multiple=True, metavar="NAME", help="Also accept this Host header without TLS."),
    click.option("--insecure", is_flag=True, help="Accept other users and hosts without TLS and a credential."),
)


def add_access_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--http-host` and the flags that `build_access_policy` takes."""
    for option in reversed(_ACCESS_OPTIONS):
        command = option(command)
    return command


def build_access_policy(
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    client_ca: Path | None = None,
    token_file: FilePath | None = None,
    read_token_file: Path | None = None,
    insecure: bool = False,
) -> "AccessPolicy":
    from loglip_server.access import AccessPolicy

    token = read_token(os.environ.get("LOGLIP_TOKEN"), token_file)
    read_only_token = read_token(os.environ.get("LOGLIP_READ_TOKEN"), read_token_file)
    return AccessPolicy(tls_cert, tls_key, client_ca, token, insecure, read_only_token)


def require_web_extra() -> None:
    try:
        importlib.import_module("loglip_server.web.http_server")
    except ImportError as error:
        message = f'the dashboard and the HTTP API need the `web` extra: in a clone, run pip install ".[web]" ({error})'
        raise LoglipError(message) from None


def validate_listen_address(address: str, access: "AccessPolicy") -> None:
    """Fail before the store is created or migrated."""
    from loglip_server.listening import resolve_listen_address

    access.validate_address(address)
    resolve_listen_address(address)


def configure_logging() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")


@click.command()
@_add_option(
    "--address", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="Listen address. Port 0 picks a free port."
)
@STORE_OPTION
@_add_option("--http", metavar="HOST:PORT", help="Serve the dashboard and the HTTP API here too.")
@_add_option("--metrics", metavar="HOST:PORT", help="Serve Prometheus metrics here, over plain HTTP.")
@_add_option(
    "--study-metrics", type=click.IntRange(0, 1_000), default=0, metavar="N", help="Add gauges for up to N studies."
)
@add_access_options
def serve(
    address: str,
    store: str,
    http: str | None,
    metrics: str | None,
    study_metrics: int,
    http_host: tuple[str, ...],
    **access_flags: Any,
) -> None:
    """Serve studies over gRPC, until SIGTERM or Ctrl-C.

    The first line on stdout is the host:port that was bound. With --http, the second is the HTTP one. Logs go to
    stderr.
    """
    from loglip_server.server import Server, logger
    from loglip_server.store import connect

    configure_logging()
    access = build_access_policy(**access_flags)
    validate_listen_address(address, access)
    if http:
        require_web_extra()
        validate_listen_address(http, access)
    checks.require(metrics or not study_metrics, "--study-metrics needs --metrics")
    exporter = _start_metrics_server(metrics, access.insecure, study_metrics) if metrics else None
    with contextlib.closing(connect(store)) as opened_store:
        opened_store.prepare_to_serve()
        server, http_server = Server(opened_store, address, access, exporter), None
        if http:
            from loglip_server.web.http_server import HttpServer

            http_server = HttpServer(server.dispatch, http, access, http_host)

        def announce_address() -> None:
            # One write, since a reader may close the pipe after the first line.
            click.echo(f"{server.address}\n{http_server.address}" if http_server else server.address)
            logger.info("serving %s on %s", opened_store.label, server.address)
            if http_server:
                logger.info("dashboard at %s", http_server.url)
            if exporter:
                logger.info("metrics at http://%s/metrics", exporter.address)

        gc.freeze()  # A full collection would otherwise traverse every module while calls wait.
        gc.set_threshold(GC_THRESHOLD)
        sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
        server.serve_until_signal(announce_address, http_server)


def _start_metrics_server(address: str, insecure: bool, max_study_count: int) -> "Metrics":
    checks.require(is_loopback(address) or insecure, f"metrics have no TLS or token, so {address} needs --insecure")
    try:
        from loglip_server.metrics import Metrics
    except ImportError as error:
        raise LoglipError(f"--metrics needs loglip's `prometheus` extra: {error}") from None
    return Metrics(address, max_study_count)
