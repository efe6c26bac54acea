"""64-bit hashes of results. They are stored in import keys, so their definition is part of the checkpoint format."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from loglip_core.trial import Measurement, Outputs, Reward

DIGEST_MODULUS = 2**64

_EXACT_DIGITS = 15  # Spreadsheets keep 15 significant digits.
_APPROXIMATE_DIGITS = 5  # A spreadsheet may also save only the digits that it displays.


class Fingerprint(NamedTuple):
    configuration: int  # Of the parameters.
    exact: int  # Of the parameters and the outputs.
    approximate: int  # Of both, rounded to `_APPROXIMATE_DIGITS`.


def hash_values(*values: object) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(values).encode(), digest_size=8).digest())


def sum_hashes(hashes: Iterable[int]) -> int:
    """Return the digest of a multiset, which does not depend on the order."""
    return sum(hashes) % DIGEST_MODULUS


def compute_fingerprint(params: Mapping[str, object], values: Sequence[float | None]) -> Fingerprint:
    """Hash a configuration and its modeled outputs. The hashes do not depend on the ranges, which an update changes."""
    items = [item for name in sorted(params) for item in (name, params[name])]
    configuration = hash_values(*_round_floats(items, _EXACT_DIGITS))
    return Fingerprint(
        configuration,
        hash_values(configuration, *_round_floats(values, _EXACT_DIGITS)),
        hash_values(*_round_floats([*items, *values], _APPROXIMATE_DIGITS)),
    )


def list_values(names: Sequence[str], result: Reward | Outputs | None) -> list[float | None]:
    """Return the value of each output in `names`, without its standard error. A failure has the single value None."""
    outputs = [result.get(name) for name in names] if isinstance(result, Mapping) else [result]
    return [each.value if isinstance(each, Measurement) else each for each in outputs]


def _round_floats(values: Iterable[object], digit_count: int) -> Iterator[object]:
    return (float(f"{value:.{digit_count}g}") + 0.0 if isinstance(value, float) else value for value in values)
