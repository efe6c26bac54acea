"""Workers that run, or join, while another client updates the spec of their study."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from loglip import AlreadyExists, Choice, Float, InvalidInput
from tests.service.studies import LINE, run_trials

OPTIONS = {"direction": "maximize", "budget": 50}
PLANE = LINE | {"y": Float(0, 1)}


def test_worker_follows_a_new_range_and_an_earlier_revision_still_joins(any_client, name):
    worker = any_client.create_study(name, PLANE, **OPTIONS)
    observer, stale, trial = any_client.study(name), any_client.study(name), worker.ask()
    new_space = {"y": Float(20, 30), "x": Float(2, 3)}
    any_client.study(name).update_spec(space=new_space)
    assert worker.tell(trial, 1.0)
    assert observer.status().completed == 1
    assert dict(worker.spec.space) == dict(observer.spec.space) == new_space
    for study in worker, stale, any_client.create_study(name, PLANE, **OPTIONS, log=True):
        params = study.ask().params
        assert (2 <= params["x"] <= 3, 20 <= params["y"] <= 30, dict(study.spec.space)) == (True, True, new_space)
    with pytest.raises(AlreadyExists, match="parameter 'x'"):
        any_client.create_study(name, PLANE | {"x": Float(0, 5)}, **OPTIONS)


def test_stale_handle_can_send_a_configuration_of_the_new_space(any_client, name):
    stale = any_client.create_study(name, LINE, **OPTIONS, log=True)
    any_client.study(name).update_spec(space=PLANE, previous_values={"y": 0.5})
    stale.add([({"x": 0.5, "y": 1}, 1.0)])
    assert repr([record.params for record in stale.log()]) == repr([{"x": 0.5, "y": 1.0}])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"space": PLANE | {"z": Float(0, 1)}, "previous_values": {"z": 0}}, "parameter 'z' is new"),
        ({"outcome_constraints": ["memory <= 4"]}, "output 'memory' is new"),
    ],
    ids=["parameter", "output"],
)
def test_worker_that_cannot_honor_the_update_gets_no_trial_and_loses_no_result(any_client, name, changes, cause):
    worker, operator = any_client.create_study(name, PLANE, **OPTIONS), any_client.study(name)
    worker_by_name, idle = any_client.study(name), any_client.study(name)
    first, second = worker.ask(), worker_by_name.ask()
    operator.update_spec(**changes)
    with pytest.raises(InvalidInput, match=f"{cause}.*results in this call were stored"):
        worker.exchange([(first, 1.0)])
    assert worker_by_name.tell(second, 1.0)
    for study in worker, worker_by_name, any_client.create_study(name, PLANE, **OPTIONS):
        with pytest.raises(InvalidInput, match=cause):
            study.ask()
    assert (operator.status().completed, operator.status().pending) == (2, 0)
    current = any_client.create_study(name, operator.spec.space, **operator.spec.get_options())
    assert [study.ask().number for study in (operator, idle, current)] == [2, 3, 4]


@pytest.mark.parametrize("any_client", ["file"], indirect=True)
def test_worker_continues_after_a_constraint_on_an_output_that_it_reports(any_client, name):
    worker = any_client.create_study(name, LINE, **OPTIONS, log=True)
    worker.tell(worker.ask(), 1.0, {"memory": 3})
    any_client.study(name).update_spec(outcome_constraints=["memory <= 4"])
    assert worker.tell(worker.ask(), 1.0, {"memory": 3})


@pytest.mark.parametrize("any_client", ["file"], indirect=True)
def test_worker_gets_no_trial_while_its_parameter_may_be_absent(any_client, name):
    space = LINE | {"solver": Choice(["cg", "gmres"])}
    worker, operator = any_client.create_study(name, space, **OPTIONS), any_client.study(name)
    operator.update_spec(space=space | {"x": Float(0, 1, when={"solver": ["cg"]})})
    with pytest.raises(InvalidInput, match="parameter 'x' is now conditional"):
        worker.ask()
    operator.update_spec(space=space)
    assert len(run_trials(worker, 1)) == 1


@pytest.mark.parametrize("any_client", ["remote"], indirect=True)
def test_waiting_ask_gets_a_trial_of_the_new_spec(any_client, name):
    worker, operator = any_client.create_study(name, LINE, direction="maximize", budget=1), any_client.study(name)
    operator.ask(lease=600)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(worker.ask)
        with pytest.raises(TimeoutError):
            waiting.result(0.05)
        operator.update_spec(space={"x": Float(2, 3)})
        operator.extend(1)
        assert 2 <= waiting.result().params["x"] <= 3
