"""The sync loop: a first sync, catching up with waiting keys, and following the server through outages."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

import aiohttp
import nio

from .._nio.client import AsyncClient
from . import limits
from .errors import Cause, Failure, LoginEnded, ok, reaching

_POLL_MILLISECONDS = 30_000
# The shortest wait that nio still sends, and gives a time limit.
_AT_ONCE_MILLISECONDS = 1


class SyncLoop:
    """Syncs one client. It starts from the rooms' present state, and never from the token in the store.

    Args:
        take: Is given each answer. If it raises, the next sync starts where that one did.
        since: The first answer then also holds what has happened since this token.
    """

    def __init__(
        self,
        client: AsyncClient,
        take: Callable[[nio.SyncResponse], Awaitable[None]] | None = None,
        *,
        since: str | None = None,
    ) -> None:
        self._client = client
        self._take = take
        self._since = since
        self._has_synced = False

    async def catch_up(self) -> None:
        """Syncs until no keys are waiting. Raises `Failure` at the first sync that fails.

        The server hands out keys a batch at a time, and deletes a batch only at the next sync.
        """
        await self._sync(0)
        for _ in range(limits.CATCH_UP_SYNCS):
            if not (await self._sync(0)).to_device_events:
                return

    async def follow(self, report: Callable[[Failure | None], None]) -> NoReturn:
        """Syncs until it is cancelled, the login ends, the store fails, or `report` raises.

        `report` is given each sync's failure, or None for a success. The pause doubles with each failure in a row.
        """
        pause = 0.0
        while self._client.logged_in:
            try:
                # After a failure it does not wait for news, so that the outage's end shows at once.
                await self._sync(_AT_ONCE_MILLISECONDS if pause else _POLL_MILLISECONDS)
            except Failure as failure:
                if failure.cause in (Cause.LOGIN, Cause.STORE):
                    raise
                report(failure)
                pause = min(2 * pause or limits.FIRST_PAUSE_SECONDS, limits.LONGEST_PAUSE_SECONDS)
                await asyncio.sleep(pause)
            else:
                report(None)
                pause = 0
                await self._send_verification_steps()
        raise LoginEnded

    async def _sync(self, timeout: int) -> nio.SyncResponse:
        client = self._client
        start = client.next_batch
        with reaching(client.homeserver):
            async with asyncio.timeout(limits.SYNC_SECONDS):
                answer = await (client.sync(timeout) if self._has_synced else self._first_sync())
            response: nio.SyncResponse = ok(answer, "sync")
            try:
                if self._take:
                    await self._take(response)
            except BaseException:
                client.next_batch = start
                raise
        self._has_synced = True
        return response

    async def _first_sync(self) -> nio.SyncResponse | nio.SyncError:
        """Asks for the whole state of every room."""
        # A sync from the store's token would leave out the invitations that came before it.
        self._client.loaded_sync_token = ""
        # Such a sync never waits. A random timeout makes the request unique, since Synapse answers a repeated one
        # from a cache for two minutes.
        timeout = random.randrange(60_000, 120_000)
        answer: nio.SyncResponse | nio.SyncError = await self._client.sync(
            timeout, since=self._since, full_state=bool(self._since) or None
        )
        return answer

    async def _send_verification_steps(self) -> None:
        """Sends the answers that a sync has queued. One that fails stays queued for the next sync.

        `send_to_device_messages` would also wait for the client's upkeep, which a slow peer can hold up.
        """
        for message in list(self._client.outgoing_to_device_messages):
            with suppress(aiohttp.ClientError, TimeoutError):
                await self._client.to_device(message)


async def catch_up(client: AsyncClient) -> None:
    """Brings a client that has not synced up to date."""
    await SyncLoop(client).catch_up()
