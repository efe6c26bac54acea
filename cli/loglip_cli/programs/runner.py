"""Runs a program once for a trial: writes its inputs, starts it, computes its reward and keeps its files."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from loglip import formatting
from loglip.evaluation.objective import StepReporter
from loglip_cli.defaults import KEEP
from loglip_cli.programs.file_watcher import Signature, get_signature
from loglip_cli.programs.output_stream import OutputStream
from loglip_cli.programs.process import ProcessLauncher, ProcessTiming, is_resource_error
from loglip_cli.programs.program import STREAM_NAMES, CompiledProgram, Invocation
from loglip_cli.programs.run_directories import RunDirectoryPool
from loglip_cli.programs.scoring import RunFailure
from loglip_cli.programs.steps import RunPruned, StepReader
from loglip_core import checks
from loglip_core.errors import LoglipError
from loglip_core.trial import Measurement, Outputs, Result, Trial

_MAX_KEPT_FAILURES = 100  # Directories of failed runs that one command keeps.
_MAX_KEPT_CHARACTERS = 2**20  # From the end of each of stdout and stderr.
_QUOTED_LINE_COUNT = 6  # From the end of each stream, in a failure's reason.
_MAX_SUSPENDED_FRACTION = 0.02  # A run that was suspended for more of its duration has no valid duration.
_MAX_TIMING_ATTEMPTS = 5


@dataclass(frozen=True)
class RunLimits:
    """The values of --timeout (seconds), --max-output (bytes) and --keep."""

    timeout: float | None = None
    max_output: int = 2**30
    keep: str = KEEP[0]

    def __post_init__(self) -> None:
        checks.require(self.keep in KEEP, f"keep must be one of {', '.join(KEEP)}, got {self.keep!r}")


class RunOutcome(NamedTuple):
    result: Result  # Its reward is None if the run failed or was pruned.
    values: dict[str, float] | None  # The modeled outputs of a successful run.
    timing: ProcessTiming
    read_sources: dict[str, Signature]  # The source files whose private copies the run read.
    is_pruned: bool
    step_count: int | None  # None if steps were not read.


class ProgramRunner:
    """Thread-safe."""

    def __init__(
        self,
        program: CompiledProgram,
        limits: RunLimits,
        directories: RunDirectoryPool,
        environment: Mapping[str, str],
    ) -> None:
        self._program, self._keep, self._directories = program, limits.keep, directories
        # A variable that a trial leaves out must not be inherited instead.
        self._environment = {
            os.fsencode(name): os.fsencode(value) for name, value in environment.items() if name not in program.env
        }
        self._launcher = ProcessLauncher(limits.timeout, limits.max_output)
        self._failure_counter = itertools.count()

    def interrupt(self) -> None:
        self._launcher.interrupt()

    def close(self) -> None:
        self._launcher.close()

    def run_trial(self, trial: Trial, keep_files: bool, report_step: StepReporter | None = None) -> RunOutcome:
        """Run the program, and repeat the run if a suspension invalidated its `seconds()` or its timeout.

        Raises `CancelledError` after `interrupt`, unless the run had already succeeded.
        """
        for attempt in range(_MAX_TIMING_ATTEMPTS):
            if self._launcher.is_interrupted:
                raise CancelledError
            outcome = self._run_once(trial, keep_files, report_step)
            if outcome.is_pruned:
                return outcome
            timing, has_failed = outcome.timing, outcome.result.reward is None
            if has_failed and self._launcher.is_interrupted:
                raise CancelledError
            # A timeout is retried only once, because a program that stops itself times out every time.
            depends_on_time = timing.is_timed_out and not attempt if has_failed else self._program.scorer.timed_names
            if not depends_on_time or timing.suspended_seconds <= _MAX_SUSPENDED_FRACTION * timing.seconds:
                return outcome
        raise LoglipError(
            f"seconds() cannot be measured: {_MAX_TIMING_ATTEMPTS} consecutive runs of trial {trial.number} were "
            "suspended, or the machine is overloaded"
        )

    def _run_once(self, trial: Trial, keep_files: bool, report_step: StepReporter | None) -> RunOutcome:
        program, timing = self._program, ProcessTiming()
        invocation = program.select_invocation(trial.params)
        directory = self._directories.acquire_directory(trial.number)
        values = program.get_values(trial, directory.path)
        output_names = [template.render(values) for template in program.outputs]
        stdout, stderr = (program.scorer.create_stream(name, name in output_names) for name in STREAM_NAMES)
        streams = {"stdout": stdout, "stderr": stderr}
        signatures = {name: _find_signature(directory.path / name) for name in output_names if name not in streams}
        steps = None
        if report_step and program.max_step:
            steps = StepReader(program.scorer, trial.params, program.max_step, report_step)
            for name, stream in streams.items():
                steps.attach_stream(stream, has_values=name in output_names)
            for name, signature in signatures.items():
                steps.attach_file(directory.path / name, signature)
        reward, metrics, sem, reason, keep_directory, is_pruned = None, None, None, "", None, False
        try:
            # A repeat reports no steps, but also gets a terminal, since the program may print differently to one.
            use_terminal = program.max_step is not None and "stdout" in output_names
            with _open_stdin(invocation.stdin.render(values) if invocation.stdin else None) as stdin:
                arguments, environment = self._prepare_run(invocation, values, directory.path)
                self._launcher.run_process(
                    arguments, directory.path, environment, stdin, (stdout, stderr), timing, steps, use_terminal
                )
            _check_failure_patterns(stdout, stderr)
            outputs = [streams.get(n) or self._read_output(directory.path, n, signatures[n]) for n in output_names]
            _check_failure_patterns(*outputs)
            reward, metrics, sem = program.scorer.compute_reward(outputs, trial.params, timing.seconds)
        except RunPruned:
            is_pruned = True
        except RunFailure as failure:
            reason = f"{failure}{_quote_last_lines(stdout)}{_quote_last_lines(stderr)}"
        if keep_files and self._should_keep_files(has_failed=bool(reason)):
            keep_directory = self._directories.create_keep_directory(trial.number)
            for name, stream in streams.items():
                _write_private_file(keep_directory / f"{name}.log", stream.text[-_MAX_KEPT_CHARACTERS:])
            if program.stdin:
                _write_private_file(keep_directory / "stdin.log", program.stdin.render(values))
            reason = reason and f"{reason}\nIts files are in {os.path.relpath(keep_directory)}"
        read_sources = self._directories.release_directory(directory, keep_directory)
        result = Result(trial.id, reward, reason, metrics, sem)
        modeled_values = None if reward is None else _get_modeled_values(program.scorer.output_names, reward, metrics)
        return RunOutcome(result, modeled_values, timing, read_sources, is_pruned, steps.step_count if steps else None)

    def _should_keep_files(self, has_failed: bool) -> bool:
        if has_failed and self._launcher.is_interrupted:
            return False
        if self._keep == "failed":
            return has_failed and next(self._failure_counter) < _MAX_KEPT_FAILURES
        return self._keep == "all"

    def _prepare_run(
        self, invocation: Invocation, values: Mapping[str, object], directory: Path
    ) -> tuple[list[str], dict[bytes, bytes]]:
        """Write the input files, and return the arguments and the environment."""
        for path, template in invocation.inputs.items():
            (directory / path).write_bytes(_encode_text(text := template.render(values)))
            if text.startswith("#!"):
                (directory / path).chmod(0o755)
        arguments = [template.render(values) for template in invocation.command]
        arguments[0] = self._program.executable or arguments[0]
        variables = {"PWD": str(directory)} | {name: each.render(values) for name, each in invocation.env.items()}
        return arguments, self._environment | {os.fsencode(name): os.fsencode(text) for name, text in variables.items()}

    def _read_output(self, directory: Path, name: str, previous_signature: Signature | None) -> OutputStream:
        # An output whose name has a placeholder cannot be left out of the mirror, so it may predate the run.
        if previous_signature and _find_signature(directory / name) == previous_signature:
            raise RunFailure(f"no reward: the run did not write {name}")
        stream = self._program.scorer.create_stream(name)
        try:
            with (directory / name).open("rb") as file:
                while data := file.read(2**16):
                    stream.feed(data)
        except OSError as error:
            if is_resource_error(error):
                raise
            raise RunFailure(f"no reward: {name} cannot be read: {error.strerror}") from None
        stream.close()
        return stream


def _get_modeled_values(names: Sequence[str], reward: float, metrics: Outputs | None) -> dict[str, float]:
    outputs = {**(metrics or {}), names[0]: reward}
    return {name: each.value if isinstance(each := outputs[name], Measurement) else each for name in names}


def _find_signature(path: Path) -> Signature | None:
    try:
        return get_signature(path.stat())
    except OSError:
        return None


def _encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _write_private_file(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_bytes(_encode_text(text))


@contextlib.contextmanager
def _open_stdin(text: str | None) -> Iterator[IO[bytes] | None]:
    """Yield a temporary file with `text`. Writing to a pipe would block if the program did not read all of it."""
    if text is None:
        yield None
        return
    with tempfile.TemporaryFile() as file:
        file.write(_encode_text(text))
        file.seek(0)
        yield file


def _check_failure_patterns(*streams: OutputStream) -> None:
    for stream in streams:
        if stream.failure_line is not None:
            line = formatting.escape_control_characters(stream.failure_line)
            raise RunFailure(f"a failure pattern matched in {stream.name}: {line}")


def _quote_last_lines(stream: OutputStream) -> str:
    lines = [line[:200] for line in stream.text[-4000:].splitlines() if line.strip()][-_QUOTED_LINE_COUNT:]
    return formatting.escape_control_characters("".join(f"\n  {stream.name}: {line}" for line in lines))
