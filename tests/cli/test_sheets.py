"""`ask --count -o` and `tell --csv`: a sheet that a person fills in, however a spreadsheet saves it."""

import csv
import io
from pathlib import Path

import pytest

from loglip_server import open_store

CREATE = "create a --float heat=150:250 --float rate=0.0001:1:log --choice kind=007,=b --maximize --budget 9"


def read_sheet(path="batch.csv"):
    return list(csv.DictReader(io.StringIO(Path(path).read_text("utf-8-sig"))))


def write_sheet(rows, delimiter=",", encoding="utf-8"):
    with Path("batch.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def read_results():
    with open_store("loglip.db") as client:
        return {record.number: (record.params, record.reward) for record in client.study("a").log()}


@pytest.fixture
def trials(cli):
    cli(CREATE)
    return cli.json("ask --count 4 -o batch.csv")


@pytest.fixture
def rows(trials):
    """The sheet's rows, with each trial's number plus 0.5 as its reward."""
    return [row | {"reward": f"{row['trial']}.5"} for row in read_sheet()]


def test_sheet_has_empty_results_and_no_formula(cli, trials):
    rows = read_sheet()
    assert list(rows[0]) == ["trial", "heat", "rate", "kind", "reward", "failure", "seed", "id"]
    assert ({row["kind"] for row in rows}, {row["reward"] for row in rows}) == ({"007", "'=b"}, {""})
    assert cli("log --pending").stdout_bytes == Path("batch.csv").read_bytes()[3:]
    assert [row["params"] for row in cli.json("log --pending")] == [trial["params"] for trial in trials]


@pytest.mark.parametrize(
    ("number_format", "delimiter", "encoding"),
    [(".2f", ",", "cp1252"), (".4f", ";", "utf-8-sig"), (".2E", "\t", "utf-16"), (".4g", ",", "utf-8")],
)
def test_reformatted_sheet_has_no_edit_and_counts_once(cli, trials, rows, number_format, delimiter, encoding):
    for row in rows:
        row |= {name: format(float(row[name]), number_format) for name in ("heat", "rate")}
        row["kind"] = row["kind"].lstrip("0'")
        if delimiter == ";":
            row |= {name: row[name].replace(".", ",") for name in ("heat", "rate", "reward")}
    write_sheet([{"note": "é", **row} for row in reversed(rows)], delimiter, encoding)
    assert [cli.json("tell a --csv batch.csv")["accepted"] for _ in range(2)] == [[3, 2, 1, 0], []]
    assert read_results() == {trial["number"]: (trial["params"], trial["number"] + 0.5) for trial in trials}


def test_edited_values_are_learned(cli, trials, rows):
    edits = [{"heat": round(trials[0]["params"]["heat"])}, {"heat": 300}, {"kind": "007"}, {"kind": "=b"}]
    write_sheet([row | edit for row, edit in zip(rows, edits, strict=True)])
    assert "Trial 1 was edited: heat=300.0 in place of" in cli("tell a --csv batch.csv").stderr
    assert [params for params, _ in read_results().values()] == [t["params"] | edits[t["number"]] for t in trials]


def test_column_that_is_rounded_coarsely_is_an_edit(cli):
    cli("create a --float x=0:1 --maximize --budget 9")
    trials = cli.json("ask --count 4 -o batch.csv")
    write_sheet([row | {"x": round(float(row["x"])), "reward": 1} for row in read_sheet()])
    cli("tell a --csv batch.csv")
    for trial, (params, _) in zip(trials, read_results().values(), strict=True):
        assert params["x"] == pytest.approx(round(trial["params"]["x"]), abs=0.01)


@pytest.mark.parametrize("cell", ["", " ", "n/a", "#DIV/0!"])
def test_row_without_a_value_stays_pending(cli, rows, cell):
    rows[0]["reward"], rows[1]["reward"], rows[2]["reward"], rows[2]["failure"] = cell, "Failed", "", "burnt"
    rows[3]["failure"] = "no"
    write_sheet(rows)
    assert cli("tell a --csv batch.csv").stdout == "3 results accepted, 1 still pending\n"
    assert [(row["reward"], row["failure"]) for row in cli.json("log")] == [
        (None, "failed"),
        (None, "burnt"),
        (3.5, None),
    ]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"reward": "3 kg"}, "line 5, column 'reward'"),
        ({"heat": ""}, "line 5, column 'heat'"),
        ({"rate": "-1"}, "line 5: parameter 'rate'"),
        ({"kind": "c"}, "line 5, column 'kind'"),
        ({"failure": "looks odd"}, "line 5 has both"),
        ({"reward": "", "failure": "3.5"}, "the number 3.5 as its failure"),
        ({"trial": "2"}, "the id is that of trial 3"),
        ({"trial": "", "id": ""}, "line 5 has a result, but no trial"),
        ({"id": "", "heat": "200"}, "may be of another study"),
    ],
)
def test_invalid_row_records_nothing(cli, rows, edit, message):
    write_sheet([*rows[:3], rows[3] | edit])
    assert message in cli("tell a --csv batch.csv", code=2).stderr
    assert cli.json("status")["pending"] == 4


def test_repeated_row_must_agree(cli, rows):
    write_sheet([*rows, rows[0] | {"reward": 9}])
    assert "lines 2 and 6" in cli("tell a --csv batch.csv", code=2).stderr
    write_sheet([*rows, rows[0], dict.fromkeys(rows[0], "") | {"trial": "Mean", "heat": 200, "reward": 2}])
    assert cli.json("tell a --csv batch.csv")["accepted"] == [0, 1, 2, 3]


def test_sheet_of_an_identical_study_is_rejected(cli, rows):
    cli(CREATE.replace(" a ", " b "))
    cli("ask b --count 4")
    write_sheet(rows)
    assert "another study" in cli("tell b --csv batch.csv", code=5).stderr


def test_add_rejects_the_studys_own_sheet_and_skips_empty_rows_of_another(cli, rows):
    write_sheet([rows[0] | {"reward": ""}, *rows[1:]])
    assert "loglip tell --csv" in cli("add a batch.csv", code=2).stderr
    assert cli.json(CREATE.replace(" a ", " b "), "--earlier", "batch.csv")["added"] == 3


def test_changed_result_needs_replace(cli, rows):
    write_sheet(rows)
    cli("tell a --csv batch.csv")
    write_sheet([rows[0] | {"reward": 7}, *rows[1:]])
    assert "--replace" in cli("tell a --csv batch.csv").stderr
    assert read_results()[0][1] == 0.5
    assert cli.json("tell a --csv batch.csv --replace")["replaced"] == [0]
    assert read_results()[0][1] == 7
    write_sheet([rows[1] | {"heat": 1}])
    assert "changes parameters of trial 1" in cli("tell a --csv batch.csv --replace").stderr


def test_sheet_is_overwritten_only_after_its_results_are_recorded(cli, rows):
    write_sheet(rows, ";")
    for command in "ask --count 2", "log --pending":
        assert "not overwritten" in cli(f"{command} -o batch.csv", code=2).stderr
    assert cli.json("status")["pending"] == 4
    cli("tell a --csv batch.csv")
    cli("ask --count 2 -o absent/batch.csv", code=1)
    assert "Only 5 trials" in cli("ask --count 8 -o batch.csv").stderr
    assert [row["trial"] for row in read_sheet()] == ["4", "5", "6", "7", "8"]


def test_typed_sheet_needs_only_numbers_and_outputs(cli):
    cli("create a --float x=0:1 --objective gain=maximize --outcome-constraint 'cost <= 1' --budget 9")
    cli("ask --count 2")
    Path("typed.csv").write_text("Trial,Gain,gain sem,Cost (EUR)\n0,3,0.5,2\n1,4,,\n")
    assert "cost is empty" in cli("tell a --csv typed.csv").stderr
    assert [(row["gain"], row["gain_sem"], row["cost"]) for row in cli.json("log")] == [(3, 0.5, 2)]


def test_edited_parent_and_added_parameter_give_a_whole_configuration(cli):
    cli("create a --choice fan=on,off --int speed=1:9 --when speed:fan=on --maximize --budget 9 --start fan=on,speed=2")
    cli("ask -o batch.csv")
    cli("update a --int id=1:5 --previous id=3")
    cli("log --pending -o batch.csv")
    write_sheet([row | {"fan": "off", "reward": 1} for row in read_sheet()])
    cli("tell a --csv batch.csv")
    assert read_results() == {0: ({"fan": "off", "id": 3}, 1)}
