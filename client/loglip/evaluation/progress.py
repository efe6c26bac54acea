"""Shows a study's progress on stderr: a live bar in a terminal, and periodic lines anywhere else.

Write errors are ignored, so that the runs continue if the terminal is closed.
"""

import contextlib
import datetime
import re
import sys
import time
from typing import TYPE_CHECKING

from loglip import formatting
from loglip.backend import Backend
from loglip_core.errors import Infeasible, LoglipError
from loglip_core.trial import Trial

if TYPE_CHECKING:
    from rich.live import Live

_LINE_INTERVAL = 10.0  # Seconds between lines in a log file or a notebook.
_MAX_REFRESH_FRACTION = 0.03  # Of the elapsed time, spent on fetching the status and the recommendation.
_MAX_FAILURE_KINDS = 10  # Distinct reasons that are printed. Other failures are only counted.


class Progress:
    """The interface through which the evaluation loop reports progress. This base class shows nothing."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass

    def refresh(self) -> None:
        pass

    def print_message(self, text: str) -> None:
        pass

    def report_failure(self, trial: Trial, reason: str, show_details: bool) -> None:
        pass


class ProgressDisplay(Progress):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._live: Live | None = None
        self._failure_kinds: set[str] = set()

    def __enter__(self) -> None:
        status = self._backend.status()
        self._start_time, self._initial_count = time.monotonic(), status.spent
        self._next_refresh_time = self._start_time + _LINE_INTERVAL
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            # The function's output is printed above the bar, unless stdout is redirected.
            self._live = Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=sys.stdout.isatty())
            self._live.start()
            self._draw_progress()

    def __exit__(self, error_type: object = None, *error: object) -> None:
        try:
            if not (isinstance(error_type, type) and issubclass(error_type, LoglipError)):
                self._draw_progress()
        finally:
            if self._live:
                with contextlib.suppress(OSError):
                    self._live.stop()

    def refresh(self) -> None:
        if time.monotonic() >= self._next_refresh_time:
            self._draw_progress()

    def _draw_progress(self) -> None:
        now = time.monotonic()
        status, recommendation = self._backend.status(), _describe_recommendation(self._backend)
        self._next_refresh_time = now + max(
            (time.monotonic() - now) / _MAX_REFRESH_FRACTION, 0 if self._live else _LINE_INTERVAL
        )
        finished_count, elapsed = status.spent, now - self._start_time
        counts = f"{formatting.format_trial_counts(status)}, {_format_duration(elapsed)}"
        if status.budget and self._initial_count < finished_count < status.budget:
            seconds_per_trial = elapsed / (finished_count - self._initial_count)
            counts += f", about {_format_duration(seconds_per_trial * (status.budget - finished_count))} left"
        if self._live is None:
            self.print_message(f"{counts}; {recommendation}")
            return
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(status.budget, finished_count, width=24), Text(counts))
        with contextlib.suppress(OSError):
            self._live.update(Group(bar, Text(recommendation)), refresh=True)

    def print_message(self, text: str) -> None:
        formatting.print_to_stderr(text)

    def report_failure(self, trial: Trial, reason: str, show_details: bool) -> None:
        """Print the first line of `reason`, unless one that differs only in its numbers has been printed."""
        headline, _, details = reason.partition("\n")
        error_type, _, message = headline.partition(": ")
        kind = error_type + re.sub(r"[-+\d.\s]+", "", message)
        if kind not in self._failure_kinds and len(self._failure_kinds) < _MAX_FAILURE_KINDS:
            self._failure_kinds.add(kind)
            self.print_message(f"Trial {trial.number} failed: {headline} ({formatting.format_params(trial.params)})")
            if show_details and details:
                self.print_message(details)


def _describe_recommendation(backend: Backend) -> str:
    """Describe the Pareto front, the recommendation or the configuration that is closest to feasible, on one line."""
    spec = backend.spec
    if len(spec.objectives) > 1:
        if not (front := backend.get_pareto_front()):
            return "no feasible configuration yet" if spec.outcome_constraints else "no result yet"
        parts = [f"front of {formatting.format_count(len(front), 'configuration')}"]
        for name in spec.objectives:
            means = sorted(each.metrics[name].mean for each in front)
            parts.append(f"{name} {formatting.format_number(means[0])} to {formatting.format_number(means[-1])}")
        for text in spec.outcome_constraints:
            if count := sum(text in formatting.list_binding_constraints(each) for each in front):
                parts.append(f"{text} binds at {count}")
        return formatting.escape_control_characters(", ".join(parts))
    try:
        label, best = "best", backend.best()
    except Infeasible as error:
        label, best = "no feasible configuration yet; closest", error.closest
    if best is None:
        return "no result yet"
    failures = f" (failed {formatting.format_count(best.failure_count, 'time')})" * bool(best.failure_count)
    text = f"{label} {formatting.format_estimate(best)}{failures} at {formatting.format_params(best.params)}"
    return "; ".join(filter(None, [text, formatting.format_margins(best)]))


def _format_duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(seconds, 1e12))))
