"""The gRPC server and its stores. `open_store` runs the same service in the calling process, with no socket."""

from loglip_server.embedded import open_store

__all__ = ["open_store"]
