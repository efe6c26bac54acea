"""The behavior of both stores, followed by cases specific to SQLite or PostgreSQL."""

import pickle
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from click.testing import CliRunner

import loglip
from loglip import BadCheckpoint, StorageError
from loglip.remote import wire
from loglip_cli import main
from loglip_core import limits
from loglip_server import open_store, store, study_cache
from tests.postgres import PASSWORD
from tests.servers import find_free_port
from tests.service.sql import execute_sql
from tests.service.studies import LINE, get_counts, run_trials

OPTIONS = {"direction": "maximize", "algorithm": "logli", "log": True}


def test_concurrent_writers_lose_no_result(location):
    def run_writer(_):
        with open_store(location) as client:
            return run_trials(client.create_study("s", LINE, **OPTIONS), 20)

    with ThreadPoolExecutor(4) as pool:
        numbers = [number for trace in pool.map(run_writer, range(4)) for number, _, _ in trace]
    with open_store(location) as client:
        logged = [record.number for record in client.study("s").log()]
    assert sorted(numbers) == sorted(logged) == list(range(80))


def test_writer_sees_study_deleted_and_restored_by_another(location):
    with open_store(location) as one, open_store(location) as other:
        study = one.create_study("s", LINE, **OPTIONS)
        old = study.checkpoint()
        run_trials(study, 3)
        other.delete("s")
        other.restore("s", old)
        assert (study.ask().number, list(study.log())) == (0, [])


def test_delete_removes_all_rows(location):
    with open_store(location) as client:
        study = client.create_study("s", LINE, **OPTIONS)
        run_trials(study, 2)
        study.ask_batch(70)
        client.delete("s")
    for table in ("studies", "states", "pending", "log"):
        assert execute_sql(location, f"SELECT count(*) FROM loglip_{table}") == [(0,)]


@pytest.mark.parametrize(
    "corrupting_statement",
    [
        "UPDATE loglip_studies SET origin = substr(origin, 1, 20)",
        "UPDATE loglip_states SET state = substr(state, 1, 20)",
        "UPDATE loglip_pending SET trials = substr(trials, 1, 20)",
        "DELETE FROM loglip_pending",
        "DELETE FROM loglip_states",
    ],
)
def test_corrupt_study_is_rejected_by_name_and_does_not_affect_others(location, corrupting_statement):
    with open_store(location) as client:
        study = client.create_study("corrupt", LINE, **OPTIONS)
        run_trials(study, 3)
        study.ask_batch(70)  # More than fit in the state row.
    execute_sql(location, corrupting_statement)
    with open_store(location) as client:
        with pytest.raises(BadCheckpoint, match="study 'corrupt' cannot be read"):
            client.create_study("corrupt", LINE, **OPTIONS)
        run_trials(client.create_study("valid", LINE, **OPTIONS), 2)
        assert client.studies() == ["corrupt", "valid"]
        corrupt, valid = client.summaries()
        assert ("cannot be read" in corrupt.error, corrupt.status, valid.status.completed) == (True, None, 2)
        client.delete("corrupt")
        assert client.studies() == ["valid"]


def test_failed_commit_changes_neither_store_nor_cache(location):
    with open_store(location) as client:
        study = client.create_study("s", LINE, **OPTIONS)
        trial = study.ask()
        execute_sql(location, "ALTER TABLE loglip_log RENAME TO renamed_log")
        with pytest.raises(StorageError, match="loglip_log"):
            study.tell(trial, 1.0)
        assert get_counts(study) == (0, 0, 1)
        execute_sql(location, "ALTER TABLE renamed_log RENAME TO loglip_log")
        assert study.tell(trial, 1.0)


def test_newer_store_format_is_rejected(location):
    open_store(location).close()
    execute_sql(location, "UPDATE loglip_store SET format = 999")
    with pytest.raises(StorageError, match="format version 999"):
        open_store(location)


def test_names_are_paginated_and_study_count_is_limited(location, monkeypatch):
    monkeypatch.setattr(wire, "PAGE_SIZE", 2)
    monkeypatch.setattr(limits, "STUDIES", 4)
    with open_store(location) as client:
        for name in "dBca":
            client.create_study(name, LINE, **OPTIONS)
        assert client.studies() == [each.name for each in client.summaries()] == ["B", "a", "c", "d"]
        with pytest.raises(loglip.LimitExceeded, match="number of studies is 5"):
            client.create_study("e", LINE, **OPTIONS)
        client.delete("a")
        client.create_study("e", LINE, **OPTIONS)


def test_evicted_studies_reload_completely(location, monkeypatch):
    monkeypatch.setattr(study_cache, "MAX_CACHED_STUDIES", 2)
    with open_store(location) as client:
        handles = [client.create_study(name, LINE, **OPTIONS) for name in "abc"]
        trials = [each.ask() for each in handles]
        cache = client._transport._service.studies
        cache.evict_idle()
        assert cache.count_entries() == 2
        cache.evict_idle(0)
        assert cache.count_entries() == 0
        assert all(study.tell(trial, 1.0) for study, trial in zip(handles, trials, strict=True))


def test_store_files_have_mode_0600(shared_server):
    modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in shared_server.store.parent.glob("studies.db*")}
    assert modes == {f"studies.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm", "-lock")}


def test_foreign_file_is_rejected_and_unchanged(tmp_path):
    text, foreign = tmp_path / "notes.txt", tmp_path / "other.db"
    text.write_text("not a database\n" * 99)
    execute_sql(str(foreign), "CREATE TABLE theirs (x)")
    for path, cause in [(text, "file is not a database"), (foreign, "it is another program's")]:
        before = path.read_bytes()
        with pytest.raises(StorageError, match=f"{path.name}: {cause}"):
            open_store(path)
        assert path.read_bytes() == before
    with pytest.raises(StorageError, match="No such file or directory"):
        open_store(tmp_path / "missing" / "s.db")
    with pytest.raises(loglip.NotFound, match="no store"):
        open_store(tmp_path / "typo.db", create=False)


def test_backup_under_load_is_consistent_and_never_overwrites(shared_server, client, name, tmp_path):
    def run_backup(target):
        return CliRunner().invoke(main, ["backup", "--store", str(shared_server.store), str(target)])

    study = client.create_study(name, LINE, **OPTIONS)
    run_trials(study, 5)
    with ThreadPoolExecutor() as pool:
        pool.submit(run_trials, study, 60)
        assert run_backup(tmp_path / "copy.db").exit_code == 0
    assert [(each.name, stat.S_IMODE(each.stat().st_mode)) for each in tmp_path.iterdir()] == [("copy.db", 0o600)]
    assert "never overwrites" in run_backup(tmp_path / "copy.db").output
    with open_store(tmp_path / "copy.db") as copy:
        restored = copy.study(name)
        assert 5 <= restored.status().completed == len(list(restored.log()))
        run_trials(restored, 1)


@pytest.mark.parametrize("url", ["postgresql://u:{}@127.0.0.1:{}/db", "postgresql://u:a@{}@127.0.0.1:{}", "mysql://{}"])
def test_errors_do_not_include_password(url):
    with pytest.raises(loglip.LoglipError) as error:
        store.connect(url.format(PASSWORD, find_free_port()))
    assert PASSWORD not in str(error.value)


@pytest.mark.external
def test_result_survives_crash_with_synchronous_commit_off(postgres):
    url = postgres.create_database()
    execute_sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    with open_store(url) as client:
        study = client.create_study("s", LINE, **OPTIONS)
        run_trials(study, 5)
        trial = study.ask()
        postgres.crash()
        postgres.start()
        assert study.tell(trial, 1.0)
        assert get_counts(study) == (6, 0, 0)


FORK_SCRIPT = """
import os, sys, loglip
from loglip_server import open_store

def run_trials(study):
    assert all(study.tell(study.ask(), 1.0) for _ in range(30))

client = open_store(sys.argv[1])
study = client.create_study("s", {"x": loglip.Float(0, 1)}, direction="maximize", algorithm="logli")
(from_parent, to_child), (from_child, to_parent) = os.pipe(), os.pipe()
if os.fork():
    os.close(to_parent)
    run_trials(study)
    os.read(from_child, 1)
    client.close()
    os.write(to_child, b".")
    sys.exit(os.wait()[1] != 0)
os.close(to_child)
if sys.argv[2] == "reopened":
    study = open_store(sys.argv[1]).study("s")
run_trials(study)
os.write(to_parent, b".")
os.read(from_parent, 1)
run_trials(study)
os._exit(0)  # Closes nothing, like a pool's worker.
"""


@pytest.mark.parametrize("handle", ["reopened", "inherited"])
def test_forked_child_loses_no_result_before_or_after_parent_closes(location, handle):
    subprocess.run([sys.executable, "-c", FORK_SCRIPT, location, handle], check=True, timeout=60)
    with open_store(location) as client:
        assert get_counts(client.study("s")) == (90, 0, 0)


FORK_WITH_GARBAGE_SCRIPT = """
import gc, os, sys, loglip
from loglip_server import open_store

os.chdir(sys.argv[1])
before, moved, after = (open_store(name) for name in ("a #1?.db", "b.db", "c.db"))
os.rename("b.db", "elsewhere.db")
for allocation_count in range(1, 40):  # Triggers a collection at each step of the fork handlers.
    gc.collect()
    garbage = [open_store("d.db")]
    garbage.append(garbage)
    garbage = []
    while gc.get_count()[0] < gc.get_threshold()[0] - allocation_count:
        garbage.append([])
    if not os.fork():
        os._exit(0)
    os.wait()
assert before.studies() == after.studies() == []
assert not os.path.exists("b.db")
"""


def test_fork_is_safe_with_renamed_and_garbage_collected_stores(tmp_path):
    subprocess.run([sys.executable, "-W", "error", "-c", FORK_WITH_GARBAGE_SCRIPT, tmp_path], check=True, timeout=60)


def test_dropped_handle_closes_its_connections(location):
    with open_store(location) as client:
        pickled_study = pickle.dumps(client.create_study("s", LINE, **OPTIONS))
        before = psutil.Process().num_fds()
        for _ in range(5):  # A pool's worker unpickles it with each task.
            run_trials(pickle.loads(pickled_study), 1)
        assert psutil.Process().num_fds() <= before + 4  # SQLite keeps a few descriptors for reuse.


def test_closed_client_raises(location):
    with open_store(location) as client:
        client.studies()
    with pytest.raises(loglip.LoglipError, match="the client is closed"):
        client.studies()


def test_create_false_creates_no_store(location):
    for _ in range(2):
        with pytest.raises(loglip.NotFound, match="there is no store"):
            open_store(location, create=False)


def test_backup_rejects_target_with_leftover_wal(tmp_path):
    open_store(tmp_path / "studies.db").close()
    (tmp_path / "copy.db-wal").touch()
    with pytest.raises(loglip.InvalidInput, match=r"copy\.db-wal"):
        store.back_up_store(str(tmp_path / "studies.db"), tmp_path / "copy.db")


@pytest.mark.external
def test_connection_refusal_is_reported_with_cause(start_server, postgres):
    url = postgres.create_database()
    server_url, _, database = url.rpartition("/")
    with loglip.connect(start_server(store=url).address, patience=8) as client:
        execute_sql(f"{server_url}/postgres", f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        execute_sql(
            f"{server_url}/postgres",
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = ?",
            database,
        )
        with pytest.raises(loglip.Unavailable, match=r"PostgreSQL failed: .* not currently accepting connections"):
            client.studies()
