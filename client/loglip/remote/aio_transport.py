"""The asyncio gRPC transport."""

import asyncio
import itertools
from typing import Any

import grpc

from loglip.remote.grpc_transport import EndpointChannel
from loglip.remote.options import ConnectionConfig
from loglip.remote.transport import Transport
from loglip_core.errors import Unavailable


class AsyncGrpcTransport(Transport):
    def __init__(self, config: ConnectionConfig) -> None:
        super().__init__(config.addresses, config.retry_timeout)
        self._config, self._indexes = config, itertools.count()
        self._endpoint: EndpointChannel | None = None
        self._loop: asyncio.AbstractEventLoop | None = None  # The event loop that `_endpoint` is bound to.

    async def _send(self, method: str, request: Any) -> Any:
        if (loop := asyncio.get_running_loop()) is not self._loop:  # For example, after a second `asyncio.run`.
            self._endpoint, self._loop = None, loop
        endpoint = self._endpoint = self._endpoint or EndpointChannel(grpc.aio, self._config, next(self._indexes))
        try:
            return await endpoint.call(method, request)
        except asyncio.CancelledError:  # gRPC also cancels a call whose channel is closed.
            task = asyncio.current_task()
            if not self._closed.is_set() or (task and task.cancelling()):
                raise
            raise Unavailable("the channel was closed") from None
        except grpc.RpcError as error:
            translated = endpoint.translate_error(error)
            if isinstance(translated, Unavailable) and self._endpoint is endpoint:
                self._endpoint = None
            raise translated from None

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def _disconnect(self) -> None:
        if self._endpoint:
            await self._endpoint.channel.close()
