"""Leases on a real server process whose clocks the test controls."""

import pytest

import loglip
from tests.service.studies import LINE

# Replaces both clocks in the server. The file has the seconds that have elapsed, and the wall clock's total step.
SITECUSTOMIZE = """
import pathlib, time
def read_offsets():
    return [float(text) for text in pathlib.Path(__file__).with_name("offsets").read_text().split()]
real_time, real_monotonic = time.time, time.monotonic
time.time = lambda: real_time() + sum(read_offsets())
time.monotonic = lambda: real_monotonic() + read_offsets()[0]
"""


@pytest.fixture
def set_clock(tmp_path):
    def set_clock(elapsed=0, step=0):
        (tmp_path / "new_offsets").write_text(f"{elapsed} {step}")
        (tmp_path / "new_offsets").replace(tmp_path / "offsets")

    set_clock()
    return set_clock


@pytest.fixture
def study(start_server, tmp_path, set_clock):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    with loglip.connect(start_server(env={"PYTHONPATH": str(tmp_path)}).address) as client:
        yield client.create_study("study", LINE, direction="maximize", budget=2, log=True)


def test_explicit_lease_outlasts_a_fast_result(study, set_clock):
    study.tell(study.ask(), 1.0)
    trial = study.ask(lease=3600)
    set_clock(elapsed=3000)
    assert study.exchange([], timeout=0) == []
    set_clock(elapsed=3600)
    assert study.exchange([], timeout=0) == [trial]


@pytest.mark.parametrize("step", [-3600, 3600])
def test_clock_step_keeps_renewed_lease_and_duration(study, set_clock, step):
    trials = study.ask_batch(2)
    assert all(study.renew(trial, 600) for trial in trials)
    set_clock(step=step)
    assert study.exchange([], timeout=0) == []
    assert study.tell(trials[0], 1.0)
    (record,) = study.log()
    assert 0 <= record.finished - record.started < 600
