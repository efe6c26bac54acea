"""The scikit-learn example, with a small budget."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/model_selection.py"


@pytest.mark.external
def test_model_selection_finds_an_accurate_model_within_the_latency_limit():
    output = subprocess.check_output([sys.executable, EXAMPLE, "--budget=25", "--max-latency=20"], text=True)
    assert " 0 failed" in output
    assert float(re.search(r"error: ([\d.]+)%", output)[1]) < 3
    assert float(re.search(r"latency: ([\d.]+) ms", output)[1]) <= 20
