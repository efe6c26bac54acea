"""Named outputs, corrections, updates and steps from the command line."""

import json
from pathlib import Path

import pytest

import loglip
from loglip_server import open_store

CREATE = "create a --float x=0:1 --maximize --budget 9"
CONSTRAINED = "create a --float x=0:1 --objective gain=maximize --outcome-constraint 'cost <= 0.5' --budget 99"


def read_spec():
    with open_store("loglip.db") as client:
        return client.study("a").spec


def add_grid(cli, format_outputs, header="gain,cost"):
    Path("old.csv").write_text(f"x,{header}\n" + "".join(f"{i / 20},{format_outputs(i / 20)}\n" for i in range(21)))
    cli("add a old.csv")


def test_flags_and_toml_give_the_same_spec(cli):
    cli(
        "create a --float x=0:1 --int n=1:4 --choice k=1,2 --when n:k=2 --objective p=maximize --max-step 5 "
        "--outcome-constraint 'q <= 1' --parameter-constraint 'x * n <= 3' --start x=0,k=1 --max-loss 0.1 "
        "--max-exploration 0.5"
    )
    Path("a.toml").write_text("""
        objectives = { p = "maximize" }
        outcome_constraints = ["q <= 1"]
        parameter-constraints = "x * n <= 3"
        start = { x = 0, k = 1 }
        max_step = 5
        max_loss = 0.1
        max_exploration = 0.5
        [space]
        x = { float = [0, 1] }
        n = { int = [1, 4], when = { k = 2 } }
        k = { choice = [1, 2] }
    """)
    cli("create a a.toml")
    space = {"x": loglip.Float(0, 1), "n": loglip.Int(1, 4, when={"k": [2]}), "k": loglip.Choice([1, 2])}
    options = {"outcome_constraints": ["q <= 1"], "parameter_constraints": ["x * n <= 3"], "start": {"x": 0, "k": 1}}
    limits = {"max_step": 5, "max_loss": 0.1, "max_exploration": 0.5}
    assert read_spec() == loglip.Study(space, objectives={"p": "maximize"}, **options, **limits).spec


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--maximize --when x", "--when takes NAME:PARENT=A,B"),
        ("--maximize --when y:x=1", "no parameter 'y'"),
        ("--objective gain", "--objective takes NAME="),
        ("--objective gain=up", "'maximize' or 'minimize'"),
        ("--objective gain=maximize --minimize", "not both"),
        ("--maximize --max-loss 1", "needs a start"),
    ],
)
def test_invalid_spec_is_rejected_with_the_cause(cli, flags, message):
    assert message in cli(f"create a --float x=0:1 {flags}", code=2).stderr


@pytest.mark.parametrize(("flags", "expected"), [("", False), ("--budget 5", True), ("--budget 5 --no-log", False)])
def test_create_keeps_a_log_by_default_with_a_budget(cli, flags, expected):
    cli(f"create a --float x=0:1 --maximize {flags}")
    assert read_spec().log is expected


def test_best_shows_outputs_and_margins_and_exits_with_9_if_infeasible(cli):
    cli(CONSTRAINED)
    cli("pareto", code=4)
    add_grid(cli, lambda x: f"{x},{x - 0.012}")
    best = cli.json("best")
    assert best["metrics"]["cost"]["mean"] + best["margins"]["cost <= 0.5"]["mean"] == pytest.approx(0.5)
    assert cli.json("pareto") == [best]
    assert all(text in cli("best").stdout for text in ("Expected gain:", "Expected cost:", "cost <= 0.5  binding"))
    assert "cost <= 0.5  violated" in cli("predict x=0.9").stdout

    cli("update a --outcome-constraint 'cost <= -1'")
    for subcommand in "best", "pareto":
        result = cli(subcommand, code=9)
        assert (result.stdout, "misses 'cost <= -1'" in result.stderr) == ("", True)
    assert json.loads(cli("best --json", code=9).stdout)["closest"]["params"]["x"] < 0.1


def test_pareto_prints_the_front_of_several_objectives(cli):
    cli("create a --float x=0:1 --objective gain=maximize --objective cost=minimize --log")
    add_grid(cli, lambda x: f"{x},{(x - 0.5) ** 2}")
    assert "loglip pareto" in cli("best", code=2).stderr
    front = cli.json("pareto")
    assert len(cli("pareto").stdout.splitlines()) - 2 == len(front) > 5
    assert min(estimate["params"]["x"] for estimate in front) >= 0.45
    cli("update a --outcome-constraint 'gain >= 2'")
    cli("pareto", code=9)


def test_tell_takes_named_outputs_and_edited_parameters(cli):
    cli(CONSTRAINED)
    cli("ask")
    for arguments, message in ("1", "no value for 'cost'"), ("1 cost=1 x=1", "--param x="), ("1 gain=2", "twice"):
        assert message in cli(f"tell a 0 {arguments}", code=2).stderr
    cli("tell a 0 -1e-05 cost=2 note=3 --sem cost=0.5 --param x=0.125")
    (row,) = cli.json("log")
    assert [row[name] for name in ("x", "gain", "cost", "cost_sem", "note")] == [0.125, -1e-05, 2, 0.5, 3]
    cli("tell a 0 cost=4 --replace")
    assert [(r["gain"], r["cost"], r["replaced"]) for r in cli.json("log")] == [(-1e-05, 4, "gain=-1e-05 cost=2.0")]


def test_result_is_replaced_or_discarded_by_number(cli):
    cli(CREATE)
    trials = cli.json("ask --count 3")
    assert "is pending" in cli("tell a 0 1 --replace", code=2).stderr
    assert "did not issue" in cli("tell a 3 1", code=5).stderr
    cli("tell a 0 30")
    cli("tell a 1 5")
    assert "already has the reward 30; " in cli("tell a 0 3").stderr
    assert [cli.json("tell a 0 3 --replace")["accepted"] for _ in range(2)] == [True, False]
    assert cli.json("best")["params"] == trials[1]["params"]
    assert [cli.json("tell a 1 --discard")["accepted"] for _ in range(2)] == [True, False]
    assert cli.json("best")["params"] == trials[0]["params"]
    assert cli("status").stdout == "a: 2/9 trials, 1 discarded, 1 pending\n"
    rows = [(row["reward"], row["state"], row["replaced"]) for row in cli.json("log")]
    assert rows == [(3, "completed", "reward=30.0"), (None, "discarded", "reward=5.0")]


def test_study_without_a_log_warns_of_a_second_result_and_cannot_replace_it(cli):
    cli(f"{CREATE} --no-log")
    cli("ask")
    cli("tell a 0 30")
    assert "was not recorded" in cli("tell a 0 3").stderr
    assert "no log has trial 0" in cli("tell a 0 3 --replace", code=2).stderr


def test_update_changes_only_what_is_given(cli):
    cli(f"{CREATE} --choice k=a,b --when x:k=a --parameter-constraint 'x <= 0.9' --max-exploration 0.5")
    cli("ask")
    assert "--previous n=VALUE" in cli("update a --int n=1:5", code=2).stderr
    command = "update a --float x=0:2 --int n=1:5 --previous n=3 --max-exploration none"
    assert ["already" in cli(command).stderr for _ in range(2)] == [False, True]
    spec = read_spec()
    assert spec.space["x"] == loglip.Float(0, 2, when={"k": ["a"]})
    assert (spec.parameter_constraints, spec.max_exploration) == (("x <= 0.9",), None)
    cli("tell a 0 1")
    assert cli.json("log")[0]["n"] == 3
    cli("update a --parameter-constraint ''")
    assert read_spec().parameter_constraints == ()
    Path("a.toml").write_text('direction = "minimize"')
    assert "cannot change direction" in cli("update a a.toml", code=2).stderr


def test_step_says_when_to_stop(cli):
    cli("create a --float x=0:1 --maximize --budget 40 --max-step 4")
    with open_store("loglip.db") as client:
        study = client.study("a")
        for trial in study.ask_batch(20):
            if not any(study.report_step(trial, step, trial.params["x"] * step) for step in range(1, 4)):
                study.tell(trial, trial.params["x"] * 4)
        pruned_count = study.status().pruned
    for expected, value, exit_code in ("continue\n", 100, 0), ("stop\n", -100, 10):
        assert cli(f"step a {cli.json('ask')['number']} 2 {value}", code=exit_code).stdout == expected
    cli("step a 21 3 1", code=10)
    cli("step a 22 3 1", code=5)
    assert f"{pruned_count + 1} pruned" in cli("status").stdout
    assert [cli.json("log")[-1][name] for name in ("reward", "failure", "state", "step")] == [None, None, "pruned", 2]


def test_renew_moves_the_deadline(cli):
    cli(CREATE)
    cli("ask --count 2 --lease 1m")
    cli("tell a 1 --release")
    deadline = cli.json("log --pending")[0]["deadline"]
    assert "no lease on trial 1" in cli("renew a 0 1 --lease 2d", code=5).stderr
    first, second = (row["deadline"] for row in cli.json("log --pending"))
    assert (first[:10] > deadline[:10], second) == (True, None)


def test_watch_prints_each_change_until_the_study_is_finished(cli, monkeypatch):
    cli("create a --float x=0:1 --maximize --budget 2")
    with open_store("loglip.db") as client:
        study = client.study("a")
        actions = iter([lambda: None, lambda: study.tell(study.ask(), 1), lambda: study.tell(study.ask(), 2)])
        monkeypatch.setattr("loglip_cli.subcommands.inspection.time.sleep", lambda _: next(actions)())
        lines = cli("status --watch").stdout.splitlines()
    assert [line.split()[2] for line in lines] == ["0/2", "1/2", "2/2"]
    assert "finished; best " in lines[-1]


def test_log_with_conditions_and_named_outputs_is_added_to_a_new_study(cli):
    Path("a.toml").write_text("""
        objectives = { gain = "maximize", cost = "minimize" }
        budget = 20
        [space]
        shape = { choice = [{}, [1, 2], "old"] }
        state = { float = [0, 1], when = { shape = [{}] } }
    """)
    cli("create a a.toml")
    with open_store("loglip.db") as client:
        study = client.study("a")
        for trial in study.ask_batch(10):
            study.tell(trial, {"gain": loglip.Measurement(trial.number, 0.5), "cost": -trial.number})
        study.add([({"shape": shape}, {"gain": 1, "cost": 2}) for shape in ((1, 2), "old")])
        study.discard(0)
        study.correct(1, None)
        study.update_spec(space={**study.spec.space, "n": loglip.Int(1, 3)}, previous_values={"n": 2})
        expected = [(r.params | {"n": 2}, r.metrics, r.metric_sems) for r in study.log()][1:]
        assert {params["shape"] for params, _, _ in expected} == {None, (1, 2), "old"}
        cli("log a -o log.csv")
        assert "skipped 1 row in state DISCARDED" in cli("create b a.toml --int n=1:3 --earlier log.csv").stderr
        assert [(r.params, r.metrics, r.metric_sems) for r in client.study("b").log()] == expected
    assert [cli.json(f"add {name} log.csv")["added"] for name in "ab"] == [2, 11]
    Path("a.toml").write_text(Path("a.toml").read_text().replace(', "old"', ""))
    assert "not a choice" in cli("create c a.toml --earlier log.csv").stderr


@pytest.mark.parametrize(
    ("algorithm", "message", "added_count"),
    [("guided", "2 rows outside a range, off a grid", 3), ("logli", "skipped 2 rows outside the space", 1)],
)
def test_rows_outside_the_space_inform_only_a_model(cli, algorithm, message, added_count):
    Path("old.csv").write_text("x,reward\n0.5,1\n0.55,2\n1.5,3\n")
    assert message in cli(f"create a --float x=0:1:0.1 --maximize --algorithm {algorithm} --earlier old.csv").stderr
    assert (cli.json("status")["added"], cli.json("best")["params"]) == (added_count, {"x": 0.5})


def test_file_is_recognized_after_an_update(cli):
    cli(f"{CREATE} --no-log")
    add_grid(cli, lambda x: x / 3, "reward")
    cli("update a --float x=0.3:7")
    assert cli.json("add a old.csv")["added"] == 21
