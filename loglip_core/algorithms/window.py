"""Tracks a moving optimum: restarts an algorithm every `window` trials, from its previous recommendation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from loglip_core import checks, limits
from loglip_core.algorithms.base import EXTERNAL_TAG, Algorithm, Arm, Options, Proposal, WeightedAlgorithm
from loglip_core.serialization import format_limits
from loglip_core.space import Point, Space
from loglip_core.v1 import logli_pb2


@dataclass(frozen=True, kw_only=True)
class WindowOptions(Options):
    """The options of an algorithm that can restart every `window` trials."""

    window: int | None = None

    def __post_init__(self) -> None:
        if self.window is not None:
            checks.validate_int("window", self.window, format_limits.MIN_WINDOW, limits.BUDGET)

    @property
    def is_nonstationary(self) -> bool:
        return self.window is not None

    def apply_window(self, factory: Callable[[int], Algorithm], space: Space, seed: int) -> Algorithm:
        """Return `factory(seed)`, or, if `window` is set, a wrapper that calls `factory` for every window."""
        return factory(seed) if self.window is None else Windowed(factory, space, seed, int(self.window))


class Windowed:
    """Delegates to `current`, a new algorithm in every window.

    The lowest bit of a tag is the parity of its window. A result from the previous window reaches `current` as an
    external result.
    """

    def __init__(self, factory: Callable[[int], Algorithm], space: Space, seed: int, window: int) -> None:
        self._factory, self._space, self._seed, self._window = factory, space, seed, window
        self._trial_count = 0
        self._previous_best: Arm | None = None
        self.current = self._create_algorithm()

    @property
    def _window_index(self) -> int:
        """The index of the window that holds the latest trial."""
        return max(self._trial_count - 1, 0) // self._window

    def _create_algorithm(self) -> Algorithm:
        return self._factory((self._seed + self._window_index) % 2**64)

    def ask(self, remaining_budget: int | None) -> Proposal | None:
        offset = self._trial_count % self._window
        self._trial_count += 1
        if offset == 0 and self._window_index:
            self._previous_best, self.current = self.current.best() or self._previous_best, self._create_algorithm()
            if self._previous_best is not None:
                return self._previous_best.point, EXTERNAL_TAG
        proposal = self.current.ask(min(self._window - offset, remaining_budget or self._window))
        return proposal and (proposal[0], 2 * proposal[1] + self._window_index % 2)

    def _get_inner_tag(self, tag: int) -> int:
        return tag // 2 if tag % 2 == self._window_index % 2 else EXTERNAL_TAG

    def tell(self, point: Point, tag: int, reward: float | None) -> None:
        self.current.tell(point, self._get_inner_tag(tag), reward)

    def tell_outputs(
        self, point: Point, tag: int, values: Sequence[float] | None, variances: Sequence[float | None] | None
    ) -> None:
        cast(WeightedAlgorithm, self.current).tell_outputs(point, self._get_inner_tag(tag), values, variances)

    def cancel_proposal(self, point: Point, tag: int) -> None:
        cast(WeightedAlgorithm, self.current).cancel_proposal(point, self._get_inner_tag(tag))

    def best(self) -> Arm | None:
        """Return the previous window's recommendation during the first half of a window, then the current one's."""
        is_first_half = (self._trial_count - 1) % self._window < self._window // 2
        return (self._previous_best if is_first_half else None) or self.current.best() or self._previous_best

    def save_state(self) -> bytes:
        message = logli_pb2.WindowState(trial_count=self._trial_count, state=self.current.save_state())
        if (arm := self._previous_best) is not None:
            message.point, message.mean = self._space.pack_point(arm.point), arm.mean
            message.low, message.high = arm.low, arm.high
            message.count, message.failure_count = arm.count, arm.failure_count
        return message.SerializeToString()

    def load_state(self, state: bytes) -> None:
        message = logli_pb2.WindowState.FromString(state)
        self._trial_count = checks.validate_int("trial_count", message.trial_count, 0, format_limits.MAX_TRIAL_COUNT)
        self.current = self._create_algorithm()
        self.current.load_state(message.state)
        if message.point:
            mean, low, high = message.mean, message.low, message.high
            is_valid = math.isfinite(mean) and low <= mean <= high
            checks.require(is_valid, f"the previous window's mean {mean!r} is not in its interval [{low!r}, {high!r}]")
            point = self._space.unpack_point(message.point)
            self._previous_best = Arm(point, mean, low, high, message.count, message.failure_count)
