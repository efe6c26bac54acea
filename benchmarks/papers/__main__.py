"""Run the cases that have no stored result, then rewrite the output in docs/benchmarks/experiments.md.

Each result is stored when it finishes, so the command resumes after an interruption if --again is omitted.
"""

import click

from benchmarks.markdown import DOCS_DIRECTORY, IMAGE_DIRECTORY, publish_tables
from benchmarks.papers import partitions, regret, resources
from benchmarks.papers.results import ResultStore
from loglip_core.algorithms import registry

PAGE = DOCS_DIRECTORY / "experiments.md"
GROUPS = [*registry.ALGORITHMS, "pyxab"]

EXPERIMENTS = {
    "section5": regret.run_section5,
    "growth": resources.run_checkpoint_growth,
    "notebook": regret.run_notebook,
    "taxonomy": regret.run_taxonomy,
    "exponents": regret.run_exponents,
    "cubes": partitions.run_cubes,
    "running-time": resources.run_running_time,
    "hard-instance": regret.run_hard_instance,
    "memory": resources.run_memory,
    "hoo": partitions.run_hoo,
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(EXPERIMENTS)))
@click.option("--again", multiple=True, type=click.Choice([*GROUPS, "all"]), help="Discard these results first.")
def main(names: tuple[str, ...], again: tuple[str, ...]) -> None:
    results = ResultStore(GROUPS if "all" in again else again)
    for name in names or EXPERIMENTS:
        table, figure = EXPERIMENTS[name](results)
        if figure is not None:
            figure.savefig(IMAGE_DIRECTORY / f"{name}.png", dpi=110, metadata={"Software": None})
        if table is not None:
            publish_tables(PAGE.name, {name: table})
    if not names:
        results.remove_unused()


if __name__ == "__main__":
    main()
