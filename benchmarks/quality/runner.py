"""Runs loglip or a peer on benchmark cases."""

import collections
import time
from collections.abc import Iterable, Iterator, Sequence

import loglip
from benchmarks.quality.evaluator import Evaluator, Objective
from benchmarks.quality.peers import PEERS
from benchmarks.quality.plan import Case
from benchmarks.quality.problems import Problem
from benchmarks.quality.results import Outcome
from loglip_core.algorithms import registry
from loglip_core.algorithms.base import Options

_ALGORITHMS: dict[str, str | Options] = {
    "loglip": registry.DEFAULT_ALGORITHM,
    "own-seeds": loglip.Guided(share_seeds=False),
}


def _create_problem(case: Case) -> Objective:
    if case.noise is None:
        from benchmarks.quality.simulations import Simulation

        return Simulation(case.problem, case.seed)
    return Problem(case.problem, case.noise, case.seed)


def _run_loglip(case: Case) -> Outcome:
    """Keep up to `case.in_flight` trials pending, and tell their results in the order they were asked."""
    problem, start_time = _create_problem(case), time.process_time()
    evaluator, pending = Evaluator(problem), collections.deque[loglip.Trial]()
    algorithm = _ALGORITHMS.get(case.tuner, case.tuner)
    study = loglip.Study(problem.space, direction="maximize", budget=case.budget, seed=case.seed, algorithm=algorithm)
    while evaluator.count < case.budget:
        if free_slots := min(case.in_flight, case.budget - evaluator.count) - len(pending):
            pending += study.exchange((), free_slots)
        trial = pending.popleft()
        study.tell(trial, evaluator.evaluate(evaluator.encode_params(trial.params), trial.seed))
    best = study.best()
    gap = problem.compute_gap(evaluator.encode_params(best.params))
    error = abs(problem.best_reward - gap - best.mean)
    return Outcome(gap, evaluator.regret, time.process_time() - start_time, error, (best.high - best.low) / 2)


def _run_peer(cases: Sequence[Case]) -> Iterator[tuple[Case, Outcome]]:
    problem, start_time = _create_problem(cases[0]), time.process_time()
    evaluator = Evaluator(problem)
    recommendations = PEERS[cases[0].tuner](evaluator, [case.budget for case in cases], cases[0].seed)
    for case, recommendation in zip(cases, recommendations, strict=True):
        yield case, Outcome(problem.compute_gap(recommendation), evaluator.regret, time.process_time() - start_time)


def run_cases(cases: Iterable[Case]) -> Iterator[tuple[Case, Outcome]]:
    """Run `cases`. Those that differ only in budget share one study if their tuner ignores the budget."""
    groups = collections.defaultdict(list)
    for case in cases:
        groups[case._replace(budget=0) if case.tuner in PEERS and case.tuner != "pybads" else case].append(case)
    for key, group in groups.items():
        if key.tuner in PEERS:
            yield from _run_peer(sorted(group))
        else:
            yield key, _run_loglip(key)
