"""Makes code that builds `nio.AsyncClient` itself get ours."""

from functools import cache
from typing import Any

import nio
import nio.client

from .._types import Settings
from .client import AsyncClient

_StockClient = nio.AsyncClient


@cache
def _with_pqmatrix(cls: type) -> type:
    if issubclass(cls, AsyncClient):
        return cls
    return (
        AsyncClient if cls is _StockClient else type(cls.__name__, (cls, AsyncClient), {"__module__": cls.__module__})
    )


def _new(cls: type, *_: Any, **__: Any) -> Any:
    return object.__new__(_with_pqmatrix(cls))


def install(pq: Settings | None = None) -> None:
    """From now on, every `nio.AsyncClient` that this process builds is a `pqmatrix.AsyncClient`.

    That includes subclasses, and modules that imported nio earlier. `pq` becomes the settings of every
    client that is not given its own.
    """
    if pq is not None:
        AsyncClient._default_settings = pq
    # The first reaches references that were taken earlier; the second, explicit calls of base methods.
    _StockClient.__new__ = staticmethod(_new)  # type: ignore[method-assign]
    nio.AsyncClient = nio.client.AsyncClient = AsyncClient  # type: ignore[misc]
