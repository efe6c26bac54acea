"""Decides which entries of the source directory a run directory copies, and which it shares through a symlink.

Within the limits, priority goes to what a run is most likely to write: the smallest directories and the newest files.
"""

import itertools
import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# These limits trade isolation against each worker's set-up time and disk space.
MAX_ENTRIES = 2_000  # Applies to the entries of mirrored subdirectories, and separately to copied files.
MAX_COPIED_BYTES = 128 * 2**20
_SMALL_FILE_BYTES = 2**20  # Files up to this size are copied before any larger one.
_ANCESTOR_COUNT = 3  # The number of consecutive `..` components that resolve as they do from the source directory.
_TOOL_DIRECTORY_NAMES = {".git", ".hg", ".svn", "node_modules"}


@dataclass
class MirrorPlan:
    """The contents of one mirrored directory before a run."""

    source: Path
    subdirectories: dict[str, "MirrorPlan"] = field(default_factory=dict)
    copies: set[str] = field(default_factory=set)
    symlinks: dict[str, str] = field(default_factory=dict)  # Targets by name.


def plan_mirror(source: Path, excluded: set[Path], required: set[Path], hidden: set[Path]) -> MirrorPlan:
    """Plan the mirror of `source`.

    Paths in `excluded` and `hidden` are left out. The parents of paths in `excluded` and `required` are always real
    directories, and files in `required` are copied first.
    """
    root = MirrorPlan(source)
    required_directories = {parent for path in excluded | required for parent in path.parents}
    files = sorted(
        _expand_directories(root, required_directories, excluded | hidden),
        key=lambda file: (file[1] not in required, file[2].st_size > _SMALL_FILE_BYTES, -file[2].st_mtime),
    )
    remaining_count, remaining_bytes = MAX_ENTRIES, MAX_COPIED_BYTES
    for plan, path, status in files:
        if status.st_size <= remaining_bytes and (remaining_count > 0 or path in required):
            del plan.symlinks[path.name]
            plan.copies.add(path.name)
            remaining_count, remaining_bytes = remaining_count - 1, remaining_bytes - status.st_size
    return root


def plan_ancestors(source: Path) -> list[MirrorPlan]:
    """Plan symlink-only mirrors of the ancestors of `source`, outermost first."""
    plans = [
        MirrorPlan(ancestor, symlinks={entry.name: entry.path for entry in list_entries(ancestor)})
        for ancestor in list_ancestors(source)[::-1]
    ]
    for parent, child in itertools.pairwise(plans):
        parent.symlinks.pop(child.source.name, None)
        parent.subdirectories[child.source.name] = child
    return plans or [MirrorPlan(source)]


def list_ancestors(source: Path) -> list[Path]:
    return list(source.parents[:_ANCESTOR_COUNT])


def _expand_directories(
    root: MirrorPlan, required_directories: set[Path], skipped: set[Path]
) -> Iterator[tuple[MirrorPlan, Path, os.stat_result]]:
    """Fill `root` with subdirectories and symlinks, breadth first. Yield the regular files, which could be copied."""
    queue, remaining_count = deque([root]), MAX_ENTRIES
    while queue:
        plan, entry_counts = queue.popleft(), {}
        expanded = {path.name for path in required_directories if path.parent == plan.source and path.name}
        for entry in list_entries(plan.source):
            path = plan.source / entry.name
            if path in skipped or entry.name in expanded:
                continue
            plan.symlinks[entry.name] = entry.path
            if entry.is_symlink():
                # A symlink to another entry of the source directory must lead to that entry's mirror.
                if root.source in (target := Path(os.path.realpath(path))).parents:
                    plan.symlinks[entry.name] = os.path.relpath(target, os.path.realpath(plan.source))
            elif not os.access(path, os.R_OK):
                continue
            elif entry.is_file():
                yield plan, path, entry.stat()
            elif remaining_count and entry.is_dir() and entry.name != "__pycache__" and not is_tool_directory(entry):
                entry_counts[entry.name] = 1 + len(list_entries(path, remaining_count))
        for name in sorted(entry_counts, key=entry_counts.__getitem__):
            if entry_counts[name] <= remaining_count:
                remaining_count -= entry_counts[name]
                del plan.symlinks[name]
                expanded.add(name)
        plan.subdirectories = {name: MirrorPlan(plan.source / name) for name in sorted(expanded)}
        queue += plan.subdirectories.values()


def is_tool_directory(entry: os.DirEntry[str]) -> bool:
    """Return True for version control metadata and package environments, which are large and which runs only read."""
    markers = "pyvenv.cfg", "conda-meta"
    return entry.name in _TOOL_DIRECTORY_NAMES or any(os.access(f"{entry.path}/{name}", os.F_OK) for name in markers)


def list_entries(directory: Path | str, max_count: int | None = None) -> list[os.DirEntry[str]]:
    """Return up to `max_count` entries, sorted by name, or none if `directory` cannot be listed."""
    try:
        with os.scandir(directory) as entries:
            return sorted(itertools.islice(entries, max_count), key=lambda entry: entry.name)
    except OSError:
        return []
