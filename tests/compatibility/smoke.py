"""Checks the loglip that is installed for this interpreter: the README's first example, `tune` and a served study.

Usage: python -I smoke.py. It needs only loglip, so that it runs in any new environment.
"""

import contextlib
import json
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import loglip

README_PATH = Path(__file__).resolve().parents[2] / "README.md"
CONSOLE_SCRIPT = [Path(sys.executable).with_name("loglip")]
MODULE_COMMAND = [sys.executable, "-I", "-m", "loglip"]


def run_command(*command):
    return subprocess.check_output(command, text=True, timeout=120)


def check_readme_example():
    example = re.search(r"```python\n(.*?)```", README_PATH.read_text("utf-8"), re.DOTALL)[1]
    assert run_command(sys.executable, "-I", "-c", example).strip()


def check_tune():
    """Create a study with the console script, and read it with `python -m loglip`."""
    flags = ["--int", "n=1:3", "--minimize", "--budget", "10", "--workers", "2", "--quiet", "--json"]
    best = json.loads(run_command(*CONSOLE_SCRIPT, "tune", *flags, "--", "echo", "{n}"))
    assert (best["params"], best["mean"]) == ({"n": 1}, 1), best
    status = json.loads(run_command(*MODULE_COMMAND, "status", "--json"))
    assert (status["completed"], status["finished"]) == (10, True), status


def check_served_study():
    command = [*CONSOLE_SCRIPT, "serve", "--address", "127.0.0.1:0", "--store", "served.db"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            assert re.fullmatch(r"127\.0\.0\.1:\d+", address), f"the server printed {address!r}, expected its address"
            with loglip.connect(address, patience=30) as client:
                study = client.create_study("smoke", {"n": loglip.Int(1, 3)}, direction="maximize", budget=10)
                assert [study.tell(trial, trial.params["n"]) for trial in study] == [True] * 10
                assert study.best().params == {"n": 3}
        finally:
            server.terminate()
    assert server.returncode == 0, f"the server exited with status {server.returncode} after SIGTERM"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        check_readme_example()
        check_tune()
        check_served_study()
    print(f"The smoke test passed on Python {platform.python_version()}.")
