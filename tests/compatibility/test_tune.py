"""A `loglip tune` command names its study as release 0.1.0 did, and resumes a study that the release began."""

import json
import shutil
import subprocess
import sys

import pytest

from loglip_server import open_store
from tests.compatibility import FORMAT1_DIRECTORY, default_names, reports

INTERRUPTED_COMMANDS = json.loads((FORMAT1_DIRECTORY / "tune" / "expected.json").read_text())


def test_default_study_names_equal_the_released_names():
    subprocess.run([sys.executable, "-P", default_names.__file__], check=True)


@pytest.mark.parametrize("label", INTERRUPTED_COMMANDS)
def test_same_command_resumes_released_study(label, tmp_path):
    expected = INTERRUPTED_COMMANDS[label]
    store = shutil.copy(FORMAT1_DIRECTORY / "tune" / f"{label}.db", tmp_path / "loglip.db")
    for path, text in expected["files"].items():
        (tmp_path / path).write_bytes(text.encode("latin-1"))
    subprocess.run([sys.executable, "-m", "loglip", "tune", *expected["arguments"]], cwd=tmp_path, check=True)
    with open_store(store) as client:
        assert client.studies() == [expected["name"]]
        study = client.study(expected["name"])
        status, log = reports.describe_status(study.status()), reports.describe_log(study)
    assert status == expected["status"] | {"completed": status["budget"], "pending": 0, "finished": True}
    assert log[: len(expected["log"])] == expected["log"]
    assert len(log) == status["budget"] + status["added"]
