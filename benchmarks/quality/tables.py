"""Formats the benchmark's Markdown tables. A row is omitted if loglip or all of the peers have no results for it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, product

import numpy as np

from benchmarks.markdown import format_significant, format_table
from benchmarks.quality.aggregation import ResultIndex, Row, format_gap_ratio
from benchmarks.quality.peers import PEERS
from benchmarks.quality.plan import SIMULATION_BUDGET, SUITES, TUNERS, Suite
from loglip_core.space import Array

BUDGETS = (100, 1000, 10_000)  # Other budgets appear only in the plot.
_TIE_RATIO = 1.005  # A smaller ratio prints as 1.00 and counts as a tie.


def _list_rows(index: ResultIndex, suite: Suite, problems: Sequence[str] = ()) -> Iterator[Row]:
    for budget, noise in product(BUDGETS, suite.noises):
        row = Row(problems or suite.problems, noise, budget)
        if index.get_outcomes("loglip", row) and any(index.get_outcomes(peer, row) for peer in PEERS):
            yield row


def _format_lead_cells(index: ResultIndex, row: Row) -> list[str]:
    summary = index.summarize("loglip", row)
    (gap_peer, by_gap), (regret_peer, by_regret) = index.find_best_peer(row, "gap"), index.find_best_peer(row, "regret")
    return [
        f"{row.budget:,}",
        f"{row.noise:g}",
        f"{summary.gap:.4f}",
        f"{by_gap.gap:.4f} {TUNERS[gap_peer]}",
        format_gap_ratio(by_gap, summary, row) + " **behind**" * (summary.gap > _TIE_RATIO * by_gap.gap),
        f"{summary.regret:.3f}",
        f"{by_regret.regret:.3f} {TUNERS[regret_peer]}",
        f"{by_regret.regret / summary.regret:.2f}" + " **behind**" * (summary.regret > _TIE_RATIO * by_regret.regret),
    ]


_LEAD_HEADER = ["Trials", "Noise", "Final gap", "Best peer's", "Lead", "Regret", "Best peer's", "Lead"]


def format_leads(index: ResultIndex, suite: Suite) -> str:
    return format_table(_LEAD_HEADER, (_format_lead_cells(index, row) for row in _list_rows(index, suite)))


def _list_wide_rows(index: ResultIndex) -> Iterator[tuple[str, Row]]:
    suite = SUITES["wide"]
    for size in ("20", "50"):
        for row in _list_rows(index, suite, [name for name in suite.problems if name.endswith(size)]):
            yield size, row


def format_wide_leads(index: ResultIndex) -> str:
    return format_table(
        ["Floats", *_LEAD_HEADER], ([size, *_format_lead_cells(index, row)] for size, row in _list_wide_rows(index))
    )


def format_gaps_by_tuner(index: ResultIndex, suite: Suite) -> str:
    tuners, table_rows = [tuner for tuner in TUNERS if tuner in suite.seeds], []
    for row in _list_rows(index, suite):
        values = [index.summarize(tuner, row) for tuner in tuners]
        table_rows.append(
            [f"{row.budget:,}", f"{row.noise:g}", *(f"{s.gap:.4f} ({s.seeds})" if s else "" for s in values)]
        )
    return format_table(["Trials", "Noise", *(TUNERS[tuner] for tuner in tuners)], table_rows)


def format_leads_by_problem(index: ResultIndex, suite: Suite) -> str:
    rows, table_rows = list(_list_rows(index, suite)), []
    for problem in suite.problems:
        line = [f"`{problem}`"]
        for row in rows:
            single = row._replace(problems=[problem])
            lead = index.find_best_peer(single, "gap")[1].gap / index.summarize("loglip", single).gap
            line.append(f"**{lead:.2f}**" if lead * _TIE_RATIO < 1 else f"{lead:.2f}")
        table_rows.append(line)
    return format_table(["Trials / noise", *(f"{row.budget:,} / {row.noise:g}" for row in rows)], table_rows)


def format_in_flight(index: ResultIndex, suite: Suite) -> str:
    table_rows = []
    for row in _list_rows(index, suite):
        pending = suite.in_flight.get(row.budget)
        if parallel := index.summarize("loglip", row._replace(in_flight=pending)):
            single = index.summarize("loglip", row)
            gaps = f"{parallel.gap:.4f}", f"{single.gap:.4f}", format_gap_ratio(parallel, single, row)
            table_rows.append([f"{row.budget:,}", pending, f"{row.noise:g}", *gaps])
    return format_table(["Trials", "In flight", "Noise", "Final gap", "One at a time", "Ratio"], table_rows)


def format_coverage(index: ResultIndex, suites: Mapping[str, Suite]) -> str:
    table_rows = []
    for tuner, (name, suite) in product(("loglip", "logli"), suites.items()):
        for row in _list_rows(index, suite):
            if row.noise and (
                values := [(outcome.error, outcome.half_width) for outcome in chain(*index.get_outcomes(tuner, row))]
            ):
                errors, half_widths = np.array(values).T
                covered = f"{np.mean(errors <= half_widths):.0%} of {len(errors)}"
                widths = f"{np.median(half_widths):.3f}", f"{np.quantile(errors, 0.95):.3f}"
                table_rows.append([TUNERS[tuner], name, f"{row.budget:,}", f"{row.noise:g}", covered, *widths])
    header = ["Tuner", "Suite", "Trials", "Noise", "Covered", "Median half-width", "95th percentile of the error"]
    return format_table(header, table_rows)


def format_cpu_cost(index: ResultIndex, suite: Suite) -> str:
    """Format the median CPU milliseconds per trial, over the cases with noise."""

    def format_cell(tuner: str, budget: int) -> str:
        rows = [Row(suite.problems, noise, budget) for noise in suite.noises if noise]
        seconds = [outcome.seconds for row in rows for outcome in chain(*index.get_outcomes(tuner, row))]
        return format_significant(1000 * np.median(seconds) / budget, 2) if seconds else ""

    tuners = {tuner: label for tuner, label in TUNERS.items() if tuner in SUITES["floats"].seeds}
    return format_table(
        ["Trials", *tuners.values()], ([f"{n:,}", *(format_cell(tuner, n) for tuner in tuners)] for n in BUDGETS)
    )


def _compute_excess_costs(index: ResultIndex, problem: str) -> dict[str, Array]:
    """Return each tuner's costs on a simulation, minus the best known cost."""
    row = Row([problem], None, SIMULATION_BUDGET)
    return {
        tuner: np.array([outcome.gap for outcome in outcomes]) - index.find_min_gap(problem)
        for tuner in TUNERS
        for outcomes in index.get_outcomes(tuner, row)
    }


def _find_best_peer(excess_costs: Mapping[str, Array]) -> str:
    return min(excess_costs.keys() & PEERS, key=lambda peer: excess_costs[peer].mean())


def format_simulations(index: ResultIndex) -> str:
    """Format the mean excess over the best known cost, with its standard error."""
    columns = {
        name: each
        for name in SUITES["simulations"].problems
        if "loglip" in (each := _compute_excess_costs(index, name))
    }
    table_rows = [["Best known cost", "", *(format_significant(index.find_min_gap(name), 4) for name in columns)]]
    for tuner, label in TUNERS.items():
        if values := [each[tuner] for each in columns.values() if tuner in each]:
            errors = [each.std() / max(len(each) - 1, 1) ** 0.5 for each in values]
            cells = [
                f"{format_significant(a.mean(), 3)} ± {format_significant(b, 2)}"
                for a, b in zip(values, errors, strict=True)
            ]
            table_rows.append([label, str(min(map(len, values))), *cells])
    ratios = [float(each[_find_best_peer(each)].mean() / each["loglip"].mean()) for each in columns.values()]
    table_rows.append(
        ["Lead over the best peer", "", *(f"{r:.2f}" + " **behind**" * (r * _TIE_RATIO < 1) for r in ratios)]
    )
    return format_table(["", "Seeds", *columns], table_rows)


def format_losses(index: ResultIndex) -> str:
    """Format every row of the other tables in which a peer is ahead."""
    rows = [(name.capitalize(), row) for name in ("floats", "mixed") for row in _list_rows(index, SUITES[name])]
    table_rows = []
    for name, row in [*rows, *((f"{size} floats", row) for size, row in _list_wide_rows(index))]:
        for measure, label in ("gap", "Final gap"), ("regret", "Regret"):
            peer, peer_summary = index.find_best_peer(row, measure)
            if (
                ratio := getattr(index.summarize("loglip", row), measure) / getattr(peer_summary, measure)
            ) > _TIE_RATIO:
                table_rows.append([name, f"{row.budget:,}", f"{row.noise:g}", label, TUNERS[peer], f"{ratio:.2f}"])
    for name in SUITES["simulations"].problems:
        if "loglip" in (excess_costs := _compute_excess_costs(index, name)):
            peer = _find_best_peer(excess_costs)
            if (ratio := excess_costs["loglip"].mean() / excess_costs[peer].mean()) > _TIE_RATIO:
                table_rows.append([name, SIMULATION_BUDGET, "inherent", "Distance", TUNERS[peer], f"{ratio:.2f}"])
    return format_table(["Problems", "Trials", "Noise", "Measure", "Winner", "loglip / winner"], table_rows)
