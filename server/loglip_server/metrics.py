"""The Prometheus endpoint. The number of time series is bounded, and by default no label holds a study name."""

from collections.abc import Callable
from typing import Any

import prometheus_client as prometheus

from loglip.remote.addresses import parse_host
from loglip.v1 import service_pb2 as pb
from loglip_core.errors import LoglipError
from loglip_server.listening import resolve_listen_address
from loglip_server.store import Store
from loglip_server.study_cache import StudyCache
from loglip_server.study_gauges import StudyGauges

_BUCKET_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)


class Metrics:
    """Starts an HTTP server on `address`. Up to `max_study_count` studies get gauges of their own."""

    def __init__(self, address: str, max_study_count: int = 0) -> None:
        self._max_study_count = max_study_count
        self._calls = prometheus.Counter("loglip_calls", "Calls, by status code.", ["method", "code"])
        self._durations = prometheus.Histogram(
            "loglip_call_seconds", "Call duration.", ["method"], buckets=_BUCKET_SECONDS
        )
        self._results = prometheus.Counter("loglip_results", "Reported results, by receipt.", ["receipt"])
        self._trials = prometheus.Counter("loglip_trials", "Issued trials.")
        ips, port = resolve_listen_address(address)
        try:
            for ip in ips:
                port = prometheus.start_http_server(port, ip)[0].server_port
        except OSError as error:
            raise LoglipError(f"cannot serve metrics on {address}: {error.strerror}") from None
        self.address = f"{parse_host(address)}:{port}"

    def add_gauge(self, name: str, description: str, read_value: Callable[[], float]) -> None:
        prometheus.Gauge(name, description).set_function(read_value)

    def add_study_gauges(self, store: Store, cache: StudyCache) -> None:
        if self._max_study_count:
            prometheus.REGISTRY.register(StudyGauges(store, cache, self._max_study_count))

    def record_call(self, method: str, code: str, seconds: float, response: Any) -> None:
        self._calls.labels(method, code).inc()
        self._durations.labels(method).observe(seconds)
        if receipts := list(getattr(response, "receipts", ())):
            self._results.labels("accepted").inc(receipts.count(pb.RECEIPT_ACCEPTED))
            self._results.labels("not_pending").inc(receipts.count(pb.RECEIPT_NOT_PENDING))
        if isinstance(response, pb.AskResponse | pb.ExchangeResponse):
            self._trials.inc(len(response.trials) + len(getattr(response, "packed_trials", pb.PackedTrials()).ids))
