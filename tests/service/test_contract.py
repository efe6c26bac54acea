"""The behaviour of a study on every backend: in process, remote, asyncio, SQLite and PostgreSQL."""

import functools
import inspect
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loglip
from loglip import Choice, Float, Int, aio
from loglip_core.trial import ImportKey
from tests.service.studies import LINE, MIXED, compute_reward, get_counts, run_trials


def test_iteration_ends_when_budget_is_spent(create):
    study = create(budget=7)
    assert study.best() is None
    assert [(trial.number, study.tell(trial, 1.0)) for trial in study] == [(number, True) for number in range(7)]
    assert study.status() == loglip.Status(completed=7, failed=0, pending=0, budget=7, abandoned=0, added=0)
    with pytest.raises(loglip.Finished, match="extend"):
        study.ask()


START = {"x": 0.123456789012, "n": 5, "solver": 1.0, "ad": "golf"}
REFERENCE_OPTIONS = {"direction": "minimize", "budget": 30, "seed": 2**64 - 1, "start": START}


@functools.cache
def run_reference_study():
    """Return the trace and the recommendation of an uninterrupted study in process, as text.

    `repr` distinguishes 1 from 1.0 and True, and shows the order of the keys.
    """
    study = loglip.Study(MIXED, **REFERENCE_OPTIONS)
    return repr((run_trials(study, 30), study.best()))


def test_trials_and_recommendation_match_in_process_study_across_checkpoint_round_trips(create, restore):
    study = create(MIXED, **REFERENCE_OPTIONS)
    trace = run_trials(study, 16)
    trace += run_trials(study := loglip.Study.restore(study.checkpoint()), 4)
    trace += run_trials(study := restore(study.checkpoint()), 10)
    assert repr((trace, study.best())) == run_reference_study()
    assert study.best().start.params == START


def test_batch_preserves_value_types(create):
    values = [1, 1.0, True, "1", -(2**63), "é 🙂\0", float("inf")]
    trials = create({"v": Choice(values)}, budget=200, algorithm="logli").ask_batch(200)
    assert {repr(trial.params["v"]) for trial in trials} == set(map(repr, values))


def test_stepped_parameters_give_exact_grid_values(create):
    space = {"f": Float(0.1, 0.7, step=0.2), "n": Int(2, 11, step=3)}
    trials = create(space, budget=200, algorithm="logli").ask_batch(200)
    assert {repr(trial.params["f"]) for trial in trials} == {"0.1", "0.3", "0.5", "0.7"}
    assert {repr(trial.params["n"]) for trial in trials} == {"2", "5", "8", "11"}


@pytest.mark.parametrize(
    ("backend", "direction", "bounds"),
    [("local", "maximize", {"n": 11, "f": 0.1}), ("remote", "minimize", {"n": 2, "f": 1e-5})],
    indirect=["backend"],
)
def test_optimum_at_range_bound_is_reached(create, direction, bounds):
    study = create({"n": Int(2, 11, step=3), "f": Float(1e-5, 0.1, log=True)}, direction=direction, budget=40)
    for trial in study:
        assert 1e-5 <= trial.params["f"] <= 0.1
        study.tell(trial, trial.params["n"] / 3 + np.log10(trial.params["f"]))
    assert study.best().params == bounds
    assert study.best().at_bounds == ("n", "f")


def test_out_of_order_results_are_credited_to_their_trials(create):
    study = create(log=True)
    trials = [study.ask() for _ in range(32)]
    assert len({trial.id for trial in trials}) == len({trial.seed for trial in trials}) == 32
    assert {min(int(4 * trial.params["x"]), 3) for trial in trials} == {0, 1, 2, 3}
    for trial in reversed(trials):
        assert study.tell(trial, 10 * trial.params["x"])
    log = list(study.log())
    assert [(record.number, record.seed) for record in log] == [(each.number, each.seed) for each in reversed(trials)]
    assert all(record.reward == 10 * record.params["x"] for record in log)
    assert study.best().params["x"] > 0.75


def test_duplicate_result_changes_nothing(create):
    study = create()
    first, second = study.ask_batch(2)
    assert study.tell_batch([(first, 1.0), (first.id, 9.0)]) == [True, False]
    assert study.fail(second)
    before = study.checkpoint()
    assert [study.tell(first, 5.0), study.fail(first), study.tell(second, 5.0)] == [False] * 3
    assert study.checkpoint() == before
    assert get_counts(study) == (1, 1, 0)


def test_trial_of_identical_study_is_not_pending(create):
    one, other = create(), create()
    other_trial, own_trial = other.ask(), one.ask()
    assert (other_trial.number, other_trial.params) == (own_trial.number, own_trial.params)
    assert not one.tell(other_trial, 1.0)


def test_batch_is_limited_by_budget(create):
    study = create(budget=3)
    trials = study.ask_batch(10)
    assert [study.renew(trial) for trial in trials] == [True] * 3
    with pytest.raises(loglip.NothingNow):
        study.ask(timeout=0.01)
    assert study.exchange([(trials[0], 1.0)], timeout=0) == []
    assert study.exchange([(trial, 1.0) for trial in trials[1:]]) == []
    assert study.status().finished


def test_exchange_equals_tell_then_ask(create):
    study, reference = create(), create()
    trial, trace = study.ask(), []
    for _ in range(15):
        trace.append((trial.number, trial.params, trial.seed))
        (trial,) = study.exchange([(trial, compute_reward(trial))])
    assert trace == run_trials(reference, 15)


def test_released_trial_is_reissued_first_and_spends_no_budget(create):
    study = create()
    trial = study.ask()
    assert [study.release(trial), study.release(trial)] == [True, False]
    reissued = study.ask()
    assert (reissued.id, reissued.params, reissued.seed) == (trial.id, trial.params, trial.seed)
    assert [study.release(trial), study.renew(trial), study.renew(reissued)] == [False, False, True]
    assert get_counts(study) == (0, 0, 1)


def test_result_after_lease_expiry_counts_once(create):
    study = create(budget=1)
    slow = study.ask(lease=0.001)
    time.sleep(0.005)
    reissued = study.ask()
    assert reissued.id == slow.id
    assert [study.tell(slow, 1.0), study.tell(reissued, 2.0)] == [True, False]
    assert study.best().mean == 1.0


def test_renewed_trial_is_not_reissued(create):
    study = create(budget=1)
    assert study.renew(study.ask(lease=0.001), 3600)
    time.sleep(0.005)
    assert study.exchange([], timeout=0) == []


def test_extended_study_continues(create):
    study = create(budget=5)
    run_trials(study, 5)
    study.extend(3)
    assert [trial.number for trial in study.ask_batch(9)] == [5, 6, 7]
    assert (study.status().budget, study.spec.budget) == (8, 5)


def test_study_without_budget_abandons_oldest_trial_at_max_pending(create):
    study = create(budget=None, max_pending=3)
    trials = [study.ask() for _ in range(5)]
    assert study.tell_batch([(trial, 1.0) for trial in trials]) == [False, False, True, True, True]
    assert study.status().abandoned == 2


def test_added_results_give_recommendation_and_spend_no_budget(create):
    study = create(log=True)
    study.add([({"x": 0.25}, 3.0), ({"x": 0.5}, 1), ({"x": 1}, None)])
    assert (study.status().added, get_counts(study)) == (3, (0, 0, 0))
    assert study.best().params == {"x": 0.25}
    assert [(record.number, record.reward) for record in study.log()] == [(None, 3.0), (None, 1.0), (None, None)]


def test_log_has_reasons_and_metrics_and_is_off_by_default(create):
    study, unlogged = create(log=True), create()
    study.tell(study.ask(), 0.0, metrics={"drag": 2, "lift": np.float32(0.5)})
    study.fail(study.ask(), "diverged \udcff" + "!" * 10_000)
    run_trials(unlogged, 1)
    told, failed = study.log()
    assert (told.number, told.reward, told.metrics) == (0, 0.0, {"drag": 2.0, "lift": 0.5})
    assert (failed.reward, failed.reason[:11], len(failed.reason)) == (None, "diverged ?!", 4_000)
    assert told.started <= told.finished <= failed.started
    assert list(unlogged.log()) == []


def test_multi_page_log_is_complete_and_ordered(create):
    study = create(budget=2_100, algorithm="logli", log=True)
    study.tell_batch([(trial, trial.number) for trial in study.ask_batch(2_100)])
    assert [record.reward for record in study.log()] == list(range(2_100))


def test_restore_reissues_pending_trials_and_accepts_their_results(create, restore):
    study = create()
    trials = study.ask_batch(3)
    restored = restore(study.checkpoint())
    assert restored.tell(trials[1], 1.0)
    assert restored.ask_batch(2) == [trials[0], trials[2]]


def test_stale_trial_id_is_rejected_after_restoring_older_checkpoint(create, restore):
    study = create()
    old = study.checkpoint()
    run_trials(study, 20)
    stale, restored = study.ask(), restore(old)
    reissued = restored.ask_batch(21)[-1]
    assert (reissued.number, reissued.params == stale.params) == (stale.number, False)
    assert not restored.tell(stale, 1.0)


def test_reads_do_not_change_state(create):
    study = create()
    run_trials(study, 12)
    before = study.checkpoint()
    assert study.best() == study.best()
    study.best().params["x"] = study.status().completed
    assert study.best().params["x"] <= 1
    assert study.checkpoint() == before


def test_trial_is_picklable_and_params_are_a_copy(create):
    study = create(budget=1)
    trial = study.ask()
    copy = pickle.loads(pickle.dumps(trial))
    assert (copy, copy.params, copy.seed, hash(copy)) == (trial, trial.params, trial.seed, hash(trial))
    trial.params["x"] = "changed"
    assert study.release(copy)
    assert study.ask().params == copy.params


def test_numeric_types_are_valid_rewards(create):
    study = create(log=True)
    for number in 1, True, np.float32(1), np.int64(1), np.array(1.0):
        assert study.tell(study.ask(), number)
    assert repr([record.reward for record in study.log()]) == repr([1.0] * 5)


def test_study_is_thread_safe(create):
    study = create(LINE, budget=120, algorithm="logli")
    with ThreadPoolExecutor(8) as pool:
        traces = list(pool.map(lambda _: run_trials(study, 15), range(8)))
    assert sorted(number for trace in traces for number, _, _ in trace) == list(range(120))
    assert get_counts(study) == (120, 0, 0)


@pytest.mark.parametrize(("blocking", "asynchronous"), [(loglip.Study, aio.Study), (loglip.Client, aio.Client)])
def test_asyncio_signatures_match_blocking_signatures(blocking, asynchronous):
    for name, method in vars(asynchronous).items():
        if not name.startswith("_") and callable(method):
            assert inspect.signature(method).parameters == inspect.signature(getattr(blocking, name)).parameters


def test_concurrent_extensions_all_count(create):
    study = create(budget=1)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(study.extend, [10] * 40))
    assert study.status().budget == 401


@pytest.mark.parametrize("backend", ["local", "remote", "file"], indirect=True)
def test_import_key_is_stored_even_without_rows(create):
    study, key = create(), ImportKey(digest=7, row_count=3)
    study.backend.add([], key)
    study.backend.add([({"x": 0.5}, 1.0)], key)
    assert (study.backend.list_imports(), study.status().added) == ([key], 0)
