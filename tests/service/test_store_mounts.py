"""SQLite stores on network file systems. The mount table is simulated; the files are on the local disk."""

import shutil
import types
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from loglip import StorageError
from loglip_server import open_store
from tests.service.sql import execute_sql
from tests.service.studies import LINE, get_counts, run_trials

OPTIONS = {"direction": "maximize", "algorithm": "logli"}


@pytest.fixture
def mount(monkeypatch, tmp_path):
    """Mount a file system at `tmp_path`, above an automounter's entry and beside a mount with a similar name."""

    def set_mount_table(fstype, options="rw"):
        rows = [("/", "ext4", "rw"), (tmp_path, "autofs", "rw"), (tmp_path, fstype, options)]
        rows.append((tmp_path / "s", "fuse.sshfs", "rw"))
        table = [types.SimpleNamespace(mountpoint=str(path), fstype=name, opts=opts) for path, name, opts in rows]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: table)

    return set_mount_table


def list_files(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.parametrize(
    "mount_entry",
    ["nfs local_lock=none", "nfs4", "cifs", "smbfs", "lustre flock", "gpfs", "9p", "fuse.glusterfs", "NTFS rw,remote"],
)
def test_network_file_system_uses_no_wal(mount, tmp_path, mount_entry):
    mount(*mount_entry.split())
    with open_store(tmp_path / "s.db") as client:
        run_trials(client.create_study("s", LINE, **OPTIONS), 2)
        assert list_files(tmp_path) == ["s.db"]
    assert execute_sql(tmp_path / "s.db", "PRAGMA journal_mode") == [("delete",)]


@pytest.mark.parametrize("fstype", ["ext4", "apfs", "tmpfs", "overlay", "fuseblk"])
def test_local_file_system_uses_wal(mount, tmp_path, fstype):
    mount(fstype)
    open_store(tmp_path / "s.db").close()
    assert execute_sql(tmp_path / "s.db", "PRAGMA journal_mode") == [("wal",)]


@pytest.mark.parametrize(
    "mount_entry", ["nfs rw,nolock", "nfs4 local_lock=all", "cifs nobrl", "lustre localflock", "fuse.sshfs", "afs"]
)
def test_file_system_without_shared_locks_is_read_but_not_written(mount, tmp_path, mount_entry):
    with open_store(tmp_path / "s.db") as client:
        run_trials(client.create_study("s", LINE, **OPTIONS), 2)
    mount(*mount_entry.split())
    with pytest.raises(StorageError, match=r"does not share file locks.*local disk"):
        open_store(tmp_path / "new.db")
    with open_store(tmp_path / "s.db") as client:
        assert get_counts(client.study("s")) == (2, 0, 0)
        with pytest.raises(StorageError, match="does not share file locks"):
            client.study("s").ask()
    assert list_files(tmp_path) == ["s.db"]


def test_store_left_in_wal_mode_is_converted_with_all_results(mount, tmp_path, tmp_path_factory):
    source = tmp_path_factory.mktemp("local")
    with open_store(source / "s.db") as client:
        run_trials(client.create_study("s", LINE, **OPTIONS), 3)
        shutil.copytree(source, tmp_path, dirs_exist_ok=True)  # The files that a killed process leaves.
    mount("nfs4")
    with open_store(tmp_path / "s.db") as client:
        run_trials(client.study("s"), 1)
        assert get_counts(client.study("s")) == (4, 0, 0)
        assert list_files(tmp_path) == ["s.db"]


def test_store_that_another_process_has_open_in_wal_mode_is_rejected(mount, tmp_path, monkeypatch):
    with open_store(tmp_path / "s.db"):
        mount("nfs4")
        monkeypatch.setattr("loglip_server.store.sqlite.files.BUSY_TIMEOUT_SECONDS", 0.05)
        with pytest.raises(StorageError, match=r"network file system.*open in WAL mode"):
            open_store(tmp_path / "s.db")


def test_concurrent_writers_lose_nothing_and_notice_deletion(mount, tmp_path):
    def run_writer(_):
        with open_store(tmp_path / "s.db") as client:
            run_trials(client.create_study("s", LINE, **OPTIONS), 5)

    mount("nfs4")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_writer, range(4)))
    with open_store(tmp_path / "s.db") as client:
        study = client.study("s")
        assert get_counts(study) == (20, 0, 0)
        (tmp_path / "s.db").unlink()
        with pytest.raises(StorageError, match="was deleted"):
            study.ask()
