"""Checks that `loglip tune` gives each command in format1/default_names.json its recorded default study name.

Usage: python -P default_names.py. It needs only loglip, so that it runs in any new environment.
"""

import contextlib
import io
import json
import runpy
import sys
import tempfile
from pathlib import Path

import google.protobuf

from loglip_server import open_store

COMMANDS_PATH = Path(__file__).resolve().parent / "format1" / "default_names.json"


def compute_default_name(arguments, files):
    """Run `tune` in this process. Each character of a text in `files` is one byte of the file (Latin-1)."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for path, text in files.items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(text.encode("latin-1"))
            Path(path).chmod(0o755)
        sys.argv = ["loglip", "tune", "--quiet", *arguments]
        try:
            with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(output):
                runpy.run_module("loglip", run_name="__main__")
        except SystemExit as error:
            if error.code:
                sys.exit(f"tune {arguments} exited with status {error.code}: {output.getvalue()}")
        with open_store("loglip.db", create=False) as client:
            (name,) = client.studies()
        return name


if __name__ == "__main__":
    commands = json.loads(COMMANDS_PATH.read_text("utf-8"))
    mismatches = [
        f"{label}: the default name is {name}, expected {command['name']}"
        for label, command in commands.items()
        if (name := compute_default_name(command["arguments"], command["files"])) != command["name"]
    ]
    if mismatches:
        sys.exit("\n".join(mismatches))
    print(f"{len(commands)} default study names equal the release's on protobuf {google.protobuf.__version__}.")
