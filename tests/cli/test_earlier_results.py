"""Each row of a file of earlier results reaches a study once, by `add` or by `--earlier`."""

import csv
import random
import subprocess
import sys
from pathlib import Path

import pytest

from loglip_server import open_store

CREATE = "create a --float x=0:1 --maximize --algorithm logli"

# Runs the CLI, and kills it when it is about to add its second batch of rows.
KILL_AFTER_FIRST_BATCH = """
import os, signal, sys
from loglip_cli import main
from loglip_server import open_store

with open_store("loglip.db") as client:
    backend_class = type(client.study("a").backend)
add, batches = backend_class.add, []
def add_or_kill(self, results, **options):
    batches.extend(results[:1])
    if len(batches) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    add(self, results, **options)
backend_class.add = add_or_kill
main(sys.argv[1:])
"""


def generate_rows(row_count, seed=0):
    rng = random.Random(seed)
    return [(rng.random(), rng.gauss(0, 1)) for _ in range(row_count)]


def generate_binary_rows(row_count, seed=0):
    rng = random.Random(seed)
    return [(rng.choice([0.25, 0.75]), rng.choice([0, 1])) for _ in range(row_count)]


def write_rows(rows, path="old.csv"):
    Path(path).write_text("x,reward\n" + "".join(f"{x},{reward}\n" for x, reward in rows))
    return path


def add_without_keys(rows):
    """Add as release 0.1.0 did."""
    with open_store("loglip.db") as client:
        client.study("a").add([({"x": x}, reward) for x, reward in rows])


def count_added(cli):
    return cli.json("status a")["added"]


@pytest.fixture(params=["--log", "--no-log"])
def create(request, cli):
    cli(command := f"{CREATE} {request.param}")
    return command


@pytest.fixture(params=["add", "--earlier"])
def add(request, create):
    return "add a" if request.param == "add" else f"{create} --earlier"


@pytest.mark.parametrize("generate", [generate_rows, generate_binary_rows])
def test_repeated_sorted_resaved_or_appended_file_adds_each_row_once(cli, add, generate):
    rows = generate(20) * 2  # Equal rows within a file are replicates.
    for same_rows in rows, rows, sorted(rows):
        assert cli.json(add, write_rows(same_rows))["added"] == 40
    resaved = "".join(f"{reward:.15g};note;{x:.15g}\r\n".replace(".", ",") for x, reward in rows)
    Path("copy.csv").write_bytes(f"Reward;Note;X\r\n{resaved}".encode("utf-16"))
    assert cli.json(add, "copy.csv")["added"] == 40
    result = cli(add, write_rows([*rows, *rows[:3], *generate(2, seed=1)]))
    assert "already had 40 rows; added 5" in result.stderr
    assert count_added(cli) == 45


@pytest.mark.parametrize(
    ("edit", "path"),
    [
        pytest.param(lambda rows: [(rows[0][0], 9), *rows[1:]], "fixed.csv", id="reward"),
        pytest.param(lambda rows: [*rows[:-1], (0.5, rows[-1][1])], "fixed.csv", id="parameter"),
        pytest.param(lambda rows: [(rows[0][0], 9), *rows[1:], (0.5, 1)], "fixed.csv", id="reward and new row"),
        pytest.param(lambda rows: rows[:-1], "fixed.csv", id="deleted row"),
        pytest.param(lambda rows: [(f"{x:.9g}", f"{reward:.9g}") for x, reward in rows], "fixed.csv", id="rounded"),
        pytest.param(lambda rows: [(x, -reward) for x, reward in rows], "old.csv", id="every reward"),
    ],
)
def test_corrected_file_is_rejected(cli, add, edit, path):
    cli(add, write_rows(rows := generate_rows(12)))
    assert "cannot be replaced" in cli(add, write_rows(edit(rows), path), code=2).stderr
    assert count_added(cli) == 12


def test_corrected_file_with_binary_rewards_is_rejected(cli, add):
    cli(add, write_rows(rows := generate_binary_rows(100)))
    cli(add, write_rows([(rows[0][0], 1 - rows[0][1]), *rows[1:]]), code=2)
    assert count_added(cli) == 100


def test_tune_rejects_a_corrected_file_before_it_runs_a_trial(cli):
    tune = "tune --float x=0:1 --maximize --earlier old.csv --budget {} -- echo {{x}}"
    write_rows([(0.1, 1), (0.2, 2)])
    cli(tune.format(1))
    write_rows([(0.1, 10), (0.3, 20)])
    assert "not the 2 earlier results" in cli(tune.format(2), code=2).stderr
    assert cli.json("status")["completed"] == 1


def test_independent_files_are_added_whole(cli, create):
    design = [x for x, _ in generate_rows(12)]
    for day in range(3):
        replicates = [(x, reward) for x, (_, reward) in zip(design, generate_rows(12, seed=day + 1), strict=True)]
        cli("add a", write_rows([(0.5, 1), *replicates], f"day{day}.csv"))  # With one deterministic baseline row.
        cli("add a", write_rows(generate_binary_rows(100, seed=day), f"clicks{day}.csv"))
        cli("add a", write_rows(generate_rows(5, seed=day + 10), "reused.csv"))
    assert count_added(cli) == 3 * (13 + 100 + 5)


def test_force_adds_every_row_each_time(cli, create):
    write_rows(generate_rows(3))
    assert [cli.json(f"add a old.csv {flag}")["added"] for flag in ("--force", "--force", "", "--force")] == [
        3,
        6,
        6,
        9,
    ]


def test_log_identifies_inserted_rows_and_merged_files(cli):
    cli(f"{CREATE} --log")
    first, second, third = (generate_rows(10, seed) for seed in range(3))
    cli("add a", write_rows(first))
    cli("add a", write_rows(second))
    assert cli.json("add a", write_rows(sorted(first + second + third)))["added"] == 30
    assert sorted(row["reward"] for row in cli.json("log a")) == sorted(reward for _, reward in first + second + third)


def run_trials(name, rewards):
    with open_store("loglip.db") as client:
        study = client.study(name)
        for reward in rewards:
            study.tell(study.ask(), reward)


@pytest.mark.parametrize("generate", [generate_rows, generate_binary_rows])
def test_own_log_is_not_added_again(cli, generate):
    rewards = [reward for _, reward in generate(30)]
    cli(f"{CREATE} --log --earlier", write_rows(generate(5)))
    run_trials("a", rewards)
    cli("log a -o log.csv")
    run_trials("a", rewards[:5])
    assert "already had 35 rows; added 0" in cli("add a log.csv").stderr

    header, *rows = csv.reader(Path("log.csv").read_text("utf-8-sig").splitlines())
    Path("part.csv").write_text("\n".join(map(",".join, [header, *rows[::-2], ["", "0.5", "7"]])))
    assert cli.json("add a part.csv")["added"] == 6
    rows[-1][header.index("reward")] = "99"
    Path("edited.csv").write_text("\n".join(map(",".join, [header, *rows])))
    assert "`loglip tell STUDY 29 REWARD --replace`" in cli("add a edited.csv", code=2).stderr


def test_own_log_is_recognized_without_its_other_columns(cli):
    cli(f"{CREATE} --log")
    run_trials("a", [reward for _, reward in generate_rows(10)])
    assert cli.json("add a", write_rows((row["x"], row["reward"]) for row in cli.json("log a")))["added"] == 0


def test_log_is_added_to_a_sibling_study_but_not_to_its_own_checkpoint(cli):
    for name in "ab":
        cli(CREATE.replace(" a ", f" {name} "), "--log")
        run_trials(name, range(10))
    cli("log a -o log.csv")
    assert cli.json("add b log.csv")["added"] == 10
    cli("export a a.ckpt")
    cli("import c a.ckpt")
    assert "whose checkpoint this study continues" in cli("add c log.csv", code=2).stderr


@pytest.mark.parametrize("generate", [generate_rows, generate_binary_rows])
@pytest.mark.parametrize("later_count", [0, 3])
def test_study_without_keys_resumes_and_then_detects_a_correction(cli, create, generate, later_count):
    add_without_keys(rows := generate(50))
    add_without_keys(generate_rows(later_count, seed=1))
    cli("add a", write_rows(generate_rows(2, seed=2), "other.csv"))
    for _ in range(2):
        assert cli.json(create, "--earlier", write_rows(rows))["added"] == 52 + later_count
    cli(create, "--earlier", write_rows([(x, reward + 5) for x, reward in rows], "fixed.csv"), code=2)


def test_partial_import_without_keys_is_completed(cli, create, monkeypatch):
    monkeypatch.setattr("loglip_core.limits.BATCH", 10)
    rows = generate_binary_rows(25)
    add_without_keys(rows[:10])
    assert cli.json(create, "--earlier", write_rows(rows))["added"] == 25


def test_correction_in_the_last_batch_is_rejected(cli, add, monkeypatch):
    monkeypatch.setattr("loglip_core.limits.BATCH", 10)
    cli(add, write_rows(rows := generate_rows(25)))
    cli(add, write_rows([*rows[:-1], (0.5, 9)], "fixed.csv"), code=2)
    assert count_added(cli) == 25


@pytest.mark.external
def test_import_resumes_after_sigkill(cli):
    command = f"{CREATE} --earlier old.csv"
    cli(CREATE)
    write_rows(generate_rows(25_000))
    assert subprocess.run([sys.executable, "-c", KILL_AFTER_FIRST_BATCH, *command.split()]).returncode == -9
    assert count_added(cli) == 10_000
    assert cli.json(command)["added"] == 25_000


@pytest.mark.external
def test_concurrent_commands_add_a_file_once(cli, create):
    command = [sys.executable, "-m", "loglip", *create.split(), "--earlier", write_rows(generate_rows(200))]
    processes = [subprocess.Popen(command) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert count_added(cli) == 200


def test_import_keys_survive_a_checkpoint_and_a_server(cli, server):
    cli(CREATE, "--earlier", write_rows(generate_rows(5)))
    cli("export a a.ckpt")
    cli(f"import a a.ckpt --server {server.address}")
    assert cli.json(f"add a old.csv --server {server.address}")["added"] == 5


def test_stored_key_is_stable(cli):
    """A change to the row hash would add every imported file a second time."""
    cli(CREATE, "--earlier", write_rows([(0.1, 1), (0.123456789, "failed")]))
    with open_store("loglip.db") as client:
        assert client.study("a").backend.list_imports()[0] == (11659136183477113037, 2)
