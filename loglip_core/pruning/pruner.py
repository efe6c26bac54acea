"""Decides which trials stop early. Owns the reference curves, the audit credit and the mean outputs of the start.

A trial is pruned when even an optimistic prediction of its outputs is dominated by feasible completed trials, or
violates a constraint. The predictions come from the latest completed trials, the *references*. Those passed the same
test, and would never show that a slow start can win, so a fraction of the cost goes to *audits*: trials that would
be pruned, and run to their end instead.

Values are the signed vector of `Outcomes`, with NaN for an output that was not reported.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from loglip_core import checks
from loglip_core.outcomes import Outcomes
from loglip_core.pruning.config import CONFIG
from loglip_core.pruning.curve import (
    RUNGS_PER_HALVING,
    Curve,
    Sample,
    compute_rung_steps,
    validate_curve,
    validate_values,
)
from loglip_core.pruning.extrapolation import Prediction, predict_final
from loglip_core.serialization.format_limits import MAX_RESULT_COUNT
from loglip_core.v1 import pruning_pb2

_MAX_REFERENCE_COUNT = 64  # A limit of the format.
_NOISE_RUNGS = 2  # On each side of a rung, for the estimate of its noise.
_MAX_AUDIT_CREDIT = 2.0  # In full trials. Credit that was saved while nothing was pruned does not delay pruning.


class Pruner:
    def __init__(self, max_step: int, outcomes: Outcomes) -> None:
        self._max_step, self._outcomes, self._output_count = max_step, outcomes, len(outcomes.names)
        self._rung_steps = compute_rung_steps(max_step)
        # (trials, outputs, rungs + 1), oldest first. The last column has the final values.
        self._references = np.empty((0, self._output_count, len(self._rung_steps) + 1))
        self._audit_credit = 0.0
        self._start_means, self._start_count = np.full(self._output_count, np.nan), 0

    def report_step(
        self, curve: bytes, step: int, values: Sequence[float], can_prune: bool = True
    ) -> tuple[bytes, bool]:
        """Return the new curve, and whether to prune. A `step` that is not above the last one changes nothing."""
        state = self._decode(curve)
        if step <= state.last_step:
            return curve, False
        is_sample = state.add_report(step, values, self._rung_steps)
        min_progress, max_progress = CONFIG.progress_range
        # With steps from 0, the last one is `max_step` - 1.
        is_in_range = min_progress * self._max_step <= step < min(max_progress * self._max_step, self._max_step - 1)
        if not (can_prune and is_sample and is_in_range) or state.is_audited:
            return state.encode(), False
        predictions = [
            each if each and each.reference_count >= CONFIG.min_reference_count else None
            for each in self._predict(state)
        ]
        z_scores = [_compute_required_z(each, step / self._max_step) if each else 0.0 for each in predictions]
        if not self._is_unpromising(predictions, z_scores):
            return state.encode(), False
        if self._audit_credit >= 1:
            self._audit_credit, state.is_audited = self._audit_credit - 1, True
        elif not self._is_unpromising(predictions, [CONFIG.certain_z] * self._output_count):
            self._audit_credit += CONFIG.borderline_credit
        return state.encode(), not state.is_audited

    def estimate_final(self, curve: bytes) -> tuple[list[float], list[float]]:
        """Return the predicted final outputs and their variances, which are NaN for an output with no prediction."""
        pairs = [each.compute_estimate() if each else (math.nan,) * 2 for each in self._predict(self._decode(curve))]
        return [value for value, _ in pairs], [variance for _, variance in pairs]

    def record_result(self, curve: bytes, values: Sequence[float] | None, is_start: bool = False) -> None:
        """Take the final outputs of a trial, or None if it failed. `is_start` says that it ran the start."""
        state = self._decode(curve)
        self._add_audit_credit(state)
        if values is None:
            return
        if is_start:
            self._start_count += 1
            previous = np.where(np.isnan(self._start_means), values, self._start_means)
            self._start_means = previous + (np.array(values) - previous) / self._start_count
        if state.samples:
            row = np.column_stack([state.interpolate_rungs(self._rung_steps), values])
            self._references = np.concatenate([self._references, row[None]])[-CONFIG.max_reference_count :]

    def record_pruned(self, curve: bytes) -> None:
        self._add_audit_credit(self._decode(curve))

    def _add_audit_credit(self, state: Curve) -> None:
        if not state.is_audited:
            credit = CONFIG.audit_fraction * (state.last_step + 1) / (self._max_step + 1)
            self._audit_credit = min(self._audit_credit + credit, _MAX_AUDIT_CREDIT)

    def _predict(self, state: Curve) -> list[Prediction | None]:
        predictions: list[Prediction | None] = [None] * self._output_count
        for index, row in enumerate(state.interpolate_rungs(self._rung_steps)):
            if known := np.flatnonzero(~np.isnan(row)).tolist():
                rungs = [max(known[-1] - RUNGS_PER_HALVING, known[0]), known[-1]]
                halving_count = (len(row) - known[-1]) / RUNGS_PER_HALVING
                table = self._references[:, index]
                segments = table[:, :-1][:, max(known[-1] - _NOISE_RUNGS, 0) : known[-1] + _NOISE_RUNGS + 1]
                predictions[index] = predict_final(row[rungs], table[:, [*rungs, -1]], halving_count, segments)
        return predictions

    def _is_unpromising(self, predictions: Sequence[Prediction | None], z_scores: Sequence[float]) -> bool:
        """Whether no outputs within `z_scores` deviations of `predictions` would improve on the references."""
        lows, highs = np.full(self._output_count, -np.inf), np.full(self._output_count, np.inf)
        for index, (prediction, z) in enumerate(zip(predictions, z_scores, strict=True)):
            if prediction is not None:
                lows[index], highs[index] = prediction.compute_quantile(-z), prediction.compute_quantile(z)
        finals = self._references[:, :, -1]
        is_feasible = np.ones(len(finals), bool)
        for constraint in self._outcomes.constraints:
            index = constraint.output_index
            start_mean = float(self._start_means[index]) if constraint.start_factor else 0.0
            margins = constraint.compute_margin(finals[:, index], start_mean)
            is_feasible &= margins >= 0
            best_margin = constraint.compute_margin(float((highs if constraint.sign > 0 else lows)[index]), start_mean)
            # While no reference meets the constraint, a trial that comes closer to it than they do continues.
            if best_margin < 0 and (best_margin < margins).any():
                return True
        count = self._outcomes.objective_count
        is_dominating = is_feasible & (finals[:, :count] >= highs[:count]).all(axis=1)
        is_dominating &= (finals[:, :count] > highs[:count]).any(axis=1)
        # One reference may have met a constraint only through noise.
        return int(is_dominating.sum()) > bool(self._outcomes.constraints)

    def list_steps(self, curve: bytes) -> list[tuple[int, list[float]]]:
        """Return at most 13 of the reports, ascending, for the log."""
        return self._decode(curve).list_steps()

    def rebuild_curve(self, steps: Iterable[tuple[int, Sequence[float]]]) -> bytes:
        """Return the curve of a trial that reported only these `steps`."""
        state = self._decode(b"")
        for step, values in steps:
            if step > state.last_step:
                state.add_report(step, values, self._rung_steps)
        return state.encode()

    def with_outcomes(self, outcomes: Outcomes) -> "Pruner":
        """Return a pruner for changed `outcomes`, which keeps what is known of each output that remains."""
        pruner = Pruner(self._max_step, outcomes)
        sources = pruner._find_outputs(self._outcomes)
        padding = np.full((len(self._references), 1, self._references.shape[2]), np.nan)
        pruner._references = np.concatenate([self._references, padding], axis=1)[:, sources]
        pruner._start_means = np.append(self._start_means, np.nan)[sources]
        pruner._audit_credit, pruner._start_count = self._audit_credit, self._start_count
        return pruner

    def convert_curve(self, curve: bytes, old_outcomes: Outcomes) -> bytes:
        """Return the form for this pruner of a `curve` that was made under `old_outcomes`."""
        state, sources = Curve.decode(curve, len(old_outcomes.names)), self._find_outputs(old_outcomes)

        def select_outputs(values: Sequence[float], default: float = math.nan) -> list[float]:
            return [values[index] if index < len(values) else default for index in sources]

        state.samples = [
            Sample(step, select_outputs(values), select_outputs(means)) for step, values, means in state.samples
        ]
        state.last_values, state.open_sums = select_outputs(state.last_values), select_outputs(state.open_sums, 0.0)
        state.open_counts = [int(count) for count in select_outputs(state.open_counts, 0)]
        return state.encode()

    def _find_outputs(self, old_outcomes: Outcomes) -> list[int]:
        """Return each output's index in `old_outcomes`, or the number of those for a new output."""
        names = old_outcomes.names
        return [names.index(name) if name in names else len(names) for name in self._outcomes.names]

    def _decode(self, curve: bytes) -> Curve:
        return Curve.decode(curve, self._output_count)

    def validate_curve(self, curve: bytes) -> None:
        validate_curve(curve, self._output_count, self._max_step)

    def save_state(self) -> bytes:
        return pruning_pb2.PrunerState(
            reference_values=self._references.ravel().tolist(),
            audit_credit=self._audit_credit,
            start_means=self._start_means.tolist() if self._start_count else [],
            start_count=self._start_count,
        ).SerializeToString()

    def load_state(self, data: bytes) -> None:
        state, shape = pruning_pb2.PrunerState.FromString(data), self._references.shape[1:]
        count = len(state.reference_values) // math.prod(shape)
        checks.check_limit("the number of reference curves", count, _MAX_REFERENCE_COUNT)
        validate_values("reference_values", state.reference_values, count * math.prod(shape))
        validate_values("start_means", state.start_means, self._output_count * bool(state.start_count))
        self._audit_credit = checks.validate_float("audit_credit", state.audit_credit, 0, _MAX_AUDIT_CREDIT)
        self._start_count = checks.validate_int("start_count", state.start_count, 0, MAX_RESULT_COUNT)
        self._references = np.array(state.reference_values).reshape(count, *shape)
        self._start_means = np.array(state.start_means or [math.nan] * self._output_count)


def _compute_required_z(prediction: Prediction, progress: float) -> float:
    """Return the z by which `prediction` must be dominated. It is at least 0, so a likely leader is never pruned.

    Any new trial is probably dominated, by `reference_z`. A curve that says nothing must not be pruned for that alone.
    """
    z = (prediction.reference_z + CONFIG.excess_z * prediction.unexplained_fraction) * prediction.unexplained_fraction
    z += CONFIG.halving_z * max(math.log2(CONFIG.cheap_progress / progress), 0)
    z = max(z, CONFIG.late_z * (progress >= CONFIG.late_progress))
    return max(z, float(np.interp(prediction.reference_count, CONFIG.maturity_range, (0, CONFIG.mature_z))))
