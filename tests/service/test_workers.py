"""Worker processes that are slow, killed or forked."""

import os
import pickle
import signal
import subprocess
import sys
import textwrap
import time

import pytest

import loglip
from tests.service.studies import LINE, get_counts
from tests.service.workers import PROCESS_CONTEXT


def run_worker_until_fatal_trial(study, fatal_number):
    while trials := study.exchange([], lease=0.2):
        if trials[0].number == fatal_number:
            os.kill(os.getpid(), signal.SIGKILL)
        study.tell(trials[0], 1.0)


def run_workers(study, fatal_number, worker_count):
    processes = [
        PROCESS_CONTEXT.Process(target=run_worker_until_fatal_trial, args=(study, fatal_number))
        for _ in range(worker_count)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return sorted(process.exitcode for process in processes)


def test_last_trial_is_reissued_after_worker_sigkill(client, name):
    study = client.create_study(name, LINE, direction="maximize", budget=5)
    assert run_workers(study, fatal_number=4, worker_count=1) == [-signal.SIGKILL]
    assert [(trial.number, study.tell(trial, 1.0)) for trial in study] == [(4, True)]


def test_trial_that_kills_workers_fails_after_three_attempts(client, name):
    study = client.create_study(name, LINE, direction="maximize", budget=20, algorithm="logli")
    assert run_workers(study, fatal_number=7, worker_count=8) == [-signal.SIGKILL] * 3 + [0] * 5
    assert get_counts(study) == (19, 1, 0)


def test_waiting_ask_takes_expired_lease_and_first_result_counts(client, name):
    study = client.create_study(name, LINE, direction="maximize", budget=1)
    start_time, expired_trial = time.time(), study.ask(lease=0.2)
    reissued_trial = study.ask()
    assert (reissued_trial, time.time() - start_time >= 0.2) == (expired_trial, True)
    assert [study.renew(expired_trial), study.tell(reissued_trial, 1.0), study.tell(expired_trial, 2.0)] == [
        False,
        True,
        False,
    ]
    assert get_counts(study) == (1, 0, 0)


def test_study_in_process_pool_works_or_raises_clear_error(shared_server, name, tmp_path):
    script = tmp_path / "pools.py"
    script.write_text(
        textwrap.dedent("""
            import multiprocessing, sys, threading, time
            import loglip
            from loglip.remote import grpc_transport

            def run_trial(argument):
                try:
                    return (argument or study).tell((argument or study).ask(), 1.0)
                except loglip.LoglipError as error:
                    return error

            def print_pool_result(method, argument=None):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(*pool.map(run_trial, [argument]), flush=True)

            if __name__ == "__main__":
                address, name = sys.argv[1:]
                space, client = {"x": loglip.Float(0, 1)}, loglip.connect(address)
                study = client.create_study(name, space, direction="maximize", budget=4)
                print_pool_result("fork"), print_pool_result("fork", study), print_pool_result("spawn", study)
                study.renew(study.ask())
                threading.Thread(target=study.ask, daemon=True).start()
                while not grpc_transport._active_calls:
                    time.sleep(0.01)
                print_pool_result("fork")
                study = loglip.Study(space, direction="maximize")
                print_pool_result("fork")
        """)
    )
    command = [sys.executable, script, shared_server.address, name]
    *outputs, fork_during_call_error, local_study_error = subprocess.check_output(
        command, text=True, timeout=120
    ).splitlines()
    assert outputs == ["True"] * 3
    assert "spawn" in fork_during_call_error
    assert "share it through a server" in local_study_error


def test_local_study_cannot_be_pickled():
    with pytest.raises(TypeError, match="results told to a copy would be lost"):
        pickle.dumps(loglip.Study(LINE, direction="maximize"))


def test_forked_copy_of_local_study_rejects_writes(monkeypatch):
    study = loglip.Study(LINE, direction="maximize", budget=5)
    trial = study.ask()
    monkeypatch.setattr("os.getpid", lambda: 0)
    calls = {"tell": (trial, 1), "release": (trial,), "renew": (trial,), "extend": (1,), "add": ([(trial.params, 1)],)}
    calls |= {"report_step": (trial, 1, 1), "correct": (0, 1), "discard": (0,), "update_spec": ()}
    for method, arguments in calls.items():
        with pytest.raises(loglip.LoglipError, match="after a fork"):
            getattr(study, method)(*arguments)
