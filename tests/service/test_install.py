"""The package works as a user installs it, outside the checkout."""

import subprocess
import sys
import venv

import pytest

from tests.compatibility import REPOSITORY_ROOT, smoke


def run_pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


@pytest.mark.external
@pytest.mark.timeout(600)
def test_wheel_and_git_installations_pass_the_smoke_test(tmp_path):
    """Both use one environment, so that the dependencies are installed once."""
    venv.create(tmp_path / "environment", symlinks=True)
    python = tmp_path / "environment" / "bin" / "python"
    run_pip("wheel", "--no-deps", "--wheel-dir", tmp_path, REPOSITORY_ROOT)
    (wheel,) = tmp_path.glob("loglip-*.whl")
    for source in wheel, f"git+{REPOSITORY_ROOT.as_uri()}":
        run_pip("--python", python, "install", "--no-compile", source)
        subprocess.run([python, "-I", smoke.__file__], check=True)
        run_pip("--python", python, "uninstall", "--yes", "loglip")
