"""How `loglip tune` stops, and how the same command resumes."""

import contextlib
import errno
import json
import os
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from tests.cli.conftest import LOGLIP, X, has_exited
from tests.evaluation.conftest import default_sigint_handler  # noqa: F401
from tests.servers import wait_until


def test_initial_failures_stop_the_command_and_spend_no_budget(cli):
    cli.script("sim", "echo no licence for $1 >&2; exit 1")
    line = f"{X} --budget 8 --max-failures 4 -- ./sim {{trial}} {{x}}"
    assert (
        "4 runs in a row failed. The first: exited with status 1\n  stderr: no licence for 0"
        in cli(line, code=1).stderr
    )
    assert cli.json("list") == []
    cli.script("sim", "echo 1")
    cli(line)
    assert [record.reward is not None for record in cli.log()] == [True] * 8


def test_finished_study_with_only_failures_is_replaced(cli):
    cli.script("sim", "exit 1")
    cli(f"{X} --budget 2 -- ./sim {{x}}", code=1)
    cli.script("sim", "echo 7")
    assert cli.json(f"{X} --budget 2 -- ./sim {{x}}")["mean"] == 7


@pytest.mark.usefixtures("default_sigint_handler")
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_signal_loses_no_finished_run_and_the_command_resumes(cli, number, code):
    hang = f"if [ $1 -ge 5 -a -e {cli.directory}/hang ]; then echo $$ >> {cli.directory}/hang; exec sleep 999; fi"
    cli.script("sim", f"{hang}; echo $1 >> {cli.directory}/done; echo $2")
    Path("hang").touch()
    line = f"{X} --budget 10 --workers 2 -- ./sim {{trial}} {{x}}"
    with subprocess.Popen([*LOGLIP, *line.split()]) as process:
        wait_until(lambda: len(Path("hang").read_text().split()) == 2)
        assert cli.json("status")["completed"] == 5
        process.send_signal(number)
    assert process.returncode == code
    assert all(map(has_exited, Path("hang").read_text().split()))
    Path("hang").unlink()
    cli(line.replace(" -- ", " --no-verify -- "))
    assert sorted(map(int, Path("done").read_text().split())) == list(range(10))
    assert not Path("loglip-runs").exists()


def test_runs_are_terminated_after_sigkill_of_the_command(cli):
    fill_pipe = "head -c 200000 /dev/zero"  # Blocks until tune reads it, so the session is already tracked.
    cli.script("sim", f"{fill_pipe}; timeout 999 sleep 999 & echo $$ $! >> {cli.directory}/pids; wait")
    Path("pids").touch()
    with subprocess.Popen([*LOGLIP, *f"{X} --workers 2 -- ./sim {{x}}".split()]) as process:
        wait_until(lambda: len(Path("pids").read_text().split()) == 4)
        process.kill()
    wait_until(lambda: all(map(has_exited, Path("pids").read_text().split())))


@pytest.mark.parametrize(("limit_flag", "code"), [("-Sn", 0), ("-n", 2)])
def test_low_descriptor_limit_is_raised_or_reported(cli, limit_flag, code):
    cli.script("sim", f"touch {cli.directory}/at-$1; until [ -e {cli.directory}/at-19 ]; do sleep 0.1; done; echo $2")
    line = f"{X} --budget 20 --workers 20 -- ./sim {{trial}} {{x}}".split()
    process = subprocess.run(
        ["sh", "-c", f'ulimit {limit_flag} 40; exec "$@"', "sh", *LOGLIP, *line], capture_output=True
    )
    assert (process.returncode, b"open files" in process.stderr) == (code, bool(code))
    assert cli.json("status")["completed"] == (0 if code else 20)


def test_resource_error_does_not_fail_the_trial(cli, monkeypatch):
    popen = subprocess.Popen

    def start(arguments, **options):
        if arguments[1] == "2":
            raise OSError(errno.ENOMEM, "Cannot allocate memory")
        return popen(arguments, **options)

    monkeypatch.setattr(subprocess, "Popen", start)
    assert "allocate memory" in cli(f"{X} --budget 5 --env X={{x}} -- echo {{trial}}", code=1).stderr
    assert [record.reward for record in cli.log()] == [0, 1]


@pytest.mark.parametrize("connect", [os.pipe, os.openpty])
def test_command_continues_after_stderr_is_closed(cli, connect):
    cli.script(
        "sim", f"touch {cli.directory}/on; until [ -e {cli.directory}/off ]; do sleep 0.1; done; echo $(($1 % 2))"
    )
    line = f"{X} --budget 4 --score 1/n --pattern (?P<n>.) --env X={{x}} -- ./sim {{trial}}"
    reader, writer = connect()
    with subprocess.Popen([*LOGLIP, *line.split()], stderr=writer, stdout=subprocess.PIPE) as process:
        wait_until(Path("on").exists)
        os.close(reader)
        os.close(writer)
        Path("off").touch()
        assert b"Recommended configuration" in process.stdout.read()
    assert [record.reward for record in cli.log()] == [None, 1, None, 1]


def test_time_limit_releases_the_active_trial_and_prints_the_recommendation(cli):
    cli.script("sim", "test $1 = 0 || sleep 999; echo 4")
    cli(f"{X} --budget 1 -- ./sim {{trial}} {{x}}")
    assert cli.json(f"{X} --budget 9 --time-limit 0.3s -- ./sim {{trial}} {{x}}")["mean"] == 4
    assert (cli.json("status")["failed"], cli.json("ask")["number"]) == (0, 1)


def test_larger_budget_resumes_and_another_command_starts_another_study(cli):
    cli(f"{X} --budget 3 -- echo {{x}}")
    assert "is finished" in cli(f"{X} --budget 3 --workers 2 -- echo {{x}}").stderr
    cli(f"{X} --budget 5 -- echo {{x}}")
    assert [record.number for record in cli.log()] == list(range(5))
    cli(f"{X} --budget 2 --fresh -- echo {{x}}")
    assert len(cli.log()) == 2
    cli(f"{X} --budget 2 -- echo -{{x}}")
    assert len(cli.json("list")) == 2


def test_adding_a_budget_is_rejected_with_working_instructions(cli):
    cli(f"{X} --time-limit 0.3 -- echo {{x}}")
    _, save, flags = cli(f"{X} --budget 1 -- echo {{x}}", code=6).stderr.split("`")
    runs = len(cli.log())
    cli(save.removeprefix("loglip "))
    cli(f"{X} --budget 1 {flags.removeprefix(', then give')} -- echo {{x}}")
    assert len(cli.log()) == runs + 1


def test_named_study_rejects_another_space(cli):
    cli(f"{X} --name mine --budget 1 -- echo {{x}}")
    assert "parameter 'x'" in cli("tune --float x=0:2 --maximize --name mine --budget 1 -- echo {x}", code=6).stderr


def test_earlier_results_are_added_once(cli):
    Path("old.csv").write_text("x,score\n0.1,1\n0.2,\n")
    for budget in 1, 2:
        cli(f"{X} --budget {budget} --earlier old.csv -- echo {{x}}")
    assert cli.json("status")["added"] == 2


def test_same_command_in_two_directories_shares_a_server_study(cli, shared_server):
    barrier = f"until [ -e {cli.directory}/a/ran -a -e {cli.directory}/b/ran ]; do sleep 0.01; done"
    for directory in "ab":
        cli.script(f"{directory}/sim", f"echo $1 >> {cli.directory}/{directory}/ran; {barrier}; echo $2")
    line = f"{X} --budget 21 --json --server {shared_server.address} -- ./sim {{trial}} {{x}}"
    processes = [
        subprocess.Popen([*LOGLIP, *line.split()], cwd=directory, stdout=subprocess.PIPE) for directory in "ab"
    ]
    first, second = (json.loads(process.communicate()[0]) for process in processes)
    assert first == second
    assert sorted(int(n) for directory in "ab" for n in Path(directory, "ran").read_text().split()) == list(range(21))


def test_corrupt_study_is_kept_until_fresh_replaces_it(cli):
    cli(f"{X} --budget 1 -- echo {{x}}")
    with contextlib.closing(sqlite3.connect("loglip.db", isolation_level=None)) as store:
        store.execute("UPDATE loglip_states SET state = substr(state, 1, 20)")
    assert "cannot be read" in cli(f"{X} --budget 1 -- echo {{x}}", code=2).stderr
    assert cli.json(f"{X} --budget 1 --fresh -- echo {{x}}")["count"] == 1
