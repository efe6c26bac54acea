"""Floats with the range of a double and 21 significant bits, stored as the double's upper 32 bits.

They suit moving averages in units of reward, which can overflow a float32. State is rounded whenever it changes, so
that a restored study continues exactly as the original does.
"""

import struct

from loglip_core import checks

_SPLIT_FACTOR = 2.0**32 + 1
_MIN_MAGNITUDE = 1e-300  # Subnormal doubles have fewer significant bits in their upper half.
_pack_double = struct.Struct(">d").pack


def round_short_float(value: float) -> float:
    """Round `value`, which must be below 1e298 in magnitude, to 21 significant bits by Veltkamp's splitting."""
    scaled = value * _SPLIT_FACTOR
    return scaled - (scaled - value) if abs(value) > _MIN_MAGNITUDE else 0.0


def encode_short_float(value: float) -> int:
    return int.from_bytes(_pack_double(round_short_float(value))) >> 32 if value else 0


def decode_short_float(label: str, bits: int, low: float, high: float) -> float:
    """Return the float that `bits` encodes. Raise `InvalidInput` unless it is from `low` to `high`."""
    return checks.validate_float(label, struct.unpack(">d", (bits << 32).to_bytes(8))[0], low, high)
