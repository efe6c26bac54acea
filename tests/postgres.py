"""Runs a private PostgreSQL server on loopback, which a test can crash, restart and replicate."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.servers import find_free_port

PASSWORD = "open-sesame"


def _find_bin_directory():
    """Debian does not put the server's programs on PATH."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert initdb, "the PostgreSQL server is not installed"
    return Path(initdb).resolve().parent


class Postgres:
    def __init__(self, fsync=False, primary=None):
        """Start a new server, or a streaming standby of `primary`.

        With `fsync=False` it starts much sooner, and a crash of the server alone still loses no commit.
        """
        self._fsync = fsync
        self._directory, self._port = Path(tempfile.mkdtemp(prefix="loglip-postgres-")), find_free_port()
        self.address = f"127.0.0.1:{self._port}"
        self._user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        (self._directory / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._directory, self._user)
        if primary:
            source = f"--dbname={primary._build_url('postgres')}"
            self._run_program("pg_basebackup", "--no-sync", "--checkpoint=fast", "--write-recovery-conf", source)
        else:
            self._run_program("initdb", "--no-sync", "--username=loglip", "--pwfile=password", "--auth=scram-sha-256")
        self.start()

    def _run_program(self, program, *arguments, check=True):
        command = [_find_bin_directory() / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._directory, user=self._user, check=check, stdout=subprocess.DEVNULL)

    def _build_url(self, database):
        return f"postgresql://loglip:{PASSWORD}@{self.address}/{database}"

    def start(self):
        options = f"-c listen_addresses=127.0.0.1 -c port={self._port} -c unix_socket_directories="
        self._run_program("pg_ctl", "start", "--wait", "--log=log", f"--options={options} -c fsync={self._fsync}")

    def crash(self):
        """Stop without a checkpoint, so that the next start must run recovery."""
        self._run_program("pg_ctl", "stop", "--mode=immediate", check=False)

    def promote(self):
        self._run_program("pg_ctl", "promote", "--wait")

    def create_database(self):
        """Create an empty database, and return its URL."""
        name = f"db_{uuid.uuid4().hex}"
        with psycopg.connect(self._build_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._build_url(name)

    def close(self):
        self.crash()
        shutil.rmtree(self._directory)
