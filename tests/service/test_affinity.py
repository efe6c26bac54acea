"""CPU pinning of a server's threads, with a simulated clock and load."""

import os
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from loglip_server import affinity

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores, on Linux"
)


@pytest.fixture
def simulate_load(monkeypatch):
    """Return a second thread's cores after `seconds` with the server at 50% and other processes at these loads."""
    clock = types.SimpleNamespace(wall=0.0, monotonic=lambda: clock.wall, process_time=lambda: clock.wall / 2)
    monkeypatch.setattr(affinity, "time", clock)
    all_cores = os.sched_getaffinity(0)

    def run_simulation(seconds, own_core_load, other_core_load):
        cores = pool.submit(os.sched_getaffinity, 0).result()
        loads = [50 + own_core_load if core in cores else other_core_load for core in range(max(all_cores) + 1)]
        monkeypatch.setattr(psutil, "cpu_percent", lambda percpu: loads)
        for _ in range(seconds):
            clock.wall += 1
            server_affinity.rebalance()
            if (new_cores := pool.submit(os.sched_getaffinity, 0).result()) != cores:
                return new_cores
        return cores

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        server_affinity = affinity.Affinity()
        yield run_simulation
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, all_cores)


def test_threads_share_one_core_and_move_when_it_is_contended(simulate_load):
    first = simulate_load(0, own_core_load=0, other_core_load=0)
    assert len(first) == 1
    assert (
        simulate_load(50, own_core_load=0, other_core_load=0)
        == simulate_load(50, own_core_load=50, other_core_load=60)
        == first
    )
    second = simulate_load(50, own_core_load=50, other_core_load=5)
    assert len(second) == 1
    assert second != first
