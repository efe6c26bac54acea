"""The entry point of `guided`: its options, and the calls that a study makes.

`components` holds the state. `proposer` chooses each trial, `planner` fits the models when the queue is empty, and
`recorder` takes each result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loglip_core import checks
from loglip_core.algorithms.base import Algorithm, Arm, Problem, Proposal
from loglip_core.algorithms.guided import estimates, proposer, recorder, remaining_gain
from loglip_core.algorithms.guided.components import Components
from loglip_core.algorithms.guided.feasibility import Feasibility
from loglip_core.algorithms.guided.nuisance import seed_groups
from loglip_core.algorithms.window import WindowOptions
from loglip_core.gp.arrays import Array
from loglip_core.gp.normal import Z_95
from loglip_core.space import Point, Space
from loglip_core.trial import Interval
from loglip_core.v1 import guided_pb2


@dataclass(frozen=True, kw_only=True)
class Guided(WindowOptions):
    """The default algorithm. With a `window`, it restarts every so many trials, to follow a moving optimum.

    Otherwise, under noise, it runs several configurations on each seed unless `share_seeds` is False.
    """

    name = "guided"
    has_model = True
    share_seeds: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.require(isinstance(self.share_seeds, bool), f"share_seeds must be a bool, got {self.share_seeds!r}")

    def get_shared_seed_index(self, tag: int) -> int | None:
        return seed_groups.get_shared_seed(tag)

    def build_algorithm(self, space: Space, budget: int | None, seed: int) -> Algorithm:
        share_seeds = self.share_seeds and self.window is None
        return self.apply_window(lambda each: GuidedSearch(space, budget, each, share_seeds), space, seed)

    def build_model(self, problem: Problem) -> Algorithm:
        if problem.outcomes.is_scalar:
            return self.build_algorithm(problem.space, problem.budget, problem.seed)
        checks.require(
            self.window is None, "a window cannot be combined with outcome_constraints or several objectives"
        )
        # Imported on use, to keep start-up quick.
        from loglip_core.algorithms.guided.multi_output.search import MultiOutputSearch

        return MultiOutputSearch(problem)


class ObservationSummary(NamedTuple):
    """A stored point. After compression it also stands for the results of nearby points."""

    point: Point
    mean: float | None  # Outliers included; None if it has only failed.
    reward_count: int
    failure_count: int


class GuidedSearch:
    def __init__(self, space: Space, budget: int | None, seed: int, share_seeds: bool = True) -> None:
        self.components = Components(space, budget, seed, share_seeds)

    def ask(self, remaining_budget: int | None) -> Proposal:
        return proposer.propose_trial(self.components, remaining_budget)

    def tell(self, point: Point, tag: int, reward: float | None) -> None:
        recorder.record_trial(self.components, point, tag, None if reward is None else [reward], None)

    def tell_outputs(
        self, point: Point, tag: int, values: Sequence[float] | None, variances: Sequence[float | None] | None
    ) -> None:
        """A known variance replaces the fitted noise for this result."""
        variance = None if variances is None else variances[0]
        recorder.record_trial(self.components, point, tag, values, None if variance is None else [variance])

    def cancel_proposal(self, point: Point, tag: int) -> None:
        recorder.record_cancellation(self.components, point, tag)

    def is_prunable(self, point: Point, tag: int) -> bool:
        return estimates.is_prunable(self.components.store, self.components.recommender.get_points(), point, tag)

    def tell_estimate(self, point: Point, tag: int, values: Sequence[float], variances: Sequence[float]) -> None:
        recorder.record_trial(self.components, point, tag, values, variances, is_estimate=True)

    def best(self) -> Arm | None:
        return self.components.recommender.estimate()

    def get_pareto_set(self) -> list[Arm]:
        return [] if (best := self.best()) is None else [best]

    def estimate_point(self, point: Point) -> Arm | None:
        mean, low, high = self.predict_outputs(np.array([point]))[:, 0, 0].tolist()
        if math.isnan(mean):
            return None
        row = self.components.store.get(point)
        counts = (0, 0) if row is None or row.is_merged else (row.reward_count, row.failure_count)
        return Arm(point, mean, low, high, *counts, outputs=(Interval(mean, low, high),))

    def estimate_remaining_gain(self) -> float | None:
        search = self.components
        incumbent, reference = search.recommender.incumbent, search.surrogate.reference
        has_enough_trials = remaining_gain.has_enough_trials(search.store, search.coverage.design_size)
        if incumbent is None or reference is None or not has_enough_trials:
            return None
        fit = search.surrogate.build_fit(search.seed_groups)
        feasibility = Feasibility(fit, search.store)
        best = float(fit.transform.invert(fit.posterior.predict_mean(np.array([incumbent.point])))[0])

        def compute_upper_bounds(points: Array) -> Array:
            means, variances = fit.posterior.predict(points)
            bounds = fit.transform.invert(means + Z_95 * np.sqrt(variances))
            return np.where(feasibility.predict_risks(points) < 0.5, bounds, best)

        return remaining_gain.estimate_fraction(
            search.store, fit.posterior, compute_upper_bounds, incumbent.point, best, best - reference
        )

    def predict_outputs(self, points: Array) -> Array:
        """Return the arrays of `predict` as one of shape (3, 1, n)."""
        return np.array(self.predict(points))[:, None]

    def predict(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the mean and the 95% interval of the expected reward at `points` (n, d). Does not change the state.

        Failures, penalties and low outliers are not modeled. Before the first reward, the means are NaN.
        """
        search = self.components
        if not any(row.count for row in search.store.values()):
            return np.full(len(points), math.nan), np.full(len(points), -math.inf), np.full(len(points), math.inf)
        fit = search.surrogate.build_fit(search.seed_groups)
        means, variances = fit.posterior.predict(search.store.space.snap_points(points))
        half_widths = Z_95 * np.sqrt(variances + (fit.noise is None) * fit.posterior.noise_variance)
        means, lows, highs = (
            fit.transform.invert(np.array([means, means - half_widths, means + half_widths])) + search.drift.level
        )
        return means, lows, highs

    def list_observations(self) -> list[ObservationSummary]:
        return [
            ObservationSummary(
                row.point,
                row.include_outliers(row.mean) if row.reward_count else None,
                row.reward_count,
                row.failure_count,
            )
            for row in self.components.store.values()
            if row.has_result and not row.is_estimate
        ]

    def compute_elimination_threshold(self) -> float:
        """Return the reward below which cell elimination now discards a cell of its deepest level."""
        context = self.components.build_elimination_context()
        return -math.inf if context is None else self.components.coverage.cells.compute_elimination_threshold(context)

    def save_state(self) -> bytes:
        return self.components.encode().SerializeToString()

    def load_state(self, state: bytes) -> None:
        self.components.load(guided_pb2.GuidedSearchState.FromString(state))
