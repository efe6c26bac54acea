"""Builds the command that runs a benchmark's sections and writes their tables to a docs page."""

import time
from collections.abc import Mapping, Sequence

import click

from benchmarks.markdown import publish_tables
from benchmarks.processes import run_in_subprocess
from benchmarks.speed.fixture import BenchmarkFixture, Section


def run_section(section: Section) -> dict[str, str]:
    with BenchmarkFixture() as fixture:
        return section(fixture)


def build_command(page: str, sections: Mapping[str, Section]) -> click.Command:
    @click.command(help=f"Measure the named sections, or all, and rewrite their tables in docs/benchmarks/{page}.")
    @click.argument("names", nargs=-1, type=click.Choice(list(sections)))
    @click.option("--dry-run", is_flag=True, help="Only print the tables.")
    def main(names: Sequence[str], dry_run: bool) -> None:
        for name in names or sections:
            start_time = time.monotonic()
            publish_tables(page, run_in_subprocess(run_section, sections[name]), dry_run)
            click.echo(f"\n{name} took {time.monotonic() - start_time:.0f} s")

    return main
