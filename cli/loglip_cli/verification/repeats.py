"""Compares each modeled output of a program with its recorded values. All outputs share one set of repeated runs."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from loglip_cli.verification.comparison import BatchRunner, Reference
from loglip_core.space import Params


class RecordedTrial(NamedTuple):
    """A successful trial, with its modeled outputs. One that an update of the study added later is missing."""

    params: Params
    seed: int
    number: int
    values: Mapping[str, float]

    def to_reference(self, output_name: str) -> Reference:
        return Reference(self.params, self.seed, self.number, self.values[output_name])


Repeat: TypeAlias = tuple[Mapping[str, float] | None, float]  # The outputs (None for a failure), and the seconds.
TrialRepeater: TypeAlias = Callable[[Sequence[Reference]], list[Repeat]]


class RepeatCache:
    """Repeats a trial only when one output's comparison needs more repeats of it than any earlier one did."""

    def __init__(self, repeat_trials: TrialRepeater) -> None:
        self._repeat_trials = repeat_trials
        self._repeats: dict[int, list[Repeat]] = collections.defaultdict(list)  # By trial number.

    def create_runner(self, output_name: str) -> BatchRunner:
        used_counts = collections.Counter[int]()

        def run_batch(references: Sequence[Reference]) -> list[tuple[float | None, float]]:
            indices, missing = [], []
            for reference in references:
                indices.append(used_counts[reference.number])
                used_counts[reference.number] += 1
                if indices[-1] >= len(self._repeats[reference.number]):
                    missing.append(reference)
            for reference, repeat in zip(missing, self._repeat_trials(missing), strict=True):
                self._repeats[reference.number].append(repeat)
            repeats = (self._repeats[each.number][index] for each, index in zip(references, indices, strict=True))
            return [(None if values is None else values[output_name], seconds) for values, seconds in repeats]

        return run_batch
