"""Decides when to compare a program with a study's recorded rewards, and stops `tune` if they differ."""

import collections
import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from loglip import formatting
from loglip.study import Study
from loglip_cli.programs.file_watcher import Signature
from loglip_cli.programs.runner import RunOutcome
from loglip_cli.study_activity import read_uid
from loglip_cli.verification import comparison
from loglip_cli.verification.access_monitor import RunAccesses
from loglip_cli.verification.baseline import Baseline, read_signature
from loglip_cli.verification.comparison import Evidence, Mismatch, Reference, RewardComparison
from loglip_cli.verification.repeats import RecordedTrial, Repeat, RepeatCache, TrialRepeater
from loglip_cli.verification.scope import ProgramScope
from loglip_core.errors import Infeasible, InvalidInput, LoglipError
from loglip_core.outcomes import DEFAULT_OBJECTIVE
from loglip_core.space import Params
from loglip_core.spec import Spec
from loglip_core.trial import Estimate

_MAX_LOG_REFERENCES = 1_000  # The most recent records are the candidates.
_MAX_STORED_REFERENCES = 32
_TRIALS_PER_SLOW_CHECK = 10  # With no visible change, a slow program is checked by one run per this many trials.
# Machine load shifts seconds(). These are the relative changes that are ignored, without and with a visible change.
_TIMING_TOLERANCE, _EDITED_TIMING_TOLERANCE = 2.0, 0.3
_FULL_CHECK_SECONDS = 1.0  # While steps are reported, all dependencies are checked at most this often.
_RECOVERY_HINT = """No result of the changed program was recorded. Either:
  undo the change and repeat the command, to resume;
  add --fresh, to replace the study;
  add --name NEW, to start another study and keep this one;
  add --no-verify, to resume and mix old and new rewards."""


class ProgramChanged(LoglipError):
    """The program no longer gives the rewards that the study recorded."""


class ProgramVerifier:
    """Thread-safe. `context` is from `compute_context`, `timed_names` use `seconds()`, `is_disabled` is --no-verify."""

    def __init__(
        self,
        spec: Spec,
        context: dict[str, str],
        timed_names: Collection[str],
        is_disabled: bool,
        notify: Callable[[str], None],
    ) -> None:
        self._spec, self._timed_names, self._notify = spec, timed_names, notify
        self._objective, self._sign = spec.outcomes.names[0], spec.outcomes.signs[0]
        self._baseline = Baseline(context)
        self._uid: str | None = None
        self._references: list[RecordedTrial] = []
        self._full_check_time = 0.0
        self._failure_rate = 0.5
        self._error: ProgramChanged | None = None
        self._lock = threading.RLock()  # Held during a comparison, so that no result is recorded meanwhile.
        self._baseline_lock = threading.Lock()
        self._is_saved = False
        self._static_paths: set[str] = set()
        self._is_enabled = not is_disabled and not spec.algorithm.is_nonstationary  # A window expects change.
        self.change_count = 0  # The number of times that a dependency was seen to change.
        self.unverified_change_count = 0  # Its value after the last change for which there were no references.

    def attach_study(self, study: Study) -> None:
        """Store the baseline under the uid of `study` from now on."""
        self._uid = read_uid(study)
        self.save_baseline()

    def verify_study(self, study: Study, run_batch: TrialRepeater, previous_values: Params) -> None:
        """Check the results that `study` already has. `previous_values` are those of the parameters that they lack."""
        context, status = self._baseline.context, study.status()
        trial_count = status.spent
        stored = Baseline.load(uid := read_uid(study))
        self._baseline = baseline = stored or Baseline()
        self._failure_rate = (status.failed + 1) / (trial_count + 2)
        changes = (
            [*baseline.list_changed_files(baseline.dependencies), *baseline.list_changed_context(context)]
            if stored
            else []
        )
        signatures = {path: read_signature(path) for path in baseline.dependencies}
        if not self._is_enabled:
            baseline.references, baseline.accepted_trial_count = [], trial_count + status.pending
        recorded_trials = self._read_log_references(study) if self._spec.log else baseline.references
        self._references = self._convert_trials(recorded_trials, previous_values)
        evidence = Evidence.CHANGED if changes else Evidence.UNCHANGED if stored else Evidence.UNKNOWN
        is_slow = evidence is Evidence.UNCHANGED and baseline.run_seconds > comparison.SLOW_RUN_SECONDS
        is_due = not status.finished and trial_count - baseline.verified_trial_count >= _TRIALS_PER_SLOW_CHECK
        if self._is_enabled and status.completed and (is_due or not is_slow):
            if self._references:
                self._compare_references(run_batch, evidence, changes, initial_count=1 if is_slow else 3)
            elif not baseline.accepted_trial_count and not status.added and (best := _find_estimate(study)):
                self._notify("Checking that the program still gives the recorded rewards. This spends no budget.")
                cache, params = RepeatCache(run_batch), self._spec.space.fill_params(best.params, previous_values)
                for name in (name for name in self._spec.outcomes.names if name in study.spec.outcomes.names):
                    mismatch = comparison.compare_with_estimate(
                        dataclasses.replace(best, params=params), name, trial_count, cache.create_runner(name)
                    )
                    self._raise_on_mismatch(mismatch, name, changes)
            baseline.verified_trial_count = trial_count
        baseline.context = context
        baseline.dependencies |= signatures
        self._uid = uid
        self.save_baseline()

    def add_static_dependencies(self, paths: Collection[str]) -> None:
        """Add files whose reads cannot be observed. Every run is assumed to read them."""
        self._static_paths = {*paths}
        self._add_dependencies({path: read_signature(path) for path in paths})

    def _add_dependencies(self, signatures: Mapping[str, Signature]) -> None:
        baseline = self._baseline
        with self._baseline_lock:
            for path in signatures.keys() - baseline.dependencies.keys() - set(baseline.output_paths):
                baseline.dependencies[path] = signatures[path]
                self._is_saved = False

    def learn_dependencies(self, outcome: RunOutcome, run: RunAccesses, scope: ProgramScope) -> None:
        """Add the files that a run read."""
        signatures = {}
        for path in map(_get_source_path, run.reads_before_write):
            if path in self._baseline.dependencies:
                continue
            directory = os.path.dirname(path)
            is_unrelated = directory in scope.public_directories and directory != scope.source_directory
            if not is_unrelated or path in scope.referenced_paths:
                signatures[path] = () if path in run.write_counts else read_signature(path)  # () matches no file.
        self._add_dependencies(signatures | outcome.read_sources)

    def has_unverified_change(self, is_first_step: bool) -> bool:
        """Return True if any dependency has changed. Which ones a run has read is known only when it ends."""
        with self._baseline_lock:
            if not self._is_enabled or (not is_first_step and time.monotonic() < self._full_check_time):
                return False
            self._full_check_time = time.monotonic() + _FULL_CHECK_SECONDS
            return bool(self._error or self._baseline.list_changed_files(self._baseline.dependencies))

    def verify_run(
        self,
        outcome: RunOutcome,
        run: RunAccesses,
        run_batch: TrialRepeater,
        reload_program: Callable[[], None],
        check_all_files: bool,
    ) -> None:
        """Before a run's result is recorded, compare the rewards again if a file that it read has changed."""
        # A run that read a file only before it was written saw the old content, or wrote the file itself.
        paths = {*map(_get_source_path, run.reads_before_write - run.write_counts.keys())}
        paths |= run.reads_after_write | run.deleted_paths
        paths |= outcome.read_sources.keys() | self._static_paths
        with self._lock:
            if self._error:
                raise self._error
            baseline = self._baseline
            with self._baseline_lock:
                changes = baseline.list_changed_files(baseline.dependencies if check_all_files else paths)
            if not changes:
                return
            signatures = {path: read_signature(path) for path in changes}
            self.change_count += 1
            reload_program()
            written_paths: list[set[str]] = []  # For each run of the comparison.

            def run_and_observe(references: Sequence[Reference]) -> list[Repeat]:
                outcomes = []
                for reference in references:
                    before = {path: read_signature(path) for path in changes}
                    outcomes += run_batch([reference])
                    written_paths.append({path for path in changes if read_signature(path) != before[path]})
                return outcomes

            if self._is_enabled and self._references:
                self._compare_references(run_and_observe, Evidence.CHANGED, changes, initial_count=3)
            elif self._is_enabled:
                self.unverified_change_count = self.change_count
            with self._baseline_lock:
                baseline.dependencies |= signatures
                for path in changes:
                    # A file that changes during most runs is written by the program, not edited by the user.
                    if sum(path in paths for paths in written_paths) > max(1, len(written_paths) // 2):
                        baseline.output_paths.append(path)
                        del baseline.dependencies[path]
                self._is_saved = False

    def record_result(self, reference: RecordedTrial, seconds: float) -> None:
        """Remember a successful trial that is about to be recorded."""
        with self._lock:
            references, baseline = self._references, self._baseline
            is_first = not baseline.run_seconds
            baseline.run_seconds = seconds
            if len(references) < _MAX_STORED_REFERENCES:
                references.append(reference)
                self._is_saved &= self._spec.log and not is_first
            elif self._sign * (reference.values[self._objective] - references[-1].values[self._objective]) > 0:
                references[-1] = reference  # The last slot follows the best result.
            if not self._is_saved:
                self.save_baseline()

    def save_baseline(self) -> None:
        with self._baseline_lock:
            if self._uid:
                self._baseline.references = [] if self._spec.log else self._references
                self._baseline.save(self._uid)
                self._is_saved = True

    def _read_log_references(self, study: Study) -> list[RecordedTrial]:
        """A corrected result is the user's, and not what the program gave."""
        references: collections.deque[RecordedTrial] = collections.deque(maxlen=_MAX_LOG_REFERENCES)
        for record in study.log():
            if record.reward is None or record.seed is None or record.number is None or record.corrections:
                continue
            if record.number >= self._baseline.accepted_trial_count:
                outputs = {**record.metrics, self._objective: record.reward}
                values = {name: outputs[name] for name in self._spec.outcomes.names if name in outputs}
                references.append(RecordedTrial(record.params, record.seed, record.number, values))
        return [*references]

    def _convert_trials(self, trials: Sequence[RecordedTrial], previous_values: Params) -> list[RecordedTrial]:
        """Return the trials that the present command can repeat, with the parameters that updates have added."""
        space, converted = self._spec.space, []
        for trial in trials:
            with contextlib.suppress(InvalidInput):
                params = space.normalize_observation(space.fill_params(trial.params, previous_values))
                converted.append(trial._replace(params=params))
        return converted

    def _compare_references(
        self, run_batch: TrialRepeater, evidence: Evidence, changes: list[str], initial_count: int
    ) -> None:
        cause = f"{_format_changes(changes)} changed. " if changes else ""
        self._notify(f"{cause}Checking that the program still gives the recorded rewards. This spends no budget.")
        cache, trials = RepeatCache(run_batch), {trial.number: trial for trial in self._references}
        candidates = [trial.to_reference(self._objective) for trial in trials.values()]
        selected = [
            trials[each.number] for each in comparison.select_references(candidates, self._spec.space, self._sign)
        ]
        for name in self._spec.outcomes.names:
            if references := [trial.to_reference(name) for trial in selected if name in trial.values]:
                tolerance = (name in self._timed_names) * (_EDITED_TIMING_TOLERANCE if changes else _TIMING_TOLERANCE)
                runner = cache.create_runner(name)
                output_comparison = RewardComparison(references, runner, evidence, self._failure_rate, tolerance)
                self._raise_on_mismatch(output_comparison.find_mismatch(initial_count), name, changes)

    def _raise_on_mismatch(self, mismatch: Mismatch | None, name: str, changes: list[str]) -> None:
        if mismatch:
            reference, outcome = (
                mismatch.reference,
                "fails" if mismatch.reward is None else f"gives {mismatch.reward:g}",
            )
            cause = f" Changed: {_format_changes(changes)}." if changes else ""
            label = "the reward" if name == DEFAULT_OBJECTIVE else f"{name} ="
            self._error = ProgramChanged(
                f"the program has changed: {formatting.format_params(reference.params)} gave {label} "
                f"{reference.reward:g}, and now {outcome}.{cause}\n{_RECOVERY_HINT}"
            )
            raise self._error


def _find_estimate(study: Study) -> Estimate | None:
    """Return the estimate of a configuration that has results, whether or not it is feasible."""
    if len(study.spec.objectives) > 1:
        return next(iter(study.get_pareto_front()), None)
    try:
        return study.best()
    except Infeasible as error:
        return error.closest


def _get_source_path(path: str) -> str:
    """Map __pycache__/NAME.TAG.pyc, which Python reads instead of an unchanged NAME.py, to that source file."""
    directory, separator, name = path.rpartition("/__pycache__/")
    return f"{directory}/{name.partition('.')[0]}.py" if separator else path


def _format_changes(changes: list[str]) -> str:
    names = [name.removeprefix(f"{os.getcwd()}/") for name in changes[:3]]
    return formatting.escape_control_characters(", ".join(names)) + ", ..." * (len(changes) > 3)
