"""Prints the results of subcommands, as text or as JSON."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

from loglip import formatting
from loglip_cli.errors import EmptyFront
from loglip_core.errors import Infeasible, NothingNow

if TYPE_CHECKING:
    from loglip import Estimate, Interval, Status, Study, Trial
    from loglip_core.spec import Spec


def print_result(as_json: bool, data: object, text: str) -> None:
    if as_json:
        click.echo(json.dumps(_convert_to_json(data), default=str))
    elif text:
        click.echo(formatting.escape_control_characters(text))


def _convert_to_json(data: object) -> object:
    """Convert dataclasses and named tuples to dicts, and non-finite floats, which JSON lacks, to null."""
    if dataclasses.is_dataclass(data):
        data = {field.name: getattr(data, field.name) for field in dataclasses.fields(data)}
    if isinstance(data, tuple) and hasattr(data, "_asdict"):
        data = data._asdict()
    if isinstance(data, Mapping):
        return {key: _convert_to_json(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_convert_to_json(item) for item in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data


def build_summary(name: str, direction: str, algorithm: str, status: Status) -> dict[str, object]:
    return {"name": name, "direction": direction, "algorithm": algorithm, **vars(status), "finished": status.finished}


def build_status_summary(name: str, spec: Spec, status: Status) -> dict[str, object]:
    return build_summary(name, spec.direction, spec.algorithm.name, status)


def describe_trial(trial: Trial) -> dict[str, object]:
    return {"id": trial.id, "number": trial.number, "params": trial.params, "seed": trial.seed}


def print_status(as_json: bool, name: str, study: Study) -> None:
    status = study.status()
    print_result(as_json, build_status_summary(name, study.spec, status), format_status(name, status))


def format_status(name: str, status: Status) -> str:
    counts = {"pending": status.pending, "abandoned": status.abandoned, "added": status.added}
    parts = [
        formatting.format_trial_counts(status),
        *(f"{count:,} {label}" for label, count in counts.items() if count),
    ]
    return f"{name}: {', '.join(parts)}" + ", finished" * status.finished


def print_recommendation(as_json: bool, study: Study) -> None:
    """Raise `NothingNow` before the first result. For `Infeasible`, only JSON output has the closest configuration."""
    try:
        best = study.best()
    except Infeasible as error:
        print_result(as_json, {"closest": error.closest}, "")
        raise
    if best is None:
        raise NothingNow("the study has no result yet")
    print_result(as_json, best, format_recommendation(best))


def print_front(as_json: bool, study: Study) -> None:
    """Raise as `print_recommendation` does if the Pareto front is empty."""
    if front := study.get_pareto_front():
        print_result(as_json, front, format_front(front, study.spec))
    elif len(study.spec.objectives) == 1:
        print_recommendation(as_json, study)
    elif study.spec.outcome_constraints and (status := study.status()).completed + status.added:
        raise EmptyFront("no configuration meets the outcome constraints with 95% probability, so the front is empty")
    else:
        raise NothingNow("the study has no result yet")


def format_recommendation(best: Estimate) -> str:
    width = max(map(len, best.params))
    lines = [
        f"  {name:{width}} = {formatting.format_value(value)}"
        + ("   (at a bound of its range)" * (name in best.at_bounds))
        for name, value in best.params.items()
    ]
    objective, *other_outputs = best.metrics or ["reward"]
    rows = [[f"Expected {objective}:", _format_reward(best)]]
    rows += [[f"Start's {objective}:", _format_reward(best.start)]] if best.start else []
    for name in other_outputs:
        start = best.start and best.start.metrics.get(name)
        suffix = f"   (start: {_format_interval(start)})" if start else ""
        rows.append([f"Expected {name}:", _format_interval(best.metrics[name]) + suffix])
    return "\n".join(["Recommended configuration:", *lines, *format_table(rows), *_format_constraints(best)])


def format_prediction(estimate: Estimate) -> str:
    lines: list[str] = []
    intervals: Mapping[str, Estimate | Interval] = estimate.metrics or {"reward": estimate}
    for name, each in intervals.items():
        half_width = formatting.get_half_width(each)
        mean, low, high = (formatting.format_number(x, half_width) for x in (each.mean, each.low, each.high))
        counts = "" if lines else f", {_format_trial_counts(estimate)}"
        lines.append(f"Predicted {name}: {mean}   (95% interval {low} to {high}{counts})")
    return "\n".join([*lines, *_format_constraints(estimate)])


def format_front(front: Sequence[Estimate], spec: Spec) -> str:
    has_failures, has_constraints = any(each.failure_count for each in front), bool(spec.outcome_constraints)
    rows = [[*spec.outcomes.names, "trials", *["failed"] * has_failures, *spec.space, *["binding"] * has_constraints]]
    for each in front:
        rows.append(
            [
                *(_format_interval(each.metrics[name]) for name in spec.outcomes.names),
                f"{each.count:,}",
                *[f"{each.failure_count:,}"] * has_failures,
                *(formatting.format_value(each.params.get(name, "")) for name in spec.space),
                *["; ".join(formatting.list_binding_constraints(each))] * has_constraints,
            ]
        )
    title = f"Pareto front, {formatting.format_count(len(front), 'configuration')}, with 95% intervals:"
    return "\n".join([title, *format_table(rows, "  ")])


def format_table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    """Return one line for each row, with aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _format_constraints(estimate: Estimate) -> list[str]:
    if estimate.feasibility is None:
        return []
    rows = [
        [text, formatting.get_constraint_state(estimate, text), f"margin {_format_interval(margin)}"]
        for text, margin in estimate.margins.items()
    ]
    probability = formatting.format_probability(estimate.feasibility)
    return [f"Constraints, all met with {probability} probability:", *format_table(rows, "  ")]


def _format_interval(interval: Interval) -> str:
    """A value with no interval yet is marked with "?"."""
    return formatting.format_estimate(interval) if math.isfinite(interval.low) else f"{interval.mean:.6g} ± ?"


def _format_trial_counts(estimate: Estimate) -> str:
    failures = f", and {estimate.failure_count:,} that failed" * bool(estimate.failure_count)
    return formatting.format_count(estimate.count, "trial") + failures


def _format_reward(estimate: Estimate) -> str:
    level = "95% interval, " if math.isfinite(estimate.high - estimate.low) and estimate.high > estimate.low else ""
    return f"{formatting.format_estimate(estimate)}   ({level}{_format_trial_counts(estimate)})"
