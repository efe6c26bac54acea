"""The `cli` fixture, which runs `loglip` in a temporary directory, and helpers that the CLI tests share."""

import json
import shlex
import sys
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

import loglip
from loglip_cli import main
from loglip_server import open_store

LOGLIP = [sys.executable, "-m", "loglip"]
X = "tune --float x=0:1 --maximize"
ROOT = Path(__file__).parents[2]


class CommandLine:
    """The `loglip` command, run in this process in a temporary directory."""

    def __init__(self, directory):
        self.directory = directory

    def __call__(self, line, *arguments, code=0):
        result = CliRunner().invoke(main, [*shlex.split(line), *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, line, *arguments):
        subcommand, _, rest = line.partition(" ")
        return json.loads(self(f"{subcommand} --json {rest}", *arguments).stdout, parse_constant=pytest.fail)

    def script(self, name, text):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)

    def log(self):
        with open_store("loglip.db") as client:
            (name,) = client.studies()
            return list(client.study(name).log())


@pytest.fixture
def cli(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("cli") / "up" / "here"
    directory.mkdir(parents=True)
    monkeypatch.chdir(directory)
    return CommandLine(directory)


def has_exited(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def create_line_study(budget, create_study=loglip.Study, **options):
    return create_study({"x": loglip.Float(0, 1)}, direction="maximize", budget=budget, **{"log": True} | options)
