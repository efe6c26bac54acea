"""A rebuild from the stored log, beside other writers. Two clients of one store act as two replicas."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import loglip
from loglip_server import open_store, store, study_cache
from loglip_server.store import Write
from tests.service.studies import LINE, get_counts, run_trials

OPTIONS = {"direction": "maximize", "log": True}


class RebuildGate:
    """Blocks every rebuild at its first record, until `is_open` is set."""

    def __init__(self, monkeypatch):
        self.is_reached, self.is_open, self.rebuild_count = threading.Event(), threading.Event(), 0
        read_log = study_cache.CachedStudy._read_log

        def read_log_after_gate(*arguments):
            records = list(read_log(*arguments))
            self.rebuild_count += 1
            self.is_reached.set()
            assert self.is_open.wait(60)
            yield from records

        monkeypatch.setattr(study_cache.CachedStudy, "_read_log", read_log_after_gate)


@pytest.fixture
def replicas(location):
    """The study "s", with 3 results, through two clients."""
    with open_store(location) as one, open_store(location) as other:
        run_trials(one.create_study("s", LINE, **OPTIONS), 3)
        yield one, other


def test_rebuild_delays_only_the_writes_to_its_study(replicas, monkeypatch):
    monkeypatch.setattr(study_cache, "MIN_RESERVATION_SECONDS", 600)
    study, copy = (client.study("s") for client in replicas)
    trial, gate = copy.ask(), RebuildGate(monkeypatch)
    with ThreadPoolExecutor() as pool:
        correction = pool.submit(study.correct, 0, -5.0)
        assert gate.is_reached.wait(60)
        assert get_counts(copy) == (3, 0, 1)
        tell = pool.submit(copy.tell, trial, 7.0)
        for client in replicas:
            run_trials(client.create_study("other", LINE, **OPTIONS), 2)
        assert not tell.done()
        gate.is_open.set()
        assert (correction.result(), tell.result(), gate.rebuild_count) == (None, True, 1)
    assert [record.reward for record in copy.log()][::3] == [-5, 7]


def test_rebuild_that_outlasts_its_reservation_runs_again_with_the_new_result(replicas, monkeypatch):
    monkeypatch.setattr(study_cache, "MIN_RESERVATION_SECONDS", 0.01)
    study, copy = (client.study("s") for client in replicas)
    trial, gate = copy.ask(), RebuildGate(monkeypatch)
    with ThreadPoolExecutor() as pool:
        correction = pool.submit(study.correct, 0, -5.0)
        assert gate.is_reached.wait(60)
        assert copy.tell(trial, 7.0)
        gate.is_open.set()
        correction.result()
    assert (gate.rebuild_count, get_counts(study)) == (2, (4, 0, 0))
    assert [(record.reward, len(record.corrections)) for record in copy.log()][::3] == [(-5, 1), (7, 0)]


def test_rejected_or_failed_rebuild_ends_its_reservation(replicas, location, monkeypatch):
    monkeypatch.setattr(study_cache, "MIN_RESERVATION_SECONDS", 600)
    study, opened = replicas[0].study("s"), store.connect(location)
    checkpoint = study.checkpoint()
    with pytest.raises(loglip.InvalidInput):
        study.correct(99, 1.0)
    assert not opened.load_study("s").version.is_reserved()
    stored = opened.load_study("s")
    opened.commit(Write(stored.version, stored.parts[-1], {}, [], [store.LogRow(1, b"\xff")], True))
    with pytest.raises(loglip.BadCheckpoint, match="the log of study 's' is corrupt"):
        study.correct(0, 1.0)
    assert (opened.load_study("s").version.is_reserved(), study.checkpoint()) == (False, checkpoint)
    opened.close()


def test_update_on_one_replica_reaches_the_other(replicas):
    study, copy = (client.study("s") for client in replicas)
    study.update_spec(space={"x": loglip.Float(0, 2)}, log=False)
    assert (copy.tell(copy.ask(), 1.0), copy.spec, len(list(copy.log()))) == (True, study.spec, 3)


def test_log_is_read_at_any_indices(replicas, monkeypatch):
    study = replicas[0].study("s")
    records = list(study.log())
    assert study.backend.count_records() == 3
    assert study.backend.read_log([7] * 1_001 + [2, 2**64 - 1, 0, 2]) == [records[2], records[0], records[2]]
    monkeypatch.setattr("loglip_server.read_service.PAGE_BYTES", 1)
    assert study.backend.read_log([1, 9, 0, 2]) == [records[1], records[0], records[2]]
