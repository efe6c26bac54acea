"""Rejects the requests of a version-1 client, such as release 0.1.0, whose response that client would misread."""

from loglip_core.engine import StudyEngine
from loglip_core.errors import InvalidInput
from loglip_core.space import Choice
from loglip_core.spec import Spec

_LAST_VERSION1_SPEC_FIELD = 9  # In `StudySpec`.


def require_version1_spec(name: str, spec: Spec) -> None:
    """Raise `InvalidInput` unless `spec` has only fields and values that version 1 defines."""
    fields = [field.name for field, _ in spec.encode().ListFields() if field.number > _LAST_VERSION1_SPEC_FIELD]
    if feature := ", ".join(fields) or _find_version2_parameter(spec):
        raise InvalidInput(
            f"study {name!r} has {feature}, which this client cannot read: "
            "upgrade loglip, or in another client set contract_version to 2"
        )


def require_version1_columns(name: str, engine: StudyEngine) -> None:
    """Raise `InvalidInput` unless packed trials have one plain value for each parameter of every revision."""
    feature = "a parameter or an output that an update added" if engine.interface_revision else ""
    if feature := feature or _find_version2_parameter(engine.spec):
        raise InvalidInput(
            f"study {name!r} has {feature}, so this client cannot evaluate its trials: "
            "upgrade loglip, or in another client set revision"
        )


def _find_version2_parameter(spec: Spec) -> str:
    for name, parameter in spec.space.items():
        if parameter.when:
            return f"the conditional parameter {name!r}"
        if isinstance(parameter, Choice) and not {type(None), tuple}.isdisjoint(map(type, parameter.values)):
            return f"None or a tuple among the choices of {name!r}"
    return ""
