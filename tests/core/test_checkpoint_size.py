"""Checkpoints of the three forms of Log-Li stay within their documented sizes. benchmarks/papers tests longer runs."""

import random

import pytest

from loglip import Float, LogLiPaper, Study
from tests.core.helpers import NOISE_STD, PLANE, create_study, get_trial_trace, run_to_budget
from tests.service.fake_clock import FakeClock

# Few pulls for each cube, so that rounds finish and every field of the state is in use.
PAPER = LogLiPaper(noise=NOISE_STD, pulls=1, slack=1)


@pytest.mark.parametrize("budget", [1_000, pytest.param(33_000, marks=pytest.mark.external)])
@pytest.mark.parametrize(
    ("algorithm", "dimension", "limit"),
    [
        (PAPER, 2, 256),
        (PAPER, 10, 640),
        ("logli", 2, 384),
        ("logli", 10, 768),
        ("guided", 2, 1024),
        ("guided", 10, 4096),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_checkpoint_size_is_within_its_limit(algorithm, dimension, limit, budget):
    study = create_study(algorithm, {f"x{i}": Float(-1, 2) for i in range(dimension)}, budget)
    rng, max_size = random.Random(0), 0
    for trial in study:
        study.tell(trial, rng.gauss(-max(abs(x - 0.1) for x in trial.params.values()) / 3, NOISE_STD))
        if trial.number % (budget // 1000) == 0:
            max_size = max(max_size, len(study.checkpoint()))
    assert max_size - study.spec.encode().options.ByteSize() <= limit  # The limits assume default options.


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize(("dimension", "limit"), [(2, 1024), (10, 4096)])
def test_checkpoint_size_with_shared_seeds_is_within_its_limit(dimension, limit, workers):
    study = create_study("guided", {f"x{i}": Float(-1, 2) for i in range(dimension)}, 1_200)
    rng, max_size = random.Random(0), 0
    while trials := study.exchange([], workers):
        for trial in trials:
            seed_effect = random.Random(trial.seed).gauss(0, NOISE_STD)
            study.tell(
                trial, rng.gauss(seed_effect - max(abs(x - 0.1) for x in trial.params.values()) / 3, NOISE_STD / 3)
            )
        max_size = max(max_size, len(study.checkpoint()))
    assert max_size <= limit


@pytest.mark.external
def test_long_guided_study_is_restored_exactly(monkeypatch):
    FakeClock(monkeypatch)  # A checkpoint stores the longest trial duration.
    study = create_study("guided", PLANE, 10_500)
    run_to_budget(study)
    study.extend(3_000)
    restored = Study.restore(study.checkpoint())
    assert get_trial_trace(run_to_budget(restored)) == get_trial_trace(run_to_budget(study))
    assert restored.checkpoint() == study.checkpoint()
