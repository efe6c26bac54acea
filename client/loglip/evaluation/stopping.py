"""The criteria that end an evaluation loop before its budget is spent: `target` and `min_gain`."""

from typing import Literal, NamedTuple

from loglip import formatting
from loglip.backend import Backend
from loglip_core import checks
from loglip_core.errors import Infeasible
from loglip_core.spec import Spec
from loglip_core.trial import Estimate

# The target is tested after every result, so it would be met by whichever interval is the first to be too optimistic.
# That is most likely for one that rests on a few selected results, and so such an interval is widened.
_MIN_RESULT_COUNT, _FEW_RESULTS_WIDENING = 4, 10.0


class StopReason(NamedTuple):
    kind: Literal["budget", "time_limit", "target", "min_gain"]
    message: str


BUDGET_SPENT = StopReason("budget", "The budget is spent.")
TIME_LIMIT_REACHED = StopReason("time_limit", "The time limit was reached.")


class StoppingCriteria:
    """`target` is in the objective's units. `min_gain` is a fraction, as `estimate_remaining_gain` returns it."""

    def __init__(self, spec: Spec, target: float | None = None, min_gain: float | None = None) -> None:
        self._target = None if target is None else checks.validate_float("target", target)
        self._min_gain = None if min_gain is None else checks.validate_positive("min_gain", min_gain, 1)
        self.is_enabled = target is not None or min_gain is not None
        if self.is_enabled:
            name, count = "min_gain" if target is None else "target", len(spec.objectives)
            checks.require(count == 1, f"{name} needs a study with one objective, and this one has {count}")
        if min_gain is not None:
            spec.require_model("min_gain")

    def find_stop_reason(self, backend: Backend) -> StopReason | None:
        """Return the criterion that the study meets, if any. Both need a feasible recommendation."""
        try:
            best = backend.best() if self.is_enabled else None
        except Infeasible:
            return None
        if best is None:
            return None
        if self._target is not None and _reaches_target(best, self._target, backend.spec.direction):
            message = f"The target of {self._target:.12g} was reached: {formatting.format_estimate(best)}."
            return StopReason("target", message)
        if self._min_gain is not None:
            gain = backend.estimate_remaining_gain()
            if gain is not None and gain < self._min_gain:
                message = f"The remaining gain is estimated at no more than {gain:.2g} of the gain so far"
                return StopReason("min_gain", f"{message}, which is below the minimum of {self._min_gain:g}.")
        return None


def _reaches_target(best: Estimate, target: float, direction: str) -> bool:
    """Return True if the whole interval of `best` reaches `target`. An exact estimate needs only one result."""
    sign, bound = (1, best.low) if direction == "maximize" else (-1, best.high)
    widening = _FEW_RESULTS_WIDENING if best.count < _MIN_RESULT_COUNT else 1
    return sign * (best.mean - target) >= widening * abs(best.mean - bound)
