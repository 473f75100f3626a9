"""Runs the machine's flows over a nio client's HTTP session."""

import asyncio
import time
from typing import TypeVar

import aiohttp
import nio

from .._machine.base.flows import PAUSE, Flow, Request, RequestFailed, Response
from .._machine.context import logger
from .._machine.machine import Machine

T = TypeVar("T")
_BUSY_SECONDS = 0.008


class Driver:
    def __init__(self, client: nio.AsyncClient, machine: Machine) -> None:
        self._client = client
        self._machine = machine
        machine.context.takes_pauses = True
        self._lock = asyncio.Lock()
        self._is_upkeep_owed = False
        self._resumed = 0.0

    async def run(self, flow: Flow[T]) -> T:
        async with self._lock:
            return await self.run_beside(flow)

    async def run_beside(self, flow: Flow[T]) -> T:
        """For a flow that may overlap with another."""
        self._resumed = time.monotonic()
        try:
            request = next(flow)
            while True:
                request = flow.send(await self._perform(request))
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            flow.close()

    async def upkeep(self) -> None:
        """A slow send must not hold up receiving, so the upkeep is then left to it or to the next sync."""
        self._is_upkeep_owed = True
        await self.catch_up()

    async def catch_up(self) -> None:
        if self._is_upkeep_owed and not self._lock.locked():
            self._is_upkeep_owed = False
            await self.run(self._machine.upkeep())

    async def _perform(self, request: Request) -> Response:
        """Repeats a request as nio would, by the client's `max_timeouts` and `max_limit_exceeded`."""
        if request is PAUSE:
            await self._pause()
            return Response(200)
        config, timeouts, rate_limits = self._client.config, 0, 0
        while True:
            response = await self._send(request)
            if response.status == 0 and request.may_repeat and _below(timeouts, config.max_timeouts):
                timeouts += 1
                await asyncio.sleep(await self._client.get_timeout_retry_wait_time(timeouts))
            elif response.status == 429 and request.may_repeat and _below(rate_limits, config.max_limit_exceeded):
                rate_limits += 1
                await asyncio.sleep((RequestFailed.of(request, response).retry_after_ms or 5000) / 1000)
            else:
                return response

    async def _pause(self) -> None:
        """A real sleep, since a woken task needs several turns of the loop. Short work is spared it."""
        if time.monotonic() - self._resumed > _BUSY_SECONDS:
            await asyncio.sleep(0.001)
            self._resumed = time.monotonic()

    async def _send(self, request: Request) -> Response:
        headers = {
            "Content-Type": request.content_type,
            "Authorization": f"Bearer {self._client.access_token}",
            **(self._client.config.custom_headers or {}),
        }
        try:
            async with await self._client.send(request.method, request.path, request.body, headers) as response:
                body = await response.read()
                self._resumed = time.monotonic()
                return Response(response.status, body)
        except (aiohttp.ClientError, TimeoutError) as error:
            logger.warning("%s got no answer: %s", request, type(error).__name__)
            return Response(0)


def _below(count: int, limit: int | None) -> bool:
    return limit is None or count < limit
