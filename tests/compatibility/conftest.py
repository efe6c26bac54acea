"""A fixture that extracts the source files of release 0.1.0."""

import subprocess

import pytest

from tests.compatibility import REPOSITORY_ROOT

RELEASE_COMMIT = "769dbc9ad7a770bfe89cbc194e07dd2de8f14a94"  # Version 0.1.0.


@pytest.fixture(scope="session")
def release_directory(tmp_path_factory):
    """The files of the release, from this repository's history. A shallow clone needs `git fetch --unshallow`."""
    directory = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=REPOSITORY_ROOT)
    subprocess.run(["tar", "-x", "-f", "-"], input=archive, cwd=directory, check=True)
    return directory
