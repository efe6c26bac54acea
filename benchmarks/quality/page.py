"""Writes the tables and the plot of docs/benchmarks/quality.md."""

from benchmarks.markdown import DOCS_DIRECTORY, IMAGE_DIRECTORY, publish_tables
from benchmarks.quality import plot, tables
from benchmarks.quality.aggregation import ResultIndex
from benchmarks.quality.plan import SUITES

PAGE = DOCS_DIRECTORY / "quality.md"
_PLOT_PATH = IMAGE_DIRECTORY / "quality.png"


def build_tables(index: ResultIndex) -> dict[str, str]:
    floats, mixed = SUITES["floats"], SUITES["mixed"]
    return {
        "losses": tables.format_losses(index),
        "floats": tables.format_leads(index, floats),
        "floats by tuner": tables.format_gaps_by_tuner(index, floats),
        "floats by problem": tables.format_leads_by_problem(index, floats),
        "in flight": tables.format_in_flight(index, floats),
        "mixed": tables.format_leads(index, mixed),
        "mixed by tuner": tables.format_gaps_by_tuner(index, mixed),
        "mixed by problem": tables.format_leads_by_problem(index, mixed),
        "wide": tables.format_wide_leads(index),
        "wide by tuner": tables.format_gaps_by_tuner(index, SUITES["wide"]),
        "simulations": tables.format_simulations(index),
        "coverage": tables.format_coverage(index, SUITES),
        "cost": tables.format_cpu_cost(index, floats),
    }


def write_page(index: ResultIndex) -> None:
    publish_tables(PAGE.name, build_tables(index))
    plot.plot_gap_by_budget(index, SUITES["floats"]).savefig(_PLOT_PATH, dpi=130)
