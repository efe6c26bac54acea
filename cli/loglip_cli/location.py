"""Selects the store or server that holds the studies, and resolves a study's name."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from typing import TYPE_CHECKING

from loglip_cli import defaults
from loglip_core import checks
from loglip_core.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from loglip import Client, Study

_INTERACTIVE_RETRY_TIMEOUT = 10.0  # Seconds. It covers a server restart, and reports a mistyped address quickly.
_MAX_LISTED_NAMES = 10


@dataclasses.dataclass(frozen=True)
class StudyLocation:
    store: str
    server: str | None

    @classmethod
    def from_flags(cls, store: str | None, server: str | None) -> StudyLocation:
        checks.require("" not in (store, server), "--store or --server is empty")  # As from an unset shell variable.
        if store and server:
            raise InvalidInput("give --store or --server, not both")
        server = server or (None if store else os.environ.get("LOGLIP_SERVER"))
        return cls(store or os.environ.get("LOGLIP_STORE") or defaults.STORE, server)

    @property
    def is_file(self) -> bool:
        return not self.server and "://" not in self.store

    @property
    def flags(self) -> list[str]:
        """The flags that select this location in another command. A database URL is replaced by a placeholder."""
        if self == StudyLocation.from_flags(None, None):
            return []
        return ["--server", self.server] if self.server else ["--store", self.store if self.is_file else "URL"]

    def __str__(self) -> str:
        return self.server or (self.store if self.is_file else "the database")  # A URL may contain a password.

    def open(self, create: bool = False, is_long_running: bool = False) -> Client:
        """`is_long_running` selects the SDK's retry timeout for a server, instead of the short interactive one."""
        if self.server:
            from loglip.remote.client import connect

            use_sdk_timeout = is_long_running or os.getenv("LOGLIP_PATIENCE")
            return connect(self.server, patience=None if use_sdk_timeout else _INTERACTIVE_RETRY_TIMEOUT)
        from loglip_server.embedded import open_store

        return open_store(self.store, create=create)


def find_study(client: Client, requested_name: str | None) -> tuple[str, Study]:
    """Find a study by its name, by its name without the hash suffix that `tune` adds, or as the only study."""
    if requested_name is not None:
        with contextlib.suppress(NotFound):
            return requested_name, client.study(requested_name)
    names = client.studies()
    pattern = ".*" if requested_name is None else rf"{re.escape(requested_name)}-[0-9a-f]{{8}}"
    matches = [name for name in names if re.fullmatch(pattern, name)]
    checks.require(len(matches) < 2, f"several studies match; specify one of: {_format_names(matches)}")
    if not matches:
        message = f"there is no study {requested_name!r}; there are {_format_names(names)}"
        raise NotFound(message if names else "there are no studies")
    return matches[0], client.study(matches[0])


def _format_names(names: list[str]) -> str:
    return ", ".join(names[:_MAX_LISTED_NAMES]) + ", ..." * (len(names) > _MAX_LISTED_NAMES)
