"""A SQLite store whose files are deleted, renamed, replaced or overwritten while a process has it open."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import loglip
from loglip import StorageError
from loglip_cli import main
from loglip_server import open_store
from tests.servers import wait_until
from tests.service.sql import execute_sql
from tests.service.studies import LINE, get_counts, run_trials

OPTIONS = {"direction": "maximize", "algorithm": "logli", "log": True}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "store").mkdir()
    return tmp_path / "store" / "studies.db"


def run_command(*arguments):
    """File operations run in another process: closing a file here would release this process's SQLite locks."""
    subprocess.run(arguments, check=True)


def get_backup_path(path):
    return path.parent.with_name("backup.db")


def start_study(client, path):
    """Return a study with 5 results, of which the backup has 2, and a pending trial."""
    study = client.create_study("s", LINE, **OPTIONS)
    run_trials(study, 2)
    assert CliRunner().invoke(main, ["backup", "--store", str(path), str(get_backup_path(path))]).exit_code == 0
    run_trials(study, 3)
    return study, study.ask()


def count_stored_results(path):
    with open_store(path, create=False) as client:
        completed_count = client.study("s").status().completed
        assert len(list(client.study("s").log())) == completed_count
    assert execute_sql(path, "PRAGMA integrity_check") == [("ok",)]
    return completed_count


FILE_CHANGES = {
    "deleted": lambda path: path.unlink(),
    "directory deleted": lambda path: shutil.rmtree(path.parent),
    "renamed": lambda path: path.rename(path.with_name("other.db")),
    "directory renamed": lambda path: path.parent.rename(path.parent.with_name("other")),
    "replaced": lambda path: get_backup_path(path).rename(path),
    "overwritten": lambda path: run_command("cp", get_backup_path(path), path),
    "truncated": lambda path: run_command("cp", "/dev/null", path),
    "WAL truncated": lambda path: run_command("cp", "/dev/null", f"{path}-wal"),
}


@pytest.mark.parametrize("change", FILE_CHANGES)
def test_no_call_succeeds_after_file_change(path, change):
    with open_store(path) as client:
        study, trial = start_study(client, path)
        FILE_CHANGES[change](path)
        for call in (lambda: study.tell(trial, 1.0), study.ask, study.status, client.studies):
            with pytest.raises(StorageError, match="while it was open"):
                call()


@pytest.mark.external
@pytest.mark.parametrize("change", ["deleted", "overwritten"])
def test_server_rejects_results_and_reports_not_serving(start_server, path, change):
    server = start_server(store=path)
    with loglip.connect(server.address) as client:
        study, trial = start_study(client, path)
        FILE_CHANGES[change](path)
        with pytest.raises(StorageError, match="while it was open"):
            study.tell(trial, 1.0)
    wait_until(lambda: not server.is_serving())


@pytest.mark.external
def test_idle_server_notices_rename_and_resumes_when_file_is_put_back(start_server, path):
    server = start_server(store=path)
    with loglip.connect(server.address) as client:
        study, trial = start_study(client, path)
        moved = path.rename(path.with_name("other.db"))
        wait_until(lambda: not server.is_serving(), timeout=20)
        moved.rename(path)
        wait_until(server.is_serving)
        assert study.tell(trial, 1.0)
    server.kill()
    assert count_stored_results(path) == 6


@pytest.mark.parametrize("shell_command", ['rm -f "$0"', 'cp "$1" "$0"'])
def test_tune_exits_with_error_after_file_change(tmp_path, shell_command):
    open_store(tmp_path / "other.db").close()
    program = ["sh", "-c", shell_command + "; echo {x}", tmp_path / "s.db", tmp_path / "other.db"]
    options = ["--store", "s.db", "--float", "x=0:1", "--maximize", "--budget", "3"]
    command = [sys.executable, "-m", "loglip", "tune", *options, "--", *program]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, "while it was open" in process.stderr) == (1, True), process.stderr


@pytest.mark.parametrize("calls_before_close", [True, False])
def test_renamed_file_holds_every_acknowledged_result(path, calls_before_close):
    with open_store(path) as client:
        study, _ = start_study(client, path)
        moved = path.rename(path.with_name("other.db"))
        if calls_before_close:
            with pytest.raises(StorageError):
                study.status()
    assert count_stored_results(moved) == 5


def test_renamed_file_cannot_be_opened_until_its_results_are_checkpointed(path, monkeypatch):
    monkeypatch.setattr("loglip_server.store.sqlite.wal.STALE_CONNECTION_TIMEOUT_SECONDS", 0.05)
    with open_store(path) as idle_client:
        start_study(idle_client, path)
        moved = path.rename(path.with_name("other.db"))
        with pytest.raises(StorageError, match="under another name"):
            open_store(moved)
    assert count_stored_results(moved) == 5


@pytest.mark.parametrize("change", ["renamed", "directory renamed"])
def test_calls_resume_when_file_is_put_back(path, change):
    with open_store(path) as client:
        study, trial = start_study(client, path)
        moved = FILE_CHANGES[change](path)
        with pytest.raises(StorageError):
            study.tell(trial, 1.0)
        moved.rename(path if change == "renamed" else path.parent)
        assert study.tell(trial, 1.0)
    assert count_stored_results(path) == 6


def test_file_moved_to_another_file_system_and_back_keeps_results(path):
    with open_store(path) as client:
        study, _ = start_study(client, path)
        run_command("cp", path, copy := path.with_name("other.db"))
        path.unlink()
        with pytest.raises(StorageError):
            study.status()
    copy.rename(path)
    assert count_stored_results(path) == 5


def test_backup_moved_over_store_is_intact(path):
    with open_store(path) as client:
        start_study(client, path)
        FILE_CHANGES["replaced"](path)
    assert count_stored_results(path) == 2


@pytest.mark.parametrize("is_killed", [True, False])
def test_wal_is_not_applied_to_backup_copied_over_store(start_server, path, is_killed):
    server = start_server(store=path)
    with loglip.connect(server.address) as client:
        start_study(client, path)
    if is_killed:
        server.kill()
    FILE_CHANGES["overwritten"](path)
    server.process.terminate()
    server.process.wait()
    with pytest.raises(StorageError, match=r"studies\.db-wal belongs to the database that studies\.db replaced"):
        open_store(path)
    assert path.read_bytes() == get_backup_path(path).read_bytes()
    Path(f"{path}-wal").unlink()
    assert count_stored_results(path) == 2


@pytest.mark.external
@pytest.mark.parametrize("suffixes", [["-wal"], ["-shm"], ["-wal", "-shm"]], ids="".join)
def test_deleting_auxiliary_files_loses_no_result(start_server, path, suffixes):
    server = start_server(store=path)
    with loglip.connect(server.address) as client:
        study, trial = start_study(client, path)
        for suffix in suffixes:
            Path(f"{path}{suffix}").unlink()
        with open_store(path) as second_writer:  # Waits for the server, if the results are in its deleted WAL.
            assert second_writer.study("s").tell(trial, 1.0)
        run_trials(study, 2)
    server.kill()
    assert count_stored_results(path) == 8


@pytest.mark.parametrize("has_written", [True, False])
def test_new_store_at_same_path_is_unaffected_by_idle_client_of_deleted_one(path, has_written):
    open_store(path).close()
    with open_store(path) as idle_client:
        if has_written:
            start_study(idle_client, path)
        path.unlink()
        with open_store(path) as client:
            run_trials(study := client.create_study("s", LINE, **OPTIONS), 7)
            idle_client.close()
            run_trials(study, 1)
    assert count_stored_results(path) == 8


def test_touch_and_external_checkpoint_are_not_mistaken_for_overwrite(path):
    with open_store(path) as client, open_store(path) as other_client:
        study, _ = start_study(client, path)
        run_command("touch", path)
        run_trials(study, 1)
        for statement in ("PRAGMA wal_checkpoint(TRUNCATE)", "VACUUM", "PRAGMA wal_checkpoint(PASSIVE)"):
            execute_sql(path, statement)
            run_trials(other_client.study("s"), 1)
            run_trials(study, 1)
        assert get_counts(study) == (12, 0, 1)


@pytest.mark.external
def test_checkpoints_hold_write_lock_and_bound_wal(path, monkeypatch):
    """SQLite before 3.51.3 can lose commits if a checkpoint races with another process's write."""
    is_locked_at_checkpoint, connect = [], sqlite3.connect

    def record_lock_state(statement):
        if "wal_checkpoint" in statement:
            with contextlib.closing(connect(path, timeout=0)) as probe:
                try:
                    probe.execute("BEGIN IMMEDIATE")
                    is_locked_at_checkpoint.append(False)
                except sqlite3.OperationalError:
                    is_locked_at_checkpoint.append(True)

    def connect_with_trace(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(record_lock_state)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_with_trace)
    with open_store(path) as client:
        study = client.create_study("s", LINE, **OPTIONS)
        is_locked_at_checkpoint.clear()
        while len(is_locked_at_checkpoint) < 2 and study.status().completed < 2_000:
            study.tell(study.ask(), 1.0, metrics={f"{index:0100}": 0 for index in range(60)})
            assert Path(f"{path}-wal").stat().st_size < 5_000_000
    assert len(is_locked_at_checkpoint) >= 2
    assert all(is_locked_at_checkpoint)


def test_client_survives_deletion_of_auxiliary_files(path):
    with open_store(path) as client:
        study, _ = start_study(client, path)
        for suffix in ("-wal", "-shm"):
            Path(f"{path}{suffix}").unlink()
            run_trials(study, 1)
            run_command("cp", "-r", path.parent, snapshot := path.parent.with_name(f"snapshot{suffix}"))
            assert count_stored_results(snapshot / path.name) == study.status().completed
