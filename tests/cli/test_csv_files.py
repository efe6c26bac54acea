"""CSV files, as people, spreadsheets and other tuners save them."""

import csv
import io
import subprocess
import sys

import optuna
import pandas as pd
import pytest

import loglip
from tests.cli.conftest import create_line_study

SPACE = {"x": loglip.Float(-1, 2000), "n": loglip.Int(1, 5000), "kind": loglip.Choice(["café", "b c"])}
CLEAN = "x,n,kind,reward\n0.5,3,café,1234.5\n-1e-05,1200,b c,\n"
RESULTS = [({"x": 0.5, "n": 3, "kind": "café"}, 1234.5), ({"x": -1e-05, "n": 1200, "kind": "b c"}, None)]


def read_data(tmp_path, data, space=SPACE, **options):
    (tmp_path / "old.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return loglip.read_csv(tmp_path / "old.csv", space, **options)


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", ",,\n,,,,,\n")),
        *(CLEAN.replace(",", delimiter) for delimiter in ("\t", "|", ", ", " ; ")),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        f"Runs of last May\n\n{CLEAN}# the end\n",
        ',Score,Kind,note,N,X\n0,"1,234.5",CAFÉ,"a\nb",3.0,.5\n1,#DIV/0!,"b c",,"1,200",\u22121E-05',
        CLEAN.replace("reward", 'reward,"wall\ntime"'),
        CLEAN.replace("x,n,kind,reward", '"x\r\n(mm)",n [-],"\nkind","reward\n"'),
        'A 5" title, "with a stray quote\n' + CLEAN,
        CLEAN.replace("\n", "\n---,---,---,---\n", 1),
        "x;n;kind;reward\n0,5;3;café;1.234,5\n-0,00001;1.200;b c;NaN",
    ],
)
def test_csv_dialect_does_not_change_the_results(tmp_path, data):
    results = read_data(tmp_path, data)
    assert results == RESULTS
    assert type(results[0][0]["n"]) is int


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "no header has a column for 'x'"),
        ("PK\x03\x04", "save the table as CSV"),
        ("x,n,kind,reward\n", "no rows under the header"),
        ("x,kind,reward\n", "a column for 'n'"),
        ("x,n,kind,loss\n", "specify which of x, n, kind, loss holds rewards"),
        ("x,n,kind,x,reward\n", "2 columns are named 'x'"),
        ("x,n,kind,reward\n0,5,3,b c,1\n", "line 2 has 5 cells"),
        ("x,n,kind,reward\n1,3\n", "line 2 has 2 cells"),
        ('x,n,kind,reward\n1,3,"b c,1\n', "the quoting is invalid"),
        ("x;n;kind;reward\n1;3;b c;1,234\n", "line 2, column 'reward': '1,234' could be a fraction or thousands"),
        ("x,n,kind,reward\n\n1,3,tea,1\n", "line 3, column 'kind'"),
        ("x,n,kind,reward\n1,3.5,b c,1\n", "line 2: parameter 'n'"),
        ("x,n,kind,reward\n1,3,b c,5 kg\n", "'5 kg' is not a number"),
        ("x,n,kind,reward\n1,3,b c,#####\n", "'#####' is not a number"),
        ("id,x,n,kind,reward\n#1,oops,3,b c,\n", "line 2, column 'x'"),
        ("id,x,n,kind,reward\n#1,0.5\n", "line 2 has 2 cells"),
        ("x,n,kind,reward\n1,3,b c,1\n0.5", "line 3 has 1 cells"),
        (
            "number,values_0,values_1,params_x,params_n,params_kind,state\n",
            "specify which of number, values_0, values_1",
        ),
        *(
            (
                f"x,n,kind,reward\n1,3,b c,980\n1,3,b c,{cell}\n".replace(",", delimiter).replace("_", ","),
                "line 3.*1250",
            )
            for delimiter in "\t;|"
            for cell in ("1.250", "1_250")
        ),
        ("x,n,kind,reward\n-7,3,b c,1\n", "skipped 1 row outside"),
    ],
)
def test_invalid_or_ambiguous_csv_is_rejected_with_the_cause(tmp_path, data, message):
    with pytest.raises(loglip.InvalidInput, match=message):
        read_data(tmp_path, data)


@pytest.mark.parametrize("rows", ['"1,000",1\n2.50,1', "1.000;1\n2,5;1", "1\xa0000;1\n2,5;1", "1.00E+03,1\n2.5,1"])
def test_numeric_choices_use_the_decimal_mark_of_the_file(tmp_path, rows):
    space, header = {"n": loglip.Choice([1, 2.5, 1000])}, "n;score\n" if ";" in rows else "n,score\n"
    assert read_data(tmp_path, header + rows, space) == [({"n": 1000}, 1), ({"n": 2.5}, 1)]
    with pytest.raises(loglip.InvalidInput, match="a fraction or thousands"):
        read_data(tmp_path, 'n,score\n"1,000",1', space)


def test_rows_outside_the_space_are_skipped_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="1 row outside the space, from line 4"):
        assert read_data(tmp_path, CLEAN.replace("reward", "loss") + "-7,3,b c,1\n", reward="loss") == RESULTS


def test_log_round_trips_exactly_and_contains_no_formula(tmp_path):
    choices = ["=1+1", "'=1+1", " @a", "-x", 'a,"b"\nc', "<b>", "", "1.0", 1, -2.5, True, "#1"]
    space = {"=c": loglip.Choice(choices), "reward": loglip.Float(-2000, 2000)}
    study = loglip.Study(space, direction="minimize", budget=1, log=True)
    results = [({"=c": value, "reward": -1.234}, index - 1.234) for index, value in enumerate(choices)]
    study.add(results)
    study.fail(trial := study.ask(), "=HYPERLINK(1)")
    loglip.write_csv(study, tmp_path / "log.csv")

    assert repr(loglip.read_csv(tmp_path / "log.csv", space)) == repr([*results, (trial.params, None)])
    cells = [cell for row in csv.reader(io.StringIO((tmp_path / "log.csv").read_text("utf-8-sig"))) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "@", "-x"))]


def test_records_convert_to_a_dataframe():
    study = create_line_study(3)
    for trial in study:
        study.tell(trial, 2 * trial.params["x"], metrics={"drag": trial.number, "x": -1})
    frame = pd.DataFrame(loglip.records(study))
    assert (frame.reward == 2 * frame.x).all()
    assert (list(frame.drag), list(frame.x_), frame.started.dt.year.min() > 2000) == ([0, 1, 2], [-1] * 3, True)


def test_records_rejects_a_study_with_no_log():
    with pytest.raises(loglip.InvalidInput, match="keeps no log"):
        loglip.records(create_line_study(3, log=False))


COLORS = {"color": loglip.Choice(["#ff0000", "#00ff00"])}
LINE = {"n": loglip.Int(1, 100)}


@pytest.mark.parametrize(
    ("space", "data", "expected"),
    [
        (LINE, "run,n,reward,note,by\n#1,10,0.5,,\n# a comment\n#2,20,,,\n#comment,,,,\n", [(10, 0.5), (20, None)]),
        (LINE, "run,n,reward,note,by\n# 1,10,0.5\n# see 3, 4 and 5\n", [(10, 0.5)]),
        (LINE, "reward,n,note,by\n#N/A,10,,\n1,20,,\n", [(10, None), (20, 1)]),
        (COLORS, "color,reward,a,b\n#ff0000,1,,\n#00FF00,,,\n# red won\n", [("#ff0000", 1), ("#00ff00", None)]),
        (COLORS, "color,reward\n#ff0000,\n", [("#ff0000", None)]),
    ],
)
def test_rows_that_begin_with_a_hash_are_read_unless_they_are_comments(tmp_path, space, data, expected):
    assert [(*params.values(), reward) for params, reward in read_data(tmp_path, data, space)] == expected


def test_unknown_choice_that_begins_with_a_hash_is_not_a_comment(tmp_path):
    with pytest.raises(loglip.InvalidInput, match="line 3, column 'color'"):
        read_data(tmp_path, "color,reward,a,b\n#ff0000,1,,\n#ff000,2,,\n", COLORS)


@pytest.mark.parametrize(
    "footer",
    [
        *(f"{label},30,1.7" for label in ("Total", "TOTAL:", "Grand Total", "Sum", "Summe", "\u5408\u8a08", "")),
        "Total,,1.7",
        "Total (rounded),30,2",
        ",,1.7",
        "Average,15,0.85\nMax,20,1.2\nStd dev,7.07,0.49",
        "Gemiddeld,15,0.85",
        "99,31,2,total",
        "Exported on 8 January",
    ],
)
def test_summary_rows_are_skipped_with_a_warning(tmp_path, footer):
    with pytest.warns(UserWarning, match="skipped . rows? with a total.*from line 4"):
        results = read_data(tmp_path, f"run,n,reward,note\n1,10,0.5\n2,20,1.2\n{footer}\n", LINE)
    assert results == [({"n": 10}, 0.5), ({"n": 20}, 1.2)]


@pytest.mark.parametrize(
    "rows", ["1,1\n2,2\n4,8\n7,11", "1,1\n2,2\n4,8\nTotal,11", "1,1\nSubtotal,1\n2,2\n4,8", "1,1\n2,2\n#3,3\n4,8"]
)
def test_totals_and_commented_rows_are_skipped_without_a_label_column(tmp_path, rows):
    with pytest.warns(UserWarning, match="skipped 1 row"):
        assert [reward for _, reward in read_data(tmp_path, f"n,reward\n{rows}", LINE)] == [1, 2, 8]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("space", "data"),
    [
        (LINE, "n,reward\n1,1\n2,2\n3,3"),
        (LINE, "n,reward\n10,1\n30,3\n20,2"),
        (LINE, "pooling,n,reward\nmax,1,5\nmean,2,6\nmax,4,7"),
        (LINE, "name,n,reward,note\na,1,5,\nb,2,6,total failure\nc,4,7,max"),
        ({"loss": loglip.Choice(["sum", "mean", "total"])}, "loss,reward\nsum,1\ntotal,2\nmean,3"),
    ],
)
def test_results_that_resemble_summaries_are_read(tmp_path, space, data):
    assert len(read_data(tmp_path, data, space)) == 3


@pytest.mark.parametrize(
    ("data", "expected_rewards"),
    [
        ("n\treward\n1\t1.250\n2\t0.5", [1.25, 0.5]),
        ("n\treward\n1\t1.250\n2\t0,5", [1250, 0.5]),
        ("n\treward\tseconds\n1\t1.250\t3,5\n2\t980\t4", [1250, 980]),
        ("n\treward\n1.000\t1.250\n2.000\t980", [1.25, 980]),
        ("n,reward\n1,1.250\n2,980", [1.25, 980]),
    ],
)
def test_decimal_mark_is_inferred_from_the_rest_of_the_file(tmp_path, data, expected_rewards):
    assert [reward for _, reward in read_data(tmp_path, data, LINE)] == expected_rewards


@pytest.mark.filterwarnings("error")
def test_values_that_miss_a_bound_or_a_choice_by_rounding_are_read(tmp_path):
    space = {"a": loglip.Float(0, 0.3), "b": loglip.Float(0.3, 1), "c": loglip.Choice([0.3, 1])}
    results = read_data(tmp_path, f"a,b,c,reward\n{0.1 + 0.2},{0.7 - 0.4},{0.1 + 0.2},1\n", space)
    assert results == [({"a": 0.3, "b": 0.3, "c": 0.3}, 1)]


TUNED_SPACE = {"lr": loglip.Float(1e-4, 1, log=True), "n": loglip.Int(1, 9)}
TUNED_RESULTS = [({"lr": 0.01, "n": 2}, 0.5), ({"lr": 0.1, "n": 4}, None)]


def create_optuna_study(storage=None):
    study = optuna.create_study(storage=storage, study_name="s")
    distributions = {
        "lr": optuna.distributions.FloatDistribution(1e-4, 1, log=True),
        "n": optuna.distributions.IntDistribution(1, 9),
    }
    for state, value, params in [
        ("COMPLETE", 0.5, {"lr": 0.01, "n": 2}),
        ("PRUNED", 0.001, {"lr": 0.02, "n": 3}),
        ("FAIL", None, {"lr": 0.1, "n": 4}),
        ("FAIL", None, {"lr": 0.2}),
        ("RUNNING", None, {"lr": 0.3, "n": 5}),
    ]:
        trial = optuna.trial.create_trial(
            state=optuna.trial.TrialState[state],
            value=value,
            params=params,
            distributions={name: distributions[name] for name in params},
            user_attrs={"lr": 1, "score": 7},
        )
        study.add_trial(trial)
    study.enqueue_trial({"lr": 0.5})
    return study


@pytest.mark.parametrize(("metric_name", "reward"), [(None, None), (None, "value"), ("loss", None), ("loss", "loss")])
@pytest.mark.parametrize("multi_index", [False, True])
def test_optuna_dataframe_is_read_by_trial_state(tmp_path, metric_name, reward, multi_index):
    study = create_optuna_study()
    if metric_name:
        with pytest.warns(optuna.exceptions.ExperimentalWarning):
            study.set_metric_names([metric_name])
    data = study.trials_dataframe(multi_index=multi_index).to_csv()
    with pytest.warns(UserWarning, match="skipped 1 row") as caught:
        assert read_data(tmp_path, data, TUNED_SPACE, reward=reward) == TUNED_RESULTS
    messages = " ".join(str(warning.message) for warning in caught)
    assert all(reason in messages for reason in ("PRUNED", "RUNNING", "WAITING", "empty parameter"))


@pytest.mark.external
@pytest.mark.parametrize("flags", [[], ["--flatten"]])
def test_output_of_optuna_trials_is_read(tmp_path, flags):
    create_optuna_study(storage := f"sqlite:///{tmp_path}/optuna.db")
    arguments = ["trials", *flags, "--study-name", "s", "--storage", storage]
    command = [sys.executable, "-c", "from optuna.cli import main; main()", *arguments]
    with pytest.warns(UserWarning, match="skipped 1 row"):
        assert read_data(tmp_path, subprocess.check_output(command), TUNED_SPACE) == TUNED_RESULTS


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(
            "Number,State,Value,Param lr,Param n,UserAttribute lr\n"
            "0,COMPLETE,0.5,0.01,2,1\n1,PRUNED,0.001,0.02,3,1\n2,FAIL,,0.1,4,\n3,RUNNING,,0.3,5,\n",
            id="optuna-dashboard",
        ),
        pytest.param(
            ",trial_index,arm_name,trial_status,generation_node,loss,lr,n\n"
            "0,0,0_0,COMPLETED,Sobol,0.5,0.01,2\n1,1,1_0,EARLY_STOPPED,Sobol,0.001,0.02,3\n2,2,2_0,FAILED,MBM,0.2,0.1,4\n"
            "3,3,3_0,ABANDONED,MBM,,0.2,4\n4,4,4_0,RUNNING,MBM,,0.3,5\n5,5,5_0,CANDIDATE,MBM,,0.3,6\n",
            id="ax",
        ),
        pytest.param(
            ",loss,timestamp,checkpoint_dir_name,done,training_iteration,trial_id,date,time_this_iter_s,time_total_s,pid,"
            "hostname,node_ip,time_since_restore,iterations_since_restore,config/lr,config/n,logdir\n"
            "0,0.5,1,,False,10,a_0,d,1,9,7,h,i,9,10,0.01,2,a_0\n1,0.001,1,,True,2,a_1,d,1,2,7,h,i,2,2,0.02,2,a_1\n"
            "2,nan,1,,False,10,a_2,d,1,9,7,h,i,9,10,0.1,4,a_2\n",
            id="ray-tune",
        ),
        pytest.param("lr,n,score,status\n0.01,2,0.5,ok\n0.1,4,0,crashed\n0.3,5,,queued\n", id="spreadsheet"),
    ],
)
def test_exports_are_read_by_trial_state(tmp_path, data):
    with pytest.warns(UserWarning, match="skipped 1 row"):
        assert read_data(tmp_path, data, TUNED_SPACE) == TUNED_RESULTS


def test_ray_config_columns_take_precedence_and_epochs_may_be_tuned(tmp_path):
    data = "score,epochs,training_iteration,config/opt/lr,config/epochs\n1,0,2,0.1,2\n2,0,5,0.2,5\n"
    results = read_data(tmp_path, data, {"opt.lr": loglip.Float(0, 1), "epochs": loglip.Int(1, 9)})
    assert results == [({"opt.lr": 0.1, "epochs": 2}, 1), ({"opt.lr": 0.2, "epochs": 5}, 2)]
