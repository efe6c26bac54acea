"""`loglip tune` reads steps from a running program, and ends a run that the study prunes."""

import sys
from pathlib import Path

import pytest

from loglip.remote.client import RemoteBackend
from loglip_cli.programs.scoring import RunFailure, Scorer
from loglip_cli.programs.steps import StepReader
from tests.cli.conftest import X, has_exited

EPOCH, LOSS, TIME = r"epoch (?P<epoch>\d+)", r"loss (?P<loss>\S+)", r"time (?P<time>\S+)"


def create_reader(patterns=(), score=None, **options):
    scorer, steps = Scorer(patterns, score, ["DIVERGED"], ["x"], **options), []
    return StepReader(scorer, {"x": 2}, 3, lambda step, values: steps.append((step, *values.values()))), steps, scorer


def read_steps(output, *arguments, **options):
    reader, steps, scorer = create_reader(*arguments, **options)
    reader.attach_stream(stream := scorer.create_stream("stdout"), has_values=True)
    for byte in output.encode():
        stream.feed(bytes([byte]))
    return steps


@pytest.mark.parametrize(
    ("output", "patterns", "options", "expected"),
    [
        ("start\n0.5\n\x1b[1m0.25\x1b[0m\r\n0.125\n0.125\n", [], {}, [(1, 0.5), (2, 0.25), (3, 0.125)]),
        ("loss 9\nloss nan\nloss 7\n", [LOSS], {}, [(1, 9), (2,), (3, 7)]),
        ("epoch 0\nloss 9\nepoch 1\nepoch 2\nloss 7\nloss 6\n", [EPOCH, LOSS], {"step": "epoch"}, [(0, 9), (2, 7)]),
        ("loss 9\nepoch 1\nloss 8\nepoch 2\nloss 1", [EPOCH, LOSS], {"step": "epoch + 1"}, [(2, 9), (3, 8)]),
        ('{"e": 0.1, "v": 3}\n{"v": 4, "e": 0.3}\n', [], {"step": "e * 10", "score": "v * x"}, [(1, 6), (3, 8)]),
        ("loss 9\ntime 1\nloss 8\ntime 2\n", [LOSS, TIME], {"output_names": ["loss", "time"]}, [(1, 9, 1), (2, 8, 2)]),
        ("loss 9\nloss 8\ntime 2\n", [LOSS, TIME], {"output_names": ["loss", "time"]}, [(1, 9), (2, 8)]),
        ("loss 9\nDIVERGED\nloss 8\n", [LOSS], {}, [(1, 9)]),
    ],
)
def test_steps_are_read_from_complete_lines(output, patterns, options, expected):
    assert read_steps(output, patterns, **options) == expected


def test_step_beyond_max_step_fails_the_run():
    with pytest.raises(RunFailure, match="the step is 4, and the study's max_step is 3"):
        read_steps("epoch 4 loss 1\n", [EPOCH, LOSS], step="epoch")


def test_file_is_followed_when_appended_to_or_rewritten(tmp_path):
    reader, steps, _ = create_reader()
    reader.attach_file(path := tmp_path / "log", None)
    reader.poll_files()
    for text in "0.5\n0.", "0.5\n0.25\n", "0.1234567891\n":
        path.write_text(text)
        reader.poll_files()
    assert steps == [(1, 0.5), (2, 0.25), (3, 0.1234567891)]


@pytest.mark.parametrize("output", ["stdout", "stderr", "log.txt"])
def test_pruned_run_ends_with_its_children_although_it_never_flushes(cli, monkeypatch, output):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    report_step = RemoteBackend.report_step
    # Another worker completes the trial, so the study tells this one to stop.
    monkeypatch.setattr(RemoteBackend, "report_step", lambda *step: cli(f"tell n {step[1]} 5") and report_step(*step))
    file = "open('log.txt', 'w', buffering=1)" if output == "log.txt" else f"sys.{output}"
    Path("sim.py").write_text(f"import sys, time\nprint(1, file={file})\ntime.sleep(999)")
    cli.script("sim", f"sleep 999 & echo $$ $! > {cli.directory}/pids; {sys.executable} -S sim.py")
    cli(f"{X} --name n --budget 1 --max-step 5 --timeout 60 --output {output} -- ./sim {{x}}")
    assert [has_exited(pid) for pid in Path("pids").read_text().split()] == [True, True]
    assert ([record.reward for record in cli.log()], Path("loglip-runs").exists()) == ([5], False)


def write_training_script(cli, value="$1", prologue=""):
    cli.script("sim", f"{prologue}\nfor epoch in 1 2 3 4 5 6; do echo epoch $epoch loss {value}; done")


TRAIN = f"{X} --name n --max-step 6 --step epoch --pattern '{EPOCH} {LOSS}'"


@pytest.mark.parametrize("is_fresh", [False, True])
def test_hopeless_runs_are_pruned_and_are_not_failures(cli, is_fresh):
    write_training_script(cli)
    if is_fresh:
        cli(f"{TRAIN} --budget 1 -- ./sim {{x}}")
    assert "pruned" in cli(f"{TRAIN} --budget 12 {'--fresh' * is_fresh} -- ./sim {{x}}").stderr
    log = cli.log()
    assert (len(log), {record.state for record in log}) == (12, {"completed", "pruned"})
    for record in log:
        assert record.steps[-1].values == {"reward": record.params["x"]}
        assert (record.steps[-1].step < 6) == record.is_pruned


def test_steps_of_an_edited_program_are_not_recorded(cli):
    cli.script("config", "SIGN=")
    write_training_script(cli, "$SIGN$1", f". ./config; [ $2 != 7 ] || echo SIGN=- > {cli.directory}/config")
    assert "the program has changed" in cli(f"{TRAIN} --budget 12 -- ./sim {{x}} {{trial}}", code=1).stderr
    assert all(step.values["reward"] == record.params["x"] for record in cli.log() for step in record.steps)


def test_steps_that_another_run_wrote_are_not_recorded(cli):
    path = cli.directory / "state"
    write_training_script(cli, "$x", f"echo $1 > {path}; sleep 0.1; x=$(cat {path})")
    cli(f"{TRAIN} --budget 3 --workers 2 -- ./sim {{x}}")
    assert {step.values["reward"] - record.params["x"] for record in cli.log() for step in record.steps} == {0}


def test_program_that_prints_no_step_gets_a_warning(cli):
    assert cli(f"{X} --budget 2 --max-step 5 -- printf {{x}}").stderr.count("printed no step") == 1
