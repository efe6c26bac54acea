"""Reads intermediate values from a running program's output, and reports them as the steps of its trial.

The values of one step may be spread over several lines, in any order. A step is complete once it has every value that
the previous step had, or once one of its values occurs again.
"""

import contextlib
import functools
import os
import time
from collections.abc import Mapping
from pathlib import Path

from loglip.evaluation.objective import StepReporter
from loglip_cli.programs.file_watcher import Signature, get_signature
from loglip_cli.programs.output_stream import OutputStream
from loglip_cli.programs.scoring import RunFailure, Scorer
from loglip_core import inputs
from loglip_core.errors import InvalidInput
from loglip_core.expression import Key

_TAIL_BYTES = 256  # A file was appended to, and not rewritten, if these bytes before the read offset are unchanged.
_READ_BYTES = 2**20  # From one file in one poll.
_STEP_DECIMALS = 6  # A formula such as `epoch * 10` gives an integer only up to rounding error.


class RunPruned(Exception):
    """The study has stopped the trial."""


class StepReader:
    """The steps of one run. Feeding an attached stream, and `poll_files`, raise `RunPruned` or `RunFailure`."""

    def __init__(self, scorer: Scorer, params: Mapping[str, object], max_step: int, report_step: StepReporter) -> None:
        self.reporting_seconds = 0.0  # The time spent in `report_step`, during which no output is read.
        self.step_count = 0
        self._scorer, self._params, self._max_step, self._report_step = scorer, params, max_step, report_step
        self._values: dict[Key, object] = {}  # Of the incomplete step.
        self._expected_keys = scorer.step_keys | scorer.modeled_keys
        self._last_step, self._has_failed, self._start_time = -1, False, time.monotonic()
        self._files: list[_FileFollower] = []

    def attach_stream(self, stream: OutputStream, has_values: bool) -> None:
        """A stream without values is searched only for `fail_on`."""
        stream.on_line = functools.partial(self._read_line, has_values)

    def attach_file(self, path: Path, previous_signature: Signature | None) -> None:
        """Follow the file at `path`, once its signature differs from that before the run."""
        self._files.append(_FileFollower(path, previous_signature, self))

    def poll_files(self) -> None:
        for follower in self._files:
            follower.read_new_data()

    def _read_line(self, has_values: bool, line: str) -> None:
        # The values of a run that will fail must not be learned as those of a pruned trial.
        self._has_failed |= any(regex.search(line) for regex in self._scorer.fail_on)
        if self._has_failed or not has_values or not (values := self._scorer.read_line(line)):
            return
        if values.keys() & self._values.keys() and self._values.keys() >= self._scorer.step_keys:
            self._complete_step()
        self._values |= values
        if self._values.keys() >= self._expected_keys:
            self._complete_step()

    def _complete_step(self) -> None:
        values, self._values, self._expected_keys = self._values, {}, {*self._values}
        self.step_count += 1
        number, outputs = self._scorer.compute_step(values, self._params, time.monotonic() - self._start_time)
        try:
            step = (
                self.step_count
                if number is None
                else inputs.validate_step(round(number, _STEP_DECIMALS), self._max_step)
            )
        except InvalidInput as error:
            raise RunFailure(f"--step: {error}") from None
        # With no --step, a summary that repeats the last value counts as one step too many.
        if self._last_step < step <= self._max_step:
            self._last_step, start_time = step, time.monotonic()
            if self._report_step(step, outputs):
                raise RunPruned
            self.reporting_seconds += time.monotonic() - start_time


class _FileFollower:
    """Passes the lines that are appended to a file to a `StepReader`, and starts again if the file is rewritten."""

    def __init__(self, path: Path, previous_signature: Signature | None, reader: StepReader) -> None:
        self._path, self._previous_signature, self._reader = path, previous_signature, reader
        self._restart()

    def _restart(self) -> None:
        self._offset, self._tail, self._stream = 0, b"", OutputStream(self._path.name, [], [])
        self._reader.attach_stream(self._stream, has_values=True)

    def read_new_data(self) -> None:
        data = b""
        # The program may not have created the file yet. O_NONBLOCK keeps a FIFO from blocking.
        with contextlib.suppress(OSError), os.fdopen(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if get_signature(os.fstat(file.fileno())) != self._previous_signature:
                if os.pread(file.fileno(), len(self._tail), self._offset - len(self._tail)) != self._tail:
                    self._restart()
                data = os.pread(file.fileno(), _READ_BYTES, self._offset)
        self._offset, self._tail = self._offset + len(data), (self._tail + data)[-_TAIL_BYTES:]
        if data:
            self._stream.feed(data)
