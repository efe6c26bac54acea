"""Runs one process in its own session, with a timeout and an output limit, and streams its stdout and stderr."""

import contextlib
import errno
import math
import os
import resource
import selectors
import signal
import subprocess
import termios
import threading
import time
import tty
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from loglip_cli.programs.file_watcher import FORK_LOCK
from loglip_cli.programs.output_stream import OutputStream
from loglip_cli.programs.reaper import GRACE_SECONDS, ProcessReaper
from loglip_cli.programs.scoring import RunFailure
from loglip_cli.programs.steps import StepReader
from loglip_cli.programs.suspension import SuspensionClock
from loglip_core.errors import LimitExceeded

_DESCRIPTORS_PER_RUN = 8  # The peak, reached while the process starts.
_RESERVED_DESCRIPTORS = 64  # For the store, the gRPC channel and the interpreter.
_RESOURCE_ERRNOS = {errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM}
_FILE_POLL_SECONDS = 0.1  # Between reads of an output file that may have new steps.
_TERMINAL_SIZE = 24, 500  # Rows and columns. A wide terminal keeps a program from wrapping its lines.


@dataclass
class ProcessTiming:
    seconds: float = 0.0  # From start to exit, including any suspension.
    suspended_seconds: float = 0.0  # The part for which `tune` or the process was suspended.
    is_timed_out: bool = False


def raise_descriptor_limit(worker_count: int) -> None:
    """The default RLIMIT_NOFILE, 256 on macOS and 1,024 on Linux, is too low for many workers."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    required = _RESERVED_DESCRIPTORS + _DESCRIPTORS_PER_RUN * worker_count
    if soft_limit != resource.RLIM_INFINITY and soft_limit < required:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (required, hard_limit))
        except (OSError, ValueError):
            raise LimitExceeded(f"{worker_count:,} workers need {required:,} open files; see `ulimit -Hn`") from None


def is_resource_error(error: Exception) -> bool:
    """Return True if the machine lacks memory, processes or descriptors, which must not fail the trial."""
    return isinstance(error, OSError) and error.errno in _RESOURCE_ERRNOS


class ProcessLauncher:
    """Thread-safe. `timeout` is in seconds and `max_output` in bytes, for each process."""

    def __init__(self, timeout: float | None, max_output: int) -> None:
        self._timeout, self._max_output = timeout, max_output
        self._reaper, self._clock = ProcessReaper(), SuspensionClock()
        self._stop_reader, self._stop_writer = os.pipe()
        self._stop_lock = threading.Lock()  # Acquired by the first `interrupt`, and never released.

    @property
    def is_interrupted(self) -> bool:
        return self._stop_lock.locked()

    def interrupt(self) -> None:
        """Make every current and future `run_process` fail. Safe in a signal handler."""
        if self._stop_lock.acquire(blocking=False):
            os.close(self._stop_writer)

    def close(self) -> None:
        self.interrupt()
        os.close(self._stop_reader)
        self._reaper.close()
        self._clock.close()

    def run_process(
        self,
        arguments: Sequence[str],
        directory: Path,
        environment: Mapping[bytes, bytes],
        stdin: IO[bytes] | None,
        streams: tuple[OutputStream, OutputStream],
        timing: ProcessTiming,
        steps: StepReader | None = None,
        use_terminal: bool = False,
    ) -> None:
        """Feed stdout and stderr to `streams` and fill in `timing`. Raise `RunFailure` unless the status is 0.

        With `use_terminal`, stdout is a pseudo-terminal, which C and Python flush at each line, unlike a pipe.
        """
        stdout = _open_terminal() if use_terminal else contextlib.nullcontext((None, subprocess.PIPE))
        with FORK_LOCK, stdout as (reader, writer):
            start_time, suspended_before = time.monotonic(), self._clock.get_suspended_seconds()
            process = _start_process(arguments, directory, environment, stdin, writer)
        process.stdout = process.stdout or reader  # Popen closes it.

        def wait_for_exit(exit_writer: int) -> None:  # Popen.wait with a timeout polls, which would delay every run.
            try:
                stopped_seconds = _reap_process(process)
                timing.seconds = time.monotonic() - start_time
                timing.suspended_seconds = max(stopped_seconds, self._clock.get_suspended_seconds() - suspended_before)
            finally:
                os.close(exit_writer)

        waiter = None
        with process:
            try:
                with self._reaper.track_session(process.pid):
                    exit_reader, exit_writer = os.pipe()
                    waiter = threading.Thread(target=wait_for_exit, args=[exit_writer], daemon=True)
                    waiter.start()
                    self._read_output(process, streams, exit_reader, timing, steps)
            finally:
                if waiter and waiter.ident:
                    waiter.join()
                    os.close(exit_reader)
                for stream in streams:
                    stream.close()
        if process.returncode < 0:
            raise RunFailure(f"killed by signal {-process.returncode} ({signal.strsignal(-process.returncode)})")
        if process.returncode:
            raise RunFailure(f"exited with status {process.returncode}")

    def _read_output(
        self,
        process: subprocess.Popen[bytes],
        streams: tuple[OutputStream, OutputStream],
        exit_reader: int,
        timing: ProcessTiming,
        steps: StepReader | None,
    ) -> None:
        """Read until the process exits, and for `GRACE_SECONDS` more if a descendant keeps the pipes open."""
        assert process.stdout
        assert process.stderr

        def get_time() -> float:  # A slow store or server must not cause a timeout, or truncate the output.
            return self._clock.get_active_time() - (steps.reporting_seconds if steps else 0.0)

        poll_seconds = _FILE_POLL_SECONDS if steps else GRACE_SECONDS
        deadline, byte_count = get_time() + (self._timeout or math.inf), 0
        with selectors.PollSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ, streams[0])
            selector.register(process.stderr, selectors.EVENT_READ, streams[1])
            selector.register(exit_reader, selectors.EVENT_READ)
            selector.register(self._stop_reader, selectors.EVENT_READ)
            while len(selector.get_map()) > 1:
                for key, _ in selector.select(min(deadline - get_time(), poll_seconds)):
                    if key.fd == self._stop_reader:
                        raise RunFailure("interrupted")
                    if data := _read_chunk(key.fd):
                        key.data.feed(data)
                        byte_count += len(data)
                    else:
                        selector.unregister(key.fd)
                        if key.fd == exit_reader:
                            deadline = get_time() + GRACE_SECONDS
                if steps:
                    steps.poll_files()
                if byte_count > self._max_output:
                    raise RunFailure(f"printed more than the limit of {self._max_output:,} bytes")
                if get_time() > deadline:
                    if exit_reader in selector.get_map():
                        timing.is_timed_out = True
                        raise RunFailure(f"timed out after {self._timeout:g} s")
                    return


@contextlib.contextmanager
def _open_terminal() -> Iterator[tuple[IO[bytes], int]]:
    """Yield the two ends of a pseudo-terminal that alters no byte. On success, the first remains open."""
    reader, writer = os.openpty()
    file = os.fdopen(reader, "rb", buffering=0)
    try:
        tty.setraw(writer)
        termios.tcsetwinsize(writer, _TERMINAL_SIZE)
        yield file, writer
    except BaseException:
        file.close()
        raise
    finally:
        os.close(writer)


def _read_chunk(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 2**16)
    except OSError as error:
        if error.errno == errno.EIO:  # Linux reports the end of a pseudo-terminal's output in this way.
            return b""
        raise


def _reap_process(process: subprocess.Popen[bytes]) -> float:
    """Wait for `process` to exit, set its `returncode`, and return the seconds for which a signal had stopped it."""
    stopped_seconds, stop_time = 0.0, None
    while process.returncode is None:
        try:
            _, status = os.waitpid(process.pid, os.WUNTRACED | os.WCONTINUED)
        except ChildProcessError:  # SIGCHLD is ignored, so the status is lost. Popen.wait also assumes 0.
            status = 0
        if stop_time is not None:
            stopped_seconds += time.monotonic() - stop_time
        stop_time = time.monotonic() if os.WIFSTOPPED(status) else None
        if os.WIFEXITED(status) or os.WIFSIGNALED(status):
            process.returncode = os.waitstatus_to_exitcode(status)
    return stopped_seconds


def _start_process(
    arguments: Sequence[str], directory: Path, environment: Mapping[bytes, bytes], stdin: IO[bytes] | None, stdout: int
) -> subprocess.Popen[bytes]:
    deadline = time.monotonic() + GRACE_SECONDS
    while True:
        try:
            return subprocess.Popen(
                arguments,
                cwd=directory,
                env=environment,
                stdin=stdin or subprocess.DEVNULL,
                stdout=stdout,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            if is_resource_error(error):
                raise
            # ETXTBSY: another worker's child inherited the descriptor that copied this program, and has yet to exec.
            if getattr(error, "errno", None) != errno.ETXTBSY or time.monotonic() > deadline:
                hint = _get_start_hint(error, directory / arguments[0])
                raise RunFailure(f"the program could not be started: {error}{hint}") from None
        time.sleep(0.001)


def _get_start_hint(error: Exception, program_path: Path) -> str:
    if isinstance(error, FileNotFoundError) and program_path.is_file():
        return "; the file exists, so its #! line names a missing interpreter, or has a Windows line ending"
    if isinstance(error, OSError) and error.errno == errno.ENOEXEC:
        return "; a script needs a #! line, or its interpreter named first"
    return ""
