"""The trials that a fit has planned and those that are pending."""

from collections import deque

from loglip_core import checks, limits
from loglip_core.algorithms.base import EXTERNAL_TAG, Proposal
from loglip_core.algorithms.guided.observations import ObservationStore
from loglip_core.space import Point
from loglip_core.v1 import guided_pb2

# Proposal kinds, which are the tags below those of cell elimination.
# GLOBAL is a selection for the knowledge gradient's global term, and ACQUISITION any other.
INITIAL_DESIGN, REPLICATE, ACQUISITION, GLOBAL, RANDOM = 1, 2, 3, 4, 5

_FIRST_EXPIRY = 1024  # The trial count at which stale state first expires. It expires again at each doubling.


class ProposalQueue:
    def __init__(self, store: ObservationStore) -> None:
        self._store = store
        self.pending_count = 0
        self.queue: deque[tuple[Point, int, int]] = deque()  # A point, its number of trials and their kind.
        self.perturbation_count = 0
        self.noise_test_index = 0

    def begin_proposal(self) -> None:
        trial_count = self._store.trial_count
        if trial_count >= _FIRST_EXPIRY and trial_count.bit_count() == 1:
            self.cancel()
            self._store.expire()
        self.pending_count += 1

    def end_proposal(self, point: Point, kind: int) -> None:
        """Stop waiting for one trial, whose result has come or never will."""
        self.pending_count -= self.pending_count > 0 and kind != EXTERNAL_TAG
        if INITIAL_DESIGN <= kind <= RANDOM and (row := self._store.get(point)) is not None:
            row.pending_count -= row.pending_count > 0

    def expect_result(self, point: Point, kind: int) -> Proposal:
        """Return a proposal that bypasses the queue."""
        self._store.expect_if_room(point)
        return point, kind

    def enqueue(self, point: Point, count: int, kind: int) -> None:
        if count <= 0:
            return
        self._store.expect(point, count, self._get_mean_delay())
        for index, (queued_point, queued_count, queued_kind) in enumerate(self.queue):
            if queued_point == point:
                self.queue[index] = point, queued_count + count, queued_kind
                return
        self.queue.append((point, count, kind))

    def _get_mean_delay(self) -> int:
        """Return the number of trials until a queued one is proposed, on average. Only a drift estimate needs it."""
        return 0

    def dequeue(self) -> tuple[Point, int]:
        """Points take turns, so that drift affects all alike."""
        point, count, kind = self.queue.popleft()
        if count > 1:
            self.queue.append((point, count - 1, kind))
        return point, kind

    def cancel(self, point: Point | None = None) -> int:
        """Remove the queued trials of `point`, or all of them. Return their number."""
        entries = [entry for entry in self.queue if point is None or entry[0] == point]
        for entry in entries:
            row = self._store[entry[0]]
            row.pending_count = max(row.pending_count - entry[1], 0)
            self.queue.remove(entry)
        self.perturbation_count *= point is not None
        return sum(count for _, count, _ in entries)

    def get_points(self) -> set[Point]:
        return {point for point, _, _ in self.queue}

    def encode(self) -> guided_pb2.SchedulerState:
        points = list(self._store)
        return guided_pb2.SchedulerState(
            pending_count=self.pending_count,
            queue=[number for point, count, kind in self.queue for number in (points.index(point), count, kind)],
            perturbation_count=self.perturbation_count,
            noise_test_index=self.noise_test_index,
        )

    def load(self, state: guided_pb2.SchedulerState) -> None:
        trial_count = self._store.trial_count
        self.pending_count = checks.validate_int("pending_count", state.pending_count, 0, trial_count)
        for row, (count, kind) in self._store.read_rows(state.queue, 3):
            count = checks.validate_int("the trials of a queued point", count, 1, limits.BUDGET)
            self.queue.append((row.point, count, checks.validate_int("a proposal kind", kind, REPLICATE, RANDOM)))
        self.perturbation_count = checks.validate_int("perturbation_count", state.perturbation_count, 0, limits.BUDGET)
        self.noise_test_index = checks.validate_int("noise_test_index", state.noise_test_index, 0, trial_count)
