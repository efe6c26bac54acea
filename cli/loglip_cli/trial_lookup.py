"""Finds the trial that a command line names by its number or by its id."""

import re

from loglip.study import Study
from loglip_core import checks, inputs
from loglip_core.engine import StudyEngine
from loglip_core.errors import InvalidInput, NotFound
from loglip_core.serialization.checkpoint import restore_engine
from loglip_core.trial import Record
from loglip_core.trial_tracker import parse_trial_id

_NUMBER = re.compile(r"[0-9]{1,16}")


def parse_number(text: str) -> int:
    """Return the number of the trial that `text`, a number or an id, names."""
    if _NUMBER.fullmatch(text):
        return int(text)
    try:
        return parse_trial_id(inputs.validate_trial_id(text))[1]
    except InvalidInput:
        raise InvalidInput(f"expected a trial's number or id, got {checks.abbreviate(text)}") from None


def read_engine(study: Study) -> StudyEngine:
    """Return a copy of the study's state."""
    return restore_engine(StudyEngine, study.checkpoint())


def find_open_ids(study: Study, *texts: str) -> list[str | None]:
    """Return an id as it is. For a number, return the id if that trial can still take a result, or else None."""
    numbers = {text: number for text, number in zip(texts, map(parse_number, texts), strict=True) if text.isdigit()}
    tracked = read_engine(study).tracker.tracked if numbers else {}  # The pending trials, and the expired ones.
    ids = {text: tracked[number].id if number in tracked else None for text, number in numbers.items()}
    return [ids.get(text, text) for text in texts]


def find_open_id(study: Study, text: str) -> str | None:
    return find_open_ids(study, text)[0]


def require_issued(study: Study, text: str) -> int:
    """Return the trial's number. Raise `NotFound` if the study did not issue it, as far as its state shows."""
    tracker, number, is_id = read_engine(study).tracker, parse_number(text), not _NUMBER.fullmatch(text)
    if is_id and parse_trial_id(text)[0] != tracker.uid:
        raise NotFound(f"trial {text} belongs to another study, or to a deleted one; nothing was recorded")
    if number >= tracker.issued_count or (is_id and number in tracker.tracked and tracker.tracked[number].id != text):
        raise NotFound(f"this study did not issue trial {text}; nothing was recorded")
    return number


def find_record(study: Study, number: int) -> Record | None:
    """Return the logged result of a trial that is not pending. Raise `NotFound` if the log shows it was abandoned."""
    found, logged_count = None, 0
    spent_count = study.status().spent  # Read first, so that a concurrent result cannot make the log look incomplete.
    for record in study.log():
        logged_count += record.number is not None
        found = record if record.number == number else found
    if found is None and study.spec.log and logged_count >= spent_count:
        raise NotFound(f"trial {number} was abandoned at the limit on pending trials; nothing was recorded")
    return found
