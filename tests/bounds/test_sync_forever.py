"""`sync_forever` backs off in an outage, and ends when the client is closed."""

import asyncio

import nio
import pytest
from aiohttp import web

import pqmatrix
from pqmatrix._machine import limits
from support.world import until

pytestmark = pytest.mark.timeout(120)


def outage(world):
    """Answers every request with a gateway's error page. Returns the list of those requests."""
    requests = []

    async def fail(request):
        requests.append(request)
        return web.Response(status=502, text="<html>Bad Gateway</html>", content_type="text/html")

    world.proxy.stubs[""] = fail
    return requests


@pytest.fixture(autouse=True)
def short_back_off(monkeypatch):
    monkeypatch.setattr(limits, "SYNC_BACKOFF_FIRST", 20)


async def test_it_backs_off_in_an_outage_and_recovers(world, background):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    loop = background(alice.sync_forever(0))
    await asyncio.wait_for(alice.synced.wait(), 40)
    requests = outage(world)
    await until(lambda: len(requests) >= 3)
    # A slow machine only makes fewer requests. Even a steady pause of 20 ms would make 25.
    await asyncio.sleep(0.5)
    assert len(requests) <= 10

    world.proxy.stubs.clear()
    await bob.say(room, "back again")
    await until(lambda: alice.texts == ["back again"])
    assert not loop.done()


async def test_a_first_sync_that_fails_is_repeated_from_the_same_token(world, background):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    since = alice.next_batch
    await bob.say(room, "after the token")
    await world.sync(alice)
    # The store's own token is past the message, so only `since` brings it again.
    alice = await world.restart(alice)
    requests = outage(world)
    background(alice.sync_forever(30_000, since=since))
    await until(lambda: sum(request.path.endswith("/sync") for request in requests) >= 3)
    world.proxy.stubs.clear()
    assert {request.query["since"] for request in requests if request.path.endswith("/sync")} == {since}
    await until(lambda: alice.texts == ["after the token"])


@pytest.mark.parametrize("moment", ["long poll", "back-off", "event callback", "response callback"])
async def test_closing_the_client_ends_it_and_releases_the_store(world, background, monkeypatch, moment):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    monkeypatch.setattr(limits, "SYNC_BACKOFF_FIRST", 3_600_000)
    monkeypatch.setattr(limits, "SYNC_BACKOFF_MAX", 3_600_000)
    if moment == "back-off":
        outage(world)
    loop = background(alice.sync_forever(3_600_000))
    await asyncio.wait_for(alice.synced.wait(), 40)
    world.proxy.stubs.clear()
    with pytest.raises(pqmatrix.StoreError):
        world.open(alice.account, alice.store_path)

    async def close(*_):
        await alice.close()

    if moment == "event callback":
        alice.add_event_callback(close, nio.RoomMessageText)
    elif moment == "response callback":
        alice.add_response_callback(close, nio.SyncResponse)
    else:
        await close()
    await bob.say(room, "first")
    await asyncio.wait_for(loop, 40)

    successor = world.open(alice.account, alice.store_path)
    await bob.say(room, "second")
    await until(lambda: "second" in successor.texts, successor)
    assert alice.texts + successor.texts == ["first", "second"]
