"""The HTTP API: the Connect protocol's unary calls, errors and limits."""

import contextlib
import json
import socket

import pytest

from loglip.remote import wire
from loglip.v1 import service_pb2 as pb
from loglip_core import limits
from loglip_server.service import Service
from loglip_server.web import http_server
from loglip_server.web.api import PATH_PREFIX
from tests.servers import wait_until
from tests.web.studies import create_square_study

JSON_HEADERS = {"content-type": "application/json"}
SPEC = {"parameters": [{"name": "x", "floatRange": {"low": 0, "high": 1}}], "direction": "DIRECTION_MAXIMIZE"}


def test_worker_completes_study_in_json(web, store, name):
    assert web.call("CreateStudy", study=name, spec=SPEC | {"budget": 3, "log": True}).status == 200
    rewards = []
    while not (response := web.call("Ask", study=name).json)["finished"]:
        (trial,) = response["trials"]
        assert trial["number"] == str(len(rewards))
        rewards.append(trial["params"]["x"]["floatValue"])
        for receipt in "RECEIPT_ACCEPTED", "RECEIPT_NOT_PENDING":
            reply = web.call("Tell", study=name, results=[{"trial_id": trial["id"], "reward": rewards[-1]}])
            assert (reply.headers["content-type"], reply.json["receipts"]) == ("application/json", [receipt])
    assert [record.reward for record in store.study(name).log()] == rewards
    assert web.call("GetBest", study=name).json["best"]["mean"] == store.study(name).best().mean


@pytest.mark.parametrize("method", list(wire.SERVICE.methods_by_name))
def test_every_rpc_reaches_service(web, method):
    reply = web.call(method, **({} if method == "ListStudies" else {"study": "absent"}))
    assert reply.status == 200 or reply.json["code"] in ("not_found", "invalid_argument", "data_loss")


def test_binary_protobuf_round_trips(web, store, name):
    create_square_study(store, name, 2)
    body = pb.GetStatusRequest(study=name).SerializeToString()
    reply = web.send("POST", f"{PATH_PREFIX}GetStatus", body, {"content-type": "application/proto"})
    assert (reply.headers["content-type"], pb.GetStatusResponse.FromString(reply.body).completed) == (
        "application/proto",
        2,
    )


@pytest.mark.parametrize(
    ("method", "body", "headers", "status", "code", "cause"),
    [
        ("GetStatus", '{"study": "absent"}', {}, 404, "not_found", "no study named 'absent'"),
        ("GetStatus", '\ufeff{"study": "absent"}'.encode(), {}, 404, "not_found", "no study named"),
        ("Ask", '{"study": "a", "cuont": 2}', {}, 400, "invalid_argument", "cuont"),
        ("Ask", '{"study": "a", "study": "b"}', {}, 400, "invalid_argument", "duplicate key"),
        ("Ask", '{"study": 3}', {}, 400, "invalid_argument", "study"),
        ("Ask", '{"study": ', {}, 400, "invalid_argument", "not a valid AskRequest"),
        ("Ask", "[]", {}, 400, "invalid_argument", "JSON object"),
        ("Ask", b"{\xff}", {}, 400, "invalid_argument", "utf-8"),
        ("Ask", '{"study": ' + "[" * 5000, {}, 400, "invalid_argument", "not a valid AskRequest"),
        ("Ask", b"\xff", {"content-type": "application/proto"}, 400, "invalid_argument", "not a valid AskRequest"),
        ("RestoreStudy", '{"study": "a", "checkpoint": "AAAA"}', {}, 500, "data_loss", "checkpoint"),
        ("Asc", "{}", {}, 404, "unimplemented", "no method 'Asc'"),
        ("Ask", "{}", {"content-type": "text/plain"}, 415, "invalid_argument", "application/json"),
        ("Ask", "{}", {"content-encoding": "gzip"}, 501, "unimplemented", "identity"),
        ("Ask", None, {"content-length": limits.MESSAGE_BYTES + 1}, 429, "resource_exhausted", "size of the request"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_error_has_connect_status_code_and_cause(web, method, body, headers, status, code, cause):
    reply = web.send("POST", PATH_PREFIX + method, body, JSON_HEADERS | headers)
    assert (reply.status, reply.headers["content-type"], reply.json["code"]) == (status, "application/json", code)
    assert cause in reply.json["message"]


def test_get_cannot_call_rpc(web):
    reply = web.get(f"{PATH_PREFIX}ListStudies")
    assert (reply.status, reply.headers["allow"]) == (405, "POST")


def test_chunked_body_is_limited(web, monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 1000)
    reply = web.send("POST", f"{PATH_PREFIX}ListStudies", iter([b" " * 600, b" " * 600]), JSON_HEADERS)
    assert reply.json["code"] == "resource_exhausted"


def test_disconnected_ask_leases_no_trial(web, store, name, monkeypatch):
    study, results = create_square_study(store, name, 0, budget=1), []
    trial, long_poll = study.ask(lease=1000), Service._long_poll
    connection = web.connect()

    def disconnect_then_release(*arguments):
        connection.close()
        web.call("ListStudies")  # The server has then seen the disconnection, which came first.
        study.release(trial)
        return long_poll(*arguments)

    def record_response(*arguments, exchange=Service.exchange):
        results.append(exchange(*arguments))
        return results[-1]

    monkeypatch.setattr(Service, "_long_poll", disconnect_then_release)
    monkeypatch.setattr(Service, "exchange", record_response)
    connection.request("POST", f"{PATH_PREFIX}Ask", json.dumps({"study": name}), JSON_HEADERS)
    assert not wait_until(lambda: results)[0].trials


def open_socket(web):
    host, port = web.address.split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def read_until_closed(connection):
    with contextlib.suppress(ConnectionResetError), connection.makefile("rb") as file:
        return file.read()
    return b""


def test_incomplete_headers_time_out(web, monkeypatch):
    monkeypatch.setattr(http_server, "HEADER_TIMEOUT_SECONDS", 0.05)
    with open_socket(web) as silent, open_socket(web) as partial:
        partial.sendall(b"GET / HTTP/1.1\r\n")
        assert read_until_closed(silent) == read_until_closed(partial) == b""


def test_oversized_headers_are_rejected(web):
    with contextlib.suppress(ConnectionError):  # The server may close before the client has sent them all.
        assert web.with_headers(padding="x" * 4 * http_server.MAX_HEADER_BYTES).call("ListStudies").status == 400
    assert web.with_headers(padding="x" * 1000).call("ListStudies").status == 200


def test_connection_beyond_limit_is_closed(web, monkeypatch):
    with open_socket(web):
        monkeypatch.setattr(http_server, "MAX_CONNECTIONS", 1)
        with pytest.raises(ConnectionError):
            web.call("ListStudies")
        monkeypatch.undo()
    assert web.call("ListStudies").status == 200
