"""What others claim about a session or a key displaces nothing, and only what we asked for is taken."""

import json
import os

import nio
import pytest
from unpaddedbase64 import encode_base64

from pqmatrix import Unreadable
from pqmatrix._machine.base import wire
from pqmatrix._machine.base.flows import call, client_path
from pqmatrix._machine.identities.signatures import sign
from support.hostile import Impostor, junk_session, run, send_payload
from support.world import PQ, ok, readable


@pytest.mark.parametrize("first", ["the vault", "the claim"])
async def test_a_made_up_ratchet_displaces_no_restored_key(world, pair, first):
    alice, bob, room = pair
    event = await world.raw_event(bob, room, await alice.say(room, "history"))
    await world.sync(bob)
    recovery_key, new = await bob.vault_create(), await world.login("bob")
    if first == "the vault":
        await new.vault_restore(recovery_key)
    Impostor(world, alice.user_id, bob).share(new, room, junk_session(event.session_id))
    await world.sync(new)
    if first == "the claim":
        await new.vault_restore(recovery_key)
    await world.sync(new)
    assert readable(new, event) and new.labels == {"history": PQ}


@pytest.mark.parametrize("in_the_name_of", ["the sender", "another member"])
async def test_a_made_up_ratchet_does_not_stop_us_asking_for_the_real_one(world, pair, in_the_name_of):
    alice, bob, room = pair
    event = await world.raw_event(bob, room, await alice.say(room, "hello"))
    world.lose_mail(bob)
    user_id = alice.user_id if in_the_name_of == "the sender" else "@mallory:localhost"
    Impostor(world, user_id, bob).share(bob, room, junk_session(event.session_id))
    await world.sync(bob, alice, bob)
    assert (bob.labels, list(map(bob.why_unreadable, bob.unreadable))) == ({"hello": PQ}, [Unreadable.NO_KEY])
    [entry] = bob.machine.backup.export_keys()
    assert entry["sender_key"] == event.sender_key


async def test_a_members_claim_stops_no_answer_to_a_classical_reader(world):
    alice, mallory, sam = *await world.people("alice", "mallory"), await world.login("sam", stock=True)
    room = await world.room(alice, mallory, sam)
    await alice.say(room, "hello")
    await world.sync(sam)
    alice.invalidate_outbound_session(room)
    event = await world.raw_event(alice, room, await alice.say(room, "asked for again"))
    Impostor(world, mallory.user_id, alice).share(alice, room, junk_session(event.session_id))
    world.lose_mail(sam)
    await world.sync(alice, sam, alice, alice)
    assert world.classical_olm().count(sam.account[:2]) == 3


async def test_an_outsider_who_lists_a_readers_curve_key_breaks_no_olm_session(world):
    alice, mallory, sam = *await world.people("alice", "mallory"), await world.login("sam", stock=True)
    room = await world.room(alice, sam)
    await alice.say(room, "before")
    await world.sync(sam)
    me, curve = mallory.parts.context.me, sam.olm.account.identity_keys["curve25519"]
    keys = {"user_id": me.user_id, "device_id": me.device_id, "algorithms": [wire.OLM, wire.MEGOLM]}
    keys["keys"] = {f"curve25519:{me.device_id}": curve, f"ed25519:{me.device_id}": me.ed25519}
    world.proxy.before("/keys/upload|/sendToDevice/", lambda _: None, client=mallory)  # So it is not validated.
    body = {"device_keys": sign(mallory.parts.context, [keys])[0]}
    await run(mallory, call("POST", client_path("keys", "upload"), body, dict))
    # A junk message makes Alice start a new session with Mallory's device.
    junk = encode_base64(b"\3\x0a\x20" + os.urandom(32) + b"\x10\0\x22\x10" + os.urandom(24))
    ciphertext = {alice.parts.context.me.curve25519: {"type": 1, "body": junk}}
    content = {"algorithm": wire.OLM, "sender_key": curve, "ciphertext": ciphertext}
    ok(await mallory.to_device(nio.ToDeviceMessage("m.room.encrypted", *alice.account[:2], content)))
    await world.sync(alice, alice)
    assert mallory.account[:2] in world.classical_olm()
    alice.invalidate_outbound_session(room)
    await alice.say(room, "after")
    await world.sync(sam)
    assert sam.texts == ["before", "after"]


async def test_a_classical_room_key_must_be_signed_by_its_session(world):
    sam, bob = await world.login("sam", stock=True), await world.login("bob")
    room = await world.room(sam, bob)
    await sam.say(room, "hello")
    world.lose_mail(bob)
    [inbound], device = sam.olm.inbound_group_store, sam.device_of(bob)
    exported = inbound.export_session(0)
    content = {"algorithm": wire.MEGOLM, "room_id": room, "session_id": inbound.id}
    content["session_key"] = exported if isinstance(exported, str) else exported.to_base64()
    encrypted = sam.olm._olm_encrypt(sam.olm.session_store.get(device.curve25519), device, "m.room_key", content)
    world.inject_mail(
        bob, {"type": "m.room.encrypted", "sender": sam.user_id, "content": json.loads(json.dumps(encrypted))}
    )
    ok(await bob.sync())
    assert (bob.texts, len(bob.unreadable)) == ([], 1)


@pytest.mark.parametrize("kind", ["an epoch that nobody asked for", "a session wrapped to the rotating key"])
async def test_an_answer_is_taken_only_for_a_request_and_its_key(world, pair, kind):
    alice, bob, room = pair
    await alice.say(room, "opens the channel")
    await world.sync(bob)
    alice.invalidate_outbound_session(room)
    event = await world.raw_event(bob, room, await alice.say(room, "lost"))
    world.lose_mail(bob)
    await world.sync(bob)
    parts, keyring = alice.parts, alice.parts.context.keyring
    epoch, [key] = parts.epochs.draw(room, 3, b""), parts.store.inbound.by_session(event.session_id)
    [wrap] = keyring.wrap(epoch.secret, [(bob.parts.context.me.encoded, bob.parts.prekeys.rotating.encoded)])
    answer = wire.EpochAnswer(epoch.id, epoch.grant(wrap))
    if kind.startswith("a session"):
        sealed = keyring.seal(epoch.secret, room, key.secret, 0)
        answer = wire.SessionAnswer(epoch.id, epoch.grant(wrap), sealed, True, key.origin)
    await send_payload(alice, bob, answer)
    await world.sync(bob)
    assert (bob.parts.store.epochs.get(epoch.id), readable(bob, event)) == (None, False)
