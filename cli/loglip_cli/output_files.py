"""Writes the output of `log`, `ask`, `export` and `report` to a file or a stream, without overwriting other data."""

from __future__ import annotations

import enum
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loglip import files
from loglip_core import checks
from loglip_core.errors import InvalidInput

if TYPE_CHECKING:
    from loglip.tables.table import Table

_STDOUT_PATHS = ("-", "/dev/stdout")
_STORE_SUFFIXES = ("-wal", "-shm", "-lock", "-journal")
_SQLITE_MAGIC = b"SQLite format 3"
_PREFIX_BYTES = 2**16  # Holds the longest header of a trial log.
_LOG_HEADER = re.compile(rb"(\xef\xbb\xbf)?(trial_*,.*,started_*,seconds_*(,.*)?\r?\n|.*,reward_*\r\n\Z)")
_SHEET_HEADER = re.compile(rb"(\xef\xbb\xbf)?trial_*,.*,seed_*,id_*\r?\n")


class FileKind(enum.StrEnum):
    CHECKPOINT = "a checkpoint"
    TRIAL_LOG = "a trial log"
    SHEET = "a sheet of trials"
    REPORT = "a report"
    DATABASE = "a database"
    TABLE = "a table that loglip did not write"
    STUDY_FILE = "a study file"
    PROGRAM = "a program"


def is_stream(path: Path) -> bool:
    """Whether `path` is stdout, a pipe or a device, any of which may lead to a terminal."""
    return str(path) in _STDOUT_PATHS or (path.exists() and not path.is_file())


def write_output(path: Path, data: bytes, kind: FileKind) -> bool:
    """Return False if `data` went to stdout, which must then receive nothing else."""
    if kind is FileKind.CHECKPOINT and is_stream(path):
        checks.require(not _is_terminal(path), "a checkpoint is binary: write it to a file or a pipe, not a terminal")
    if str(path) in _STDOUT_PATHS:
        click.echo(data, nl=False)
        return False
    if kind is not FileKind.SHEET:  # A spreadsheet changes a sheet's format, so `sheets` reads it to identify it.
        require_replaceable(path, kind)
    files.write_atomically(path, data)
    return True


def write_table(path: Path | None, table: Table, kind: FileKind) -> bool:
    """`write_output` for a CSV table, which goes to stdout if `path` is None."""
    if path is None:
        click.echo(table.format_csv(escape_controls=True).encode(), nl=False)
        return False
    return write_output(path, table.encode_csv(escape_controls=is_stream(path)), kind)


def require_replaceable(path: Path, kind: FileKind, *other_kinds: FileKind) -> FileKind | None:
    """Return the kind of data in `path`, if any. Raise `InvalidInput` unless it is `kind` or one of `other_kinds`."""
    if (existing_kind := _identify_file(path.resolve())) not in (None, kind, *other_kinds):
        raise InvalidInput(f"{path} is {existing_kind}, and is not overwritten with {kind}; use another name")
    return existing_kind


def _is_terminal(path: Path) -> bool:
    if str(path) in _STDOUT_PATHS:
        return sys.stdout.isatty()
    if not path.is_char_device():
        return False
    with path.open("wb") as device:
        return os.isatty(device.fileno())


def _identify_file(path: Path) -> FileKind | None:
    """Return the kind of data in `path`, or None if it is absent, empty or not a kind that must be protected."""
    for suffix in _STORE_SUFFIXES:
        if str(path).endswith(suffix) and _read_prefix(Path(str(path).removesuffix(suffix))).startswith(_SQLITE_MAGIC):
            return FileKind.DATABASE
    prefix, extension = _read_prefix(path), path.suffix.lower()
    if prefix.startswith(_SQLITE_MAGIC):
        return FileKind.DATABASE
    if prefix.startswith(b"LGLP"):
        return FileKind.CHECKPOINT
    if _LOG_HEADER.match(prefix):
        return FileKind.TRIAL_LOG
    if _SHEET_HEADER.match(prefix):
        return FileKind.SHEET
    if extension in (".csv", ".tsv", ".xls", ".xlsx", ".ods") and len(prefix.splitlines()) > 1:
        return FileKind.TABLE
    if extension == ".toml" and prefix:
        return FileKind.STUDY_FILE
    return FileKind.PROGRAM if prefix.startswith((b"#!", b"\x7fELF")) or (extension == ".py" and prefix) else None


def _read_prefix(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_PREFIX_BYTES)
