"""The accounts that enforce `max_exploration` and `max_loss`. Rewards are signed, so that higher is better.

`max_exploration` is a token bucket: each trial adds that fraction of a token, and each exploring trial takes one.

`max_loss` follows conservative bandits (Wu, Shariff, Lattimore and Szepesvari, 2016). A trial other than the start is
issued only if an upper confidence bound on the total loss against the start, that trial included, is within `max_loss`
for each trial so far. The bound needs no model. A trial without a reward counts as the lowest reward seen.
"""

import math

from loglip_core import checks, limits
from loglip_core.running_statistics import RunningStatistics, compute_t_quantile
from loglip_core.v1 import checkpoint_pb2

_MAX_CREDIT = 4.0  # Bounds a burst of exploring trials.
_FIRST_BOUND_TRIAL = 100  # The bound holds from this trial on, so earlier trials share its allowance.
# Multiplies the 97.5% quantile, since the bound is tested at every trial and must hold at all of them.
_SEQUENTIAL_WIDENING = 1.25
_PSEUDOCOUNT = 2  # Of successes, and of failures, in the variance of a rate (Agresti and Coull, 1998).


class ExplorationAccounts:
    def __init__(self, max_exploration: float | None, max_loss: float | None, sign: float) -> None:
        self.max_exploration, self._max_loss, self._sign = max_exploration, max_loss, sign
        self._binary_floor = min(sign, 0.0)  # The worse of the signed rewards 0 and 1.
        self._credit = 0.0
        self._trial_count = self._unrewarded_count = 0
        self._rewards = RunningStatistics()  # Of the trials other than the start.
        self._lowest_reward = math.inf
        self._is_continuous = False

    @property
    def has_credit(self) -> bool:
        """Whether the next trial may explore."""
        return bool(self.max_exploration) and self._credit + (self.max_exploration or 0.0) >= 1

    def allows_loss(self, start: RunningStatistics) -> bool:
        """Whether the next trial may be other than the start, whose rewards have the statistics `start`."""
        if self._max_loss is None:
            return True
        rewards, unrewarded_count = self._rewards, self._unrewarded_count + 1
        if start.count < 2:
            return False
        if self._is_continuous or not start.is_binary(self._sign):  # `start` may have rewards from before an update.
            # The lowest reward of a few trials says little about that of many more.
            if unrewarded_count > rewards.count + math.isqrt(self._trial_count):
                return False
            floor, start_variance = min(self._lowest_reward, start.mean), start.variance
        else:
            rate = (abs(start.mean) * start.count + _PSEUDOCOUNT) / (start.count + 2 * _PSEUDOCOUNT)
            floor, start_variance = self._binary_floor, rate * (1 - rate)
        loss = rewards.count * (start.mean - rewards.mean) + unrewarded_count * (start.mean - floor)
        variance = rewards.count * max(rewards.variance, start_variance)
        variance += (rewards.count + unrewarded_count) ** 2 * start_variance / start.count
        bound = loss + _SEQUENTIAL_WIDENING * compute_t_quantile(start.count - 1) * math.sqrt(variance)
        return bound <= self._max_loss * max(self._trial_count + 1, _FIRST_BOUND_TRIAL)

    def record_trial(self, is_start: bool) -> None:
        self._trial_count += 1
        self._unrewarded_count += not is_start

    def update_credit(self, is_exploring: bool) -> None:
        self._credit = min(self._credit + (self.max_exploration or 0.0) - is_exploring, _MAX_CREDIT)

    def record_reward(self, reward: float, is_counted: bool) -> None:
        """`is_counted` says that the reward is of a trial other than the start."""
        self._lowest_reward = min(self._lowest_reward, reward)
        self._is_continuous |= reward not in (self._binary_floor, self._binary_floor + 1)
        if is_counted:
            self._unrewarded_count = max(self._unrewarded_count - 1, 0)
            self._rewards.add(reward)

    def encode(self) -> checkpoint_pb2.ExplorationState:
        return checkpoint_pb2.ExplorationState(
            credit=self._credit,
            trial_count=self._trial_count,
            unrewarded_count=self._unrewarded_count,
            rewards=self._rewards.encode(),
            lowest_reward=self._lowest_reward if math.isfinite(self._lowest_reward) else None,
            is_continuous=self._is_continuous,
        )

    def load(self, state: checkpoint_pb2.ExplorationState) -> None:
        self._credit = checks.validate_float("the exploration credit", state.credit, -limits.BUDGET, limits.BUDGET)
        self._trial_count = checks.validate_int("trial_count", state.trial_count, 0, limits.BUDGET)
        self._unrewarded_count = checks.validate_int("unrewarded_count", state.unrewarded_count, 0, limits.BUDGET)
        self._rewards, self._is_continuous = RunningStatistics.decode(state.rewards), state.is_continuous
        if state.HasField("lowest_reward"):
            self._lowest_reward = checks.validate_float("lowest_reward", state.lowest_reward)
