"""Everything that a study has learned. It works in unit points, and knows nothing of trial ids or leases.

A trial is the start if that is due, or if `max_loss` allows nothing else; the recommendation if `max_exploration`
allows nothing else; and otherwise the algorithm's proposal, moved into the trust region if there is one.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from loglip_core.algorithms.base import (
    EXTERNAL_TAG,
    MIN_FEASIBILITY,
    Arm,
    ModelAlgorithm,
    Problem,
    Proposal,
    WeightedAlgorithm,
)
from loglip_core.outcomes import MeasuredValues
from loglip_core.policy import trust_region
from loglip_core.policy.exploration import ExplorationAccounts
from loglip_core.policy.start_baseline import StartBaseline
from loglip_core.pruning import Pruner
from loglip_core.space import Point
from loglip_core.spec import Spec


class Policy:
    def __init__(self, spec: Spec) -> None:
        self._sign = spec.outcomes.signs[0]
        options, outcomes = spec.algorithm, spec.outcomes
        start_point = None if spec.start is None else spec.space.encode_params(spec.start)
        self.algorithm = options.build_model(Problem(spec.space, spec.budget, spec.seed, outcomes, start_point))
        self.start = None
        if start_point is not None:
            self.start = StartBaseline(self.algorithm, start_point, outcomes.is_scalar and not options.is_nonstationary)
        self.pruner = None if spec.max_step is None else Pruner(spec.max_step, outcomes)
        self.set_limits(spec, None, ())

    def set_limits(self, spec: Spec, previous: ExplorationAccounts | None, pending_is_start: Sequence[bool]) -> None:
        """Apply the spec's `max_exploration` and `max_loss`. New accounts begin with the pending trials."""
        self._spec = spec
        is_live = spec.budget is None or spec.max_loss is not None
        self._has_trust_region = is_live and spec.algorithm.has_model and self.start is not None
        self.accounts: ExplorationAccounts | None = None
        if spec.max_exploration is None and spec.max_loss is None:
            return
        self.accounts = ExplorationAccounts(spec.max_exploration, spec.max_loss, self._sign)
        if previous is not None:
            state = previous.encode()
            state.credit = min(state.credit, 0.0)
            self.accounts.load(state)
        for is_start in pending_is_start if previous is None else ():
            self.accounts.record_trial(is_start)

    @property
    def model(self) -> ModelAlgorithm:
        """The algorithm, for a caller that has checked `Spec.require_stationary_model`."""
        return cast(ModelAlgorithm, self.algorithm)

    def propose_trial(self, number: int, remaining_budget: int | None, completed_count: int) -> Proposal | None:
        """Return the proposal for the trial `number`, or None if pending results must arrive first."""
        start, accounts = self.start, self.accounts
        if start is None and accounts is None:
            return self.algorithm.ask(remaining_budget)
        proposal: Proposal | None
        is_exploring = False
        if start is not None and (start.is_due(number) or (accounts and not accounts.allows_loss(start.statistics))):
            proposal = start.point, EXTERNAL_TAG
        elif accounts is None or accounts.max_exploration is None:
            proposal = self._ask_algorithm(number, remaining_budget, completed_count)
        elif (safe_point := self._get_safe_point()) is not None and not accounts.has_credit:
            proposal = safe_point, EXTERNAL_TAG
        elif accounts.max_exploration:
            search_budget = remaining_budget and math.ceil(remaining_budget * accounts.max_exploration)
            proposal = self._ask_algorithm(number, search_budget, completed_count)
            is_exploring = proposal is not None and proposal[0] != safe_point and not self.is_start(proposal[0])
        else:
            return None
        if accounts is not None and proposal is not None:
            accounts.record_trial(self.is_start(proposal[0]))
            accounts.update_credit(is_exploring)
        return proposal

    def _ask_algorithm(self, number: int, remaining_budget: int | None, completed_count: int) -> Proposal | None:
        proposal = self.algorithm.ask(remaining_budget)
        if proposal is None or not self._has_trust_region:
            return proposal
        radius = trust_region.compute_radius(completed_count)
        if radius >= 1 or (center := self._get_safe_point()) is None:
            return proposal
        point = trust_region.move_inside(self._spec.space, proposal[0], center, radius, self._spec.seed, number)
        if point == proposal[0]:
            return proposal
        self.cancel_proposal(*proposal)
        return point, EXTERNAL_TAG

    def _get_safe_point(self) -> Point | None:
        """Return the recommendation if it is feasible, or else the start."""
        best = self.get_best_arm()
        if best is not None and best.feasibility >= MIN_FEASIBILITY:
            return best.point
        return self.start.point if self.start else None

    def is_start(self, point: Point) -> bool:
        return self.start is not None and point == self.start.point

    def get_best_arm(self) -> Arm | None:
        return self.start.select_best() if self.start else self.algorithm.best()

    def estimate_start(self) -> Arm | None:
        """The first objective's interval is from the start's own results. Other outputs come from the model."""
        arm = self.start.estimate_start() if self.start else None
        if arm is None or self._spec.outcomes.is_scalar or (modeled := self.model.estimate_point(arm.point)) is None:
            return arm
        return replace(arm, outputs=modeled.outputs, margins=modeled.margins, feasibility=modeled.feasibility)

    def cancel_proposal(self, point: Point, tag: int) -> None:
        cast(WeightedAlgorithm, self.algorithm).cancel_proposal(point, tag)

    def record_reward(self, point: Point, tag: int, reward: float | None) -> None:
        """Record a failure, or the reward of a trial whose only modeled output that is, in the user's sign."""
        if reward is not None:
            reward *= self._sign
        if self.start is not None or self.accounts is not None:
            self._update_tallies(point, reward, is_trial=True)
        self.algorithm.tell(point, tag, reward)

    def record_values(self, point: Point, tag: int, values: MeasuredValues, curve: bytes, is_trial: bool) -> None:
        """Record any result. One that lacks an output which an update added later only informs the model."""
        outcomes, vector = self._spec.outcomes, None
        if values.reward is not None:
            vector = outcomes.to_vector({**values.metrics, outcomes.names[0]: values.reward})
        self._update_tallies(point, vector[0] if vector else None, is_trial)
        if self.pruner is not None:
            self.pruner.record_result(curve, vector, self.is_start(point))
        sems = [values.sem, *map(values.metric_sems.get, outcomes.names[1:])]
        variances = [None if sem is None else sem * sem for sem in sems]
        if vector is None or not self._spec.algorithm.has_model:
            self.algorithm.tell(point, tag, vector[0] if vector else None)
        elif any(map(math.isnan, vector)):
            self.model.tell_estimate(point, tag, vector, [variance or 0.0 for variance in variances])
        else:
            self.model.tell_outputs(point, tag, vector, variances if sems.count(None) < len(sems) else None)

    def _update_tallies(self, point: Point, reward: float | None, is_trial: bool) -> None:
        is_start = self.is_start(point)
        if self.start is not None and is_start:
            self.start.record_reward(reward)
        if self.accounts is not None and reward is not None:
            self.accounts.record_reward(reward, is_counted=is_trial and not is_start)

    def report_step(
        self, point: Point, tag: int, curve: bytes, step: int, vector: Sequence[float]
    ) -> tuple[bytes, bool]:
        """Return the trial's new curve, and whether to prune it."""
        assert self.pruner is not None
        can_prune = not self.is_start(point) and self.model.is_prunable(point, tag)
        return self.pruner.report_step(curve, step, vector, can_prune)

    def record_pruned(self, point: Point, tag: int, curve: bytes) -> None:
        assert self.pruner is not None
        self.model.tell_estimate(point, tag, *self.pruner.estimate_final(curve))
        self.pruner.record_pruned(curve)
