"""Aggregates the outcomes of single cases over problems and seeds."""

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.quality.peers import PEERS
from benchmarks.quality.results import Outcome, Results

MIN_GAP = 1e-3  # Smaller gaps are raised to this, so that negligible ones do not dominate a geometric mean.


class Row(NamedTuple):
    """The conditions under which tuners are compared in one table row."""

    problems: Sequence[str]
    noise: float | None
    budget: int
    in_flight: int = 1


class Summary(NamedTuple):
    """Geometric means over the problems."""

    gap: float
    regret: float
    seeds: int
    variance: float  # Of the log gap between seeds; NaN with one seed.


class ResultIndex:
    def __init__(self, results: Results) -> None:
        self._outcomes = collections.defaultdict(list)
        for case, outcome in results.items():
            self._outcomes[case[:-1]].append(outcome)

    def get_outcomes(self, tuner: str, row: Row) -> list[list[Outcome]]:
        """Return the outcomes for each problem of `row`, or [] if any problem has none."""
        outcomes = [self._outcomes[tuner, problem, *row[1:]] for problem in row.problems]
        return outcomes if all(outcomes) else []

    def find_min_gap(self, problem: str) -> float:
        return min(outcome.gap for key, outcomes in self._outcomes.items() if key[1] == problem for outcome in outcomes)

    def summarize(self, tuner: str, row: Row) -> Summary | None:
        if not (outcomes := self.get_outcomes(tuner, row)):
            return None
        gaps = [np.log([max(outcome.gap, MIN_GAP) for outcome in group]) for group in outcomes]
        regrets = np.log([np.mean([outcome.regret for outcome in group]) for group in outcomes])
        seeds = min(map(len, outcomes))
        variance = np.mean([log_gaps.var(ddof=1) for log_gaps in gaps]) if seeds > 1 else math.nan
        return Summary(
            math.exp(np.mean([log_gaps.mean() for log_gaps in gaps])), math.exp(regrets.mean()), seeds, variance
        )

    def find_best_peer(self, row: Row, measure: str) -> tuple[str, Summary]:
        summaries = [(peer, summary) for peer in PEERS if (summary := self.summarize(peer, row))]
        return min(summaries, key=lambda each: getattr(each[1], measure))


def format_gap_ratio(numerator: Summary, denominator: Summary, row: Row) -> str:
    """Format the ratio with its 95% interval over seeds. A summary of one seed uses the other's variance."""
    ratio, known_variance = numerator.gap / denominator.gap, np.fmax(numerator.variance, denominator.variance)
    variance = sum(
        (known_variance if each.seeds == 1 else each.variance) / each.seeds for each in (numerator, denominator)
    )
    interval_factor = math.exp(1.96 * math.sqrt(variance / len(row.problems)))
    return f"{ratio:.2f}" + (
        "" if math.isnan(interval_factor) else f" ({ratio / interval_factor:.2f} to {ratio * interval_factor:.2f})"
    )
