"""Makes a pqmatrix device for each user id on standard input, and publishes its keys on the stub homeserver."""

import asyncio
import sys
from collections.abc import Iterable

from .live import CLIENTS, OURS, log_in, ok
from .stub import new_device


async def publish(url: str, user_ids: Iterable[str]) -> None:
    for user_id in user_ids:
        client = log_in(CLIENTS[OURS], url, new_device(user_id), None)
        try:
            ok(await client.keys_upload())
        finally:
            await client.close()


if __name__ == "__main__":
    asyncio.run(publish(sys.argv[1], sys.stdin.read().split()))
