"""Simulation problems: the clinic example, and three from SimOpt (Eckman, Henderson and Shashaani).

Their optima are unknown, so `compute_gap` returns the mean cost over a fixed set of validation seeds. The tables
subtract the lowest such cost of any recommendation.
"""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from examples import clinic
from loglip import Float
from loglip_core.space import Parameter, Space

os.environ["MRG32K3A_BACKEND"] = "rust"  # Read on import. The Python backend would dominate the run time.

_FIRST_VALIDATION_SEED = 2**32  # Trial seeds are below this.


class Model(NamedTuple):
    space: Mapping[str, Parameter]
    cost: Callable[[Mapping[str, Any], int], float]
    noise: float  # Approximate standard deviation near the optimum, for the peers that require it.
    validation_count: int


@functools.cache
def _load_simopt_problem(name: str) -> Any:
    from simopt.directory import problem_directory

    return problem_directory[name]()


def _compute_simopt_cost(name: str, params: Mapping[str, Any], seed: int) -> float:
    from mrg32k3a.mrg32k3a import MRG32k3a
    from simopt.base import Solution

    problem = _load_simopt_problem(name)
    solution = Solution(tuple(params.values()), problem)
    solution.attach_rngs([MRG32k3a(s_ss_sss_index=[i, seed, 0]) for i in range(problem.model.n_rngs)], copy=False)
    problem.simulate(solution)
    return float(-problem.minmax[0] * solution.objectives_mean[0])


def _define_simopt_model(
    name: str, parameters: Sequence[str], high: float, noise: float, validation_count: int
) -> dict[str, Model]:
    return {
        name: Model(
            dict.fromkeys(parameters, Float(0, high)),
            functools.partial(_compute_simopt_cost, name),
            noise,
            validation_count,
        )
    }


# SimOpt sets no upper bounds for the last two. These are 20 days of demand, and the model's maximum price.
MODELS = {
    "clinic": Model(clinic.SPACE, clinic.simulate_cost, noise=1000, validation_count=200),
    **_define_simopt_model("AMBULANCE-1", ["x1", "y1", "x2", "y2"], high=20, noise=2, validation_count=200),
    **_define_simopt_model("SSCONT-1", ["reorder_point", "order_size"], high=2000, noise=60, validation_count=1000),
    **_define_simopt_model(
        "IRONORECONT-1", ["price_prod", "price_stop", "price_sell"], high=200, noise=80_000, validation_count=500
    ),
}


class Simulation:
    best_reward = 0.0

    def __init__(self, name: str, seed: int) -> None:
        self._model, self._rng = MODELS[name], np.random.default_rng(seed)
        self.space, self.noise = Space(self._model.space), self._model.noise

    def compute_gap(self, point: Sequence[float]) -> float:
        return float(
            np.mean([self.evaluate(point, _FIRST_VALIDATION_SEED + i)[1] for i in range(self._model.validation_count)])
        )

    def evaluate(self, point: Sequence[float], seed: int | None = None) -> tuple[float, float]:
        params = self.space.decode_point(self.space.snap_point(point))
        cost = self._model.cost(params, int(self._rng.integers(_FIRST_VALIDATION_SEED)) if seed is None else seed)
        return -cost, cost
