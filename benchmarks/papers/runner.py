"""Runs an algorithm on a problem, and records its regret and state size.

The algorithm is called directly. It proposes the same trials as in a `Study`, without the cost of tracking them.
"""

import functools
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from google.protobuf.message import Message

from benchmarks.papers.problems import PROBLEMS, Problem
from loglip import Study
from loglip_core.algorithms.base import Algorithm, Options
from loglip_core.serialization.frame import decode_frame, encode_frame
from loglip_core.v1 import arms_pb2, guided_pb2, logli_paper_pb2, logli_pb2

_STATE_MESSAGES: dict[str, type[Message]] = {
    "guided": guided_pb2.GuidedSearchState,
    "logli": logli_pb2.LogLiState,
    "logli-paper": logli_paper_pb2.LogLiPaperState,
    "hoo": arms_pb2.ArmTable,
    "zooming": arms_pb2.ZoomingState,
    "ablin": arms_pb2.ABLiNState,
    "ucb1": arms_pb2.Ucb1State,
}


class Run(NamedTuple):
    """Each list has `sample_count` evenly spaced measurements, the last at the end of the run."""

    regret: list[float]
    word_count: list[int]  # Numbers in the algorithm's serialized state.
    checkpoint_bytes: list[int]
    state_bytes: list[int]  # The algorithm's part of the checkpoint.
    gap: float  # The optimum minus the recommendation's expected reward.


def simulate_trials(
    algorithm: Algorithm, problem: Problem, horizon: int, seed: int, batch_size: int = 1
) -> Iterator[float]:
    """Yield each trial's regret. Results are told after every `batch_size` trials."""
    rng = np.random.default_rng([seed, 0])
    draws = rng.random(horizon) if problem.is_bernoulli else rng.normal(0, problem.noise, horizon)
    get_mean, pending = functools.lru_cache(64)(problem.mean), []
    for remaining_budget, draw in zip(range(horizon, 0, -1), draws.tolist(), strict=True):
        point, tag = algorithm.ask(remaining_budget)
        mean = get_mean(point)
        pending.append((point, tag, float(draw < mean) if problem.is_bernoulli else mean + draw))
        if len(pending) == batch_size or remaining_budget == 1:
            for result in pending:
                algorithm.tell(*result)
            pending.clear()
        yield problem.optimum - mean


def run_algorithm(
    options: Options, name: str, horizon: int, seed: int, sample_count: int = 1, batch_size: int = 1
) -> Run:
    problem = PROBLEMS[name](seed)
    algorithm = options.build_algorithm(problem.space, horizon, seed)
    study = Study(problem.space, direction="maximize", budget=horizon, seed=seed, algorithm=options)
    checkpoint, total = decode_frame(study.checkpoint()), 0.0
    regret, word_counts, checkpoint_sizes, state_sizes = [], [], [], []
    for trial_count, trial_regret in enumerate(simulate_trials(algorithm, problem, horizon, seed, batch_size), 1):
        total += trial_regret
        if trial_count * sample_count % horizon == 0:
            checkpoint.completed, checkpoint.slowest_run = trial_count, 1.0
            checkpoint.algorithm_state = algorithm.save_state()
            regret.append(round(total, 1))
            word_counts.append(_count_words(_STATE_MESSAGES[options.name].FromString(checkpoint.algorithm_state)))
            checkpoint_sizes.append(len(encode_frame(checkpoint.SerializeToString())))
            state_sizes.append(len(checkpoint.algorithm_state))
    gap = round(problem.optimum - problem.mean(algorithm.best().point), 6)
    return Run(regret, word_counts, checkpoint_sizes, state_sizes, gap)


def _count_words(value: object) -> int:
    if isinstance(value, Message):
        return sum(_count_words(field) for _, field in value.ListFields())
    if isinstance(value, bytes):
        return -(-len(value) // 4)  # Packed float32 values.
    return 1 if isinstance(value, int | float) else sum(map(_count_words, value))


def measure_cpu_seconds(options: Options, name: str, horizon: int) -> float:
    problem = PROBLEMS[name](0)
    start_time = time.process_time()
    for _ in simulate_trials(options.build_algorithm(problem.space, horizon, 0), problem, horizon, 0):
        pass
    return time.process_time() - start_time
