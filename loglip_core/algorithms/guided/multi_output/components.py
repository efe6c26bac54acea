"""Creates the stateful components of a search with constraints or several objectives, and saves and loads them."""

from loglip_core import checks
from loglip_core.algorithms.base import Problem
from loglip_core.algorithms.guided.coverage import Coverage
from loglip_core.algorithms.guided.multi_output.config import CONFIG
from loglip_core.algorithms.guided.multi_output.model import OutcomeModel
from loglip_core.algorithms.guided.multi_output.recommender import MAX_FRONT_SIZE, Recommendation, recommend
from loglip_core.algorithms.guided.multi_output.surrogate import OutputSurrogate
from loglip_core.algorithms.guided.observations import ObservationStore
from loglip_core.algorithms.guided.outage import OutageDetector
from loglip_core.algorithms.guided.proposal_queue import ProposalQueue
from loglip_core.algorithms.guided.surrogate import build_domain
from loglip_core.space import Point
from loglip_core.v1 import guided_pb2


class MultiOutputComponents:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.outcomes = problem, problem.outcomes
        outcomes, domain = problem.outcomes, build_domain(problem.space)
        self.store = ObservationStore(problem.space, len(outcomes.names))
        self.coverage = Coverage(self.store, problem.budget, problem.seed)
        self.queue, self.outage = ProposalQueue(self.store), OutageDetector()
        pessimism = CONFIG.front_pessimism * (outcomes.objective_count > 1)
        self.surrogates = [
            OutputSurrogate(
                domain,
                index,
                pessimism if index < outcomes.objective_count else None,
                [each.offset for each in outcomes.constraints if each.output_index == index and not each.start_factor],
            )
            for index in range(len(outcomes.names))
        ]
        self.front: list[Point] = []  # The recommended points at the latest fit, or the closest to feasible.
        self._cache: tuple[OutcomeModel, Recommendation] | None = None

    @property
    def is_random(self) -> bool:
        """Whether two trials of one point can have different outputs."""
        return any(each.noise.is_noisy or each.get_rate_range() is not None for each in self.surrogates)

    @property
    def has_mean(self) -> bool:
        """Whether there is a real result, and so a value of every output."""
        return any(row.count and not row.is_estimate for row in self.store.values())

    def get_protected_points(self) -> set[Point]:
        """Return the points whose rows other components refer to."""
        start = self.problem.start_point
        return self.queue.get_points().union(self.front, [start] if start is not None and start in self.store else [])

    def compute_capacity(self) -> int:
        """Return the number of rows that the store may hold. A Pareto set has rows of its own."""
        extra_count = MAX_FRONT_SIZE * (self.outcomes.objective_count > 1)
        return self.store.compute_capacity(0, extra_count)

    def get_model(self) -> tuple[OutcomeModel, Recommendation]:
        """Return the fit of the current results, which requires `has_mean`. It is cached until `invalidate_model`."""
        if self._cache is None:
            model = OutcomeModel(self.store, self.surrogates, self.outcomes, self.problem.start_point)
            self._cache = model, recommend(model)
        return self._cache

    def invalidate_model(self) -> None:
        self._cache = None

    def update_model(self) -> tuple[OutcomeModel, Recommendation]:
        """Return `get_model()`, after moving the hyperparameters one step and taking its recommendation as `front`."""
        model, recommendation = self.get_model()
        for surrogate, fit in zip(self.surrogates, model.fits, strict=True):
            surrogate.update(fit)
        self.front = [model.rows[index].point for index in recommendation.indices]
        self.invalidate_model()
        return model, recommendation

    def encode(self) -> guided_pb2.MultiOutputSearchState:
        indices = {point: index for index, point in enumerate(self.store)}
        return guided_pb2.MultiOutputSearchState(
            queue=self.queue.encode(),
            observations=self.store.encode(),
            surrogates=[surrogate.encode() for surrogate in self.surrogates],
            front=[indices[point] for point in self.front],
            coverage=self.coverage.encode(),
            outage=self.outage.encode(),
        )

    def load(self, state: guided_pb2.MultiOutputSearchState) -> None:
        output_count = len(self.surrogates)
        checks.require(len(state.surrogates) == output_count, f"the state must have {output_count} outputs")
        self.store.load(state.observations)
        for surrogate, surrogate_state in zip(self.surrogates, state.surrogates, strict=True):
            surrogate.load(surrogate_state)
        self.front = [row.point for row, _ in self.store.read_rows(state.front, 1)]
        checks.require(all(self.store[point].count for point in self.front), "a point of the front has no result")
        self.queue.load(state.queue)
        self.coverage.load(state.coverage)
        self.outage = OutageDetector.decode(state.outage)
