"""What a program receives for a parameter that is inactive, None, a flag or a tuple."""

import shlex
from pathlib import Path

import pytest

import loglip
from loglip_cli.programs.program import CompiledProgram, Program
from loglip_core.spec import Spec

SPACE = {
    "model": loglip.Choice(["tree", "linear"]),
    "depth": loglip.Int(0, 9, when={"model": ["tree"]}),
    "bag": loglip.Choice([True, False], when={"model": ["tree"]}),
    "fast": loglip.Choice(["true", "false"]),
    "layers": loglip.Choice([None, (64, 0.5), ("a b", "$(touch x)")]),
    "x": loglip.Float(0, 1),
}
SPEC = Spec.from_arguments(SPACE, direction="maximize")
TREE = {"model": "tree", "depth": 0, "bag": False, "fast": "true", "layers": (64, 0.5), "x": 0.5}
LINEAR = {"model": "linear", "fast": "false", "layers": None, "x": 0.5}


def compile_program(command, **options):
    return CompiledProgram(Program(shlex.split(command), **options), SPEC, Path())


@pytest.mark.parametrize(
    ("arguments", "for_tree", "for_linear"),
    [
        ("-v --depth {depth} -x {x}", "-v --depth 0 -x 0.5", "-v -x 0.5"),
        ("-v --depth={depth} -d{depth:02d}", "-v --depth=0 -d00", "-v"),
        ("model={model} depth={depth} -- {bag}", "model=tree depth=0 -- false", "model=linear --"),
        ("{fast?--fast} {bag?--bag} {depth?--deep} ''", "--fast --deep ''", "''"),
        ("{bag?--bag={bag}} --layers {layers}", "--bag=false --layers 64,0.5", ""),
        ("-v {depth?--set} {depth?d={depth}}", "-v --set d=0", "-v"),
        ("'x={x}{depth?, d={depth}{fast?!}}'", "'x=0.5, d=0!'", "x=0.5"),
        ("""'{"x": {x}{depth?, "tree": {"d": {depth}}}}'""", """'{"x": 0.5, "tree": {"d": 0}}'""", """'{"x": 0.5}'"""),
        ("${depth?unset} {x?a:b}", "${depth?unset} {x?a:b}", "${depth?unset} {x?a:b}"),
    ],
)
def test_arguments_without_a_value_are_left_out(arguments, for_tree, for_linear):
    program = compile_program(f"echo {arguments}")
    for params, expected in (TREE, for_tree), (LINEAR, for_linear):
        assert [each.render(params) for each in program.select_invocation(params).command[1:]] == shlex.split(expected)


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("sh -c './sim --depth {depth}'", {}, "enclose the text"),
        ("echo {x},{depth}", {}, "enclose the text"),
        ("cat", {"stdin": "{depth}"}, "enclose the text"),
        ("{depth}", {}, "enclose the text"),
        ("echo --set depth={depth}", {}, "may or may not belong to --set"),
        ("echo {model?--tree}", {}, "never inactive"),
        ("echo {fast?--fast", {}, "no closing brace"),
        ("sh -c 'echo {layers?{layers}}'", {}, "the shell would run"),
        ("""sh -c 'echo {fast?"}{layers?{layers!q}}{fast?"}'""", {}, "inside double quotes"),
    ],
)
def test_ambiguous_or_unsafe_template_is_rejected(command, options, message):
    with pytest.raises(loglip.InvalidInput, match=message):
        compile_program(command, **options)


def test_combination_of_sections_that_makes_a_value_code_is_rejected_before_its_run():
    program = compile_program("sh -c {fast?true} {layers?{layers}}")
    unsafe = TREE | {"layers": ("a b", "$(touch x)")}
    program.select_invocation(unsafe)
    with pytest.raises(loglip.InvalidInput, match="the shell would run"):
        program.select_invocation(unsafe | {"fast": "false"})


def test_choice_that_an_update_adds_is_checked_before_its_run():
    program = compile_program("sh -c 'echo {model}'")
    program.select_invocation(LINEAR)
    with pytest.raises(loglip.InvalidInput, match="the shell would run"):
        program.select_invocation(LINEAR | {"model": "$(touch x)"})


def test_inactive_parameter_reaches_no_argument_variable_or_file(cli, monkeypatch):
    monkeypatch.setenv("SEED", "inherited")
    cli.script("sim", f'echo "$*|${{SEED-unset}}|$(cat)" >> {cli.directory}/calls; echo 1')
    flags = "--choice m=a,b --int seed=3:3 --when seed:m=a --env SEED={seed} --stdin '{seed?seed {seed}}'"
    cli(f"tune {flags} --maximize --budget 2 -- ./sim {{m}} --seed {{seed}}")
    assert sorted(Path("calls").read_text().splitlines()) == ["a --seed 3|3|seed 3", "b|unset|"]
