"""`Study.optimize`: the evaluation loop, its failure limit, signals, leases and executors."""

import functools
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest

import loglip
from loglip.evaluation import loop
from tests.evaluation.helpers import create_line_study, evaluate_cone
from tests.servers import wait_until


def test_one_worker_matches_a_plain_loop_in_the_calling_thread():
    manual_study, optimized_study, threads = create_line_study(30), create_line_study(30), set()
    for trial in manual_study:
        manual_study.tell(trial, evaluate_cone(trial))

    assert (
        optimized_study.optimize(lambda trial: threads.add(threading.current_thread()) or evaluate_cone(trial))
        == manual_study.best()
    )
    assert [record.params for record in optimized_study.log()] == [record.params for record in manual_study.log()]
    assert threads == {threading.current_thread()}


def test_each_trial_costs_one_exchange(monkeypatch):
    study, calls = create_line_study(25), []
    exchange = study.backend.exchange
    monkeypatch.setattr(study.backend, "exchange", lambda *arguments: calls.append(1) or exchange(*arguments))
    study.optimize(evaluate_cone)
    assert len(calls) == 26


def test_progress_on_stderr_shows_the_recommendation(capsys):
    best = create_line_study(12).optimize(evaluate_cone)
    out, err = capsys.readouterr()
    assert (out, "12/12 trials" in err, f"x={best.params['x']:.5g}" in err) == ("", True, True)
    create_line_study(12).optimize(evaluate_cone, progress=False)
    assert capsys.readouterr() == ("", "")


def test_unpicklable_function_runs_one_trial_at_a_time():
    study, simulator = create_line_study(8), {"lock": threading.Lock()}

    def evaluate_trial(trial):
        simulator["x"] = trial.params["x"]
        time.sleep(0.02)
        return simulator["x"]

    with pytest.warns(UserWarning, match="cannot be"):
        study.optimize(evaluate_trial, workers=4)
    assert [record.reward - record.params["x"] for record in study.log()] == [0] * 8


@pytest.mark.parametrize(
    ("evaluate_invalid", "reason"),
    [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: None, "got None"), (lambda: float("nan"), "got nan")],
)
def test_exception_or_invalid_return_value_fails_with_its_reason(evaluate_invalid, reason):
    study = create_line_study(10)
    study.optimize(lambda trial: evaluate_invalid() if trial.number in (0, 5) else evaluate_cone(trial))
    failures = [record for record in study.log() if record.reward is None]
    assert [(record.number, reason in record.reason) for record in failures] == [(0, True), (5, True)]


@pytest.mark.parametrize("algorithm", ["guided", "logli"])
def test_consecutive_failures_raise_with_the_first_traceback(algorithm):
    calls = []

    def raise_key_error(trial):
        calls.append(trial.number)
        raise KeyError(f"no data {len(calls)}")

    with pytest.raises(loglip.RunsFailed, match=r"(?s)no data 1'.*in raise_key_error"):
        create_line_study(1000, algorithm=algorithm).optimize(raise_key_error)
    assert len(calls) == loglip.defaults.MAX_FAILURES


def test_budget_spent_on_failures_raises():
    with pytest.raises(loglip.RunsFailed, match="every run failed"):
        create_line_study(3).optimize(lambda trial: None)


def test_initial_failures_spend_no_budget():
    study = create_line_study(30)
    with pytest.raises(loglip.RunsFailed):
        study.optimize(lambda trial: None, max_failures=3)
    study.optimize(evaluate_cone)
    assert (study.status().completed, study.status().failed) == (30, 0)


def test_failure_limit_grows_with_the_success_count():
    study = create_line_study(1000)
    with pytest.raises(loglip.RunsFailed, match="15 runs in a row"):
        study.optimize(lambda trial: evaluate_cone(trial) if trial.number < 10 else None, max_failures=5)


def test_failure_limit_waits_for_runs_in_progress():
    study, failures = create_line_study(12), []

    def evaluate_trial(trial):
        if trial.number == 0:
            wait_until(lambda: len(failures) == 3)
        elif len(failures) < 3:
            return failures.append(trial)
        return 1.0

    with ThreadPoolExecutor(2) as pool:
        study.optimize(evaluate_trial, executor=pool, max_failures=3)
    assert (study.status().completed, study.status().failed) == (9, 3)


@pytest.mark.usefixtures("default_sigint_handler")
def test_sigint_keeps_results_and_releases_the_running_trial():
    study = create_line_study(20)

    def evaluate_trial(trial):
        if trial.number == 7:
            signal.raise_signal(signal.SIGINT)
        return evaluate_cone(trial)

    with pytest.raises(KeyboardInterrupt):
        study.optimize(evaluate_trial)
    assert (study.status().completed, study.ask().number) == (7, 7)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.usefixtures("default_sigint_handler")
def test_sigint_is_deferred_during_an_exchange(monkeypatch):
    study = create_line_study(20)
    exchange = study.backend.exchange

    def exchange_with_sigint(results, count, *rest):
        if results and count:
            signal.raise_signal(signal.SIGINT)
        return exchange(results, count, *rest)

    monkeypatch.setattr(study.backend, "exchange", exchange_with_sigint)
    with pytest.raises(KeyboardInterrupt):
        study.optimize(evaluate_cone)
    assert (study.status().completed, study.ask().number) == (1, 1)


def test_forked_child_exits_on_sigterm():
    script = """
import multiprocessing, time, loglip
def evaluate_trial(trial):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[5])
    child.start()
    time.sleep(0.02 * (trial.number % 2))
    child.terminate()
    child.join()
    return child.exitcode
study = loglip.Study({"x": loglip.Float(0, 1)}, direction="maximize", budget=6, log=True)
study.optimize(evaluate_trial)
print(*{record.reward for record in study.log()})
"""
    assert float(subprocess.check_output([sys.executable, "-c", script])) == -signal.SIGTERM


def test_time_limit_ends_a_study_without_a_budget():
    study = create_line_study(None)
    assert study.optimize(evaluate_cone, time_limit=0.2) == study.best()


def test_lease_is_renewed_during_a_long_run(monkeypatch):
    monkeypatch.setattr(loop, "LEASE", 1.0)
    monkeypatch.setattr(loop, "_POLL_INTERVAL", 0.02)
    study, renewals = create_line_study(1), []
    renew = study.backend.renew

    def evaluate_trial(trial):
        wait_until(lambda: len(renewals) >= 4)
        return 1.0

    def renew_then_compete(leases, lease):
        renewals.append((renew(leases, lease), study.backend.exchange((), 1, None, 0).trials))

    monkeypatch.setattr(study.backend, "renew", renew_then_compete)
    study.optimize(evaluate_trial)
    assert renewals[:4] == [([True], [])] * 4


def test_executor_runs_at_capacity_and_stays_open():
    study, barrier = create_line_study(9), threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        study.optimize(lambda trial: barrier.wait(60) if trial.number < 3 else 0, executor=pool)
        assert (study.status().completed, pool.submit(int).result()) == (9, 0)


def exit_process(trial):
    os._exit(1)


def test_broken_executor_does_not_fail_the_trial():
    study = create_line_study(9)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.raises(BrokenExecutor):
        study.optimize(exit_process, executor=pool)
    assert (study.status().failed, study.ask().number) == (0, 0)


def test_result_survives_an_outage_longer_than_the_retry_timeout(server, monkeypatch, capsys):
    monkeypatch.setattr(loop, "_RETRY_TIME_MULTIPLIER", 1e6)
    restart = threading.Thread(
        target=lambda: wait_until(lambda: "trying again" in capsys.readouterr().err) and server.start()
    )

    def evaluate_trial(trial):
        if trial.number == 3:
            server.kill()
            restart.start()
        return evaluate_cone(trial)

    with loglip.connect(server.address, patience=0.2) as client:
        study = create_line_study(8, functools.partial(client.create_study, "outage"))
        study.optimize(evaluate_trial)
        restart.join()
        assert [record.number for record in study.log()] == list(range(8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers must be at least 1"),
        ({"executor": "dask"}, "expected an Executor"),
        ({"executor": ThreadPoolExecutor(1), "run_timeout": 1}, "cannot be stopped"),
        ({"time_limit": -1}, "above 0"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_trial(options, message):
    study = create_line_study(5)
    with pytest.raises(loglip.InvalidInput, match=message):
        study.optimize(evaluate_cone, **options)
    assert study.status().pending == 0


@pytest.mark.external
def test_dask_finishes_the_study_after_a_worker_is_killed(tmp_path):
    from distributed import Client, LocalCluster

    def evaluate_trial(trial):
        if trial.number == 10 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return 1 - abs(trial.params["x"] - 0.3)

    study = create_line_study(40)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as dask,
    ):
        best = study.optimize(evaluate_trial, executor=dask)
    assert (tmp_path / "killed").exists()
    assert sorted(record.number for record in study.log() if record.reward is not None) == list(range(40))
    assert best.params["x"] == pytest.approx(0.3, abs=0.1)


@pytest.mark.parametrize("runner", ["inline", "processes", "executor"])
def test_function_may_return_a_measurement(runner):
    def measure_cone(trial):
        return loglip.Measurement(trial.params["x"], sem=-1 if trial.number == 2 else 0.25)

    study = create_line_study(4)
    with ThreadPoolExecutor(2) as pool:
        study.optimize(
            measure_cone, **{"inline": {}, "processes": {"workers": 2}, "executor": {"executor": pool}}[runner]
        )
    log = sorted(study.log(), key=lambda record: record.number)
    assert [record.sem for record in log] == [0.25, 0.25, None, 0.25]
    assert "sem must be from 0" in log[2].reason


def test_measurement_stops_an_algorithm_without_a_model_after_one_run():
    study, trials = create_line_study(4, algorithm="logli"), []
    with pytest.raises(loglip.InvalidInput, match="needs algorithm 'guided'"):
        study.optimize(lambda trial: trials.append(trial) or loglip.Measurement(1.0, sem=0.1))
    assert (len(trials), study.status().failed) == (1, 0)
    assert study.ask(timeout=0).number == trials[0].number
