"""Runs the examples end to end, with small budgets."""

import subprocess
import sys

import pytest

from tests.cli.conftest import LOGLIP, ROOT

pytestmark = pytest.mark.external


def test_demo_survives_server_kills_and_improves_on_start():
    command = [sys.executable, ROOT / "examples/demo.py", "--budget=200", "--days=20", "--workers=1"]
    output = subprocess.check_output(command, text=True)
    rows = {fields[0]: fields[1:] for fields in map(str.split, output.replace(",", "").splitlines()) if "±" in fields}
    assert output.count("Killed the server") == 2
    for name in "guided", "logli":
        assert (int(rows[name][0]) < int(rows["start"][0]), "200" in rows[name]) == (True, True)
    wait, _, half_width = rows["guided"][3:6]
    assert float(wait) - float(half_width) <= 4


def test_wing_example_improves_on_start_with_xfoil(cli):
    wing = ROOT / "examples/wing/wing.toml"
    subprocess.run(["xvfb-run", "-a", *LOGLIP, "tune", wing, "--budget=30", "--timeout=20"], check=True)
    best = cli.json("best")
    assert best["start"]["mean"] == pytest.approx(89, abs=2)
    assert best["mean"] > 1.2 * best["start"]["mean"]
    assert all(row["reward"] == row["cl"] / row["cd"] for row in cli.json("log") if not row["failure"])
    assert best["metrics"]["cm"]["mean"] >= -0.1


def test_wing_front_trades_lift_against_drag(cli):
    front_file = ROOT / "examples/wing/front.toml"
    subprocess.run(["xvfb-run", "-a", *LOGLIP, "tune", front_file, "--budget=10", "--timeout=20"], check=True)
    lifts, drags = ([each["metrics"][name]["mean"] for each in cli.json("pareto")] for name in ("cl", "cd"))
    assert (len(lifts) > 1, lifts, drags) == (True, sorted(lifts, reverse=True), sorted(drags, reverse=True))
