"""The subcommands that only read: `list`, `status`, `best`, `pareto`, `predict`, `log` and `report`."""

from __future__ import annotations

import contextlib
import datetime
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from loglip import formatting
from loglip_cli import options
from loglip_cli.location import StudyLocation
from loglip_cli.output import (
    build_status_summary,
    build_summary,
    format_prediction,
    format_status,
    print_front,
    print_recommendation,
    print_result,
    print_status,
)
from loglip_cli.output_files import FileKind, is_stream, write_output, write_table
from loglip_cli.subcommands.study_arguments import OPTIONAL_STUDY, pass_study, pass_study_or_checkpoint
from loglip_core import checks
from loglip_core.errors import Infeasible, NothingNow

if TYPE_CHECKING:
    from loglip import Study


class _CommandWithAssignments(click.Command):
    """STUDY is optional before the assignments. A first argument with "=" is one of them."""

    def invoke(self, ctx: click.Context) -> Any:
        if "=" in (name := ctx.params["name"] or ""):
            ctx.params.update(name=None, assignments=(name, *ctx.params["assignments"]))
        return super().invoke(ctx)


@click.command("list")
@options.location
def list_(store: str | None, server: str | None, as_json: bool) -> None:
    """List the studies, with their trial counts."""
    with StudyLocation.from_flags(store, server).open() as client:
        studies = client.summaries()
    width = max((len(summary.name) for summary in studies), default=0)
    rows: list[dict[str, object]] = [
        build_summary(summary.name, summary.direction, summary.algorithm, summary.status)
        if summary.status
        else {"name": summary.name, "error": summary.error}
        for summary in studies
    ]
    lines = [
        f"{summary.name:{width}}  {formatting.format_trial_counts(summary.status) if summary.status else summary.error}"
        for summary in studies
    ]
    print_result(as_json, rows, "\n".join(lines))


@click.command()
@OPTIONAL_STUDY
@click.option("--watch", is_flag=True, help="Print a line at each change, until the study is finished.")
@click.option("--interval", metavar="TIME", default="2s", show_default=True, help="How often --watch checks.")
@pass_study_or_checkpoint
def status(name: str, study: Study, watch: bool, interval: str, as_json: bool) -> None:
    """Count a study's trials. STUDY may be omitted if there is only one."""
    if not watch:
        print_status(as_json, name, study)
        return
    from loglip_cli.config.values import parse_duration

    checks.require(not click.get_current_context().params["checkpoint"], "--watch needs a store or a server")
    with checks.add_error_context("--interval"):
        interval_seconds = checks.validate_positive("the value", parse_duration(interval), 86400)
    previous_status = None
    while True:
        if (current_status := study.status()) != previous_status:
            parts = [format_status(name, current_status), _summarize_recommendation(study)]
            line = f"{datetime.datetime.now().astimezone():%H:%M:%S} {'; '.join(filter(None, parts))}"
            print_result(as_json, build_status_summary(name, study.spec, current_status), line)
        if (previous_status := current_status).finished:
            return
        time.sleep(interval_seconds)


def _summarize_recommendation(study: Study) -> str:
    if len(study.spec.objectives) > 1:
        return f"{formatting.format_count(len(study.get_pareto_front()), 'configuration')} on the front"
    with contextlib.suppress(Infeasible):
        best = study.best()
        return f"best {formatting.format_estimate(best)} at {formatting.format_params(best.params)}" if best else ""
    return "no feasible configuration yet"


@click.command()
@OPTIONAL_STUDY
@pass_study_or_checkpoint
def best(name: str, study: Study, as_json: bool) -> None:
    """Print the recommended configuration, and each output with a 95% interval.

    Exits with 4 if there is no result yet, and with 9 if no configuration meets the outcome constraints.
    """
    count = len(study.spec.objectives)
    checks.require(count == 1, f"study {name} has {count} objectives, so no single best; use `loglip pareto`")
    print_recommendation(as_json, study)


@click.command()
@OPTIONAL_STUDY
@pass_study_or_checkpoint
def pareto(name: str, study: Study, as_json: bool) -> None:
    """Print the feasible configurations that no other one beats in every objective.

    Exits with 4 if there is no result yet, and with 9 if no configuration meets the outcome constraints.
    """
    print_front(as_json, study)


@click.command(cls=_CommandWithAssignments)
@OPTIONAL_STUDY
@click.argument("assignments", metavar="NAME=VALUE...", nargs=-1)
@pass_study_or_checkpoint
def predict(name: str, study: Study, assignments: tuple[str, ...], as_json: bool) -> None:
    """Print the model's expected outputs for a configuration, with 95% intervals. Give every active parameter."""
    from loglip_cli.config import parse_params
    from loglip_cli.config.flags import parse_configuration

    params = parse_params(study.spec.space, parse_configuration("predict", assignments))
    if (estimate := study.predict(params)) is None:
        raise NothingNow(f"study {name} has no result yet")
    print_result(as_json, estimate, format_prediction(estimate))


@click.command()
@OPTIONAL_STUDY
@click.option("--pending", is_flag=True, help="Print the pending trials instead, as a sheet for `tell --csv`.")
@click.option("-o", "--output", type=options.OUTPUT_FILE, help="Write a CSV file that Excel opens, and print nothing.")
@pass_study
def log(name: str, study: Study, pending: bool, output: Path | None, as_json: bool) -> None:
    """Print the finished trials as CSV."""
    if pending:
        from loglip_cli import sheets

        sheets.print_pending_trials(study, output, as_json)
        return
    from loglip.tables import log_writer

    status = study.status()
    table = log_writer.build_log_table(study)
    if (missing_count := status.spent + status.added - len(table.rows)) > 0:
        missing_results = formatting.format_count(missing_count, "result")
        formatting.print_to_stderr(f"The log lacks {missing_results} from before it began, at an import or an update.")
    if as_json and not output:
        print_result(True, table.to_dicts(), "")
    elif write_table(output, table, FileKind.TRIAL_LOG):
        print_result(as_json, {"file": output}, "")


@click.command()
@OPTIONAL_STUDY
@click.option("-o", "--output", type=options.OUTPUT_FILE, default="report.html", show_default=True)
@click.option("--pair", nargs=2, metavar="NAME NAME", help="The map's parameters: by default, those that matter most.")
@pass_study_or_checkpoint
def report(name: str, study: Study, output: Path, pair: tuple[str, str] | None, as_json: bool) -> None:
    """Write one HTML page that explains what a study found."""
    from loglip.report import html

    page = html(study, name, pair=pair)
    if is_stream(output):
        page = formatting.escape_control_characters(page)
    if write_output(output, page.encode(), FileKind.REPORT):
        print_result(as_json, {"file": output}, str(output))
