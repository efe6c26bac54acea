"""Self-calibrating Log-Li, which needs no Lipschitz constant, noise level or range of rewards.

Like the paper's algorithm it stores three points: the active cell's, the incumbent and a challenger. After a random
initial design, each trial goes to one of:

- cell elimination, while its regret stays within a budget that grows sublinearly;
- the challenger, while its mean exceeds the incumbent's. It is promoted once its lower bound is the higher one;
- the incumbent, which gets the last trials of a budget and enough of the others to estimate noise and drift;
- a `StencilSearch`, if many trials are pending and cell elimination cannot use them;
- a control point of `RareEvents`, while it is undecided whether failures or outliers depend on the configuration.

The paper's theorem does not cover this algorithm.
"""

import math
from dataclasses import dataclass, replace

from loglip_core import checks, randomness
from loglip_core.algorithms.arm_statistics import ArmStatistics
from loglip_core.algorithms.arm_tracker import ArmTracker
from loglip_core.algorithms.base import EXTERNAL_TAG, Algorithm, Arm, Proposal
from loglip_core.algorithms.cell_elimination import CellElimination, CellResult, EliminationConfig
from loglip_core.algorithms.stencil_search import INITIAL_RADIUS, StencilSearch
from loglip_core.algorithms.validation import count_validation_trials
from loglip_core.algorithms.window import WindowOptions
from loglip_core.running_statistics import RunningStatistics
from loglip_core.serialization import format_limits
from loglip_core.serialization.short_float import decode_short_float, encode_short_float, round_short_float
from loglip_core.space import Point, Space
from loglip_core.v1 import logli_pb2

_ELIMINATION_CONFIG = EliminationConfig(
    margin=0.8,
    z_score=1.0,
    pull_factor=0.7,
    jitter=0.6,
    min_depth_factor=0.4,
    depth_increment=1,  # For each axis.
    max_round_growth=2.0,
    max_pull_multiplier=1,  # A promising cell gets its extra pulls as the challenger.
    is_anchored=True,
    max_level_cost=1.0,
    min_pull_fraction=0.1,
)
_DESIGN_BASE_SIZE, _DESIGN_SIZE_PER_AXIS = 6, 2  # A larger design starts better and delays cell elimination.
_INCUMBENT_INTERVAL = 5  # The incumbent gets at least 1 in this many trials. Smaller tracks a faster drift.

# By trial t, cell elimination may incur a regret of _INITIAL_REGRET_BUDGET + _REGRET_BUDGET_RATE * sqrt(t) reward
# scales. A larger budget gives a better recommendation.
_INITIAL_REGRET_BUDGET, _REGRET_BUDGET_RATE = 200.0, 4.0
_LOOKAHEAD = 4  # At trial t it may spend the regret budget of trial (1 + _LOOKAHEAD) t, if the study lasts that long.
_MAX_TRIAL_REGRET = 4.0  # In reward scales, so that one penalty value does not exhaust the regret budget.

_STENCIL_MIN_PENDING = 200  # With fewer pending trials, cell elimination can use them all.
_STENCIL_CHALLENGER_INTERVAL = 4  # A leading challenger gets 1 in this many of the trials that the stencil could use.
_STENCIL_REGRET_BUDGET_RATE = 0.25  # Replaces _REGRET_BUDGET_RATE while the stencil does the local refinement.

_MAX_CONTROL_BATCH = 16  # With more trials pending, the fraction of control trials shrinks in proportion.
_FALLBACK_INTERVAL = 4  # While the incumbent has a penalty, 1 in this many trials may go to the least penalized site.

_GOLDEN_FRACTION = (math.sqrt(5) - 1) / 2  # Its multiples are evenly spread modulo 1, in any periodic subset.
_DESIGN_TAG, _REPEAT_TAG, _STENCIL_TAG, _CONTROL_TAG = 1, 2, 3, 4


@dataclass(frozen=True, kw_only=True)
class LogLi(WindowOptions):
    """Self-calibrating cell elimination. With a `window`, it restarts at that interval to track a moving optimum."""

    name = "logli"

    def build_algorithm(self, space: Space, budget: int | None, seed: int) -> Algorithm:
        return self.apply_window(lambda window_seed: LogLiSearch(space, window_seed), space, seed)


class LogLiSearch:
    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._seed = space, seed
        self._design_size = _DESIGN_BASE_SIZE + _DESIGN_SIZE_PER_AXIS * space.dimension
        self._pending_count = 0
        config = replace(_ELIMINATION_CONFIG, depth_increment=_ELIMINATION_CONFIG.depth_increment * space.dimension)
        self._elimination = CellElimination(space, config, seed)
        self._stencil: StencilSearch | None = None
        self._arms = ArmTracker(space, seed)
        self._elimination_regret = 0.0

    def ask(self, remaining_budget: int | None) -> Proposal:
        arms = self._arms
        index, incumbent, challenger = arms.trial_count, arms.incumbent, arms.challenger
        remaining = math.inf if remaining_budget is None else remaining_budget
        arms.trial_count += 1
        self._pending_count += 1
        if incumbent is not None and incumbent.is_disqualified and challenger is not None:
            return challenger.point, _REPEAT_TAG
        if incumbent is None or incumbent.is_disqualified or index < min(self._design_size, 2 * remaining - 2):
            coordinates = randomness.draw_uniform(self._seed, 2**63 + index, self._space.dimension)
            return self._space.spread_point(coordinates), _DESIGN_TAG
        is_validating = remaining <= index and remaining <= count_validation_trials(
            index + int(remaining), arms.noise, arms.events
        )
        if index % _INCUMBENT_INTERVAL == 0 or is_validating:
            return incumbent.point, _REPEAT_TAG
        leader = challenger if challenger and any(arms.compare_means(challenger, incumbent)) else incumbent
        if arms.events.is_active and (proposal := self._ask_for_events(index, incumbent, leader)):
            return proposal
        if (leader is incumbent or index % 2) and not self._elimination.is_busy(index):
            horizon = index + min(_LOOKAHEAD * index, remaining)
            rate = _STENCIL_REGRET_BUDGET_RATE if self._stencil and self._stencil.has_neighbors else _REGRET_BUDGET_RATE
            is_within_budget = self._elimination_regret < _INITIAL_REGRET_BUDGET + rate * math.sqrt(horizon)
            if is_within_budget and (proposal := self._elimination.ask(index, arms.build_context(incumbent))):
                return proposal
        is_spare = leader is incumbent or index % _STENCIL_CHALLENGER_INTERVAL
        if self._pending_count > _STENCIL_MIN_PENDING and is_spare and (point := self._ask_stencil(incumbent, index)):
            return point, _STENCIL_TAG
        return leader.point, _REPEAT_TAG

    def _ask_for_events(self, index: int, incumbent: ArmStatistics, leader: ArmStatistics) -> Proposal | None:
        """Return a control trial, or a trial at a site that is safer than the incumbent, if one is due."""
        arms = self._arms
        fraction = arms.events.compute_control_fraction(arms.reward_scale)
        if not fraction:
            arms.events.discard_control_point()
        if index * _GOLDEN_FRACTION % 1 < fraction * min(_MAX_CONTROL_BATCH / self._pending_count, 1):
            return arms.events.choose_control_point(index), _CONTROL_TAG
        if index % _FALLBACK_INTERVAL == 0 and self._pending_count <= _MAX_CONTROL_BATCH * index.bit_length():
            penalty = min(arms.compute_penalty(arm.point).pessimistic for arm in (incumbent, leader))
            if penalty > _MAX_TRIAL_REGRET * arms.reward_scale:
                point = min(arms.events.iterate_site_points(), key=lambda each: arms.compute_penalty(each).pessimistic)
                if arms.compute_penalty(point).pessimistic < penalty / 2:
                    return point, _DESIGN_TAG
        return None

    def _ask_stencil(self, incumbent: ArmStatistics, trial_index: int) -> Point | None:
        if self._stencil is None:
            context = self._arms.build_context(incumbent)
            self._stencil = StencilSearch.create_step(self._space, context, incumbent.point, INITIAL_RADIUS)
        elif self._stencil.is_finished:
            for arm in self._stencil.list_working_arms():
                self._arms.offer_challenger(incumbent, arm)
                incumbent = self._arms.incumbent or incumbent
            self._stencil = self._stencil.create_next_step(self._arms.build_context(incumbent))
        return self._stencil.ask(trial_index)

    def compute_elimination_threshold(self) -> float:
        """Return the reward below which a cell of the current round's deepest level is eliminated."""
        if self._arms.incumbent is None:
            return -math.inf
        return self._elimination.compute_elimination_threshold(self._arms.build_context(self._arms.incumbent))

    def tell(self, point: Point, tag: int, reward: float | None) -> None:
        arms = self._arms
        incumbent, challenger = arms.incumbent, arms.challenger
        self._pending_count -= self._pending_count > 0 and tag != EXTERNAL_TAG
        corrected = None if reward is None else reward - arms.drift.offset
        if reward is not None:
            arms.noise.observe_reward(reward)
        if incumbent is not None and corrected is not None and point != incumbent.point:
            arms.noise.compare_with_best(corrected, incumbent.statistics.mean, tag in (_DESIGN_TAG, EXTERNAL_TAG))
        if incumbent is None:
            arms.incumbent = None if corrected is None else ArmStatistics(point, RunningStatistics(1, corrected))
            return
        is_tracked = arms.is_tracked(point)
        if tag >= format_limits.FIRST_CELL_TAG:
            self._record_cell_result(incumbent, point, tag, corrected, is_tracked)
        elif tag == _STENCIL_TAG and self._stencil and (arm := self._stencil.get_arm(point)):
            arms.record_result(arm, corrected, is_tracked)
            self._stencil.count_result(arm, arms.build_context(incumbent))
        elif tag == _CONTROL_TAG and point == arms.events.get_control_point():
            arms.record_control_result(incumbent, point, corrected, is_tracked)
        if point == incumbent.point:
            arms.record_incumbent_result(incumbent, reward, corrected)
        elif challenger is not None and point == challenger.point:
            arms.record_result(challenger, corrected)
            arms.compare_challenger(incumbent)
        elif corrected is not None and tag in (_DESIGN_TAG, EXTERNAL_TAG):
            arms.update_reward_scale(incumbent.statistics.mean - corrected)
            arms.offer_challenger(incumbent, ArmStatistics(point, RunningStatistics(1, corrected)))

    def _record_cell_result(
        self, incumbent: ArmStatistics, point: Point, tag: int, reward: float | None, is_tracked: bool
    ) -> None:
        arms = self._arms
        context, penalty = arms.build_context(incumbent), 0.0
        if arms.events.is_active:
            penalty = arms.compute_penalty(point).optimistic - arms.compute_penalty(incumbent.point).optimistic
            context.best_lower_bound += penalty
        mean = incumbent.statistics.mean
        regret = 1 if reward is None or not context.reward_scale else (mean - reward + penalty) / context.reward_scale
        regret = min(max(regret, -_MAX_TRIAL_REGRET), _MAX_TRIAL_REGRET)
        self._elimination_regret = round_short_float(self._elimination_regret + regret)
        if (cell := self._elimination.active_cells.get(tag)) is None:
            return
        arm = ArmStatistics(point, cell.statistics.copy(), cell.failure_count, cell.failure_count)
        arms.record_result(arm, reward, is_tracked)
        if arm.outlier_count:  # A cell cannot store an outlier, so it gets no more pulls in this round.
            result: CellResult | None = self._elimination.finish_cell(tag, True, context)
        else:
            is_suspect = (
                arms.events.should_repeat_extreme_rewards and reward is not None and arms.is_extremely_low(reward)
            )
            arms.events.confirmed_penalty_count += is_suspect and arm.statistics.count == 2
            result = self._elimination.tell(tag, reward, context, 1 + is_suspect)
        if result is not None and arm.statistics.count:
            if result.is_top_level:
                arms.update_reward_scale(mean - arm.statistics.mean)
            arm.consecutive_events = 0
            if not is_tracked:
                arms.offer_challenger(incumbent, arm)

    def best(self) -> Arm | None:
        return self._arms.estimate_incumbent()

    def save_state(self) -> bytes:
        message = self._arms.encode()
        message.pending_count = self._pending_count
        message.elimination.CopyFrom(self._elimination.encode())
        message.elimination_regret = encode_short_float(self._elimination_regret)
        if self._stencil:
            message.stencil.CopyFrom(self._stencil.encode())
        return message.SerializeToString()

    def load_state(self, state: bytes) -> None:
        message, limit = logli_pb2.LogLiState.FromString(state), format_limits.MAX_REWARD_SCALE
        self._arms.load_state(message)
        self._pending_count = checks.validate_int("pending_count", message.pending_count, 0, self._arms.trial_count)
        self._elimination.load_state(message.elimination)
        self._elimination_regret = decode_short_float("elimination_regret", message.elimination_regret, -limit, limit)
        self._stencil = StencilSearch.decode(message.stencil, self._space) if message.HasField("stencil") else None
