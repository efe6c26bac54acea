"""Validates an update of a study's spec, and keeps what later calls need to know of the specs that it replaced."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self, cast

from loglip_core import checks, limits
from loglip_core.errors import InvalidInput
from loglip_core.space import Params, Space, decode_value, encode_value
from loglip_core.spec import Spec, SpecChanges, SpecOptions, validate_changes
from loglip_core.v1 import checkpoint_pb2


@dataclass(frozen=True)
class SpecHistory:
    revision: int = 0  # The number of updates.
    interface_revision: int = 0  # The latest one that added or removed a parameter, or added a modeled output.
    fingerprints: tuple[int, ...] = ()  # Of the latest earlier specs.
    previous_values: Params = field(default_factory=dict)  # Of each added parameter, before it was added.
    request_hashes: tuple[int, ...] = ()  # Of the latest updates.

    def add_revision(self, old: Spec, new: Spec, previous_values: Params, request_hash: int | None) -> Self:
        fingerprint = old.compute_fingerprint()
        fingerprints = (*(each for each in self.fingerprints if each != fingerprint), fingerprint)
        has_new_name = list(new.space) != list(old.space) or not set(new.outcomes.names) <= set(old.outcomes.names)
        return type(self)(
            self.revision + 1,
            self.revision + 1 if has_new_name else self.interface_revision,
            fingerprints[-limits.SPEC_REVISIONS :],
            {name: value for name, value in (self.previous_values | previous_values).items() if name in new.space},
            (self.request_hashes + (() if request_hash is None else (request_hash,)))[-limits.RECENT_UPDATES :],
        )

    def encode(self) -> checkpoint_pb2.SpecHistory | None:
        if not self.revision:
            return None
        return checkpoint_pb2.SpecHistory(
            revision=self.revision,
            interface_revision=self.interface_revision,
            fingerprints=self.fingerprints,
            previous_values={name: encode_value(value) for name, value in self.previous_values.items()},
            request_hashes=self.request_hashes,
        )

    @classmethod
    def decode(cls, message: checkpoint_pb2.SpecHistory) -> Self:
        checks.check_limit("the number of previous values", len(message.previous_values), limits.PARAMETERS)
        return cls(
            checks.validate_int("the spec's revision", message.revision, 0, limits.BUDGET),
            checks.validate_int("interface_revision", message.interface_revision, 0, message.revision),
            tuple(message.fingerprints[-limits.SPEC_REVISIONS :]),
            {name: decode_value(value) for name, value in message.previous_values.items()},
            tuple(message.request_hashes[-limits.RECENT_UPDATES :]),
        )


def apply_changes(spec: Spec, changes: SpecChanges) -> tuple[Spec, Params]:
    """Return the updated spec, and the previous value of each parameter that it adds."""
    changes = validate_changes(changes)
    parameters, given_values = changes.pop("space", spec.space), changes.pop("previous_values", {})
    options = {**spec.get_options(), **changes}
    # The order of the existing parameters is kept, so that an update which only reorders them changes nothing.
    space = Space({name: parameters[name] for name in (*spec.space, *parameters) if name in parameters})
    if removed := [name for name in spec.space if name not in space and not spec.space.is_inactive_in(name, space)]:
        raise InvalidInput(
            f"the new space lacks parameter {removed[0]!r}, whose effect the results so far include; "
            "to stop tuning it, give it a single value"
        )
    previous_values = _validate_previous_values(spec.space, space, given_values)
    if spec.start is not None:
        options["start"] = space.fill_params(spec.start, previous_values)
    updated = _build_spec(space, cast(SpecOptions, options))
    checks.check_limit("the size of the spec in bytes", len(updated.serialized), limits.SPEC_BYTES)
    if is_model_changed(spec, updated):
        spec.require_stationary_model("an update of the space or the constraints")
    return updated, previous_values


def is_model_changed(old: Spec, new: Spec) -> bool:
    """Whether an algorithm that was built for `old` cannot continue under `new`."""
    old_problem, new_problem = ((dict(each.space), each.parameter_constraints, each.outcomes) for each in (old, new))
    return old_problem != new_problem


def _build_spec(space: Space, options: SpecOptions) -> Spec:
    """A start that the update puts outside the space is dropped, unless `max_loss` or a constraint refers to it."""
    try:
        return Spec.from_arguments(space, **options)
    except InvalidInput as error:
        try:
            return Spec.from_arguments(space, **(options | SpecOptions(start=None)))
        except InvalidInput:
            raise error from None


def _validate_previous_values(old: Space, new: Space, values: Mapping[str, object]) -> Params:
    for name in values:
        checks.require(name in new and name not in old, f"previous_values has {name!r}, which is not a new parameter")
    previous_values = {}
    for name in (name for name in new if name not in old):
        if name in values:
            with checks.add_error_context(f"the previous value of parameter {name!r}"):
                previous_values[name] = new[name].normalize_observation(values[name])
        elif not new.is_inactive_in(name, old):
            raise InvalidInput(f"parameter {name!r} is new, so previous_values must have the value that it had so far")
    return previous_values
