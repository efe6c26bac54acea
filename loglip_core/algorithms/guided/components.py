"""Creates the stateful components of one search, and saves and loads them."""

from loglip_core import checks
from loglip_core.algorithms.cell_elimination import EliminationContext
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.coverage import Coverage
from loglip_core.algorithms.guided.nuisance.drift import DriftEstimator
from loglip_core.algorithms.guided.nuisance.noise import NoiseEstimator
from loglip_core.algorithms.guided.nuisance.seed_groups import SeedGroups
from loglip_core.algorithms.guided.observations import OBJECTIVE, ObservationStore
from loglip_core.algorithms.guided.outage import OutageDetector
from loglip_core.algorithms.guided.recommender import Recommender
from loglip_core.algorithms.guided.scheduler import Scheduler
from loglip_core.algorithms.guided.surrogate import Surrogate
from loglip_core.space import Point, Space
from loglip_core.v1 import guided_pb2


class Components:
    def __init__(self, space: Space, budget: int | None, seed: int, share_seeds: bool, output_count: int = 1) -> None:
        self.seed, self.has_budget = seed, budget is not None
        self.store = store = ObservationStore(space, output_count)
        self.coverage = Coverage(store, budget, seed)
        self.noises = [NoiseEstimator() for _ in range(output_count)]
        self.surrogates = [
            Surrogate(store, index, noise, self.coverage.design_size) for index, noise in enumerate(self.noises)
        ]
        self.noise, self.surrogate = self.noises[OBJECTIVE], self.surrogates[OBJECTIVE]
        self.seed_groups = SeedGroups(store, self.noise, share_seeds)
        self.drift, self.outage = DriftEstimator(), OutageDetector()
        self.recommender = Recommender(store, self.noise, self.surrogate)
        design_size = self.coverage.design_size  # The model takes over after half of it, if the results have arrived.
        self.scheduler = Scheduler(
            store, self.surrogate, max(design_size // 2, min(design_size, CONFIG.min_model_size))
        )

    @property
    def is_random(self) -> bool:
        """Whether two trials of one point can have different outcomes, so that replicates are informative."""
        has_rare_rewards = self.surrogate.noise_std > 0 and not self.noise.is_untested
        return self.noise.is_noisy or has_rare_rewards or self.recommender.has_stochastic_region

    @property
    def has_random_events(self) -> bool:
        """Whether the latest fit gave failures or low outliers a rate between 0 and 1."""
        return self.recommender.has_stochastic_region or self.scheduler.background_event_count > 0

    def get_protected_points(self) -> set[Point]:
        """Return the points whose rows other components refer to."""
        return self.scheduler.get_points().union(self.recommender.get_points())

    def build_elimination_context(self) -> EliminationContext | None:
        """Return what cell elimination compares with, or None before the first reward."""
        if self.recommender.incumbent is None:
            return None
        surrogate, incumbent = self.surrogate, self.recommender.incumbent.point
        lower_bound = surrogate.maximum_lower_bound if surrogate.scale else self.store[incumbent].mean
        return EliminationContext(lower_bound, surrogate.noise_std, surrogate.scale, incumbent, self.store)

    def encode(self) -> guided_pb2.GuidedSearchState:
        return guided_pb2.GuidedSearchState(
            scheduler=self.scheduler.encode(),
            observations=self.store.encode(),
            surrogates=[surrogate.encode() for surrogate in self.surrogates],
            noises=[noise.encode() for noise in self.noises],
            drift=self.drift.encode(),
            seed_groups=self.seed_groups.encode(),
            recommender=self.recommender.encode(),
            coverage=self.coverage.encode(),
            outage=self.outage.encode(),
        )

    def load(self, state: guided_pb2.GuidedSearchState) -> None:
        output_count = len(self.surrogates)
        checks.require(
            len(state.surrogates) == len(state.noises) == output_count, f"the state must have {output_count} outputs"
        )
        self.store.load(state.observations)
        for index in range(output_count):
            self.noises[index].load(state.noises[index])
            self.surrogates[index].load(state.surrogates[index])
        self.seed_groups.is_enabled &= state.HasField("seed_groups")
        self.seed_groups.load(state.seed_groups)
        self.drift, self.outage = DriftEstimator.decode(state.drift), OutageDetector.decode(state.outage)
        self.recommender.load(state.recommender)
        self.scheduler.load(state.scheduler)
        self.coverage.load(state.coverage)
