"""Peers who keep leaving, or keep starting verifications, cannot keep anything from ending."""

import nio
import pytest

from support.world import ok, readable, until

pytestmark = pytest.mark.timeout(120)


async def test_a_send_shares_at_most_three_sessions_while_members_keep_leaving(world):
    alice, bob, *leavers = await world.people("alice", "bob", *(f"leaver{number}" for number in range(4)))
    room = await world.room(alice, bob, *leavers)
    sessions, left = set(), []
    bob.add_to_device_callback(lambda event: sessions.add(event.session_id), nio.RoomKeyEvent)

    async def leave(_):
        left.append(leaver := leavers[len(left)])
        ok(await leaver.room_leave(room))
        while leaver.user_id in alice.rooms[room].users:
            ok(await alice.sync())

    # Each request with keys is answered only once Alice has seen one more member leave.
    rule = world.proxy.after("/sendToDevice/", leave, client=alice, times=len(leavers))
    event_id = await alice.say(room, "hello")
    rule.remove()
    staying = [bob, *leavers[len(left) :]]
    await until(lambda: all(client.texts == ["hello"] for client in staying), *staying)
    assert 1 < len(sessions) <= 3

    # The first leaver got the first session's key, and gains nothing by it.
    held = []
    left[0].add_to_device_callback(held.append, nio.RoomKeyEvent)
    await world.sync(left[0])
    event = await world.raw_event(bob, room, event_id)
    event.room_id = room
    assert held and readable(bob, event) and not readable(left[0], event)


async def test_an_outsiders_verification_starts_do_not_block_a_real_verification(world):
    alice, bob, mallory = await world.people("alice", "bob", "mallory")
    start = {
        "from_device": mallory.device_id,
        "method": "m.sas.v1",
        "key_agreement_protocols": ["curve25519-hkdf-sha256"],
        "hashes": ["sha256"],
        "message_authentication_codes": ["hkdf-hmac-sha256.v2"],
        "short_authentication_string": ["emoji", "decimal"],
    }
    junk = {"type": "m.key.verification.start", "sender": mallory.user_id}
    await world.room(alice, bob)
    world.inject_mail(bob, *(junk | {"content": start | {"transaction_id": f"junk{n}"}} for n in range(100)))
    await until(lambda: bob.key_verifications, bob)
    answers = len(world.proxy.seen("/sendToDevice/", bob))
    assert answers <= 30

    message = alice.create_key_verification(alice.device_of(bob))
    transaction = message.content["transaction_id"]
    ok(await alice.to_device(message))
    await world.sync(bob)
    ok(await bob.accept_key_verification(transaction))
    await world.sync(alice, bob, alice)
    for client in (alice, bob):
        ok(await client.confirm_short_auth_string(transaction))
        await world.sync(alice, bob)
    assert alice.device_of(bob).verified and bob.device_of(alice).verified
