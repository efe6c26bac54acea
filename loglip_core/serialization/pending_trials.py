"""Converts pending trials to and from the columns of the `PendingTrials` message."""

import operator
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from loglip_core import checks, inputs, limits
from loglip_core.errors import InvalidInput
from loglip_core.policy import Policy
from loglip_core.space import Space, decode_value, encode_value
from loglip_core.trial_tracker import IssuedValues, PendingTrial, format_trial_id, parse_trial_id
from loglip_core.v1 import checkpoint_pb2

# The `PendingTrial` attribute of each column, in the order of the dataclass's fields.
_ATTRIBUTES_BY_COLUMN = {
    "numbers": "number",
    "points": "packed_point",
    "tags": "proposal_tag",
    "request_ids": "request_id",
    "issued_at": "issued_at",
    "deadlines": "deadline",
    "explicit_leases": "has_explicit_lease",
    "previous_deadlines": "previous_deadline",
    "expiries": "expiry_count",
    "due": "is_requeued",
}
_get_row = operator.attrgetter(*_ATTRIBUTES_BY_COLUMN.values())


def encode_pending_trials(trials: Sequence[PendingTrial]) -> checkpoint_pb2.PendingTrials | None:
    if not trials:
        return None
    columns = zip(*map(_get_row, trials), strict=True)
    message = checkpoint_pb2.PendingTrials(**dict(zip(_ATTRIBUTES_BY_COLUMN, columns, strict=True)))
    for trial in trials:
        if trial.curve or trial.issued:
            message.details.add(number=trial.number, curve=trial.curve, issued=_encode_issued_values(trial))
    return message


def _encode_issued_values(trial: PendingTrial) -> checkpoint_pb2.IssuedTrial | None:
    if (issued := trial.issued) is None:
        return None
    return checkpoint_pb2.IssuedTrial(
        checksum=parse_trial_id(trial.id)[2],
        seed=issued.seed,
        params={name: encode_value(value) for name, value in issued.params.items()},
        output_names=issued.output_names,
        is_valid=issued.is_valid,
    )


def decode_pending_trials(
    checkpoint: checkpoint_pb2.Checkpoint, uid: str, space: Space, policy: Policy
) -> Iterator[PendingTrial]:
    columns = [read_column(checkpoint, name) for name in _ATTRIBUTES_BY_COLUMN]
    details_by_number = {details.number: details for details in checkpoint.pending.details}
    for number, packed_point, *other_fields in zip(*columns, strict=True):
        trial_id = format_trial_id(uid, number, zlib.crc32(packed_point))
        trial = PendingTrial(
            trial_id,
            space.unpack_point(packed_point, is_observation=number in details_by_number),
            number,
            packed_point,
            *other_fields,
        )
        inputs.validate_request_id(trial.request_id)
        for timestamp in (trial.issued_at, trial.deadline, trial.previous_deadline):
            checks.validate_float("a pending trial's timestamp", timestamp)
        if (details := details_by_number.get(number)) is not None:
            _load_details(trial, details, uid, space, policy)
        yield trial


def _load_details(
    trial: PendingTrial, details: checkpoint_pb2.TrialDetails, uid: str, space: Space, policy: Policy
) -> None:
    if details.curve:
        if policy.pruner is None:
            raise InvalidInput(f"trial {trial.number} has steps, but the study has no max_step")
        policy.pruner.validate_curve(details.curve)
        trial.curve = details.curve
    if details.HasField("issued"):
        issued = details.issued
        checks.check_limit(f"the number of parameters of trial {trial.number}", len(issued.params), limits.PARAMETERS)
        checks.require(issued.output_names, f"trial {trial.number} has no output")
        params = {
            name: decode_value(issued.params[name])
            for name in (*space, *sorted(issued.params))
            if name in issued.params
        }
        trial.id = format_trial_id(uid, trial.number, issued.checksum)
        trial.issued = IssuedValues(params, issued.seed, tuple(issued.output_names), issued.is_valid)


def read_column(checkpoint: checkpoint_pb2.Checkpoint, name: str) -> list[Any]:
    """Return one column. Its length shows whether a store has lost a page of trials."""
    column: list[Any] = getattr(checkpoint.pending, name)[:]
    if len(column) != checkpoint.pending_count:
        raise InvalidInput(f"it should hold {checkpoint.pending_count:,} pending trials, but has {len(column):,}")
    return column
