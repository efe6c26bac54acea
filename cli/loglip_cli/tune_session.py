"""One `loglip tune` command: opens or replaces the study, verifies the program, runs the trials, prints the result."""

import contextlib
import functools
import re
import shlex
import threading
import time
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, NamedTuple, cast

from loglip import formatting
from loglip.backend import Backend
from loglip.defaults import MAX_FAILURES
from loglip.evaluation.loop import EvaluationLoop, RunsFailed
from loglip.evaluation.progress import Progress, ProgressDisplay
from loglip.evaluation.stopping import BUDGET_SPENT, TIME_LIMIT_REACHED, StoppingCriteria
from loglip.formatting import print_to_stderr
from loglip.remote.client import Client
from loglip.study import Study
from loglip_cli import defaults, output, study_update
from loglip_cli.config import get_spec_options, load_config
from loglip_cli.earlier import read_earlier
from loglip_cli.location import StudyLocation
from loglip_cli.programs.environment import build_environment, list_credential_paths
from loglip_cli.programs.program import CompiledProgram, Program
from loglip_cli.programs.runner import RunLimits
from loglip_cli.staged_backend import StagedBackend
from loglip_cli.study_activity import ActivityProbe, mark_running
from loglip_cli.study_name import compute_default_name
from loglip_cli.study_setup import apply_changes, join_study, update_study
from loglip_cli.verification.baseline import COMMAND_KEY, compute_context
from loglip_cli.verification.supervisor import RunSetup, RunSupervisor
from loglip_core import checks
from loglip_core.errors import AlreadyExists, BadCheckpoint, LoglipError, NotFound
from loglip_core.space import Params
from loglip_core.spec import Spec, SpecChanges

_STORE_FILE_SUFFIXES = ("", "-wal", "-shm", "-lock", "-journal")
_NO_PLACEHOLDER = "no parameter reaches the program: write {{{0}}} in its arguments, --env, --stdin or an --input file"


class SessionOptions(NamedTuple):
    """The flags that have no TOML key."""

    fresh: bool
    update: bool
    no_verify: bool
    shared: tuple[Path, ...]
    quiet: bool
    dashboard: bool
    as_json: bool


class TuneSession:
    def __init__(
        self, config_path: Path | None, flags: dict[str, Any], location: StudyLocation, options: SessionOptions
    ) -> None:
        """Validate all input, without creating any file."""
        self._location, self._options = location, options
        self._config = config = load_config(config_path, flags)
        self._spec = spec = Spec.from_arguments(config["space"], **get_spec_options(config))
        checks.require(not (options.fresh and options.update), "give --fresh or --update, not both")
        checks.require(options.update or "previous_values" not in config, "--previous needs --update")
        if options.dashboard:
            from loglip_cli.dashboard import require_web_extra

            require_web_extra()
        self._program = program = Program.from_config(config)
        self._criteria = StoppingCriteria(spec, config.get("target"), config.get("min_gain"))
        source_directory = config_path.parent if config_path and not flags["command"] else Path()
        self._compiled = compiled = CompiledProgram(program, spec, source_directory)
        self._limits = RunLimits(**{key: config[key] for key in ("timeout", "max_output", "keep") if key in config})
        self._worker_count = self._create_loop(config.get("time_limit")).workers
        checks.require(len(compiled.unused_parameters) < len(spec.space), _NO_PLACEHOLDER.format(*spec.space))
        for name in compiled.unused_parameters:
            print_to_stderr(
                f"Warning: {{{name}}} is in no argument, variable or input, so the program never receives it."
            )
        self._earlier = read_earlier(config, spec)
        self._compute_name = functools.partial(compute_default_name, config_path, program)
        self._name: str = config.get("name") or self._compute_name(spec)
        self._probe = ActivityProbe(uses_local_clock=location.is_file)
        self._staged: StagedBackend | None = None

    def _build_setup(self) -> RunSetup:
        stores = self._location.store, defaults.STORE
        store_paths = [store + suffix for store in stores for suffix in _STORE_FILE_SUFFIXES]
        hidden_paths = [defaults.RUNS, *store_paths, *list_credential_paths(), "/dev/stdout", "/dev/stderr"]
        return RunSetup(
            self._program,
            self._compiled,
            self._limits,
            self._worker_count,
            build_environment(is_postgres_store="://" in self._location.store),
            Path(defaults.RUNS, re.sub(r"[^\w-]", "_", self._name)),
            [*map(Path, hidden_paths)],
            self._options.shared,
        )

    def run(self) -> None:
        with self._location.open(create=not self._options.update, is_long_running=True) as client:
            if "name" not in self._config and not self._options.fresh:
                program_hash = compute_context(self._program, "", {})[COMMAND_KEY]
                command = study_update.Command(self._spec, self._compute_name, program_hash)
                self._name = study_update.find_study_name(client, command, self._options.update)
            try:
                study = self._run_study(client)
            except RunsFailed:
                self._delete_empty_study(client)
                raise
            finally:
                if self._options.fresh and self._is_staging():
                    print_to_stderr(f"No run has succeeded, so --fresh did not replace study {self._name}.")
            self._print_recommendation(study)

    def _run_study(self, client: Client) -> Study:
        with contextlib.ExitStack() as stack:
            study, changes = self._open_study(client)
            supervisor = RunSupervisor(self._build_setup(), self._spec, self._options.no_verify, self._notify)
            stack.callback(supervisor.close)
            time_limit = self._config.get("time_limit")
            if study is None:
                study = self._stage_replacement(client, supervisor, stack)
            else:
                stack.enter_context(mark_running(study))
                previous_values = {**study_update.read_previous_values(study), **changes.get("previous_values", {})}
                time_limit = _verify_study(supervisor, study, previous_values, time_limit)
                study = self._apply_changes(client, study, changes)
            update_study(study, self._spec.budget, self._earlier)
            status = study.status()
            if status.finished:
                print_to_stderr(f"Study {self._name} is finished. Raise --budget to continue, or give --fresh.")
            else:
                self._notify(
                    f"Study {self._name}, in {self._location}: {formatting.format_trial_counts(status)} so far."
                )
                if self._options.dashboard:
                    from loglip_cli.dashboard import start_dashboard

                    print_to_stderr(f"Dashboard: {stack.enter_context(start_dashboard(self._location, self._name))}")
                self._run_trials(study, supervisor, time_limit)
            return study

    def _open_study(self, client: Client) -> tuple[Study | None, SpecChanges]:
        """Return the stored study, or None if it is to be replaced, and the changes that --update will make."""
        if not self._options.update:
            return None if self._should_replace_study(client) else join_study(client, self._name, self._config), {}
        study = client.study(self._name)
        return study, study_update.plan_update(self._name, study.spec, self._spec, self._config)

    def _apply_changes(self, client: Client, study: Study, changes: SpecChanges) -> Study:
        differences = "; ".join(study_update.list_differences(study.spec, self._spec))
        if changes:
            apply_changes(study, changes)
        elif differences:
            print_to_stderr(f"Study {self._name} has been updated, and keeps its own spec, in which {differences}.")
        return join_study(client, self._name, self._config) if self._options.update else study

    def _should_replace_study(self, client: Client) -> bool:
        """Return True for a stored study under --fresh, or for an unnamed one that has nothing but failures."""
        try:
            study = client.study(self._name)
            status = study.status()
        except NotFound:
            return False
        except BadCheckpoint:
            if self._options.fresh:
                return True
            raise
        has_other_results = status.completed or status.added > (len(self._earlier.results) if self._earlier else 0)
        if self._options.fresh or (status.finished and not has_other_results and "name" not in self._config):
            self._require_idle(study)
            return True
        return False

    def _require_idle(self, study: Study) -> None:
        if self._probe.is_running(study):
            raise AlreadyExists(
                f"study {self._name} is being run by another command or worker, so it was not replaced. Stop that "
                "first, choose another --name, or remove the study with `loglip delete`"
            )

    def _stage_replacement(self, client: Client, supervisor: RunSupervisor, stack: contextlib.ExitStack) -> Study:
        def replace_study() -> Backend:
            with contextlib.suppress(NotFound):
                with contextlib.suppress(BadCheckpoint):
                    self._require_idle(client.study(self._name))
                client.delete(self._name)
            study = join_study(client, self._name, self._config)
            stack.enter_context(mark_running(study))
            update_study(study, self._spec.budget, self._earlier)
            supervisor.verifier.attach_study(study)
            return study.backend

        self._staged = StagedBackend(Study(self._spec.space, **get_spec_options(self._config)).backend, replace_study)
        return Study.from_backend(cast(Backend, self._staged))

    def _is_staging(self) -> bool:
        return self._staged is not None and not self._staged.is_committed

    def _create_loop(self, time_limit: float | None) -> EvaluationLoop:
        return EvaluationLoop(
            self._config.get("workers", 1), time_limit, self._config.get("max_failures", MAX_FAILURES)
        )

    def _run_trials(self, study: Study, supervisor: RunSupervisor, time_limit: float | None) -> None:
        progress = Progress() if self._options.quiet else ProgressDisplay(study.backend)
        try:
            stop_reason = self._create_loop(time_limit).run(study.backend, supervisor, progress, self._criteria)
        except KeyboardInterrupt:
            print_to_stderr(f"Stopped. {self._get_resume_hint()}")
            raise
        if stop_reason not in (BUDGET_SPENT, TIME_LIMIT_REACHED):
            print_to_stderr(stop_reason.message)
        elif not study.status().finished:
            print_to_stderr(f"{TIME_LIMIT_REACHED.message} {self._get_resume_hint()}")

    def _get_resume_hint(self) -> str:
        is_replaced = self._options.fresh and not self._is_staging()
        return f"Give the same command again{', without --fresh,' * is_replaced} to resume."

    def _delete_empty_study(self, client: Client) -> None:
        """Otherwise each attempt at a correct command would leave an empty study under a new default name."""
        if self._location.is_file and "name" not in self._config and not self._staged:
            with contextlib.suppress(NotFound):
                status = (study := client.study(self._name)).status()
                if not status.spent + status.added and not self._probe.is_running(study):
                    client.delete(self._name)

    def _print_recommendation(self, study: Study) -> None:
        if self._is_staging() or not _has_result(study):
            raise LoglipError("no run has given a reward yet")
        if _has_constant_reward(study):
            print_to_stderr(
                "Warning: every configuration gave the same reward. "
                "Check that the parameters reach the program, and that the right value is read from its output."
            )
        print_result = output.print_front if len(study.spec.objectives) > 1 else output.print_recommendation
        print_result(self._options.as_json, study)
        if not self._options.as_json:
            self._notify(f"For a report: {shlex.join(['loglip', 'report', self._name, *self._location.flags])}")

    def _notify(self, message: str) -> None:
        if not self._options.quiet:
            print_to_stderr(message)


def _verify_study(
    supervisor: RunSupervisor, study: Study, previous_values: Params, time_limit: float | None
) -> float | None:
    """Verify within `time_limit` seconds, and return the seconds that remain."""
    if time_limit is None:
        supervisor.verify_study(study, previous_values)
        return None
    start_time, timer = time.monotonic(), threading.Timer(min(time_limit, threading.TIMEOUT_MAX), supervisor.interrupt)
    timer.start()
    try:
        supervisor.verify_study(study, previous_values)
    except CancelledError:
        raise LoglipError("the time limit was reached while verifying the program; raise --time-limit") from None
    finally:
        timer.cancel()
    return max(time_limit - (time.monotonic() - start_time), 1e-9)


def _has_result(study: Study) -> bool:
    if len(study.spec.outcomes.names) == 1 and not study.spec.outcome_constraints:
        return study.best() is not None
    status = study.status()
    return bool(status.completed + status.added)


def _has_constant_reward(study: Study) -> bool:
    """Return True if the log has one reward, and at least two trials differ from the first one's configuration."""
    records = (record for record in study.log() if record.reward is not None)
    first, other_count = next(records, None), 0
    for record in records:
        if first is None or record.reward != first.reward:
            return False
        other_count += record.params != first.params
    return other_count > 1
