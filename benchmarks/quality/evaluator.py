"""The interface through which a tuner evaluates a problem."""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

from loglip_core.space import Space


class Objective(Protocol):
    space: Space
    noise: float
    best_reward: float

    def compute_gap(self, point: Sequence[float]) -> float: ...

    def evaluate(self, point: Sequence[float], seed: int | None) -> tuple[float, float]: ...


class Evaluator:
    """Returns noisy rewards to the tuner, and accumulates the true gaps, which the tuner does not see."""

    def __init__(self, problem: Objective) -> None:
        self.space, self.noise = problem.space, problem.noise
        self.count = 0
        self.best_observed_point: Sequence[float] = ()  # The point with the highest observed reward.
        self._problem, self._gap_sum, self._max_reward = problem, 0.0, -math.inf

    @property
    def regret(self) -> float:
        """The mean gap of the trials so far."""
        return self._gap_sum / self.count

    def encode_params(self, params: Mapping[str, object]) -> Sequence[float]:
        return [axis.to_coordinate(params[name]) for name, axis in self.space.items()]

    def evaluate(self, point: Sequence[float], seed: int | None = None) -> float:
        reward, gap = self._problem.evaluate(point, seed)
        self.count += 1
        self._gap_sum += gap
        if reward > self._max_reward:
            self._max_reward, self.best_observed_point = reward, tuple(point)
        return reward
