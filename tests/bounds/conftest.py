"""Fixtures that hold requests, and shorten the waits for them."""

import asyncio
import json
from contextlib import suppress

import pytest

from cli.stubs import stubbing_world
from pqmatrix._machine import limits
from pqmatrix._machine.base.jobs import Jobs


@pytest.fixture
async def world(server, tmp_path):
    async with stubbing_world(server, tmp_path) as world:
        yield world


@pytest.fixture(autouse=True)
def brief_waits(monkeypatch):
    """A sync waits a second or more for a silent request, which would make these tests slow."""
    monkeypatch.setattr(limits, "BRIEF_WAIT", 50)
    monkeypatch.setattr(limits, "READING_PATIENCE", 200)


@pytest.fixture
def set_patience(monkeypatch):
    """Sets how long a send waits for a silent request, in milliseconds."""

    def set_to(patience):
        monkeypatch.setattr(limits, "PATIENCE", patience)
        # These two took the value as a default when they were defined.
        for method in (Jobs.wait, Jobs.wait_for_step):
            monkeypatch.setattr(method, "__defaults__", (patience,))

    return set_to


class Hold:
    """Keeps a client's requests waiting if they name a user."""

    def __init__(self, user_id):
        self._user_id, self._released, self.count = user_id, asyncio.Event(), 0

    async def __call__(self, exchange):
        if self._user_id in json.dumps(exchange.request, default=str):
            self.count += 1
            await self._released.wait()

    def release(self):
        self._released.set()


@pytest.fixture
async def hold(world):
    holds = []

    def start(pattern, client, about):
        holds.append(Hold(about.user_id))
        world.proxy.before(pattern, holds[-1], client=client)
        return holds[-1]

    yield start
    for held in holds:
        held.release()


@pytest.fixture
async def background(world):
    """Starts a task, which is cancelled before the clients close."""
    tasks = []

    def start(coroutine):
        tasks.append(asyncio.create_task(coroutine))
        return tasks[-1]

    yield start
    for task in tasks:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
