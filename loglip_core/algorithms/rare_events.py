"""How `logli` treats failures and outliers: as events whose rate may vary over the space.

The search compares the means of ordinary rewards. Where an `EventMap` shows that the rate of events varies, a point
that may be in the worse region has a penalty subtracted from its mean. While that is undecided, some trials go to a
control point far from the events, because repeats of the incumbent cannot show that other points differ.
"""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from loglip_core import checks, randomness
from loglip_core.algorithms.event_map import EVENT_KINDS, FAILURE, OUTLIER, EventMap, encode_key
from loglip_core.serialization import format_limits
from loglip_core.serialization.short_float import decode_short_float, encode_short_float, round_short_float
from loglip_core.space import Point, Space
from loglip_core.v1 import logli_pb2

# In terms of a point's probability of being in the worse region. Above the first value it has a pessimistic penalty,
# which keeps it from being recommended. Above the second it has an optimistic one too, which keeps it from being
# tried. In between, its own trials decide, so the search bisects the boundary of the region.
_MAX_RECOMMENDED_RISK, _MAX_TRIED_RISK = 0.025, 0.6
_FAILURE_PENALTY = 100.0  # In reward scales: no gain in reward justifies a significantly higher failure rate.
_MAX_TIE_BREAK = 1.0  # In reward scales: limits the penalty for missing high outliers, until that is significant.
_MIN_LOSS_BAYES_FACTOR = 1.0  # Low outliers are avoided as soon as it is more probable than not that their rate varies.

_MAX_CONTROL_FRACTION = 0.6  # Of the trials. Below it, the fraction is the events' effect per trial in reward scales.
_FAILURE_COST = 4.0  # The effect of one failure, for that purpose.
_CONTROL_CANDIDATE_COUNT = 4  # More put the control point farther away, and more often in a region that always fails.
_MIN_CONTROL_EVENTS = 2  # Control trials stop at this many events, plus 1 for each doubling of all events.
_MIN_CONFIRMATIONS = 2  # Each costs one more trial with a penalty value.
_OUTLIER_MEMORY = 64  # Outliers in the moving averages of their size.


class Penalty(NamedTuple):
    optimistic: float = 0.0
    pessimistic: float = 0.0


NO_PENALTY = Penalty()


class RareEvents:
    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._seed = space, seed
        self._map = EventMap(space)
        self.is_active = False  # Whether there has been an event.
        # The number of outliers, up to _OUTLIER_MEMORY, and the mean and root mean square of their residuals.
        self.outlier_count, self.outlier_mean, self.outlier_rms = 0, 0.0, 0.0
        self.confirmed_penalty_count = 0  # Extremely low first rewards that a second one confirmed.
        self._control_key = b""
        self.control_reward: float | None = None  # The first reward at the control point.
        self._control_event_count = 0

    def add_outlier_size(self, residual: float) -> None:
        self.outlier_count += self.outlier_count < _OUTLIER_MEMORY
        weight = 1 / self.outlier_count
        self.outlier_mean = round_short_float(self.outlier_mean + weight * (residual - self.outlier_mean))
        self.outlier_rms = round_short_float(
            math.hypot(self.outlier_rms * math.sqrt(1 - weight), residual * math.sqrt(weight))
        )

    def record_result(
        self, point: Point, kind: int | None, tracked_points: Collection[Point], trial_count: int
    ) -> None:
        """Record a result at `point`. `kind` is None for an ordinary reward. `trial_count` is that of the study."""
        if self.is_active:
            self._map.record_results(point, 1, kind, tracked_points)
        elif kind is not None:  # Where the earlier trials were is unknown. Without them, this rate would be 1.
            self._map.record_results(point, 1 + trial_count // 2, kind, tracked_points)
            self.is_active = True

    @property
    def should_repeat_extreme_rewards(self) -> bool:
        """Whether an extremely low first reward is more likely to be an outlier than a constant penalty value."""
        return self.confirmed_penalty_count < _MIN_CONFIRMATIONS + self.outlier_count

    def compute_penalty(self, point: Point, reward_scale: float) -> Penalty:
        """Return the expected loss from events at `point`, relative to the better region, in units of reward."""
        if not self.is_active:
            return NO_PENALTY
        optimistic = pessimistic = 0.0
        for kind in EVENT_KINDS:
            if (contrast := self._map.get_contrast(kind)) is None:
                continue
            is_gain = kind == OUTLIER and self.outlier_mean > 0
            is_loss = kind == OUTLIER and not is_gain
            is_decisive = contrast.is_significant or (is_loss and contrast.bayes_factor >= _MIN_LOSS_BAYES_FACTOR)
            if not is_decisive and not is_gain:
                continue
            high_rate = self._map.predict_high_rate(kind, contrast, encode_key(point))
            risk = 1 - high_rate if is_gain else high_rate
            loss = abs(self.outlier_mean) * contrast.rate_difference
            if kind == FAILURE:
                loss = _FAILURE_PENALTY * (reward_scale or 1)
            if is_decisive:
                optimistic += loss * max(risk - _MAX_TRIED_RISK, 0) / (1 - _MAX_TRIED_RISK)
                pessimistic += loss * max(risk - _MAX_RECOMMENDED_RISK, 0) / (1 - _MAX_RECOMMENDED_RISK)
            else:
                probability = risk * contrast.bayes_factor / (1 + contrast.bayes_factor)
                optimistic += (tie_break := probability * min(loss, _MAX_TIE_BREAK * reward_scale))
                pessimistic += tie_break
        return Penalty(optimistic, pessimistic)

    def compute_outlier_rate(self) -> float:
        return self._map.compute_rate(OUTLIER) if self.is_active else 0.0

    def is_outlier_free(self, point: Point) -> bool:
        """Return whether `point` is in a region without outliers that differs significantly from the rest."""
        contrast = self._map.get_contrast(OUTLIER)
        if contrast is None or not contrast.is_significant:
            return False
        outlier_keys = [site.key for site in self._map.sites if site.event_counts[OUTLIER]]
        risk, *site_risks = (
            self._map.predict_high_rate(OUTLIER, contrast, key) for key in (encode_key(point), *outlier_keys)
        )
        return risk < 2 * _MAX_RECOMMENDED_RISK and min(site_risks) > 0.5

    def iterate_site_points(self) -> Iterator[Point]:
        return (self._map.decode_key(site.key) for site in self._map.sites)

    def compute_control_fraction(self, reward_scale: float) -> float:
        """Return the fraction of trials that should go to the control point."""
        effect = 0.0
        for kind in EVENT_KINDS:
            count, contrast = self._map.count_events(kind), self._map.get_contrast(kind)
            is_undecided = count > 1 and not (contrast and contrast.is_significant)
            if is_undecided and self._control_event_count < _MIN_CONTROL_EVENTS + math.log2(count):
                cost = _FAILURE_COST if kind == FAILURE or not reward_scale else abs(self.outlier_mean) / reward_scale
                effect += cost * self._map.compute_rate(kind)
        return min(effect, _MAX_CONTROL_FRACTION)

    def get_control_point(self) -> Point | None:
        return self._map.decode_key(self._control_key) if self._control_key else None

    def choose_control_point(self, trial_index: int) -> Point:
        """Return the control point. If there is none, choose one far from the recorded events."""
        if not self._control_key:
            rng = randomness.create_generator(self._seed, 2**61 + trial_index)
            candidates = self._space.spread_points(rng.random((_CONTROL_CANDIDATE_COUNT, self._space.dimension)), rng)
            self._control_key = self._map.find_farthest_key([encode_key(each) for each in candidates.tolist()])
        return self._map.decode_key(self._control_key)

    def discard_control_point(self, had_event: bool = False) -> None:
        self._control_event_count += had_event
        self._control_key, self.control_reward = b"", None

    def encode(self) -> logli_pb2.RareEvents | None:
        if not self.is_active and not self.outlier_count and not self.confirmed_penalty_count:
            return None
        return logli_pb2.RareEvents(
            sites=self._map.save_state(),
            outlier_count=self.outlier_count,
            outlier_mean=encode_short_float(self.outlier_mean),
            outlier_rms=encode_short_float(self.outlier_rms),
            confirmed_penalty_count=self.confirmed_penalty_count,
            control_key=self._control_key,
            control_reward=self.control_reward,
            control_event_count=self._control_event_count,
        )

    def load_state(self, message: logli_pb2.RareEvents) -> None:
        max_count, max_size = format_limits.MAX_RESULT_COUNT, format_limits.MAX_MEAN
        self._map.load_state(message.sites)
        self.is_active = bool(self._map.sites)
        self.outlier_count = min(message.outlier_count, _OUTLIER_MEMORY)
        self.outlier_mean = decode_short_float("outlier_mean", message.outlier_mean, -max_size, max_size)
        self.outlier_rms = decode_short_float("outlier_rms", message.outlier_rms, 0, max_size)
        self.confirmed_penalty_count = min(message.confirmed_penalty_count, max_count)
        key_size = self._space.dimension
        checks.require(len(message.control_key) in (0, key_size), f"control_key must have {key_size} bytes or none")
        self._control_key = message.control_key
        if message.HasField("control_reward"):
            self.control_reward = checks.validate_float("control_reward", message.control_reward, -max_size, max_size)
        self._control_event_count = checks.validate_int(
            "control_event_count", message.control_event_count, 0, max_count
        )
