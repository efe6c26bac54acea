"""Measures the time for which this process was suspended: by SIGSTOP, Ctrl-Z, a cgroup freezer or a paused VM.

None of these can be handled as a signal, so a heartbeat thread records gaps in the monotonic clock. System sleep
needs no correction where the kernel performs it, because the monotonic clock then stops too.
"""

import threading
import time

_HEARTBEAT_SECONDS = 0.05
_MIN_GAP_SECONDS = 0.25  # A shorter gap between heartbeats is attributed to scheduling delay.


class SuspensionClock:
    """Thread-safe."""

    def __init__(self) -> None:
        self._last_heartbeat, self._suspended_seconds = time.monotonic(), 0.0
        self._lock, self._is_closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._run_heartbeat, name="loglip-heartbeat", daemon=True).start()

    def get_suspended_seconds(self) -> float:
        """Return the total length of all gaps so far, including one that has only just ended."""
        with self._lock:
            now = time.monotonic()
            if now - self._last_heartbeat > _MIN_GAP_SECONDS:
                self._suspended_seconds += now - self._last_heartbeat - _HEARTBEAT_SECONDS
            self._last_heartbeat = now
            return self._suspended_seconds

    def get_active_time(self) -> float:
        """Return a monotonic time that does not advance during a suspension."""
        now = time.monotonic()
        return now - self.get_suspended_seconds()

    def close(self) -> None:
        self._is_closed.set()

    def _run_heartbeat(self) -> None:
        while not self._is_closed.wait(_HEARTBEAT_SECONDS):
            self.get_suspended_seconds()
