"""Converts log records to and from the `Record` message, which is also their form in a store."""

from collections.abc import Iterable, Mapping
from typing import Any

from loglip.remote.wire import decode_params, get_optional, write_params
from loglip.v1 import service_pb2 as pb
from loglip_core.trial import Correction, Record, Step


def encode_record(record: Record) -> pb.Record:
    message = pb.Record(
        number=record.number,
        seed=record.seed,
        reward=record.reward,
        reason=record.reason,
        metrics=record.metrics,
        started=record.started,
        finished=record.finished,
        sem=record.sem,
    )
    write_params(record.params, message.params)
    if record.metric_sems:
        message.metric_sems.update(record.metric_sems)
    if record.reward is None:
        message.pruned, message.discarded = record.is_pruned, record.is_discarded
    for step, values in record.steps:
        message.steps.add(step=step, values=values)
    for correction in record.corrections:
        message.corrections.add(**{name: getattr(correction, name) for name in Correction.__dataclass_fields__})
    return message


def decode_record(message: pb.Record, names: Iterable[str]) -> Record:
    """`names` gives the order of the parameters."""
    steps, corrections = message.steps, message.corrections
    return Record(
        get_optional(message, "number"),
        decode_params(message.params, names),
        get_optional(message, "seed"),
        get_optional(message, "reward"),
        message.reason,
        _decode_values(message.metrics),
        message.started,
        message.finished,
        get_optional(message, "sem"),
        _decode_values(message.metric_sems),
        tuple(Step(each.step, _decode_values(each.values)) for each in steps) if steps else (),
        message.pruned,
        message.discarded,
        tuple(map(_decode_correction, corrections)) if corrections else (),
    )


def _decode_correction(message: Any) -> Correction:
    values = get_optional(message, "reward"), get_optional(message, "sem"), message.reason
    return Correction(
        message.state, *values, _decode_values(message.metrics), message.replaced_at, message.request_hash
    )


def _decode_values(message: Mapping[str, float]) -> dict[str, float]:
    return {name: message[name] for name in sorted(message)} if message else {}
