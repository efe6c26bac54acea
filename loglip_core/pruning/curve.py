"""A bounded summary of one trial's intermediate values.

Steps are divided into *rungs*, which grow geometrically up to `max_step`. A curve keeps one sample for each rung in
which a step was reported, so its size does not depend on the number of reports.
"""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from google.protobuf.message import DecodeError

from loglip_core import checks
from loglip_core.errors import InvalidInput
from loglip_core.gp.arrays import Array
from loglip_core.serialization.format_limits import MAX_MEAN
from loglip_core.v1 import pruning_pb2

# These are part of the format. The first rung begins at `max_step` / 64.
RUNGS_PER_HALVING, _RUNG_COUNT = 2, 12


def compute_rung_steps(max_step: int) -> list[int]:
    """Return the first step of each rung, ascending. Integer arithmetic makes them equal on every platform."""
    return sorted({math.isqrt((max_step**2 - 1) >> index) + 1 for index in range(1, _RUNG_COUNT + 1)})


def find_rung(rung_steps: Sequence[int], step: int) -> int:
    """Return the index of the rung that contains `step`, or -1 before the first."""
    return bisect.bisect_right(rung_steps, step) - 1


class Sample(NamedTuple):
    step: int
    values: Sequence[float]  # As reported at `step`.
    means: Sequence[float]  # Of the reports since the previous sample, which averages out their noise.


@dataclass
class Curve:
    """The fields are those of the message `LearningCurve`. `last_step` is -1 before the first report."""

    open_sums: list[float]
    open_counts: list[int]
    samples: list[Sample] = field(default_factory=list)
    last_step: int = -1
    last_values: Sequence[float] = ()
    is_audited: bool = False

    def add_report(self, step: int, values: Sequence[float], rung_steps: Sequence[int]) -> bool:
        """Take a `step` above `last_step`. Return whether it is the first of a rung, and so became a sample."""
        is_sample = find_rung(rung_steps, step) > find_rung(rung_steps, self.last_step)
        self.last_step, self.last_values = step, values
        for index, value in enumerate(values):
            if not math.isnan(value):
                self.open_sums[index] += value
                self.open_counts[index] += 1
        if is_sample:
            pairs = zip(self.open_sums, self.open_counts, strict=True)
            self.samples.append(Sample(step, values, [total / count if count else math.nan for total, count in pairs]))
            self.open_sums, self.open_counts = [0.0] * len(values), [0] * len(values)
        return is_sample

    def list_steps(self) -> list[tuple[int, list[float]]]:
        """Return the reports that became samples, and the last one."""
        steps = {sample.step: list(sample.values) for sample in self.samples}
        return list((steps | {self.last_step: list(self.last_values)}).items()) if self.last_step >= 0 else []

    def interpolate_rungs(self, rung_steps: Sequence[int]) -> Array:
        """Return each output's mean at each rung (outputs, rungs). It is NaN before its first and after its last."""
        table = np.full((len(self.open_sums), len(rung_steps)), np.nan)
        for sample in self.samples:
            table[:, find_rung(rung_steps, sample.step)] = sample.means
        for row in table:
            if len(known := np.flatnonzero(~np.isnan(row))):
                row[:] = np.interp(np.arange(len(row)), known, row[known], left=np.nan, right=np.nan)
        return table

    def encode(self) -> bytes:
        if self.last_step < 0:
            return b""
        return pruning_pb2.LearningCurve(
            sample_steps=[sample.step for sample in self.samples],
            sample_values=[value for sample in self.samples for value in sample.values],
            sample_means=[mean for sample in self.samples for mean in sample.means],
            last_step=self.last_step,
            last_values=self.last_values,
            open_sums=self.open_sums,
            open_counts=self.open_counts,
            is_audited=self.is_audited,
        ).SerializeToString()

    @classmethod
    def decode(cls, data: bytes, output_count: int) -> Self:
        """`data` is the result of `encode`, or has passed `validate_curve`."""
        if not data:
            return cls([0.0] * output_count, [0] * output_count)
        state = pruning_pb2.LearningCurve.FromString(data)
        values, means = list(state.sample_values), list(state.sample_means)
        samples = [
            Sample(step, values[start : start + output_count], means[start : start + output_count])
            for step, start in zip(state.sample_steps, itertools.count(0, output_count))
        ]
        sums, counts = list(state.open_sums), list(state.open_counts)
        return cls(sums, counts, samples, state.last_step, list(state.last_values), state.is_audited)


def validate_curve(data: bytes, output_count: int, max_step: int) -> None:
    """Raise `InvalidInput` unless `data` is a curve of a study with this `output_count` and `max_step`."""
    if not data:
        return
    try:
        state = pruning_pb2.LearningCurve.FromString(data)
    except DecodeError as error:
        raise InvalidInput(f"a learning curve cannot be decoded: {error}") from None
    checks.validate_int("the last step of a curve", state.last_step, 0, max_step)
    rung_steps = compute_rung_steps(max_step)
    rungs = [-1, *(find_rung(rung_steps, step) for step in state.sample_steps)]
    checks.require(rungs == sorted(set(rungs)), "the samples of a curve must be in distinct, ascending rungs")
    checks.require(
        rungs[-1] == find_rung(rung_steps, state.last_step) and max([0, *state.sample_steps]) <= state.last_step,
        f"the last sample of a curve does not match last_step={state.last_step}",
    )
    sample_value_count = output_count * len(state.sample_steps)
    validate_values("sample_values", state.sample_values, sample_value_count)
    validate_values("sample_means", state.sample_means, sample_value_count)
    validate_values("last_values", state.last_values, output_count)
    checks.require(
        len(state.open_sums) == len(state.open_counts) == output_count,
        f"open_sums and open_counts must have {output_count} values",
    )
    for total, count in zip(state.open_sums, state.open_counts, strict=True):
        checks.check_limit("the number of reports of a curve", count, state.last_step + 1)
        checks.validate_float("a sum of reports", total, -count * MAX_MEAN, count * MAX_MEAN)


def validate_values(label: str, values: Sequence[float], expected_count: int) -> None:
    """NaN is valid, and stands for an output that was not reported."""
    checks.require(len(values) == expected_count, f"{label} has {len(values)} values, expected {expected_count}")
    checks.require(not any(abs(value) > MAX_MEAN for value in values), f"{label} has a value beyond {MAX_MEAN:g}")
