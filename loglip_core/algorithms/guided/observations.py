"""The surrogate's whole memory: sufficient statistics for a bounded number of points.

Outputs are a vector, of which index `OBJECTIVE` is the reward to maximize.
"""

import io
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from loglip_core import checks, limits
from loglip_core.algorithms.guided import quantization
from loglip_core.algorithms.guided.config import CONFIG
from loglip_core.algorithms.guided.visited import VisitedSet
from loglip_core.space import Point, Space
from loglip_core.v1 import guided_pb2

OBJECTIVE = 0
LOW, HIGH = 0, 1  # Indices in `Observation.outliers`.
MAX_OUTPUT = 1e110  # The largest magnitude of a saved value in output units.
MISSING_VARIANCE = MAX_OUTPUT**2  # The known variance of an output that an estimate lacks.
MAX_SAMPLE_COUNT = 32  # Results in a sample variance. The change from a later one would be lost in its rounding.
MAX_ROW_COUNT = 1024  # A limit of the format.

_MAX_PENDING_ROWS = 64  # Rows that wait for their first result, beyond the capacity.
_VARIANCE_STEPS, _VARIANCE_OFFSET = 32, 2**15  # A known variance is saved as offset + steps * log2(variance).
_UNKNOWN_VARIANCE = 2**16 - 1


class Outliers(NamedTuple):
    """Rewards of one point that lie far from its others, on one side."""

    size: int = 0
    mean: float = 0.0

    def combine(self, size: int, mean: float) -> "Outliers":
        return (
            Outliers(self.size + size, self.mean + (mean - self.mean) * (size / (self.size + size))) if size else self
        )


NO_OUTLIERS = Outliers(), Outliers()


@dataclass(slots=True, eq=False)
class Observation:
    point: Point
    packed_point: bytes
    means: list[float]  # Of each output, over `count` results, without drift.
    count: int = 0
    failure_count: int = 0
    outliers: tuple[Outliers, Outliers] = NO_OUTLIERS  # Not included in `means` or `count`.
    known_count: int = 0  # Of the `count` results, those whose error variance is known.
    known_variances: Sequence[float] = ()  # Their mean error variance for each output, or NaN if it was not told.
    sample_variances: Sequence[float] = ()  # Of its first results, for each output, if `add_sample` took them.
    is_merged: bool = False  # Whether it includes results of other points.
    is_estimate: bool = False  # Whether `means` is extrapolated from a pruned trial, and not a result.
    is_valid: bool = True  # False if an added result lies outside the space. It is never proposed or recommended.
    pending_count: int = 0  # Trials that are queued or pending.
    recent_count: int = 0  # Results since the last drift test.
    time: int = 0  # The mean index of its trials, in units of `ObservationStore.time_unit`.
    seeds: list[int] = field(default_factory=list)  # The seed groups that it belongs to.

    @property
    def mean(self) -> float:
        return self.means[OBJECTIVE]

    @property
    def reward_count(self) -> int:
        return self.count + self.outliers[LOW].size + self.outliers[HIGH].size

    @property
    def has_result(self) -> bool:
        return bool(self.count or self.failure_count) or self.outliers != NO_OUTLIERS

    @property
    def has_own_mean(self) -> bool:
        """Whether `means` is of real results of this point alone."""
        return self.count > 0 and not self.is_merged and not self.is_estimate

    @property
    def is_eligible(self) -> bool:
        """Whether it may be recommended or replicated on the strength of its own results."""
        return self.has_own_mean and self.is_valid

    @property
    def has_event(self) -> bool:
        return bool(self.failure_count) or self.outliers != NO_OUTLIERS

    def add(self, outputs: Sequence[float], count: int = 1) -> None:
        self.count += count
        weight = count / self.count
        self.means = [mean + (output - mean) * weight for mean, output in zip(self.means, outputs, strict=True)]

    def add_sample(self, outputs: Sequence[float]) -> None:
        """`add` one result, and update `sample_variances`."""
        count = self.count
        if count < MAX_SAMPLE_COUNT and not self.is_merged and (count == 1 or self.sample_variances):
            triples = zip(self.sample_variances or [0.0] * len(outputs), self.means, outputs, strict=True)
            variances = [old * (count - 1) / count + (new - mean) ** 2 / (count + 1) for old, mean, new in triples]
            self.sample_variances = [_decode_variance(_encode_variance(variance)) for variance in variances]
        self.add(outputs)

    def add_outliers(self, side: int, count: int, mean: float) -> None:
        low, high = self.outliers
        self.outliers = (low.combine(count, mean), high) if side == LOW else (low, high.combine(count, mean))

    def add_known_variances(self, variances: Sequence[float], count: int) -> None:
        """Mark `count` of its results as having these error variances."""
        if (count := min(count, self.count - self.known_count)) > 0:
            self.known_count += count
            pairs = itertools.zip_longest(self.known_variances, variances, fillvalue=0.0)
            means = [old + (new - old) * (count / self.known_count) for old, new in pairs]
            self.known_variances = [_decode_variance(_encode_variance(mean)) for mean in means]

    def add_events(self, other: "Observation") -> None:
        self.failure_count += other.failure_count
        self.is_merged |= other.has_event
        for side, outliers in enumerate(other.outliers):
            self.add_outliers(side, *outliers)

    def merge(self, other: "Observation") -> None:
        """Add the results of `other`. An estimate is not mixed with them."""
        if other.count and not other.is_estimate:
            self.discard_estimate()
            self.time += round((other.time - self.time) * other.count / (other.count + self.count))
            self.add(other.means, other.count)
            self.add_known_variances(other.known_variances, other.known_count)
        self.add_events(other)
        self.seeds += other.seeds
        self.is_merged, self.sample_variances = True, ()

    def shift_mean(self, change: float, output: int = OBJECTIVE) -> None:
        self.means[output] = min(max(self.means[output] + change, -limits.MAGNITUDE), limits.MAGNITUDE)

    def clear_means(self) -> None:
        self.means, self.count, self.known_count, self.known_variances = [0.0] * len(self.means), 0, 0, ()
        self.seeds, self.sample_variances, self.is_estimate = [], (), False

    def discard_estimate(self) -> None:
        if self.is_estimate:
            self.clear_means()

    def include_outliers(self, inlier_mean: float) -> float:
        """Return the mean of all its rewards, given that of those that are not outliers."""
        return inlier_mean + sum(
            (mean - inlier_mean) * (size / self.reward_count) for size, mean in self.outliers if size
        )

    def compute_byte_count(self) -> int:
        """Return the size of its saved form, which `ObservationStore.encode` defines."""
        size = len(self.packed_point) + ((6 * self.count + 5).bit_length() + 6) // 7 + 1
        if self.count or not self.failure_count:
            size += 8 * len(self.means)
        if self.known_count:
            size += (self.known_count.bit_length() + 6) // 7 + 2 * len(self.means)
        if self.sample_variances:
            size += 1 + 2 * len(self.means)
        if self.has_event:
            size += 5 * bool(self.failure_count) + 12 * sum(bool(each.size) for each in self.outliers)
        return size


class ObservationStore(dict[Point, Observation]):
    """Observations by point, least recently updated first."""

    def __init__(self, space: Space, output_count: int) -> None:
        super().__init__()
        self.space, self.output_count = space, output_count
        dimensions, byte_counts = np.array(CONFIG.observation_bytes).T
        self.byte_budget = output_count * int(np.interp(space.dimension, dimensions, byte_counts))
        self.trial_count = 0  # Trials proposed so far.
        self.visited = VisitedSet(space)

    def get_or_create(self, point: Point) -> Observation:
        if (row := self.get(point)) is None:
            packed = quantization.pack_point(self.space, point)
            row = self[point] = Observation(point, packed, [0.0] * self.output_count, time=self.get_time())
        return row

    def touch(self, point: Point, is_external: bool = False) -> Observation:
        """Return the observation at `point`, as the most recently updated. An external point may be invalid."""
        row = self.get_or_create(point)
        if is_external and not row.has_result:
            self.validate_rows([row])
        del self[point]
        self[point] = row
        return row

    def expect(self, point: Point, count: int = 1, delay: int = 0) -> Observation:
        """Note `count` trials of `point`, which will be proposed `delay` trials from now on average."""
        row = self.get_or_create(point)
        row.time += round((self.get_time(delay) - row.time) * count / (count + row.count + row.pending_count))
        row.pending_count += count
        return row

    def expect_if_room(self, point: Point) -> None:
        """Note one trial of `point`, unless too many rows already wait for their first result."""
        if (
            point in self
            or len(self) < _MAX_PENDING_ROWS
            or sum([not row.has_result for row in self.values()]) < _MAX_PENDING_ROWS
        ):
            self.expect(point)

    def prune(self, protected: Collection[Point]) -> None:
        """Remove rows without a result: those with no pending trial, and the oldest beyond `_MAX_PENDING_ROWS`."""
        empty = [row for row in self.values() if not row.has_result and row.point not in protected]
        for age, row in enumerate(reversed(empty)):
            if not row.pending_count or age >= _MAX_PENDING_ROWS:
                del self[row.point]

    def compute_overall_mean(self) -> float:
        """Return the mean reward of all rows, without outliers."""
        return sum([row.mean * row.count for row in self.values()]) / max(sum([row.count for row in self.values()]), 1)

    def compute_capacity(self, reserved_bytes: int, extra_count: int = 0) -> int:
        """Return how many rows fit in the byte budget, at the mean size of the present ones, plus `extra_count`."""
        row_bytes = sum([row.compute_byte_count() for row in self.values()]) / len(self) if self else 1
        counter_bytes = 2 * self.trial_count.bit_length()  # The counters of the other components grow as log(t).
        count = int((self.byte_budget - reserved_bytes - counter_bytes) / row_bytes)
        return min(count + extra_count, CONFIG.max_observation_count)

    @property
    def time_unit(self) -> int:
        """Trials in one unit of `Observation.time`. It doubles with the trial count, so that a time fits in a byte."""
        return 1 << max(self.trial_count.bit_length() - 8, 0)

    def get_time(self, delay: int = 0) -> int:
        return min((self.trial_count + delay) // self.time_unit, 255)

    def advance_time(self) -> None:
        self.trial_count += 1
        if self.trial_count > 255 and self.trial_count.bit_count() == 1:
            for row in self.values():
                row.time //= 2

    def expire(self) -> None:
        """Stop waiting for results that may be lost, and halve the failures of points that never worked."""
        for row in self.values():
            row.pending_count, row.failure_count = 0, row.failure_count // (1 if row.count else 2)

    def validate_rows(self, rows: Collection[Observation]) -> None:
        """Set `is_valid` of rows whose points the search did not propose."""
        flags = self.space.is_valid(np.array([row.point for row in rows])).tolist() if rows else []
        for row, flag in zip(rows, flags, strict=True):
            row.is_valid = flag

    def remove_if_unused(self, point: Point, protected: Collection[Point]) -> None:
        if (row := self.get(point)) is not None and not (row.has_result or row.pending_count or point in protected):
            del self[point]

    def is_visited(self, point: Point) -> bool:
        return point in self or point in self.visited

    def encode(self) -> guided_pb2.ObservationTable:
        rows, two_bytes = list(self.values()), 2 * self.space.dimension
        table = guided_pb2.ObservationTable(
            trial_count=self.trial_count,
            points=b"".join([row.packed_point for row in rows]),
            headers=[6 * row.count + 3 * row.is_merged + len(row.packed_point) // two_bytes for row in rows],
            means=[mean for row in rows if row.count for mean in row.means],
            times=bytes([row.time for row in rows]),
            visited=self.visited.encode(),
        )
        for index, row in enumerate(rows):
            if row.pending_count or row.failure_count or row.recent_count:
                table.sparse_counts.extend((index, row.pending_count, row.failure_count, row.recent_count))
            for side, (size, mean) in enumerate(row.outliers) if row.outliers != NO_OUTLIERS else ():
                if size:
                    table.outlier_counts.extend((index, side, size))
                    table.outlier_means.append(mean)
        if any(row.is_estimate for row in rows):
            table.estimate_flags = np.packbits([row.is_estimate for row in rows]).tobytes()
        if any(row.known_count for row in rows):
            table.known_counts.extend(row.known_count for row in rows)
            codes = [_encode_variance(variance) for row in rows for variance in row.known_variances]
            table.known_variances = np.array(codes, "<u2").tobytes()
        table.sampled_rows.extend(index for index, row in enumerate(rows) if row.sample_variances)
        if table.sampled_rows:
            codes = [_encode_variance(variance) for row in rows for variance in row.sample_variances]
            table.sample_variances = np.array(codes, "<u2").tobytes()
        return table

    def load(self, table: guided_pb2.ObservationTable) -> None:
        self.trial_count = checks.validate_int("trial_count", table.trial_count, 0, limits.BUDGET)
        size, width = len(table.headers), self.output_count
        checks.check_limit("the number of observations", size, MAX_ROW_COUNT)
        counts = [header // 6 for header in table.headers]
        largest = max([0, *counts, *table.sparse_counts, *table.outlier_counts])
        checks.check_limit("a count of an observation", largest, 2 * limits.BUDGET)
        lengths = [quantization.WIDTHS[header % 3] * self.space.dimension for header in table.headers]
        checks.require(len(table.points) == sum(lengths), "the observations' points do not match their headers")
        checks.require(
            len(table.means) == width * sum(map(bool, counts)), "the observations' means do not match their counts"
        )
        checks.require(len(table.times) == size, f"there are {len(table.times)} times for {size} observations")
        means, points = iter(table.means), io.BytesIO(table.points)
        for header, count, length, time in zip(table.headers, counts, lengths, table.times, strict=True):
            packed = points.read(length)
            point = quantization.unpack_point(self.space, packed)
            values = [validate_output("a mean", next(means)) if count else 0.0 for _ in range(width)]
            self[point] = Observation(point, packed, values, count, is_merged=header % 6 >= 3, time=time)
        checks.require(len(self) == size, "two observations have the same point")
        for row, numbers in self.read_rows(table.sparse_counts, 4):
            row.pending_count, row.failure_count, row.recent_count = numbers
        checks.require(len(table.outlier_counts) == 3 * len(table.outlier_means), "an outlier count has no mean")
        for (row, (side, count)), mean in zip(
            self.read_rows(table.outlier_counts, 3), table.outlier_means, strict=True
        ):
            row.add_outliers(side, count, validate_output("an outlier", mean))
        self._load_known_variances(table)
        self._load_sample_variances(table)
        checks.require(len(table.estimate_flags) in (0, (size + 7) // 8), "estimate_flags does not match the rows")
        for row, flag in zip(self.values(), np.unpackbits(np.frombuffer(table.estimate_flags, np.uint8)), strict=False):
            row.is_estimate = bool(flag and row.count)
        self.validate_rows(self.values())
        self.visited.load(table.visited)

    def _load_known_variances(self, table: guided_pb2.ObservationTable) -> None:
        checks.require(len(table.known_counts) in (0, len(self)), "known_counts does not match the observations")
        expected_length = 2 * self.output_count * sum(map(bool, table.known_counts))
        checks.require(len(table.known_variances) == expected_length, "known_variances does not match known_counts")
        codes = iter(np.frombuffer(table.known_variances, "<u2").tolist())
        for row, count in zip(self.values(), table.known_counts, strict=False):
            if count:
                row.known_count = checks.validate_int("a count of known variances", count, 1, row.count)
                row.known_variances = [_decode_variance(next(codes)) for _ in range(self.output_count)]
                checks.require(self.output_count > 1 or row.known_variances[0] >= 0, "a known variance is missing")

    def _load_sample_variances(self, table: guided_pb2.ObservationTable) -> None:
        is_complete = len(table.sample_variances) == 2 * self.output_count * len(table.sampled_rows)
        checks.require(is_complete, "sample_variances does not match sampled_rows")
        codes = np.frombuffer(table.sample_variances, "<u2").reshape(-1, self.output_count).tolist()
        for (row, _), row_codes in zip(self.read_rows(table.sampled_rows, 1), codes, strict=True):
            checks.require(row.count > 1 and _UNKNOWN_VARIANCE not in row_codes, "a sample variance has no sample")
            row.sample_variances = list(map(_decode_variance, row_codes))

    def read_rows(self, numbers: Sequence[int], width: int) -> Iterator[tuple[Observation, Sequence[int]]]:
        """Read a saved list of records of `width` numbers, each of which begins with an observation's index."""
        rows = list(self.values())
        is_complete = len(numbers) % width == 0 and len(numbers) <= 2 * width * len(rows)
        checks.require(is_complete, f"{len(numbers)} numbers are not records of {width} for {len(rows)} observations")
        for start in range(0, len(numbers), width):
            checks.require(numbers[start] < len(rows), f"there is no observation with index {numbers[start]}")
            yield rows[numbers[start]], numbers[start + 1 : start + width]


def validate_output(name: str, value: float) -> float:
    return checks.validate_float(name, value, -MAX_OUTPUT, MAX_OUTPUT)


def _encode_variance(variance: float) -> int:
    if math.isnan(variance):
        return _UNKNOWN_VARIANCE
    return max(round(_VARIANCE_OFFSET + _VARIANCE_STEPS * math.log2(variance)), 1) if variance > 0 else 0


def _decode_variance(code: int) -> float:
    if code == _UNKNOWN_VARIANCE:
        return math.nan
    return min(math.exp2(min((code - _VARIANCE_OFFSET) / _VARIANCE_STEPS, 1000)), MAX_OUTPUT**2) if code else 0.0
