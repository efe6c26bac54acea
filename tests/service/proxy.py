"""A TCP proxy between a gRPC client and server that drops responses."""

import contextlib
import socket
import threading

_FRAME_HEADER_BYTES, _DATA_FRAME_TYPE = 9, 0  # HTTP/2 framing.


class ResponseDroppingProxy:
    """Closes the connection instead of forwarding every second response, so the server executes each call twice."""

    def __init__(self, server_address):
        host, _, port = server_address.rpartition(":")
        self._server, self._listener = (host, int(port)), socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.dropped_count, self._drops_next = 0, True
        _start_thread(self._accept_connections)

    def _accept_connections(self):
        while True:
            client, _ = self._listener.accept()
            server = socket.create_connection(self._server)
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _start_thread(self._forward_requests, client, server)
            _start_thread(self._forward_responses, client, server)

    def _forward_requests(self, client, server):
        while data := client.recv(2**16):
            server.sendall(data)

    def _forward_responses(self, client, server):
        with client, server, server.makefile("rb") as frames:
            while header := frames.read(_FRAME_HEADER_BYTES):
                if header[3] == _DATA_FRAME_TYPE:
                    must_drop, self._drops_next = self._drops_next, not self._drops_next
                    if must_drop:
                        self.dropped_count += 1
                        break
                client.sendall(header + frames.read(int.from_bytes(header[:3])))
            client.shutdown(socket.SHUT_RDWR)

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def _start_thread(function, *arguments):
    def run_until_closed():
        with contextlib.suppress(OSError):  # A socket was closed.
            function(*arguments)

    threading.Thread(target=run_until_closed, daemon=True).start()
