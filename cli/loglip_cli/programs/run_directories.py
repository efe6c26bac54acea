"""A pool of private working directories, in which relative paths resolve as they do in the source directory.

A run directory mirrors the source directory, and lies inside mirrors of its ancestors. Declared inputs and outputs are
left out, so a stale output is never read as a reward. Between runs a directory is restored and renamed, which is much
faster than building another.
"""

import contextlib
import fcntl
import itertools
import os
import shutil
import socket
import tempfile
from collections.abc import Collection
from pathlib import Path, PurePath

import psutil

from loglip_cli.programs.file_watcher import FileWatcher, Signature
from loglip_cli.programs.mirror import RUN_DIRECTORY_PREFIX, DirectoryMirror, MirrorContext
from loglip_cli.programs.mirror_plan import MirrorPlan, list_entries, plan_ancestors, plan_mirror

_LOCAL_FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"}


class RunDirectory:
    """One worker's mirror of the source directory, at `path`, and of its ancestors, at `root`."""

    def __init__(self, root: Path, plan: MirrorPlan, ancestor_plans: list[MirrorPlan], context: MirrorContext) -> None:
        self.root, self.plan, self._context = root, plan, context
        self.path = root.joinpath(
            *(ancestor.source.name for ancestor in ancestor_plans[1:]), f"{RUN_DIRECTORY_PREFIX}new"
        )
        with context.watcher.ignore_reads() as context.copied_sources:
            self._ancestors = DirectoryMirror(ancestor_plans[0], root, context)
            self._mirror = DirectoryMirror(plan, self.path, context)

    def restore_contents(self, keep_directory: Path | None) -> dict[str, Signature]:
        """Undo a run's changes, and return the source files whose copies it read."""
        context = self._context
        with context.watcher.lock:
            context.watcher.dispatch_events()
            for mirror, path, destination in (
                (self._mirror, self.path, keep_directory),
                (self._ancestors, self.root, None),
            ):
                if mirror.may_have_changes():
                    with context.watcher.ignore_reads() as context.copied_sources:
                        mirror.restore_entries(path, destination)
                    mirror.clear_changes()
            read_sources, context.read_sources = context.read_sources, {}
        return read_sources


class RunDirectoryPool:
    """Thread-safe. Creates its directories, and the kept ones, in `study_directory`."""

    def __init__(
        self,
        source_directory: Path,
        study_directory: Path,
        watcher: FileWatcher,
        excluded_paths: Collection[PurePath],
        program_paths: Collection[PurePath],
        hidden_paths: Collection[Path],
    ) -> None:
        """`excluded_paths` and `hidden_paths` are left out of the mirror; the parents of the former are created.

        A file in `program_paths` is always copied, because a program can resolve a symlink back to its source.
        """
        self._source_directory = source = source_directory.resolve()
        paths = [source / path for path in program_paths if not any(part.startswith(".") for part in path.parts)]
        regular_files = {Path(path).resolve() for path in filter(os.path.isfile, paths)}
        self._required = {path for path in paths if path in regular_files and source in path.parents}
        self._excluded = {source / path for path in excluded_paths}
        self._hidden = {Path(os.path.realpath(path)) for path in hidden_paths}
        self._watcher = watcher
        self._idle: list[RunDirectory] = []
        self._worker_numbers = itertools.count()
        self.update_plan()
        study_directory.parent.mkdir(parents=True, exist_ok=True)
        study_directory.mkdir(mode=0o700, exist_ok=True)
        self._study_directory = study_directory.resolve()
        self._is_local = _is_local_file_system(self._study_directory)
        prefix = f"running-{socket.gethostname()}-"
        _remove_abandoned_directories(self._study_directory, prefix)
        self._root = Path(tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-", dir=self._study_directory))
        self._root_descriptor = os.open(self._root, os.O_RDONLY)
        with contextlib.suppress(OSError):  # Some network file systems have no flock.
            fcntl.flock(self._root_descriptor, fcntl.LOCK_SH)

    def update_plan(self) -> None:
        """Make later runs see the current contents of the source directory."""
        self._ancestor_plans = plan_ancestors(self._source_directory)
        self._plan = plan_mirror(self._source_directory, self._excluded, self._required, self._hidden)

    def has_copy(self, source_path: Path) -> bool:
        plan: MirrorPlan | None = self._plan
        if self._source_directory not in source_path.parents:
            return False
        for name in source_path.parent.relative_to(self._source_directory).parts:
            plan = plan.subdirectories.get(name) if plan else None
        return plan is not None and source_path.name in plan.copies

    def acquire_directory(self, trial_number: int) -> RunDirectory:
        try:
            while (directory := self._idle.pop()).plan is not self._plan:
                shutil.rmtree(directory.root, ignore_errors=True)
        except IndexError:
            root, context = self._root / str(next(self._worker_numbers)), MirrorContext(self._watcher, self._is_local)
            directory = RunDirectory(root, self._plan, self._ancestor_plans, context)
        directory.path = directory.path.rename(directory.path.with_name(f"{RUN_DIRECTORY_PREFIX}{trial_number}"))
        return directory

    def release_directory(self, directory: RunDirectory, keep_directory: Path | None) -> dict[str, Signature]:
        """Move the run's inputs and outputs to `keep_directory`, or delete them. Return the source files it read."""
        try:
            read_sources = directory.restore_contents(keep_directory)
            directory.path.stat()
        except OSError:  # The program removed part of the directory, or its permissions.
            shutil.rmtree(directory.root, ignore_errors=True)
            return {}
        self._idle.append(directory)
        return read_sources

    def create_keep_directory(self, trial_number: int) -> Path:
        """Create trial-N, readable only by its owner. An existing trial-N is renamed to trial-N.1, trial-N.2, ..."""
        path = self._study_directory / f"trial-{trial_number}"
        if path.exists():
            backups = (path.with_suffix(f".{index}") for index in itertools.count(1))
            path.rename(next(backup for backup in backups if not backup.exists()))
        path.mkdir(mode=0o700)
        return path

    def close(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)
        os.close(self._root_descriptor)
        for directory in self._study_directory, self._study_directory.parent:
            with contextlib.suppress(OSError):  # Not empty if files were kept.
                directory.rmdir()


def _remove_abandoned_directories(study_directory: Path, prefix: str) -> None:
    """Remove the pools of killed commands. The lock protects a live pool whose pid is in another pid namespace."""
    for entry in list_entries(study_directory):
        pid = entry.name.removeprefix(prefix).partition("-")[0]
        if entry.name.startswith(prefix) and pid.isdigit() and not psutil.pid_exists(int(pid)):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, descriptor := os.open(entry, os.O_RDONLY))
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                except OSError:  # The file system has no flock, so the pid decides.
                    pass
                shutil.rmtree(entry, ignore_errors=True)


def _is_local_file_system(path: Path) -> bool:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    return bool(mounts) and max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype in _LOCAL_FILE_SYSTEMS
