"""Adapters for the tuners that loglip is compared with.

Each yields its recommendation at each of the ascending `budgets`. Only PyBADS depends on its budget, so for the others
one study serves every budget. Each is told whether there is noise; loglip is not. The peers are imported lazily, so
that loglip can be benchmarked without them.
"""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from benchmarks.quality.evaluator import Evaluator
from loglip import Choice, Float, Int

Recommendations: TypeAlias = Iterator[Sequence[float]]

_INITIAL_SIGMA = 0.25  # Fraction of each range: both bounds are two standard deviations from the centre.


def run_random_search(evaluator: Evaluator, budgets: Sequence[int], seed: int) -> Recommendations:
    rng = np.random.default_rng(seed)
    for budget in budgets:
        while evaluator.count < budget:
            evaluator.evaluate(rng.random(evaluator.space.dimension))
        yield evaluator.best_observed_point


def _convert_parameter(parameter: object) -> Any:
    from optuna import distributions

    match parameter:
        case Float(low, high, log=log, step=step):
            return distributions.FloatDistribution(low, high, log=log, step=step)
        case Int(low, high, log=log, step=step):
            return distributions.IntDistribution(low, high, log=log, step=step)
        case Choice(values=values):
            return distributions.CategoricalDistribution(values)


def run_optuna(evaluator: Evaluator, budgets: Sequence[int], seed: int, *, gaussian_process: bool) -> Recommendations:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    if gaussian_process:
        sampler = optuna.samplers.GPSampler(seed=seed, deterministic_objective=not evaluator.noise)
    else:
        sampler = optuna.samplers.TPESampler(seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    space = {name: _convert_parameter(parameter) for name, parameter in evaluator.space.items()}
    for budget in budgets:
        while evaluator.count < budget:
            trial = study.ask(space)
            study.tell(trial, evaluator.evaluate(evaluator.encode_params(trial.params)))
        yield evaluator.encode_params(study.best_params)


def run_cma_es(evaluator: Evaluator, budgets: Sequence[int], seed: int, *, lr_adapt: bool) -> Recommendations:
    """Without noise, restart on convergence from a random point with twice the population (IPOP).

    With noise the covariance can collapse, so that it proposes NaN. The remaining trials then evaluate its mean.
    """
    from cmaes import CMA

    rng, dimension = np.random.default_rng(seed), evaluator.space.dimension
    create_cma = partial(CMA, sigma=_INITIAL_SIGMA, bounds=np.array([[0.0, 1.0]] * dimension), lr_adapt=lr_adapt)
    cma, generation, collapsed = create_cma(np.full(dimension, 0.5), seed=seed), [], False
    for budget in budgets:
        while evaluator.count < budget:
            if collapsed := collapsed or not np.isfinite(point := cma.ask()).all():
                evaluator.evaluate(cma.mean)
                continue
            generation.append((point, -evaluator.evaluate(point)))
            if len(generation) == cma.population_size:
                cma.tell(generation)
                generation = []
                if not evaluator.noise and cma.should_stop():
                    cma = create_cma(
                        rng.random(dimension), seed=rng.integers(2**31), population_size=2 * cma.population_size
                    )
        yield np.clip(cma.mean, 0, 1) if evaluator.noise else evaluator.best_observed_point


def run_tbpsa(evaluator: Evaluator, budgets: Sequence[int], seed: int) -> Recommendations:
    import nevergrad

    cube = nevergrad.p.Array(shape=(evaluator.space.dimension,), lower=0, upper=1)
    cube.random_state.seed(seed)
    optimizer = nevergrad.optimizers.TBPSA(cube)
    for budget in budgets:
        while evaluator.count < budget:
            candidate = optimizer.ask()
            optimizer.tell(candidate, -evaluator.evaluate(candidate.value))
        yield optimizer.recommend().value if evaluator.noise else evaluator.best_observed_point


def run_pybads(evaluator: Evaluator, budgets: Sequence[int], seed: int) -> Recommendations:
    """Scale the noise to 1, as PyBADS expects. If it stops early, the remaining trials evaluate its result."""
    from pybads import BADS

    logging.disable(logging.WARNING)
    (budget,), dimension = budgets, evaluator.space.dimension
    options = {
        "max_fun_evals": budget,
        "uncertainty_handling": bool(evaluator.noise),
        "noise_final_samples": 0,
        "random_seed": seed,
        "display": "off",
        "show_tips": False,
    }
    bounds = [np.full(dimension, bound) for bound in (0.0, 1.0, 0.05, 0.95)]  # hard bounds, then plausible bounds
    with warnings.catch_warnings(action="ignore"):
        bads = BADS(
            lambda point: -evaluator.evaluate(point.ravel()) / (evaluator.noise or 1),
            np.full(dimension, 0.5),
            *bounds,
            options=options,
        )
        recommendation = bads.optimize()["x"].ravel()
    while evaluator.count < budget:
        evaluator.evaluate(recommendation)
    yield recommendation


PEERS: dict[str, Callable[[Evaluator, Sequence[int], int], Recommendations]] = {
    "random": run_random_search,
    "optuna-tpe": partial(run_optuna, gaussian_process=False),
    "optuna-gp": partial(run_optuna, gaussian_process=True),
    "cma-es": partial(run_cma_es, lr_adapt=False),
    "cma-es-lra": partial(run_cma_es, lr_adapt=True),
    "tbpsa": run_tbpsa,
    "pybads": run_pybads,
}
