"""The wall clock for leases and durations, compensated for clock steps.

Timestamps must be wall-clock times, because they are stored and shared between processes. A step of the wall clock, or
a suspend of the machine, changes its offset from the monotonic clock. An engine stores the offset of its timestamps,
so they can be shifted by any step that this process has observed since, even if the study was not in memory then.
"""

import time

from loglip_core.engine import StudyEngine

_MIN_STEP_SECONDS = 1.0
_OFFSET_TOLERANCE_SECONDS = 0.001  # Processes on one machine measure the same offset to within this.
_HISTORY_SIZE = 100


def _measure_offset() -> float:
    """Return the offset from the fastest of several readings, since a thread can be preempted between two clocks."""
    readings = [(time.monotonic(), time.time(), time.monotonic()) for _ in range(3)]
    monotonic_time, wall_time, _ = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall_time - monotonic_time


_offsets = [_measure_offset()]  # Every offset that this process has observed, latest last.


def synchronize(engine: StudyEngine) -> float:
    """Shift the timestamps of `engine` by any clock step since they were taken, and return the current time."""
    now = time.time()
    if abs(now - time.monotonic() - _offsets[-1]) >= _MIN_STEP_SECONDS:
        if abs((measured_offset := _measure_offset()) - _offsets[-1]) >= _MIN_STEP_SECONDS:
            _offsets[:] = [*_offsets, measured_offset][-_HISTORY_SIZE:]
        now = time.time()
    offset = _offsets[-1]
    if engine.clock_offset != offset:
        # An unknown offset is from another machine or an earlier boot, whose wall clock is taken to be correct.
        is_known = any(abs(engine.clock_offset - known) <= _OFFSET_TOLERANCE_SECONDS for known in _offsets)
        if is_known and abs(step := offset - engine.clock_offset) >= _MIN_STEP_SECONDS:
            engine.tracker.shift_timestamps(step)
        engine.clock_offset = offset
    return now
