"""The `Runner` of `loglip tune`: runs trials on worker threads, and releases each result only once it is verified."""

import os
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from loglip import formatting
from loglip.evaluation.objective import StepReporter, Task
from loglip.study import Study
from loglip_cli.programs.file_watcher import FileWatcher
from loglip_cli.programs.process import raise_descriptor_limit
from loglip_cli.programs.program import CompiledProgram, Program
from loglip_cli.programs.run_directories import RunDirectoryPool
from loglip_cli.programs.runner import ProgramRunner, RunLimits, RunOutcome
from loglip_cli.verification.access_monitor import AccessMonitor, RunAccesses
from loglip_cli.verification.baseline import compute_context
from loglip_cli.verification.comparison import Reference
from loglip_cli.verification.interference import InterferenceDetector, Suspicions
from loglip_cli.verification.repeats import RecordedTrial, Repeat
from loglip_cli.verification.run_gate import RunGate
from loglip_cli.verification.scope import ProgramScope
from loglip_cli.verification.verifier import ProgramVerifier
from loglip_core.errors import LoglipError
from loglip_core.space import Params
from loglip_core.spec import Spec
from loglip_core.trial import Result, Trial

_SHARED_FILE_ADVICE = "Use a file in the run's directory, or put {trial} in its name. If it is safe, add --shared PATH."
_NO_STEPS_WARNING = (
    "Warning: a run printed no step, so it could not be pruned. A step needs the objective and the value of --step, "
    "each matched within one line."
)
_MAX_OVERWRITE_NOTICES = 3
_MAX_IDLE_SECONDS = 2.0  # The time for which a suspected file is watched while no run is active.


class RunSetup(NamedTuple):
    """Everything that determines how `tune` runs a program."""

    program: Program
    compiled: CompiledProgram
    limits: RunLimits
    worker_count: int
    environment: dict[str, str]
    study_directory: Path  # Holds the run directories and the kept files.
    hidden_paths: Collection[Path]  # loglip's own files, which are neither mirrored nor watched.
    shared_paths: Collection[Path]  # The values of --shared.


class _ObservedRun(NamedTuple):
    outcome: RunOutcome
    accesses: RunAccesses
    suspicions: Suspicions
    has_withheld_steps: bool


class RunSupervisor:
    def __init__(self, setup: RunSetup, spec: Spec, no_verify: bool, notify: Callable[[str], None]) -> None:
        """`notify` receives progress messages."""
        raise_descriptor_limit(setup.worker_count)
        self._setup, program = setup, setup.compiled
        self._hidden_paths = {os.path.realpath(path) for path in setup.hidden_paths}
        self._watcher = FileWatcher()
        self._directories = RunDirectoryPool(
            program.source_directory,
            setup.study_directory,
            self._watcher,
            program.excluded_paths,
            program.program_paths,
            setup.hidden_paths,
        )
        self._runner = ProgramRunner(program, setup.limits, self._directories, setup.environment)
        self._monitor = AccessMonitor(self._watcher, self._hidden_paths)
        self._detector = InterferenceDetector(self._monitor, [os.path.realpath(path) for path in setup.shared_paths])
        context = compute_context(setup.program, os.path.realpath(program.source_directory), setup.environment)
        self.verifier = ProgramVerifier(spec, context, program.scorer.timed_names, no_verify, notify)
        self._threads, self._gate = ThreadPoolExecutor(setup.worker_count, "loglip-worker"), RunGate()
        self._is_serial = self._has_false_collision = self._is_closed = self._has_checked_steps = False
        self._overwritten_paths: set[str] = set()
        self._unrelated_paths: set[str] = set()  # Written while no run was active, and so by another process.
        self._watch_scope()
        self._add_static_dependencies()

    def verify_study(self, study: Study, previous_values: Params) -> None:
        """Raise `ProgramChanged` unless the program gives the rewards that `study` has recorded."""
        self.verifier.verify_study(
            study, lambda batch: [*self._threads.map(self._repeat_trial, batch)], previous_values
        )
        self._add_static_dependencies()

    def submit(self, task: Task, report_step: StepReporter) -> Future[Result | None]:
        return self._threads.submit(self._run_verified_trial, task.trial, report_step)

    def interrupt(self) -> None:
        self._runner.interrupt()

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self.interrupt()
        self._threads.shutdown(cancel_futures=True)
        self.verifier.save_baseline()
        self._runner.close()
        self._watcher.close()
        self._directories.close()

    def _watch_scope(self) -> None:
        program, compiled = self._setup.program, self._setup.compiled
        texts = [compiled.executable or "", *program.command, *program.env.values(), *program.inputs.values()]
        with self._watcher.ignore_reads() as read_paths:
            self._scope = ProgramScope(
                compiled.source_directory, [*texts, program.stdin or ""], self._setup.environment, self._hidden_paths
            )
            read_paths |= self._scope.referenced_paths
        self._monitor.watch_scope(self._scope)

    def _add_static_dependencies(self) -> None:
        scope = self._scope
        scanned_paths = [
            path
            for path in self._monitor.list_scanned_files()
            if path in scope.referenced_paths or path.startswith(f"{scope.source_directory}/")
        ]
        self.verifier.add_static_dependencies([*scope.static_dependencies, *scanned_paths])

    def _reload_program(self) -> None:
        self._directories.update_plan()
        self._watch_scope()
        self._add_static_dependencies()

    def _run_verified_trial(self, trial: Trial, report_step: StepReporter) -> Result | None:
        try:
            change_count, outcome = self.verifier.change_count, self._run_and_verify(trial, report_step)
            # A run during an edit may have failed on a half-written file, or be all that is known of the old program.
            has_failed = outcome.result.reward is None
            last_change = self.verifier.change_count if has_failed else self.verifier.unverified_change_count
            if change_count < last_change and not outcome.is_pruned:
                outcome = self._run_and_verify(trial, report_step)
        except CancelledError:
            return Result(trial.id, None, "interrupted")
        if outcome.values is not None:
            recorded_trial = RecordedTrial(trial.params, trial.seed, trial.number, outcome.values)
            self.verifier.record_result(recorded_trial, outcome.timing.seconds)
            if outcome.step_count == 0 and not self._has_checked_steps:
                formatting.print_to_stderr(_NO_STEPS_WARNING)
            self._has_checked_steps = True
        return None if outcome.is_pruned else outcome.result

    def _run_and_verify(self, trial: Trial, report_step: StepReporter) -> RunOutcome:
        run = self._run_isolated_trial(trial, report_step)
        self.verifier.verify_run(
            run.outcome,
            run.accesses,
            lambda batch: [*map(self._repeat_trial, batch)],
            self._reload_program,
            check_all_files=run.has_withheld_steps,
        )
        return run.outcome

    def _repeat_trial(self, reference: Reference) -> Repeat:
        trial = Trial(f"repeat-{reference.number}", reference.number, reference.params, reference.seed)
        outcome = self._run_isolated_trial(trial, None).outcome
        return outcome.values, outcome.timing.seconds

    def _run_isolated_trial(self, trial: Trial, report_step: StepReporter | None) -> _ObservedRun:
        """Run `trial`, and again alone if another run may have affected it. A repeat has no `report_step`."""
        with self._gate.run_exclusively() if self._is_serial else self._gate.run_concurrently():
            run = self._run_observed_trial(trial, report_step)
        if self._list_collisions(run.suspicions) and not run.outcome.is_pruned:
            with self._gate.run_exclusively():
                if collisions := self._list_collisions(run.suspicions):  # Another worker may have cleared them.
                    run = self._run_observed_trial(trial, report_step)
                    self._serialize_on_collision(collisions & run.accesses.reads_after_write, run)
        if run.suspicions.accumulations and not run.outcome.is_pruned:
            self._check_accumulations(run)
        return self._check_stale_reads(run) if run.suspicions.stale_reads else run

    def _run_observed_trial(self, trial: Trial, report_step: StepReporter | None = None) -> _ObservedRun:
        is_first_step, is_suspected = True, False

        def report_verified_step(step: int, values: Mapping[str, float]) -> bool:
            """A step cannot be retracted. So a suspected run reports no more, and is verified once it is complete."""
            nonlocal is_first_step, is_suspected
            is_suspected = (
                is_suspected or self.verifier.has_unverified_change(is_first_step) or self._is_affected(accesses)
            )
            is_first_step = False
            return bool(report_step and not is_suspected and report_step(step, values))

        with self._monitor.record_run(trial) as accesses:
            outcome = self._runner.run_trial(trial, report_step is not None, report_step and report_verified_step)
        self.verifier.learn_dependencies(outcome, accesses, self._scope)
        self._report_overwrites(accesses)
        suspicions = self._detector.inspect_run(accesses, outcome.values, self._scope)
        return _ObservedRun(outcome, accesses, suspicions, is_suspected)

    def _is_affected(self, accesses: RunAccesses) -> bool:
        """Return True if an active run may have read what another run wrote."""
        with self._monitor.pause_events():
            stale_paths = self._detector.output_paths & (accesses.reads_before_write - accesses.write_counts.keys())
            return bool(stale_paths or self._list_collisions(self._detector.find_collisions(accesses, self._scope)))

    def _list_collisions(self, suspicions: Suspicions) -> set[str]:
        """After one false alarm, as for uniquely named temporary files, only a file that runs reuse is suspected."""
        collisions = suspicions.collisions - self._unrelated_paths
        if self._has_false_collision and not self._is_serial:
            return collisions & suspicions.repeated_paths
        return collisions

    def _serialize_on_collision(self, confirmed_paths: set[str], run: _ObservedRun) -> None:
        """`confirmed_paths` were written and read again during `run`, which ran alone."""
        if confirmed_paths and not self._is_serial:
            with self._monitor.record_run(run.accesses.trial) as idle_accesses:
                time.sleep(min(run.outcome.timing.seconds, _MAX_IDLE_SECONDS))
            self._unrelated_paths |= idle_accesses.write_counts.keys()
        if not (confirmed_paths := confirmed_paths - self._unrelated_paths):
            self._has_false_collision = True
        elif not self._is_serial:
            self._is_serial = True
            formatting.print_to_stderr(
                f"Concurrent runs write and read {_format_path(min(confirmed_paths))}, so the affected runs are "
                f"repeated, and later runs execute one at a time. {_SHARED_FILE_ADVICE}"
            )

    def _check_accumulations(self, run: _ObservedRun) -> None:
        with self._gate.run_exclusively():
            repeat = self._run_observed_trial(run.accesses.trial)
        paths = run.suspicions.accumulations & repeat.suspicions.accumulations
        if paths and repeat.outcome.values != run.outcome.values:
            raise LoglipError(
                f"each run appends to {_format_path(min(paths))} and reads it, so a reward may depend on earlier runs. "
                + _SHARED_FILE_ADVICE
            )
        self._detector.cleared_paths |= run.suspicions.accumulations

    def _check_stale_reads(self, run: _ObservedRun) -> _ObservedRun:
        """A file is a run's output, and not a cache, if repeating the trial that wrote it writes it again."""
        for path, writer in run.suspicions.stale_reads.items():
            if path in self._detector.cleared_paths:
                continue
            if path not in self._detector.output_paths:
                with self._gate.run_exclusively():
                    written_paths = self._run_observed_trial(writer).accesses.write_counts.keys()
                self._detector.output_paths |= written_paths
                self._detector.cleared_paths |= {
                    other for other, trial in run.suspicions.stale_reads.items() if trial == writer
                } - written_paths
            if path in self._detector.output_paths:
                reason = f"no reward: the run read {_format_path(path)}, which trial {writer.number} wrote"
                result = Result(run.outcome.result.trial_id, None, reason)
                return run._replace(outcome=run.outcome._replace(result=result, values=None))
        return run

    def _report_overwrites(self, accesses: RunAccesses) -> None:
        """Name the user's files that a run may have modified through a symlink."""
        scope = self._scope
        for path in accesses.write_counts.keys() - self._overwritten_paths:
            is_linked = path in scope.referenced_paths or path.startswith(scope.linked_prefixes)
            is_expected = path in self._monitor.created_paths or path in scope.absolute_paths
            if is_linked and not is_expected and len(self._overwritten_paths) < _MAX_OVERWRITE_NOTICES:
                self._overwritten_paths.add(path)
                if not self._directories.has_copy(Path(path)):
                    formatting.print_to_stderr(
                        f"{_format_path(path)} was modified during a run. Runs use the original, not a private copy."
                    )


def _format_path(path: str) -> str:
    return formatting.escape_control_characters(path.removeprefix(f"{os.getcwd()}/"))
