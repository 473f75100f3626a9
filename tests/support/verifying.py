"""For verifications, which run while another task syncs."""

import asyncio
from contextlib import asynccontextmanager

from support.world import ok

PATIENCE = 60


@asynccontextmanager
async def syncing(*clients):
    """Keeps the clients syncing, and gives up on a body that waits for ever."""

    async def follow(client):
        while True:
            ok(await client.sync(10_000))
            await client.send_to_device_messages()

    tasks = [asyncio.create_task(follow(client)) for client in clients]
    try:
        async with asyncio.timeout(PATIENCE):
            yield
    finally:
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            assert isinstance(outcome, asyncio.CancelledError), repr(outcome)


def requests_to(client):
    client.add_verification_callback((requests := asyncio.Queue()).put_nowait)
    return requests
