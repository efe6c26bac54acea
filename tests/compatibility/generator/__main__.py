"""Writes the format-1 fixtures with release 0.1.0.

Usage, with the release and its test extra installed: python -m tests.compatibility.generator OUTPUT_DIRECTORY
The release's packages must come first on the path, so run it from a copy of tests/ alone.
"""

import contextlib
import gzip
import hashlib
import importlib.metadata
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from google.protobuf import descriptor_pb2

import loglip
import loglip_core
import loglip_server
from loglip_server import open_store
from tests.compatibility import default_names, reports
from tests.compatibility.generator import commands
from tests.compatibility.generator.scenarios import SCENARIOS, Clock
from tests.compatibility.state_fields import Schema
from tests.postgres import Postgres
from tests.servers import wait_until

RELEASE_SOURCE_SHA256 = "a4c7b0618c4010e497bc19fed97341431a35700e2c6f116cba90262615dafa92"
MAX_SEED = 200
CONTINUATION_TRIAL_COUNT = 30


def require_release():
    """Compare the imported sources too, since unreleased commits also carry the version 0.1.0."""
    roots = [Path(package.__file__).parent for package in (loglip, loglip_core, loglip_server)]
    digest = hashlib.sha256(b"".join(path.read_bytes() for root in roots for path in sorted(root.rglob("*.py"))))
    if (importlib.metadata.version("loglip"), digest.hexdigest()) != ("0.1.0", RELEASE_SOURCE_SHA256):
        sys.exit(f"the generator runs only on release 0.1.0 (commit 769dbc9); {roots[0]} is not that release")


def serialize_descriptors():
    files = {}

    def add_file(descriptor):
        for dependency in descriptor.dependencies:
            add_file(dependency)
        files[descriptor.name] = descriptor_pb2.FileDescriptorProto.FromString(descriptor.serialized_pb)

    for path in sorted(Path(loglip_core.__file__).parent.glob("v1/*_pb2.py")):
        add_file(importlib.import_module(f"loglip_core.v1.{path.stem}").DESCRIPTOR)
    return descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString()


def run_scenario(create_study, name, seed):
    """Return the study and its written-off trial ids. Times and ids are equal on every backend."""
    scenario, Clock.now = SCENARIOS[name], 1_700_000_000.0
    with (
        mock.patch("time.time", side_effect=lambda: Clock.now),
        mock.patch("os.urandom", random.Random(name).randbytes),
        mock.patch("secrets.token_hex", lambda size: random.Random(f"uid {name}").randbytes(size).hex()),
    ):
        study = create_study(reports.build_space(scenario.space), seed=seed, **scenario.options)
        return study, scenario.drive(study) or []


def find_seed(schema, name):
    required = set(SCENARIOS[name].required_fields.split())
    for seed in range(1, MAX_SEED):
        if required <= schema.find_set_fields([run_scenario(loglip.Study, name, seed)[0].checkpoint()]):
            return seed
    sys.exit(f"no seed below {MAX_SEED} sets {sorted(required)} in scenario {name}")


def describe_observations(checkpoint):
    """Return the aggregated observations that `guided` stores. No public call exposes them."""
    from loglip_core.survey import Survey  # Exists only in the release.

    survey = Survey.of(checkpoint)
    observations = survey.remembered if survey else []
    return [reports.get_attributes(each, "params", "mean", "count", "failures") for each in observations]


def write_study(client, name, seed):
    """Run a scenario in a store. Return its checkpoint and what the release reports about it."""
    study, written_off = run_scenario(lambda space, **options: client.create_study(name, space, **options), name, seed)
    checkpoint, status = study.checkpoint(), study.status()
    restored = loglip.Study.restore(checkpoint)
    pending = restored.ask_batch(status.pending) if status.pending else []
    report = {
        "space": SCENARIOS[name].space,
        "spec": reports.describe_spec(study.spec),
        "status": reports.describe_status(status),
        "best": reports.describe_estimate(study.best()),
        "pending": [reports.describe_trial(trial) for trial in pending],
        "written_off": written_off,
        "log": reports.describe_log(study),
    }
    if study.spec.algorithm.name == "guided":
        return checkpoint, report | {"observations": describe_observations(checkpoint)}
    return checkpoint, report | {"next_trials": reports.continue_study(restored, pending, CONTINUATION_TRIAL_COUNT)}


def dump_postgres(url):
    """Return pg_dump's statements without its comments and session settings, which depend on the version."""
    command = ["pg_dump", "--no-owner", "--no-privileges", "--inserts", url]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith(("--", "SET ", "SELECT pg_catalog", "\\", "\n")))


def write_studies(directory, schema):
    (directory / "checkpoints").mkdir()
    expected = {}
    with contextlib.closing(Postgres()) as postgres:
        url = postgres.create_database()
        with open_store(directory / "studies.db") as sqlite_client, open_store(url) as postgres_client:
            for name in SCENARIOS:
                seed = find_seed(schema, name)
                checkpoint, expected[name] = write_study(sqlite_client, name, seed)
                assert write_study(postgres_client, name, seed) == (checkpoint, expected[name])
                (directory / "checkpoints" / f"{name}.checkpoint").write_bytes(checkpoint)
        (directory / "postgres.sql").write_text(dump_postgres(url))
    (directory / "expected.json.gz").write_bytes(gzip.compress(json.dumps(expected, indent=1).encode(), mtime=0))


def write_default_names(directory):
    named = {
        label: {"name": default_names.compute_default_name(**command)} | command
        for label, command in commands.NAMED_COMMANDS.items()
    }
    (directory / "default_names.json").write_text(json.dumps(named, indent=1) + "\n")


def write_interrupted_store(path, command):
    """Run `tune`, interrupt it during trial 6, and copy its store to `path`."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name, text in command["files"].items():
            Path(name).write_bytes(text.encode("latin-1"))
        marker = path.with_suffix(".blocked")
        environment = os.environ | {"BLOCKED_TRIAL": "6", "BLOCKED_FILE": str(marker)}
        with subprocess.Popen([sys.executable, "-m", "loglip", "tune", *command["arguments"]], env=environment) as tune:
            wait_until(marker.exists)
            tune.send_signal(signal.SIGINT)
        marker.unlink()
        assert tune.returncode == 130
        assert not Path("loglip.db-wal").exists()
        shutil.copy("loglip.db", path)
        with open_store("loglip.db") as client:
            (name,) = client.studies()
            study = client.study(name)
            return {"name": name, "status": reports.describe_status(study.status()), "log": reports.describe_log(study)}


def write_tune_stores(directory):
    directory.mkdir()
    expected = {
        label: command | write_interrupted_store(directory / f"{label}.db", command)
        for label, command in commands.INTERRUPTED_COMMANDS.items()
    }
    (directory / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def write_fixtures(directory):
    require_release()
    if directory.exists():
        sys.exit(f"{directory} exists, and the generator never overwrites fixtures")
    directory.mkdir()
    (directory / "descriptors.binpb").write_bytes(descriptors := serialize_descriptors())
    write_default_names(directory)
    write_tune_stores(directory / "tune")
    write_studies(directory, Schema(descriptors))


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]).resolve())
