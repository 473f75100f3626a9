"""Post-quantum messages through a real Synapse."""

import asyncio
import io

import nio
import pytest
from nio.crypto import decrypt_attachment

from pqmatrix import Protection, Settings, Unreadable
from support.schemas import ROOT
from support.services import both_routes, everywhere
from support.world import CLASSICAL, DAY, PQ, ok


def epochs_in_use(*clients):
    return {
        epoch for client in clients for (epoch,) in client.query("SELECT epoch FROM outbound WHERE secret NOT NULL")
    }


def epochs_made(*clients):
    return sum(client.query("SELECT count(*) FROM epochs WHERE ours")[0][0] for client in clients)


@everywhere
async def test_three_people_talk_without_classical_olm(world):
    people = await world.people("alice", "bob", "carol", "alice")
    room = await world.room(*people)
    for number, speaker in enumerate(people):
        await speaker.say(room, f"message {number}")
        await world.sync(*people)
    for person in people:
        assert person.labels == {f"message {number}": PQ for number in range(4)}
        assert (len(person.heard), person.unreadable) == (4, [])
    assert world.classical_olm() == []
    assert not [e for e in world.proxy.seen("v3/keys/claim") if "signed_curve25519" in str(e.request)]
    assert bool(world.proxy.seen("/ciphertexts/")) == world.server.has_module
    assert epochs_made(*people) == 1


@everywhere
async def test_an_offline_device_reads_everything_and_one_that_left_nothing_new(world):
    alice, bob, offline, leaver = await world.people("alice", "bob", "offline", "leaver")
    room = await world.room(alice, bob, offline, leaver)
    early = await alice.say(room, "before the leave")
    await world.sync(leaver)
    ok(await leaver.room_leave(room))
    later, epochs = [], set()
    for week in range(6):
        await world.sync(alice, bob)
        ok(await (alice, bob)[week % 2].rotate_keys())
        ok(await (alice, bob)[week % 2].room_rekey(room, ignore_unverified_devices=True))
        await world.sync(alice, bob)
        later += [await speaker.say(room, f"week {week} {speaker.user_id}") for speaker in (alice, bob)]
        epochs |= epochs_in_use(alice, bob)
        world.advance(8 * DAY)
    assert len(epochs) == 6

    # The senders are gone now, so nothing can be asked for again.
    await world.sync(offline, leaver, rounds=2)
    history = ok(await offline.room_messages(room, limit=100)).chunk
    messages = [event for event in history if isinstance(event, nio.RoomMessageText | nio.MegolmEvent)]
    assert [offline.protection(event) for event in messages] == [PQ] * 13
    assert offline.unreadable == []
    assert leaver.decrypt_event(await world.raw_event(alice, room, early)).body == "before the leave"
    for event_id in later:
        with pytest.raises(nio.EncryptionError):
            leaver.decrypt_event(await world.raw_event(alice, room, event_id))


@both_routes
async def test_twenty_senders_share_one_epoch(world):
    people = await world.people(*(f"user{number}" for number in range(21)))
    room = await world.room(*people)
    *senders, leaver = people

    async def everyone_says(body):
        for sender in senders:
            await sender.catch_up()
            await sender.say(room, body)

    await everyone_says("first")
    assert (epochs_made(*people), len(epochs_in_use(*senders))) == (1, 1)
    for sender in senders:
        sender.invalidate_outbound_session(room)
    await everyone_says("a new Megolm session")
    assert epochs_made(*people) == 1
    ok(await leaver.room_leave(room))
    await everyone_says("after a leave")
    assert (epochs_made(*people), len(epochs_in_use(*senders))) == (2, 1)
    assert all(not sender.unreadable and set(sender.labels.values()) == {PQ} for sender in senders)


async def test_concurrent_epochs_converge_without_more_rekeys(world):
    people = await world.people(*"abcde")
    room = await world.room(*people)
    await asyncio.gather(*(person.say(room, "at once") for person in people))
    await world.sync(*people)
    assert epochs_made(*people) == 5
    for person in people:
        person.invalidate_outbound_session(room)
        await person.say(room, "again")
    await world.sync(*people)
    assert (epochs_made(*people), len(epochs_in_use(*people))) == (5, 1)
    assert all(len(person.heard) == 10 and not person.unreadable for person in people)


@both_routes
async def test_a_join_is_a_top_up_and_opens_no_history(world):
    alice, bob, carol, dave = await world.people("alice", "bob", "carol", "dave")
    room = await world.room(alice, bob, carol)
    await alice.say(room, "before")
    ok(await dave.join(room))
    await world.sync(alice, bob)
    world.proxy.log.clear()
    await alice.say(room, "after")
    assert [user for e in world.proxy.log for user, _, _ in e.to_device] == [dave.user_id]
    await bob.say(room, "with the roster of an epoch from before the join")
    await world.sync(dave)
    await dave.say(room, "from the newcomer")
    await world.sync(alice, bob, carol)
    assert dave.texts == ["after", "with the roster of an epoch from before the join"]
    assert [dave.why_unreadable(event) for event in dave.unreadable] == [Unreadable.BEFORE_KEY]
    assert (epochs_made(alice, bob, carol, dave), len(carol.texts)) == (1, 4)


@both_routes
async def test_an_explicit_rekey_moves_every_sender_on(world):
    alice, bob, carol = people = await world.people("alice", "bob", "carol")
    room = await world.room(*people)
    for person in people:
        await person.say(room, "old")
        await world.sync(*people)
    old = epochs_in_use(*people)
    assert ok(await bob.room_rekey(room)).users_shared_with == {alice.account[:2], carol.account[:2]}
    await world.sync(*people)
    for person in people:
        await person.say(room, "new")
    assert len(epochs_in_use(*people) - old) == len(epochs_in_use(*people)) == 1


async def test_explicit_rekeys_are_rate_limited(world):
    alice = await world.login("alice")
    room = await world.room(alice)
    responses = [await alice.room_rekey(room) for _ in range(11)]
    assert [isinstance(response, nio.ErrorResponse) for response in responses] == [False] * 10 + [True]
    assert responses[-1].status_code == "M_LIMIT_EXCEEDED"
    world.advance(responses[-1].retry_after_ms / 1000)
    ok(await alice.room_rekey(room))


@both_routes
async def test_a_classical_device_gets_keys_only_while_the_room_prefers(world):
    alice, bob, sam = *await world.people("alice", "bob"), await world.login("sam", stock=True)
    room = await world.room(alice, bob, sam)
    await alice.say(room, "mixed")
    await sam.say(room, "from stock nio")
    ok(await alice.room_set_pq_policy(room, "required"))
    await alice.say(room, "required")
    await world.sync(alice, bob, sam)
    assert alice.labels == bob.labels == {"mixed": CLASSICAL, "from stock nio": CLASSICAL, "required": PQ}
    assert (sam.texts, len(sam.unreadable)) == (["mixed"], 1)
    [notice] = world.proxy.seen("/sendToDevice/m.room_key.withheld/")
    assert [(user, content["code"]) for user, _, content in notice.to_device] == [(sam.user_id, "m.unauthorised")]
    assert [m[:2] for e in world.proxy.seen("/m.room.encrypted/", alice) for m in e.to_device] == [sam.account[:2]]


@pytest.mark.parametrize("kem", ["ML-KEM-512", "ML-KEM-768"])
async def test_devices_with_different_kems_talk(world, kem):
    alice = await world.login("alice", pq=Settings(min_kem=kem))
    bob = await world.login("bob", pq=Settings(kem=kem, min_kem=kem))
    room = await world.room(alice, bob)
    for speaker in (alice, bob):
        await speaker.say(room, speaker.user_id)
        await world.sync(alice, bob)
    assert alice.labels == bob.labels == {alice.user_id: PQ, bob.user_id: PQ}


async def test_history_and_files_work_as_in_nio(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    data = bytes(range(256)) * 40
    upload, keys = await alice.upload(io.BytesIO(data), encrypt=True, filesize=len(data))
    content = {"msgtype": "m.file", "body": "a.bin", "file": {"url": upload.content_uri, **keys}}
    event_id = ok(await alice.room_send(room, "m.room.message", content, ignore_unverified_devices=True)).event_id
    await world.sync(bob)
    [event] = bob.heard
    download = ok(await bob.download(event.url))
    assert decrypt_attachment(download.body, event.key["k"], event.hashes["sha256"], event.iv) == data

    encrypted = await world.raw_event(bob, room, event_id)
    for copy in (
        event,
        bob.decrypt_event(encrypted),
        ok(await bob.room_get_event(room, event_id)).event,
        ok(await bob.room_context(room, event_id)).event,
        ok(await bob.room_messages(room, limit=1)).chunk[0],
    ):
        assert isinstance(copy, nio.RoomEncryptedFile)
        assert (bob.protection(copy), copy.decrypted, copy.verified) == (PQ, True, False)
        assert copy.sender_key == alice.olm.account.identity_keys["curve25519"]
    assert bob.protection(encrypted) is Protection.NONE

    alice.invalidate_outbound_session(room)
    await alice.say(room, "next")
    await world.sync(bob)
    assert bob.heard[1].session_id != event.session_id


async def test_an_unencrypted_room_stays_plain_and_unlabelled(world):
    alice = await world.login("alice")
    room = ok(await alice.room_create()).room_id
    await world.sync(alice)
    ok(await alice.room_send(room, "m.room.message", {"msgtype": "m.text", "body": "plain", "org.pqmatrix": 1}))
    await world.sync(alice)
    assert alice.labels == {"plain": Protection.NONE}
    ok(await alice.room_set_pq_policy(room))
    await alice.say(room, "no longer")
    await world.sync(alice)
    assert alice.labels["no longer"] is PQ


async def test_real_traffic_exercises_every_schema(world):
    alice, bob, carol, sam = *await world.people("alice", "bob", "carol"), await world.login("sam", stock=True)
    room = await world.room(alice, bob, sam)
    ok(await alice.room_set_pq_policy(room, "required", min_kem="ML-KEM-1024"))
    await alice.say(room, "one")
    ok(await carol.join(room))
    await world.sync(bob)
    await bob.say(room, "two")
    ok(await bob.rotate_keys())
    recovery_key = await bob.vault_create()
    await bob.vault_restore(recovery_key)
    await bob.vault_change_passphrase(recovery_key, None)
    await bob.vault_delete()
    lost = await world.login("alice")
    await alice.set_up(recovery_key)
    await alice.revoke_device(alice.device_of(lost), recovery_key)
    world.advance(DAY)
    await world.sync(bob)
    every = {
        str(path.relative_to(ROOT).with_suffix(""))
        for folder in ("module", "events")
        for path in ROOT.glob(f"{folder}/*.json")
    }
    # The module's tests check these, and the reference implementation checks payloads.
    others = {"module/error", "module/config", "module/ciphertexts_fetch", "module/ciphertexts_ack", "events/payload"}
    assert every - world.validate_traffic() == others
