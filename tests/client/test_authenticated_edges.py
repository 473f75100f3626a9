"""Side doors into an authenticated room."""

import nio
import pytest

from pqmatrix import Unreadable
from pqmatrix._machine.store.devices import Identity, Pin
from support.services import on
from support.world import ok


async def test_emoji_verification_does_not_open_an_authenticated_room(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob, mode="authenticated")
    alice.verify_device(alice.device_of(bob))
    with pytest.raises(nio.OlmUnverifiedDeviceError):
        await alice.room_send(room, "m.room.message", {"msgtype": "m.text", "body": "too early"})
    alice.verify_pq_fingerprint(alice.device_of(bob), bob.pq_fingerprint())
    ok(await alice.room_send(room, "m.room.message", {"msgtype": "m.text", "body": "compared"}))
    await world.sync(bob)
    assert bob.texts == ["compared"]


@on("stock")
async def test_plaintext_is_refused_in_history_threads_and_relations(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob, mode="authenticated")

    async def inject(content):
        return ok(await alice._send_event(room, "m.room.message", {"msgtype": "m.text", **content}, content["body"]))

    root = (await inject({"body": "root"})).event_id
    await inject({"body": "reply", "m.relates_to": {"rel_type": "m.thread", "event_id": root}})
    fetched = [
        *ok(await bob.room_messages(room, limit=2)).chunk,
        ok(await bob.room_get_event(room, root)).event,
        *[event async for event in bob.room_get_event_relations(room, root)],
        *[event async for event in bob.room_get_threads(room)],
    ]
    assert [bob.why_unreadable(event) for event in fetched] == [Unreadable.UNSIGNED] * 5


async def test_any_first_sight_pins_and_so_does_our_own_identity(world):
    alice, bob, carol = await world.people("alice", "bob", "carol")

    def pin_of(client, pq_identity):
        keys = client.parts.context.me
        return alice.parts.devices.remember(
            Identity(*client.account[:2], keys.ed25519, keys.curve25519, pq_identity)
        ).pin

    real, other = (client.parts.context.me.pq_identity for client in (bob, carol))
    assert [pin_of(bob, real), pin_of(bob, other), pin_of(alice, other)] == [
        Pin.FIRST_SIGHT,
        Pin.VIOLATION,
        Pin.VIOLATION,
    ]
