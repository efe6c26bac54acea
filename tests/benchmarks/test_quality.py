"""Tests of the quality benchmark. They use the peers' stored results, so the peers need not be installed."""

import numpy as np
import pytest

from benchmarks.quality import page, results, runner, tables
from benchmarks.quality.aggregation import ResultIndex
from benchmarks.quality.plan import SUITES, Case
from benchmarks.quality.problems import FLOATS, MIXED, WIDE, Problem
from benchmarks.quality.results import Outcome


@pytest.mark.parametrize("name", [*FLOATS, *MIXED, *WIDE])
def test_gap_is_zero_at_optimum_and_one_at_median(name):
    problem, rng = Problem(name, 0, seed=3), np.random.default_rng(0)
    uniform_points = rng.random((200, problem.space.dimension))
    nearby_points = np.clip(problem.optimum + rng.normal(0, 0.01, uniform_points.shape), 0, 1)
    assert problem.compute_gap(problem.optimum) == pytest.approx(0, abs=1e-5)
    assert min(map(problem.compute_gap, [*uniform_points, *nearby_points])) > -1e-6
    assert np.median([problem.compute_gap(point) for point in uniform_points]) == pytest.approx(1, abs=0.3)


def test_study_shared_between_budgets_equals_separate_studies():
    cases = [Case("random", "banana2", 0.1, budget, 1, 0) for budget in (30, 100)]
    assert [outcome[:2] for _, outcome in runner.run_cases(cases)] == [
        next(runner.run_cases([case]))[1][:2] for case in cases
    ]


def test_losses_table_lists_only_rows_a_peer_wins():
    gaps_and_regrets = {"loglip": (0.02, 0.1), "pybads": (0.01, 0.3), "random": (0.5, 1)}
    index = ResultIndex(
        {
            Case(tuner, problem, 0.1, 100, 1, 0): Outcome(gap, regret, 0)
            for tuner, (gap, regret) in gaps_and_regrets.items()
            for problem in FLOATS
        }
    )
    assert tables.format_losses(index).splitlines()[2:] == ["| Floats | 100 | 0.1 | Final gap | PyBADS | 2.00 |"]
    assert "| 0.50 **behind** | 0.100 | 0.300 PyBADS | 3.00 |" in tables.format_leads(index, SUITES["floats"])


def test_page_tables_match_stored_results():
    text = page.PAGE.read_text("utf-8")
    for name, table in page.build_tables(ResultIndex(results.load_results())).items():
        assert f"<!-- table: {name} -->\n{table}\n<!-- end -->" in text


def test_problems_reproduce_stored_random_search_results():
    """Fails if a problem or its random stream changes, which would invalidate every peer's stored results."""
    stored = results.load_results()
    cases = [case for case in stored if case.tuner == "random" and case.noise == 0.1 and case.seed == 0]
    cases = [case for case in cases if case.budget == (1000 if case.problem in WIDE else 100)]
    assert {case.problem for case in cases} == {*FLOATS, *MIXED, *WIDE}
    for case, outcome in runner.run_cases(cases):
        assert outcome[:2] == pytest.approx(stored[case][:2], rel=0.005)  # Stored to three significant digits.
