"""Pins all of a server's threads to one core, on Linux, and moves them when that core is contended.

A call is handed between gRPC's threads several times, and each handoff to another core must first wake that core. The
GIL runs one thread at a time, so a second core slows a single call and about halves the throughput at full load.
The scheduler moves unpinned processes away. If the other process is pinned too, as a second server is, this one moves.
"""

import contextlib
import os
import random
import sys
import time

import psutil

SAMPLE_CPU_SECONDS = 0.1  # The server's own CPU time between load samples, so that an idle server takes none.
MIN_LOAD_DIFFERENCE = 0.25  # As a fraction of one core. Smaller differences are within the noise of the counters.


class Affinity:
    """A new thread inherits its creator's affinity, so threads are enumerated only when the core changes."""

    def __init__(self) -> None:
        self._allowed_cores = os.sched_getaffinity(0) if sys.platform == "linux" else set()
        self._last_sample_times = time.monotonic(), time.process_time()
        if len(self._allowed_cores) > 1:
            psutil.cpu_percent(percpu=True)  # Each reading covers the time since the previous one.
            self._pin_threads(psutil.Process().cpu_num())

    def rebalance(self) -> None:
        """Move to a core whose load is MIN_LOAD_DIFFERENCE below that of other processes on the current core."""
        last_wall_time, last_cpu_time = self._last_sample_times
        wall_time, cpu_time = time.monotonic(), time.process_time()
        if len(self._allowed_cores) < 2 or cpu_time - last_cpu_time < SAMPLE_CPU_SECONDS:
            return
        self._last_sample_times = wall_time, cpu_time
        loads = {core: percent / 100 for core, percent in enumerate(psutil.cpu_percent(percpu=True))}
        own_load = (cpu_time - last_cpu_time) / (wall_time - last_wall_time)
        max_load = loads.get(self._core, 0.0) - own_load - MIN_LOAD_DIFFERENCE
        candidates = [core for core in self._allowed_cores - {self._core} if loads.get(core, 1.0) < max_load]
        if candidates and random.getrandbits(1):  # Otherwise two servers on one core would always move together.
            self._pin_threads(random.choice(candidates))

    def _pin_threads(self, core: int) -> None:
        self._core = core
        if sys.platform == "linux":
            for thread in psutil.Process().threads():
                with contextlib.suppress(OSError):  # The thread has exited, or the call is not permitted.
                    os.sched_setaffinity(thread.id, {core})
