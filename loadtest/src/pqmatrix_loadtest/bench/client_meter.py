"""What a real client spends on an operation: time, bytes, and its hold on the event loop."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from unittest.mock import patch

import nio

_TICK = 0.005


@asynccontextmanager
async def metering(client: nio.AsyncClient) -> AsyncIterator[dict[str, float]]:
    """The values are complete once the block has ended."""
    cost: dict[str, float] = dict.fromkeys(("time_ms", "cpu_ms", "stall_ms", "requests", "sent_bytes"), 0)
    send = client.send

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

    # Both clients share this process, and neither should pay for collecting the other's objects.
    gc.collect()
    gc.freeze()
    ticker = asyncio.create_task(tick())
    try:
        with patch.object(client, "send", counted):
            last_tick = start = time.perf_counter()
            cpu = time.process_time()
            yield cost
            note_stall()
            cost["time_ms"] = (time.perf_counter() - start) * 1000
            cost["cpu_ms"] = (time.process_time() - cpu) * 1000
    finally:
        ticker.cancel()
        gc.unfreeze()
