"""Detects a spec update that a worker's code cannot follow, before the worker gets a trial of the new spec.

A worker that ignored a new parameter would credit its results to values that it never used. New ranges, choices and
constraints need no change to its code, and neither does a constraint on an output that it already reports.
"""

from collections.abc import Mapping

from loglip_core.space import Space
from loglip_core.spec import Spec, SpecChanges
from loglip_core.trial import Result


class WorkerInterface:
    """The parameters that a worker reads and the outputs that it reports."""

    def __init__(self, declared_spec: Spec | None) -> None:
        self._space: Space | None = None
        self._declared_outputs: tuple[str, ...] = ()
        self._reported_outputs: tuple[str, ...] = ()  # Those of the latest result that named any.
        if declared_spec:
            self.adopt_if_undeclared(declared_spec)

    def adopt_if_undeclared(self, spec: Spec) -> None:
        """A worker that opened the study by name is taken to be written for the spec of its first ask."""
        if self._space is None:
            self._space, self._declared_outputs = spec.space, spec.outcomes.names

    def apply_changes(self, changes: SpecChanges, spec: Spec) -> None:
        """Accept the parts of `spec` that this worker has itself changed."""
        if "space" in changes and self._space is not None:
            self._space = spec.space
        if "outcome_constraints" in changes:
            self._declared_outputs = spec.outcomes.names

    def record_outputs(self, result: Result) -> None:
        if names := (*(result.reward if isinstance(result.reward, Mapping) else ()), *(result.metrics or ())):
            self._reported_outputs = names

    def find_mismatches(self, spec: Spec) -> list[str]:
        """Describe each part of `spec` that the worker cannot honor."""
        if (space := self._space) is None:
            return []
        known_outputs = self._declared_outputs + self._reported_outputs
        mismatches = [f"output {name!r} is new" for name in spec.outcomes.names if name not in known_outputs]
        if space is not spec.space:
            for name, parameter in spec.space.items():
                if name not in space:
                    mismatches.append(f"parameter {name!r} is new")
                elif parameter.when and not space[name].when:
                    mismatches.append(f"parameter {name!r} is now conditional")
        return mismatches
