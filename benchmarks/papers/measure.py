"""Print the regret of one algorithm, with default options, on one problem. No result is stored.

python -m benchmarks.papers.measure notebook guided --budget 80000 --seeds 5
"""

import statistics

import click

from benchmarks.papers.problems import PROBLEMS
from benchmarks.papers.runner import run_algorithm
from loglip_core.algorithms import registry


@click.command(help=__doc__)
@click.argument("problem", type=click.Choice(list(PROBLEMS)))
@click.argument("algorithm", type=click.Choice(list(registry.ALGORITHMS)))
@click.option("--budget", default=100_000, show_default=True)
@click.option("--seeds", default=5, show_default=True)
@click.option("--first-seed", default=1000, show_default=True, help="The published runs use seeds below 100.")
def main(problem: str, algorithm: str, budget: int, seeds: int, first_seed: int) -> None:
    regrets = []
    for seed in range(first_seed, first_seed + seeds):
        run = run_algorithm(registry.create_options(algorithm, {}), problem, budget, seed, sample_count=1)
        regrets.append(run.regret[-1])
        click.echo(
            f"seed {seed}: regret {run.regret[-1]:,.0f}, final gap {run.gap:.4f}, {run.checkpoint_bytes[-1]:,} bytes"
        )
    click.echo(f"mean regret {statistics.mean(regrets):,.0f}")


if __name__ == "__main__":
    main()
