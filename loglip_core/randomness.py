"""Counter-based random numbers: each is a function of a seed and a counter, so no generator state is stored."""

import hashlib
import struct

import numpy as np

_SEED_MASK = 2**31 - 1


def draw_uniform(seed: int, counter: int, count: int) -> list[float]:
    """Return `count` numbers in [0, 1). For a small `count` this costs a tenth of `create_generator`."""
    digest = hashlib.shake_128(struct.pack("<QQ", seed, counter)).digest(4 * count)
    return [word / 2**32 for word in struct.unpack(f"<{count}I", digest)]


def create_generator(seed: int, counter: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64([seed, counter]))


def derive_seed_key(seed: int) -> int:
    """Return the 31-bit `key` of `derive_trial_seed` for a study's `seed`."""
    return int(draw_uniform(seed, 2**64 - 1, 1)[0] * 2**31)


def derive_trial_seed(key: int, number: int) -> int:
    """Return the seed of trial `number`. It is below 2^31, so it fits a signed 32-bit integer.

    Each step is a bijection on 31 bits, so 2^31 consecutive trials get distinct seeds. The bits are mixed because
    simple generators produce correlated streams from consecutive seeds.
    """
    bits = (number * 0x3C6EF35F + key) & _SEED_MASK
    bits = ((bits ^ bits >> 15) * 0x2C1B3C6D) & _SEED_MASK
    return bits ^ bits >> 14
