"""Reads a study as the dashboard shows it, from a copy of its checkpoint, so that no model holds the study's lock."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

import numpy as np

from loglip.backend import InProcessBackend
from loglip.remote.client import Client, RemoteBackend
from loglip.remote.transport import Transport
from loglip.study import Study
from loglip_core.engine import StudyEngine
from loglip_core.errors import Infeasible
from loglip_core.serialization.checkpoint import restore_engine
from loglip_core.trial import Estimate, Record
from loglip_server.dispatch import Dispatch

T = TypeVar("T")

MAX_CACHED_VIEWS = 64
# The charts' sample of a long log. The first trials cover the space, and the last show the current state.
SAMPLE_HEAD_COUNT, SAMPLE_SPREAD_COUNT, SAMPLE_TAIL_COUNT = 200, 700, 100


class LruCache(Generic[T]):
    """Thread-safe."""

    def __init__(self, max_count: int) -> None:
        self._max_count, self._lock = max_count, threading.Lock()
        self._values: OrderedDict[Hashable, T] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        return self._values.get(key)

    def put(self, key: Hashable, value: T) -> T:
        with self._lock:
            self._values[key] = value
            self._values.move_to_end(key)
            if len(self._values) > self._max_count:
                self._values.popitem(last=False)
        return value


class StudyView:
    """One version of a study. `study` is the live one, for actions and the log; `copy` is frozen, for the model."""

    def __init__(self, name: str, study: Study, checkpoint: bytes) -> None:
        engine = restore_engine(StudyEngine, checkpoint)
        self.name, self.study, self.checkpoint = name, study, checkpoint
        self.copy = Study.from_backend(InProcessBackend(engine))
        self.spec, self.status = engine.spec, engine.get_status()
        self.log_key = name, engine.uid, engine.revision, engine.log_revision  # Under one key, the log only grows.
        self._backend = cast(RemoteBackend, study.backend)
        self._memoized: LruCache[Any] = LruCache(16)

    def memoize(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Call `compute` once for this version of the study."""
        value = self._memoized.get(key)
        return cast(T, self._memoized.put(key, compute() if value is None else value))

    @cached_property
    def front(self) -> list[Estimate]:
        """The Pareto front, which for one objective is the recommendation. It is empty if nothing is feasible."""
        return self.copy.get_pareto_front()

    @cached_property
    def closest(self) -> Estimate | None:
        """The configuration that is nearest to feasible, in a study with one objective and an empty `front`."""
        try:
            if len(self.spec.objectives) == 1:
                self.copy.best()
        except Infeasible as error:
            return error.closest
        return None

    @cached_property
    def log_length(self) -> int:
        return self._backend.count_records()

    def read_log(self, indices: Sequence[int]) -> list[Record]:
        return self._backend.read_log(indices) if len(indices) else []

    @cached_property
    def log_sample(self) -> tuple[list[Record], list[int]]:
        """A bounded sample of the records and their indices. A short log is returned whole."""
        length = self.log_length if self.spec.log else 0
        tail_start = max(length - SAMPLE_TAIL_COUNT, 0)
        head_end = min(SAMPLE_HEAD_COUNT, tail_start)
        # A stride could fall in step with periodic trials, such as replicates. The seed keeps the sample stable.
        edges = np.linspace(head_end, tail_start, min(SAMPLE_SPREAD_COUNT, tail_start - head_end) + 1).astype(int)
        spread = np.random.default_rng(0).integers(edges[:-1], edges[1:]).tolist()
        indices = [*range(head_end), *spread, *range(tail_start, length)]
        return self.read_log(indices), indices


class StudyReader:
    """Opens views, and reuses one while its checkpoint is unchanged. `count_trials` gets each study's new trials."""

    def __init__(self, dispatch: Dispatch, count_trials: Callable[[int], None]) -> None:
        self.client = Client(_DispatchTransport(dispatch))
        self._count_trials = count_trials
        self._views: LruCache[StudyView] = LruCache(MAX_CACHED_VIEWS)

    def open_view(self, name: str) -> StudyView:
        study = self.client.study(name)
        checkpoint, previous = study.checkpoint(), self._views.get(name)
        if previous and previous.checkpoint == checkpoint:
            return self._views.put(name, previous)
        view = StudyView(name, study, checkpoint)
        if previous:
            self._count_trials(max(view.status.spent - previous.status.spent, 0))
        return self._views.put(name, view)


class _DispatchTransport(Transport):
    """Makes one attempt at each call. The browser does the retrying."""

    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__(("the studies",), retry_timeout=0)
        self._dispatch = dispatch

    async def call(self, method: str, request: Any) -> Any:
        return await self._send(method, request)

    async def _send(self, method: str, request: Any) -> Any:
        return self._dispatch(method, request, lambda: True)

    async def _disconnect(self) -> None:
        pass
