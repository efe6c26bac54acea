"""Chooses round tick values for an axis, and formats their labels."""

import math
from collections.abc import Sequence

from loglip.formatting import is_fixed_point


def compute_linear_ticks(low: float, high: float, integer: bool) -> dict[float, str]:
    """Return labels by value, for at most 8 multiples of 1, 2 or 5 times a power of ten."""
    min_step = max((high - low) / 7, integer)
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step)
    ticks = [step * index for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return dict(zip(ticks, _format_labels(ticks, step), strict=True))


def compute_log_ticks(low: float, high: float) -> dict[float, str]:
    """Return labels by value, for at most 6 powers of ten. Under three decades also get 3 times each power."""
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    factors = (1, 3) if high < 1000 * low else (1,)
    ticks = [tick for exponent in exponents for factor in factors if low <= (tick := factor * 10.0**exponent) <= high]
    return {tick: _format_labels([tick], tick)[0] for tick in ticks[:: math.ceil(len(ticks) / 6)]}


def _format_labels(values: Sequence[float], step: float) -> list[str]:
    """Format multiples of `step` with one notation, suffix and number of decimals."""
    if not is_fixed_point(max(map(abs, values), default=0)):
        return [f"{value:.13g}" for value in values]
    unit, suffix = (1e6, "M") if step >= 1e6 else (1e3, "k") if step >= 1e4 else (1, "")
    decimal_count = max(-math.floor(math.log10(step) + 1e-9), 0)
    return [f"{value / unit:,.{decimal_count}f}{suffix}" if value else "0" for value in values]
