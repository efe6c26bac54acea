"""Records which files outside the run directories are read and written while each run is active.

An event has no process id, so it is recorded for every active run, and may come from an unrelated process. A record is
therefore used only to trigger a check, never as its result.
"""

import contextlib
import functools
import os
import re
import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from loglip_cli.defaults import RUNS
from loglip_cli.programs import file_watcher
from loglip_cli.programs.file_watcher import FileWatcher, Signature, get_signature
from loglip_cli.programs.mirror_plan import list_entries
from loglip_cli.verification.scope import ProgramScope
from loglip_core.trial import Trial

_EVENT_MASK = file_watcher.WRITE_EVENTS | file_watcher.CLOSE_NOWRITE | file_watcher.ACCESS
_SQLITE_FILE = re.compile(r"\.(db|sqlite3?)(-wal|-shm|-journal)?$")  # SQLite does its own locking.
_MAX_SCANNED_ENTRIES = 5_000  # In all directories without a watch; they are scanned before and after each run.
_MAX_NEW_DIRECTORIES = 1_000


@dataclass(eq=False)
class RunAccesses:
    """The accesses during one run. A write lasts from a file's first change until it is closed."""

    trial: Trial
    start_time_ns: int = field(default_factory=time.time_ns)
    concurrent_trials: list[Trial] = field(default_factory=list)
    write_counts: Counter[str] = field(default_factory=Counter)
    reads_before_write: set[str] = field(default_factory=set)  # Includes reads of files that were never written.
    reads_after_write: set[str] = field(default_factory=set)
    deleted_paths: set[str] = field(default_factory=set)  # Since the end of the previous run.


class AccessMonitor:
    """Thread-safe. A directory that inotify cannot watch is scanned, and its access times stand in for reads."""

    def __init__(self, watcher: FileWatcher, ignored_paths: Collection[str]) -> None:
        self.created_paths: set[str] = set()
        self.new_directories: set[str] = set()
        self._watcher, self._ignored_paths = watcher, ignored_paths
        self._active_runs: list[RunAccesses] = []
        self._open_writes: set[str] = set()
        self._deleted_paths: set[str] = set()
        self._directories: set[str] = set()
        self._scanned_directories: list[str] = []
        self._snapshot: dict[str, tuple[Signature, int]] = {}  # The signature and access time of each scanned file.

    def watch_scope(self, scope: ProgramScope) -> None:
        with self._watcher.lock:
            self._scope = scope
            # The source directory's tree comes first, in case the watch limit or the scan limit is reached.
            for path in sorted(scope.directories, key=lambda path: (not path.startswith(scope.source_directory), path)):
                if path not in self._directories:
                    self._watch_directory(path)
            self._snapshot = self._take_snapshot()

    def list_scanned_files(self) -> list[str]:
        """Return the files whose reads cannot be observed reliably."""
        return list(self._snapshot)

    @contextlib.contextmanager
    def record_run(self, trial: Trial) -> Iterator[RunAccesses]:
        with self._watcher.lock:
            self._collect_events()
            run = RunAccesses(trial, concurrent_trials=[other.trial for other in self._active_runs])
            for other in self._active_runs:
                other.concurrent_trials.append(trial)
            self._active_runs.append(run)
        try:
            yield run
        finally:
            with self._watcher.lock:
                self._collect_events()
                for active_run in self._active_runs:
                    active_run.deleted_paths |= self._deleted_paths
                self._deleted_paths.clear()
                self._active_runs.remove(run)

    @contextlib.contextmanager
    def pause_events(self) -> Iterator[None]:
        """Bring the records of the active runs up to date, and keep them unchanged until the context exits."""
        with self._watcher.lock:
            self._collect_events()
            yield

    @contextlib.contextmanager
    def ignore_read(self, path: str) -> Iterator[None]:
        """Keep this process's own read of `path` out of the records."""
        with self._watcher.ignore_reads() as paths:
            paths.add(path)
            yield

    def _watch_directory(self, path: str) -> None:
        self._directories.add(path)
        is_watched = self._watcher.watch_directory(path, _EVENT_MASK, functools.partial(self._handle_event, path))
        if not is_watched and self._scope.is_referenced(
            path
        ):  # A scan is too slow for directories that are merely nearby.
            self._scanned_directories.append(path)

    def _handle_event(self, directory: str, name: str, mask: int) -> None:
        path = f"{directory}/{name}"
        if mask & file_watcher.OVERFLOW:
            self._recover_lost_events(directory)
        elif path in self._ignored_paths:
            return
        elif mask & file_watcher.IS_DIRECTORY:
            if mask & (file_watcher.CREATE | file_watcher.MOVED_TO):
                self._add_new_directory(path)
        elif mask & file_watcher.CLOSE_NOWRITE:
            self._record_read(path)
        elif mask & file_watcher.ACCESS:  # Needed only for a read through a descriptor that is also open for writing.
            if path in self._open_writes and not _SQLITE_FILE.search(name):
                self._record_read(path)
        elif name.endswith(".pyc") or mask & (file_watcher.DELETE | file_watcher.MOVED_FROM):
            self._open_writes.discard(path)
            self._deleted_paths.add(path)
        else:
            if mask & file_watcher.CREATE:
                self.created_paths.add(path)
            if path not in self._open_writes:
                self._record_write(path, 1)
            if mask & (file_watcher.CLOSE_WRITE | file_watcher.MOVED_TO):
                self._open_writes.discard(path)
            else:
                self._open_writes.add(path)

    def _add_new_directory(self, path: str) -> None:
        scope, parent = self._scope, os.path.dirname(path)
        is_referenced = any(f"{each}/".startswith(f"{path}/") for each in scope.referenced_paths)
        is_nearby = parent in scope.referenced_paths or f"{parent}/".startswith(f"{scope.source_directory}/")
        is_relevant = is_referenced or (is_nearby and parent not in scope.public_directories)
        if (
            is_relevant
            and os.path.basename(path) not in ("__pycache__", RUNS)
            and len(self.new_directories) < _MAX_NEW_DIRECTORIES
        ):
            self.new_directories.add(path)
            self._watch_directory(path)
            for entry in list_entries(path, _MAX_SCANNED_ENTRIES):  # These were created before the watch.
                self.created_paths.add(entry.path)
                if entry.is_dir(follow_symlinks=False):
                    self._add_new_directory(entry.path)
                else:
                    self._record_write(entry.path, 2)
                    self._record_read(entry.path)

    def _recover_lost_events(self, directory: str) -> None:
        """Record several writes and a read of each file that changed since the oldest active run began."""
        start_time_ns = min((run.start_time_ns for run in self._active_runs), default=time.time_ns())
        for entry in list_entries(directory, _MAX_SCANNED_ENTRIES):
            with contextlib.suppress(OSError):
                if entry.is_file() and entry.stat().st_ctime_ns >= start_time_ns:
                    self._record_write(entry.path, 2)
                    self._record_read(entry.path)

    def _record_write(self, path: str, count: int) -> None:
        if path not in self._ignored_paths:
            for run in self._active_runs:
                run.write_counts[path] += count

    def _record_read(self, path: str) -> None:
        for run in self._active_runs:
            (run.reads_after_write if path in run.write_counts else run.reads_before_write).add(path)

    def _collect_events(self) -> None:
        self._watcher.dispatch_events()
        if not self._scanned_directories:
            return
        previous, self._snapshot = self._snapshot, self._take_snapshot()
        for path, (signature, access_time_ns) in self._snapshot.items() - previous.items():
            old_signature, old_access_time_ns = previous.get(path, (None, None))
            if old_signature is None:
                self.created_paths.add(path)
            if signature != old_signature:
                self._record_write(path, 2)  # The number of writes is unknown, so several are assumed.
            if access_time_ns != old_access_time_ns:
                self._record_read(path)

    def _take_snapshot(self) -> dict[str, tuple[Signature, int]]:
        snapshot, remaining_count = {}, _MAX_SCANNED_ENTRIES
        for directory in self._scanned_directories:
            entries = list_entries(directory, remaining_count)
            remaining_count -= len(entries)
            for entry in entries:
                with contextlib.suppress(OSError):
                    if entry.is_file(follow_symlinks=False) and entry.path not in self._ignored_paths:
                        snapshot[entry.path] = get_signature(entry.stat()), entry.stat().st_atime_ns
        return snapshot
