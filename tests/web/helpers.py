"""An HTTP client, and dashboards that run in this process or as a real one. Every socket is on loopback."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import urllib.parse
from typing import NamedTuple

from bs4 import BeautifulSoup

from loglip_server.access import AccessPolicy
from loglip_server.web.api import PATH_PREFIX
from loglip_server.web.http_server import HttpServer
from loglip_server.web.upstream import open_store_upstream

TOKEN, READ_TOKEN = "a-token-that-can-write", "a-token-that-can-only-read"
MARKUP = "<img src=x onerror=alert(1)>\"'&amp;</script>"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def html(self):
        return BeautifulSoup(self.body, "html.parser")


class HttpClient:
    def __init__(self, address, headers=(), tls_context=None):
        self.address, self.headers, self._tls_context = address, dict(headers), tls_context

    def with_headers(self, **headers):
        extra = {name.replace("_", "-"): value for name, value in headers.items()}
        return HttpClient(self.address, self.headers | extra, self._tls_context)

    def connect(self):
        if self._tls_context:
            return http.client.HTTPSConnection(self.address, context=self._tls_context, timeout=60)
        return http.client.HTTPConnection(self.address, timeout=60)

    def send(self, method, path, body=None, headers=()):
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, body, dict(headers) | self.headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def call(self, method, /, **fields):
        return self.send("POST", PATH_PREFIX + method, json.dumps(fields), {"content-type": "application/json"})

    def get(self, path, **query):
        return self.send("GET", f"{path}?{urllib.parse.urlencode(query)}")

    def submit(self, path, form=(), **query):
        return self.send("POST", f"{path}?{urllib.parse.urlencode(query)}", urllib.parse.urlencode(form, doseq=True))


@contextlib.contextmanager
def serve_in_process(store, host_names=(), **access):
    """Provide a client of a dashboard of `store`."""
    with open_store_upstream(str(store)) as upstream:
        server = HttpServer(upstream.dispatch, "127.0.0.1:0", AccessPolicy(**access), host_names)
        with contextlib.closing(server):
            server.start()
            yield HttpClient(server.address)
            upstream.drain()


class CliProcess:
    """A `loglip` subcommand that has printed `line_count` lines. It is killed at the end of a `with` block."""

    def __init__(self, *arguments, line_count=1, env=None):
        command = [sys.executable, "-m", "loglip", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | (env or {}))
        with self.process.stdout as stdout:
            self.lines = [stdout.readline().strip() for _ in range(line_count)]
        assert all(self.lines), f"{arguments} exited with {self.process.wait()}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()


def start_web_server(store, *arguments, addresses=("127.0.0.1:0", "127.0.0.1:0"), env=None):
    """Start `loglip serve --http`. Its `lines` are the gRPC address and the HTTP address."""
    options = "--store", store, "--address", addresses[0], "--http", addresses[1]
    return CliProcess("serve", *options, *arguments, line_count=2, env=env)
