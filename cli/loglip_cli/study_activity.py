"""Determines whether another command or worker is running a study, so that `tune` does not delete it."""

import contextlib
import fcntl
import time
from collections.abc import Iterator

from loglip.evaluation.loop import LEASE
from loglip.formatting import print_to_stderr
from loglip.study import Study
from loglip_cli.verification.baseline import get_cache_path
from loglip_core.serialization.migrations import decode_checkpoint

# A running `tune` renews its leases every LEASE / 3 seconds, and each renewal changes the checkpoint.
OBSERVATION_SECONDS = LEASE / 3 + 2
_POLL_SECONDS = 0.25
# Allows for clock skew. A longer lease belongs to a job from `loglip ask` or the SDK, which need not renew it.
_MAX_TUNE_LEASE_SECONDS = 10 * LEASE


def read_uid(study: Study) -> str:
    return f"{decode_checkpoint([study.checkpoint()]).uid:016x}"


@contextlib.contextmanager
def mark_running(study: Study) -> Iterator[None]:
    """Hold a shared file lock. It also covers a suspended command, whose leases expire, and ends with a killed one."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Without the lock, leases still show that the study is running.
            path = get_cache_path(read_uid(study), ".lock")
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(path.open("a+")), fcntl.LOCK_SH)
        yield


class ActivityProbe:
    def __init__(self, uses_local_clock: bool) -> None:
        """A server's clock may be skewed, so a lease is taken as expired only if `uses_local_clock`."""
        self._uses_local_clock = uses_local_clock
        self._idle_checkpoint = b""  # A checkpoint whose leases were seen not to be renewed.

    def is_running(self, study: Study) -> bool:
        """Return True if the study is locked or has a live lease. May wait `OBSERVATION_SECONDS` for a renewal."""
        data = study.checkpoint()
        checkpoint = decode_checkpoint([data])
        if _is_locked(f"{checkpoint.uid:016x}"):
            return True
        pending = checkpoint.pending
        deadlines = [deadline for deadline, is_due in zip(pending.deadlines, pending.due, strict=True) if not is_due]
        if not deadlines or data == self._idle_checkpoint or not study.status().pending:
            return False
        remaining_seconds = max(deadlines) - time.time()
        if remaining_seconds > _MAX_TUNE_LEASE_SECONDS:
            return True
        wait_seconds = min(remaining_seconds, OBSERVATION_SECONDS) if self._uses_local_clock else OBSERVATION_SECONDS
        if wait_seconds > 1:
            print_to_stderr(f"The study has leased trials. Waiting up to {wait_seconds:.0f} s to see if it is running.")
        end_time = time.monotonic() + wait_seconds
        while time.monotonic() < end_time:
            time.sleep(_POLL_SECONDS)
            if study.checkpoint() != data:
                return True
        self._idle_checkpoint = data
        return False


def _is_locked(uid: str) -> bool:
    try:
        with get_cache_path(uid, ".lock").open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
