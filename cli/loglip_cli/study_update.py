"""Implements `tune --update`: finds the stored study of a command whose space or constraints changed, and updates it.

A default name hashes the spec with which its study was created, and an update does not rename the study. So the study
of a command is found among those whose names have the same stem.
"""

import contextlib
import dataclasses
import re
from collections.abc import Callable
from typing import NamedTuple

from loglip import formatting
from loglip.remote.client import Client
from loglip.study import Study
from loglip_cli import study_setup
from loglip_cli.config import Config
from loglip_cli.study_activity import read_uid
from loglip_cli.verification.baseline import COMMAND_KEY, Baseline
from loglip_core import spec_update
from loglip_core.errors import BadCheckpoint, InvalidInput, NotFound
from loglip_core.serialization.migrations import decode_checkpoint
from loglip_core.space import Params
from loglip_core.spec import Spec, SpecChanges


class Command(NamedTuple):
    """What identifies the study of a `tune` command that has no --name."""

    spec: Spec
    compute_name: Callable[[Spec], str]  # The default name for this program and any spec.
    program_hash: str  # As in a `Baseline`'s context.


def find_study_name(client: Client, command: Command, should_update: bool) -> str:
    """Return the name of the study to update or, without `should_update`, the one to resume or to create."""
    default_name, names = command.compute_name(command.spec), client.studies()
    if default_name in names and not should_update:
        return default_name
    studies = {}
    for name in filter(re.compile(rf"{re.escape(default_name.rpartition('-')[0])}-[0-9a-f]{{8}}").fullmatch, names):
        with contextlib.suppress(NotFound, BadCheckpoint):
            if _can_belong_to(command, name, study := client.study(name)):
                studies[name] = study
    for name, study in studies.items():
        if study.backend.revision and not list_differences(study.spec, command.spec):
            return name
    if not should_update:
        return default_name
    if not studies:
        raise NotFound("--update found no study of this command; name one with --name, or omit --update to start one")
    if len(studies) > 1:
        choices = (f"{name} ({formatting.format_trial_counts(study.status())})" for name, study in studies.items())
        raise InvalidInput(f"--update found several studies of this command; give --name: {', '.join(choices)}")
    return next(iter(studies))


def _can_belong_to(command: Command, name: str, study: Study) -> bool:
    """Where the program of `study` is unknown or has a new placeholder, verification decides before any update."""
    stored, spec = study.spec, command.spec
    if any(getattr(stored, key) != getattr(spec, key) for key in ("objectives", "seed", "algorithm", "max_step")):
        return False
    if stored.space.keys() < spec.space.keys() or command.compute_name(stored) == name:
        return True
    if not study.backend.revision:
        return False
    baseline = Baseline.load(read_uid(study))
    return baseline is None or baseline.context.get(COMMAND_KEY) == command.program_hash


def list_differences(stored: Spec, requested: Spec) -> list[str]:
    return list(stored.list_differences(dataclasses.replace(requested, budget=stored.budget)))


def plan_update(name: str, stored: Spec, requested: Spec, config: Config) -> SpecChanges:
    """Return the changes that turn `stored` into `requested`, the spec of `config`. Raise an error if none can."""
    if not list_differences(stored, requested):
        return {}
    # The start is the configuration that was in use, so it also gives the previous value of an added parameter.
    previous_values = {**config.get("start", {}), **config.get("previous_values", {})}
    options = {key: getattr(requested, key) for key in study_setup.UPDATABLE_KEYS}
    changes = study_setup.build_changes(stored, config | options | {"previous_values": previous_values})
    updated, _ = spec_update.apply_changes(stored, changes)
    if differences := list_differences(updated, requested):
        raise InvalidInput(
            f"--update changes only the space and the constraints, and in study {name}, {differences[0]}"
        )
    return changes


def read_previous_values(study: Study) -> Params:
    """Return the value that each parameter of `study` had before an update added it."""
    if not study.backend.revision:
        return {}
    return spec_update.SpecHistory.decode(decode_checkpoint([study.checkpoint()]).history).previous_values
