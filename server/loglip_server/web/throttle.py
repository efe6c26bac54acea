"""Caches rendered pages, and limits the CPU time that refreshing them takes from a study's workers.

Each cached page has an account of CPU seconds. Rendering is charged to it, and all the open pages share one rate of
income. While an account is overdrawn, a poll gets the cached page.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Page = TypeVar("Page")

# Fractions of one core, for all the open pages together.
BUSY_CPU_FRACTION, IDLE_CPU_FRACTION = 0.08, 0.5
# The workers are busy above either rate. Below both, a trial lasts much longer than rendering can delay a call.
BUSY_OTHER_CPU_FRACTION, BUSY_TRIALS_PER_SECOND = 0.15, 10.0
LOAD_WINDOW_SECONDS = 1.0
MAX_BALANCE_SECONDS = 0.3  # What all the open pages may save up, so that the first changes after a pause show at once.
MIN_REFRESH_SECONDS = 0.3  # Browsers that show the same page share one rendering for this long.
OPEN_SECONDS = 3.0  # A page counts as open for this long after its last poll.
MAX_CACHED_PAGES = 100


@dataclass
class _Entry(Generic[Page]):
    polled_at: float
    content: Page | None = None
    rendered_at: float = 0.0
    balance: float = 0.0
    lock: threading.Lock = field(default_factory=threading.Lock)


class RenderThrottle(Generic[Page]):
    """Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, _Entry[Page]] = OrderedDict()  # Least recently polled first.
        self._cpu_fraction = IDLE_CPU_FRACTION
        self._window_start = time.monotonic(), time.process_time()
        self._window_render_seconds, self._window_trial_count = 0.0, 0

    def count_trials(self, trial_count: int) -> None:
        """Record trials that a study has gained. Its workers may be calling another process."""
        self._window_trial_count += trial_count

    def get_page(self, key: Hashable, render: Callable[[], Page], must_refresh: bool) -> Page:
        """Return `render()`, or its previous value if the page may not be refreshed yet.

        `must_refresh` is for a user's own request, such as opening the page. It is not charged to the account.
        """
        entry = self._credit_entry(key)
        is_due = entry.balance >= 0 and time.monotonic() - entry.rendered_at >= MIN_REFRESH_SECONDS
        if entry.content is not None and not must_refresh and (not is_due or entry.lock.locked()):
            return entry.content
        with entry.lock:
            if entry.content is None or must_refresh or is_due:
                start_time, start_thread_time, start_process_time = (
                    time.monotonic(),
                    time.thread_time(),
                    time.process_time(),
                )
                try:
                    entry.content, entry.rendered_at = render(), start_time
                except BaseException:
                    entry.content = None  # The next poll must not report the study as reachable.
                    raise
                finally:
                    cpu_seconds = time.thread_time() - start_thread_time
                    # If this process gets only part of a core, the same CPU time is a larger share of the workers'.
                    slowdown = (time.monotonic() - start_time) / max(time.process_time() - start_process_time, 1e-9)
                    entry.balance -= 0 if must_refresh else cpu_seconds * max(slowdown, 1)
                    self._window_render_seconds += cpu_seconds
            return entry.content

    def _credit_entry(self, key: Hashable) -> _Entry[Page]:
        with self._lock:
            now = time.monotonic()
            self._measure_load(now)
            entry = self._entries.setdefault(key, _Entry(now))
            self._entries.move_to_end(key)
            if len(self._entries) > MAX_CACHED_PAGES:
                self._entries.popitem(last=False)
            income, entry.polled_at = (now - entry.polled_at) * self._cpu_fraction, now
            open_count = sum(now - each.polled_at < OPEN_SECONDS for each in self._entries.values())
            entry.balance = min(entry.balance + income / open_count, MAX_BALANCE_SECONDS / open_count)
            return entry

    def _measure_load(self, now: float) -> None:
        start_time, start_cpu_time = self._window_start
        if (seconds := now - start_time) < LOAD_WINDOW_SECONDS:
            return
        other_cpu_seconds = time.process_time() - start_cpu_time - self._window_render_seconds
        is_busy = (
            other_cpu_seconds > BUSY_OTHER_CPU_FRACTION * seconds
            or self._window_trial_count > BUSY_TRIALS_PER_SECOND * seconds
        )
        self._cpu_fraction = BUSY_CPU_FRACTION if is_busy else IDLE_CPU_FRACTION
        self._window_start = now, time.process_time()
        self._window_render_seconds, self._window_trial_count = 0.0, 0
