"""The commands that exchange trials as a CSV sheet: `ask --count`, `log --pending` and `tell --csv`."""

import datetime
from dataclasses import dataclass, field, replace
from pathlib import Path

from loglip.formatting import format_count, format_trial_numbers, format_value, print_to_stderr
from loglip.study import Study
from loglip.tables.log_writer import read_previous_values, read_records
from loglip.tables.sheet import build_sheet
from loglip.tables.sheet_reader import SheetReader, SheetResult, SheetRow
from loglip_cli import results, trial_lookup
from loglip_cli.output import describe_trial, print_result
from loglip_cli.output_files import FileKind, is_stream, require_replaceable, write_table
from loglip_core import checks, inputs
from loglip_core.engine import StudyEngine
from loglip_core.errors import InvalidInput, LoglipError, NotFound
from loglip_core.space import Params
from loglip_core.trial import Record, Result
from loglip_core.trial_tracker import parse_trial_id


def ask_sheet(study: Study, count: int, lease: float, timeout: float, path: Path | None, as_json: bool) -> None:
    """Lease up to `count` trials and write their sheet. If that fails, no trial stays leased."""
    _require_no_new_results(study, path)
    trials = study.ask_batch(count, lease=lease, timeout=timeout)
    descriptions = [*map(describe_trial, trials)]
    try:
        if as_json and not path:
            print_result(True, descriptions, "")
        elif write_table(path, build_sheet(study.spec, trials), FileKind.SHEET):
            numbers = format_trial_numbers([trial.number for trial in trials])
            print_result(
                as_json, descriptions, f"{path}: {numbers}. Fill in the results, then use `loglip tell --csv`."
            )
    except (OSError, LoglipError):
        study.backend.release([(trial.id, trial.request_id) for trial in trials])
        raise
    if len(trials) < count:
        print_to_stderr(f"Only {format_count(len(trials), 'trial')} of the {count:,} requested can be issued now.")


def print_pending_trials(study: Study, path: Path | None, as_json: bool) -> None:
    _require_no_new_results(study, path)
    pending = study.backend.list_pending_trials()
    if as_json and not path:
        rows = [
            describe_trial(each.trial)
            | {
                "started": _to_datetime(each.issued_at),
                "deadline": _to_datetime(each.deadline) if each.is_leased else None,
            }
            for each in pending
        ]
        print_result(True, rows, "")
        return
    space, previous_values = study.spec.space, read_previous_values(study)
    trials = [replace(each.trial, params=space.fill_params(each.trial.params, previous_values)) for each in pending]
    if write_table(path, build_sheet(study.spec, trials), FileKind.SHEET):
        print_result(as_json, {"file": path}, "")


def _to_datetime(timestamp: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(timestamp, datetime.UTC)


def _require_no_new_results(study: Study, path: Path | None) -> None:
    """An existing table is overwritten only if it is a sheet of this study, which has all of its results."""
    if path is None or is_stream(path) or require_replaceable(path, FileKind.SHEET, FileKind.TABLE) is None:
        return
    try:
        plan = _plan_sheet(study, path)
    except LoglipError as error:
        raise InvalidInput(
            f"{path} is not overwritten, since it may have results; use another name ({error})"
        ) from None
    checks.require(
        not (plan.new or plan.changed or plan.incomplete),
        f"{path} has results that the study lacks, and is not overwritten; use `loglip tell --csv`, or another name",
    )


@dataclass
class _SheetPlan:
    """The rows of a sheet, by trial number and by their effect on the study."""

    new: dict[int, Result] = field(default_factory=dict)
    changed: dict[int, tuple[Record, SheetResult]] = field(default_factory=dict)  # They differ from the log.
    repeated: list[int] = field(default_factory=list)
    unlogged: list[int] = field(default_factory=list)  # Not pending, with no record to compare with.
    pending: list[int] = field(default_factory=list)
    incomplete: list[int] = field(default_factory=list)  # Those of `pending` that have some result cell filled.
    edits: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def _plan_sheet(study: Study, path: Path) -> _SheetPlan:
    """Validate every row against the study, and change nothing."""
    engine, plan = trial_lookup.read_engine(study), _SheetPlan()
    reader, tracked = SheetReader(path, engine.spec), engine.tracker.tracked
    with checks.add_error_context(str(path)):
        for row in reader.rows:
            _require_issued(engine, row)
        closed_numbers = {row.number for row in reader.rows} - tracked.keys()
        records = {r.number: r for r in read_records(study) if r.number in closed_numbers} if closed_numbers else {}
        issued = {
            row.number: engine.get_trial_params(tracked[row.number]) for row in reader.rows if row.number in tracked
        }
        issued |= {number: record.params for number, record in records.items() if number is not None}
        for number, result in reader.parse_results(issued).items():
            if number in records and result.params is not None:
                plan.warnings.append(
                    f"Warning: line {result.line_number} changes parameters of trial {number}, which is finished, so "
                    "they were not recorded. To correct them, use `loglip tell --discard` and `loglip add`."
                )
            if not result.is_complete:
                plan.pending += [number] * (number in tracked)
                plan.incomplete += [number] * bool(result.warning)
                plan.warnings += [f"{path}: {result.warning}"] * bool(result.warning)
            elif number in tracked:
                _plan_new_result(plan, engine, number, result, issued[number])
            elif number not in records:
                plan.unlogged.append(number)
            elif results.has_result(records[number], result.outputs):
                plan.repeated.append(number)
            else:
                plan.changed[number] = records[number], result
    plan.warnings += reader.warnings
    return plan


def _require_issued(engine: StudyEngine, row: SheetRow) -> None:
    location, trial = f"line {row.row.line_number}", engine.tracker.tracked.get(row.number)
    if row.trial_id and parse_trial_id(row.trial_id)[0] != engine.uid:
        raise NotFound(f"the sheet belongs to another study, or to a deleted one ({location}); nothing was recorded")
    if row.number >= engine.tracker.issued_count or (trial and row.trial_id not in ("", trial.id)):
        raise NotFound(
            f"this study did not issue trial {row.trial_id or row.number} ({location}); nothing was recorded"
        )


def _plan_new_result(plan: _SheetPlan, engine: StudyEngine, number: int, result: SheetResult, issued: Params) -> None:
    if result.params is not None:
        with checks.add_error_context(f"line {result.line_number}"):
            engine.spec.require_model("a result with edited parameters")
            inputs.validate_configuration(engine.spec, result.params)
        plan.edits[number] = ", ".join(
            f"{name}={format_value(value)}" + (f" in place of {format_value(issued[name])}" if name in issued else "")
            for name, value in result.params.items()
            if name not in issued or repr(issued[name]) != repr(value)
        )
    plan.new[number] = Result(engine.tracker.tracked[number].id, result.outputs, result.reason, params=result.params)


def tell_sheet(study: Study, path: Path, should_replace: bool, as_json: bool) -> None:
    """Record the new results in one transaction. Each correction is a transaction of its own, and comes first."""
    plan = _plan_sheet(study, path)
    if should_replace and plan.unlogged:
        raise InvalidInput(f"--replace needs a log, and none has {format_trial_numbers(plan.unlogged)}")
    for number, (record, result) in plan.changed.items():
        previous = results.describe_result(study.spec, record)
        if should_replace:
            study.correct(number, result.outputs)
            plan.warnings.append(f"Corrected trial {number}, which had {previous}.")
        else:
            plan.warnings.append(
                f"Warning: trial {number} already has {previous}; line {result.line_number} was not recorded. "
                "To correct it, repeat the command with --replace."
            )
    receipts = study.backend.exchange([*plan.new.values()], 0, None, None).accepted if plan.new else []
    accepted = [number for number, is_accepted in zip(plan.new, receipts, strict=True) if is_accepted]
    edited = [number for number in accepted if number in plan.edits]
    for message in (*(f"Trial {number} was edited: {plan.edits[number]}" for number in edited), *plan.warnings):
        print_to_stderr(message)
    ignored = sorted({*plan.new, *plan.repeated, *plan.unlogged} - {*accepted})
    changed_key = "replaced" if should_replace else "conflicting"
    data = {"accepted": accepted, "edited": edited, "replaced": [], "conflicting": [], "ignored": ignored}
    data |= {changed_key: [*plan.changed], "pending": plan.pending}
    labels = {changed_key: changed_key, "ignored": "already finished", "pending": "still pending"}
    counts = "".join(f", {len(data[key]):,} {label}" for key, label in labels.items() if data[key])
    print_result(as_json, data, f"{format_count(len(accepted), 'result')} accepted{counts}")
