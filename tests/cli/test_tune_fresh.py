"""`loglip tune` deletes no study that is running, and no results until a run has succeeded."""

import subprocess
import sys
from pathlib import Path

import pytest

from loglip.evaluation import loop
from loglip_cli import study_activity
from tests.cli.conftest import LOGLIP, X
from tests.servers import wait_until

pytestmark = pytest.mark.external

NAMED = f"{X} --name mine"


@pytest.mark.parametrize(
    "arguments",
    ["--budget 30 --max-failures 3 -- sh typo.sh", "--budget 2 -- sh typo.sh", "--time-limit 0.2 -- sleep 9"],
)
def test_results_survive_until_a_run_succeeds(cli, arguments):
    cli(f"{NAMED} --budget 3 -- echo {{x}}")
    log = cli.log()
    stderr = cli(f"{NAMED} --fresh {arguments} {{x}}", code=1).stderr
    assert cli.log() == log
    assert "did not replace" in stderr


@pytest.mark.parametrize("worker_count", [1, 3])
def test_replacement_records_each_run_once(cli, worker_count):
    cli(f"{NAMED} --budget 3 -- echo {{x}}")
    Path("old.csv").write_text("x,reward\n0.5,-0.5\n")
    cli.script("sim", f"echo $1 >> {cli.directory}/calls; test $1 -gt 1 && echo -$2")
    cli(f"{NAMED} --fresh --budget 7 --workers {worker_count} --earlier old.csv -- ./sim {{trial}} {{x}}")
    assert sorted(map(int, Path("calls").read_text().split())) == list(range(7))
    assert {record.number: record.reward and record.reward + record.params["x"] for record in cli.log()} == {
        **dict.fromkeys([0, 1]),
        **dict.fromkeys([None, *range(2, 7)], 0),
    }


def start_blocked_command(cli, flags="", command=LOGLIP):
    cli.script("sim", f"if [ $1 = 2 ]; then touch {cli.directory}/blocked; sleep 999; fi; echo $2")
    process = subprocess.Popen([*command, *f"{NAMED} {flags} --budget 5 -- ./sim {{trial}} {{x}}".split()])
    wait_until(Path("blocked").exists)
    return process


def test_running_study_is_not_replaced_and_a_killed_one_is(cli, monkeypatch):
    monkeypatch.setattr(study_activity, "OBSERVATION_SECONDS", 0.3)
    line = f"{NAMED} --fresh --budget 1 -- echo {{x}}"
    with start_blocked_command(cli) as process:
        try:
            assert "being run" in cli(line, code=6).stderr
        finally:
            process.kill()
    assert len(cli.log()) == 2
    cli(line)
    assert len(cli.log()) == 1


def test_study_that_another_machine_is_running_is_not_replaced(cli, shared_server, name, monkeypatch, tmp_path):
    assert study_activity.OBSERVATION_SECONDS > loop.LEASE / loop._RENEWALS_PER_LEASE + loop._POLL_INTERVAL
    # With frequent renewals, the test need not wait that long for one.
    script = "from loglip.evaluation import loop; loop._RENEWALS_PER_LEASE = 100; import loglip_cli; loglip_cli.main()"
    flags = f"--name {name} --server {shared_server.address}"
    with start_blocked_command(cli, flags, [sys.executable, "-c", script]) as process:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # Another machine does not see the lock file.
        try:
            cli(f"{X} {flags} --fresh --budget 1 -- echo {{x}}", code=6)
        finally:
            process.kill()
    assert cli.json(f"status {name} --server {shared_server.address}")["completed"] == 2


def test_study_with_an_outstanding_job_is_not_replaced(cli):
    cli("create mine --float x=0:1 --maximize")
    cli("ask mine")
    cli(f"{NAMED} --fresh --budget 1 -- echo {{x}}", code=6)


def test_added_results_survive_when_every_run_has_failed(cli):
    cli.script("sim", "exit 1")
    cli(f"{X} --budget 2 -- ./sim {{x}}", code=1)
    Path("old.csv").write_text("x,reward\n0.5,1\n")
    cli(f"add {cli.json('list')[0]['name']} old.csv")
    cli.script("sim", "echo $1")
    cli(f"{X} --budget 2 -- ./sim {{x}}")
    assert cli.json("status")["added"] == 1


def test_kept_files_of_an_earlier_study_are_not_deleted(cli):
    for text in "old", "new":
        cli(f"{NAMED} --fresh --budget 1 --keep all -- sh -c 'echo {text} > output; echo {{x}}'")
    assert [Path("loglip-runs/mine", name, "output").read_text() for name in ("trial-0.1", "trial-0")] == [
        "old\n",
        "new\n",
    ]
