"""The base class of every transport: it retries a call with exponential backoff until the retry timeout.

Operations and the retry loop are written once, as coroutines. An asyncio transport awaits its I/O. A blocking transport
never suspends, so `run_blocking` completes its coroutines without an event loop.
"""

import logging
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any, TypeVar

from loglip_core.errors import LoglipError, Unavailable

T = TypeVar("T")

logger = logging.getLogger("loglip")

_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.02, 1.0
_WARNING_DELAY_SECONDS = 1.0  # A shorter outage is not logged.

_jitter = random.SystemRandom()  # Does not consume the user's global random stream.
_logged_outages: dict[tuple[str, ...], "_Backoff"] = {}  # By endpoints, so that concurrent calls log one warning.


class Transport(ABC):
    """Sends requests to the service at one of `endpoints`."""

    def __init__(self, endpoints: tuple[str, ...], retry_timeout: float) -> None:
        self._endpoints, self._retry_timeout = endpoints, retry_timeout
        self._closed = threading.Event()

    async def call(self, method: str, request: Any) -> Any:
        """Return the response of `method`, or raise a `LoglipError`. The request may be sent more than once."""
        backoff = None
        while not self._closed.is_set():
            try:
                response = await self._send(method, request)
            except LoglipError as error:
                if self._closed.is_set():
                    break
                if not isinstance(error, Unavailable):
                    raise
                backoff = backoff or _Backoff(self._endpoints, self._retry_timeout)
                await self._sleep(backoff.get_next_delay(str(error)))
            else:
                if _logged_outages and (outage := _logged_outages.pop(self._endpoints, None)):
                    logger.warning("loglip: reconnected after %.0f s", time.monotonic() - outage.start_time)
                return response
        raise LoglipError("the client is closed")

    async def close(self) -> None:
        self._closed.set()
        await self._disconnect()

    @abstractmethod
    async def _send(self, method: str, request: Any) -> Any:
        """Make one attempt. If a retry may succeed, select the next endpoint and raise `Unavailable`."""

    @abstractmethod
    async def _disconnect(self) -> None: ...

    async def _sleep(self, seconds: float) -> None:
        self._closed.wait(seconds)


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Return the result of a coroutine that uses only a blocking transport."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("the coroutine of a blocking transport suspended")


class _Backoff:
    """The retry state of one call, which tries each of `endpoints` before it sleeps."""

    def __init__(self, endpoints: tuple[str, ...], retry_timeout: float) -> None:
        self.start_time = time.monotonic()
        self._endpoints, self._retry_timeout = endpoints, retry_timeout
        self._failure_count, self._delay = 0, _INITIAL_BACKOFF_SECONDS

    def get_next_delay(self, cause: str) -> float:
        """Count a failure, and return the seconds before the next attempt. Raise `Unavailable` at the timeout."""
        self._failure_count += 1
        if self._failure_count % len(self._endpoints):
            return 0.0
        label, elapsed = " or ".join(self._endpoints), time.monotonic() - self.start_time
        if elapsed >= self._retry_timeout:
            _logged_outages.pop(self._endpoints, None)
            raise Unavailable(f"no response from {label} in {self._retry_timeout:g} s: {cause}") from None
        should_warn = elapsed >= _WARNING_DELAY_SECONDS and self._endpoints not in _logged_outages
        if should_warn and _logged_outages.setdefault(self._endpoints, self) is self:
            logger.warning("loglip: waiting up to %g s for %s: %s", self._retry_timeout, label, cause)
        delay, self._delay = self._delay, min(2 * self._delay, _MAX_BACKOFF_SECONDS)
        return min(delay * _jitter.uniform(0.5, 1), self._retry_timeout - elapsed)
