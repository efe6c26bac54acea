"""Converts the arguments of `update_spec` to and from the fields of `UpdateSpecRequest`."""

from typing import Any, cast

from loglip.remote import wire
from loglip.v1 import service_pb2 as pb
from loglip_core import checks
from loglip_core.space import Space
from loglip_core.spec import SpecChanges, validate_changes
from loglip_core.v1 import spec_pb2

# The options that an update can change, each with its value when its field is cleared.
_CLEARED_VALUES: dict[str, object] = {
    "parameter_constraints": (),
    "outcome_constraints": (),
    "max_exploration": None,
    "max_loss": None,
    "log": False,
}


def encode_changes(changes: SpecChanges) -> dict[str, Any]:
    options: dict[str, Any] = dict(validate_changes(changes))
    previous_values = wire.encode_params(options.pop("previous_values", {}))
    if "space" in options:
        options["parameters"] = options.pop("space").encode()
    cleared_fields = [name for name, value in _CLEARED_VALUES.items() if name in options and options[name] == value]
    message = spec_pb2.StudySpec(**options)
    return {"changes": message, "cleared_fields": cleared_fields, "previous_values": previous_values}


def decode_changes(request: pb.UpdateSpecRequest) -> SpecChanges:
    changes: dict[str, Any] = {}
    updatable = ", ".join(_CLEARED_VALUES)
    for name in request.cleared_fields:
        checks.require(name in _CLEARED_VALUES, f"cleared_fields has {checks.abbreviate(name)}; it takes {updatable}")
        changes[name] = _CLEARED_VALUES[name]
    for field, value in request.changes.ListFields():
        checks.require(field.name not in changes, f"{field.name} is both set and cleared")
        if field.name == "parameters":
            changes["space"] = Space.decode(value)
        else:
            message = f"{field.name} cannot be updated; these can: parameters, {updatable}"
            checks.require(field.name in _CLEARED_VALUES, message)
            changes[field.name] = value[:] if field.name.endswith("_constraints") else value
    if request.previous_values:
        changes["previous_values"] = wire.decode_params(request.previous_values)
    return cast(SpecChanges, changes)
