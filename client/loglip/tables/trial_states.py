"""Reads the state of each row's trial, from a state column or from Ray Tune's progress columns."""

import re

from loglip.tables.cells import normalize_text
from loglip.tables.header import Layout
from loglip.tables.numbers import list_readings
from loglip.tables.rows import Row

_FAILED_STATES = re.compile(r"fail(ed|ure)?|error(ed)?|crashed")
# Such a trial has no final reward, and did not fail. Its reward cell is empty or holds an intermediate value.
_UNFINISHED_STATES = re.compile(
    r"running|waiting|pending|queued|paused|staged|candidate|dispatched|pruned|early.stopped|abandoned|stale|cancell?ed"
    r"|discarded"
)


class TrialStates:
    def __init__(self, layout: Layout, rows: list[Row]) -> None:
        self._layout = layout
        self._state_column = layout.find_metadata_column("trial_status", "state", "status")
        self._done_column = layout.find_metadata_column("done")
        self._iteration_column = layout.find_metadata_column("training_iteration")
        self._max_iteration = max((self._get_iteration(row) or 0 for row in rows), default=0)
        self._is_any_done = any(normalize_text(row.get_cell(self._done_column)) == "true" for row in rows)

    def get_state(self, row: Row) -> str:
        return normalize_text(row.get_cell(self._state_column)).removeprefix("trialstate.").removeprefix("trialstatus.")

    def is_failed(self, row: Row) -> bool:
        return bool(_FAILED_STATES.fullmatch(self.get_state(row)))

    def is_tuner_trial(self, row: Row) -> bool:
        """Whether a tuner wrote the row. It leaves a parameter empty if the trial did not sample it."""
        return self.get_state(row) in ("complete", "completed") or self.is_failed(row)

    def find_skip_reason(self, row: Row) -> str | None:
        if _UNFINISHED_STATES.fullmatch(state := self.get_state(row)):
            return f"in state {state.upper()}"
        if self.is_failed(row):
            return None
        # Ray Tune's table has no state. `done` is also False for a function that returned, and True for a trial that a
        # scheduler stopped, so the iteration count is what identifies an intermediate reward.
        iteration = self._get_iteration(row)
        if iteration is not None and iteration < self._max_iteration and not self._is_parameter_value(row, iteration):
            return f"stopped before training_iteration {self._max_iteration:g} (delete that column to use such rows)"
        if normalize_text(row.get_cell(self._done_column)) == "false":
            has_reward = row.get_cell(self._layout.reward_column).strip()
            if not has_reward or (iteration is None and self._is_any_done):
                return "with done=False"
        return None

    def _get_iteration(self, row: Row) -> float | None:
        return None if self._iteration_column is None else list_readings(row.get_cell(self._iteration_column)).get(".")

    def _is_parameter_value(self, row: Row, iteration: float) -> bool:
        """Whether the iteration count is itself tuned, as a number of epochs may be."""
        return any(
            re.search("epoch|iter|step|round", name.casefold()) and iteration in list_readings(row.get_cell(i)).values()
            for name, i in self._layout.parameter_columns.items()
        )
