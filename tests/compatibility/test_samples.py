"""The sample checkpoints and store that release 0.1.0 shipped open and continue, and corrupt ones do no harm."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import loglip
from loglip_server import open_store
from tests.compatibility import FORMAT1_DIRECTORY, REPOSITORY_ROOT, reports

SAMPLE_DIRECTORY = FORMAT1_DIRECTORY / "samples"
EXPECTED = json.loads((SAMPLE_DIRECTORY / "expected.json").read_text())
COMPLETED_COUNT, FAILED_COUNT, BUDGET = 60, 1, 90


def check_and_finish(study, algorithm):
    expected, best, status = EXPECTED[algorithm]["best"], study.best(), study.status()
    assert (status.completed, status.failed, status.pending) == (COMPLETED_COUNT, FAILED_COUNT, 1)
    assert best.params == expected["params"]
    if algorithm != "guided":
        keys = (
            ("count", "mean") if algorithm == "logli" else ("count", "mean", "low")
        )  # logli's interval is recomputed.
        assert [getattr(best, key) for key in keys] == pytest.approx([expected[key] for key in keys])
    trial_id, params = EXPECTED[algorithm]["pending"]
    study.release(trial_id)
    trial = study.ask()
    assert (trial.id, trial.params) == (trial_id, params)
    reports.continue_study(study, [trial], BUDGET)
    assert study.status().completed == BUDGET - FAILED_COUNT


@pytest.mark.parametrize("algorithm", EXPECTED)
def test_sample_checkpoint_opens_and_continues(algorithm):
    check_and_finish(loglip.Study.restore((SAMPLE_DIRECTORY / f"{algorithm}.checkpoint").read_bytes()), algorithm)


@pytest.mark.parametrize("algorithm", EXPECTED)
def test_sample_store_opens_and_continues(algorithm, tmp_path):
    with open_store(shutil.copy(SAMPLE_DIRECTORY / "studies.db", tmp_path)) as client:
        check_and_finish(client.study(algorithm), algorithm)
        reasons = [record.reason for record in client.study(algorithm).log()]
    assert reasons[COMPLETED_COUNT:][:2] == ["it diverged", ""]


@pytest.mark.external
def test_corrupt_checkpoint_is_rejected_or_runs():
    command = [sys.executable, "-m", "tests.service.fuzzing", "200"]
    subprocess.run(command, cwd=REPOSITORY_ROOT, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}, check=True)
