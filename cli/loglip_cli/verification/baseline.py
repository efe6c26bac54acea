"""The state of a program's files and environment that a study's rewards are known to match.

It is stored in the user's cache directory under the study's uid. A missing baseline costs verification runs, never
correctness, so errors in reading or writing it are ignored.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import stat
import tempfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from loglip_cli.programs.environment import SESSION_VARIABLE
from loglip_cli.programs.file_watcher import Signature, get_signature
from loglip_cli.verification.repeats import RecordedTrial

COMMAND_KEY = "the command"  # In a context: the hash of every option of the program.


def get_cache_path(uid: str, suffix: str) -> Path:
    cache_directory = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache_directory, "loglip", f"{uid}{suffix}")


@dataclass
class Baseline:
    context: dict[str, str] = field(default_factory=dict)  # See `compute_context`.
    dependencies: dict[str, Signature] = field(default_factory=dict)  # The files that the program reads.
    output_paths: list[str] = field(default_factory=list)  # Files that it also writes, which are not dependencies.
    references: list[RecordedTrial] = field(default_factory=list)  # Only for a study without a log.
    run_seconds: float = 0.0  # The duration of a recent successful run.
    verified_trial_count: int = 0  # The study's number of results when verification last passed.
    accepted_trial_count: int = 0  # The same when --no-verify was last given. Earlier trials are not references.

    @classmethod
    def load(cls, uid: str) -> Self | None:
        try:
            baseline = cls(**json.loads(get_cache_path(uid, ".json").read_bytes()))
            baseline.dependencies = {path: tuple(signature) for path, signature in baseline.dependencies.items()}
            baseline.references = [_decode_trial(fields) for fields in baseline.references]
        except (OSError, ValueError, TypeError):
            return None
        return baseline

    def save(self, uid: str) -> None:
        path = get_cache_path(uid, ".json")
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
                file.write(json.dumps(vars(self)))
            os.replace(file.name, path)

    def list_changed_files(self, paths: Iterable[str]) -> list[str]:
        """Return the dependencies among `paths` whose signatures have changed."""
        return sorted(
            path for path in self.dependencies.keys() & paths if read_signature(path) != self.dependencies[path]
        )

    def list_changed_context(self, context: Mapping[str, str]) -> list[str]:
        return sorted({name for name, _ in self.context.items() ^ context.items()})


def _decode_trial(fields: Any) -> RecordedTrial:
    params, seed, number, values = fields
    return RecordedTrial({name: _restore_tuples(value) for name, value in params.items()}, seed, number, {**values})


def _restore_tuples(value: Any) -> Any:
    """JSON stores a tuple as a list."""
    return tuple(map(_restore_tuples, value)) if isinstance(value, list) else value


def compute_context(program: object, source_directory: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Return hashes of the inputs of a run other than files, keyed by their descriptions in messages."""
    values = {f"${name}": value for name, value in environment.items() if not SESSION_VARIABLE.fullmatch(name)}
    values[COMMAND_KEY] = ascii(dataclasses.astuple(program))  # type: ignore[call-overload]
    values["the working directory"] = source_directory
    return {name: hashlib.blake2b(os.fsencode(value), digest_size=4).hexdigest() for name, value in values.items()}


def read_signature(path: str) -> Signature:
    """Return a file's signature, a hash of a directory's names, or (0,) if `path` does not exist."""
    try:
        status = os.stat(path)
        return _hash_names(path, status.st_mtime_ns) if stat.S_ISDIR(status.st_mode) else get_signature(status)
    except OSError:
        return (0,)


@functools.lru_cache(16)
def _hash_names(directory: str, _mtime_ns: int) -> Signature:
    return (zlib.crc32(os.fsencode("/".join(sorted(set(os.listdir(directory)) - {"__pycache__"})))),)
