"""`loglip dashboard` and `loglip serve --http`, as real processes."""

import subprocess
import sys
import urllib.parse

import pytest
from click.testing import CliRunner

import loglip
from loglip_cli import main
from tests.servers import wait_until
from tests.web.helpers import READ_TOKEN, TOKEN, CliProcess, HttpClient, start_web_server
from tests.web.studies import create_square_study

COMMANDS = [["dashboard", "--address"], ["serve", "--address", "127.0.0.1:0", "--http"]]


@pytest.mark.parametrize("command", COMMANDS)
def test_invalid_access_flags_stop_before_store_is_created(command, tmp_path):
    for address, environment, cause in [
        ("tuner.invalid:8080", {"LOGLIP_TOKEN": TOKEN}, "not loopback"),  # Rejected before any lookup or socket.
        ("127.0.0.1:0", {"LOGLIP_READ_TOKEN": READ_TOKEN}, "needs a full token"),
        ("127.0.0.1:0", {"LOGLIP_TOKEN": TOKEN, "LOGLIP_READ_TOKEN": TOKEN}, "must differ"),
        ("127.0.0.1:0", {"LOGLIP_TOKEN": TOKEN, "LOGLIP_READ_TOKEN": "short"}, "at least 16"),
    ]:
        result = CliRunner().invoke(main, [*command, address, "--store", str(tmp_path / "s.db")], env=environment)
        assert (result.exit_code, cause in result.output, (tmp_path / "s.db").exists()) == (2, True, False)


@pytest.mark.parametrize("command", COMMANDS)
def test_missing_extra_says_what_to_install(command, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "loglip_server.web.http_server")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    result = CliRunner().invoke(main, [*command, "127.0.0.1:0", "--store", str(tmp_path / "s.db")])
    assert (result.exit_code, 'pip install ".[web]"' in result.output) == (1, True)


@pytest.mark.external
def test_dashboard_of_remote_server_follows_tokens_and_outage(tmp_path):
    tokens = {"LOGLIP_TOKEN": TOKEN, "LOGLIP_READ_TOKEN": READ_TOKEN}
    with (
        start_web_server(tmp_path / "s.db", env=tokens) as server,
        CliProcess("dashboard", "--server", server.lines[0], "--address", "127.0.0.1:0", env=tokens) as dashboard,
    ):
        with loglip.connect(server.lines[0], token=TOKEN) as client:
            create_square_study(client, "remote", 3)
        with loglip.connect(server.lines[0], token=READ_TOKEN) as client:
            assert client.study("remote").status().completed == 3
            with pytest.raises(loglip.AccessDenied, match="read-only"):
                client.study("remote").ask()
        anonymous = HttpClient(dashboard.lines[0].removeprefix("http://"))
        web = anonymous.with_headers(authorization=f"Bearer {TOKEN}")
        assert anonymous.call("ListStudies").status == 401
        assert web.submit("/study/ask", {"count": 2}, name="remote").json == {"message": "You have 2 trials to run."}
        assert HttpClient(server.lines[1], web.headers).call("GetStatus", study="remote").json["pending"] == "2"

        server.process.terminate()
        assert server.process.wait() == 0
        assert web.get("/study", name="remote").status == web.call("ListStudies").status == 503
        with start_web_server(tmp_path / "s.db", addresses=server.lines, env=tokens):
            wait_until(lambda: web.get("/study", name="remote").status == 200)
        dashboard.process.terminate()
        assert dashboard.process.wait() == 0


@pytest.mark.external
def test_tune_serves_its_study_while_it_runs(tmp_path):
    gate = tmp_path / "gate"
    program = "sh", "-c", 'until [ -e "$0" ]; do sleep 0.05; done; echo "$1"', gate, "{x}"
    command = [sys.executable, "-m", "loglip", "tune", "--float", "x=0:1", "--maximize", "--budget", "1", "--dashboard"]
    with subprocess.Popen([*command, "--", *program], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = urllib.parse.urlsplit(next(line for line in process.stderr if "Dashboard: " in line).split()[1])
            page = HttpClient(url.netloc).send("GET", f"{url.path}?{url.query}").html
            assert "0 of 1 trial" in page.select_one("#counts").text
        finally:
            gate.touch()
            process.stderr.read()
    assert process.returncode == 0
