"""The default study name of `loglip tune`: a file stem and a hash of everything that determines the rewards.

The hashed text is a stored format. If it changes for a command, that command silently starts a new study, so it is
written out here and depends on no class name, field order or protobuf text printer. A field or option that is not
listed here is hashed only when it differs from its default. tests/compatibility pins the names.
"""

import dataclasses
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import Message

from loglip_cli.programs.program import Program
from loglip_core.space import decode_value
from loglip_core.spec import Spec
from loglip_core.v1 import space_pb2, spec_pb2

# For each algorithm: its label in the hashed text, and the options that are always hashed, in order.
_ALGORITHM_FORMATS = {
    "guided": ("Guided", ("window", "share_seeds")),
    "logli": ("LogLi", ("window",)),
    "logli-paper": ("LogLiPaper", ("lipschitz", "noise", "delta", "pulls", "slack")),
    "hoo": ("Hoo", ("lipschitz", "noise")),
    "zooming": ("Zooming", ("lipschitz", "noise")),
    "ablin": ("ABLiN", ("lipschitz", "noise", "zooming_dimension", "pulls", "slack", "edges")),
    "ucb1": ("Ucb1", ("lipschitz", "noise", "points")),
}
_PROGRAM_FIELDS = ("command", "env", "stdin", "inputs", "outputs", "patterns", "score", "fail_on")
_LAST_SPEC_FIELD_NUMBER = 9  # Higher-numbered fields of StudySpec are hashed only when set.
_LAST_PARAMETER_FIELD_NUMBER = 5  # The same for Parameter.
_STRING_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | str.maketrans(
    {"\n": r"\n", "\r": r"\r", "\t": r"\t", '"': r"\"", "'": r"\'", "\\": r"\\"}
)
_MAX_STEM_LENGTH = 40


def compute_default_name(config_path: Path | None, program: Program, spec: Spec) -> str:
    script = next((word for word in program.command[:2] if re.fullmatch(r"[\w./-]+\.[a-zA-Z]+", word)), None)
    stem = re.sub(r"[^A-Za-z0-9]+", "-", (config_path or Path(script or program.command[0])).stem).strip("-")
    return f"{stem[:_MAX_STEM_LENGTH] or 'study'}-{_compute_hash(program, spec)}"


def _compute_hash(program: Program, spec: Spec) -> str:
    """The hash is independent of the order of parameters, constraints and keys, and of CRLF versus LF in templates."""
    message = spec.encode()
    message.outcome_constraints.sort()
    message.parameter_constraints.sort()
    program_values = [
        list(program.command),
        sorted(program.env.items()),
        program.stdin,
        sorted(program.inputs.items()),
        list(program.outputs),
        list(program.patterns),
        program.score,
        list(program.fail_on),
    ]
    space = sorted((parameter.name, _format_parameter(parameter).split()) for parameter in message.parameters)
    label, option_names = _ALGORITHM_FORMATS.get(message.algorithm, (message.algorithm, ()))
    options = ", ".join(f"{name}={getattr(spec.algorithm, name)!a}" for name in option_names)
    start = sorted((spec.start or {}).items())
    spec_text = f"{space!a}, {spec.direction!a}, {spec.seed}, {label}({options}), {start!a}, {spec.log}"
    extensions = [
        *_list_nondefault_fields(program, _PROGRAM_FIELDS),
        *_list_nondefault_fields(spec.algorithm, option_names),
        *_list_extension_fields(message),
    ]
    text = f"[{program_values!a}, ({spec_text})]" + "".join(map(ascii, extensions))
    return hashlib.blake2b(text.replace("\\r\\n", "\\n").encode(), digest_size=4).hexdigest()


def _list_nondefault_fields(instance: object, excluded_names: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    for field in sorted(dataclasses.fields(instance), key=lambda field: field.name):  # type: ignore[arg-type]
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if field.name not in excluded_names and (value := getattr(instance, field.name)) != default:
            yield field.name, sorted(value.items()) if isinstance(value, dict) else value


def _list_extension_fields(message: spec_pb2.StudySpec) -> Iterator[tuple[str, bytes]]:
    """Yield the wire bytes of the spec's and each parameter's set fields beyond the last listed field number."""
    parameters = sorted(message.parameters, key=lambda parameter: parameter.name)
    sources: list[tuple[str, Message, int]] = [("", message, _LAST_SPEC_FIELD_NUMBER)]
    sources += [(parameter.name, parameter, _LAST_PARAMETER_FIELD_NUMBER) for parameter in parameters]
    for name, source, last_number in sources:
        remainder = type(source).FromString(source.SerializeToString())
        for field, _ in source.ListFields():
            if field.number <= last_number:
                remainder.ClearField(field.name)
        if data := remainder.SerializeToString(deterministic=True):
            yield name, data


def _format_parameter(parameter: space_pb2.Parameter) -> str:
    if parameter.HasField("choice_set"):
        return " ".join(f"values {{ {_format_value(value)} }}" for value in parameter.choice_set.values)
    if parameter.HasField("tree"):
        return _format_tree(parameter.tree)
    bounds = parameter.float_range if parameter.HasField("float_range") else parameter.int_range
    fields = {"low": bounds.low, "high": bounds.high, "log": bounds.log, "step": bounds.step}
    texts = {name: _format_scalar(value) for name, value in fields.items()}
    return " ".join(f"{name}: {text}" for name, text in texts.items() if text not in ("0", "false"))


def _format_tree(node: space_pb2.TreeNode) -> str:
    label = [f"label {{ {_format_value(node.label)} }}"] if node.HasField("label") else []
    return " ".join(label + [f"children {{ {_format_tree(child)} }}" for child in node.children])


def _format_value(message: space_pb2.Value) -> str:
    value = decode_value(message)
    if value is None or isinstance(value, tuple):
        return f"bytes: {message.SerializeToString(deterministic=True).hex()}"
    label = {float: "float_value", int: "int_value", str: "string_value", bool: "bool_value"}[type(value)]
    return f"{label}: {_format_scalar(value)}"


def _format_scalar(value: float | str) -> str:
    if isinstance(value, str):
        return f'"{value.translate(_STRING_ESCAPES)}"'
    if isinstance(value, float):
        return f"{value:.15g}" if float(f"{value:.15g}") == value else f"{value:.17g}"
    return str(value).lower()
