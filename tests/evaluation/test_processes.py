"""`Study.optimize` in worker processes: isolation, crashes and `run_timeout`."""

import functools
import importlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import loglip
from tests.cli.conftest import has_exited
from tests.evaluation.helpers import create_line_study
from tests.servers import wait_until


def test_script_without_main_guard_runs_a_closure_in_parallel_processes(tmp_path):
    script = """
import os, pathlib, time, loglip
print("top")
def create_objective(directory):
    def evaluate_trial(trial):
        (directory / str(os.getpid())).touch()
        while len(list(directory.iterdir())) < 2:
            time.sleep(0.01)
        return trial.params["x"]
    return evaluate_trial
(directory := pathlib.Path("pids")).mkdir()
study = loglip.Study({"x": loglip.Float(0, 1)}, direction="maximize", budget=6)
study.optimize(create_objective(directory), workers=2)
print(study.status().completed, (directory / str(os.getpid())).exists())
"""
    (tmp_path / "script.py").write_text(script)
    completed = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert completed.stdout.split() == ["top", "6", "False"]
    assert "Warning" not in completed.stderr


def test_crash_timeout_or_exit_fails_only_its_own_trial():
    def evaluate_trial(trial):
        if trial.number == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        if trial.number == 2:
            time.sleep(1000)
        return sys.exit(4) if trial.number == 3 else 1.0

    study, before = create_line_study(6), set(psutil.Process().children())
    study.optimize(evaluate_trial, run_timeout=2)
    assert {record.number: record.reason for record in study.log() if record.reward is None} == {
        1: f"its worker process was killed by signal 9 ({signal.strsignal(9)})",
        2: "timed out after 2 s",
        3: "the function called exit(4)",
    }
    remaining = set(psutil.Process().children()) - before
    assert all("resource_tracker" in " ".join(child.cmdline()) for child in remaining)


def test_worker_subprocess_exits_after_parent_sigkill():
    script = """
import subprocess, loglip
study = loglip.Study({"x": loglip.Float(0, 1)}, direction="maximize", budget=1)
study.optimize(lambda trial: subprocess.call("echo $$; exec sleep 200", shell=True), workers=2)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        pid = process.stdout.readline()
        process.kill()
    wait_until(lambda: has_exited(pid))


@pytest.mark.external
def test_configuration_that_kills_its_worker_does_not_stop_the_study():
    def evaluate_trial(trial):
        if trial.params["kind"] == "fatal":
            os.kill(os.getpid(), signal.SIGKILL)
        return 1.0

    space = {"kind": loglip.Choice(["a", "b", "c", "fatal"])}
    study = loglip.Study(space, direction="maximize", budget=24, start={"kind": "fatal"}, log=True)
    assert study.optimize(evaluate_trial, workers=8).params != {"kind": "fatal"}
    assert study.status().finished
    assert {record.params["kind"] for record in study.log() if record.reward is None} == {"fatal"}


def test_run_timeout_excludes_imports(tmp_path, monkeypatch):
    module = f"""
import os, time
time.sleep(1.1 if os.getpid() != {os.getpid()} else 0)
def evaluate_trial(trial):
    return 1.0
"""
    (tmp_path / "slow_import.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    study = create_line_study(1)
    study.optimize(importlib.import_module("slow_import").evaluate_trial, run_timeout=1)
    assert study.status().completed == 1


@pytest.mark.external
def test_worker_is_not_restarted_after_its_memory_has_grown():
    """loky's executor restarts a worker that has grown by 300 MB, which it checks at most once a second."""
    cache = []

    def evaluate_trial(trial):
        if trial.number == 1:
            end_time = time.monotonic() + 1.1
            cache.append(b"x" * 350_000_000)
            time.sleep(max(end_time - time.monotonic(), 0))
        return os.getpid()

    study = create_line_study(3)
    study.optimize(evaluate_trial, run_timeout=60)
    assert (study.status().completed, len({record.reward for record in study.log()})) == (3, 1)


@pytest.mark.external
def test_run_timeout_excludes_time_spent_suspended(tmp_path):
    script = """
import os, sys, time, loglip
def evaluate_trial(trial):
    print(os.getpid(), flush=True)
    while not os.path.exists(resumed_path):
        time.sleep(0.01)
    return 1.0
resumed_path = sys.argv[1]
study = loglip.Study({"x": loglip.Float(0, 1)}, direction="maximize", budget=1)
study.optimize(evaluate_trial, run_timeout=1.5)
"""
    command = [sys.executable, "-c", script]

    def suspend_run(target):
        with subprocess.Popen([*command, tmp_path / target], stdout=subprocess.PIPE, start_new_session=True) as process:
            worker_pid = int(process.stdout.readline())
            pid = worker_pid if target == "worker" else -process.pid
            os.kill(pid, signal.SIGSTOP)
            time.sleep(2)
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.2)
            (tmp_path / target).touch()
        return process.returncode

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(suspend_run, ["group", "worker"])) == [0, 0]


def test_import_error_in_a_worker_is_the_failure_reason():
    class Objective:
        def __reduce__(self):
            return importlib.import_module, ("missing_module",)

        def __call__(self, trial):
            return 1.0

    with pytest.raises(loglip.RunsFailed, match="ModuleNotFoundError: No module named 'missing_module'"):
        create_line_study(2).optimize(Objective(), run_timeout=60)


def test_worker_that_dies_while_idle_fails_no_trial(monkeypatch):
    study = create_line_study(2)
    exchange = study.backend.exchange

    def kill_worker_and_exchange(results, *arguments):
        for result in results:
            os.kill(int(result.reward), signal.SIGKILL)
            wait_until(functools.partial(has_exited, result.reward))
        return exchange(results, *arguments)

    monkeypatch.setattr(study.backend, "exchange", kill_worker_and_exchange)
    study.optimize(lambda trial: os.getpid(), run_timeout=60)
    assert study.status().completed == 2
