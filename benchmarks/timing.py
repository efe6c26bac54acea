"""Times workloads in interleaved blocks, and formats the results."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from benchmarks.markdown import format_significant

Key = TypeVar("Key")
Workload = Callable[[], object]


@dataclass
class Timing:
    blocks: list[list[float]] = field(default_factory=list)  # The duration of each call, in seconds.

    @property
    def cost(self) -> float:
        """The median of the block means: it counts occasional slow calls, but not one disturbed block."""
        return statistics.median(map(statistics.fmean, self.blocks))

    @property
    def mean(self) -> float:
        return statistics.fmean(seconds for block in self.blocks for seconds in block)

    def get_percentile(self, percent: int) -> float:
        return float(np.percentile([seconds for block in self.blocks for seconds in block], percent))

    def format_cells(self) -> list[str]:
        return [
            format_duration(self.cost),
            format_duration(self.get_percentile(50)),
            format_duration(self.get_percentile(99)),
        ]

    def format_percentiles(self) -> str:
        return f"{format_duration(self.get_percentile(50))} / {format_duration(self.get_percentile(99))}"


def time_call(workload: Workload) -> float:
    start_time = time.perf_counter()
    workload()
    return time.perf_counter() - start_time


def time_interleaved(
    workloads: Mapping[Key, Workload],
    block_size: int = 200,
    block_count: int = 5,
    block_sizes: Mapping[Key, int] | None = None,
) -> dict[Key, Timing]:
    """Time `workloads` in round-robin blocks, so that changes in machine load affect all of them equally.

    `block_sizes` overrides `block_size` for some keys.
    """
    timings = {key: Timing() for key in workloads}
    for _ in range(block_count):
        for key, workload in workloads.items():
            timings[key].blocks.append([time_call(workload) for _ in range((block_sizes or {}).get(key, block_size))])
    return timings


def format_duration(seconds: float) -> str:
    units: Sequence[tuple[float, str]] = (1, "s"), (1e-3, "ms"), (1e-6, "µs")
    size, unit = next((each for each in units if seconds >= each[0]), units[-1])
    return f"{format_significant(seconds / size)} {unit}"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if 0.1 <= ratio < 10 else format_significant(ratio, 2 if ratio < 1 else 3)
