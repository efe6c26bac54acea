"""Runs each quality test on `guided` and `logli`. test_shared_seeds.py has `guided` under seed-determined noise."""

import random

import pytest

from tests.quality import helpers


@pytest.fixture(
    params=[
        pytest.param("guided", marks=pytest.mark.external),
        "logli",
        pytest.param("logli with seed-determined noise", marks=pytest.mark.external),
    ]
)
def algorithm(request, monkeypatch):
    if request.param.endswith("seed-determined noise"):
        monkeypatch.setattr(helpers, "create_trial_rng", lambda trial: random.Random(trial.seed))
    return request.param.split()[0]
