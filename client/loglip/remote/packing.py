"""Encodes batches of trials and rewards as columns, which is faster than one message for each."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from loglip.remote import wire
from loglip.v1 import service_pb2 as pb
from loglip_core import checks, limits
from loglip_core.space import decode_value, encode_value
from loglip_core.trial import Result, Trial
from loglip_core.v1 import space_pb2

_ABSENT: Any = object()  # In a column, the entry of a trial that lacks the parameter.
_get_trial_fields = operator.attrgetter("id", "number", "seed", "params")


def pack_rewards(results: Sequence[Result], message: pb.ExchangeRequest) -> bool:
    """Add validated `results` to `message` and return True, if each is only a trial id and a numeric reward."""
    ids, rewards, _, metrics, sems, edits = zip(*results, strict=True)
    if set(map(type, rewards)) != {float} or any(metrics) or sems.count(None) + edits.count(None) < 2 * len(results):
        return False
    message.trial_ids.extend(ids)
    message.rewards.extend(rewards)
    return True


def unpack_results(message: pb.ExchangeRequest) -> list[Result]:
    results, ids, rewards = message.results, message.trial_ids, message.rewards
    if not (results or ids or rewards):
        return []
    checks.check_limit("the number of results", len(results) + len(rewards), limits.BATCH)
    checks.require(len(ids) == len(rewards), "trial_ids and rewards must have the same length")
    return [*map(wire.decode_result, results[:]), *map(Result, ids[:], rewards[:])]


def pack_trials(trials: Sequence[Trial], names: Iterable[str], message: pb.PackedTrials) -> None:
    """`names` are the parameters of the current spec. A trial lacks those that are inactive."""
    ids, numbers, seeds, configurations = zip(*map(_get_trial_fields, trials), strict=True)
    message.ids.extend(ids)
    message.numbers.extend(numbers)
    message.seeds.extend(seeds)
    for name in names:
        values = [params.get(name, _ABSENT) for params in configurations]
        if set(map(type, values)) == {float}:
            message.columns.add(floats=values)
        else:
            texts = list(map(repr, values))  # Unlike equality, this distinguishes 1, 1.0 and True, in tuples too.
            distinct = dict(zip(texts, values, strict=True))
            indexes = {text: index for index, text in enumerate(distinct)}
            encoded = [space_pb2.Value() if value is _ABSENT else encode_value(value) for value in distinct.values()]
            message.columns.add(values=encoded, picks=[indexes[text] for text in texts])


def unpack_trials(message: pb.PackedTrials, names: Iterable[str], request_id: str) -> list[Trial]:
    columns, keys = list(map(_unpack_column, message.columns)), list(names)
    configurations = [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
    for name, column in zip(keys, columns, strict=False):  # There are no columns if there are no trials.
        if _ABSENT in column:
            for params in configurations:
                if params[name] is _ABSENT:
                    del params[name]
    request_ids = itertools.repeat(request_id)
    return list(map(Trial, message.ids[:], message.numbers[:], configurations, message.seeds[:], request_ids))


def _unpack_column(column: pb.Column) -> list[Any]:
    if floats := column.floats[:]:  # Slicing is much faster than iterating.
        return floats
    values = [decode_value(value) if value.WhichOneof("kind") else _ABSENT for value in column.values]
    return [values[index] for index in column.picks[:]]
