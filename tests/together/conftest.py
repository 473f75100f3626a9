"""Several commands on one profile, each in a process of its own, against a real Synapse."""

import asyncio
import json
import warnings
from contextlib import suppress

import pytest

from cli.conftest import home, person  # noqa: F401
from pqmatrix._sharing import limits
from support.world import ok

PATIENCE = 120


class Running:
    """A command's process, whose output is read as it comes."""

    def __init__(self, process):
        self.process, self.lines, self.notes = process, [], []
        self._readers = [
            asyncio.create_task(self._read(stream, lines))
            for stream, lines in ((process.stdout, self.lines), (process.stderr, self.notes))
        ]

    @staticmethod
    async def _read(stream, lines):
        async for line in stream:
            lines.append(line.decode().rstrip("\n"))

    @property
    def bodies(self):
        """Of the messages that `listen --json` has printed as readable."""
        return [message["body"] for message in map(json.loads, self.lines) if "body" in message]

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE):
            while not condition():
                assert not all(reader.done() for reader in self._readers), self.notes
                await asyncio.sleep(0.05)

    async def notes_that(self, words):
        await self.until(lambda: any(words in note for note in self.notes))

    async def hears(self, *bodies):
        await self.until(lambda: set(bodies) <= set(self.bodies))

    async def ends(self, code=0, *, by=None):
        if by:
            self.process.send_signal(by)
        async with asyncio.timeout(PATIENCE):
            await asyncio.gather(self.process.wait(), *self._readers)
        assert self.process.returncode == code, self.notes
        assert not any("Traceback" in note for note in self.notes), self.notes
        return self


@pytest.fixture(autouse=True)
def _default_pickle_key(monkeypatch):
    monkeypatch.setenv("PYTHONWARNINGS", "ignore:pickle_key")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "pickle_key")
        yield


@pytest.fixture
async def start(world):
    """Starts a command. Whatever still runs at the test's end is killed, before the server goes."""
    started = []

    async def start(person, *arguments):  # noqa: F811
        started.append(running := Running(await person.start(*map(str, arguments))))
        return running

    yield start
    for running in started:
        with suppress(ProcessLookupError):
            running.process.kill()
        await running.process.wait()


@pytest.fixture
def listen(start):
    async def listen(person):  # noqa: F811
        await (listener := await start(person, "listen", "--json")).notes_that("Listening")
        return listener

    return listen


@pytest.fixture
def owner(start):
    """Starts a command that keeps running and is no `listen`."""

    async def owner(person):  # noqa: F811
        await (waiting := await start(person, "verify", "--timeout", 600)).notes_that("Waiting on device")
        return waiting

    return owner


@pytest.fixture
def short_waits(monkeypatch):
    """For the commands that run in the test's own process."""
    monkeypatch.setattr(limits, "TURN_SECONDS", 0.5)
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 3)


@pytest.fixture
async def plans(world, person):  # noqa: F811
    """Alice has a profile, and Bob is a client in the test's process. Both are in her `required` room "Plans"."""
    alice, bob = await person("alice"), await world.login("bob")
    room_id = (await alice.json("room", "create", "Plans", "--invite", bob.user_id))["room_id"]
    ok(await bob.join(room_id))
    await bob.catch_up()
    return alice, bob, room_id
