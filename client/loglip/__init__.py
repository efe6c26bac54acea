"""The Python SDK of loglip, which optimizes expensive, noisy objectives with a checkpoint that does not grow."""

import importlib
import importlib.util
from typing import TYPE_CHECKING

# The public names are listed in `_api`, and load on first use, so that importing `loglip` is fast.
if TYPE_CHECKING:
    from loglip._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name.isidentifier() and importlib.util.find_spec(f"loglip.{name}"):  # `_api` itself may be importing it
            return importlib.import_module(f"loglip.{name}")
        api = importlib.import_module("loglip._api")
        if name != "__all__" and name not in api.__all__:
            raise AttributeError(f"module 'loglip' has no attribute {name!r}")
        globals()[name] = getattr(api, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
