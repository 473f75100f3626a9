"""A request for one peer that hangs or keeps failing holds up nobody else."""

import asyncio

import nio
import pytest

from pqmatrix._machine import limits
from pqmatrix._machine.base.reasons import NoKey
from support.world import HOUR, ok, until

pytestmark = pytest.mark.timeout(120)
FOR_EVER = 3_600_000


async def test_while_a_claim_hangs_other_rooms_send_and_everything_is_received(
    world, hold, background, set_patience, monkeypatch
):
    alice, bob, slow = await world.people("alice", "bob", "slow")
    stuck, encrypted = await world.room(alice, slow), await world.room(alice, bob)
    plain = ok(await alice.room_create(preset=nio.RoomPreset.public_chat)).room_id
    ok(await bob.join(plain))
    await world.sync(alice, bob)
    # Nothing gives the claim up, so whatever waits for it fails this test.
    set_patience(FOR_EVER)
    monkeypatch.setattr(limits, "PEER_REQUEST_TIMEOUT", FOR_EVER)
    claim = hold("/keys/claim", alice, about=slow)
    background(alice.sync_forever(30_000))
    hanging = background(alice.say(stuck, "stuck"))
    await until(lambda: claim.count)

    for room, text in ((encrypted, "encrypted"), (plain, "plain")):
        await alice.say(room, text)
        await bob.say(room, text)
    await until(lambda: sorted(alice.texts) == sorted(bob.texts) == ["encrypted", "plain"], bob)

    laptop = await world.login("bob")
    await until(lambda: laptop.device_id in alice.device_store[bob.user_id])
    await laptop.say(encrypted, "from the laptop")
    await slow.say(stuck, "from the stuck room")
    await alice.say(encrypted, "to the laptop")
    await until(lambda: {"from the laptop", "from the stuck room"} <= {*alice.texts})
    await until(lambda: "to the laptop" in laptop.texts, laptop)

    assert not hanging.done()
    assert alice.why_no_key(stuck, alice.device_of(slow)) == NoKey.NO_ANSWER.value
    claim.release()
    await hanging
    await until(lambda: slow.texts == ["stuck"], slow)


@pytest.mark.parametrize("stock", [False, True], ids=["post-quantum", "classical"])
async def test_a_send_ends_though_a_claim_hangs_and_the_key_follows_the_answer(world, hold, set_patience, stock):
    alice, slow = await world.login("alice"), await world.login("slow", stock=stock)
    room = await world.room(alice, slow)
    set_patience(200)
    claim = hold("/keys/claim", alice, about=slow)
    first = await alice.say(room, "first")
    await until(lambda: claim.count)
    await alice.say(room, "second")
    assert alice.why_no_key(room, alice.device_of(slow)) == NoKey.NO_ANSWER.value
    assert claim.count == 1 and not world.proxy.seen("/sendToDevice/", alice)

    claim.release()
    await until(lambda: alice.why_no_key(room, alice.device_of(slow)) is None)
    await until(lambda: slow.texts == ["first", "second"], slow)
    assert slow.heard[0].event_id == first


async def test_a_claim_that_is_never_answered_keeps_the_key_from_no_other_member(
    world, hold, set_patience, monkeypatch
):
    alice, bob, slow = await world.people("alice", "bob", "slow")
    room = await world.room(alice, bob, slow)
    set_patience(200)
    monkeypatch.setattr(limits, "PEER_REQUEST_TIMEOUT", 400)
    claim = hold("/keys/claim", alice, about=slow)
    await alice.say(room, "hello")
    await until(lambda: alice.why_no_key(room, alice.device_of(bob)) is None, alice)
    await until(lambda: bob.texts == ["hello"], bob)
    assert alice.why_no_key(room, alice.device_of(slow)) == NoKey.NO_ANSWER.value

    claim.release()
    world.advance(HOUR)
    await until(lambda: slow.texts == ["hello"], alice, slow)


async def test_a_recipient_whose_mail_keeps_failing_stops_nobody_else_even_after_a_restart(world):
    alice, bob, broken = await world.people("alice", "bob", "broken")
    shared, other = await world.room(alice, bob, broken), await world.room(alice, bob)
    failures, texts = [], []

    def fail(exchange):
        if broken.user_id in exchange.request["messages"]:
            failures.append(exchange)
            exchange.fail(500)

    fault = world.proxy.before("/sendToDevice/", fail, client=alice)
    for number in range(4):
        if number == 2:
            alice = await world.restart(alice)
            await world.sync(alice)
        for room, name in ((shared, "shared"), (other, "other")):
            alice.invalidate_outbound_session(room)
            texts.append(f"{name} {number}")
            await alice.say(room, texts[-1])
        await world.sync(alice)
    await until(lambda: sorted(bob.texts) == sorted(texts), bob)
    assert alice.why_no_key(shared, alice.device_of(broken)) == NoKey.QUEUED.value
    assert not world.proxy.seen("/sendToDevice/", bob), "Bob had to ask for a key"
    assert 0 < len(failures) <= 15

    fault.remove()
    world.advance(HOUR)
    await world.sync(alice)
    await until(lambda: len(broken.texts) == 4, broken)
    assert broken.texts == texts[::2]


async def test_a_hanging_device_query_does_not_hold_up_the_next_sync(world, hold, background):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    background(alice.sync_forever(30_000))
    await asyncio.wait_for(alice.synced.wait(), 40)
    query = hold("/keys/query", alice, about=bob)
    laptop = await world.login("bob")
    await until(lambda: query.count)
    # The last sender is the device that only the hanging query can make known.
    for number, sender in enumerate((bob, bob, laptop)):
        await sender.say(room, f"message {number}")
        await until(lambda heard=number + 1: len(alice.texts) == heard)
    assert query.count == 1 and laptop.device_id not in alice.device_store[bob.user_id]
    query.release()
    await until(lambda: laptop.device_id in alice.device_store[bob.user_id])
