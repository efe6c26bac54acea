"""The benchmark suites, and the number of seeds for each tuner at each budget. Slower tuners get fewer seeds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from benchmarks.quality.problems import FLOATS, MIXED, WIDE

TUNERS = {
    "loglip": "loglip",  # with the default algorithm
    "own-seeds": "loglip, with no seed shared",
    "logli": "loglip's logli",
    "pybads": "PyBADS",
    "optuna-gp": "Optuna GP",
    "optuna-tpe": "Optuna TPE",
    "cma-es": "CMA-ES",
    "cma-es-lra": "CMA-ES LRA",
    "tbpsa": "TBPSA",
    "random": "Random",
}
SIMULATION_BUDGET = 150
_REFERENCE_BUDGET = 2000  # Long simulation studies, used only to find the best known cost.


class Case(NamedTuple):
    """One study of one tuner. `noise` is None for a simulation, whose noise is inherent."""

    tuner: str
    problem: str
    noise: float | None
    budget: int
    in_flight: int
    seed: int


@dataclass(frozen=True)
class Suite:
    problems: tuple[str, ...]
    noises: tuple[float | None, ...]
    seeds: dict[str, dict[int, int]]  # Seed counts by tuner, then by budget.
    in_flight: dict[int, int] = field(default_factory=dict)  # By budget: loglip also runs with this many pending.

    def list_cases(self, tuner: str) -> Iterator[Case]:
        for budget, seeds in self.seeds.get(tuner, {}).items():
            in_flight = {1, self.in_flight.get(budget, 1) if tuner == "loglip" else 1}
            for case in product([tuner], self.problems, self.noises, [budget], in_flight, range(seeds)):
                yield Case(*case)


_FAST_PEER_SEEDS = {30: 10, 100: 10, 300: 10, 1000: 10, 10_000: 3}
SUITES = {
    "simulations": Suite(
        ("clinic", "AMBULANCE-1", "SSCONT-1", "IRONORECONT-1"),
        (None,),
        {
            "loglip": {SIMULATION_BUDGET: 16, _REFERENCE_BUDGET: 1},
            "own-seeds": {SIMULATION_BUDGET: 10},
            "random": {SIMULATION_BUDGET: 4},
            "cma-es": {SIMULATION_BUDGET: 8, _REFERENCE_BUDGET: 1},
            "cma-es-lra": {SIMULATION_BUDGET: 8},
            "tbpsa": {SIMULATION_BUDGET: 8},
            "optuna-tpe": {SIMULATION_BUDGET: 6},
            "pybads": {SIMULATION_BUDGET: 8},
            "optuna-gp": {SIMULATION_BUDGET: 6},
        },
    ),
    "mixed": Suite(
        tuple(MIXED),
        (0.1, 0.5),
        {
            "loglip": {100: 10, 1000: 10},
            "random": {100: 10, 1000: 10},
            "optuna-tpe": {100: 10, 1000: 1},
            "optuna-gp": {100: 6},
        },
    ),
    "wide": Suite(
        tuple(WIDE),
        (0, 0.1, 0.5),
        {
            "loglip": {1000: 10, 10_000: 4},
            "random": {1000: 2, 10_000: 2},
            "cma-es": {1000: 10, 10_000: 4},
            "cma-es-lra": {1000: 2, 10_000: 2},
        },
    ),
    "floats": Suite(
        tuple(FLOATS),
        (0, 0.1, 0.5),
        {
            "loglip": {30: 10, 100: 10, 300: 5, 1000: 10, 10_000: 5},
            "logli": {30: 3, 100: 3, 300: 3, 1000: 3, 10_000: 1},
            "random": _FAST_PEER_SEEDS,
            "cma-es": _FAST_PEER_SEEDS,
            "cma-es-lra": _FAST_PEER_SEEDS,
            "pybads": {30: 2, 100: 10, 300: 1, 1000: 1},
            "optuna-tpe": {30: 4, 100: 4, 300: 1},
            "tbpsa": {30: 4, 100: 4, 300: 2, 1000: 2, 10_000: 1},
            "optuna-gp": {30: 3, 100: 3},
        },
        in_flight={100: 8, 1000: 32},
    ),
}
