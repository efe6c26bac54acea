"""A Prometheus collector of gauges for each study, for a bounded number of studies."""

import threading
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from loglip import blas
from loglip_core.errors import BadCheckpoint, Infeasible, StorageError, Unavailable
from loglip_core.serialization.delta import StoredEngine
from loglip_core.trial import Estimate, Interval
from loglip_server.store import Store, StudyVersion
from loglip_server.study_cache import StudyCache

_TRIAL_STATES = "completed", "failed", "pruned", "discarded", "pending", "abandoned", "added"

# The description of each gauge, and its labels after "study".
_GAUGES = {
    "trials": ("Trials, by state.", ["state"]),
    "budget": ("The trial budget.", []),
    "recommendation": ("The recommendation's estimated outputs, with 95% bounds.", ["output", "statistic"]),
    "feasibility": ("The probability that the recommendation, or the closest one, meets the constraints.", []),
    "front_size": ("Configurations on the Pareto front.", []),
}


class _Sample(NamedTuple):
    gauge: str
    labels: tuple[str, ...]
    value: float


class StudyGauges(Collector):
    """Exports up to `max_study_count` studies: the most recently called first, then the first by name.

    It reads the store, not the cache, so a scrape waits for no study's calls and keeps no engine in memory.
    """

    def __init__(self, store: Store, cache: StudyCache, max_study_count: int) -> None:
        self._store, self._cache, self._max_study_count = store, cache, max_study_count
        self._exported: dict[str, tuple[StudyVersion, list[_Sample]]] = {}  # As of the last scrape.
        self._lock = threading.Lock()

    def describe(self) -> list[GaugeMetricFamily]:
        """Without this method, registration would call `collect`."""
        return list(_create_families().values())

    def collect(self) -> list[GaugeMetricFamily]:
        families = _create_families()
        with self._lock:
            try:
                self._refresh_studies()
            except (StorageError, Unavailable):  # `loglip_store_up` reports this.
                return []
            for name, (_, samples) in self._exported.items():
                for gauge, labels, value in samples:
                    families[gauge].add_metric([name, *labels], value)
        return list(families.values())

    def _refresh_studies(self) -> None:
        names = [*self._cache.list_names(), *self._exported, *self._store.list_names("", self._max_study_count)]
        exported = {}
        for name in dict.fromkeys(names):
            if (previous := self._exported.get(name)) and self._store.is_current(previous[0]):
                exported[name] = previous
            elif stored := self._store.load_study(name):
                try:
                    exported[name] = stored.version, list(_compute_samples(StoredEngine.from_frames(stored.parts)))
                except BadCheckpoint:
                    continue
            if len(exported) == self._max_study_count:
                break
        self._exported = exported


def _create_families() -> dict[str, GaugeMetricFamily]:
    return {
        name: GaugeMetricFamily(f"loglip_study_{name}", description, labels=["study", *labels])
        for name, (description, labels) in _GAUGES.items()
    }


def _compute_samples(engine: StoredEngine) -> Iterator[_Sample]:
    status, outcomes = engine.get_status(), engine.spec.outcomes
    yield from (_Sample("trials", (state,), getattr(status, state)) for state in _TRIAL_STATES)
    if status.budget is not None:
        yield _Sample("budget", (), status.budget)
    with blas.limit_threads(engine.spec):
        if outcomes.objective_count > 1:
            yield _Sample("front_size", (), len(engine.get_pareto_front()))
            return
        try:
            estimate: Estimate | None = engine.get_recommendation()
        except Infeasible as error:
            yield _Sample("feasibility", (), error.closest.feasibility or 0.0)
            return
    if estimate is None:
        return
    if estimate.feasibility is not None:
        yield _Sample("feasibility", (), estimate.feasibility)
    intervals = {**estimate.metrics, outcomes.names[0]: Interval(estimate.mean, estimate.low, estimate.high)}
    for output, interval in intervals.items():
        yield from (_Sample("recommendation", (output, name), value) for name, value in interval._asdict().items())
