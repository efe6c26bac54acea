"""The SDK and the CLI of release 0.1.0 work against the current server."""

import json
import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import numpy as np
import pytest

import loglip
from loglip import Choice, Float
from tests.compatibility import FORMAT1_DIRECTORY

pytestmark = pytest.mark.external

SDK_PROGRAM = Path(__file__).with_name("released_sdk_program.py")


@pytest.fixture(scope="session")
def release_python(release_directory, tmp_path_factory):
    """The interpreter of a new environment that holds the release, and borrows this environment's dependencies."""
    environment = tmp_path_factory.mktemp("release-environment")
    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet"]
    subprocess.run([*install, "--no-deps", release_directory], check=True)
    site_packages = Path(site.getsitepackages([str(environment)])[0])
    (site_packages / "dependencies.pth").write_text(str(Path(np.__file__).parents[1]))
    # This installs only the dependencies that the current code no longer has.
    dependencies = tomllib.loads((release_directory / "pyproject.toml").read_text())["project"]["dependencies"]
    subprocess.run([*install, *dependencies], check=True)
    source = "import loglip, loglip_core; print(loglip.__file__, loglip_core.__file__)"
    assert subprocess.check_output([python, "-I", "-c", source], text=True).count(str(site_packages)) == 2
    return python


class ReleasedCli:
    def __init__(self, python, address, directory):
        self._python, self._address, self._directory = python, address, directory

    def run_process(self, subcommand, *arguments):
        command = [self._python, "-I", "-m", "loglip", subcommand, "--server", self._address, "--json", *arguments]
        return subprocess.run(command, cwd=self._directory, capture_output=True, text=True)

    def run_json(self, *arguments):
        process = self.run_process(*arguments)
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)


@pytest.fixture
def cli(release_python, server, tmp_path):
    return ReleasedCli(release_python, server.address, tmp_path)


@pytest.mark.parametrize("interface", ["blocking", "asyncio"])
def test_every_sdk_method_works(interface, release_python, server):
    subprocess.run([release_python, "-I", SDK_PROGRAM, interface, server.address], check=True)


def test_ask_and_tell_subcommands_work(cli, tmp_path):
    assert (
        cli.run_json("create", "oven", "--float", "heat=150:250", "--minimize", "--budget", "2", "--log")["budget"] == 2
    )
    first = cli.run_json("ask", "oven", "--lease", "600")
    assert cli.run_json("tell", "oven", first["id"], "--release") == {"accepted": True}
    assert cli.run_json("ask", "oven") == first
    assert cli.run_json("tell", "oven", first["id"], "-1.5") == {"accepted": True}
    assert cli.run_json("tell", "oven", cli.run_json("ask", "oven")["id"], "--fail", "burnt") == {"accepted": True}
    assert cli.run_process("ask", "oven").returncode == 3
    best = cli.run_json("best", "oven")
    assert (best["params"], best["mean"]) == (first["params"], -1.5)
    (tmp_path / "earlier.csv").write_text("heat,reward\n160,4\n")
    assert cli.run_json("add", "oven", "earlier.csv")["added"] == 1
    assert cli.run_json("extend", "oven", "3")["budget"] == 5
    assert [row["reward"] for row in cli.run_json("log", "oven")] == [-1.5, None, 4]


def test_tune_and_checkpoint_subcommands_work(cli, tmp_path):
    flags = "--name", "echo", "--int", "n=1:3", "--minimize", "--budget", "10", "--workers", "2"
    assert cli.run_json("tune", *flags, "--", "echo", "{n}")["params"] == {"n": 1}
    status = cli.run_json("status", "echo")
    assert (status["completed"], status["finished"]) == (10, True)
    cli.run_json("export", "echo", "echo.checkpoint")
    copy_status = cli.run_json("import", "copy", str(FORMAT1_DIRECTORY / "samples" / "guided.checkpoint"))
    assert copy_status["completed"] == 60
    assert cli.run_json("list") == [copy_status, status]
    assert cli.run_json("delete", "copy") == {"deleted": "copy"}
    assert cli.run_process("status", "copy").returncode == 5

    # These decode the server's checkpoint in the client, so the newer format must produce an error that says so.
    for arguments in ("report", "echo"), ("import", "copy", "echo.checkpoint"):
        process = cli.run_process(*arguments)
        assert (process.returncode, "newer loglip" in process.stderr) == (2, True), process.stderr


def test_tune_resumes_on_a_server_that_opened_a_format1_store(release_python, start_server, tmp_path):
    expected = json.loads((FORMAT1_DIRECTORY / "tune" / "expected.json").read_text())["earlier"]
    for path, text in expected["files"].items():
        (tmp_path / path).write_bytes(text.encode("latin-1"))
    server = start_server(store=shutil.copy(FORMAT1_DIRECTORY / "tune" / "earlier.db", tmp_path))
    cli = ReleasedCli(release_python, server.address, tmp_path)
    cli.run_json("tune", *expected["arguments"])
    (status,) = cli.run_json("list")
    assert (status["name"], status["added"]) == (expected["name"], expected["status"]["added"])
    assert (status["completed"], status["finished"]) == (expected["status"]["budget"], True)


# Evaluates each line of stdin, and prints the result or the error.
EVALUATE_LINES = """
import sys, loglip
client = loglip.connect(sys.argv[1])
worker = client.create_study("s", {"x": loglip.Float(0, 1)}, direction="maximize")
for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except loglip.LoglipError as error:
        print(f"{type(error).__name__}: {error}", flush=True)
"""


def test_client_follows_updates_and_gets_clear_errors_for_what_it_cannot_express(release_python, server):
    command = [release_python, "-I", "-c", EVALUATE_LINES, server.address]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
        loglip.connect(server.address) as client,
    ):

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        line, solver = {"x": Float(2, 3)}, {"solver": Choice(["cg", "gmres"])}
        for name, space, options, cause in [
            ("a", line, {"objectives": {"lift": "maximize"}}, "objectives"),
            ("b", line, {"direction": "maximize", "outcome_constraints": ["memory <= 4"]}, "outcome_constraints"),
            ("c", solver | {"x": Float(0, 1, when={"solver": ["cg"]})}, {"direction": "maximize"}, "conditional"),
            ("d", {"layers": Choice([None, (1, 2)])}, {"direction": "maximize"}, "None or a tuple"),
        ]:
            client.create_study(name, space, **options)
            assert re.match(f"InvalidInput: .*{cause}.*upgrade loglip", evaluate(f"client.study({name!r})"))
        assert evaluate("[each.direction for each in client.summaries()] == ['maximize'] * 5") == "True"

        (study := client.study("s")).update_spec(space=line, max_exploration=0.9)
        assert evaluate("2 <= (trial := worker.ask()).params['x'] <= 3") == "True"
        study.update_spec(space=line | solver, previous_values={"solver": "cg"}, outcome_constraints=["reward >= 9"])
        assert re.match("InvalidInput: .*an update added.*upgrade loglip", evaluate("worker.ask()"))
        assert evaluate("worker.tell(trial, 1.0)") == "True"
        assert re.match("LoglipError: OUT_OF_RANGE: .*reward >= 9", evaluate("worker.best()"))


def test_current_client_rejects_a_released_server(release_python, tmp_path):
    command = [release_python, "-I", "-m", "loglip", "serve", "--address", "127.0.0.1:0", "--store", tmp_path / "s.db"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with (
                loglip.connect(process.stdout.readline().strip()) as client,
                pytest.raises(loglip.LoglipError, match="upgrade the server"),
            ):
                client.create_study("s", {"x": Float(0, 1)}, direction="maximize", parameter_constraints=["x <= 0.5"])
        finally:
            process.kill()
