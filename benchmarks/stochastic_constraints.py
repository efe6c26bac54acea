"""Compares loglip with Optuna's TPE on three simulations with noisy constraints. It prints a JSON line for each study.

The simulations are the clinic example, and FACSIZE-1 and SAN-2 from SimOpt (Eckman, Henderson and Shashaani). It needs
the environment of `make quality`. A trial is one replication. TPE recommends the best trial that it observed to be
feasible; "tpe-10" averages 10 replications in each of a tenth as many trials. Each recommendation is simulated again
on seeds that no trial used, and is feasible if the mean of every constraint is then at most 0.
"""

import functools
import json
import os
import random
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import click
import numpy as np

import loglip
from examples import clinic

os.environ["MRG32K3A_BACKEND"] = "rust"  # Read on import. The Python backend would dominate the run time.

FIRST_VALIDATION_SEED = 2**32  # Trial seeds are below this.


class Problem(NamedTuple):
    space: Mapping[str, Any]
    simulate: Callable[[Mapping[str, Any], int], list[float]]  # Returns the cost, and then each constraint's value.
    constraint_count: int
    validation_count: int


@functools.cache
def load_simopt_problem(name: str) -> Any:
    from simopt.directory import problem_directory

    return problem_directory[name]()


def simulate_simopt(name: str, params: Mapping[str, Any], seed: int) -> list[float]:
    from mrg32k3a.mrg32k3a import MRG32k3a
    from simopt.base import Solution

    problem = load_simopt_problem(name)
    solution = Solution(tuple(params[f"x{index}"] for index in range(len(params))), problem)
    solution.attach_rngs([MRG32k3a(s_ss_sss_index=[i, seed, 0]) for i in range(problem.model.n_rngs)], copy=False)
    problem.simulate(solution)
    return [float(solution.objectives_mean[0]), *map(float, solution.stoch_constraints_mean)]


def simulate_clinic(params: Mapping[str, Any], seed: int) -> list[float]:
    outputs = clinic.simulate_day(params, seed)
    return [outputs["cost"], outputs["wait"] - clinic.MAX_WAIT]


def define_simopt_problem(name: str, parameter: loglip.Float, dimension: int, constraint_count: int) -> Problem:
    space = {f"x{index}": parameter for index in range(dimension)}
    return Problem(space, functools.partial(simulate_simopt, name), constraint_count, 10_000)


PROBLEMS = {
    "clinic": Problem(clinic.SPACE, simulate_clinic, 1, 200),
    # SimOpt sets no upper bound. This one is four times the mean demand.
    "FACSIZE-1": define_simopt_problem("FACSIZE-1", loglip.Float(0, 400), 3, 1),
    "SAN-2": define_simopt_problem("SAN-2", loglip.Float(0.01, 100, log=True), 13, 2),
}


def run_loglip(problem: Problem, budget: int, seed: int) -> Mapping[str, Any] | None:
    names = [f"g{index}" for index in range(problem.constraint_count)]
    constraints = [f"{name} <= 0" for name in names]
    study = loglip.Study(problem.space, direction="minimize", outcome_constraints=constraints, budget=budget, seed=seed)
    for trial in study:
        study.tell(trial, dict(zip(["reward", *names], problem.simulate(trial.params, trial.seed), strict=True)))
    return next((estimate.params for estimate in study.get_pareto_front()), None)


def run_tpe(problem: Problem, budget: int, seed: int, replication_count: int = 1) -> Mapping[str, Any] | None:
    import optuna

    def suggest_value(trial: optuna.Trial, name: str, parameter: Any) -> object:
        if isinstance(parameter, loglip.Choice):
            return trial.suggest_categorical(name, parameter.values)
        suggest = trial.suggest_int if isinstance(parameter, loglip.Int) else trial.suggest_float
        return suggest(name, parameter.low, parameter.high, log=parameter.log)

    def evaluate_trial(trial: optuna.Trial) -> float:
        params = {name: suggest_value(trial, name, parameter) for name, parameter in problem.space.items()}
        results = [problem.simulate(params, rng.randrange(FIRST_VALIDATION_SEED)) for _ in range(replication_count)]
        cost, *constraints = np.mean(results, axis=0).tolist()
        for index, value in enumerate(constraints):
            trial.set_constraint(f"g{index}", value)
        return cost

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rng, study = random.Random(seed), optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(evaluate_trial, n_trials=budget // replication_count)
    try:
        return study.best_params
    except ValueError:  # No trial was feasible.
        return None


TUNERS = {"loglip": run_loglip, "tpe": run_tpe, "tpe-10": functools.partial(run_tpe, replication_count=10)}


@click.command(help=__doc__)
@click.option("--problem", "problem_names", multiple=True, type=click.Choice(list(PROBLEMS)), default=list(PROBLEMS))
@click.option("--tuner", "tuner_names", multiple=True, type=click.Choice(list(TUNERS)), default=list(TUNERS))
@click.option("--budget", default=150, show_default=True)
@click.option("--seeds", "seed_range", type=(int, int), default=(0, 5), help="The first seed, and one past the last.")
def main(problem_names: list[str], tuner_names: list[str], budget: int, seed_range: tuple[int, int]) -> None:
    for seed in range(*seed_range):
        for problem_name in problem_names:
            for tuner_name in tuner_names:
                problem, start_time = PROBLEMS[problem_name], time.process_time()
                params = TUNERS[tuner_name](problem, budget, seed)
                row = {"problem": problem_name, "tuner": tuner_name, "budget": budget, "seed": seed, "params": params}
                row["cpu_seconds"] = round(time.process_time() - start_time, 1)
                if params is not None:
                    seeds = range(FIRST_VALIDATION_SEED, FIRST_VALIDATION_SEED + problem.validation_count)
                    cost, *constraints = np.mean([problem.simulate(params, each) for each in seeds], axis=0).tolist()
                    row |= {"cost": cost, "constraints": constraints, "is_feasible": max(constraints) <= 0}
                print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
