"""The calls that a study makes, for outcome constraints or several objectives."""

import math
from collections.abc import Sequence

import numpy as np

from loglip_core.algorithms.base import Arm, Problem, Proposal
from loglip_core.algorithms.guided import estimates, remaining_gain
from loglip_core.algorithms.guided.multi_output import proposer, recorder
from loglip_core.algorithms.guided.multi_output.components import MultiOutputComponents
from loglip_core.gp.arrays import Array
from loglip_core.gp.normal import Z_95
from loglip_core.space import Point
from loglip_core.v1 import guided_pb2


class MultiOutputSearch:
    def __init__(self, problem: Problem) -> None:
        self.components = MultiOutputComponents(problem)

    def ask(self, remaining_budget: int | None) -> Proposal:
        return proposer.propose_trial(self.components, remaining_budget)

    def tell(self, point: Point, tag: int, reward: float | None) -> None:
        self.tell_outputs(point, tag, None if reward is None else [reward], None)

    def tell_outputs(
        self, point: Point, tag: int, values: Sequence[float] | None, variances: Sequence[float | None] | None
    ) -> None:
        recorder.record_trial(self.components, point, tag, values, variances)

    def tell_estimate(self, point: Point, tag: int, values: Sequence[float], variances: Sequence[float]) -> None:
        recorder.record_estimate(self.components, point, tag, values, variances)

    def cancel_proposal(self, point: Point, tag: int) -> None:
        self.components.queue.end_proposal(point, tag)
        self.components.store.remove_if_unused(point, self.components.get_protected_points())

    def is_prunable(self, point: Point, tag: int) -> bool:
        return estimates.is_prunable(self.components.store, self.components.front, point, tag)

    def best(self) -> Arm | None:
        """With several objectives, return the point of the Pareto set that is best in the first."""
        if not self.components.has_mean:
            return None
        model, recommendation = self.components.get_model()
        return model.build_arms([model.rows[recommendation.indices[0]].point])[0] if recommendation.indices else None

    def get_pareto_set(self) -> list[Arm]:
        if not self.components.has_mean:
            return []
        model, (indices, is_feasible) = self.components.get_model()
        return model.build_arms([model.rows[index].point for index in indices]) if is_feasible else []

    def estimate_point(self, point: Point) -> Arm | None:
        return self.components.get_model()[0].build_arms([point])[0] if self.components.has_mean else None

    def predict_outputs(self, points: Array) -> Array:
        """Return the mean and the ends of the 95% interval of each output at `points` (n, d), as (3, outputs, n)."""
        search = self.components
        if not search.has_mean:
            return np.tile([[[math.nan]], [[-math.inf]], [[math.inf]]], (len(search.surrogates), len(points)))
        model = search.get_model()[0]
        return model.compute_intervals(model.estimate([tuple(point) for point in points.tolist()]))

    def estimate_remaining_gain(self) -> float | None:
        search = self.components
        if not search.has_mean or not remaining_gain.has_enough_trials(search.store, search.coverage.design_size):
            return None
        model, (indices, is_feasible) = search.get_model()
        if not is_feasible:
            return None
        fit, best = model.fits[0], float(model.row_estimates.means[0, indices[0]])

        def compute_upper_bounds(points: Array) -> Array:
            """The objective's upper bound, or `best` where even the margins' upper bounds are negative."""
            prediction = model.estimate([tuple(point) for point in points.tolist()])
            is_possible = (model.compute_z_scores(prediction) > -Z_95).all(0)
            if model.classifier is not None:
                is_possible &= model.classifier.predict(points) < 0.5
            return np.where(is_possible, model.compute_intervals(prediction)[2, 0], best)

        # A typical configuration may be better than any feasible one, so the gain is at least the interquartile range.
        lower, upper = fit.parameters.quartiles
        gain = max(best - (lower + upper) / 2, upper - lower)
        return remaining_gain.estimate_fraction(
            search.store, fit.posterior, compute_upper_bounds, model.rows[indices[0]].point, best, gain
        )

    def save_state(self) -> bytes:
        return self.components.encode().SerializeToString()

    def load_state(self, state: bytes) -> None:
        self.components.load(guided_pb2.MultiOutputSearchState.FromString(state))
