"""How `loglip tune` passes values to a program, runs it and reads its reward."""

import os
import sys
import tracemalloc
from pathlib import Path

import pytest

from loglip_cli.programs import mirror_plan, output_stream
from tests.cli.conftest import X, has_exited
from tests.servers import wait_until

SPECIAL_CHOICES = ["two words", 'it\'s "quoted"', "$(touch${IFS}hacked)", "<b>", "=1+1", "-x", "{x}", "é,ü"]


def test_json_output_is_only_the_recommendation(cli):
    best = cli.json(f"{X} --budget 24 --workers 2 -- awk -v x={{x}}", "BEGIN { print -(x - 0.3) ^ 2 }")
    assert best["params"]["x"] == pytest.approx(0.3, abs=0.05)
    assert best.keys() >= {"mean", "low", "high", "count"}
    assert [path.name for path in cli.directory.iterdir()] == ["loglip.db"]


def test_values_reach_arguments_variables_stdin_and_files(cli):
    Path("case.tmpl").write_bytes(b'\xb5 {"n": {n:03d}}\r\n')
    cli.script("sim", 'echo "$1 $2 $RATE $(cat) $(od -An -tx1 -N1 deck/case.in) $(tail -c +3 deck/case.in)"; exit 1')
    flags = "--int n=7:7 --float x=0.5:0.5 --env RATE={x:.2e} --stdin n={n} --input deck/case.in=case.tmpl"
    cli(f"tune {flags} --minimize --budget 1 -- ./sim --x={{x}} {{seed}}/{{trial}}", code=1)
    (record,) = cli.log()
    assert f'stdout: --x=0.5 {record.seed}/0 5.00e-01 n=7  b5 {{"n": 7}}'.replace(": 7", ": 007") in record.reason


def test_input_template_is_rendered_without_modifying_the_original(cli):
    Path("deck").write_text("{x}")
    Path("study.toml").write_text('direction = "maximize"\ninput = "deck"\ncommand = "cat deck"')
    for line in f"{X} --input deck --budget 1 -- cat deck", "tune study.toml --float x=0:1 --budget 1":
        best = cli.json(line)
        assert (best["mean"], Path("deck").read_text()) == (best["params"]["x"], "{x}")


def test_seconds_is_the_run_duration(cli):
    assert cli.json("tune --float t=0.2:0.2 --minimize --budget 1 --score seconds() -- sleep {t}")["mean"] >= 0.2


def test_first_failure_prints_both_streams_and_summary_prints_report_command(cli):
    cli.script("sim", "test $1 = 0 && echo on stdout && echo on stderr >&2 || echo 1")
    stderr = cli(f"{X} --budget 2 --name a --store my.db -- ./sim {{trial}} {{x}}").stderr
    assert "  stdout: on stdout\n  stderr: on stderr\n" in stderr
    cli(stderr.rpartition(": loglip ")[2])


def test_timeout_exit_status_empty_output_and_signal_have_distinct_reasons(cli):
    hang = f"cd {cli.directory}; sleep 999 & echo $! > a; timeout 999 sleep 999 & echo $! > b; trap '' TERM; wait"
    cli.script("sim", f"case $1 in 0) echo 1;; 1) {hang};; 2) echo bad mesh >&2; exit 3;; 4) kill -SEGV $$;; esac")
    cli(f"{X} --budget 5 --timeout 2 -- ./sim {{trial}} {{x}}")
    assert [record.reason.partition("\n")[0] for record in cli.log()] == [
        "",
        "timed out after 2 s",
        "exited with status 3",
        "no reward: stdout is empty",
        "killed by signal 11 (Segmentation fault)",
    ]
    assert [has_exited(Path(name).read_text()) for name in "ab"] == [True, True]
    assert next(Path("loglip-runs").glob("*/trial-2/stderr.log")).read_text() == "bad mesh\n"


@pytest.mark.parametrize("child", ["sleep 999", "sleep 999 >/dev/null 2>&1", "timeout 999 sleep 999 >/dev/null 2>&1"])
def test_background_child_does_not_block_the_run_and_is_terminated(cli, child):
    cli.script("sim", f"{child} & echo $! > {cli.directory}/pid; sleep 0.1; echo 5")
    assert cli.json(f"{X} --budget 1 -- ./sim {{x}}")["mean"] == 5
    wait_until(lambda: has_exited(Path("pid").read_text()))


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        ("yes a line of the log | head -c 10000000; echo; echo 2.5", ""),
        ("head -c 10000000 /dev/zero; echo; echo 2.5", ""),
        ("yes a line of the log | head -c 1000000 >&2; echo 2.5", ""),
        ("echo loss=2.5; yes a line of the log | head -c 10000000", r"--pattern 'loss=(\S+)'"),
        (r"printf '\377\376\200 log\r\n2.5\r\n\r\n'", ""),
        (r"printf '10%%\r99%%\r\033[32m 0.25D+01\033[0m'", ""),
    ],
)
def test_reward_is_read_from_large_or_malformed_output(cli, script, flags):
    cli.script("sim", script)
    assert cli.json(f"{X} --budget 1 {flags} -- ./sim {{x}}")["mean"] == 2.5


def test_unbounded_output_uses_bounded_memory_and_disk(cli):
    tracemalloc.start()
    try:
        cli(f"{X} --budget 1 --max-output 100M -- yes {{x}} and so on and so forth", code=1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "printed more than the limit of 104,857,600 bytes" in cli.log()[0].reason
    assert peak_bytes < 10 * output_stream.WINDOW_SIZE
    assert sum(path.stat().st_size for path in Path("loglip-runs").rglob("*")) < 2**21


def test_negative_exponents_parse_in_bounds_start_and_reward(cli):
    best = cli.json("tune --float x=-1e-05:-1e-06 --start x=-1e-05 --minimize --budget 1 -- printf %s {x}")
    assert (best["params"]["x"], best["mean"]) == (-1e-05, -1e-05)


@pytest.mark.parametrize("command", [["./sim", "{c}"], ["sh", "-c", "./sim {c!q}"]])
def test_choice_with_special_characters_stays_one_argument(cli, command):
    cli.script("sim", f"printf '%s\\n' \"$@\" >> {cli.directory}/seen; echo 1")
    for value in SPECIAL_CHOICES:
        cli("tune --maximize --budget 1 --choice", "c=" + value.replace(",", "\\,"), "--", *command)
    assert Path("seen").read_text().splitlines() == SPECIAL_CHOICES


def test_choice_that_a_shell_would_execute_is_rejected(cli):
    result = cli("tune --maximize --choice 'c=a,$(date)' -- bash -ec 'echo {c}'", code=2)
    assert "{c!q}" in result.stderr


@pytest.mark.parametrize(
    ("script", "flags", "reason"),
    [
        ("echo did not converge >&2; echo 1e30", "--fail-on 'not converge'", "in stderr: did not converge"),
        ("echo DIVERGED; yes log | head -c 9000000; echo; echo 1e30", "--fail-on DIVERGED", "matched in stdout"),
        ("echo 1e30", "--output out/score.txt", "out/score.txt cannot be read"),
        ("echo 1e30", "--output {folder}/out/score.txt", "did not write"),
        ("echo header > out/score.txt", r"--output out/score.txt --pattern 'v=(\S+)'", "nothing in out/score.txt"),
    ],
)
def test_failure_pattern_and_stale_output_fail_a_run_with_status_0(cli, script, flags, reason):
    cli.script("out/score.txt", "v=99\n99")
    cli.script("sim", script)
    assert reason in cli(f"{X} --budget 1 {flags} -- ./sim {{x}}", code=1).stderr


def test_relative_paths_resolve_as_in_the_source_directory(cli):
    for path, number in ("data/a", 1), ("../b", 2), ("../../c", 3), (".hidden/d", 4), ("../here/e", 5):
        cli.script(path, f"echo {number}")
    cli.script("../bin/sim", "echo $($1)$(../b)$(../../c)$(.hidden/d)$(../here/e)")
    assert cli.json(f"{X} --budget 2 -- ../bin/sim data/a {{x}}")["mean"] == 12345


@pytest.mark.parametrize("is_over_limit", [False, True])
@pytest.mark.parametrize("command", ["bin/sim", "sh bin/sim", f"{sys.executable} sim.py"])
def test_program_finds_rendered_input_relative_to_its_own_path(cli, monkeypatch, command, is_over_limit):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setattr(mirror_plan, "MAX_ENTRIES", 0 if is_over_limit else 200)
    cli.script("bin/sim", 'cd -P "$(dirname "$0")/.."; cut -c 5- params.py')
    Path("sim.py").write_text("import params; print(params.X)")
    Path("params.py").write_text("X = 7.000")
    Path("template").write_text("X = {x:.3f}")
    Path("__pycache__").mkdir()
    result = cli(f"{X} --budget 4 --workers 2 --input params.py=template -- {command}")
    assert [record.reward for record in cli.log()] == [round(record.params["x"], 3) for record in cli.log()]
    assert "same reward" not in result.stderr
    assert not list(Path("__pycache__").iterdir())


def test_constant_reward_prints_warning(cli):
    assert "every configuration gave the same reward" in cli(f"{X} --budget 4 --env X={{x}} -- echo 1").stderr


def test_concurrent_runs_have_private_copies_of_existing_files(cli):
    for path in "scratch", "out/scratch":
        cli.script(path, "mine")
    checks = "grep -q mine scratch && grep -q mine out/scratch && test ! -e new"
    cli.script("sim", f"{checks} && echo $1 | tee new scratch > out/scratch && sleep 0.02 && cat out/scratch")
    cli(f"{X} --budget 12 --workers 4 -- ./sim {{x}}")
    assert [record.reward for record in cli.log()] == [record.params["x"] for record in cli.log()]
    assert "mine" in Path("scratch").read_text()


def test_small_directory_is_private_when_the_entry_limit_is_reached(cli):
    for directory, count in (".", 250), ("data", 199), ("scratch", 0), ("work/deep", 0):
        Path(directory).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            Path(directory, f"old-{index}").touch()
            os.utime(Path(directory, f"old-{index}"), (0, 0))
    Path("work/last").write_text("mine")
    cli.script("sim", "echo $1 | tee work/last work/deep/new > scratch/new && sleep 0.02 && cat scratch/new")
    cli(f"{X} --budget 8 --workers 4 -- ./sim {{x}}")
    assert [record.reward for record in cli.log()] == [record.params["x"] for record in cli.log()]
    assert (Path("work/last").read_text(), list(Path().rglob("new"))) == ("mine", [])


@pytest.mark.parametrize(("keep", "kept"), [("failed", [1]), ("all", [0, 1, 2]), ("none", [])])
def test_keep_selects_the_retained_run_directories(cli, keep, kept):
    cli.script("sim", "mkdir made; echo $1 > made/file; test $1 != 1 && echo 1")
    cli(f"{X} --budget 3 --keep {keep} -- ./sim {{trial}} {{x}}")
    assert sorted(int(path.read_text()) for path in Path().glob("loglip-runs/*/*/made/file")) == kept
    assert not list(Path().glob("loglip-runs/*/*/sim"))


@pytest.mark.parametrize(("text", "hint"), [("echo 1", "needs a #! line"), ("#!/bin/sh\r\n", "Windows line end")])
def test_start_error_has_a_hint(cli, text, hint):
    cli.script("sim", "")
    Path("sim").write_text(text)
    assert hint in cli(f"{X} --budget 1 -- ./sim {{x}}", code=1).stderr


def test_space_after_comma_is_stripped_from_choice(cli):
    assert cli.json("tune --choice 'n=1, 2' --maximize --budget 2 -- echo {n}")["params"] == {"n": 2}


def test_start_accepts_comma_separated_values(cli):
    best = cli.json(rf"{X} --choice 'c=a\,x=1,b' --start 'x=0.5, c=a\,x=1' --budget 1 --env C={{c}} -- echo {{x}}")
    assert best["params"] == {"x": 0.5, "c": "a,x=1"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune --maximize -- echo 1", "nothing to tune"),
        ("tune --float x=0:1 -- echo {x}", "give a direction"),
        (f"{X} --earlier ~no-such-user/a.csv -- echo {{x}}", "a.csv cannot be read"),
        (f"{X} --pattern a{{99999999999}} -- echo {{x}}", "not a regular expression"),
        (f"{X} --int n=1:99999999 -- echo {{n:c}}", "has {n:c}"),
        (f"{X} --minimize -- echo {{x}}", "not both"),
        (X, "no program to run"),
        (f"{X} ./sim -b {{x}}", "go last, after --"),
        (f"{X} ./sim --seed {{seed}}", "go last, after --"),
        (f"{X} ./sim {{x}} --workers 2", "go last, after --"),
        ("tune absent.toml", "absent.toml cannot be read"),
        (f"{X} --earlier absent.csv -- echo {{x}}", "absent.csv cannot be read"),
        (f"{X} -- echo 1", "no parameter reaches the program: write {x}"),
        (f"{X} --fail-on 'error|' -- echo {{x}}", "fails every run"),
        (f"{X} --int x=1:2 -- echo", "'x' is given twice"),
        (f"{X} --float y=0,1 -- echo", "LOW:HIGH"),
        (f"{X} --float y=2:1 -- echo", "parameter 'y'"),
        (f"{X} -- ./absent {{x}}", "there is no program './absent'"),
        (f"{X} -- N=1 echo {{x}}", "--env N=1"),
        ("tnue", "Did you mean 'tune'?"),
        (f"{X} -- 'echo 1'", "name a shell"),
        (f"{X} -- echo {{y}}", "has {y}, but the names are x, seed"),
        (f"{X} -- echo {{x:d}}", "has {x:d}"),
        (f"{X} --timeout soon -- echo {{x}}", "30, 5m or 1.5h"),
        (f"{X} --pattern '(' -- echo {{x}}", "not a regular expression"),
        (f"{X} --output ../out -- echo {{x}}", "each run has its own"),
        (f"{X} --input in=absent -- echo {{x}}", "absent cannot be read"),
        (f"{X} --start x=2 -- echo {{x}}", "start: parameter 'x'"),
        (f"{X} --workers 0 -- echo {{x}}", "workers must be at least 1"),
    ],
)
def test_invalid_input_is_rejected_before_any_file_is_created(cli, line, message):
    assert message in cli(line, code=2).stderr
    assert not list(cli.directory.iterdir())
