"""A homeserver that is slow to hand out wraps, as it is just after a large room has rekeyed."""

import asyncio

import pytest

from pqmatrix._machine import limits
from support.world import until

pytestmark = pytest.mark.timeout(120)


@pytest.fixture
async def pair(world):
    alice, bob = await world.people("alice", "bob")
    await alice.say(await world.room(alice, bob), "hello")
    return alice, bob


async def test_a_slow_wrap_does_not_make_its_message_wait_for_the_next_sync(world, pair):
    _, bob = pair
    slow = world.proxy.before(
        "ciphertexts/next", lambda _: asyncio.sleep(3 * limits.READING_PATIENCE / limits.SECOND), client=bob
    )
    await bob.sync()
    assert (slow.hits, bob.texts, bob.unreadable) == (1, ["hello"], [])


@pytest.mark.parametrize("is_answered", [True, False])
async def test_a_key_is_asked_for_only_once_the_fetch_of_its_wrap_is_overdue(world, pair, monkeypatch, is_answered):
    (alice, bob), answer = pair, asyncio.Event()
    monkeypatch.setattr(limits, "WRAP_PATIENCE", 200)
    monkeypatch.setattr(limits, "PEER_REQUEST_TIMEOUT", limits.HOUR)
    world.proxy.before("ciphertexts/next", lambda _: answer.wait(), client=bob)
    try:
        for _ in range(3):
            await bob.sync()
        assert len(bob.unreadable) == 1
        if is_answered:
            answer.set()
        else:
            world.advance(3600)
        await until(lambda: bob.texts == ["hello"], alice, bob)
        assert bool(world.proxy.seen("/sendToDevice/", bob)) != is_answered
    finally:
        answer.set()
