"""An HTTP service that tunes its own compression under load, while its loglip server is killed and restarted.

Each response is compressed with the zlib settings of one trial. Its cost is the measured CPU time of compressing it,
plus the time that its size would take on a link of LINK_BYTES_PER_SECOND.
"""

import http.client
import json
import random
import statistics
import tempfile
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import click
from demo import Server

import loglip

SPACE = {"level": loglip.Int(1, 9), "window_bits": loglip.Int(9, 15), "memory_level": loglip.Int(1, 9)}
START = {"level": 9, "window_bits": 15, "memory_level": 8}
LINK_BYTES_PER_SECOND = 10_000_000
CLIENT_COUNT = 4


def build_document(seed: int) -> bytes:
    rng = random.Random(seed)
    orders = [
        {"id": index, "state": rng.choice(["open", "paid"]), "cents": rng.randrange(9999)} for index in range(800)
    ]
    return json.dumps(orders).encode()


DOCUMENTS = [build_document(seed) for seed in range(10)]


class Handler(BaseHTTPRequestHandler):
    server: "Service"
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        study, start_time = self.server.study, time.thread_time()
        trial = study.ask()  # Neither this nor `tell` waits for the loglip server.
        level, window_bits, memory_level = (trial.params[name] for name in SPACE)
        compressor = zlib.compressobj(level, zlib.DEFLATED, window_bits, memory_level)
        body = compressor.compress(DOCUMENTS[trial.seed % len(DOCUMENTS)]) + compressor.flush()
        cost_ms = 1000 * (time.thread_time() - start_time + len(body) / LINK_BYTES_PER_SECOND)
        study.tell(trial, cost_ms)

        self.send_response(200)
        self.send_header("Content-Encoding", "deflate")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Server-Timing", f"cost;dur={cost_ms}")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: object) -> None:
        """Print nothing for a request."""


class Service(ThreadingHTTPServer):
    def __init__(self, study: loglip.BufferedStudy) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.study = study


def send_requests(port: int, seconds: float) -> list[float]:
    """Return the cost of each response, in milliseconds."""
    connection, deadline, costs = http.client.HTTPConnection("127.0.0.1", port), time.monotonic() + seconds, []
    while time.monotonic() < deadline:
        connection.request("GET", "/")
        response = connection.getresponse()
        assert zlib.decompress(response.read()) in DOCUMENTS
        costs.append(float(response.headers["Server-Timing"].partition("=")[2]))
        time.sleep(0.05)
    connection.close()
    return costs


def apply_load(label: str, service: Service, seconds: float) -> int:
    initial_fallback_count = service.study.get_status().fallbacks
    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        futures = [executor.submit(send_requests, service.server_port, seconds) for _ in range(CLIENT_COUNT)]
    costs = [cost for future in futures for cost in future.result()]
    fallback_count = service.study.get_status().fallbacks - initial_fallback_count
    print(f"{label:17}{len(costs):6} requests{fallback_count:6} fallbacks   mean cost {statistics.fmean(costs):.2f} ms")
    return len(costs)


@click.command(help=__doc__)
@click.option("--seconds", default=5.0, show_default=True, help="The duration of each of the three phases.")
def main(seconds: float) -> None:
    with tempfile.TemporaryDirectory() as directory:
        server = Server(Path(directory, "studies.db"))
        try:
            with loglip.connect(server.address) as client:
                study = client.create_study("compression", SPACE, direction="minimize", start=START)
                with loglip.BufferedStudy(study, timeout=60) as buffered, Service(buffered) as service:
                    threading.Thread(target=service.serve_forever, daemon=True).start()
                    request_count = apply_load("Server up", service, seconds)
                    server.kill()
                    request_count += apply_load("Server killed", service, seconds)
                    server.start()
                    request_count += apply_load("Server restarted", service, seconds)
                    service.shutdown()
                status, best = study.status(), study.best()
        finally:
            server.kill()
    print(f"Served {request_count} requests, and stored {status.completed + status.added} results.")
    print(f"Recommended {best.params}: {best.mean:.2f} ms, and {best.start.mean:.2f} ms at the start.")


if __name__ == "__main__":
    main()
