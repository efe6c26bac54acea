"""Installs a temporary handler for SIGINT, SIGTERM and SIGHUP, which a forked child does not inherit.

An objective function may fork, as `multiprocessing.Pool` does, and expects SIGTERM to terminate its children.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

_original_handlers: dict[int, Any] = {}  # By signal number, while `handle_stop_signals` has replaced them.
_fork_state = threading.local()


@contextlib.contextmanager
def handle_stop_signals(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Install `handler` for each stop signal that has its default handler. Outside the main thread, do nothing."""
    can_install = threading.current_thread() is threading.main_thread() and not _original_handlers
    for number in _STOP_SIGNALS if can_install else ():
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
            _original_handlers[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        if can_install:
            _restore_handlers()


def _restore_handlers() -> None:
    while _original_handlers:
        signal.signal(*_original_handlers.popitem())


def _block_signals() -> None:
    """Block the handled signals during a fork, because Python discards those that a child receives as it starts."""
    _fork_state.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*_original_handlers])


def _restore_signal_mask() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _fork_state.mask)


def _reset_child_signals() -> None:
    _restore_handlers()
    _restore_signal_mask()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_block_signals, after_in_parent=_restore_signal_mask, after_in_child=_reset_child_signals
    )
