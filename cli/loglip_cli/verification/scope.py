"""Finds the directories outside a run directory that a program is likely to read or write.

They are the source directory's tree, symlink targets, nearby directories, and paths that appear literally in the
command, the environment or a script. The search is bounded and may miss a path that the program computes.
"""

import os
import re
import shutil
import stat
import tempfile
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from loglip_cli.defaults import RUNS
from loglip_cli.programs.environment import SESSION_VARIABLE
from loglip_cli.programs.mirror_plan import is_tool_directory, list_ancestors, list_entries

# Limits on the directory entries that are visited, which bound the start-up time.
_MAX_SOURCE_ENTRIES = 50_000
_MAX_REFERENCED_ENTRIES = 10_000
_MAX_NEARBY_ENTRIES = 1_000  # Below the parent directory, and below a search path such as PYTHONPATH.
_MAX_VARIABLE_ENTRIES = 50  # Below the value of any other inherited variable.
_MAX_SCRIPT_COUNT = 50
_MAX_SCRIPT_BYTES = 2**16
_MAX_TOKENS_PER_TEXT = 200

_PATH_TOKEN = re.compile(r"[\w.~+@/-]*[./][\w.~+@/-]*|python3?")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_SYSTEM_PATH = re.compile(r"/(usr|bin|sbin|lib\w*|etc|System|Library)(/|$)")  # Read constantly by other processes.
_VIRTUAL_PATH = re.compile(r"/(dev|proc|sys|run)(/|$)")


class ProgramScope:
    """All paths are absolute strings with symlinks resolved."""

    def __init__(
        self, source_directory: Path, texts: Iterable[str], environment: Mapping[str, str], ignored: Collection[str]
    ) -> None:
        """`texts` are the program's arguments and templates. Paths in `ignored` are not entered."""
        self.source_directory = source = os.path.realpath(source_directory)
        self.directories: set[str] = set()  # To be watched, each without its subdirectories.
        self.referenced_paths: set[str] = set()  # Named literally; they need not exist.
        self.absolute_paths: set[str] = set()  # The subset that is named by an absolute path.
        self.static_dependencies: set[str] = set()  # Assumed to be read, because they are not watched.
        self.linked_prefixes: tuple[str, ...] = (f"{source}/",)  # Of the paths that a run reaches through symlinks.
        self._environment, self._ignored = environment, ignored
        self._visited: set[str] = set()
        self._scripts: set[str] = set()
        self._referenced_directories: list[str] = []
        # Directories that unrelated processes also use. Their subdirectories are not searched.
        self.public_directories = {"/", "/tmp", tempfile.gettempdir(), os.path.expanduser("~")}
        self.public_directories = set(map(os.path.realpath, self.public_directories))

        self._add_trees([source], _MAX_SOURCE_ENTRIES)
        for text in texts:
            self._add_references(text, source)
        self._add_trees(self._referenced_directories, _MAX_REFERENCED_ENTRIES)
        for name, value in environment.items():
            self._referenced_directories.clear()
            self._add_variable(name, value)
            self._add_trees(
                self._referenced_directories, _MAX_NEARBY_ENTRIES if name.endswith("PATH") else _MAX_VARIABLE_ENTRIES
            )
        ancestors = [str(path) for path in list_ancestors(Path(source))]
        self._add_trees([path for path in ancestors[:1] if path not in self.public_directories], _MAX_NEARBY_ENTRIES)
        self.directories |= {*ancestors, *self.public_directories} - {"/"}
        self.directories |= {cache for path in self.directories if os.path.isdir(cache := f"{path}/__pycache__")}

    def is_referenced(self, directory: str) -> bool:
        """Return True if `directory` is in the source tree, or is or contains a path that the program names."""
        return f"{directory}/".startswith(self.linked_prefixes) or any(
            directory in (path, os.path.dirname(path)) for path in self.referenced_paths
        )

    def _add_trees(self, roots: Iterable[str], max_entries: int) -> None:
        """Add `roots` and their subdirectories, breadth first, following symlinks."""
        queue = deque(roots)
        while queue:
            directory = queue.popleft()
            if directory in self._visited or directory in self._ignored or _VIRTUAL_PATH.match(directory):
                continue
            self._visited.add(directory)
            self.directories.add(directory)
            entries = list_entries(directory, max(0, min(max_entries, _MAX_REFERENCED_ENTRIES)))
            max_entries -= len(entries)
            for entry in entries:
                if entry.is_symlink():
                    target = os.path.realpath(entry.path)
                    if directory.startswith(self.source_directory):
                        self.linked_prefixes += (target,)
                    if os.path.isdir(target) and self._is_searchable(target):
                        queue.append(target)
                    elif os.path.isfile(target) and not _SYSTEM_PATH.match(target):
                        self.directories.add(os.path.dirname(target))
                elif entry.is_dir() and entry.name != RUNS and not is_tool_directory(entry):
                    queue.append(entry.path)

    def _is_searchable(self, directory: str) -> bool:
        return directory not in self.public_directories and not _SYSTEM_PATH.match(directory)

    def _add_variable(self, name: str, value: str) -> None:
        if name == "PATH":
            directories = {os.path.realpath(path) for path in value.split(os.pathsep) if os.path.isabs(path)}
            self.directories |= {path for path in directories if not _SYSTEM_PATH.match(path) and os.path.isdir(path)}
        elif not SESSION_VARIABLE.fullmatch(name):
            for path in value.split(os.pathsep):
                if path.startswith(("/", "../")):
                    self._add_path(path, self.source_directory)

    def _add_references(self, text: str, directory: str) -> None:
        """Add the paths in `text`, relative to the source directory and to `directory`, which contains the text."""
        text = _VARIABLE.sub(lambda match: self._environment.get(match[1], "."), text)
        tokens = [*text.split()[:2], *_PATH_TOKEN.findall(text)]  # The first words may be a program and its script.
        for token in list(dict.fromkeys(tokens))[:_MAX_TOKENS_PER_TEXT]:
            for base in {self.source_directory, directory}:
                self._add_path(os.path.expanduser(token) if token.startswith("~/") else token, base)
            if re.fullmatch(r"(.*/)?python[\d.]*", token):
                self._add_python_packages(token)

    def _add_path(self, token: str, base: str) -> None:
        if "\0" in token or not token.strip("/"):
            return
        path = os.path.realpath(os.path.join(base, token))
        if path in self._ignored or _VIRTUAL_PATH.match(path):
            return
        self.referenced_paths.add(path)
        if os.path.isabs(token):
            self.absolute_paths.add(path)
        try:
            mode = os.stat(path).st_mode
        except OSError:
            mode = 0
        if stat.S_ISDIR(mode):
            if self._is_searchable(path):
                self._referenced_directories.append(path)
        elif _SYSTEM_PATH.match(path):
            self.static_dependencies.update([path] if stat.S_ISREG(mode) else [])
        else:
            if (parent := os.path.dirname(path)) != "/" and os.path.isdir(parent):
                self.directories.add(parent)
            if stat.S_ISREG(mode):
                self._add_script(path)

    def _add_script(self, path: str) -> None:
        if path in self._scripts or len(self._scripts) >= _MAX_SCRIPT_COUNT:
            return
        self._scripts.add(path)
        try:
            with open(path, "rb") as file:
                data = file.read(_MAX_SCRIPT_BYTES)
        except OSError:
            return
        if b"\0" not in data:
            self._add_references(os.fsdecode(data), os.path.dirname(path))

    def _add_python_packages(self, interpreter: str) -> None:
        """Installing or upgrading a package changes the names in site-packages, through its dist-info directory."""
        command = os.path.join(self.source_directory, interpreter) if "/" in interpreter else interpreter
        if executable := shutil.which(command, path=self._environment.get("PATH")):
            for directory in Path(executable).parent.parent.glob("lib/python*/site-packages"):
                self.static_dependencies.add(os.path.realpath(directory))
