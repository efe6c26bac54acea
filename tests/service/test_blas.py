"""The BLAS thread limit, for builds with one limit for the process and builds with one for each thread."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

from loglip import Float, Study
from tests.servers import find_free_port

SPACE = {name: Float(0, 1) for name in "xyz"}


def get_thread_limits():
    return {info["num_threads"] for info in threadpoolctl.threadpool_info() if "numpy" in info["filepath"]}


def test_fit_uses_one_thread_and_user_code_keeps_its_limit(monkeypatch):
    fit_limits, cholesky = set(), np.linalg.cholesky
    monkeypatch.setattr(
        np.linalg, "cholesky", lambda matrix: fit_limits.update(get_thread_limits()) or cholesky(matrix)
    )
    study = Study(SPACE, direction="maximize", budget=12)
    with threadpoolctl.threadpool_limits(2, user_api="blas"):
        for trial in study:
            assert get_thread_limits() == {2}
            study.tell(trial, trial.params["x"])
    assert fit_limits == {1}


def test_concurrent_studies_restore_limit():
    def run_study(seed):
        study = Study(SPACE, direction="maximize", budget=25, seed=seed)
        for trial in study:
            study.tell(trial, trial.params["x"])

    expected = get_thread_limits()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_study, range(4)))
    assert get_thread_limits() == expected


# PyPI's numpy has a process-wide limit, so this gives its controller the per-thread limit of an OpenMP build.
PRINT_FIT_LIMITS = """
import os, signal, sys, threading
import numpy, threadpoolctl

state, fit_limits, cholesky = threading.local(), set(), numpy.linalg.cholesky
controller = threadpoolctl.OpenBLASController
controller._get_threading_layer = lambda self: "openmp"
controller.get_num_threads = lambda self: getattr(state, "limit", 4)
controller.set_num_threads = lambda self, limit: setattr(state, "limit", limit)
numpy.linalg.cholesky = lambda matrix: fit_limits.add(getattr(state, "limit", 4)) or cholesky(matrix)

import loglip
from loglip import blas
from loglip_cli import main

def run_study(create_study):
    study = create_study({name: loglip.Float(0, 1) for name in "xyz"}, direction="maximize", budget=12)
    for trial in study:
        study.tell(trial, trial.params["x"])
    print(*fit_limits, getattr(state, "limit", 4), flush=True)

def run_served_study(address):
    try:
        run_study(lambda *arguments, **options: loglip.connect(address).create_study("s", *arguments, **options))
    finally:
        os.kill(os.getpid(), signal.SIGTERM)

if sys.argv[1] == "server":
    threading.Thread(target=run_served_study, args=[sys.argv[2]]).start()
    main(["serve", "--address", sys.argv[2]])
else:
    with blas.limit_threads(loglip.Study({name: loglip.Float(0, 1) for name in "xyz"}, direction="maximize").spec):
        (thread := threading.Thread(target=run_study, args=[loglip.Study])).start()
        thread.join()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a numpy that is built with OpenBLAS")
@pytest.mark.parametrize("caller", ["server", "second thread"])
def test_per_thread_limit_applies_to_every_thread_that_fits(tmp_path, caller):
    command = [sys.executable, "-c", PRINT_FIT_LIMITS, caller, f"127.0.0.1:{find_free_port()}"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[-1] == "1 4"
