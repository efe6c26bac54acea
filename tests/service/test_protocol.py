"""The gRPC contract through a generated stub, and the health, reflection and metrics endpoints."""

import math
import re
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

import loglip
from loglip.remote import wire
from loglip.v1 import service_pb2 as pb
from loglip.v1.service_pb2_grpc import StudyServiceStub
from tests.postgres import PASSWORD
from tests.servers import wait_until
from tests.service.studies import LINE, get_counts, run_trials

SPEC = {"parameters": [{"name": "x", "float_range": {"high": 1}}], "direction": "DIRECTION_MAXIMIZE", "budget": 3}


@pytest.fixture
def channel(shared_server):
    with grpc.insecure_channel(shared_server.address) as channel:
        yield channel


@pytest.fixture
def call(channel, name):
    stub = StudyServiceStub(channel)
    return lambda method, **fields: getattr(stub, method)(getattr(pb, f"{method}Request")(**{"study": name} | fields))


def is_serving(channel):
    response = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service="loglip.v1.StudyService")
    )
    return response.status == health_pb2.HealthCheckResponse.SERVING


def test_worker_needs_no_request_id_lease_or_uid(call):
    call("CreateStudy", spec=SPEC)
    assert not call("GetBest").HasField("best")
    while not (response := call("Ask")).finished:
        (trial,) = response.trials
        result = {"trial_id": trial.id, "reward": 0.0} if trial.number else {"trial_id": trial.id, "failure": ""}
        assert call("Tell", results=[result, result]).receipts == [pb.RECEIPT_ACCEPTED, pb.RECEIPT_NOT_PENDING]
    assert call("GetStatus") == pb.GetStatusResponse(completed=2, failed=1, budget=3)
    assert 0 <= call("GetBest").best.params["x"].float_value <= 1


def test_invalid_request_gets_status_code_and_changes_nothing(call):
    call("CreateStudy", spec=SPEC)
    trial_id = call("Ask").trials[0].id
    valid, before = {"trial_id": trial_id, "reward": 1}, call("GetCheckpoint")
    for method, fields, code, cause in [
        ("Tell", {"results": [valid, {"trial_id": trial_id}]}, "INVALID_ARGUMENT", "either reward or failure"),
        ("Tell", {"results": [valid, valid | {"reward": math.nan}]}, "INVALID_ARGUMENT", "finite number"),
        ("Tell", {"results": [valid, {"reward": 1}]}, "INVALID_ARGUMENT", "a trial or its id, got ''"),
        ("Tell", {"results": [valid | {"metrics": {"": 1}}]}, "INVALID_ARGUMENT", "a metric's name"),
        ("Tell", {"results": [valid] * 10_001}, "RESOURCE_EXHAUSTED", "the limit is 10,000"),
        ("Tell", {"results": [valid], "uid": "0" * 16}, "NOT_FOUND", "was deleted"),
        ("Exchange", {"trial_ids": [trial_id]}, "INVALID_ARGUMENT", "the same length"),
        ("Exchange", {"trial_ids": [trial_id], "rewards": [math.inf]}, "INVALID_ARGUMENT", "finite number"),
        ("Exchange", {"results": [valid], "count": 10_001}, "RESOURCE_EXHAUSTED", "number of trials"),
        ("Exchange", {"results": [valid], "lease_seconds": 0}, "INVALID_ARGUMENT", "lease"),
        ("Exchange", {"results": [valid], "wait_seconds": math.nan}, "INVALID_ARGUMENT", "wait_seconds"),
        ("Ask", {"count": 0}, "INVALID_ARGUMENT", "at least 1"),
        ("Ask", {"request_id": "r" * 101}, "RESOURCE_EXHAUSTED", "request id"),
        ("Ask", {"study": ""}, "INVALID_ARGUMENT", "a study's name"),
        ("Ask", {"study": "🙂" * 200}, "NOT_FOUND", "no study named '🙂"),
        ("Renew", {"holds": [{}]}, "INVALID_ARGUMENT", "a trial or its id"),
        ("AddResults", {"results": [{"params": {"x": {"float_value": 1}}}]}, "INVALID_ARGUMENT", "reward or failed"),
        ("AddResults", {"results": [{"params": {"x": {}}, "reward": 1}]}, "INVALID_ARGUMENT", "must set one of"),
        ("ExtendStudy", {}, "INVALID_ARGUMENT", "at least 1"),
        ("ExtendStudy", {"budget": 9, "increment": 1}, "INVALID_ARGUMENT", "either budget or increment"),
        ("ListRecords", {"offset": 2**64 - 1}, "RESOURCE_EXHAUSTED", "offset"),
        ("CreateStudy", {}, "INVALID_ARGUMENT", "at least one parameter"),
        ("CreateStudy", {"spec": SPEC | {"direction": 0}}, "INVALID_ARGUMENT", "direction"),
        ("CreateStudy", {"spec": SPEC | {"parameters": [{"name": "x"}]}}, "INVALID_ARGUMENT", "parameter 'x'"),
        ("CreateStudy", {"spec": SPEC | {"options": {"window": {"a": 1}}}}, "INVALID_ARGUMENT", "window"),
        ("CreateStudy", {"spec": SPEC | {"options": {"🙂" * 9_000: 1}}}, "INVALID_ARGUMENT", "has no option"),
        ("CreateStudy", {"spec": SPEC | {"seed": 1}}, "ALREADY_EXISTS", "its seed is 0, not 1"),
        ("Tell", {"results": [valid | {"outputs": {"reward": 1}}]}, "INVALID_ARGUMENT", "or else outputs"),
        ("Tell", {"results": [valid | {"sems": {"cost": 1}}]}, "INVALID_ARGUMENT", "sems has 'cost'"),
        ("ReportStep", {"trial_id": trial_id, "step": 1}, "INVALID_ARGUMENT", "either value or outputs"),
        ("CorrectResult", {"reward": 1}, "INVALID_ARGUMENT", "either trial_id or trial_number"),
        ("CorrectResult", {"trial_number": 0}, "INVALID_ARGUMENT", "either reward or failed or discard"),
        ("CorrectResult", {"trial_number": 0, "failed": True, "discard": True}, "INVALID_ARGUMENT", "not both"),
        ("CorrectResult", {"trial_number": 0, "discard": True, "uid": "0" * 16}, "NOT_FOUND", "was deleted"),
        ("UpdateSpec", {"study": "missing"}, "NOT_FOUND", "no study named"),
        ("UpdateSpec", {"changes": {"budget": 9}}, "INVALID_ARGUMENT", "budget cannot be updated"),
        ("UpdateSpec", {"cleared_fields": ["start"]}, "INVALID_ARGUMENT", "cleared_fields has 'start'"),
        ("UpdateSpec", {"changes": {"log": True}, "cleared_fields": ["log"]}, "INVALID_ARGUMENT", "set and cleared"),
        ("ListRecords", {"indices": [0] * 1_001}, "RESOURCE_EXHAUSTED", "number of indices"),
        ("RestoreStudy", {"checkpoint": b"LGLP"}, "DATA_LOSS", "truncated"),
    ]:
        with pytest.raises(grpc.RpcError) as error:
            call(method, **fields)
        assert (error.value.code().name, cause in error.value.details()) == (code, True), error.value
        assert call("GetCheckpoint") == before


def test_worker_reports_named_outputs_and_sees_revisions(call):
    call("CreateStudy", spec=SPEC | {"outcome_constraints": ["memory <= 4"]})
    (trial,) = call("Ask").trials
    call("Tell", results=[{"trial_id": trial.id, "outputs": {"reward": 1, "memory": 9}, "sems": {"memory": 0.1}}])
    with pytest.raises(grpc.RpcError, match=r"(?s)OUT_OF_RANGE.*memory <= 4"):
        call("GetBest")
    assert call("GetBest", return_closest=True).closest.params == trial.params
    assert call("UpdateSpec", cleared_fields=["outcome_constraints"]).revision == 1
    assert call("Ask", revision=0) == pb.AskResponse(revision=1)
    assert (len(call("Ask", revision=1).trials), len(call("Ask").trials)) == (1, 1)


def test_read_only_methods_change_nothing(call, client, name):
    study = client.create_study(name, LINE, direction="maximize", log=True)
    run_trials(study, 3)
    before = study.checkpoint(), list(study.log())
    for method in wire.READ_ONLY_METHODS - {"ListStudies"}:
        call(method, **({"params": {"x": {"float_value": 1}}} if method == "Predict" else {}))
    assert (study.checkpoint(), list(study.log())) == before


def test_response_fits_default_grpc_message_limit(call, client, name):
    space = {f"{index:0200}": loglip.Float(0, 1) for index in range(50)}
    study = client.create_study(name, space, direction="maximize", algorithm="logli", log=True)
    assert 1 < len(call("Ask", count=500).trials) < 500
    study.tell_batch([(trial, 1.0) for trial in study.ask_batch(500)])
    assert 1 < len(call("ListRecords").records) < 500
    study.ask_batch(200)
    assert 1 < len(call("ListPendingTrials").trials) < len(study.get_pending_trials())


def test_large_batch_of_short_choices_is_not_truncated(call, client, name):
    client.create_study(name, {"c": loglip.Choice(["cg", "gmres"])}, direction="maximize", algorithm="logli")
    assert len(call("Ask", count=2_000).trials) == 2_000


def test_waiting_asks_do_not_starve_tell(client, name):
    study = client.create_study(name, LINE, direction="maximize", budget=1)
    trial = study.ask()
    with ThreadPoolExecutor(64) as pool:
        waiting = [pool.submit(study.ask) for _ in range(64)]
        assert study.tell(trial, 1.0)
    assert {type(each.exception()) for each in waiting} == {loglip.Finished}
    assert get_counts(study) == (1, 0, 0)


def test_standard_health_and_reflection_services_work(channel):
    assert is_serving(channel)
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "loglip.v1.StudyService" in database.get_services()
    assert database.FindFileContainingSymbol("loglip_core.v1.StudySpec").name == "loglip_core/v1/spec.proto"


def test_metrics_count_calls_results_and_trials(start_server):
    server = start_server("--metrics", "127.0.0.1:0")
    with loglip.connect(server.address) as client:
        study = client.create_study("a secret name", LINE, direction="maximize")
        run_trials(study, 3, before_tell=lambda trial: study.tell(trial.id.replace("-", "-9", 1), 1.0))
        with pytest.raises(loglip.NotFound):
            client.study("missing")
    url = wait_until(lambda: re.search(r"metrics at (\S+)", server.log.read_text()))[1]
    lines = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read().decode().splitlines()
    assert {
        'loglip_calls_total{code="NOT_FOUND",method="GetStudy"} 1.0',
        'loglip_call_seconds_count{method="Exchange"} 9.0',
        'loglip_results_total{receipt="accepted"} 3.0',
        'loglip_results_total{receipt="not_pending"} 3.0',
        "loglip_trials_total 3.0",
        "loglip_studies_in_memory 2.0",
        "loglip_store_up 1.0",
    } <= set(lines)
    assert "secret" not in str(lines)


@pytest.mark.external
def test_health_follows_database_and_log_has_no_password(start_server, postgres):
    server = start_server(store=postgres.create_database())
    with grpc.insecure_channel(server.address) as channel:
        postgres.crash()
        try:
            wait_until(lambda: not is_serving(channel))
        finally:
            postgres.start()
        wait_until(lambda: is_serving(channel))
    assert "the store is available again" in server.log.read_text()
    assert PASSWORD not in server.log.read_text()


def test_retried_extension_counts_once_and_total_budget_is_idempotent(call):
    call("CreateStudy", spec=SPEC)
    for request_id in ("first", "second", "first"):
        call("ExtendStudy", increment=10, request_id=request_id)
    assert call("GetStatus").budget == 23
    for budget in (30, 30, 25):
        call("ExtendStudy", budget=budget)
    assert call("GetStatus").budget == 30


def test_import_key_adds_its_rows_once_and_survives_a_restore(call, client, name):
    call("CreateStudy", spec=SPEC)
    results, key = [{"params": {"x": {"float_value": 1}}, "reward": 1}] * 2, {"digest": 2**64 - 1, "row_count": 2}
    for request_id in ("first", "second"):
        call("AddResults", results=results, import_key=key, request_id=request_id)
    restored = client.restore(f"{name}-copy", call("GetCheckpoint").checkpoint)
    assert (restored.status().added, restored.backend.list_imports()) == (2, [(2**64 - 1, 2)])
