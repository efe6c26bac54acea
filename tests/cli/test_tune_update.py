"""`loglip tune --update` changes the space or the constraints of a command's study, and keeps its results."""

from pathlib import Path

from tests.cli.conftest import X

WIDE = "tune --float x=0:2 --maximize"


def list_trial_counts(cli):
    return sorted(summary["completed"] for summary in cli.json("list"))


def test_update_keeps_results_and_the_updated_command_resumes(cli):
    cli(f"{X} --budget 4 -- echo {{x}}")
    cli(f"{X} --budget 1 -- echo -{{x}}")
    cli(f"{X} --budget 1 --seed 1 -- echo {{x}}")
    assert cli.json(f"{WIDE} --budget 9 --update -- echo {{x}}")["params"]["x"] > 1
    cli(f"{WIDE} --budget 10 --update -- echo {{x}}")
    cli(f"{WIDE} --budget 11 -- echo {{x}}")
    assert "keeps its own spec" in cli(f"{X} --budget 12 -- echo {{x}}").stderr
    assert cli.json("tune --float x=0:0.5 --maximize --budget 14 --update -- echo {x}")["params"]["x"] <= 0.5
    assert list_trial_counts(cli) == [1, 1, 14]
    cli("tune --float x=0:0.5 --maximize --budget 2 -- echo 1{x}")
    assert list_trial_counts(cli) == [1, 1, 2, 14]


def test_changed_range_starts_a_new_study_and_an_ambiguous_update_is_rejected(cli):
    cli(f"{X} --budget 2 -- echo {{x}}")
    assert "found no study" in cli(f"{WIDE} --update -- echo -{{x}}", code=5).stderr
    cli(f"{WIDE} --budget 1 -- echo {{x}}")
    assert "give --name" in cli(f"{WIDE} --budget 3 --update -- echo {{x}}", code=2).stderr
    assert list_trial_counts(cli) == [1, 2]


def test_added_parameter_is_verified_with_its_previous_value(cli):
    line = f"{X} --int n=1:3 --update --budget 5"
    cli(f"{X} --budget 3 -- echo 2{{x}}")
    assert "--previous" in cli(f"{line} -- echo {{n}}{{x}}", code=2).stderr
    assert "the program has changed" in cli(f"{line} --previous n=1 -- echo {{n}}{{x}}", code=1).stderr
    assert list(cli.json("best")["params"]) == ["x"]
    cli(f"{line} --previous n=2 -- echo {{n}}{{x}}")
    cli(f"{X} --int n=1:3 --budget 6 -- echo {{n}}{{x}}")
    assert list_trial_counts(cli) == [6]


def test_constraint_is_added_to_an_output_that_was_only_logged(cli):
    study = """direction = "maximize"\nscore = "gain"\ncommand = ["echo", '{"gain": {x}, "load": {x}}']\n"""
    Path("study.toml").write_text(study)
    cli("tune study.toml --float x=0:1 --budget 6")
    Path("study.toml").write_text(f"{study}outcome_constraints = ['load <= 0.5']")
    assert cli.json("tune study.toml --float x=0:1 --budget 9 --update")["params"]["x"] <= 0.5
    assert list_trial_counts(cli) == [9]


def test_update_of_a_fixed_option_changes_nothing(cli):
    cli(f"{X} --name n --budget 1 -- echo {{x}}")
    assert "direction" in cli("tune --float x=0:2 --minimize --name n --update -- echo {x}", code=2).stderr
    assert "start is None" in cli(f"{WIDE} --start x=1 --name n --update -- echo {{x}}", code=2).stderr
    assert "keeps its own" not in cli(f"{X} --name n --budget 1 -- echo {{x}}").stderr
