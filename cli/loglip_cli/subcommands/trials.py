"""The subcommands of a worker or a person who evaluates trials: `ask`, `tell`, `step` and `renew`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loglip import formatting
from loglip_cli import options
from loglip_cli.errors import EXIT_STOP_TRIAL
from loglip_cli.output import describe_trial, print_result
from loglip_cli.subcommands.study_arguments import OPTIONAL_STUDY, STUDY, pass_study
from loglip_core import checks, limits
from loglip_core.errors import NotFound

if TYPE_CHECKING:
    from loglip import Study

_SHEET_LEASE_SECONDS = 30 * 24 * 3600.0
_NEGATIVE_ARGUMENTS = {"ignore_unknown_options": True}  # So that -1e-05 is parsed as a value.


def _parse_lease(text: str | None, default_seconds: float) -> float:
    """The default is also explicit, since only an explicit lease is kept in full."""
    if text is None:
        return default_seconds
    from loglip_cli.config.values import parse_duration

    with checks.add_error_context("--lease"):
        return parse_duration(text)


@click.command()
@OPTIONAL_STUDY
@click.option("--count", type=int, metavar="N", help="Lease up to N trials, and print them as a CSV sheet.")
@click.option("-o", "--output", type=options.OUTPUT_FILE, help="Write the sheet to this file, for `tell --csv`.")
@click.option("--lease", metavar="TIME", help="Such as 90, 2h or 7d. One day by default, and 30 for a sheet.")
@click.option("--wait", type=float, metavar="SECONDS", default=0, help="Time to wait for pending results.")
@pass_study
def ask(
    name: str, study: Study, count: int | None, output: Path | None, lease: str | None, wait: float, as_json: bool
) -> None:
    """Lease the next trial. The first line is its id, and each other line is NAME=VALUE.

    Exits with 3 once the budget is spent, and with 4 if pending results must come first.
    """
    timeout = checks.validate_float("--wait", wait, low=0)
    if count is not None or output:
        from loglip_cli import sheets

        count = checks.validate_int("--count", 1 if count is None else count, 1, limits.BATCH)
        sheets.ask_sheet(study, count, _parse_lease(lease, _SHEET_LEASE_SECONDS), timeout, output, as_json)
        return
    trial = study.ask(lease=_parse_lease(lease, limits.DEFAULT_LEASE_SECONDS), timeout=timeout)
    values = {"seed": trial.seed} | trial.params
    lines = [f"{key}={formatting.format_value(value)}".replace("\n", "\\n") for key, value in values.items()]
    print_result(as_json, describe_trial(trial), "\n".join([trial.id, *lines]))
    if sys.stdout.isatty() and not as_json:
        formatting.print_to_stderr(f"This is trial {trial.number}. `loglip tell` takes that number, or the id.")


@click.command(context_settings=_NEGATIVE_ARGUMENTS)
@STUDY
@click.argument("arguments", metavar="[TRIAL [REWARD] [NAME=VALUE...]]", nargs=-1)
@click.option("--sem", "sems", multiple=True, metavar="[NAME=]X", help="The standard error of a value, if known.")
@click.option("--param", "params", multiple=True, metavar="NAME=VALUE", help="A value used in place of the issued one.")
@click.option("--fail", metavar="REASON", help="The configuration failed. This spends budget.")
@click.option("--release", is_flag=True, help="The trial could not be run here. It is issued again.")
@click.option("--replace", is_flag=True, help="Correct the recorded result. The log keeps the old one.")
@click.option("--discard", is_flag=True, help="Remove the recorded result. Its budget stays spent.")
@click.option("--csv", "sheet", type=options.EXISTING_FILE, help="Take the results in a sheet from `ask -o`.")
@pass_study
def tell(
    name: str,
    study: Study,
    arguments: tuple[str, ...],
    sems: tuple[str, ...],
    params: tuple[str, ...],
    fail: str | None,
    release: bool,
    replace: bool,
    discard: bool,
    sheet: Path | None,
    as_json: bool,
) -> None:
    """Report the result of a trial, by its number or id. Repeating the same result is harmless.

    \b
      loglip tell oven 3 0.82
      loglip tell oven 3 yield=0.82 cost=14
      loglip tell oven --csv batch.csv
    """
    from loglip_cli import results

    if sheet:
        from loglip_cli import sheets

        has_other_input = arguments or sems or params or fail is not None or release or discard
        checks.require(not has_other_input, "--csv takes every result from the file; only --replace can be added")
        sheets.tell_sheet(study, sheet, replace, as_json)
        return
    checks.require(arguments, "give a trial's number and its result, or --csv FILE")
    trial_text, *value_texts = arguments
    action_count = bool(value_texts) + (fail is not None) + release + discard
    checks.require(action_count == 1, "give one of: a reward or NAME=VALUE outputs, --fail, --release, --discard")
    checks.require(value_texts or not sems, "--sem needs a reward")
    checks.require(not (replace and release), "--replace needs a reward or --fail")
    checks.require(not (params and (replace or release or discard)), "--param applies only to a trial's first result")
    outputs = results.parse_outputs(study.spec, value_texts, sems) if value_texts else None
    if discard:
        is_accepted, message = results.discard_result(study, trial_text)
    elif replace:
        is_accepted, message = results.replace_result(study, trial_text, outputs)
    elif release:
        is_accepted, message = results.release_trial(study, trial_text)
    else:
        is_accepted, message = results.tell_result(study, trial_text, outputs, fail or "", params)
    print_result(as_json, {"accepted": is_accepted}, message)


@click.command(context_settings=_NEGATIVE_ARGUMENTS)
@STUDY
@click.argument("trial_text", metavar="TRIAL")
@click.argument("step_number", metavar="STEP", type=int)
@click.argument("value_texts", metavar="VALUE|NAME=VALUE...", nargs=-1, required=True)
@pass_study
def step(
    name: str, study: Study, trial_text: str, step_number: int, value_texts: tuple[str, ...], as_json: bool
) -> None:
    """Report a trial's intermediate value, in a study with --max-step, and print `continue` or `stop`.

    Exits with 10 for `stop`: the trial has been pruned, or is not pending, and takes no result.
    """
    from loglip_cli import results, trial_lookup

    checks.require(study.spec.max_step, f"study {name} takes no steps, since it was created without --max-step")
    outputs, trial_id = results.parse_outputs(study.spec, value_texts), trial_lookup.find_open_id(study, trial_text)
    should_stop = trial_id is None or study.report_step(trial_id, step_number, outputs)
    if should_stop:
        trial_lookup.require_issued(study, trial_text)
    print_result(as_json, {"stop": should_stop}, "stop" if should_stop else "continue")
    if should_stop:
        raise click.exceptions.Exit(EXIT_STOP_TRIAL)


@click.command()
@STUDY
@click.argument("trial_texts", metavar="TRIAL...", nargs=-1, required=True)
@click.option("--lease", metavar="TIME", help="From now, such as 90, 2h or 7d. One day by default.")
@pass_study
def renew(name: str, study: Study, trial_texts: tuple[str, ...], lease: str | None, as_json: bool) -> None:
    """Renew the leases of trials, so that no other worker gets them. Exits with 5 if one is not leased."""
    from loglip_cli import trial_lookup

    seconds, renewed, lost = _parse_lease(lease, limits.DEFAULT_LEASE_SECONDS), list[int](), list[int]()
    for text, trial_id in zip(trial_texts, trial_lookup.find_open_ids(study, *trial_texts), strict=True):
        (renewed if trial_id and study.renew(trial_id, seconds) else lost).append(trial_lookup.parse_number(text))
    print_result(as_json, {"renewed": renewed}, f"renewed {formatting.format_trial_numbers(renewed)}" * bool(renewed))
    if lost:
        raise NotFound(f"there is no lease on {formatting.format_trial_numbers(lost)}; see `loglip log --pending`")
