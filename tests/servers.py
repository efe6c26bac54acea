"""Runs `loglip serve` as a real process, which a test can kill and restart on the same port."""

import os
import signal
import socket
import subprocess
import sys
import time

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

SERVE_COMMAND = [sys.executable, "-m", "loglip", "serve"]


def wait_until(condition, timeout=60):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.01)
    return value


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class ServerProcess:
    """`loglip serve` on `store`. Its stderr is appended to the file `log`."""

    def __init__(self, store, log, *arguments, env=None, **popen_options):
        self.store, self.log, self.address = store, log, "127.0.0.1:0"
        self._arguments, self._popen_options = arguments, popen_options | {"env": os.environ | (env or {})}
        self.start()

    def start(self):
        command = [*SERVE_COMMAND, "--address", self.address, "--store", self.store, *self._arguments]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, **self._popen_options
            )
        with self.process.stdout as stdout:
            self.address = stdout.readline().strip()
        assert self.address, self.log.read_text()

    def is_serving(self):
        """Return whether the health service reports SERVING."""
        with grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)]) as channel:
            response = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        return response.status == health_pb2.HealthCheckResponse.SERVING

    def kill(self):
        self.process.kill()
        self.process.wait()

    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)  # Returns when every thread has stopped.

    def restart(self):
        self.kill()
        self.start()
