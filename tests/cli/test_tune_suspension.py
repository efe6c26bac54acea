"""A suspension of `loglip tune`, of its program or of both changes neither `seconds()` nor a timeout's result."""

import subprocess

import pytest

from loglip_server import open_store
from tests.cli.conftest import LOGLIP, X

pytestmark = pytest.mark.external

FILL_PIPE = "yes | head -c 200000; echo"  # Exceeds the pipe buffer, so it blocks until tune reads it.


def build_script(pids):
    """The first run is suspended for 1.5 s, by stopping `pids`."""
    suspend = f"(kill -STOP {pids}; sleep 1.5; kill -CONT {pids}) >/dev/null 2>&1 &"
    return f'sleep 0.05; if mkdir "$MARKER"; then {suspend} fi; sleep 0.1; echo 0.15'


CASES = [
    *[("--score seconds()", build_script(pids)) for pids in ("$PPID", "$$", "$PPID $$")],
    *[("--timeout 1", build_script(pids)) for pids in ("$$", "$PPID $$")],
    # Every run suspends tune for longer than the timeout, so a repeat would not help.
    ("--timeout 2.5", f"{FILL_PIPE}; kill -STOP $PPID; sleep 3; kill -CONT $PPID; {FILL_PIPE}; echo 0.15"),
]


def test_suspended_time_is_not_part_of_a_result(cli):
    """The cases run concurrently, since each spends most of its time asleep."""
    processes = []
    for index, (flags, script) in enumerate(CASES):
        cli.script(f"{index}/sim", script)
        line = f"{X} --name n --budget 1 {flags} --env MARKER={cli.directory}/{index}/suspended -- ./sim {{x}}"
        processes.append(subprocess.Popen([*LOGLIP, *line.split()], cwd=str(index)))
    assert [process.wait() for process in processes] == [0] * len(CASES)
    for index, case in enumerate(CASES):
        with open_store(f"{index}/loglip.db") as client:
            (record,) = client.study("n").log()
        assert 0.15 <= record.reward < 1.5, case
