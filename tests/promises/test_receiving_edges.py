"""Rival claims, odd orders of arrival and upgraded stores change no label, no `verified` and no reason."""

import json
import time

import nio
import pytest
from unpaddedbase64 import decode_base64

from pqmatrix import Unreadable
from pqmatrix._machine.base import wire
from support.forger import Forger, Session
from support.hostile import Impostor, inject_events, junk_session, session_held_by
from support.world import CLASSICAL, HOUR, PQ, ok, readable


def exported_key(client, session_id, index=0):
    keyring, [key] = client.parts.context.keyring, client.parts.store.inbound.by_session(session_id)
    return keyring.export_key(keyring.advance_key(key.secret, index))


def real_session(client, session_id, index=0):
    key = decode_base64(exported_key(client, session_id, index))
    return Session(key[133:165], index, key[5:133])


def key_request(user_id, device_id, room, session_id):
    body = {"algorithm": wire.MEGOLM, "room_id": room, "session_id": session_id, "sender_key": ""}
    content = {"action": "request", "request_id": "1", "requesting_device_id": device_id, "body": body}
    return {"type": "m.room_key_request", "sender": user_id, "content": content}


async def test_a_strangers_signature_never_makes_an_event_verified(world, pair):
    alice, bob, room = pair
    bob.verify_pq_fingerprint(bob.device_of(alice), alice.pq_fingerprint())
    forger = Forger(world, alice, bob)
    forger.loot.take_kem(bob)
    event = await world.raw_event(bob, room, await alice.say(room, "before"))
    session = forger.stolen_session(event.source["content"])
    ok(await alice.room_set_pq_policy(room, "authenticated"))
    await world.sync(bob, bob, bob)
    stranger = forger.stranger(alice)
    payload = forger.room_key(stranger, bob, room, session, signed=True)
    forger.mail(alice.user_id, stranger, bob, payload, forger.endorse)
    await world.sync(bob)
    content = forger.event(session, room, "forged", signer=stranger)
    forged = event.source | {"event_id": "$forged", "origin_server_ts": int(time.time() * 1000), "content": content}
    for _ in range(2):
        inject_events(world, bob, room, forged)
        await world.sync(bob)
    assert not any(heard.verified for heard in bob.heard if heard.body == "forged")


async def test_an_upgraded_store_refuses_unsigned_events_from_after_the_policy(world, pair):
    alice, bob, room = pair
    forger = Forger(world, alice, bob)
    forger.loot.take_kem(bob)
    event = await world.raw_event(bob, room, await alice.say(room, "before"))
    session = forger.stolen_session(event.source["content"])
    ok(await alice.room_set_pq_policy(room, "authenticated"))
    await world.sync(bob, bob)
    bob.query("UPDATE rooms SET authenticated_since = NULL, loaded = 0")  # As schema_2.sql leaves it.
    bob = await world.restart(bob)
    await world.sync(bob, bob)
    later = int((time.time() + HOUR) * 1000)
    event.source |= {"event_id": "$later", "origin_server_ts": later, "content": forger.event(session, room, "later")}
    assert not readable(bob, event)


async def test_a_classical_copy_lowers_the_label_even_if_it_comes_first(world, pair):
    alice, bob, room = pair
    sam = await world.login("sam", stock=True)
    await sam.say(await world.room(sam, bob), "opens an Olm session")
    await world.sync(bob)
    event, device = await world.raw_event(bob, room, await alice.say(room, "hello")), sam.device_of(bob)
    content = {
        "algorithm": wire.MEGOLM,
        "room_id": room,
        "session_id": event.session_id,
        "session_key": exported_key(alice, event.session_id),
        "sender_key": event.sender_key,
        "sender_claimed_ed25519_key": alice.parts.context.me.ed25519,
    }
    olm = sam.olm._olm_encrypt(sam.olm.session_store.get(device.curve25519), device, "m.forwarded_room_key", content)
    world.inject_mail(bob, {"type": "m.room.encrypted", "sender": sam.user_id, "content": json.loads(json.dumps(olm))})
    await world.sync(bob)
    assert bob.labels["hello"] is CLASSICAL


async def test_a_false_device_cannot_raise_the_label_of_a_classical_device_that_has_upgraded(world):
    sam, eve, bob = *[await world.login(name, stock=True) for name in ("sam", "eve")], await world.login("bob")
    room = await world.room(sam, bob, eve)
    event = await world.raw_event(bob, room, await sam.say(room, "sent classically"))
    world.lose_mail(bob)
    await world.sync(eve, bob, await world.restart(sam))
    listed = await world.login("sam")  # The server made this one, and so holds its secrets.
    forger = Forger(world, listed)
    device = forger.device(listed)
    forger.mail(sam.user_id, device, bob, forger.room_key(device, bob, room, session_held_by(eve), signed=False))
    await world.sync(bob)
    assert bob.protection(bob.decrypt_event(event)) is CLASSICAL


async def test_verifying_a_device_raises_no_label(world, pair):
    alice, bob, room = pair
    forger, impostor = Forger(world, alice), Impostor(world, alice.user_id, bob)
    device, session = forger.device(alice), forger.new_session()
    forger.mail(alice.user_id, device, bob, forger.room_key(device, bob, room, session, signed=False))
    impostor.share(bob, room, session)
    source = {"type": "m.room.encrypted", "sender": alice.user_id, "event_id": "$first"}
    source |= {"origin_server_ts": int(time.time() * 1000), "content": forger.event(session, room, "hello")}
    labels = []
    for _ in range(2):
        inject_events(world, bob, room, source)
        await world.sync(bob)
        labels.append(bob.labels["hello"])
        bob.verify_device(bob.device_of(alice))
    assert labels != [CLASSICAL, PQ]


async def test_a_key_request_does_not_decide_a_label_before_the_device_query(world, pair):
    """The forger's events declare nothing, as release 1's do not."""
    alice, bob, room = pair
    phone = await world.login("alice")
    forger = Forger(world, phone)
    device, session = forger.device(phone), forger.new_session()
    payload = forger.room_key(device, bob, room, session, signed=False)
    content = forger.event(session, room, "hello")
    world.inject_mail(bob, key_request("@anyone:localhost", "ANY", room, content["session_id"]))
    forger.mail(alice.user_id, device, bob, payload)
    await forger.show(bob, room, alice, content)
    assert bob.labels == {"hello": PQ}


async def test_a_repeated_transaction_keeps_its_label_across_a_restart(world, pair):
    alice, _, room = pair
    sam, content = await world.login("sam", stock=True), {"msgtype": "m.text", "body": "with Sam"}
    ok(await sam.join(room))
    await world.sync(alice)
    first = ok(await alice.room_send(room, "m.room.message", content, "once", True))
    ok(await sam.room_leave(room))
    alice = await world.restart(alice)
    await world.sync(alice)
    again = ok(await alice.room_send(room, "m.room.message", content, "once", True))
    assert (again.event_id, alice.protection(again)) == (first.event_id, CLASSICAL)


async def test_a_post_quantum_key_claimed_for_another_room_does_not_leave_by_olm(world):
    alice, bob, old = *await world.people("alice", "bob"), await world.login("bob", stock=True)
    room, other_room = await world.room(alice, bob, mode="required"), "!other:localhost"
    bob.verify_device(bob.device_of(old))
    event = await world.raw_event(bob, room, await alice.say(room, "hello"))
    await world.sync(bob)
    impostor, session = Impostor(world, "@mallory:localhost", bob), real_session(alice, event.session_id)
    payload = impostor.forger.room_key(impostor.device, bob, other_room, session, signed=False)
    payload[4] = False
    world.inject_mail(bob, key_request(bob.user_id, old.device_id, other_room, event.session_id))
    impostor.forger.mail(impostor.user_id, impostor.device, bob, payload)
    await world.sync(bob, bob)
    assert world.classical_olm() == []


@pytest.mark.parametrize("way_out", ["an export", "our verified device"])
async def test_a_members_claim_does_not_take_the_place_of_the_key_that_we_pass_on(world, pair, way_out):
    alice, bob, room = pair
    first, second = [await world.raw_event(bob, room, await alice.say(room, body)) for body in ("first", "second")]
    Impostor(world, "@mallory:localhost", bob).share(bob, room, real_session(alice, first.session_id, 1))
    await world.sync(bob)
    inject_events(world, bob, room, second.source | {"event_id": "$copy", "sender": "@mallory:localhost"})
    await world.sync(bob)
    laptop = await world.login("bob")
    if way_out == "an export":
        for entry in bob.machine.backup.export_keys():
            laptop.parts.key_files.import_entry(entry)
    else:
        await world.sync(bob)
        bob.verify_device(bob.device_of(laptop)), laptop.verify_device(laptop.device_of(bob))
        await world.sync(laptop, bob, rounds=3)
    assert readable(laptop, first)


async def test_a_made_up_ratchet_does_not_void_our_request_for_a_key_from_history(world, pair):
    alice, bob, room = pair
    event = await world.raw_event(bob, room, await alice.say(room, "hello"))
    world.lose_mail(bob)
    world.proxy.after("/sync", lambda exchange: exchange.response.pop("rooms"), client=bob, times=1)
    await world.sync(bob)
    ok(await bob.request_room_key(event))
    Impostor(world, alice.user_id, bob).share(bob, room, junk_session(event.session_id))
    await world.sync(bob, alice, rounds=3)
    assert readable(bob, event)


@pytest.mark.parametrize("claim", ["a made-up ratchet at a later index", "a member's copy"])
async def test_anothers_claim_does_not_change_why_an_event_is_unreadable(world, pair, claim):
    alice, bob, room = pair
    event = await world.raw_event(bob, room, await alice.say(room, "hello"))
    world.lose_mail(bob)
    if claim == "a member's copy":
        Impostor(world, "@mallory:localhost", bob).share(bob, room, real_session(alice, event.session_id))
    else:
        session = junk_session(event.session_id)
        session.index = 1000
        Impostor(world, alice.user_id, bob).share(bob, room, session)
    await world.sync(bob)
    assert list(map(bob.why_unreadable, bob.unreadable)) == [Unreadable.NO_KEY]


async def test_a_room_id_that_is_no_text_costs_no_other_rooms_messages(world, pair):
    alice, bob, room = pair
    event = await world.raw_event(bob, room, await alice.say(room, "hello"))

    def add_room(exchange):
        exchange.response["rooms"]["join"]["!\ud800:localhost"] = {"timeline": {"events": [event.source]}}

    world.proxy.after("/sync", add_room, client=bob, times=1)
    assert isinstance(await bob.sync(), nio.SyncResponse)
    assert bob.texts == ["hello"]
