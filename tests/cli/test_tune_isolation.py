"""No run of `loglip tune` affects another's reward, and no credential reaches a run."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from loglip_cli.programs import mirror_plan
from loglip_cli.programs.environment import build_environment
from loglip_cli.programs.file_watcher import FileWatcher
from tests.cli.conftest import X

pytestmark = pytest.mark.external


def create_files(directory, count):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for index in range(count):
        Path(directory, f"file-{index}").touch()


def tune_through_file(cli, path, flags=""):
    """Run a program that passes x through `path`, check every reward, and return stderr."""
    script = f"mkdir -p $(dirname {path}); echo {{x}} > {path}; sleep 0.06; cat {path}"
    stderr = cli(f"{X} --budget 5 --workers 2 {flags} -- sh -c", script).stderr
    assert [record.reward for record in cli.log()] == [record.params["x"] for record in cli.log()]
    assert len(cli.log()) == 5
    return stderr


@pytest.mark.parametrize("path", ["data/tmp", ".cache/tmp", "link/tmp", "large.bin", "../new", "../../new/tmp"])
def test_runs_are_isolated_and_originals_are_unchanged(cli, path):
    create_files("data", 300)
    create_files(".cache", 1)
    Path("link").symlink_to(cli.directory / "data")
    Path("large.bin").touch()
    os.truncate("large.bin", 20 * 2**20 * (path == "large.bin"))
    assert "one at a time" not in tune_through_file(cli, path)
    assert Path(path).stat().st_size == 20 * 2**20 if path == "large.bin" else not Path(path).exists()


@pytest.mark.parametrize(
    ("path", "has_inotify"),
    [
        ("data/tmp", True),
        ("../existing", True),
        ("../sibling/tmp", True),
        ("link/tmp", True),
        ("{project}/tmp", True),
        ("{project}/new/deep/tmp", True),
        ("{outside}/tmp", True),
        ("{project}/tmp", False),
    ],
)
def test_runs_that_share_a_file_are_serialized(cli, monkeypatch, tmp_path, path, has_inotify):
    if not has_inotify:
        monkeypatch.setattr(FileWatcher, "_open_inotify", lambda _: -1)
    monkeypatch.setattr(mirror_plan, "MAX_ENTRIES", 5)
    create_files("data", 10)
    create_files("../sibling", 1)
    Path("../existing").touch()
    Path("link").symlink_to(tmp_path)
    assert "one at a time" in tune_through_file(cli, path.format(project=cli.directory, outside=tmp_path))


def test_runs_that_share_a_read_write_descriptor_are_serialized(cli, tmp_path):
    (tmp_path / "field").touch()
    Path("sim.py").write_text(
        f"import sys, time\nwith open('{tmp_path}/field', 'r+b', buffering=0) as file:\n"
        "    file.write(sys.argv[1].ljust(30).encode()); time.sleep(0.2); file.seek(0); print(file.read().decode())"
    )
    cli(f"{X} --budget 2 --workers 2 -- {sys.executable} -S sim.py {{x}}")
    assert [record.reward for record in cli.log()] == [record.params["x"] for record in cli.log()]


def test_overwriting_a_file_too_large_to_copy_is_reported(cli, monkeypatch):
    monkeypatch.setattr(mirror_plan, "MAX_COPIED_BYTES", 100)
    Path("field.h5").write_bytes(bytes(101))
    assert "field.h5 was modified during a run" in tune_through_file(cli, "field.h5")


@pytest.mark.parametrize("path", ["out-{trial}", "out/{trial}/result"])
def test_shared_log_and_per_trial_files_cause_no_extra_runs(cli, path):
    path = f"{cli.directory}/{path}"
    script = (
        f"echo >> {cli.directory}/calls; mkdir -p $(dirname {path}); echo > {path}; echo {{x}} >> {path}; cat {path}"
    )
    Path("calls").touch()
    assert "one at a time" not in cli(f"{X} --budget 8 --workers 2 -- sh -c", script).stderr
    assert Path("calls").read_text() == "\n" * 8


def test_stdin_of_concurrent_runs_is_not_a_shared_file(cli):
    assert "one at a time" not in cli(f"{X} --budget 8 --workers 2 --stdin {{x}} -- sh -c 'sleep 0.02; cat'").stderr


def test_file_of_an_unrelated_process_does_not_serialize_runs(cli):
    with subprocess.Popen(
        ["sh", "-c", "while :; do echo > ../busy; read line < ../busy; sleep 0.005; done"]
    ) as process:
        try:
            stderr = cli(f"{X} --budget 4 --workers 2 -- sh -c 'sleep 0.2; echo {{x}}'").stderr
        finally:
            process.kill()
    assert "one at a time" not in stderr


def test_shared_flag_keeps_runs_concurrent(cli):
    script = f"echo 1 > {cli.directory}/state; sleep 0.05; cat {cli.directory}/state; echo {{x}}"
    assert "one at a time" not in cli(f"{X} --budget 4 --workers 2 --shared state -- sh -c", script).stderr


@pytest.mark.parametrize("path", ["data/out", ".cache/out", "../out", "../sibling/out", "{project}/out"])
def test_output_of_an_earlier_run_is_not_a_reward(cli, path):
    create_files("data", 300)
    create_files(".cache", 1)
    create_files("../sibling", 1)
    path = path.format(project=cli.directory)
    cli(f"{X} --budget 5 -- sh -c", f"[ {{trial}} = 2 ] || echo {{x}} > {path}; cat {path}")
    assert [record.reward for record in cli.log()] == [
        None if record.number == 2 else record.params["x"] for record in cli.log()
    ]


def test_shared_cache_is_not_a_stale_output(cli):
    cli(
        f"{X} --budget 4 --env X={{x}} -- sh -c",
        f"[ -e {cli.directory}/c ] || echo 1 > {cli.directory}/c; cat {cli.directory}/c",
    )
    assert [record.reward for record in cli.log()] == [1] * 4


def test_accumulating_shared_file_stops_the_command(cli):
    create_files("../sibling", 1)
    script = "echo {x} >> ../sibling/rows; awk '{ sum += $1 } END { printf \"%.12g\", sum }' ../sibling/rows"
    assert "appends to" in cli(f"{X} --budget 5 -- sh -c", script, code=1).stderr
    assert [record.reward for record in cli.log()] == [record.params["x"] for record in cli.log()]


@pytest.mark.parametrize("has_inotify", [True, False])
def test_run_directory_is_restored_between_runs(cli, monkeypatch, has_inotify):
    if not has_inotify:
        monkeypatch.setattr(FileWatcher, "_open_inotify", lambda _: -1)
    for path in "a/b/kept", "c/kept", "kept", "d/kept":
        cli.script(path, "")
    Path("../linked").touch()
    check = "test -x kept -a -s kept -a -s a/b/kept -a -s c/kept -a -s d/kept -a -L ../linked -a ! -e c/new -a ! -e e"
    damage = "chmod -x kept; : > a/b/kept; rm -r c ../linked; mkdir c; touch c/new; mv d e"
    cli(f"{X} --budget 4 -- sh -c", f"{check} || exit 1; {damage}; echo {{x}}")
    assert cli.json("status")["completed"] == 4


def test_credentials_do_not_reach_the_program_and_kept_files_are_private(cli, monkeypatch):
    Path("secret-token").write_text("secret")
    for name in "TOKEN", "TOKEN_FILE", "CLIENT_KEY", "TLS_KEY":
        monkeypatch.setenv(f"LOGLIP_{name}", "secret-token")
    monkeypatch.setenv("LOGLIP_STORE", "postgresql://user:secret-token@localhost/db")
    cli(f"{X} --store loglip.db --budget 1 --keep all --stdin {{x}} -- sh -c 'env; ls; touch output; cat'")
    (directory,) = Path("loglip-runs").glob("*/trial-0")
    assert "secret-token" not in (directory / "stdout.log").read_text()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (directory, *directory.glob("*.log"))]
    assert modes == [0o700, 0o600, 0o600, 0o600]


def test_libpq_password_is_removed_only_for_a_postgres_store(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "secret")
    assert ["PGPASSWORD" in build_environment(is_postgres) for is_postgres in (False, True)] == [True, False]
