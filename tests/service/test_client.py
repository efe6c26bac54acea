"""Creating, listing, restoring and deleting named studies, through each kind of client."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import loglip
from loglip import AlreadyExists, Float, InvalidInput, NotFound, aio
from loglip_core.trial import ImportKey
from loglip_server import open_store
from tests.service.studies import LINE, MIXED, get_counts, run_trials

OPTIONS = {"direction": "maximize", "budget": 10}


def test_create_joins_extended_or_reordered_study(any_client, name):
    study = any_client.create_study(name, MIXED, **OPTIONS)
    study.extend(5)
    joined = any_client.create_study(name, dict(reversed(MIXED.items())), **OPTIONS)
    assert study.tell(trial := joined.ask(), 1.0)
    assert list(trial.params) == list(MIXED)
    assert any_client.study(name).status() == loglip.Status(1, 0, 0, 15, 0, 0)


def test_different_spec_is_rejected_with_field_name(any_client, name):
    any_client.create_study(name, LINE, **OPTIONS)
    changes = {"direction": "minimize", "budget": 11, "seed": 1, "algorithm": "logli", "start": {"x": 0}}
    changes |= {"outcome_constraints": ["reward >= 0"], "max_step": 8}
    for field, value in changes.items():
        with pytest.raises(AlreadyExists, match=f"its {field} is"):
            any_client.create_study(name, LINE, **OPTIONS | {field: value})


def test_concurrent_creates_make_one_study(any_client, name):
    def create(high):
        try:
            return any_client.create_study(name, {"x": Float(0, high)}, direction="maximize").ask().number
        except AlreadyExists as error:
            return str(error)

    with ThreadPoolExecutor(16) as pool:
        *same_spec, other_spec = pool.map(create, [1] * 15 + [2])
    accepted, rejected = ([other_spec], same_spec) if other_spec == 0 else (same_spec, [other_spec])
    assert sorted(accepted) == list(range(len(accepted)))
    assert all("parameter 'x' is Float" in message for message in rejected)


def test_handle_of_deleted_study_does_not_reach_recreated_study(any_client, name):
    old = any_client.create_study(name, LINE, **OPTIONS)
    trial = old.ask()
    any_client.delete(name)
    assert name not in any_client.studies()
    for call in (old.ask, lambda: any_client.study(name), lambda: any_client.delete(name)):
        with pytest.raises(NotFound, match=name):
            call()
    new = any_client.create_study(name, LINE, **OPTIONS)
    new.ask()
    with pytest.raises(NotFound, match="was deleted"):
        old.tell(trial, 1.0)
    assert not new.tell(trial, 1.0)


def test_restore_never_overwrites(any_client, name):
    study = any_client.create_study(name, LINE, **OPTIONS)
    empty = study.checkpoint()
    run_trials(study, 2)
    with pytest.raises(AlreadyExists, match="never overwrites"):
        any_client.restore(name, empty)
    assert get_counts(study) == (2, 0, 0)


def test_summary_matches_study(any_client, name):
    study = any_client.create_study(name, LINE, direction="minimize", budget=1, algorithm="logli")
    for _ in range(3):  # The third expiry fails the trial, which stays tracked but is not pending.
        study.ask(lease=1e-6)
    with pytest.raises(loglip.Finished):
        study.ask()
    study.extend(99)
    run_trials(study, 2)
    study.ask_batch(70)
    assert get_counts(study) == (2, 1, 70)
    assert loglip.Summary(name, "minimize", "logli", study.status()) in any_client.summaries()


def test_names_are_escaped_and_sorted(any_client, name):
    names = [name + each for each in ("'; DROP TABLE loglip_studies; --", "%s ?", "/../x", "Z", "a", "é", "🙂" * 168)]
    for each in names:
        any_client.create_study(each, LINE, **OPTIONS)
    assert [each for each in any_client.studies() if each.startswith(name)] == sorted(names)


@pytest.mark.parametrize(
    "invalid_name", ["", "a\nb", "a\0", "\udcff", "x" * 201, 5], ids=lambda invalid_name: ascii(invalid_name)[:9]
)
def test_invalid_name_is_rejected(any_client, invalid_name):
    with pytest.raises(InvalidInput, match="a study's name"):
        any_client.create_study(invalid_name, LINE, **OPTIONS)


@pytest.mark.parametrize("event", ["release", "finish", "delete"])
def test_waiting_ask_wakes_on_release_finish_or_delete(any_client, name, event):
    study = any_client.create_study(name, LINE, direction="maximize", budget=1)
    trial = study.ask()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(study.ask)
        with pytest.raises(TimeoutError):
            waiting.result(0.05)
        if event == "release":
            study.release(trial)
            assert waiting.result() == trial
        elif event == "finish":
            study.tell(trial, 1.0)
            assert isinstance(waiting.exception(), loglip.Finished)
        else:
            any_client.delete(name)
            assert isinstance(waiting.exception(), NotFound)


def test_asyncio_client_works_across_event_loops(shared_server, name):
    client = aio.connect(shared_server.address)
    study = asyncio.run(client.create_study(name, LINE, **OPTIONS))
    assert asyncio.run(study.tell(asyncio.run(study.ask()), 1.0))
    asyncio.run(client.close())


def test_import_key_without_rows_is_committed(tmp_path):
    with open_store(tmp_path / "s.db") as client:
        client.create_study("study", LINE, **OPTIONS).backend.add([], ImportKey(7, 3))
    with open_store(tmp_path / "s.db") as client:
        assert client.study("study").backend.list_imports() == [(7, 3)]
