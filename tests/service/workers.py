"""Runs worker processes against servers that are killed under load, and verifies every result."""

import multiprocessing
import random
import time
from concurrent.futures import ProcessPoolExecutor

import loglip
from loglip_core import limits
from loglip_core.trial import Result
from tests.service.studies import LINE, compute_reward

# Workers are forked from a process that has only done the slow imports.
PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload(["loglip._api", "loglip.remote.grpc_transport", __name__])

_TRIALS_BETWEEN_KILLS = 100


def run_worker(study):
    """Finish the study through `tell` and `exchange`. Return (number, reward, is_accepted) for each response."""
    rng, acknowledged, trials = random.Random(), [], []
    while trials := trials or study.exchange([]):
        trial = trials.pop()
        value = compute_reward(trial) + rng.random() / 1_000  # Distinguishes two workers' results for one trial.
        if rng.random() < 0.5:
            accepted = study.tell(trial, value)
        else:
            (accepted,), trials, _ = study.backend.exchange([Result(trial.id, value)], 1, None, 0)
        acknowledged.append((trial.number, value, accepted))
    return acknowledged


def run_operator(study, should_stop):
    """Until `should_stop` is set, correct trial 0 and widen the range, each time to a new value. Return the count."""
    change_count = 0
    while not should_stop.is_set() and change_count < limits.CORRECTIONS:
        change_count += 1
        study.correct(0, -change_count)
        study.update_spec(space={"x": loglip.Float(0, 1 + change_count)})
    return change_count


def run_workers_with_kills(servers, kill_count, algorithm, database=None, worker_count=8):
    """Kill a server `kill_count` times, crashing `database` every fifth time. Return a row of the soak table."""
    rng, crash_count = random.Random(0), 0
    with (
        ProcessPoolExecutor(worker_count, PROCESS_CONTEXT) as pool,
        loglip.connect([server.address for server in servers], patience=120) as client,
    ):
        study = client.create_study("chaos", LINE, direction="maximize", budget=1, algorithm=algorithm, log=True)
        study.renew(blocking_trial := study.ask())  # The study cannot finish while this is pending.
        futures = [pool.submit(run_worker, study) for _ in range(worker_count)]
        try:
            for kill_index in range(kill_count):
                completed_count = study.status().completed
                study.extend(_TRIALS_BETWEEN_KILLS)
                kill_at_count = completed_count + rng.randrange(1, _TRIALS_BETWEEN_KILLS // 2)
                while study.status().completed < kill_at_count and not any(each.done() for each in futures):
                    time.sleep(rng.uniform(0, 0.01))
                if database and kill_index % 5 == 1:
                    database.crash()
                    database.start()
                    crash_count += 1
                servers[kill_index % len(servers)].restart()
        finally:
            acknowledged = [(blocking_trial.number, 0.0, study.tell(blocking_trial, 0.0))]
        acknowledged += [result for each in futures for result in each.result()]
        budget, status = 1 + kill_count * _TRIALS_BETWEEN_KILLS, study.status()
        logged = [(record.number, record.reward) for record in study.log() if record.reward is not None]

    accepted = [(number, value) for number, value, accepted in acknowledged if accepted]
    assert (status.completed, status.failed, status.pending, status.budget) == (budget, 0, 0, budget)
    assert sorted(number for number, _ in logged) == list(range(budget)), "a result was lost, or counted twice"
    assert set(accepted) <= set(logged) <= {(number, value) for number, value, _ in acknowledged}
    return {
        "Kills": kill_count,
        "Database crashes": crash_count,
        "Budget": budget,
        "Results stored": len(logged),
        "Stored, with the reply lost": budget - len(accepted),
    }
