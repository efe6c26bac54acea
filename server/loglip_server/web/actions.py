"""The actions on an existing study. Each takes a posted form, and changes nothing if it raises."""

import dataclasses
from typing import TypedDict

from starlette.datastructures import QueryParams

from loglip.formatting import format_count
from loglip_core import checks, limits
from loglip_core.errors import InvalidInput
from loglip_core.space import Float, Int
from loglip_core.trial import Measurement, Result, Reward
from loglip_server.web import forms
from loglip_server.web.context import Context
from loglip_server.web.trials import read_record

MAX_BATCH_SIZE = 100
LEASE_DAYS = 7  # A person does not renew a lease. A result is accepted after it too.


class Outcome(TypedDict, total=False):
    """What the browser does next: show a `message` or a `warning`, or open a `location`."""

    message: str
    warning: str
    location: str


def take_batch(context: Context, form: QueryParams) -> Outcome:
    count = forms.parse_int("Number of trials", form.get("count", ""))
    checks.validate_int("the number of trials", count, 1, MAX_BATCH_SIZE)
    trials = context.view.study.ask_batch(count, lease=LEASE_DAYS * 86_400, timeout=0)
    suffix = " No more are available now." * (len(trials) < count)
    return {"message": f"You have {format_count(len(trials), 'trial')} to run.{suffix}"}


def save_results(context: Context, form: QueryParams) -> Outcome:
    """A trial's fields are `number:ID`, `output:ID:NAME`, `failure:ID` and `actual:ID:NAME`. It may be left empty."""
    view, results, labels = context.view, [], []
    pending = {info.trial.id: info.trial for info in view.study.backend.list_pending_trials()}
    for trial_id in form.getlist("trial"):
        label, reason = f"Trial {form.get(f'number:{trial_id}')}", form.get(f"failure:{trial_id}", "").strip()
        texts = {name: form.get(f"output:{trial_id}:{name}", "").strip() for name in view.spec.outcomes.names}
        edits = {
            name: forms.parse_value(f"{label}, {name}", parameter, text)
            for name, parameter in view.spec.space.items()
            if (text := form.get(f"actual:{trial_id}:{name}", "").strip())
        }
        if reason and any(texts.values()):
            raise InvalidInput(f"{label} has both a result and a reason for failure: clear one of them")
        if reason or any(texts.values()):
            outputs = None if reason else forms.parse_outputs(f"{label}, ", texts)
            params = pending[trial_id].params | edits if edits and trial_id in pending else None
            results.append(Result(trial_id, outputs, reason, params=params))
            labels.append(f"{label} ({reason or ', '.join(texts.values())})")
        else:
            checks.require(not edits, f"{label} has other values but no result: enter its result, or clear them")
    checks.require(results, "type at least one result, or a reason for failure")
    accepted = view.study.backend.exchange(results, 0, None, None).accepted
    message = f"Saved {format_count(sum(accepted), 'result')}."
    if rejected := [label for label, is_accepted in zip(labels, accepted, strict=True) if not is_accepted]:
        hint = "Open it under Trials to check or correct it."
        return {"warning": f"{message} Not saved, as there is already a result: {'; '.join(rejected)}. {hint}"}
    return {"message": message}


def release_trial(context: Context, form: QueryParams) -> Outcome:
    if not context.view.study.release(form.get("trial", "")):
        return {"warning": "That trial has already been returned, or has a result."}
    return {"message": "The trial is back in the queue, and is the next to be issued."}


def correct_result(context: Context, form: QueryParams) -> Outcome:
    """Outputs that the form does not have, and the standard errors of unchanged ones, are kept."""
    view, record = context.view, read_record(context)
    values = dict(record.metrics) | ({} if record.reward is None else {view.spec.outcomes.names[0]: record.reward})
    sems = dict(record.metric_sems) | ({} if record.sem is None else {view.spec.outcomes.names[0]: record.sem})
    typed = forms.parse_outputs("", {name: form.get(f"output:{name}", "") for name in view.spec.outcomes.names})
    outputs: dict[str, Reward] = {
        name: Measurement(value, sems[name]) if name in sems and value == values[name] else value
        for name, value in (values | typed).items()
    }
    view.study.correct(_require_number(record.number), outputs)
    return {"message": "The result was corrected, and the model has relearned from the log."}


def discard_result(context: Context, _: QueryParams) -> Outcome:
    context.view.study.discard(_require_number(read_record(context).number))
    return {"message": "The result was discarded, and the model has relearned from the log."}


def _require_number(number: int | None) -> int:
    if number is None:
        raise InvalidInput("an earlier result has no trial number, so it cannot be changed")
    return number


def extend_budget(context: Context, form: QueryParams) -> Outcome:
    """The form has the budget that the user saw, so a repeated submission adds nothing."""
    increment = checks.validate_int(
        "the number of trials", forms.parse_int("Trials to add", form.get("count", "")), 1, limits.BUDGET
    )
    study = context.view.study
    study.backend.raise_budget_to(forms.parse_int("budget", form.get("budget", "")) + increment)
    return {"message": f"The budget is now {format_count(study.status().budget or 0, 'trial')}."}


def change_ranges(context: Context, form: QueryParams) -> Outcome:
    space = dict(context.view.spec.space)
    for name, parameter in space.items():
        if isinstance(parameter, Float | Int) and f"low:{name}" in form:
            parse = forms.parse_int if isinstance(parameter, Int) else forms.parse_float
            low, high = (parse(name, form.get(f"{bound}:{name}", "")) for bound in ("low", "high"))
            space[name] = dataclasses.replace(parameter, low=low, high=high)  # type: ignore[arg-type]
    checks.require(space != dict(context.view.spec.space), "no range was changed")
    context.view.study.update_spec(space=space)
    return {"message": "The ranges were changed. What the study has learned is kept."}


def pause_exploration(context: Context, _: QueryParams) -> Outcome:
    if (limit := context.view.spec.max_exploration) != 0:
        context.shared.paused_limits.put(context.view.name, limit or 1.0)
    context.view.study.update_spec(max_exploration=0)
    return {"message": "Exploration is paused. New trials repeat the recommendation or the start."}


def limit_exploration(context: Context, form: QueryParams) -> Outcome:
    percent = forms.parse_float("Percentage", form.get("percent", "").strip().removesuffix("%"))
    checks.validate_float("the percentage", percent, 0, 100)
    context.view.study.update_spec(max_exploration=None if percent == 100 else percent / 100)
    return {"message": f"Up to {percent:g}% of trials may explore."}
