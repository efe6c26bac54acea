"""Runs the benchmarks at tiny sizes. They are not type-checked, so a change to an API could break them unnoticed."""

import importlib
import pkgutil

import pytest

import benchmarks
from benchmarks import intervals, markdown, timing
from benchmarks.cli import overhead, wing
from benchmarks.soak import __main__ as soak
from benchmarks.soak import sections
from benchmarks.speed import __main__ as speed
from benchmarks.speed import command, features, scaling, workloads


@pytest.mark.parametrize("name", [module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")])
def test_module_imports(name):
    assert importlib.import_module(name).__doc__


def test_publish_tables_replaces_only_the_named_table(tmp_path, monkeypatch):
    monkeypatch.setattr(markdown, "DOCS_DIRECTORY", tmp_path)
    template = "<!-- table: a -->\n{}\n<!-- end -->\ntext\n<!-- table: b -->\nold\n<!-- end -->\n"
    (tmp_path / "page.md").write_text(template.format("old"))
    markdown.publish_tables("page.md", {"a": "new"})
    markdown.publish_tables("page.md", {"b": "new"}, dry_run=True)
    assert (tmp_path / "page.md").read_text() == template.format("new")


@pytest.mark.parametrize("algorithm", intervals.ALGORITHMS)
def test_interval_benchmark_has_no_error_without_noise(algorithm):
    error, half_width, is_covered = intervals.measure_estimate(algorithm, "none", 30, seed=0)
    assert is_covered
    assert error <= half_width + 1e-12


def test_wing_tables_match_stored_results():
    assert wing.format_results(wing.load_results()) in (markdown.DOCS_DIRECTORY / "wing.md").read_text("utf-8")


@pytest.mark.external
def test_overhead_benchmark_runs_tune(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(overhead, "SHORT_BUDGET", 1)
    monkeypatch.setattr(overhead, "LONG_BUDGET", 2)
    assert isinstance(overhead.measure_run_overhead("logli", 3), float)


@pytest.mark.external
@pytest.mark.parametrize("name", ["contention", "interfaces", "operations", "many_studies", "many_results"])
def test_section_produces_the_tables_of_its_page(name, monkeypatch):
    for module in features, sections:
        monkeypatch.setattr(module, "time_interleaved", lambda calls, *_, **__: timing.time_interleaved(calls, 1, 1))
    monkeypatch.setattr(features, "call_repeatedly", lambda call, count: call())
    monkeypatch.setattr(features, "run_batches", lambda study, count: workloads.run_batches(study, 10))
    monkeypatch.setattr(scaling, "_DURATION_SECONDS", 0.01)
    monkeypatch.setattr(scaling, "_SLOW_STUDIES", {"Batches of 10": ("logli", 2, 10)})
    monkeypatch.setattr(sections, "_STUDY_COUNTS", [3])
    monkeypatch.setattr(sections, "_RESULT_COUNTS", [10])
    page = (markdown.DOCS_DIRECTORY / ("speed.md" if name in speed.SECTIONS else "soak.md")).read_text("utf-8")
    ((table_name, table),) = command.run_section((speed.SECTIONS | soak.SECTIONS)[name]).items()
    assert f"<!-- table: {table_name} -->\n{table.splitlines()[0]}\n" in page
