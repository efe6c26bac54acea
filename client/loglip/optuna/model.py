"""A loglip algorithm that is kept in step with an Optuna study, and whose state is saved in that study's storage.

The saved state lists the trials that it has learned from, so any process can continue from it. It is only a cache: if
it is lost, overwritten or made for another space, the missing results are learned from Optuna's trials.
"""

import base64
import contextlib
import hashlib
import math
import re
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from loglip.optuna import results
from loglip.optuna.search_space import SearchSpace
from loglip_core.algorithms.base import EXTERNAL_TAG, Options, Proposal
from loglip_core.algorithms.guided.algorithm import GuidedSearch
from loglip_core.algorithms.guided.multi_output.search import MultiOutputSearch
from loglip_core.algorithms.guided.observations import OBJECTIVE
from loglip_core.errors import BadCheckpoint
from loglip_core.outcomes import DEFAULT_OBJECTIVE, MeasuredValues
from loglip_core.policy import Policy
from loglip_core.serialization.frame import FORMAT_VERSION
from loglip_core.serialization.migrations import translate_decoding_errors
from loglip_core.space import Params, Point
from loglip_core.spec import Spec

MATCH_TOLERANCE = 1e-6  # A distance in the unit cube. Points have float32 coordinates.
_MAX_STEP_REPLICATES = 5  # Beyond it, only final values measure the noise, which may differ from that of a step.


def build_spec_arguments(study: optuna.Study, history: results.History, algorithm: Options) -> dict[str, Any]:
    """Objectives are named "objective_INDEX" if there are several, and constraints "constraint_NAME"."""
    directions = [direction.name.lower() for direction in study.directions]
    names = [f"objective_{index}" for index in range(len(directions))] if len(directions) > 1 else [DEFAULT_OBJECTIVE]
    constraints: list[str] = []
    for index, name in enumerate(history.constraint_names):
        is_plain = re.fullmatch(r"[A-Za-z0-9]\w{0,99}", name, re.ASCII)
        constraints.append(f"constraint_{name if is_plain else f'_{index}'} <= 0")
    objectives = dict(zip(names, directions, strict=True))
    return {"objectives": objectives, "outcome_constraints": constraints, "algorithm": algorithm}


def compute_signature(space: SearchSpace, arguments: dict[str, Any], budget: int | None) -> str:
    """Return a digest of everything that a saved state must have been made for."""
    description = repr((FORMAT_VERSION, space.parameters, sorted(space.distributions), arguments, budget))
    return hashlib.blake2b(description.encode(), digest_size=8).hexdigest()


class Model:
    """`origin` is the number of trials that had finished when it was created. Its own budget excludes them."""

    def __init__(
        self, space: SearchSpace, arguments: dict[str, Any], budget: int | None, seed: int, origin: int
    ) -> None:
        self.space, self.signature = space, compute_signature(space, arguments, budget)
        self._budget, self._seed, self._origin = budget, seed, origin
        own_budget = budget - origin if budget is not None and budget > origin else None
        # A new seed for each origin, so that a new model does not repeat the initial design of the last.
        self.spec = Spec.from_arguments(space.parameters, budget=own_budget, seed=seed + (origin << 32), **arguments)
        self.policy = Policy(self.spec)
        self._pending: dict[int, Proposal] = {}  # By Optuna's trial number.
        self._requeued: list[Proposal] = []  # Those that no trial ran, if the algorithm cannot cancel them.
        self._recorded_numbers: set[int] = set()

    def record_trials(self, history: results.History, has_ordered_steps: bool) -> None:
        """Learn from each new finished trial. Pruned ones come last, and wait until a trial has completed."""
        numbers = sorted(history.trials.keys() - self._recorded_numbers)
        for trial in sorted((history.trials[number] for number in numbers), key=results.has_curve):
            if history.completed or not results.has_curve(trial):
                self._recorded_numbers.add(trial.number)
                self._record_trial(trial, history, has_ordered_steps)

    def _record_trial(self, trial: FrozenTrial, history: results.History, has_ordered_steps: bool) -> None:
        outcomes, options = self.spec.outcomes, self.spec.algorithm
        if (proposal := self._find_proposal(trial)) is None:
            return
        if results.has_values(trial):
            outputs = dict(zip(outcomes.names, history.get_outputs(trial), strict=True))
            self.policy.record_values(*proposal, outcomes.split_values(outputs), b"", is_trial=True)
            return
        if results.has_curve(trial) and options.has_model and not options.is_nonstationary:
            values, variances = history.extrapolate_outputs(trial, outcomes.signs[0], has_ordered_steps)
            if not math.isnan(values[0]):
                vector = outcomes.to_vector(dict(zip(outcomes.names, values, strict=True)))
                self.policy.model.tell_estimate(*proposal, vector, variances)
                self._test_noise(trial, history)
                return
        self.policy.record_values(*proposal, MeasuredValues(None, None, {}, {}), b"", is_trial=True)

    def _test_noise(self, trial: FrozenTrial, history: results.History) -> None:
        """Only a replicate shows whether values are noisy. A pruner may stop every one, so their steps count too."""
        search = self.policy.algorithm
        assert isinstance(search, GuidedSearch | MultiOutputSearch)
        noise = (
            search.components.noise
            if isinstance(search, GuidedSearch)
            else search.components.surrogates[OBJECTIVE].noise
        )
        if (
            noise.replicate_count < _MAX_STEP_REPLICATES
            and (squared_error := history.compute_replicate_error(trial)) is not None
        ):
            noise.add_replicate(squared_error)

    def _find_proposal(self, trial: FrozenTrial) -> Proposal | None:
        """Return the point and the tag to learn `trial` under, or None if it has no point that the algorithm takes."""
        if (proposal := self._pending.pop(trial.number, None)) is not None:
            if self.space.compute_distance(trial, self.decode_point(proposal[0])) < MATCH_TOLERANCE:
                return proposal
            # Enqueued values or a new range replaced some of the proposed ones.
            if self.spec.algorithm.has_model:
                self.policy.cancel_proposal(*proposal)
            else:
                self._requeued.append(proposal)
        params, space = self.space.convert_from_optuna(trial), self.spec.space
        if not (results.has_values(trial) or results.has_curve(trial)) and any(
            name not in params and space.is_active(name, params) for name in space
        ):
            return None  # It may have failed before it suggested the other parameters.
        point = self.encode_trial(trial)
        is_usable = self.spec.algorithm.has_model or space.is_valid_point(point)
        return (point, EXTERNAL_TAG) if is_usable else None

    def propose_params(self, number: int) -> Params:
        """Return the model's values for the trial `number`. A repeated call returns the same."""
        if number not in self._pending and self._requeued:
            self._pending[number] = self._requeued.pop()
        if number not in self._pending:
            issued_count, remaining_budget = len(self._recorded_numbers) + len(self._pending), None
            if self.spec.budget is not None and self._budget is not None:  # Optuna may ask for more: it then doubles.
                remaining_budget = (self._budget << (issued_count // self._budget).bit_length()) - issued_count
            if (proposal := self.policy.algorithm.ask(remaining_budget)) is None:
                # The algorithm needs pending results, and a sampler cannot wait for them.
                arm = self.policy.get_best_arm()
                return {} if arm is None else self.decode_point(arm.point)
            self._pending[number] = proposal
        return self.decode_point(self._pending[number][0])

    def encode_trial(self, trial: FrozenTrial) -> Point:
        """A parameter that `trial` did not use is taken to be in the middle of its range."""
        defaults = {name: parameter.to_value(0.5) for name, parameter in self.space.parameters.items()}
        return self.spec.space.encode_observation(defaults | self.space.convert_from_optuna(trial))

    def decode_point(self, point: Point) -> Params:
        return self.spec.space.decode_point(point)

    def save_state(self) -> dict[str, Any]:
        """Return a JSON value. Its size does not depend on the number of finished trials."""
        end_number = max(self._recorded_numbers, default=-1) + 1
        return {
            "signature": self.signature,
            "seed": self._seed,
            "origin": self._origin,
            "algorithm": base64.b64encode(self.policy.algorithm.save_state()).decode(),
            "pending": [[number, *self._encode_proposal(each)] for number, each in self._pending.items()],
            "requeued": [self._encode_proposal(each) for each in self._requeued],
            "end_number": end_number,
            "unrecorded_numbers": sorted(set(range(end_number)) - self._recorded_numbers),
        }

    def _encode_proposal(self, proposal: Proposal) -> list[str | int]:
        return [base64.b64encode(self.spec.space.pack_point(proposal[0])).decode(), proposal[1]]

    def _decode_proposal(self, packed_point: str, tag: int) -> Proposal:
        return self.spec.space.unpack_point(base64.b64decode(packed_point)), tag

    @classmethod
    def load_state(
        cls, state: dict[str, Any], space: SearchSpace, arguments: dict[str, Any], budget: int | None
    ) -> "Model | None":
        """Return None if `state` is corrupt."""
        with contextlib.suppress(BadCheckpoint, KeyError, TypeError, ValueError), translate_decoding_errors():
            model = cls(space, arguments, budget, state["seed"], state["origin"])
            model.policy.algorithm.load_state(base64.b64decode(state["algorithm"]))
            model._pending = {number: model._decode_proposal(*each) for number, *each in state["pending"]}
            model._requeued = [model._decode_proposal(*each) for each in state["requeued"]]
            model._recorded_numbers = set(range(state["end_number"])).difference(state["unrecorded_numbers"])
            return model
        return None
