"""Converts an algorithm's `Arm`, which is in unit points and signed outputs, to the user's `Estimate`."""

import itertools
import math
from collections.abc import Iterable

from loglip_core.algorithms.base import MIN_FEASIBILITY, Arm
from loglip_core.errors import Infeasible
from loglip_core.space import Params
from loglip_core.spec import Spec
from loglip_core.trial import Estimate, Interval


def build_estimate(spec: Spec, arm: Arm, params: Params, start: Estimate | None = None) -> Estimate:
    outcomes = spec.outcomes
    intervals = Interval(arm.mean, arm.low, arm.high), *arm.outputs[1:]
    metrics = {
        name: _apply_sign(interval, sign)
        for name, sign, interval in zip(outcomes.names, outcomes.signs, intervals, strict=False)
    }
    margins: dict[str, Interval] = {}
    for constraint, margin in zip(outcomes.constraints, arm.margins, strict=False):
        # A range has a margin on each side, of which the smaller counts.
        margins[constraint.text] = min(_apply_sign(margin, 1.0), margins.get(constraint.text, margin))
    return Estimate(
        params,
        *metrics[outcomes.names[0]],
        arm.count,
        spec.space.find_parameters_at_bounds(arm.point),
        start,
        arm.failure_count,
        metrics,
        margins,
        float(arm.feasibility) if margins else None,
        tuple(dict.fromkeys(each.text for each in itertools.compress(outcomes.constraints, arm.binding))),
    )


def _apply_sign(interval: Interval, sign: float) -> Interval:
    mean, low, high = (sign * float(value) + 0.0 for value in interval)
    return Interval(mean, min(low, high), max(low, high))


def require_feasible(estimate: Estimate) -> Estimate:
    """Return `estimate`, or raise `Infeasible` with it as the closest configuration."""
    if estimate.feasibility is None or estimate.feasibility >= MIN_FEASIBILITY:
        return estimate
    margins = estimate.margins.items()
    unconfirmed_margins = [(text, margin) for text, margin in margins if not margin.low >= 0] or margins
    params = ", ".join(f"{name}={_format_value(value)}" for name, value in estimate.params.items())
    raise Infeasible(
        f"no configuration meets the outcome constraints with {MIN_FEASIBILITY:.0%} probability; "
        f"the closest is {params}, which {_describe_margins(unconfirmed_margins)}",
        estimate,
    )


def _format_value(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def _describe_margins(margins: Iterable[tuple[str, Interval]]) -> str:
    descriptions = []
    for text, (mean, low, high) in margins:
        if mean < 0:
            descriptions.append(f"misses {text!r} by {-mean:.3g}")
        elif math.isfinite(low):
            descriptions.append(f"may miss {text!r} (margin {mean:.3g}, 95% interval {low:.3g} to {high:.3g})")
        else:
            descriptions.append(f"may miss {text!r} (margin {mean:.3g}, with too few results to know the noise)")
    return " and ".join(descriptions)
