"""Standard errors, predictions and failure counts in the command line and in CSV files."""

from pathlib import Path

import pytest

import loglip
from loglip import Measurement
from loglip.evaluation.progress import ProgressDisplay
from tests.cli.conftest import X, create_line_study

SPACE = {"x": loglip.Float(0, 1)}
JSON_PROGRAM = """-- echo '{{"mean": {x}, "std": 0.5, "n": 4}}'"""


def test_tell_logs_the_standard_error(cli):
    cli("create oven --float x=0:1 --maximize --log")
    trial_id = cli.json("ask oven")["id"]
    assert "--sem needs a reward" in cli(f"tell oven {trial_id} --fail crashed --sem 1", code=2).output
    assert "sem must be from 0" in cli(f"tell oven {trial_id} 1 --sem -1", code=2).output
    cli(f"tell oven {trial_id} -1e-05 --sem 0.25")
    assert [(row["reward"], row["sem"]) for row in cli.json("log oven")] == [(-1e-5, 0.25)]


@pytest.mark.parametrize(
    "arguments",
    [
        f"--score mean --sem 'std / sqrt(n)' {JSON_PROGRAM}",
        r"--pattern '(?P<score>\S+) \+- (?P<error>\S+)' --sem error -- echo {x} +- 0.25",
        "--sem 0.25 -- echo {x}",
        f"study.toml {JSON_PROGRAM}",
    ],
)
def test_tune_computes_the_standard_error(cli, arguments):
    Path("study.toml").write_text('score = "mean"\nsem = "std / 2"\n')
    cli(f"{X} --budget 2 {arguments}")
    assert [(record.reward - record.params["x"], record.sem) for record in cli.log()] == [(0, 0.25)] * 2


@pytest.mark.parametrize(("formula", "cause"), [("-std", "must not be negative"), ("error", "the field 'error'")])
def test_run_without_a_valid_standard_error_fails(cli, formula, cause):
    assert cause in cli(f"{X} --budget 2 --score mean --sem={formula} {JSON_PROGRAM}", code=1).output


@pytest.mark.parametrize("flag", ["--sem 1", "--earlier old.csv"])
def test_algorithm_without_a_model_is_rejected_before_any_run(cli, flag):
    Path("old.csv").write_text("x,reward,sem\n0.5,1,0.1\n")
    output = cli(f"{X} --budget 2 --algorithm logli {flag} -- echo {{x}}", code=2).output
    assert "sem needs algorithm 'guided', and this study uses 'logli'" in output
    assert not Path("loglip.db").exists()


def test_exported_log_is_added_once_with_its_standard_errors(cli):
    study = create_line_study(3)
    first, second, third = study.ask_batch(3)
    study.tell(first, 1.0, metrics={"sem": 7})
    study.tell(second, Measurement(2.0, sem=0.5))
    study.fail(third)
    loglip.write_csv(study, "old.csv")
    assert [reward for _, reward in loglip.read_csv("old.csv", SPACE)] == [1.0, Measurement(2.0, 0.5), None]
    cli("create oven --float x=0:1 --maximize --log --earlier old.csv")
    cli("add oven old.csv")
    assert [(record.reward, record.sem) for record in cli.log()] == [(1, None), (2, 0.5), (None, None)]


def test_metric_named_sem_is_not_a_standard_error(tmp_path):
    study = create_line_study(1)
    study.tell(study.ask(), 1.0, metrics={"sem": 7})
    loglip.write_csv(study, tmp_path / "log.csv")
    assert loglip.records(study)[0]["sem"] == 7
    assert loglip.read_csv(tmp_path / "log.csv", SPACE)[0][1] == 1.0


def test_standard_errors_are_parsed_like_rewards(tmp_path):
    path = tmp_path / "old.csv"
    path.write_text("x;Reward;SEM\n0;1;0,5\n1;2;#DIV/0!\n1;3\n")
    assert [reward for _, reward in loglip.read_csv(path, SPACE)] == [Measurement(1, 0.5), 2, 3]
    path.write_text("x,reward,sem\n0,1,-2\n")
    with pytest.raises(loglip.InvalidInput, match="line 2, column 'sem': sem must be from 0"):
        loglip.read_csv(path, SPACE)


def test_predict_prints_the_estimate_of_the_sdk(cli):
    cli("create oven --float x=0:1 --choice n=1,2 --minimize")
    assert "no result yet" in cli("predict oven x=0.5 n=1", code=4).output
    Path("old.csv").write_text("x,n,reward\n0,1,0\n0.5,2,\n0.5,2,3\n1,1,1\n")
    cli("add oven old.csv")
    cli("export oven oven.ckpt")
    expected = loglip.Study.restore(Path("oven.ckpt").read_bytes()).predict({"x": 0.5, "n": 2})
    for arguments in "oven x=0.5 n=2", "'x=0.5, n=2'", "--checkpoint oven.ckpt n=2 x=0.5":
        prediction = cli.json(f"predict {arguments}")
        assert all(prediction[key] == getattr(expected, key) for key in ("params", "mean", "low", "high", "count"))
    assert "1 trial, and 1 that failed" in cli("predict oven x=0.5 n=2").output
    for arguments, cause in [("x=0.5", "'n'"), ("x=a n=1", "parameter 'x'"), ("x=2 n=1", "parameter 'x'")]:
        assert cause in cli(f"predict oven {arguments}", code=2).output


def test_failures_of_the_recommendation_are_shown(cli, capsys):
    study = loglip.Study({"x": loglip.Float(1, 1)}, direction="maximize", budget=12)
    for trial in study:
        assert study.fail(trial) if trial.number in (5, 8) else study.tell(trial, 1.0)
    with ProgressDisplay(study.backend):
        pass
    assert "(failed 2 times) at x=1" in capsys.readouterr().err
    Path("oven.ckpt").write_bytes(study.checkpoint())
    assert "and 2 that failed" in cli("best --checkpoint oven.ckpt").output
    assert cli.json("best --checkpoint oven.ckpt")["failure_count"] == 2
