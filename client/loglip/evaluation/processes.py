"""Runs a Python function in worker processes, and enforces `run_timeout`.

Workers are spawned, never forked, and receive the function by value. So a lambda or a notebook's function works, and a
script needs no `__main__` guard. A worker runs one trial at a time, so a crash or a timeout fails only that trial.

The parent sends a `Task`. The worker sends `_STARTED` once it has loaded the function, then any number of `Step`s, to
each of which the parent replies whether to stop, and last the `Result`, or None if it stopped. The timeout covers only
the time after `_STARTED` during which the worker could run.
"""

import contextlib
import faulthandler
import functools
import math
import os
import pickle
import queue
import signal
import threading
import time
from collections.abc import Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from multiprocessing.connection import Connection

import psutil
from loky.backend import get_context

from loglip.evaluation.objective import StepReporter, Task, call_objective, format_exception
from loglip_core.trial import Result, Step

_POLL_INTERVAL = 0.05  # Seconds between checks for a timeout, a dead worker and a closed runner.
_MAX_COUNTED_INTERVAL = 0.1  # Seconds. If one poll takes longer, this process was suspended for the rest, as by Ctrl-Z.
_STARTED, _INTERRUPTED = "started", "interrupted"


class ProcessRunner:
    def __init__(self, pickled_fn: bytes, workers: int, timeout: float | None) -> None:
        self._pickled_fn, self._timeout = pickled_fn, timeout or math.inf
        self._supervisors = ThreadPoolExecutor(workers, "loglip-worker")
        self._idle_workers: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._closed = threading.Event()

    def submit(self, task: Task, report_step: StepReporter) -> Future[Result | None]:
        return self._supervisors.submit(self._run_task, task, report_step)

    def interrupt(self) -> None:
        pass

    def close(self) -> None:
        self._closed.set()
        self._supervisors.shutdown(cancel_futures=True)
        while not self._idle_workers.empty():
            self._idle_workers.get().stop()

    def _run_task(self, task: Task, report_step: StepReporter) -> Result | None:
        try:
            worker, is_reused = self._idle_workers.get_nowait(), True
        except queue.Empty:
            worker, is_reused = _Worker(self._pickled_fn), False
        trial, reply = task.trial, None
        try:
            worker.connection.send(task)
            reply = worker.receive(math.inf, self._closed)
            worker.elapsed_seconds = 0.0
            while reply == _STARTED or isinstance(reply, Step):
                if isinstance(reply, Step):
                    worker.connection.send(report_step(*reply))
                reply = worker.receive(self._timeout, self._closed)
        except TimeoutError:
            worker.kill()
            return Result(trial.id, None, f"timed out after {self._timeout:g} s")
        except (EOFError, ConnectionError):
            exit_code = worker.wait_for_exit()
            if is_reused and reply is None:  # It died while idle, before this trial started.
                return self._run_task(task, report_step)
            return Result(trial.id, None, f"its worker process {_describe_exit(exit_code)}")
        except BaseException:
            worker.kill()
            raise
        self._idle_workers.put(worker)
        if reply == _INTERRUPTED:
            raise KeyboardInterrupt
        return reply if isinstance(reply, Result) else None


class _Worker:
    """The parent's handle to one worker process.

    loky's executor is not used, because it restarts a worker whose memory has grown, and does not report when.
    """

    def __init__(self, pickled_fn: bytes) -> None:
        self.elapsed_seconds = 0.0  # The time that `receive` has counted toward the timeout of the current run.
        context = get_context("loky")
        self.connection, child_connection = context.Pipe()
        with child_connection:
            self.process = context.Process(target=_serve_trials, args=(child_connection, pickled_fn, os.getpid()))
            self.process.start()

    def receive(self, timeout: float, closed: threading.Event) -> object:
        """Return a reply, or raise `TimeoutError`, `EOFError` (the worker died) or `CancelledError` (`closed`)."""
        while True:
            start_time = time.monotonic()
            has_reply = self.connection.poll(min(_POLL_INTERVAL, max(timeout - self.elapsed_seconds, 0)))
            if timeout < math.inf and (has_reply or not self._is_suspended()):
                self.elapsed_seconds += min(time.monotonic() - start_time, _MAX_COUNTED_INTERVAL)
            reply = self.connection.recv() if has_reply else None
            if has_reply and not isinstance(reply, Step):
                return reply
            if closed.is_set():
                raise CancelledError
            if not self.process.is_alive() and not self.connection.poll():  # A child of its own may hold the pipe open.
                raise EOFError
            if self.elapsed_seconds >= timeout and not self.connection.poll():
                raise TimeoutError
            if has_reply:
                return reply

    def stop(self) -> None:
        """Let an idle worker exit normally, so that it flushes its output and runs its exit handlers."""
        with contextlib.suppress(ConnectionError):
            self.connection.send(None)
        self.wait_for_exit()

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.process.pid)
            _kill_descendants(process)
            process.kill()
        self.wait_for_exit()

    def wait_for_exit(self) -> int | None:
        """Return the exit code, which is negative for a signal."""
        self.process.join()
        self.connection.close()
        exit_code: int | None = self.process.exitcode
        return exit_code

    def _is_suspended(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED
        return False


def _describe_exit(exit_code: int | None) -> str:
    if exit_code is not None and exit_code < 0:
        return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with status {exit_code}"


def _kill_descendants(process: psutil.Process) -> None:
    """Kill what `process` started, such as a simulator that the function is waiting for."""
    for descendant in process.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            descendant.kill()


def _serve_trials(connection: Connection, pickled_fn: bytes, parent_pid: int) -> None:
    """The main function of a worker. It returns on receiving None."""
    # The parent handles Ctrl-C. Unlike SIG_IGN, a handler is not inherited by programs that the function starts.
    signal.signal(signal.SIGINT, lambda *_: None)
    faulthandler.enable(2)
    watcher = threading.Thread(target=_exit_with_parent, args=(psutil.Process(parent_pid),), daemon=True)
    watcher.start()
    load_function = functools.cache(functools.partial(pickle.loads, pickled_fn))

    def report_step(step: int, values: Mapping[str, float]) -> bool:
        connection.send(Step(step, values))
        return bool(connection.recv())

    try:
        while task := connection.recv():
            try:
                fn = load_function()
                connection.send(_STARTED)
                reply: object = call_objective(fn, task, report_step)
            except SystemExit as error:
                reply = Result(task.trial.id, None, f"the function called exit({error.code!r})")
            except KeyboardInterrupt:
                reply = _INTERRUPTED
            except Exception as error:  # From an import that the function needs.
                reply = Result(task.trial.id, None, format_exception(error))
            connection.send(reply)
    except (EOFError, ConnectionError):  # The parent has died.
        watcher.join()


def _exit_with_parent(parent: psutil.Process) -> None:
    parent.wait()
    _kill_descendants(psutil.Process())
    os._exit(1)
