"""Finds the shared files through which one run may have affected another run's reward.

There are three patterns:

- A collision: concurrent runs wrote a file, and it was then read.
- A stale read: a run read a file that an earlier run wrote, did not write it, and repeated one of its outputs.
- An accumulation: a run appended to a file that an earlier run wrote, and then read it.

Each is a suspicion. `RunSupervisor` confirms it with an exclusive run.
"""

import os
import re
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from loglip_cli.verification.access_monitor import AccessMonitor, RunAccesses
from loglip_cli.verification.scope import ProgramScope
from loglip_core.trial import Trial

_TAIL_BYTES = 256  # A file was appended to if these bytes before its previous end are unchanged.
_MAX_TRACKED_FILES = 10_000


class _LastWrite(NamedTuple):
    trial: Trial
    values: Mapping[str, float] | None
    size: int
    tail: bytes


@dataclass
class Suspicions:
    collisions: set[str] = field(default_factory=set)
    stale_reads: dict[str, Trial] = field(default_factory=dict)  # The trial that last wrote each file.
    accumulations: set[str] = field(default_factory=set)
    repeated_paths: set[str] = field(default_factory=set)  # Also written by a run that this one did not overlap.


class InterferenceDetector:
    """Thread-safe. Files at or below `shared_paths`, the values of --shared, are never suspected."""

    def __init__(self, monitor: AccessMonitor, shared_paths: Collection[str]) -> None:
        self.cleared_paths: set[str] = set()  # A stale read or an accumulation of these was not confirmed.
        self.output_paths: set[str] = set()  # Confirmed to be rewritten by runs, and so not caches.
        self._monitor, self._shared_prefixes = monitor, tuple(f"{path}/" for path in shared_paths)
        self._last_writes: dict[str, _LastWrite] = {}
        self._lock = threading.Lock()

    def inspect_run(self, run: RunAccesses, values: Mapping[str, float] | None, scope: ProgramScope) -> Suspicions:
        """Return the suspicions about a finished run with the modeled outputs `values`, and remember its writes."""
        suspicions = self.find_collisions(run, scope)
        with self._lock:
            for path in run.reads_before_write - run.write_counts.keys() - self.cleared_paths:
                last = self._last_writes.get(path)
                is_repeated = last and values and last.values and values.items() & last.values.items()
                if last and is_repeated and last.trial.params != run.trial.params:
                    suspicions.stale_reads[path] = last.trial
            for path in self._list_shared_writes(run, scope):
                last, is_read = self._last_writes.pop(path, None), path in run.reads_after_write
                # A file that is named by an absolute path is state that the program keeps on purpose.
                may_accumulate = is_read and path not in scope.absolute_paths and path not in self.cleared_paths
                size, tail = self._read_tail(path, None) if may_accumulate else (0, b"")
                if last and 0 < last.size < size and self._read_tail(path, last.size)[1] == last.tail:
                    suspicions.accumulations.add(path)
                self._last_writes[path] = _LastWrite(run.trial, values, size, tail)
                if len(self._last_writes) > _MAX_TRACKED_FILES:
                    del self._last_writes[next(iter(self._last_writes))]
        return suspicions

    def find_collisions(self, run: RunAccesses, scope: ProgramScope) -> Suspicions:
        """Return the `collisions` and `repeated_paths` of a run, which may still be active."""
        suspicions = Suspicions()
        for path in self._list_shared_writes(run, scope):
            # inotify merges simultaneous writes into one, so one is enough if every run would use the same name.
            has_fixed_name = path in scope.referenced_paths or path not in self._monitor.created_paths
            is_contended = run.write_counts[path] > 1 or (has_fixed_name and path not in run.reads_before_write)
            if path in run.reads_after_write and is_contended and run.concurrent_trials:
                suspicions.collisions.add(path)
            if (last := self._last_writes.get(path)) and last.trial not in run.concurrent_trials:
                suspicions.repeated_paths.add(path)
        return suspicions

    def _list_shared_writes(self, run: RunAccesses, scope: ProgramScope) -> list[str]:
        return [
            path
            for path in run.write_counts
            if not f"{path}/".startswith(self._shared_prefixes) and not self._is_named_by_trial(path, run, scope)
        ]

    def _is_named_by_trial(self, path: str, run: RunAccesses, scope: ProgramScope) -> bool:
        """Return True if a new path contains the number or a float parameter of a trial that could have written it."""
        if path in scope.referenced_paths or path not in self._monitor.created_paths:
            return False
        directory = os.path.dirname(path)
        while directory in self._monitor.new_directories:
            directory = os.path.dirname(directory)
        numbers = set(map(float, re.findall(r"\d+(?:\.\d+)?", path.removeprefix(directory))))
        return any(
            trial.number in numbers or any(type(v) is float and abs(v) in numbers for v in trial.params.values())
            for trial in (run.trial, *run.concurrent_trials)
        )

    def _read_tail(self, path: str, end: int | None) -> tuple[int, bytes]:
        """Return the offset `end`, which defaults to the file's size, and the bytes before it."""
        try:
            with self._monitor.ignore_read(path), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                end = file.seek(0, os.SEEK_END) if end is None else end
                start = file.seek(max(0, end - _TAIL_BYTES))
                return end, file.read(end - start)
        except OSError:
            return 0, b""
