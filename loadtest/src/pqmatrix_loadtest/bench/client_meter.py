"""What a real client spends on an operation: time, bytes, and its hold on the event loop."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from unittest.mock import patch

import nio

from .live import settle

_TICK = 0.005


@asynccontextmanager
async def metering(client: nio.AsyncClient) -> AsyncIterator[dict[str, float]]:
    """The values are complete once the block has ended. They include the upkeep that it leaves, and none before it."""
    await settle(client)
    cost: dict[str, float] = dict.fromkeys(("time_ms", "cpu_ms", "stall_ms", "requests", "sent_bytes"), 0)
    send = client.send
    last_tick = 0.0

    async def counted(method: str, path: str, data: str | bytes | None = None, *more: Any, **named: Any) -> Any:
        cost["requests"] += 1
        cost["sent_bytes"] += len(data.encode() if isinstance(data, str) else data or b"")
        return await send(method, path, data, *more, **named)

    def note_stall() -> None:
        cost["stall_ms"] = max(cost["stall_ms"], (time.perf_counter() - last_tick) * 1000)

    async def tick() -> None:
        nonlocal last_tick
        while True:
            await asyncio.sleep(_TICK)
            note_stall()
            last_tick = time.perf_counter()

    ticker = asyncio.create_task(tick())
    try:
        with frozen_heap(), patch.object(client, "send", counted):
            last_tick = start = time.perf_counter()
            cpu = time.process_time()
            yield cost
            await settle(client)
            note_stall()
            cost["time_ms"] = (time.perf_counter() - start) * 1000
            cost["cpu_ms"] = (time.process_time() - cpu) * 1000
    finally:
        ticker.cancel()


async def cpu_ms(client: nio.AsyncClient, operation: Awaitable[object]) -> float:
    """The processor time of an operation and of the upkeep that it leaves, in all threads.

    It is for operations of about a millisecond, to which the timer and the counters of `metering` would add.
    """
    start = time.process_time()
    await operation
    await settle(client)
    return (time.process_time() - start) * 1000


@contextmanager
def frozen_heap() -> Iterator[None]:
    """Hide all present objects from the garbage collector, so that no client pays for collecting another's."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
