"""Authenticated rooms in everyday use. protocol/test_forgery.py has the attacks."""

import nio
import pytest
from unpaddedbase64 import decode_base64

from pqmatrix import Blocker, Obstacle, Settings
from support import reference
from support.adversary import Eavesdropper, Loot, attestations, pairwise_messages
from support.forger import SIGNATURE
from support.schemas import validate
from support.services import both_routes
from support.world import DAY, HOUR, PQ, ok, readable


@pytest.fixture
async def pair(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob, mode="authenticated")
    await world.sync(alice, bob)
    return alice, bob, room


def compare(viewer, other):
    viewer.verify_pq_fingerprint(viewer.device_of(other), other.pq_fingerprint())


@both_routes
async def test_the_second_implementation_verifies_every_signature(world, pair):
    alice, bob, room = pair
    loot = Loot()
    loot.take_kem(alice, bob)
    for speaker in (alice, bob):
        await speaker.say(room, speaker.user_id)
        loot.take_classical(alice, bob)
        await world.sync(alice, bob)
    assert alice.labels == bob.labels == {alice.user_id: PQ, bob.user_id: PQ}
    assert alice.unreadable == bob.unreadable == []

    reader = Eavesdropper(world.proxy.log, loot.curve, loot.kem)
    assert reader.bodies == {alice.user_id, bob.user_id}
    assert [payload[7] for payload in reader.payloads] == [True, True]
    for payload in reader.payloads:
        validate(payload, "events/payload")
    keys, attested = {}, set()
    for token, attestation in attestations(world.proxy.log):
        keys[token], hashes = reader.devices[token].verify_attestation(attestation)
        attested |= hashes
    [handshake] = [message for message in pairwise_messages(world.proxy.log) if message.initiator]
    assert handshake.endorsement and reader.prekeys[handshake.key_id].hash in attested
    for sent in world.proxy.seen("/send/"):
        endorsement = keys[sent.token] + decode_base64(sent.request[SIGNATURE])
        reader.devices[sent.token].verify_endorsement("event", reference.signed_part(room, sent.request), endorsement)
    assert alice.pq_fingerprint() == reader.devices[alice.access_token].fingerprint.hex(" ", 2).upper()


@both_routes
async def test_other_modes_pay_nothing(world):
    alice, bob = await world.people("alice", "bob")

    async def ml_dsa_traffic(mode, speaker, listener):
        world.proxy.log.clear()
        room = await world.room(speaker, listener, mode=mode)
        await speaker.say(room, mode)
        await world.sync(listener)
        assert listener.labels[mode] is PQ
        return (
            bool(attestations(world.proxy.log)),
            any("attestation" in str(claim.request) for claim in world.proxy.seen("/keys/claim")),
            any(message.endorsement for message in pairwise_messages(world.proxy.log)),
            any(SIGNATURE in sent.request for sent in world.proxy.seen("/send/")),
        )

    assert attestations(world.proxy.log) == []
    assert not any(await ml_dsa_traffic("preferred", alice, bob))
    assert not any(await ml_dsa_traffic("required", bob, alice))
    assert all(await ml_dsa_traffic("authenticated", alice, bob))
    # Nor does someone who talks to a member of an authenticated room.
    assert not any((await ml_dsa_traffic("required", await world.login("carol"), bob))[1:])


@both_routes
async def test_a_reader_without_an_attestation_stays_owed_the_key(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, mode="authenticated")
    ok(await bob.join(room))
    await world.sync(alice)
    await alice.say(room, "early")
    assert pairwise_messages(world.proxy.log) == []
    assert await alice.blockers(room) == [Blocker(bob.user_id, bob.device_id, Obstacle.UNATTESTED)]
    await world.sync(bob)
    world.advance(HOUR)
    await world.sync(alice, bob, rounds=2)
    assert (bob.labels, await alice.blockers(room)) == ({"early": PQ}, [])


@both_routes
async def test_new_prekeys_are_attested(world, pair):
    alice, bob, room = pair
    await alice.say(room, "first")
    ok(await bob.rotate_keys())
    ok(await alice.room_rekey(room, ignore_unverified_devices=True))
    await alice.say(room, "rotated")
    await world.sync(bob)
    world.advance(8 * DAY)
    await world.sync(bob, alice)
    await alice.say(room, "aged")
    await world.sync(bob)
    assert (bob.texts, bob.unreadable) == (["first", "rotated", "aged"], [])


@pytest.mark.parametrize("lost", ["handshake", "room key", "ciphertext"])
async def test_recovery(world, pair, lost):
    alice, bob, room = pair
    if lost == "room key":
        await alice.say(room, "opens the channel")
        await world.sync(bob)
        alice.invalidate_outbound_session(room)
    if lost == "ciphertext":
        world.proxy.after("/ciphertexts/next", lambda e: e.response.update(ciphertexts=[]), client=bob)
    else:
        world.lose_mail(bob)
    await alice.say(room, "recovered")
    await world.sync(bob, alice, rounds=3)
    assert (bob.labels["recovered"], len(bob.unreadable)) == (PQ, 1)
    assert all(message.endorsement for message in pairwise_messages(world.proxy.log) if message.initiator)


@pytest.mark.parametrize("by_fingerprint", [True, False])
async def test_own_devices_pass_keys_on_only_after_comparing_fingerprints(world, pair, by_fingerprint):
    alice, bob, room = pair
    event = await world.raw_event(alice, room, await alice.say(room, "history"))
    await world.sync(bob)
    phone = await world.login("bob")
    await world.sync(phone, bob)
    for viewer, other in ((bob, phone), (phone, bob)):
        compare(viewer, other) if by_fingerprint else viewer.verify_device(viewer.device_of(other))
    event.room_id = room
    await phone.request_room_key(event)
    await world.sync(phone, bob, rounds=2)
    assert readable(phone, event) == by_fingerprint


async def test_tightening_keeps_what_was_read_and_starts_afresh(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob, mode="required")
    old = await world.raw_event(alice, room, await alice.say(room, "before"))
    old.room_id = room
    await world.sync(bob)
    ok(await alice.room_set_pq_policy(room, "authenticated"))
    await world.sync(bob, alice)
    await alice.say(room, "after")
    await world.sync(bob)
    assert (bob.labels, readable(bob, old)) == ({"before": PQ, "after": PQ}, True)
    assert [SIGNATURE in sent.request for sent in world.proxy.seen("/send/")] == [False, True]
    assert [bool(m.endorsement) for m in pairwise_messages(world.proxy.log) if m.initiator] == [False, True]
    assert len({upload.request["epoch_id"] for upload in world.proxy.seen("/ciphertexts/upload")}) == 2
    with pytest.raises(nio.LocalProtocolError):
        await alice.room_set_pq_policy(room, "required")


async def test_a_floor_authenticates_a_room_whose_policy_is_hidden(world):
    alice, bob = [await world.login(name, pq=Settings(min_mode="authenticated")) for name in ("alice", "bob")]
    await alice.say(await world.room(alice, bob), "signed")
    await world.sync(bob)
    assert bob.labels == {"signed": PQ} and SIGNATURE in world.proxy.seen("/send/")[0].request


async def test_only_a_fingerprint_verifies_and_people_may_type_it_loosely(world, pair):
    alice, bob, room = pair
    device, shown = bob.device_of(alice), alice.pq_fingerprint()
    assert bob.pq_fingerprint(device) == shown and [len(group) for group in shown.split()] == [4] * 16
    for wrong in ("", shown[:-1], shown + "0", shown[:-1] + "G", bob.pq_fingerprint(), device.ed25519):
        with pytest.raises(ValueError, match="fingerprint"):
            bob.verify_pq_fingerprint(device, wrong)
    assert not bob.device_of(alice).verified

    bob.verify_device(device)
    await alice.say(room, "by Ed25519")
    await world.sync(bob)
    for typed in (shown.lower(), shown.replace(" ", ""), shown.replace(" ", "-"), f" {shown[:39]}\n{shown[40:]}\n"):
        bob.verify_pq_fingerprint(device, typed)
    await alice.say(room, "by fingerprint")
    await world.sync(bob)
    assert {event.body: event.verified for event in bob.heard} == {"by Ed25519": False, "by fingerprint": True}
