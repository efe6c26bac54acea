"""Tests of the papers' benchmark: its runner, its problems and its page."""

import numpy as np
import pytest

from benchmarks.papers.__main__ import EXPERIMENTS, PAGE
from benchmarks.papers.problems import NOISE, PROBLEMS
from benchmarks.papers.results import ResultStore
from benchmarks.papers.runner import run_algorithm
from loglip import LogLi, Study, Zooming


@pytest.mark.parametrize("options", [LogLi(), Zooming(noise=NOISE)], ids=lambda options: options.name)
def test_runner_matches_study_regret_and_checkpoint_size(options):
    problem, regret = PROBLEMS["notebook"](3), 0.0
    study = Study(problem.space, direction="maximize", budget=300, seed=3, algorithm=options)
    for trial, noise in zip(study, np.random.default_rng([3, 0]).normal(0, NOISE, 300), strict=True):
        mean = problem.mean(problem.space.encode_params(trial.params))
        study.tell(trial, mean + noise)
        regret += problem.optimum - mean
    run = run_algorithm(options, "notebook", 300, 3)
    assert run.regret == [pytest.approx(regret, abs=0.06)]
    assert run.checkpoint_bytes == [pytest.approx(len(study.checkpoint()), abs=2)]


@pytest.mark.parametrize("name", PROBLEMS)
def test_declared_optimum_is_the_maximum(name):
    problem = PROBLEMS[name](0)
    points = problem.space.snap_points(np.random.default_rng(0).random((10_000, problem.space.dimension)))
    assert -1e-6 < problem.optimum - max(map(problem.mean, points.tolist())) < 0.05


@pytest.mark.external
@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name != "cubes"])
def test_page_tables_match_stored_results(name, monkeypatch):
    monkeypatch.setattr(ResultStore, "get", lambda self, group, key, measure: self._groups[group][key])
    assert EXPERIMENTS[name](ResultStore()).table in PAGE.read_text("utf-8")
