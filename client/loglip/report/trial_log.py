"""Converts the records of a trial log to arrays and bounded summaries, in one pass."""

import math
from array import array
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from loglip.report.failures import FailureSummary
from loglip_core.running_statistics import RunningStatistics
from loglip_core.space import Array, Mask, Params
from loglip_core.spec import Spec
from loglip_core.trial import Record

_MAX_CURVES = 60  # Of pruned trials, and of completed ones.
_STATE_CODES = {"completed": 0, "failed": 1, "pruned": 2, "discarded": 3}


class RecordSample:
    """Keeps up to `_MAX_CURVES` of the records that it is given, evenly spaced."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.count, self._stride = 0, 1

    def add(self, record: Record) -> None:
        if self.count % self._stride == 0:
            self.records.append(record)
            if len(self.records) > _MAX_CURVES:
                self.records, self._stride = self.records[::2], 2 * self._stride
        self.count += 1


class TrialLog:
    """A log of n records at m distinct points. A discarded record has no values, and is neither failed nor pruned.

    Args:
        previous_values: For each parameter that an update added, its value in earlier records.
        tracked: Configurations whose metrics are averaged, into the same index of `metrics`.
    """

    points: Array  # (m, d) in unit coordinates
    point_indices: NDArray[np.int64]  # (n,) into `points`
    outputs: Array  # (n, modeled outputs) NaN unless the trial completed and reported that output
    is_added: Mask  # (n,) True for a result given to `add`

    def __init__(
        self,
        spec: Spec,
        records: Iterable[Record],
        previous_values: Mapping[str, object],
        tracked: Iterable[Params | None],
    ) -> None:
        space, names = spec.space, spec.outcomes.names
        self.failures = FailureSummary()
        self.pruned_curves, self.completed_curves = RecordSample(), RecordSample()
        self.metrics: list[dict[str, RunningStatistics]] = []
        metrics_by_point: dict[bytes, dict[str, RunningStatistics]] = {}
        for params in tracked:  # Of equal configurations, the first takes the metrics.
            self.metrics.append({})
            if params:
                metrics_by_point.setdefault(space.pack_point(space.encode_values(params)), self.metrics[-1])
        index_by_point: dict[bytes, int] = {}
        point_indices, outputs, states, is_added = array("q"), array("d"), array("b"), array("b")
        for record in records:
            point, state = space.pack_point(space.encode_values({**previous_values, **record.params})), record.state
            point_indices.append(index_by_point.setdefault(point, len(index_by_point)))
            states.append(_STATE_CODES[state])
            is_added.append(record.number is None)
            if record.reward is None:
                outputs.extend([math.nan] * len(names))
            else:
                outputs.extend([record.reward, *(record.metrics.get(name, math.nan) for name in names[1:])])
                for name, value in record.metrics.items() if point in metrics_by_point else ():
                    metrics_by_point[point].setdefault(name, RunningStatistics()).add(value)
            if state == "failed":
                self.failures.add(record)
            elif record.steps and state != "discarded":
                (self.pruned_curves if state == "pruned" else self.completed_curves).add(record)
        self.points = np.frombuffer(b"".join(index_by_point), "<f4").reshape(-1, space.dimension).astype(float)
        self.point_indices, self.is_added = np.array(point_indices), np.array(is_added, bool)
        self.outputs = np.array(outputs).reshape(-1, len(names))
        self.is_failed: Mask = np.array(states) == _STATE_CODES["failed"]
        self.is_pruned: Mask = np.array(states) == _STATE_CODES["pruned"]

    def __len__(self) -> int:
        return len(self.point_indices)
