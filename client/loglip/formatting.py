"""Formats values, configurations, estimates and counts as text, for the terminal and the report.

`loglip --help` imports this module, so it must not import numpy.
"""

from __future__ import annotations

import contextlib
import math
import re
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loglip_core.trial import Estimate, Interval, Status

_FIXED_POINT_RANGE = 1e-4, 1e10  # Magnitudes outside this range use scientific notation.
_RELATIVE_TOLERANCE = 1e-9  # A half-width below this fraction of its value is treated as rounding error.
_MAX_LISTED_NUMBERS = 20

# Control characters other than tab and newline, surrogates (undecodable bytes), and bidirectional overrides.
_CONTROL_CHARACTERS = re.compile(r"[\0-\b\v-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """Replace control characters with backslash escapes, so that untrusted `text` is only ever displayed."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_to_stderr(text: str) -> None:
    """Print `text`, escaped, to stderr. Write errors such as a closed pipe are ignored."""
    with contextlib.suppress(OSError):
        print(escape_control_characters(text), file=sys.stderr, flush=True)


def truncate_line(text: str, max_length: int) -> str:
    """Collapse the whitespace in `text`, and shorten it to `max_length` characters with an ellipsis."""
    line = " ".join(text.split())
    return line if len(line) <= max_length else line[: max_length - 1] + "…"


def format_value(value: object) -> str:
    """Format a parameter value at full precision. Booleans are lowercase, as in TOML and JSON."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_params(params: Mapping[str, object], float_format: str = ".5g") -> str:
    """Format a configuration as `name=value` pairs. An empty `float_format` gives full precision."""
    pairs = (
        f"{name}={format(value, float_format) if isinstance(value, float) else format_value(value)}"
        for name, value in params.items()
    )
    return escape_control_characters(", ".join(pairs))


def get_half_width(estimate: Estimate | Interval) -> float:
    """Return half the width of the estimate's interval: infinite if it has none, and 0 if it is rounding error."""
    half_width = (estimate.high - estimate.low) / 2
    return 0.0 if half_width <= abs(estimate.mean) * _RELATIVE_TOLERANCE else half_width


def is_fixed_point(magnitude: float) -> bool:
    return _FIXED_POINT_RANGE[0] <= magnitude < _FIXED_POINT_RANGE[1]


def _get_decimal_count(half_width: float) -> int:
    """Return the decimal position of the second significant digit of `half_width`, as `round` takes it."""
    return 1 - math.floor(math.log10(half_width))


def format_number(value: float, half_width: float = math.inf) -> str:
    """Format `value` to the second significant digit of `half_width`, with thousands separators.

    A `half_width` of 0 (exact) gives six significant digits, and an infinite one (unknown) gives four.
    """
    if not value or math.isinf(value):
        return f"{value + 0.0:g}"
    exponent = math.floor(math.log10(abs(value)))
    has_interval = 0 < half_width < math.inf
    decimal_count = _get_decimal_count(half_width) if has_interval else (3 if half_width else 5) - exponent
    if not is_fixed_point(max(abs(value), half_width if has_interval else 0)):
        return f"{value:.{max(exponent + decimal_count, 0) + 1}g}"
    printed_decimals = max(decimal_count, 0)
    text = f"{round(value, decimal_count if has_interval else printed_decimals) + 0.0:,.{printed_decimals}f}"
    return text if has_interval or "." not in text else text.rstrip("0").rstrip(".")


def format_estimate(estimate: Estimate | Interval) -> str:
    """Format `mean ± half-width`, both rounded to the half-width's second significant digit."""
    half_width = get_half_width(estimate)
    if not math.isfinite(half_width):
        return f"{estimate.mean:.6g} (no interval yet)"
    if not half_width:
        return f"{estimate.mean:.7g}"
    decimal_count = _get_decimal_count(half_width)
    return f"{round(estimate.mean, decimal_count) + 0.0:.12g} ± {round(half_width, decimal_count):.12g}"


def list_binding_constraints(estimate: Estimate) -> list[str]:
    """Return the outcome constraints whose bound the configuration has reached."""
    return list(estimate.binding_constraints)


def get_constraint_state(estimate: Estimate, text: str) -> str:
    """Return "violated", "uncertain", "binding" or "met" for the outcome constraint `text`."""
    margin = estimate.margins[text]
    if margin.mean < 0:
        return "violated"
    if not is_feasible(estimate) and not margin.low >= 0:
        return "uncertain"
    return "binding" if text in list_binding_constraints(estimate) else "met"


def is_feasible(estimate: Estimate) -> bool:
    from loglip_core.algorithms.base import MIN_FEASIBILITY

    return estimate.feasibility is None or estimate.feasibility >= MIN_FEASIBILITY


def format_probability(probability: float) -> str:
    """Round down, so that neither 95% nor certainty is claimed too early."""
    return f"{math.floor(100 * probability + _RELATIVE_TOLERANCE)}%"


def format_margins(estimate: Estimate) -> str:
    """Format the feasibility and each margin on one line, or return "" if the study has no outcome constraint."""
    if estimate.feasibility is None:
        return ""
    parts = [f"{format_probability(estimate.feasibility)} feasible"]
    for text, margin in estimate.margins.items():
        parts.append(f"{text}: {get_constraint_state(estimate, text)}, margin {format_number(margin.mean)}")
    return escape_control_characters("; ".join(parts))


def format_count(count: int, noun: str) -> str:
    """Format `count` with a regular `noun`: "1 trial", "1,200 trials"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_trial_numbers(numbers: Sequence[int]) -> str:
    """Format "trial 3", "trials 0 to 7" or "trials 2, 5, 9". A long list is abbreviated."""
    if len(numbers) > 2 and list(numbers) == list(range(numbers[0], numbers[0] + len(numbers))):
        return f"trials {numbers[0]} to {numbers[-1]}"
    listed = ", ".join(map(str, numbers[:_MAX_LISTED_NUMBERS])) + ", ..." * (len(numbers) > _MAX_LISTED_NUMBERS)
    return f"trial{'s' * (len(numbers) != 1)} {listed}"


def format_trial_counts(status: Status) -> str:
    budget_suffix = "" if status.budget is None else f"/{status.budget:,}"
    counts = {"failed": status.failed, "pruned": status.pruned, "discarded": status.discarded}
    suffix = "".join(f", {count:,} {state}" for state, count in counts.items() if count)
    return f"{status.spent:,}{budget_suffix} trials{suffix}"
