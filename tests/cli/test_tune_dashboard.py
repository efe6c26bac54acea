"""`loglip tune --dashboard` serves the study's page while the command runs."""

import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests.cli.conftest import LOGLIP, X


@pytest.mark.external
def test_printed_url_shows_the_running_study(cli):
    cli.script("sim", f"until [ -e {cli.directory}/seen ]; do sleep 0.02; done; echo $1")
    line = f"{X} --name watched --budget 2 --quiet --dashboard -- ./sim {{x}}"
    with subprocess.Popen([*LOGLIP, *line.split()], stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stderr.readline().removeprefix("Dashboard: ").strip()
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
                assert "watched" in response.read().decode()
        finally:
            Path("seen").touch()
    assert (process.returncode, len(cli.log())) == (0, 2)
