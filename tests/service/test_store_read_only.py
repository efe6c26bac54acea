"""Stores that the process cannot write: they are read completely, and left unchanged."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from loglip_cli import main
from loglip_server import open_store
from tests.service.studies import LINE, run_trials

FORMAT1_STORE = Path(__file__).parents[1] / "compatibility" / "format1" / "studies.db"
# Root ignores permissions unless it gives up this capability.
PYTHON = ["setpriv", "--bounding-set=-dac_override", sys.executable] if os.geteuid() == 0 else [sys.executable]

RUN_SUBCOMMANDS = """
import json, sys
from click.testing import CliRunner
from loglip_cli import main

for line in sys.stdin:
    result = CliRunner().invoke(main, json.loads(line))
    print(json.dumps([result.exit_code, result.output]), flush=True)
"""


@pytest.fixture(scope="module")
def run_unprivileged():
    """Run a subcommand in a process that file permissions apply to, and return its exit code and output."""
    command = [*PYTHON, "-c", RUN_SUBCOMMANDS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run_subcommand(*arguments):
            print(json.dumps(list(map(str, arguments))), file=process.stdin, flush=True)
            return tuple(json.loads(process.stdout.readline()))

        yield run_subcommand


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("locked", ["directory", "files", "both"])
@pytest.mark.parametrize("kind", ["backup", "format 1", "closed store", "with -wal", "with -wal and -shm"])
def test_read_only_subcommands_read_store_without_changing_it(run_unprivileged, tmp_path, kind, locked):
    source, directory = tmp_path / "studies.db", tmp_path / "archive"
    directory.mkdir()
    if kind == "format 1":
        shutil.copy(FORMAT1_STORE, source)
        shutil.copy(FORMAT1_STORE, directory)
    with open_store(source) as client:
        if kind != "format 1":
            run_trials(client.create_study("s", LINE, direction="maximize", budget=9, log=True), 5)
        name = next(name for name in client.studies() if list(client.study(name).log()))
        if kind == "backup":
            CliRunner().invoke(main, ["backup", "--store", str(source), str(directory / source.name)])
        elif kind.startswith("with"):
            suffixes = ["", *(word for word in kind.split() if word.startswith("-"))]
            subprocess.run(["cp", *(f"{source}{suffix}" for suffix in suffixes), directory], check=True)
    if kind == "closed store":
        shutil.copy(source, directory)
    for path in directory.iterdir():
        path.chmod(0o600 if locked == "directory" else 0o400)
    directory.chmod(0o700 if locked == "files" else 0o500)
    store, expected_files = directory / source.name, read_directory(directory)

    for arguments in (["list"], ["status", name], ["best", name], ["log", name]):
        expected = run_unprivileged(*arguments, "--store", source)
        assert run_unprivileged(*arguments, "--store", store) == (0, expected[1])
    for arguments in (["export", name], ["report", name, "--output"], ["backup"]):
        if arguments[0] != "report" or locked == "both":  # The report is slow.
            assert run_unprivileged(*arguments, tmp_path / arguments[0], "--store", store)[0] == 0
    assert run_unprivileged("log", name, "--store", tmp_path / "backup") == expected
    exit_code, output = run_unprivileged("create", "new", "--float", "x=0:1", "--maximize", "--store", store)
    assert (exit_code, "is read-only" in output) == (1, True), output
    assert read_directory(directory) | {"studies.db-shm": b""} == expected_files | {"studies.db-shm": b""}


def test_reading_writable_backup_does_not_change_it(tmp_path):
    with open_store(tmp_path / "studies.db") as client:
        client.create_study("s", LINE, direction="maximize")
    (directory := tmp_path / "archive").mkdir()
    CliRunner().invoke(main, ["backup", "--store", str(tmp_path / "studies.db"), str(directory / "copy.db")])
    expected_files = read_directory(directory)
    with open_store(directory / "copy.db") as client:
        assert client.study("s").status().completed == 0
        assert [path.name for path in directory.iterdir()] == ["copy.db"]
    assert read_directory(directory) == expected_files


def test_read_only_client_sees_later_writes(tmp_path, monkeypatch):
    with open_store(tmp_path / "studies.db") as client:
        client.create_study("s", LINE, direction="maximize", algorithm="logli")
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_, **__: False)
        reader = open_store(tmp_path / "studies.db")
    with reader:
        study = reader.study("s")
        for expected_count in (2, 4):
            with open_store(tmp_path / "studies.db") as writer:
                run_trials(writer.study("s"), 2)
            assert study.status().completed == expected_count
