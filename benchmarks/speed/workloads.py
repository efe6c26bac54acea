"""The timed ask-and-tell loops. The objective takes about 1 µs, so the timings measure the tuner."""

import random
import uuid
import zlib
from collections.abc import Mapping
from typing import Any

import loglip
from benchmarks.spaces import create_float_space
from benchmarks.timing import Workload

MAIN_ALGORITHMS = "logli", "guided"
BATCH_SIZE = 1_000

_rng = random.Random(0)


def compute_reward(params: Mapping[str, Any]) -> float:
    """A cone with uniform noise of standard deviation 0.1. A string value costs an amount set by its hash."""
    total = 0.35 * _rng.random()
    for value in params.values():
        total -= zlib.crc32(value.encode()) / 2**32 if type(value) is str else abs(value - 0.37)
    return total


def create_study(client: Any, algorithm: str, space: Mapping[str, Any] | None = None, **options: Any) -> Any:
    """Create a study on `client`, or in process if it is None. The default space has two floats."""
    options |= {"space": space or create_float_space(2), "direction": "maximize", "algorithm": algorithm}
    return client.create_study(uuid.uuid4().hex, **options) if client else loglip.Study(**options)


def create_cycle(study: loglip.Study) -> Workload:
    return lambda: study.tell(trial := study.ask(), compute_reward(trial.params))


def create_exchange_cycle(study: loglip.Study, size: int = 1) -> Workload:
    trials = study.ask_batch(size)

    def run_cycle() -> None:
        trials[:] = study.exchange([(trial, compute_reward(trial.params)) for trial in trials], size)
        assert len(trials) == size

    return run_cycle


def run_batches(study: loglip.Study, count: int) -> loglip.Study:
    """Complete `count` more trials, in batches of `BATCH_SIZE`."""
    for completed in range(0, count, BATCH_SIZE):
        study.tell_batch(
            [(trial, compute_reward(trial.params)) for trial in study.ask_batch(min(BATCH_SIZE, count - completed))]
        )
    return study


def call_repeatedly(workload: Workload, count: int) -> None:
    for _ in range(count):
        workload()
