"""The subcommands other than `tune`, `serve` and `backup`."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

import loglip
from loglip_cli import main
from loglip_server import open_store
from tests.cli.conftest import LOGLIP
from tests.servers import find_free_port

CREATE = "create a --float x=0:1 --maximize --budget 2 --log"


@pytest.fixture(params=["file", "server"])
def located_cli(request, cli, monkeypatch):
    if request.param == "server":
        monkeypatch.setenv("LOGLIP_SERVER", request.getfixturevalue("server").address)
    return cli


def test_subcommands_cover_the_lifecycle_of_a_study(located_cli):
    cli = located_cli
    cli(CREATE)
    cli("best a", code=4)
    first, second = cli.json("ask a"), cli("ask").stdout.split()
    assert [line.partition("=")[0] for line in second[1:]] == ["seed", "x"]
    cli("ask a", code=4)
    assert cli.json("tell a", first["id"], "--release") == {"accepted": True}
    assert cli.json("ask a")["id"] == first["id"]
    assert [cli.json("tell a", first["id"], "-1e-05")["accepted"] for _ in "12"] == [True, False]
    cli("tell a --fail 'bad mesh'", second[0])
    cli("ask a", code=3)
    best = cli.json("best a")
    assert (best["params"], best["mean"]) == (first["params"], -1e-05)
    assert [(row["reward"], row["failure"]) for row in cli.json("log a")] == [(-1e-05, None), (None, "bad mesh")]
    assert cli("status a").stdout == "a: 2/2 trials, 1 failed, finished\n"
    assert cli.json("extend a 3")["budget"] == 5

    assert cli.json("export a a.ckpt")["bytes"] == Path("a.ckpt").stat().st_size
    assert cli.json("best --checkpoint a.ckpt") == cli.json("best a")
    cli("import a a.ckpt", code=6)
    cli("import b a.ckpt")
    assert cli.json("ask a")["params"] == cli.json("ask b")["params"]
    cli("log a -o a.csv")
    assert cli.json("add b a.csv --force")["added"] == 2
    assert "specify one of: a, b" in cli("status", code=2).stderr
    cli("delete a")
    assert [row["name"] for row in cli.json("list")] == ["b"]
    for subcommand in "status", "delete":
        cli(f"{subcommand} a", code=5)


def test_report_reads_a_store_or_a_checkpoint(cli):
    cli("tune --float x=0:1 --choice 'c=<b>,=1+1' --maximize --budget 12 -- sh -c 'echo {x} # {c!q}'")
    cli("export sh saved.ckpt")
    for line in "report -o page.html", "report --checkpoint saved.ckpt -o page.html":
        page = Path(cli.json(line)["file"]).read_text("utf-8")
        assert "&lt;b&gt;" in page or "=1+1" in page


@pytest.mark.parametrize("arguments", ["nan", "", "1 --release", "--no-such-flag"])
def test_invalid_result_leaves_the_trial_pending(cli, arguments):
    cli(CREATE)
    cli(f"tell a {cli.json('ask')['id']} {arguments}", code=2)
    assert cli.json("status")["pending"] == 1


def test_truncated_checkpoint_is_rejected(cli):
    cli(CREATE)
    cli("export a a.ckpt")
    Path("a.ckpt").write_bytes(Path("a.ckpt").read_bytes()[:-1])
    assert "checkpoint" in cli("import b a.ckpt", code=2).stderr


def test_output_file_is_replaced_atomically_and_keeps_its_link_and_mode(cli):
    cli(f"{CREATE} --algorithm logli")
    Path("old.csv").write_text("x,score\n" + "0.5,1\n" * 5000)
    cli("add a old.csv")
    Path("kept.csv").write_text("original")
    Path("kept.csv").chmod(0o600)
    Path("out.csv").symlink_to("kept.csv")
    limited = ["sh", "-c", 'ulimit -f 100; exec "$@"', "sh", *LOGLIP, "log", "-o", "out.csv"]
    assert b"out.csv: File too large" in subprocess.run(limited, capture_output=True).stderr
    assert (Path("kept.csv").read_text(), list(Path().glob(".*"))) == ("original", [])
    cli("log -o out.csv")
    assert (Path("kept.csv").read_bytes().count(b"\n"), Path("kept.csv").stat().st_mode & 0o777) == (5001, 0o600)


def test_checkpoint_passes_through_a_pipe(cli):
    cli(CREATE)
    piped = cli("export a -").stdout_bytes
    assert CliRunner().invoke(main, ["import", "b", "-"], input=piped).exit_code == 0
    assert cli.json("ask b")["params"] == cli.json("ask a")["params"]
    assert "absent/a.ckpt: No such file" in cli("export a absent/a.ckpt", code=1).stderr


def test_repeated_create_keeps_a_study_with_only_failures(cli):
    Path("a.toml").write_text('command = "./sim {x}"')
    for _ in range(2):
        cli(f"{CREATE} a.toml")
        cli(f"tell a {cli.json('ask')['id']} --fail why")
    assert cli.json(f"{CREATE} a.toml")["failed"] == 2


@pytest.mark.parametrize(
    ("value", "printed"),
    [
        ("10\xa0kg", "10\xa0kg"),
        ("a\u200cb\u3000c", "a\u200cb\u3000c"),
        ("\x1b[2J", r"\x1b[2J"),
        ("a\nseed=1", r"a\nseed=1"),
    ],
)
def test_ask_escapes_only_control_characters(cli, value, printed):
    cli("create a --maximize --choice", f"c={value}")
    assert cli("ask").stdout.endswith(f"\nc={printed}\n")


def test_list_does_not_create_a_store(cli):
    assert "there is no store" in cli("list", code=5).stderr
    assert not list(cli.directory.iterdir())


def test_unavailable_server_exits_with_7(cli, monkeypatch):
    monkeypatch.setenv("LOGLIP_PATIENCE", "0.1")
    cli(f"list --server 127.0.0.1:{find_free_port()}", code=7)


def test_every_subcommand_has_help(cli):
    for subcommand in main.list_commands(None):
        assert subcommand in cli("--help").stdout
        assert f"loglip {subcommand} [OPTIONS]" in cli(f"{subcommand} --help").stdout
    assert cli("--version").stdout.startswith("loglip 0.")


@pytest.mark.parametrize(
    ("arguments", "expected"), [("ex", ["extend", "export"]), ("best ", ["a"]), ("tune --wor", ["--workers"])]
)
def test_shell_completes_subcommands_flags_and_studies(cli, arguments, expected):
    cli(CREATE)
    env = {
        "_LOGLIP_COMPLETE": "bash_complete",
        "COMP_WORDS": f"loglip {arguments}",
        "COMP_CWORD": str(arguments.count(" ") + 1),
    }
    assert CliRunner().invoke(main, env=env).stdout.split() == [f"plain,{item}" for item in expected]


def test_help_does_not_import_slow_modules():
    lines = [["--help"], *([subcommand, "--help"] for subcommand in main.list_commands(None))]
    code = f"import sys, loglip_cli as cli; [cli.main(a, standalone_mode=False) for a in {lines}]; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "click" in loaded
    assert not {"numpy", "grpc", "google.protobuf", "rich"}.intersection(loaded)


def test_ask_tell_and_best_import_only_what_a_plain_study_needs(cli):
    cli(CREATE)
    lines = [["ask"], ["tell", "a", "0", "1"], ["best"]]
    code = f"import sys, loglip_cli as cli; [cli.main(a, standalone_mode=False) for a in {lines}]; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "loglip_core.engine" in loaded
    assert not {"grpc", "loglip.tables", "loglip.buffered", "loglip.report", "loglip_cli.config"}.intersection(loaded)
    assert not {"loglip.evaluation.loop", "loglip_core.snapshot"}.intersection(loaded)


def test_ask_keeps_its_default_lease_for_a_day(cli, monkeypatch):
    cli(CREATE)
    cli(f"tell a {cli.json('ask')['id']} 1")  # A quick result lets the study reissue a trial with no explicit lease.
    trial_id = cli.json("ask")["id"]
    get_time, get_monotonic_time = time.time, time.monotonic
    for hours, exit_code in (23, 4), (25, 0):
        monkeypatch.setattr(time, "time", lambda hours=hours: get_time() + 3600 * hours)
        monkeypatch.setattr(time, "monotonic", lambda hours=hours: get_monotonic_time() + 3600 * hours)
        output = cli("ask", code=exit_code).stdout
    assert output.startswith(trial_id)


@pytest.mark.parametrize("log_flag", ["--log", "--no-log"])
def test_tell_fails_for_a_trial_that_the_study_did_not_issue(cli, log_flag):
    cli(CREATE, log_flag)
    cli(CREATE.replace(" a ", " b "))
    trial_id = cli.json("ask a")["id"]
    assert "belongs to another study" in cli(f"tell b {trial_id} 1", code=5).stderr
    for mistyped_id in trial_id[:-8] + "0" * 8, trial_id.replace("-0-", "-1-"):
        assert "did not issue" in cli(f"tell a {mistyped_id} 1", code=5).stderr
    assert [cli.json(f"tell a {trial_id} 1")["accepted"] for _ in range(2)] == [True, False]


@pytest.mark.parametrize(("first", "second"), [("1", "2"), ("1", "--fail why"), ("--fail why", "1")])
def test_tell_warns_of_a_result_that_differs_from_the_logged_one(cli, first, second):
    cli(CREATE)
    trial_id = cli.json("ask")["id"]
    for _ in range(2):
        assert not cli(f"tell a {trial_id} {first}").stderr
    assert "was not recorded" in cli(f"tell a {trial_id} {second}").stderr


def test_tell_fails_for_an_abandoned_trial(cli):
    with open_store("loglip.db") as client:
        study = client.create_study("a", {"x": loglip.Float(0, 1)}, direction="maximize", log=True, max_pending=1)
        trial = study.ask()
        study.ask(timeout=0)
    assert "abandoned" in cli(f"tell a {trial.id} 1", code=5).stderr


CONTROL_TEXT = "\x1b]0;title\x07\x9b2J\r\x7f\u202e"


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [
        *((command, 0) for command in ("log", "log --json", "log -o -", "best", "best --json", "ask", "report -o -")),
        ("export a @", 0),
        ("export a absent/@", 1),
        ("add a @.csv", 2),
        ("create b @.toml", 2),
        ("status @", 2),
        ("status a @", 2),
        ("list --store @", 5),
    ],
)
def test_no_subcommand_prints_control_characters(cli, command, exit_code):
    cli("create a --maximize --log --float x=0:1 --choice", f"c={CONTROL_TEXT}")
    cli(f"tell a {cli.json('ask')['id']} --fail", CONTROL_TEXT)
    cli(f"tell a {cli.json('ask')['id']} 1")
    Path(f"{CONTROL_TEXT}.csv").write_text("x,c,\x1b[2J\n")
    Path(f"{CONTROL_TEXT}.toml").write_text('space."\\u001b[2J" = 1')
    result = CliRunner().invoke(main, [word.replace("@", CONTROL_TEXT) for word in command.split()], color=True)
    assert result.exit_code == exit_code
    assert not re.search("[\x1b\x07\x9b\x7f\u202e]|\r(?!\n)", (result.stdout_bytes + result.stderr_bytes).decode())


def test_printed_log_with_escaped_choices_can_be_added(cli):
    for name in "ab":
        cli(f"create {name} --maximize --log --choice", f"c={CONTROL_TEXT},other")
    for _ in range(2):
        cli(f"tell a {cli.json('ask a')['id']} 1")
    Path("log.csv").write_bytes(cli("log a").stdout_bytes)
    cli("add b log.csv")
    assert {row["c"] for row in cli.json("log b")} == {CONTROL_TEXT, "other"}


def test_checkpoint_is_not_written_to_a_terminal(cli):
    cli(CREATE)
    descriptors = os.openpty()
    try:
        assert "not a terminal" in cli("export a", os.ttyname(descriptors[1]), code=2).stderr
        assert subprocess.run([*LOGLIP, "export", "a", "-"], stdout=descriptors[1]).returncode == 2
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


@pytest.mark.parametrize(
    ("command", "own_path"), [("export a", "a.ckpt"), ("log a -o", "log.csv"), ("report a -o", "report.html")]
)
def test_output_replaces_only_a_file_of_its_own_kind(cli, command, own_path):
    cli(CREATE)
    cli("log a -o log.csv")  # Empty, so it has fewer columns.
    cli(f"tell a {cli.json('ask')['id']} 1")
    for setup_command in "export a a.ckpt", "log a -o log.csv", "report a":
        cli(setup_command)
    texts = {"old.csv": "x,reward\n0.5,1\n", "study.toml": "budget = 1", "sim": "#!/bin/sh"}
    for path, text in texts.items():
        Path(path).write_text(text)
    for path in {"loglip.db", "loglip.db-wal", "a.ckpt", "log.csv", *texts} - {own_path}:
        assert "is not overwritten" in cli(command, path, code=2).stderr
    assert {path: Path(path).read_text() for path in texts} == texts
    cli(command, own_path)


def test_log_reports_results_from_before_an_import(cli):
    cli(CREATE)
    cli(f"tell a {cli.json('ask')['id']} 1")
    cli("export a a.ckpt")
    cli("import b a.ckpt")
    assert (cli("log a").stderr, "lacks 1 result" in cli("log b").stderr) == ("", True)


@pytest.mark.parametrize("flag", ["--store", "--server"])
def test_empty_location_does_not_select_the_default_store(cli, flag):
    cli(CREATE)
    cli("delete a", flag, "", code=2)
    cli("status a")
