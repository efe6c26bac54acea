"""Decides who gets the next trial. Adds the validation count and the regret budgets to the proposal queue."""

import enum
import math

from loglip_core import checks
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.observations import ObservationStore
from loglip_core.algorithms.guided.proposal_queue import GLOBAL, RANDOM, ProposalQueue
from loglip_core.algorithms.guided.quantization import round_to_float32, validate_float32
from loglip_core.algorithms.guided.surrogate import Surrogate
from loglip_core.v1 import guided_pb2

_MAX_REGRET = 4.0  # Of one trial, in scales, so that one very low reward does not end the search.


class Phase(enum.Enum):
    """A trial belongs to the first phase whose condition holds."""

    OUTAGE = "points that worked keep failing: the incumbent and random points alternate"
    VALIDATION = "the last trials of a budget, if results are random: replicates of the recommendation"
    INITIAL_DESIGN = "too few results for a model: a Latin hypercube"
    PLATEAU = "all rewards are equal: cell elimination"
    SEARCH = "cell elimination up to its quota, and otherwise the batches of the acquisition function"


class Scheduler(ProposalQueue):
    def __init__(self, store: ObservationStore, surrogate: Surrogate, design_size: int) -> None:
        super().__init__(store)
        self._surrogate, self._design_size = surrogate, design_size
        self.is_validating, self._validation_count = False, 0
        self._model_regret = self._global_regret = self._coverage_regret = 0.0
        self.background_event_count = 0  # Failures and low outliers that the latest fit attributed to no region.

    def select_phase(self, remaining: int | None, is_outage: bool, is_random: bool, is_flat: bool) -> Phase:
        """`is_random` says that the outcome of a trial is; `is_flat`, that all rewards have been equal."""
        trial_count = self._store.trial_count
        if is_outage:
            return Phase.OUTAGE
        # Validation under an earlier budget counts, or a series of small extensions would be all validation.
        if (
            is_random
            and remaining is not None
            and remaining
            <= min(
                trial_count, math.ceil(CONFIG.validation_fraction * (trial_count + remaining)) - self._validation_count
            )
        ):
            return Phase.VALIDATION
        if not self._surrogate.scale or trial_count < self._design_size:
            # A third of the design is run even after many added results, which may all lie in one corner.
            reward_count = sum(row.count > 0 for row in self._store.values())
            required_count = (
                self._design_size + 1
                if trial_count < self._design_size
                else 2
                if trial_count < 3 * self._design_size
                else 1
            )
            if 3 * trial_count < self._design_size or reward_count < required_count:
                return Phase.INITIAL_DESIGN
        return Phase.PLATEAU if is_flat else Phase.SEARCH

    def enter_phase(self, phase: Phase) -> bool:
        """Count a trial of `phase`, and return whether it begins the validation."""
        was_validating, self.is_validating = self.is_validating, phase is Phase.VALIDATION
        self._validation_count += self.is_validating
        if was_validating != self.is_validating:
            self.cancel()
        return self.is_validating and not was_validating

    def get_horizon(self, remaining_budget: int | None) -> int:
        """Return T. A study with no budget acts as if it were half done."""
        return self._store.trial_count + (self._store.trial_count if remaining_budget is None else remaining_budget)

    def get_batch_size(self) -> int:
        """Return the number of trials that one fit plans. A new fit would know nothing more of the pending ones."""
        trial_count, (early, late) = self._store.trial_count, CONFIG.batch_fractions
        early_size = int(early * trial_count) - (1 if self._surrogate.noise_std else 3)
        return max(1, early_size, int(late * (trial_count - CONFIG.early_trial_count)), self.pending_count // 10)

    def _get_mean_delay(self) -> int:
        return self.get_batch_size() // 2

    def add_regret(self, reward: float | None, kind: int) -> None:
        """A failure counts as one scale."""
        surrogate, regret = self._surrogate, 1.0
        if reward is not None and surrogate.scale:
            regret = min(max((surrogate.maximum - reward) / surrogate.scale, -_MAX_REGRET), _MAX_REGRET)
        if kind == GLOBAL:
            self._global_regret = round_to_float32(self._global_regret + regret)
        if kind > RANDOM:
            self._coverage_regret = round_to_float32(self._coverage_regret + regret)
        else:
            self._model_regret = round_to_float32(self._model_regret + regret)

    def compute_noise_factor(self, seed_correlation: float = 0.0) -> float:
        """Return how much more regret the noise justifies. Shared seeds cancel most of the correlated part."""
        remaining_variance = 1 - seed_correlation * (1 - 1 / CONFIG.seed_group_size)
        return (
            1
            + CONFIG.noise_allowance * self._surrogate.noise_std * math.sqrt(remaining_variance) / self._surrogate.scale
        )

    def has_model_budget(self) -> bool:
        """The budget is sublinear in t, so a wrong model cannot make regret linear by exploring."""
        initial, rate = CONFIG.model_regret_budget
        growth = (1 + self._store.space.dimension / 20) * math.sqrt(self._store.trial_count)
        return self._model_regret <= initial + rate * self.compute_noise_factor() * growth

    def compute_global_price_factor(self, noise_factor: float) -> float:
        """Return the multiple of the price of regret that the global term pays, which is 0 within its own budget."""
        initial, rate = CONFIG.global_regret_budget
        excess = self._global_regret / (initial + rate * noise_factor * math.sqrt(self._store.trial_count)) - 1
        return math.expm1(8 * min(max(excess, 0), 8))  # It grows e-fold with each eighth of the budget.

    def is_coverage_due(self, cell_trial_count: int, is_regret_free: bool) -> bool:
        trial_count = self._store.trial_count
        quota = CONFIG.coverage_fraction * (trial_count - CONFIG.exploration_trial_count) / math.log2(trial_count + 2)
        # Only trials elsewhere can show that events which seem independent of the point are confined to a region.
        if cell_trial_count + 1 < min(self.background_event_count, CONFIG.event_coverage * math.log2(trial_count + 2)):
            return True
        # A long study has trials to spare, as far as the regret budget allows; on a plain they cost nothing.
        if cell_trial_count + 1 > quota + max(trial_count - 10_000, 0) / 4 or not self._surrogate.scale:
            return False
        initial, rate = CONFIG.coverage_regret_budget
        return is_regret_free or self._coverage_regret < initial + rate * self.compute_noise_factor() * math.pow(
            trial_count, 0.75
        )

    def encode(self) -> guided_pb2.SchedulerState:
        state = super().encode()
        state.validation_count, state.is_validating = self._validation_count, self.is_validating
        state.model_regret, state.global_regret = self._model_regret, self._global_regret
        state.coverage_regret, state.background_event_count = self._coverage_regret, self.background_event_count
        return state

    def load(self, state: guided_pb2.SchedulerState) -> None:
        super().load(state)
        trial_count = self._store.trial_count
        self._validation_count = checks.validate_int("validation_count", state.validation_count, 0, trial_count)
        self.is_validating = state.is_validating
        self._model_regret = validate_float32("model_regret", state.model_regret)
        self._global_regret = validate_float32("global_regret", state.global_regret)
        self._coverage_regret = validate_float32("coverage_regret", state.coverage_regret)
        self.background_event_count = checks.validate_int(
            "background_event_count", state.background_event_count, 0, 2**63
        )
