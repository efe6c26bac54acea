"""New fields and options change a default study name only when set. tests/compatibility pins the released names."""

import dataclasses

import loglip
from loglip_cli.programs.program import Program
from loglip_cli.study_name import compute_default_name
from loglip_core.spec import Spec

SPEC = Spec.from_arguments({"x": loglip.Float(0, 1)}, direction="minimize", log=True)
COMMAND = ["echo", "{x}"]
NAME = compute_default_name(None, Program(COMMAND), SPEC)


def test_new_program_field_changes_the_name_only_when_set():
    @dataclasses.dataclass(frozen=True)
    class ExtendedProgram(Program):
        retry_count: int = 0
        labels: dict = dataclasses.field(default_factory=dict)

    assert compute_default_name(None, ExtendedProgram(COMMAND), SPEC) == NAME
    assert compute_default_name(None, ExtendedProgram(COMMAND, retry_count=1), SPEC) != NAME


def test_renamed_options_class_with_new_option_changes_the_name_only_when_set():
    @dataclasses.dataclass(frozen=True)
    class RenamedOptions(loglip.Guided):
        temperature: float = 1.0

    default_spec, changed_spec = (dataclasses.replace(SPEC, algorithm=RenamedOptions(temperature=t)) for t in (1, 2))
    assert compute_default_name(None, Program(COMMAND), default_spec) == NAME
    assert compute_default_name(None, Program(COMMAND), changed_spec) != NAME


def test_each_new_feature_gives_another_name_and_constraint_order_does_not():
    def compute_name(space=SPEC.space, program_options=None, **options):
        spec = Spec.from_arguments(dict(space), **{"direction": "minimize", "log": True} | options)
        return compute_default_name(None, Program(COMMAND, **program_options or {}), spec)

    choices = [["a", value] for value in ("None", None, (), (None,), (1,), (1, 2), ("1", 2), "(1, 2)")]
    parent = {"c": loglip.Choice(["a", "b"])}
    names = [
        compute_name(),
        *(compute_name(direction=None, objectives={"a": direction}) for direction in ("minimize", "maximize")),
        *(compute_name(outcome_constraints=[text]) for text in ("m <= 1", "m <= 2")),
        compute_name(parameter_constraints=["x <= 0.5"]),
        compute_name(max_step=5),
        compute_name(max_step=5, program_options={"step": "epoch"}),
        compute_name(program_options={"metrics": {"m": "a"}}),
        *(compute_name({"x": loglip.Choice(values)}) for values in choices),
        *(compute_name(parent | {"x": loglip.Float(0, 1, when=when)}) for when in (None, {"c": ["a"]}, {"c": ["b"]})),
    ]
    assert (names[0], len(set(names))) == (NAME, len(names))
    constraints = ["m <= 1", "n <= 1"]
    assert compute_name(outcome_constraints=constraints) == compute_name(outcome_constraints=constraints[::-1])
