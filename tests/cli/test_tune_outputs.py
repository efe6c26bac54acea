"""`loglip tune` with objectives and constraints on named outputs, and with a stopping criterion."""

from pathlib import Path

import pytest

from loglip_cli.programs.scoring import RunFailure, Scorer
from loglip_core.trial import Measurement
from tests.cli.conftest import X

PATTERNS = r"--pattern 'gain (?P<gain>\S+)' --pattern 'load (?P<load>\S+)'"


def write_program(cli, factor):
    cli.script("sim", f'echo gain $1; awk "BEGIN {{ print \\"load\\", {factor} * $1 }}"')


def compute_outputs(output, names, patterns=(), score=None, **options):
    scorer = Scorer(patterns, score, (), ["n", "inactive"], output_names=names, **options)
    stream = scorer.create_stream("stdout")
    stream.feed(output.encode())
    stream.close()
    return scorer.compute_reward([stream], {"n": 7}, 1.5)


@pytest.mark.parametrize(
    ("output", "names", "options", "expected"),
    [
        ("m=2\n5", ["reward", "m"], {"patterns": [r"m=(?P<m>\S+)"]}, (5, {"m": 2}, None)),
        ("a=1 m=2", ["reward", "m"], {"patterns": [r"a=(?P<a>\S+) m=(?P<m>\S+)"]}, (1, {"a": 1, "m": 2}, None)),
        ('{"a": 1, "b": 2}', ["b", "n"], {}, (2, {"a": 1, "b": 2, "n": 7}, None)),
        ('{"v": {"loss": [3]}, "a.b": 4}', ["v.loss.0", "a.b"], {}, (3, {"v.loss.0": 3, "a.b": 4}, None)),
        (
            '{"a": 4, "s": 1}',
            ["a", "t"],
            {"metrics": {"t": "seconds() * a"}, "metric_sems": {"a": "s / 2", "t": "s"}},
            (4, {"a": Measurement(4, 0.5), "t": Measurement(6, 1), "s": 1}, 0.5),
        ),
    ],
)
def test_outputs_come_from_groups_fields_parameters_and_formulas(output, names, options, expected):
    assert compute_outputs(output, names, **options) == expected


@pytest.mark.parametrize(
    ("output", "options", "reason"),
    [
        ('{"a": 1}', {}, "has the field 'b'"),
        ('{"a": 1, "b": 1}\n{"a": 1, "b": NaN}', {}, "b is nan"),
        ('{"a": 1}', {"metrics": {"b": "inactive"}}, "is inactive"),
    ],
)
def test_run_fails_without_a_value_for_each_modeled_output(output, options, reason):
    with pytest.raises(RunFailure, match=reason):
        compute_outputs(output, ["a", "b"], **options)


def test_constraint_bounds_the_recommendation_and_is_verified_on_resuming(cli):
    line = f"{X} {PATTERNS} --outcome-constraint 'load <= 1' --budget {{}} -- ./sim {{{{x}}}}"
    write_program(cli, 2)
    result = cli(line.format(12))
    assert 0.4 < cli.json("best")["params"]["x"] <= 0.5
    assert ("load <= 1: " in result.stderr, "Constraints, all met" in result.stdout) == (True, True)
    write_program(cli, 3)
    assert "gave load = " in cli(line.format(13), code=1).stderr
    assert len(cli.log()) == 12


def test_no_feasible_configuration_has_an_exit_code_and_loses_no_result(cli):
    write_program(cli, 2)
    assert (
        "load <= -1"
        in cli(f"{X} {PATTERNS} --outcome-constraint 'load <= -1' --budget 4 -- ./sim {{x}}", code=9).stderr
    )
    assert len(cli.log()) == 4


@pytest.mark.parametrize("flags", ["", "--no-log"])
def test_several_objectives_print_the_front_and_are_verified(cli, flags):
    line = f"tune --float x=0:1 {flags} {PATTERNS} --objective gain=maximize --objective load=minimize --budget 5"
    write_program(cli, 2)
    front = cli.json(f"{line} -- ./sim {{x}}")
    assert len(front) > 1
    assert all(each["metrics"]["load"]["mean"] == pytest.approx(2 * each["params"]["x"], abs=0.01) for each in front)
    write_program(cli, 3)
    assert "gave load = " in cli(f"{line} -- ./sim {{x}}", code=1).stderr


def test_stale_file_is_detected_in_a_constrained_output(cli):
    path = cli.directory / "load.txt"
    cli.script("sim", f"[ $2 -ge 2 ] || echo load $1 > {path}; cat {path}; echo gain $1")
    cli(f"{X} {PATTERNS} --outcome-constraint 'load <= 5' --budget 6 -- ./sim {{x}} {{trial}}")
    assert all(record.metrics["load"] == record.params["x"] for record in cli.log() if record.reward is not None)
    assert any("the run read load.txt" in record.reason for record in cli.log())


def test_target_stops_the_command_and_says_so(cli):
    Path("study.toml").write_text('direction = "maximize"\ntarget = 0.5\nbudget = 50\ncommand = "echo {x}"')
    assert "The target of 0.5 was reached" in cli("tune study.toml --float x=0:1 --quiet").stderr
    assert (cli.json("best")["mean"] >= 0.5, len(cli.log()) < 50) == (True, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--objective a=maximize --score b", "write --metric a=FORMULA"),
        ("--maximize --metric reward=a", "give --score"),
        ("--maximize --metric-sem a=b", "no objective or constraint"),
        ("--maximize --step epoch", "needs --max-step"),
        ("--maximize --max-step 5 --score seconds()", "needs --step"),
        ("--objective a=maximize --objective b=maximize --target 1", "one objective"),
        ("--maximize --fresh --update", "not both"),
        ("--maximize --previous x=1", "needs --update"),
    ],
)
def test_invalid_flags_are_rejected_before_any_file_is_created(cli, flags, message):
    assert message in cli(f"tune --float x=0:1 {flags} -- echo {{x}}", code=2).stderr
    assert not list(cli.directory.iterdir())
