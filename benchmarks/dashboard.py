"""Measure the dashboard: the time to open a study, its cost to workers, and an HTTP cycle against a gRPC one."""

import contextlib
import http.client
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click
import grpc
import numpy as np
import optuna
import psutil
from playwright.sync_api import Browser, Page, sync_playwright

import loglip
from benchmarks.markdown import format_table, publish_tables
from benchmarks.spaces import create_float_space
from benchmarks.timing import format_duration, format_ratio, time_interleaved
from loglip.v1 import service_pb2 as pb
from loglip.v1.service_pb2_grpc import StudyServiceStub
from loglip_server import open_store
from loglip_server.web.api import PATH_PREFIX
from tests.servers import find_free_port, wait_until

DIMENSION = 4
TRIAL_COUNTS = 10_000, 1_000_000
ROUND_COUNT = 3
BLOCK_SECONDS, SETTLE_SECONDS = 10.0, 2.0
OPEN_PATHS = ["/study"] * 4 + ["/study/trials"] * 2 + ["/", "/study/what-if", "/study/results", "/study/settings"]
TIMEOUT_MS = 600_000
HIDE_SCRIPT = "(value) => void Object.defineProperty(document, 'hidden', {value, configurable: true})"
RECORD_COUNTS_SCRIPT = """() => {
  const counts = document.getElementById("counts");
  window.updates = [];
  new MutationObserver(() => updates.push([Date.now() / 1000, parseInt(counts.textContent.replaceAll(",", ""))]))
    .observe(counts, {subtree: true, characterData: true});
}"""

_rng = np.random.default_rng(0)


def _evaluate(values: list[float]) -> float:
    return sum((value - 0.3) ** 2 for value in values) + 0.05 * _rng.standard_normal()


def _create_study(client: loglip.Client, name: str, trial_count: int, algorithm: str = "guided") -> loglip.Study:
    study = client.create_study(
        name, create_float_space(DIMENSION), direction="minimize", algorithm=algorithm, log=True
    )
    while (spent := study.status().spent) < trial_count:
        trials = study.ask_batch(min(spent // 4 + 1, trial_count - spent, 10_000))
        study.tell_batch([(trial, _evaluate(list(trial.params.values()))) for trial in trials])
    return study


def _create_optuna_store(path: Path, trial_count: int) -> None:
    """The trials are uniformly random, since only their number matters."""
    storage = optuna.storages.RDBStorage(f"sqlite:///{path}")
    with storage.engine.connect() as connection:  # The pool reuses this connection.
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
    study = optuna.create_study(storage=storage, load_if_exists=True, study_name="study")
    distributions = dict.fromkeys(create_float_space(DIMENSION), optuna.distributions.FloatDistribution(0, 1))
    for values in _rng.random((trial_count - storage.get_n_trials(1), DIMENSION)).tolist():
        params = dict(zip(distributions, values, strict=True))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=_evaluate(values)))


@contextlib.contextmanager
def _start_process(*arguments: object) -> Iterator[subprocess.Popen[str]]:
    command = [str(Path(sys.executable).with_name(str(arguments[0]))), *map(str, arguments[1:])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def _serve(store: Path) -> Iterator[tuple[psutil.Process, str, str]]:
    """Provide the process of `loglip serve`, its gRPC address and its HTTP address."""
    with _start_process(
        "loglip", "serve", "--store", store, "--address", "127.0.0.1:0", "--http", "127.0.0.1:0"
    ) as server:
        yield psutil.Process(server.pid), server.stdout.readline().strip(), server.stdout.readline().strip()


@contextlib.contextmanager
def _open_browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def _get_cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def _time_page(browser: Browser, server: psutil.Process, url: str, selectors: list[str]) -> list[float]:
    """Return the seconds until each of `selectors` appears, and then the server's CPU seconds."""
    with contextlib.closing(browser.new_page()) as page:
        start_time, start_cpu_seconds, seconds = time.perf_counter(), _get_cpu_seconds(server), []
        page.goto(url, wait_until="commit")
        for selector in selectors:
            page.wait_for_function(f"() => !!document.querySelector({selector!r})", timeout=TIMEOUT_MS)
            seconds.append(time.perf_counter() - start_time)
        return [*seconds, _get_cpu_seconds(server) - start_cpu_seconds]


def measure_opening(directory: Path) -> str:
    """Each measurement starts a new server, so nothing is cached."""
    with open_store(directory / "opening.db") as client:
        for trial_count in TRIAL_COUNTS:
            _create_study(client, str(trial_count), trial_count)
    _create_optuna_store(directory / "optuna.db", TRIAL_COUNTS[0])
    samples: dict[tuple[str, int], list[list[float]]] = {}
    with _open_browser() as browser:
        for _ in range(ROUND_COUNT):
            for trial_count in TRIAL_COUNTS:
                with _serve(directory / "opening.db") as (server, _, address):
                    url, selectors = f"http://{address}/study?name={trial_count}", ["#progress svg", "#parallel svg"]
                    samples.setdefault(("loglip", trial_count), []).append(_time_page(browser, server, url, selectors))
            port = find_free_port()
            with _start_process("optuna-dashboard", f"sqlite:///{directory}/optuna.db", "--port", port) as process:
                wait_until(psutil.Process(server_id := process.pid).net_connections)
                url = f"http://127.0.0.1:{port}/dashboard/studies/1"
                sample = _time_page(browser, psutil.Process(server_id), url, [".scatterlayer .point"])
                samples.setdefault(("optuna-dashboard", TRIAL_COUNTS[0]), []).append([sample[0], np.nan, sample[1]])
    rows = [
        [label, f"{trial_count:,}", *("" if np.isnan(each) else f"{each:.2f}" for each in np.median(values, axis=0))]
        for (label, trial_count), values in samples.items()
    ]
    return format_table(["Dashboard", "Trials", "History chart, s", "Every chart, s", "Server CPU, s"], rows)


@contextlib.contextmanager
def _open_ten_pages(store: Path, algorithm: str) -> Iterator[tuple[psutil.Process, loglip.Study, list[Page]]]:
    with _serve(store) as (server, grpc_address, address), loglip.connect(grpc_address) as client:
        study = _create_study(client, algorithm, 2_000, algorithm)
        with _open_browser() as browser:
            context = browser.new_context()
            for path in OPEN_PATHS:
                context.new_page().goto(f"http://{address}{path}?name={algorithm}", timeout=TIMEOUT_MS)
            context.pages[0].wait_for_selector("#parallel svg", timeout=TIMEOUT_MS)
            yield server, study, context.pages


def measure_open_pages(directory: Path) -> str:
    """A page that is hidden does not poll, so blocks alternate by hiding all the pages."""
    rows = []
    for algorithm in "guided", "logli":
        blocks: dict[bool, list[np.ndarray]] = {True: [], False: []}
        with _open_ten_pages(directory / "pages.db", algorithm) as (server, study, pages):
            for is_hidden in [True, False, False, True] * 2:
                for page in pages:
                    page.evaluate(HIDE_SCRIPT, is_hidden)
                _run_cycles(study, server, SETTLE_SECONDS)
                blocks[is_hidden].append(_run_cycles(study, server, BLOCK_SECONDS))
        closed, opened = (np.sum(blocks[key], axis=0) for key in (True, False))
        for label, index in ("wall time", 1), ("server CPU", 2):
            before, after = closed[index] / closed[0], opened[index] / opened[0]
            durations = format_duration(before), format_duration(after)
            rows.append([f"`{algorithm}`, {label}", *durations, f"{after / before - 1:+.0%}"])
    return format_table(["One cycle", "No page", "Ten pages", "Change"], rows)


def measure_delays(directory: Path) -> str:
    """A result's delay runs from the return of `tell` until the overview's count includes it."""
    rows = []
    with _open_ten_pages(directory / "pages.db", "guided") as (_, study, pages):
        pages[0].evaluate(RECORD_COUNTS_SCRIPT)
        for label, pause_seconds in ("One result a second", 1), ("No pause between results", 0):
            first_count, tell_times, deadline = study.status().spent + 1, [], time.time() + 2 * BLOCK_SECONDS
            while time.time() < deadline:
                time.sleep(pause_seconds)
                trial = study.ask()
                study.tell(trial, _evaluate(list(trial.params.values())))
                tell_times.append(time.time())
            counts = first_count + np.arange(len(tell_times))
            pages[0].wait_for_function(f"() => updates.at(-1)?.[1] >= {counts[-1]}", timeout=TIMEOUT_MS)
            update_times, shown_counts = np.array(pages[0].evaluate("updates")).T
            delays = update_times[np.searchsorted(shown_counts, counts)] - tell_times
            rows.append([label, f"{np.median(delays):.1f}", f"{delays.max():.1f}"])
    return format_table(["Worker", "Median delay, s", "Longest delay, s"], rows)


def _run_cycles(study: loglip.Study, server: psutil.Process, seconds: float) -> np.ndarray:
    """Return the number of cycles, their wall seconds and the server's CPU seconds."""
    cycle_count, start_time, start_cpu_seconds = 0, time.perf_counter(), _get_cpu_seconds(server)
    while (elapsed := time.perf_counter() - start_time) < seconds:
        trial = study.ask()
        study.tell(trial, _evaluate(list(trial.params.values())))
        cycle_count += 1
    return np.array([cycle_count, elapsed, _get_cpu_seconds(server) - start_cpu_seconds])


def _build_grpc_cycle(channel: grpc.Channel, name: str) -> Callable[[], None]:
    stub = StudyServiceStub(channel)

    def run_cycle() -> None:
        (trial,) = stub.Ask(pb.AskRequest(study=name)).trials
        reward = _evaluate([value.float_value for value in trial.params.values()])
        stub.Tell(pb.TellRequest(study=name, results=[pb.Result(trial_id=trial.id, reward=reward)]))

    return run_cycle


def _build_http_cycle(connection: http.client.HTTPConnection, name: str) -> Callable[[], None]:
    def call_method(method: str, **fields: object) -> dict:
        body = json.dumps({"study": name, **fields}).encode()
        connection.request("POST", PATH_PREFIX + method, body, {"content-type": "application/json"})
        response = connection.getresponse()
        assert response.status == 200
        return json.loads(response.read())

    def run_cycle() -> None:
        (trial,) = call_method("Ask")["trials"]
        reward = _evaluate([value["floatValue"] for value in trial["params"].values()])
        call_method("Tell", results=[{"trialId": trial["id"], "reward": reward}])

    return run_cycle


def measure_cycles(directory: Path) -> str:
    """Both protocols take turns on one study."""
    rows = []
    with (
        _serve(directory / "cycles.db") as (_, grpc_address, address),
        loglip.connect(grpc_address) as client,
        grpc.insecure_channel(grpc_address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        for algorithm in "guided", "logli":
            _create_study(client, algorithm, 2_000, algorithm)
            with contextlib.closing(http.client.HTTPConnection(address)) as connection:
                cycles = {
                    "gRPC": _build_grpc_cycle(channel, algorithm),
                    "HTTP": _build_http_cycle(connection, algorithm),
                }
                timings = time_interleaved(cycles, block_size=20, block_count=100)
            costs = [timing.cost for timing in timings.values()]
            rows.append([f"`{algorithm}`", *map(format_duration, costs), format_ratio(costs[1] / costs[0])])
    return format_table(["Algorithm", "gRPC", "HTTP with JSON", "Ratio"], rows)


SECTIONS = {
    "opening": measure_opening,
    "open_pages": measure_open_pages,
    "delays": measure_delays,
    "cycles": measure_cycles,
}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--directory", type=click.Path(exists=True, path_type=Path), help="Keep and reuse the stores here.")
def main(sections: tuple[str, ...], directory: Path | None) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in sections or SECTIONS:
            table = SECTIONS[name](directory or Path(temporary_directory))
            publish_tables("dashboard.md", {name: f"{table}\n\nLoad average: {psutil.getloadavg()[0]:.0f}."})


if __name__ == "__main__":
    main()
