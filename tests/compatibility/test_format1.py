"""Checkpoints and stores that release 0.1.0 wrote open with nothing lost, and continue to their budgets."""

import contextlib
import gzip
import hashlib
import json
import shutil
import sqlite3

import psycopg
import pytest

import loglip
from loglip_core.engine import StudyEngine
from loglip_core.serialization.checkpoint import restore_engine
from loglip_core.snapshot import get_snapshot
from loglip_server import open_store
from tests.compatibility import FORMAT1_DIRECTORY, reports
from tests.compatibility.state_fields import Schema

FIXTURES_SHA256 = "bd839762e19ab400ae65faea6d50aa39e16b3820a88912f7ca193034d876fc67"
EXPECTED = json.loads(gzip.decompress((FORMAT1_DIRECTORY / "expected.json.gz").read_bytes()))
SCHEMA = Schema((FORMAT1_DIRECTORY / "descriptors.binpb").read_bytes())
STORE_KINDS = ["sqlite", pytest.param("postgres", marks=pytest.mark.external)]
UNBOUNDED_TRIAL_COUNT = 30  # New trials to run in a study that has no budget.


def read_checkpoint(name):
    return (FORMAT1_DIRECTORY / "checkpoints" / f"{name}.checkpoint").read_bytes()


def copy_store(kind, request, directory):
    """Return the location of a new copy of the format-1 store."""
    if kind == "sqlite":
        return shutil.copy(FORMAT1_DIRECTORY / "studies.db", directory)
    url = request.getfixturevalue("postgres").create_database()
    with psycopg.connect(url) as connection:
        connection.execute((FORMAT1_DIRECTORY / "postgres.sql").read_text())
    return url


def serialize(value):
    """Return JSON text, in which 1, 1.0 and True differ."""
    return json.dumps(value, sort_keys=True, indent=1)


def check_estimate(actual, expected, algorithm):
    assert (actual is None) == (expected is None)
    if expected is None:
        return
    assert serialize(actual["params"]) == serialize(expected["params"])
    assert actual["at_bounds"] == expected["at_bounds"]
    if algorithm != "guided":  # The migration of guided may compute its interval from the observations anew.
        # logli computes its interval from the same statistics, with another estimate of their variance.
        keys = ("mean", "count") if algorithm == "logli" else ("mean", "low", "high", "count")
        assert [actual[key] for key in keys] == pytest.approx([expected[key] for key in keys])
    check_estimate(actual["start"], expected["start"], algorithm=None)


def describe_observations(checkpoint):
    """Return the aggregated observations that `guided` stores. No public call exposes them."""
    engine = restore_engine(StudyEngine, checkpoint)
    snapshot = engine.get_recommendation() and get_snapshot(engine)  # The release listed none before a reward.
    return [
        {"params": engine.spec.space.decode_point(point), "mean": mean, "count": count, "failures": failure_count}
        for point, mean, count, failure_count in (snapshot.list_observations() if snapshot else [])
    ]


def check_observations(actual, expected):
    actual, expected = (sorted(rows, key=lambda row: serialize(row["params"])) for rows in (actual, expected))
    assert [row | {"mean": None} for row in actual] == [row | {"mean": None} for row in expected]
    assert [row["mean"] for row in actual] == pytest.approx([row["mean"] for row in expected])


def check_state(study, expected):
    assert dict(study.spec.space) == dict(
        loglip.Study(reports.build_space(expected["space"]), direction="maximize").spec.space
    )
    assert serialize(reports.describe_spec(study.spec)["start"]) == serialize(expected["spec"]["start"])
    assert reports.describe_spec(study.spec) == expected["spec"]
    assert reports.describe_status(study.status()) == expected["status"]
    check_estimate(reports.describe_estimate(study.best()), expected["best"], expected["spec"]["algorithm"]["name"])
    if "observations" in expected:
        check_observations(describe_observations(study.checkpoint()), expected["observations"])


def check_continuation(study, expected):
    """Every pending trial must be requeued before this call."""
    before = expected["status"]
    pending = study.ask_batch(before["pending"], timeout=0) if before["pending"] else []
    assert serialize([reports.describe_trial(trial) for trial in pending]) == serialize(expected["pending"])
    trials = reports.continue_study(study, pending, before["budget"] or UNBOUNDED_TRIAL_COUNT)
    # logli classifies new results differently from the release. test_logli_migration.py compares its state instead.
    is_comparable = expected["spec"]["algorithm"]["name"] != "logli"
    for trial, expected_trial in zip(trials, expected.get("next_trials", []) if is_comparable else [], strict=False):
        assert trial["params"] == pytest.approx(expected_trial["params"])
        assert trial["seed"] == expected_trial["seed"]
    for trial_id in expected["written_off"]:
        assert study.tell(trial_id, 0.5)
    late_count, status = len(expected["written_off"]), study.status()
    assert status.completed == before["completed"] + len(pending) + len(trials) + late_count
    assert (status.failed, status.pending) == (before["failed"] - late_count, 0)
    assert status.finished == (before["budget"] is not None)
    assert study.best() is not None


def drop_replaced_failures(log):
    """The release logs an expired trial again when its result arrives late. Keep the later record."""
    last_index = {record["number"]: index for index, record in enumerate(log)}
    return [row for index, row in enumerate(log) if row["number"] is None or last_index[row["number"]] == index]


@pytest.fixture(scope="module", params=STORE_KINDS)
def store_client(request, tmp_path_factory):
    with open_store(copy_store(request.param, request, tmp_path_factory.mktemp("store"))) as client:
        yield client


def test_fixtures_are_unchanged():
    """The fixtures stand for data that users hold. If a test of them fails, fix the code."""
    paths = sorted(path for path in FORMAT1_DIRECTORY.rglob("*.*") if not path.name.startswith("."))
    assert (
        hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in paths)).hexdigest()
        == FIXTURES_SHA256
    )


def test_checkpoints_set_every_state_field():
    set_fields = [SCHEMA.find_set_fields([read_checkpoint(name)]) for name in EXPECTED]
    assert set().union(*set_fields) == SCHEMA.fields


@pytest.mark.parametrize("kind", STORE_KINDS)
def test_store_rows_set_every_state_field(kind, request, tmp_path):
    location = copy_store(kind, request, tmp_path)
    with contextlib.closing((sqlite3 if kind == "sqlite" else psycopg).connect(location)) as connection:
        rows = connection.execute("SELECT id, origin, state FROM loglip_studies JOIN loglip_states ON study = id")
        frames = {study: [origin, state] for study, origin, state in rows}
        for study, page in connection.execute("SELECT study, trials FROM loglip_pending"):
            frames[study].append(page)
    assert set().union(*map(SCHEMA.find_set_fields, frames.values())) == SCHEMA.fields
    assert max(map(len, frames.values())) >= 4  # The origin, the state and several pages of pending trials.


@pytest.mark.parametrize("name", EXPECTED)
def test_checkpoint_opens_and_continues(name):
    study = loglip.Study.restore(read_checkpoint(name))
    check_state(study, EXPECTED[name])
    study = loglip.Study.restore(study.checkpoint())  # The current format must keep all that was migrated.
    check_state(study, EXPECTED[name])
    check_continuation(study, EXPECTED[name])


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in EXPECTED
        if "observations" not in EXPECTED[name] and EXPECTED[name]["spec"]["algorithm"]["name"] != "logli"
    ],
)
def test_state_without_a_migration_is_saved_unchanged(name):
    """guided and logli are migrated. This detects a lost field that affects neither best() nor the next trials."""
    released, saved = read_checkpoint(name), loglip.Study.restore(read_checkpoint(name)).checkpoint()
    assert SCHEMA.parse_frames([saved]).algorithm_state == SCHEMA.parse_frames([released]).algorithm_state


@pytest.mark.parametrize("kind", STORE_KINDS)
def test_store_lists_every_study(kind, request, tmp_path):
    with open_store(copy_store(kind, request, tmp_path)) as client:
        statuses = {summary.name: reports.describe_status(summary.status) for summary in client.summaries()}
    assert statuses == {name: expected["status"] for name, expected in EXPECTED.items()}


@pytest.mark.parametrize("name", EXPECTED)
def test_stored_study_opens_and_continues(name, store_client):
    expected, study = EXPECTED[name], store_client.study(name)
    check_state(study, expected)
    log = reports.describe_log(study)
    assert serialize(log) in (serialize(expected["log"]), serialize(drop_replaced_failures(expected["log"])))

    options = dict(expected["spec"], algorithm=study.spec.algorithm)
    study = store_client.create_study(name, reports.build_space(expected["space"]), **options)  # A worker joins.
    for trial in expected["pending"]:
        study.release(trial["id"])
    check_continuation(study, expected)
    if expected["spec"]["log"]:
        status = study.status()
        log = drop_replaced_failures(reports.describe_log(study))
        assert len(log) == status.completed + status.failed + status.added
