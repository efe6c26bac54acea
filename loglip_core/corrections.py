"""Replaces or discards a logged result. The record keeps its previous values, and the ids of the requests."""

import dataclasses
import enum
from collections.abc import Sequence

from loglip_core import checks, inputs, limits
from loglip_core.errors import InvalidInput
from loglip_core.outcomes import MeasuredValues
from loglip_core.trial import Correction, Record
from loglip_core.trial_tracker import TrialTracker, parse_trial_id


class Discard(enum.Enum):
    DISCARD = enum.auto()


DISCARD = Discard.DISCARD  # In place of a corrected value, it removes the result.


def get_finished_number(tracker: TrialTracker, trial: object) -> int:
    """Return the number of the finished trial with the id or number `trial`."""
    if isinstance(trial, str):
        uid, number, _ = parse_trial_id(inputs.validate_trial_id(trial))
        checks.require(uid == tracker.uid, f"trial {trial} belongs to another study")
    else:
        number = checks.validate_int("the trial's number", trial, 0, limits.BUDGET)
    checks.require(number < tracker.issued_count, f"the study has no trial {number}")
    if (tracked := tracker.tracked.get(number)) is not None and tracked.id in tracker.pending:
        raise InvalidInput(f"trial {number} has no result to replace, since it is pending; tell it instead")
    return number


def find_record_index(records: Sequence[Record], number: int) -> int:
    index = next((index for index, record in enumerate(records) if record.number == number), None)
    if index is None:
        raise InvalidInput(f"trial {number} has no result to replace, since it was abandoned")
    return index


def is_repeated_request(record: Record, request_hash: int | None) -> bool:
    return any(correction.request_hash == request_hash for correction in record.corrections)


def replace_values(record: Record, values: MeasuredValues | Discard, now: float, request_hash: int | None) -> Record:
    """Return `record` with `values` as its result. A logged output that `values` does not name stays."""
    checks.check_limit(
        f"the number of corrections of trial {record.number}", len(record.corrections) + 1, limits.CORRECTIONS
    )
    previous = Correction(
        record.state, record.reward, record.sem, record.reason, record.metrics, now, request_hash or 0
    )
    reward, sem, metrics, metric_sems = MeasuredValues(None, None, {}, {}) if values is DISCARD else values
    if reward is not None:
        metric_sems = {name: each for name, each in record.metric_sems.items() if name not in metrics} | {**metric_sems}
        metrics = {**record.metrics, **metrics}
        checks.check_limit("the number of metrics", len(metrics), limits.METRICS + 1)
    return dataclasses.replace(
        record,
        reward=reward,
        sem=sem,
        reason="",
        metrics=metrics,
        metric_sems=metric_sems,
        is_pruned=False,
        is_discarded=values is DISCARD,
        corrections=(*record.corrections, previous),
    )
