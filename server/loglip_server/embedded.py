"""`open_store`: a client whose service runs in the calling process, with no socket."""

import os
import weakref
from typing import Any

from loglip.remote.client import Client
from loglip.remote.options import read_retry_timeout
from loglip.remote.transport import Transport
from loglip_server import store
from loglip_server.service import Service


def open_store(location: str | os.PathLike[str], *, create: bool = True) -> Client:
    """Return a client of the studies in a SQLite file, or at a postgresql:// URL, with no server.

    Any number of processes may read and write one store at once, beside a server. With `create=False`, a store that
    does not exist raises `NotFound`. A call retries through a database outage, as with `connect`.
    """
    return Client(EmbeddedTransport(os.fspath(location), create))


class EmbeddedTransport(Transport):
    """Calls a `Service` directly. It can be pickled, and reopens the store after a fork."""

    def __init__(self, location: str, create: bool, is_reopening: bool = False) -> None:
        retry_timeout = read_retry_timeout(None)
        self._open_store(location, create, is_reopening)
        super().__init__((self._store.label,), retry_timeout)

    def _open_store(self, location: str, create: bool, is_reopening: bool) -> None:
        self._store = store.connect(location, create=create, is_reopening=is_reopening)
        self._service, self._pid = Service(self._store), os.getpid()
        # A pool's worker unpickles a copy with each task and never closes it, so garbage collection must.
        self._close_store = weakref.finalize(self, _close_if_owner, self._store, self._pid)
        self._close_store.atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return EmbeddedTransport, (self._store.location, False, True)

    async def _send(self, method: str, request: Any) -> Any:
        if self._pid != os.getpid():  # The connections belong to the parent, whose threads may have held locks.
            self._open_store(self._store.location, create=False, is_reopening=True)
        return self._service.methods[method](request, lambda: not self._closed.is_set())

    async def _disconnect(self) -> None:
        if self._pid == os.getpid():
            self._service.drain()
            self._close_store()


def _close_if_owner(opened_store: store.Store, owner_pid: int) -> None:
    if owner_pid == os.getpid():
        opened_store.close()
