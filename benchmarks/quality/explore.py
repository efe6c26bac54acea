"""Compare loglip with the peers' stored results, on seeds that the docs do not use. No result is stored."""

import dataclasses
from itertools import product

import click

from benchmarks.quality import results, runner, tables
from benchmarks.quality.aggregation import ResultIndex
from benchmarks.quality.peers import PEERS
from benchmarks.quality.plan import SIMULATION_BUDGET, SUITES, Case


@click.command(help=__doc__)
@click.argument("suite_name", metavar="SUITE", type=click.Choice(list(SUITES)))
@click.option("--budget", "budgets", type=int, multiple=True, help="100, 1000 or 10000. By default, the smallest.")
@click.option("--noise", "noises", type=float, multiple=True, help="By default, all of the suite's.")
@click.option("--problem", "problems", multiple=True, help="By default, all of the suite's.")
@click.option("--seeds", default=3, show_default=True)
@click.option("--first-seed", default=1000, show_default=True)
@click.option("--in-flight", is_flag=True, help="Also run with many trials pending.")
@click.option("--algorithm", default="loglip", help="A loglip algorithm other than the default.")
def main(
    suite_name: str,
    budgets: tuple[int, ...],
    noises: tuple[float, ...],
    problems: tuple[str, ...],
    seeds: int,
    first_seed: int,
    in_flight: bool,
    algorithm: str,
) -> None:
    suite = SUITES[suite_name]
    suite = dataclasses.replace(suite, noises=noises or suite.noises, problems=problems or suite.problems)
    min_budget = min(budget for budget in suite.seeds["loglip"] if budget in (*tables.BUDGETS, SIMULATION_BUDGET))
    cases = [
        Case(algorithm, problem, noise, budget, pending, first_seed + i)
        for budget, noise, problem, i in product(budgets or [min_budget], suite.noises, suite.problems, range(seeds))
        for pending in {1, suite.in_flight.get(budget, 1) if in_flight else 1}
    ]
    own_results = {case._replace(tuner="loglip"): outcome for case, outcome in runner.run_cases(cases)}
    index = ResultIndex(
        {case: outcome for case, outcome in results.load_results().items() if case.tuner in PEERS} | own_results
    )
    if suite_name == "simulations":
        click.echo(tables.format_simulations(index))
        return
    for format_section in (tables.format_leads, tables.format_leads_by_problem, *[tables.format_in_flight] * in_flight):
        click.echo(format_section(index, suite) + "\n")
    click.echo(tables.format_coverage(index, {suite_name: suite}))


if __name__ == "__main__":
    main()
