"""Extrapolates a trial that one of Optuna's pruners has stopped, at any step, from the curves of completed trials.

A curve (2, n) has ascending steps and their values.
"""

import math
from collections.abc import Sequence

import numpy as np

from loglip_core.gp.arrays import Array
from loglip_core.pruning.extrapolation import predict_final

_BLOCK_COUNT = 8  # Consecutive blocks of steps on which the references' noise is measured.
_MAX_VARIANCE_FACTOR = 4.0


def estimate_final(
    curve: Array, references: Sequence[Array], finals: Sequence[float], sign: float, has_ordered_steps: bool
) -> tuple[float, float]:
    """Return the final value of `curve` and its variance, or NaN if no reference has a value.

    `sign` is -1 for a minimized objective. Without `has_ordered_steps`, a step identifies a problem instance, and
    trials are compared on all the steps of `curve`.
    """
    steps = curve[0]
    end, earlier_window, window = steps[-1] + 1, steps, steps  # The first step may be 0.
    if has_ordered_steps:
        earlier_window, window = (steps[(steps + 1 > x / math.sqrt(2)) & (steps + 1 <= x)] for x in (end / 2, end))
    windows = earlier_window if len(earlier_window) else window, window
    pairs = [(each, final) for each, final in zip(references, finals, strict=True) if each.size]
    if not pairs:
        return math.nan, math.nan
    table = np.array([[*_average_windows(each, windows), final] for each, final in pairs])
    segments = np.array([_average_blocks(each, window) for each, _ in pairs])
    halving_count = max(math.log2(max(each[0, -1] + 1 for each, _ in pairs) / end), 1)
    prediction = predict_final(sign * _average_windows(curve, windows), sign * table, halving_count, sign * segments)
    assert prediction is not None
    value, variance = prediction.compute_estimate()
    # A prediction from a step that says little is the references' mean, which is no evidence about this point.
    return sign * value, variance / max(1 - prediction.unexplained_fraction, 1 / _MAX_VARIANCE_FACTOR)


def _average_windows(curve: Array, windows: Sequence[Array]) -> Array:
    """Return the mean of the interpolated `curve` at the steps of each window."""
    return np.array([np.interp(window, curve[0], curve[1]).mean() for window in windows])


def _average_blocks(curve: Array, window: Array) -> Array:
    """Return the means of consecutive blocks around `window`, each with as many values. They are NaN past the end."""
    size = len(window)
    start = max(int(curve[0].searchsorted(window[0])) - 2 * size, 0)
    values = np.full(_BLOCK_COUNT * size, np.nan)
    known = curve[1, start : start + len(values)]
    values[: len(known)] = known
    means: Array = values.reshape(_BLOCK_COUNT, size).mean(axis=1)
    return means
