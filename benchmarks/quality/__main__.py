"""Run the cases that have no stored result, then rewrite the tables and plot of docs/benchmarks/quality.md.

Each result is stored when it finishes, so the same command resumes after an interruption.
"""

import click
from rich.progress import track

from benchmarks.quality import page, results, runner
from benchmarks.quality.aggregation import ResultIndex
from benchmarks.quality.plan import SUITES, TUNERS


@click.command(help=__doc__)
@click.option("--again", multiple=True, type=click.Choice(list(TUNERS)), help="Discard this tuner's results first.")
@click.option("--run/--no-run", default=True, help="With --no-run, only the docs are written.")
def main(again: tuple[str, ...], run: bool) -> None:
    for tuner in again:
        results.delete_results(tuner)
    if run:
        done = results.load_results()
        cases = [
            case
            for suite in SUITES.values()
            for tuner in TUNERS
            for case in suite.list_cases(tuner)
            if case not in done
        ]
        cases.sort(key=lambda case: case.seed)  # Gives every table row a first value early.
        for case, outcome in track(runner.run_cases(cases), f"{len(cases):,} runs", total=len(cases)):
            results.append_result(case, outcome)
    page.write_page(ResultIndex(results.load_results()))
    click.echo(f"wrote {page.PAGE}")


if __name__ == "__main__":
    main()
