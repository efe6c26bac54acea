"""The form that creates a study."""

import contextlib
from typing import Any

from starlette.datastructures import QueryParams

from loglip_core import checks
from loglip_core.errors import AlreadyExists, InvalidInput, NotFound
from loglip_core.space import Choice, Float, Int, Parameter, Value
from loglip_server.web import forms
from loglip_server.web.actions import Outcome
from loglip_server.web.context import Context

_PARAMETER_FIELDS = "name", "kind", "low", "high", "step", "scale", "values", "start"


def render_form(context: Context) -> str:
    return context.render("new_study.html")


def create_study(context: Context, form: QueryParams) -> Outcome:
    name, client = form.get("study", "").strip(), context.shared.reader.client
    rows = _index_by_name("parameter", forms.list_rows(form, "parameter-", *_PARAMETER_FIELDS))
    objectives = _index_by_name("objective", forms.list_rows(form, "objective-", "name", "direction"))
    space = {key: _parse_parameter(row) for key, row in rows.items()}
    start = {
        key: forms.parse_value(f"{key}, current value", space[key], row["start"])
        for key, row in rows.items()
        if row["start"]
    }
    if start and (missing := [key for key in space if key not in start]):
        raise InvalidInput(f"give a current value for every parameter or for none; {missing[0]} has none")
    budget = form.get("budget", "").strip()
    with contextlib.suppress(NotFound):  # `create_study` would join a study that has the same arguments.
        client.study(name)
        raise AlreadyExists(f"there is already a study named {name!r}: choose another name")
    client.create_study(
        name,
        space,
        objectives={key: row["direction"] for key, row in objectives.items()},
        outcome_constraints=forms.split_lines(form.get("outcome_constraints", "")),
        parameter_constraints=forms.split_lines(form.get("parameter_constraints", "")),
        budget=forms.parse_int("Budget", budget) if budget else None,
        start=start or None,
        log=True,
    )
    return {"location": forms.build_url("/study/results", name=name)}


def _index_by_name(noun: str, rows: list[dict[str, str]]) -> dict[str, dict[str, str]]:
    """Skip the rows in which nothing was typed."""
    rows_by_name: dict[str, dict[str, str]] = {}
    for row in rows:
        if any(text for key, text in row.items() if key not in ("kind", "scale", "direction")):
            checks.require(row["name"], f"every {noun} needs a name")
            checks.require(row["name"] not in rows_by_name, f"two {noun}s are named {row['name']!r}")
            rows_by_name[row["name"]] = row
    checks.require(rows_by_name, f"add at least one {noun}")
    return rows_by_name


def _parse_parameter(row: dict[str, str]) -> Parameter:
    name = row["name"]
    if row["kind"] == "choice":
        return Choice([_parse_choice(text.strip()) for text in row["values"].split(",") if text.strip()])
    range_type, parse = (Int, forms.parse_int) if row["kind"] == "int" else (Float, forms.parse_float)
    options: dict[str, Any] = {"step": parse(f"{name}, step", row["step"])} if row["step"] else {}
    bounds: list[Any] = [parse(f"{name}, from", row["low"]), parse(f"{name}, to", row["high"])]
    return range_type(*bounds, log=row["scale"] == "log", **options)


def _parse_choice(text: str) -> Value:
    """Return a number only if it prints as `text`, so that a code such as 007 or 1e3 stays as it was typed."""
    for number_type in int, float:
        with contextlib.suppress(ValueError):
            if repr(number := number_type(text)) == text and text[-1].isdigit():
                return number
    return text
