"""Disconnects every SQLite store of this process around a fork, and at exit.

A forked child does not inherit POSIX locks, but SQLite acts as if it did, even on connections that the child opens
itself. The parent could then delete the WAL that the child is writing. At exit, Python would close the connections in
any order and without checking the files.
"""

import atexit
import contextlib
import os
import threading
import weakref
from typing import Protocol


class Suspendable(Protocol):
    def suspend_connections(self) -> contextlib.AbstractContextManager[None]: ...


_stores: weakref.WeakSet[Suspendable] = weakref.WeakSet()
_registry_lock, _suspensions = threading.Lock(), contextlib.ExitStack()


def register_store(store: Suspendable) -> None:
    with _registry_lock:
        _stores.add(store)


def _suspend_stores() -> None:
    _registry_lock.acquire()
    for store in _stores.copy():
        _suspensions.enter_context(store.suspend_connections())


def _resume_stores() -> None:
    try:
        _suspensions.close()
    finally:
        _registry_lock.release()


@atexit.register
def _disconnect_stores() -> None:
    """A store reconnects if a later exit handler uses it."""
    try:
        _suspend_stores()
    finally:
        _resume_stores()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_suspend_stores, after_in_parent=_resume_stores, after_in_child=_resume_stores)
