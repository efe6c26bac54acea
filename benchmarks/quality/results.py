"""Stores benchmark results: one CSV file per tuner, and one row per case."""

import csv
from pathlib import Path
from typing import NamedTuple

from benchmarks.quality.plan import Case

RESULTS_DIRECTORY = Path(__file__).with_name("results")


class Outcome(NamedTuple):
    gap: float  # of the recommendation
    regret: float  # The mean gap of the trials.
    seconds: float  # CPU time, including the objective's.
    error: float | None = None  # The absolute error of the recommendation's estimated mean.
    half_width: float | None = None  # of its 95% interval


Results = dict[Case, Outcome]


def _parse_float(text: str) -> float | None:
    return float(text) if text else None


def load_results() -> Results:
    results = {}
    for path in sorted(RESULTS_DIRECTORY.glob("*.csv")):
        with path.open(newline="") as file:
            for problem, noise, budget, in_flight, seed, *outcome in list(csv.reader(file))[1:]:
                case = Case(path.stem, problem, _parse_float(noise), int(budget), int(in_flight), int(seed))
                results[case] = Outcome(*map(_parse_float, outcome))
    return results


def delete_results(tuner: str) -> None:
    (RESULTS_DIRECTORY / f"{tuner}.csv").unlink(missing_ok=True)


def append_result(case: Case, outcome: Outcome) -> None:
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    digit_count = 7 if case.noise is None else 3  # A simulation stores costs, which are later subtracted.
    with (RESULTS_DIRECTORY / f"{case.tuner}.csv").open("a", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        if not file.tell():
            writer.writerow([*Case._fields[1:], *Outcome._fields])
        writer.writerow([*case[1:], *(f"{value:.{digit_count}g}" for value in outcome if value is not None)])
