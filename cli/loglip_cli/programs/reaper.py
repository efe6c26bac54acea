"""Terminates every process that a run started, even after `tune` itself receives SIGKILL.

Each run is a POSIX session. A process group is not enough: shells, `timeout` and MPI launchers create their own.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterator

import psutil

# The delay between SIGTERM and SIGKILL, and the time for which output is still read after a program exits.
GRACE_SECONDS = 1.0

# Each line of stdin lists the active session ids. The pipe closes when this process exits for any reason. A shell
# waits for that, so a second Python interpreter starts only if sessions remain.
_SHELL_SCRIPT = 'sessions=$(tail -n 1); [ -z "$sessions" ] || exec "$@" $sessions'


def terminate_sessions(session_ids: Collection[int]) -> None:
    """Send SIGTERM to the sessions' processes and their descendants, then SIGKILL after `GRACE_SECONDS`."""
    processes: set[psutil.Process] = set()
    for signal_number in signal.SIGTERM, signal.SIGKILL:
        for pid in psutil.pids():
            try:
                if pid and os.getsid(pid) in session_ids and (process := psutil.Process(pid)) not in processes:
                    processes |= {process, *process.children(recursive=True)}
            except (OSError, psutil.Error):
                continue
        if not processes:
            break
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.send_signal(signal_number)
        deadline = time.monotonic() + GRACE_SECONDS
        while any(map(_is_running, processes)) and time.monotonic() < deadline:
            time.sleep(0.01)
    for session_id in session_ids:  # killpg also reaches a child that was forked while the pids were being listed.
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS returns EPERM for a group of zombies.
            os.killpg(session_id, signal.SIGKILL)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class ProcessReaper:
    """Reports the active sessions to a helper process that outlives this one. Thread-safe."""

    def __init__(self) -> None:
        self._helper = subprocess.Popen(
            ["/bin/sh", "-c", _SHELL_SCRIPT, "loglip-reaper", sys.executable, "-P", __file__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._session_ids: set[str] = set()
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def track_session(self, session_id: int) -> Iterator[None]:
        """Terminate the session when the context exits."""
        self._toggle_session(session_id)
        try:
            yield
        finally:
            terminate_sessions([session_id])
            self._toggle_session(session_id)

    def _toggle_session(self, session_id: int) -> None:
        assert self._helper.stdin
        with self._lock, contextlib.suppress(BrokenPipeError):  # Runs continue if the helper was killed.
            self._session_ids ^= {str(session_id)}
            self._helper.stdin.write(f"{' '.join(self._session_ids)}\n".encode())

    def close(self) -> None:
        self._helper.communicate()


if __name__ == "__main__":
    terminate_sessions({*map(int, sys.argv[1:])})
