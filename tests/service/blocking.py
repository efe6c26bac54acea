"""Adapts the asyncio client to the blocking interface, so that one suite tests both."""

import asyncio
import contextlib
import inspect
import threading

from loglip import aio

_END = object()


@contextlib.contextmanager
def blocking_asyncio_client(address, **options):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    client = _BlockingProxy(aio.connect(address, **options), loop)
    try:
        yield client
    finally:
        client.close()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


class _BlockingProxy:
    def __init__(self, inner, loop):
        self._inner, self._loop = inner, loop

    def __iter__(self):
        return self._unwrap(aiter(self._inner))

    def __getattr__(self, name):
        attribute = getattr(self._inner, name)
        return (
            (lambda *args, **options: self._unwrap(attribute(*args, **options))) if callable(attribute) else attribute
        )

    def _unwrap(self, value):
        if inspect.isasyncgen(value):
            return iter(lambda: self._unwrap(_get_next(value)), _END)
        result = asyncio.run_coroutine_threadsafe(value, self._loop).result()
        return _BlockingProxy(result, self._loop) if isinstance(result, aio.Study) else result


async def _get_next(generator):
    return await anext(generator, _END)
