"""Who said it, late keys and bad input: nio's faults on the receiving side, with either kind of peer."""

import asyncio
import copy
import json
from contextlib import suppress

import nio
import pytest
from unpaddedbase64 import encode_base64

from pqmatrix import Protection, Unreadable
from support.services import with_either_peer
from support.world import CLASSICAL, PQ, ok, readable


@with_either_peer
async def test_a_copied_ciphertext_is_refused(world, stock):
    alice, (bob, carol) = await world.login("alice", stock=stock), await world.people("bob", "carol")
    room, other = await world.room(alice, bob, carol), await world.room(alice, bob, carol)
    original = await world.raw_event(bob, room, await alice.say(room, "Alice's words"))
    for poster, where in ((carol, room), (carol, other), (alice, other), (alice, room)):
        await world.sync(bob)
        await world.post(poster, where, original.source["content"])
    await world.sync(bob, alice, carol, rounds=2)
    assert [(event.sender, event.body) for event in bob.heard] == [(alice.user_id, "Alice's words")]
    reasons = [Unreadable.WRONG_SENDER, Unreadable.NO_KEY, Unreadable.WRONG_ROOM, Unreadable.REPLAYED]
    assert [bob.why_unreadable(event) for event in bob.unreadable] == reasons
    bob = await world.restart(bob)
    assert readable(bob, original)
    assert not readable(
        bob, await world.raw_event(bob, room, await world.post(alice, room, original.source["content"]))
    )


async def test_a_plaintext_cannot_set_its_own_sender_room_state_or_label(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    template = (await world.raw_event(bob, room, await alice.say(room, "first"))).source["content"]
    text = {"type": "m.room.message", "content": {"msgtype": "m.text", "body": "second"}, "room_id": room}
    for plaintext in (
        json.dumps({**text, "sender": bob.user_id, "event_id": "$other"}).encode(),
        json.dumps({**text, "type": "m.room.name", "state_key": "", "content": {"name": "renamed"}}).encode(),
        json.dumps({**text, "room_id": "!other:room"}).encode(),
        b"\xff\xfe not UTF-8",
    ):
        session = alice.parts.store.outbound.live(room)
        secret, ciphertext = alice.parts.context.keyring.megolm_encrypt(session.secret, plaintext)
        alice.parts.store.outbound.advance(session.id, secret)
        await world.post(alice, room, {**template, "ciphertext": ciphertext})
    await world.sync(bob)
    assert [event.sender for event in bob.heard] == [alice.user_id] * 2
    assert bob.rooms[room].name is None
    assert [bob.why_unreadable(event) for event in bob.unreadable] == [Unreadable.WRONG_ROOM, Unreadable.CORRUPT]


async def test_an_event_without_the_deprecated_fields_is_read(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    world.proxy.before("/send/", lambda exchange: [exchange.request.pop(name) for name in ("sender_key", "device_id")])
    await alice.say(room, "hello")
    await world.sync(bob)
    assert bob.labels == {"hello": PQ}


@with_either_peer
@pytest.mark.parametrize("restart", [False, True])
async def test_an_event_whose_key_comes_late_is_delivered_once(world, stock, restart):
    alice, bob = await world.login("alice", stock=stock), await world.login("bob")
    room = await world.room(alice, bob)
    await alice.say(room, "late")
    redacted = await alice.say(room, "taken back")
    held = []
    world.proxy.after("/sync", lambda e: held.extend(e.response.pop("to_device")["events"]), client=bob, times=1)
    await world.sync(bob)
    assert (bob.texts, [bob.why_unreadable(event) for event in bob.unreadable]) == ([], [Unreadable.NO_KEY] * 2)
    ok(await alice.room_redact(room, redacted))
    if restart:
        bob = await world.restart(bob, store_sync_tokens=True)
    world.inject_mail(bob, *held, *held)
    await world.sync(bob, alice, rounds=3)
    assert (bob.texts, bob.labels) == (["late"], {"late": CLASSICAL if stock else PQ})


@pytest.mark.parametrize("interruption", [RuntimeError, asyncio.CancelledError])
@pytest.mark.parametrize("restart", [False, True])
async def test_a_callback_that_raises_costs_no_other_event(world, interruption, restart):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    for body in ("one", "two", "three"):
        await alice.say(room, body)

    def interrupt(_, event):
        if event.body == "two":
            raise interruption

    bob.add_event_callback(interrupt, nio.RoomMessageText)
    with pytest.raises(interruption):
        await bob.sync()
    earlier = []
    if restart:
        earlier, bob = bob.texts, await world.restart(bob, store_sync_tokens=True)
    await world.sync(bob)
    assert earlier + bob.texts == ["one", "two", "three"]


async def test_a_callback_may_send_and_sync(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)

    async def reply(_, event):
        if event.sender == alice.user_id:
            await bob.say(room, "reply")
            ok(await bob.sync())

    bob.add_event_callback(reply, nio.RoomMessageText)
    await alice.say(room, "question")
    await world.sync(bob, bob, alice)
    assert ([event.body for event in bob.heard], alice.texts) == (["question", "reply"], ["reply"])


@pytest.mark.parametrize("full_state", [True, False])
async def test_a_restarted_client_sends_without_sharing_again(world, full_state):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    await alice.say(room, "before")
    await world.sync(alice, rounds=2)
    alice = await world.restart(alice, store_sync_tokens=True)
    ok(await alice.sync())
    ok(await alice.sync(full_state=full_state))
    assert (room in alice.rooms) == full_state
    await alice.say(room, "after")
    await world.sync(bob)
    assert (bob.texts, len(world.proxy.seen("/sendToDevice/"))) == (["before", "after"], 1)


async def test_a_sync_that_the_application_parsed_is_applied(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    await alice.say(room, "hello")
    response = await bob.send(*nio.Api.sync(bob.access_token, since=bob.next_batch))
    await bob.receive_response(nio.SyncResponse.from_dict(await response.json()))
    assert bob.labels == {"hello": PQ}


def stored(client):
    """Everything that bad input must leave alone."""
    tables = ("channels", "olm_sessions", "room_keys", "epochs")
    return [client.query(f"SELECT * FROM {table}") for table in tables], client.parts.store.state.account


async def test_bad_olm_input_is_skipped_and_changes_nothing(world):
    sam, bob = await world.login("sam", stock=True), await world.login("bob")
    room = await world.room(sam, bob)
    await sam.keys_claim(sam.get_missing_sessions(room))
    device = sam.device_of(bob)
    session = sam.olm.session_store.get(device.curve25519)

    def event(plaintext):
        kind, body = session._session.encrypt(plaintext).to_parts()
        content = {
            "algorithm": "m.olm.v1.curve25519-aes-sha2",
            "sender_key": sam.olm.account.identity_keys["curve25519"],
        }
        content["ciphertext"] = {device.curve25519: {"type": kind, "body": encode_base64(body)}}
        return {"type": "m.room.encrypted", "sender": sam.user_id, "content": content}

    def payload(**fields):
        good = {"type": "m.dummy", "content": {}, "sender": sam.user_id, "keys": sam.olm.account.identity_keys}
        return json.dumps(
            {**good, "recipient": bob.user_id, "recipient_keys": {"ed25519": device.ed25519}, **fields}
        ).encode()

    def damaged(change):
        copied = event(payload())
        message = copied["content"]["ciphertext"][device.curve25519]
        message["body"] = change(message["body"])
        return copied

    key = {"algorithm": "m.megolm.v1.aes-sha2", "room_id": room, "session_id": "x", "session_key": "not a key"}
    before = stored(bob)
    world.inject_mail(
        bob,
        damaged(lambda body: body[:40]),
        damaged(lambda body: "!"),
        event(b"\xff\xfe"),
        event(b"[]"),
        event(payload(type="m.room_key", content=key)),
        event(payload(sender=bob.user_id)),
        event(payload(recipient=sam.user_id)),
        event(payload(keys={"ed25519": device.ed25519})),
        {**event(payload()), "sender": bob.user_id},
    )
    ok(await bob.sync())
    assert stored(bob) == before

    # An unknown one-time key is skipped too, and then repaired.
    world.inject_mail(bob, damaged(lambda body: body[:10] + "AAAA" + body[14:]))
    await world.sync(bob, sam)
    await sam.say(room, "still works")
    await world.sync(bob)
    assert bob.labels == {"still works": CLASSICAL}


async def test_a_damaged_handshake_consumes_no_secret(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    await alice.say(room, "hello")
    [(_, _, content)] = world.proxy.seen("/sendToDevice/")[0].to_device
    text = content["m"]
    variants = [text[:length] for length in (0, 1, 30, 500, len(text) - 4)] + [text[:-40] + "A" * 40, "\ud800", 7, None]
    world.inject_mail(
        bob, *({"type": "org.pqmatrix.v1", "sender": alice.user_id, "content": {"m": m}} for m in variants)
    )
    await world.sync(bob)
    assert bob.labels == {"hello": PQ}


@with_either_peer
async def test_one_bad_device_in_a_key_query_spoils_nothing_else(world, stock):
    alice, bob = await world.login("alice"), await world.login("bob", stock=stock)

    def add_bad_devices(exchange):
        if devices := exchange.response["device_keys"].get(bob.user_id):
            bad = copy.deepcopy(devices[bob.device_id]) | {"device_id": "BAD"}
            bad["keys"] = {"ed25519:BAD": "not a key", "curve25519:BAD": "A" * 43}
            devices |= {"BAD": bad, "COPY": devices[bob.device_id], "EMPTY": {}, "NUMBER": 1}

    world.proxy.after("/keys/query", add_bad_devices, client=alice)
    await alice.say(await world.room(alice, bob), "hello")
    await world.sync(bob)
    assert (bob.texts, list(alice.device_store[bob.user_id])) == (["hello"], [bob.device_id])


async def test_events_that_nio_cannot_parse_do_not_end_syncing(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    await alice.say(room, "hello")

    def add_junk(exchange):
        junk = [None, 1, {}, {"type": "m.room.member", "state_key": 1}, {"type": "m.room.encrypted", "content": []}]
        exchange.response["rooms"]["join"][room]["timeline"]["events"][:0] = junk
        exchange.response["to_device"]["events"][:0] = [*junk, {"type": "x", "sender": alice.user_id, "content": {}}]
        exchange.response["presence"] = {"events": junk}

    world.proxy.after("/sync", add_junk, client=bob, times=1)
    bob.add_to_device_callback(lambda event: event.source, None)
    await world.sync(bob)
    assert bob.labels == {"hello": PQ}
    assert bob.protection(None) is Protection.NONE


async def test_a_callback_that_always_raises_does_not_stop_receiving(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    bob.add_event_callback(lambda *_: 1 / 0, nio.InviteMemberEvent)
    bob.add_to_device_callback(lambda _: 1 / 0, nio.ToDeviceEvent)
    ok(await alice.room_create(invite=[bob.user_id]))
    ok(await alice.to_device(nio.ToDeviceMessage("com.example", *bob.account[:2], {"a": 1})))
    await alice.say(room, "hello")
    for _ in range(5):
        with suppress(ZeroDivisionError):
            await bob.sync()
    ok(await bob.sync())
    assert bob.texts == ["hello"]


async def test_a_late_event_is_delivered_once_to_a_callback_that_syncs(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    content = (await world.raw_event(bob, room, await alice.say(room, "one"))).source["content"]
    await alice.say(room, "two")
    await world.post(alice, room, {**content, "ciphertext": "junk"})
    bob.add_event_callback(lambda *_: bob.sync(), nio.RoomMessageText)
    world.lose_mail(bob)
    await world.sync(bob, alice, bob)
    assert (bob.texts, bob.query("SELECT * FROM waiting")) == (["one", "two"], [])


async def test_junk_session_ids_are_not_asked_for(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    for length in (500, 600):
        await world.post(
            alice, room, {"algorithm": "m.megolm.v1.aes-sha2", "ciphertext": "x", "session_id": "💥" * length}
        )
    await world.sync(bob)
    for event in bob.unreadable:
        assert bob.why_unreadable(event) is Unreadable.CORRUPT
        assert isinstance(await bob.request_room_key(event), nio.RoomKeyRequestError)
    assert (len(bob.unreadable), world.proxy.seen("/sendToDevice/")) == (2, [])
