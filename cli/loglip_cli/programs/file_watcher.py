"""Reports reads and writes of the entries of watched directories, through Linux's inotify(7).

The kernel queues an event before the system call that caused it returns, so after a process has exited,
`dispatch_events` delivers all of its events. Events carry no process id.
"""

import contextlib
import ctypes
import os
import select
import stat
import struct
import threading
from collections.abc import Callable, Collection, Iterator
from typing import TypeAlias

# Bits of an event mask, from <sys/inotify.h>.
ACCESS, MODIFY, ATTRIB, CLOSE_WRITE, CLOSE_NOWRITE = 0x1, 0x2, 0x4, 0x8, 0x10
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
OVERFLOW, _IGNORED, IS_DIRECTORY = 0x4000, 0x8000, 0x40000000
_EXCL_UNLINK = 0x4000000  # Excludes unlinked files, such as anonymous temporary files, which no other run can open.
WRITE_EVENTS = MODIFY | CLOSE_WRITE | MOVED_FROM | MOVED_TO | CREATE | DELETE

_EVENT_HEADER = struct.Struct("iIII")  # Watch descriptor, mask, cookie, name length.
_DISPATCH_INTERVAL_SECONDS = 0.05  # The kernel drops events beyond 16,384 in the queue, by default.

# Held to start a process, and during ignored reads. A child shares every descriptor until its exec, so a file that it
# was forked with would close late, and that event would look like a run's read.
FORK_LOCK = threading.RLock()

EventHandler: TypeAlias = Callable[[str, int], None]  # Receives the entry's name and the event mask.
Signature: TypeAlias = tuple[int, ...]


def get_signature(status: os.stat_result) -> Signature:
    """Return a value that changes with a file's content, even if its mtime is set back."""
    return stat.S_IFMT(status.st_mode), status.st_size, status.st_mtime_ns, status.st_ctime_ns


class FileWatcher:
    """Thread-safe. Handlers are called with `lock` held."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._libc = ctypes.CDLL(None)
        self._descriptor: int = self._open_inotify()
        self._watches: dict[int, tuple[str, EventHandler]] = {}
        self._is_closed = threading.Event()
        self._poller = select.poll()
        if self._descriptor >= 0:
            self._poller.register(self._descriptor, select.POLLIN)
            threading.Thread(target=self._dispatch_periodically, name="loglip-watcher", daemon=True).start()

    def _open_inotify(self) -> int:
        is_supported = hasattr(self._libc, "inotify_init1")
        return int(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) if is_supported else -1

    def watch_directory(self, path: str, mask: int, handler: EventHandler) -> bool:
        """Return False if inotify is unavailable or at its limit; the caller must then scan the directory."""
        with self.lock:
            if self._descriptor < 0:
                return False
            watch_descriptor = self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask | _EXCL_UNLINK)
            if watch_descriptor >= 0:
                self._watches[watch_descriptor] = path, handler
            return bool(watch_descriptor >= 0)

    def dispatch_events(self, ignored_reads: Collection[str] = ()) -> None:
        """Deliver all queued events, except reads of the paths in `ignored_reads`."""
        with self.lock:
            while self._descriptor >= 0 and self._poller.poll(0):
                data, offset = os.read(self._descriptor, 2**16), 0
                while offset < len(data):
                    watch_descriptor, mask, _, length = _EVENT_HEADER.unpack_from(data, offset)
                    offset += _EVENT_HEADER.size + length
                    name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
                    if mask & OVERFLOW:
                        for _, handler in [*self._watches.values()]:
                            handler("", OVERFLOW)
                    elif mask & _IGNORED:
                        self._watches.pop(watch_descriptor, None)
                    elif name and watch_descriptor in self._watches:
                        directory, handler = self._watches[watch_descriptor]
                        if not (mask & CLOSE_NOWRITE and f"{directory}/{name}" in ignored_reads):
                            handler(name, mask)

    @contextlib.contextmanager
    def ignore_reads(self) -> Iterator[set[str]]:
        """Yield a set. The caller adds the paths that it reads itself, and those reads are not reported."""
        paths: set[str] = set()
        with self.lock, FORK_LOCK:
            self.dispatch_events()
            try:
                yield paths
            finally:
                self.dispatch_events(paths)

    def close(self) -> None:
        self._is_closed.set()
        with self.lock:
            if self._descriptor >= 0:
                os.close(self._descriptor)
            self._descriptor = -1

    def _dispatch_periodically(self) -> None:
        while not self._is_closed.wait(_DISPATCH_INTERVAL_SECONDS):
            self.dispatch_events()
