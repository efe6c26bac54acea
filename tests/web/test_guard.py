"""Who may use the HTTP API and the dashboard: hosts, origins, tokens, sessions and TLS."""

import os
import ssl
import time

import pytest

from loglip.remote import wire
from loglip_server.local_users import PeerUserLookup, open_peer_user_lookup
from loglip_server.web import dashboard, guard
from tests.certificates import Authority
from tests.web.helpers import READ_TOKEN, TOKEN, HttpClient, serve_in_process
from tests.web.studies import create_square_study

OTHER_SITE = "other.invalid"  # Only ever a header's value.


@pytest.fixture(scope="module")
def protected(store_path):
    with serve_in_process(store_path, ["Proxy.invalid"], token=TOKEN, read_token=READ_TOKEN) as client:
        yield client


def sign_in(client, token):
    return client.with_headers(cookie=client.submit("/sign-in", {"token": token}).headers["set-cookie"].split(";")[0])


@pytest.mark.parametrize(
    "headers",
    [
        {"host": OTHER_SITE},
        {"host": f"{OTHER_SITE}:80", "origin": f"http://{OTHER_SITE}:80"},  # DNS rebinding.
        {"host": f"localhost.{OTHER_SITE}"},
        {"host": f"127.0.0.1@{OTHER_SITE}"},
        {"origin": f"http://{OTHER_SITE}"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec_fetch_site": "cross-site"},
        {"sec_fetch_site": "same-site", "sec_fetch_dest": "iframe"},
    ],
)
def test_request_from_another_site_is_rejected(web, store, name, headers):
    study, client = create_square_study(store, name, 0), web.with_headers(**headers)
    replies = client.call("Ask", study=name), client.submit("/study/ask", {"count": 1}, name=name), client.get("/")
    assert [reply.status for reply in replies] == [403] * 3
    assert (study.status().pending, name.encode() in replies[2].body) == (0, False)


def test_own_hosts_and_links_from_other_sites_are_accepted(web, protected):
    for host in "localhost:9000", "[::1]:9000", "127.0.0.1":
        assert web.with_headers(host=host, origin=f"http://{host}").call("ListStudies").status == 200
    link = web.with_headers(sec_fetch_site="cross-site", sec_fetch_dest="document")
    assert (link.get("/").status, link.submit("/new").status) == (200, 403)
    proxied = protected.with_headers(host="proxy.invalid", origin="https://proxy.invalid")
    assert "Secure" in proxied.submit("/sign-in", {"token": TOKEN}).headers["set-cookie"]


@pytest.mark.skipif(open_peer_user_lookup() is None, reason="needs sock_diag")
def test_other_local_user_is_rejected_without_token(web, monkeypatch):
    uids, find_uid = [], PeerUserLookup.find_uid
    monkeypatch.setattr(PeerUserLookup, "find_uid", lambda *arguments: uids.append(find_uid(*arguments)) or 54321)
    assert (web.call("ListStudies").status, web.get("/").status) == (401, 401)
    assert uids == [os.geteuid()] * 2


def test_api_needs_bearer_token(protected):
    for client in protected, protected.with_headers(authorization=f"Bearer {TOKEN}x"), sign_in(protected, TOKEN):
        reply = client.call("ListStudies")
        assert (reply.status, reply.json["code"]) == (401, "unauthenticated")
    assert protected.with_headers(authorization=f"bearer {TOKEN}").call("ListStudies").status == 200


def test_read_token_calls_only_read_only_methods(protected):
    client = protected.with_headers(authorization=f"Bearer {READ_TOKEN}")
    allowed = {method for method in wire.SERVICE.methods_by_name if client.call(method).status != 403}
    assert allowed == wire.READ_ONLY_METHODS
    assert not allowed & {"Ask", "Tell", "Exchange", "CreateStudy", "DeleteStudy", "UpdateSpec", "CorrectResult"}


def test_every_route_needs_session(protected, store, name):
    create_square_study(store, name, 0)
    for path in *dashboard._PAGES, *dashboard._DOWNLOADS:
        reply = protected.get(path, name=name)
        assert (reply.status, reply.headers["location"].startswith("/sign-in?next="), reply.body) == (303, True, b"")
    reader = sign_in(protected, READ_TOKEN)
    for path in dashboard._ACTIONS:
        assert (protected.submit(path, name=name).status, reader.submit(path, name=name).status) == (401, 403)
    for path in "/", "/new", "/study/results", "/study/settings":
        page = reader.get(path, name=name).html
        assert [button.text for button in page.select("button")] == ["Sign out"]


def test_session_cookie_hides_token_and_expires(protected, monkeypatch):
    assert "did not accept" in protected.submit("/sign-in", {"token": "wrong"}).json["error"]
    cookie = protected.submit("/sign-in", {"token": TOKEN}).headers["set-cookie"]
    assert (TOKEN in cookie, "HttpOnly" in cookie, "SameSite=lax" in cookie) == (False, True, True)
    client = sign_in(protected, TOKEN)
    assert client.get("/").status == 200
    assert client.with_headers(cookie=client.headers["cookie"].replace("=", "=9", 1)).get("/").status == 303
    later = time.time() + guard.SESSION_SECONDS + 1
    monkeypatch.setattr(guard.time, "time", lambda: later)
    assert client.get("/").status == 303


@pytest.mark.parametrize(
    ("target", "expected"),
    [("/study?name=a", "/study?name=a"), (f"//{OTHER_SITE}", "/"), (f"/\\{OTHER_SITE}", "/"), ("javascript:1", "/")],
)
def test_sign_in_returns_only_to_own_pages(protected, target, expected):
    assert protected.submit("/sign-in", {"token": TOKEN, "next": target}).json == {"location": expected}


def test_mutual_tls_needs_client_certificate(tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.issue("server")
    with serve_in_process(tmp_path / "studies.db", cert=cert, key=key, client_ca=authority.cert) as plain:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(authority.cert)
        secure = HttpClient(plain.address, tls_context=context)
        for client in plain, secure:
            with pytest.raises((ConnectionError, ssl.SSLError)):
                client.call("ListStudies")
        context.load_cert_chain(*authority.issue("worker"))
        assert secure.with_headers(origin=f"https://{plain.address}").call("ListStudies").status == 200
        assert secure.with_headers(origin=f"http://{plain.address}").call("ListStudies").status == 403
