"""Builds a directory from a `MirrorPlan`, and restores it after a run by visiting only the entries that changed."""

import os
import shutil
import stat
from dataclasses import dataclass, field
from pathlib import Path

from loglip_cli.programs import file_watcher
from loglip_cli.programs.file_watcher import FileWatcher, Signature, get_signature
from loglip_cli.programs.mirror_plan import MirrorPlan

RUN_DIRECTORY_PREFIX = "loglip-trial-"  # The mirror of the parent directory ignores entries with this prefix.
_EVENT_MASK = file_watcher.WRITE_EVENTS | file_watcher.ATTRIB | file_watcher.CLOSE_NOWRITE


@dataclass
class MirrorContext:
    """State that all directories of one worker's mirror share."""

    watcher: FileWatcher
    is_local: bool  # False on a network file system, where inotify misses writes from other machines.
    read_sources: dict[str, Signature] = field(default_factory=dict)  # Of the copies read, as of the time of copying.
    copied_sources: set[str] = field(default_factory=set)  # The set from `FileWatcher.ignore_reads`.


class DirectoryMirror:
    """One mirrored directory. Its path is an argument of each call, because run directories are renamed."""

    def __init__(self, plan: MirrorPlan, path: Path, context: MirrorContext) -> None:
        """Create `path` and its contents."""
        self._plan, self._context = plan, context
        self._children: dict[str, DirectoryMirror] = {}
        self._copy_signatures: dict[str, Signature] = {}
        self._source_signatures: dict[str, Signature] = {}
        self._changed_names: set[str] = set()
        path.mkdir()
        for name in (*plan.symlinks, *plan.copies, *plan.subdirectories):
            self._create_entry(path, name)
        self._is_watched = context.watcher.watch_directory(str(path), _EVENT_MASK, self._handle_event)
        self._has_all_events = self._is_watched and context.is_local

    def restore_entries(self, path: Path, keep_directory: Path | None) -> None:
        """Undo a run's changes. New and modified entries are moved to `keep_directory`, or deleted if it is None."""
        plan, names = self._plan, self._changed_names
        if not self._has_all_events:
            names = {*os.listdir(path), *plan.symlinks, *plan.copies, *plan.subdirectories}
        if not self._is_watched:  # Any copy may have been read.
            self._context.read_sources |= {f"{plan.source}/{n}": each for n, each in self._source_signatures.items()}
        for name in names:
            if not name.startswith(RUN_DIRECTORY_PREFIX):
                self._restore_entry(path, name, keep_directory)
        for name, child in self._children.items():
            if child.may_have_changes():
                child.restore_entries(path / name, keep_directory and keep_directory / name)

    def may_have_changes(self) -> bool:
        children = self._children.values()
        return (
            bool(self._changed_names)
            or not self._has_all_events
            or any(map(DirectoryMirror.may_have_changes, children))
        )

    def clear_changes(self) -> None:
        """Discard the events that `restore_entries` itself caused."""
        self._changed_names.clear()
        for child in self._children.values():
            child.clear_changes()

    def _handle_event(self, name: str, mask: int) -> None:
        if mask & file_watcher.OVERFLOW:
            self._is_watched = self._has_all_events = False
        elif mask & file_watcher.CLOSE_NOWRITE:
            if name in self._source_signatures:
                self._context.read_sources[f"{self._plan.source}/{name}"] = self._source_signatures[name]
        elif not name.startswith(RUN_DIRECTORY_PREFIX):
            self._changed_names.add(name)

    def _restore_entry(self, directory: Path, name: str, keep_directory: Path | None) -> None:
        path = directory / name
        try:
            status = path.lstat()
        except FileNotFoundError:
            self._create_entry(directory, name)
            return
        is_directory = stat.S_ISDIR(status.st_mode)
        if stat.S_ISLNK(status.st_mode):
            is_unchanged = os.readlink(path) == self._plan.symlinks.get(name)
        elif is_directory:  # A recreated directory has lost its watch, so it is rebuilt.
            is_unchanged = name in self._children and name not in self._changed_names
        else:
            is_unchanged = get_signature(status) == self._copy_signatures.get(name)
        if is_unchanged:
            return
        if keep_directory:
            keep_directory.mkdir(parents=True, exist_ok=True)
            path.rename(keep_directory / name)
        elif is_directory:
            shutil.rmtree(path)
        else:
            path.unlink()
        self._create_entry(directory, name)

    def _create_entry(self, directory: Path, name: str) -> None:
        plan, path = self._plan, f"{directory}/{name}"
        if name in plan.symlinks:
            os.symlink(plan.symlinks[name], path)
        elif name in plan.subdirectories:
            self._children[name] = DirectoryMirror(plan.subdirectories[name], Path(path), self._context)
        elif name in plan.copies:
            source = f"{plan.source}/{name}"
            self._context.copied_sources.add(source)
            try:
                self._source_signatures[name] = get_signature(os.stat(source))
                shutil.copy2(source, path)
            except FileNotFoundError:  # The source was deleted after planning.
                return
            self._copy_signatures[name] = get_signature(os.lstat(path))
