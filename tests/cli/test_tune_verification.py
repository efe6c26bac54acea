"""`loglip tune` never mixes the rewards of a changed program with those that a study has recorded."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from loglip_cli.programs.file_watcher import FileWatcher
from loglip_cli.verification import comparison
from tests.cli.conftest import LOGLIP, X
from tests.compatibility import FORMAT1_DIRECTORY

pytestmark = pytest.mark.external

REWARD = 'awk "BEGIN { print -($1 - $OPTIMUM) ^ 2 }"'
SEEDED_REWARD = 'awk "BEGIN { srand($2); print -($1 - $OPTIMUM) ^ 2 + 0.02 * rand() }"'
UNSEEDED_REWARD = SEEDED_REWARD.replace("$2", "$(od -An -N3 -tu4 /dev/urandom)")


def build_command(budget, flags=""):
    return f"{X} --budget {budget} {flags} -- ./sim {{x}} {{seed}} {{trial}}"


def assert_rejected(cli, budget, flags="", location=""):
    status = cli.json(f"status {location}")
    stderr = cli(build_command(budget, f"{flags} {location}"), code=1).stderr
    assert all(text in stderr for text in ("the program has changed", "--fresh", "--name", "--no-verify"))
    assert cli.json(f"status {location}") == status


@pytest.mark.parametrize("path", ["sim", "lib/config", "../config", "{outside}/config"])
def test_edit_of_program_or_sourced_file_is_rejected_until_undone(cli, tmp_path, path):
    path = path.format(outside=tmp_path)

    def write_optimum(optimum):
        cli.script("sim", f"OPTIMUM={optimum}; {REWARD}" if path == "sim" else f". {path}; {REWARD}")
        if path != "sim":
            cli.script(path, f"OPTIMUM={optimum}")

    write_optimum(0.2)
    cli(build_command(6))
    write_optimum(0.8)
    assert_rejected(cli, 8)
    write_optimum(0.2)
    cli(build_command(8))
    assert [record.number for record in cli.log()] == list(range(8))


@pytest.mark.parametrize(("flags", "budget"), [("--no-log", 7), ("--name mine --workers 2", 7), ("", 6)])
@pytest.mark.parametrize("has_baseline", [True, False])
def test_environment_change_is_rejected(cli, monkeypatch, tmp_path, flags, budget, has_baseline):
    cli.script("sim", SEEDED_REWARD if has_baseline else REWARD)
    monkeypatch.setenv("OPTIMUM", "0.2")
    cli(build_command(6, flags))
    if not has_baseline:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("OPTIMUM", "0.9")
    assert_rejected(cli, budget, flags)
    monkeypatch.setenv("OPTIMUM", "0.2")
    cli(build_command(budget, flags))


def test_edit_is_rejected_through_a_server(cli, server):
    cli.script("sim", f"OPTIMUM=0.2; {REWARD}")
    cli(build_command(5, f"--server {server.address}"))
    cli.script("sim", f"OPTIMUM=0.8; {REWARD}")
    assert_rejected(cli, 8, location=f"--server {server.address}")


def test_change_in_an_unobserved_file_is_rejected(cli, tmp_path):
    (tmp_path / "optimum").write_text("0.2")
    cli.script("sim", f"OPTIMUM=$(cat $(echo {str(tmp_path / 'optimum').replace('/', ':')} | tr : /)); {REWARD}")
    cli(build_command(6))
    (tmp_path / "optimum").write_text("0.8")
    assert_rejected(cli, 8)


def test_edit_that_leaves_the_best_reward_unchanged_is_rejected(cli):
    cli.script("sim", f"OPTIMUM=0.2; {REWARD}")
    cli(build_command(12))
    cli.script("sim", 'awk "BEGIN { print ($1 > 0.7 ? $1 : -($1 - 0.2) ^ 2) }"')
    assert_rejected(cli, 14)


def test_edit_that_makes_every_run_fail_is_rejected(cli):
    cli.script("sim", "echo $1")
    cli(build_command(5))
    cli.script("sim", "exit 1")
    assert_rejected(cli, 8)


def test_changed_command_of_a_named_study_is_rejected(cli):
    cli(f"{X} --name mine --budget 4 -- echo {{x}}")
    assert "Changed: the command" in cli(f"{X} --name mine --budget 5 -- echo -{{x}}", code=1).stderr


def test_edit_of_a_released_study_is_rejected(cli):
    expected = json.loads((FORMAT1_DIRECTORY / "tune" / "expected.json").read_text())["flags"]
    shutil.copy(FORMAT1_DIRECTORY / "tune" / "flags.db", "loglip.db")
    Path("simulate.sh").write_text(expected["files"]["simulate.sh"].replace("0.3", "0.8"))
    assert "the program has changed" in cli("tune", *expected["arguments"], code=1).stderr
    assert len(cli.log()) == len(expected["log"])


def test_noisy_program_resumes_after_a_comment_and_is_rejected_after_a_real_edit(cli):
    """The noise is unseeded, so this test has the comparison's false-alarm rate of about 0.1%."""
    cli.script("sim", f"OPTIMUM=0.2; {UNSEEDED_REWARD}")
    cli(build_command(10))
    cli.script("sim", f"OPTIMUM=0.2; {UNSEEDED_REWARD} # A comment.")
    cli(build_command(12))
    cli.script("sim", f"OPTIMUM=0.8; {UNSEEDED_REWARD}")
    assert_rejected(cli, 14)


def test_no_verify_resumes_and_later_checks_use_only_new_results(cli):
    cli.script("sim", "echo $1")
    cli(build_command(4))
    cli.script("sim", "echo -$1")
    cli(build_command(6, "--no-verify"))
    cli(build_command(7))
    cli.script("sim", "echo $1")
    assert_rejected(cli, 8)


def test_slow_program_is_repeated_rarely(cli, monkeypatch):
    monkeypatch.setattr(comparison, "SLOW_RUN_SECONDS", 0)

    def count_extra_runs(budget, trial_count):
        Path("calls").write_text("")
        cli(build_command(budget))
        return len(Path("calls").read_text().split()) - trial_count

    script = f"echo $3 >> {cli.directory}/calls; echo $1"
    cli.script("sim", script)
    assert [count_extra_runs(4, 4), count_extra_runs(5, 1), count_extra_runs(5, 0)] == [0, 0, 0]
    cli.script("sim", f"{script} # A comment.")
    assert count_extra_runs(6, 1) == 3


@pytest.mark.parametrize(
    ("path", "edited_trial", "has_inotify"),
    [("config", 4, True), ("../config", 4, True), ("../config", 4, False)],
)
def test_edit_during_tuning_stops_before_a_mixed_result(cli, monkeypatch, path, edited_trial, has_inotify):
    if not has_inotify:
        monkeypatch.setattr(FileWatcher, "_open_inotify", lambda _: -1)
    cli.script(path, "SIGN=")
    edit = f"[ $3 != {edited_trial} ] || echo SIGN=- > {cli.directory}/{path}"
    cli.script("sim", f". ./{path}; {edit}; echo $SIGN$1")
    assert "the program has changed" in cli(build_command(10), code=1).stderr
    assert [record.reward for record in cli.log()] == [record.params["x"] for record in cli.log()]
    assert len(cli.log()) >= edited_trial


def test_edit_during_the_first_run_does_not_mix_results(cli):
    cli.script("config", "SIGN=")
    cli.script("sim", f'. ./config; [ -n "$SIGN" ] || echo SIGN=- > {cli.directory}/config; echo $SIGN$1')
    cli(build_command(4))
    assert [record.reward for record in cli.log()] == [-record.params["x"] for record in cli.log()]


def test_harmless_edit_during_tuning_continues(cli):
    cli.script("config", "")
    cli.script("sim", f". ./config; [ $3 != 4 ] || echo '#' >> {cli.directory}/config; echo $1")
    assert "config changed" in cli(build_command(7)).stderr
    assert len(cli.log()) == 7


def test_edit_of_an_imported_module_during_tuning_is_rejected(cli, monkeypatch, tmp_path):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    (tmp_path / "model.py").write_text("SIGN = 1")
    Path("sim.py").write_text(
        "import sys, model\n"
        "if sys.argv[2] == '4': open(model.__file__, 'w').write('SIGN = -1')\n"
        "print(model.SIGN * float(sys.argv[1]))"
    )
    arguments = [*LOGLIP, *f"{X} --budget 9 -- {sys.executable} sim.py {{x}} {{trial}}".split()]
    assert b"model.py" in subprocess.run(arguments, capture_output=True).stderr
    assert [record.reward for record in cli.log()] == [record.params["x"] for record in cli.log()]
