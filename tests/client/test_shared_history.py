"""History for invitees. `tests/protocol/test_harvest.py` has the recorder's view of it."""

import nio
import pytest

from pqmatrix import Blocker, Obstacle, SenderTrust, Settings, Unreadable, new_recovery_key
from support.hostile import run
from support.people import compare
from support.world import CLASSICAL, PQ, ok


def visibility(value):
    return {"type": "m.room.history_visibility", "state_key": "", "content": {"history_visibility": value}}


async def signed(world, name, **options):
    client = await world.login(name, **options)
    await client.cross_sign()
    return client


async def invite(world, inviter, room, invitee):
    response = ok(await inviter.room_invite(room, invitee.user_id, share_history=True))
    await world.sync(invitee)
    return response


async def history(client, room):
    """Oldest first."""
    events = ok(await client.room_messages(room, limit=100)).chunk
    return [event for event in reversed(events) if isinstance(event, nio.RoomMessage)]


async def texts(client, room):
    return [event.body for event in await history(client, room)]


async def can_read(world, reader, member, room, event_id):
    source = (await world.raw_event(member, room, event_id)).source
    return not isinstance(reader.decrypt_source(room, source), Unreadable)


@pytest.mark.parametrize("mode", ["required", "authenticated"])
async def test_an_invitee_reads_what_was_said_before(world, mode):
    alice, bob, carol = *await world.people("alice", "bob"), await signed(world, "carol")
    unsigned, room = await world.login("carol"), await world.room(alice, bob, mode=mode)
    await world.sync(alice, bob)
    first = await alice.say(room, "by Alice")
    await bob.say(room, "by Bob")
    await bob.say_to_verified(room, "a verified-only send")
    await world.sync(alice)

    response = await invite(world, alice, room, carol)
    # A device attests its prekeys only once it has seen an authenticated room.
    now, later = ([carol.device_id], []) if mode == "required" else ([], [carol.device_id])
    assert (response.history_devices, response.history_owed) == (now, later)
    assert not await can_read(world, carol, alice, room, first)
    alice = await world.restart(alice)
    ok(await carol.join(room))
    await world.sync(carol, unsigned, alice, alice, carol, unsigned)
    assert carol.texts == ["by Alice", "by Bob"]
    assert await texts(unsigned, room) == []
    described = {(e.verified, carol.sender_trust(e), carol.shared_by(e), carol.protection(e)) for e in carol.heard}
    assert described == {(False, SenderTrust.UNKNOWN, alice.user_id, PQ)}
    assert carol.query("SELECT count(*) FROM devices WHERE user_id = ? AND listing = 0", bob.user_id) == [(0,)]

    await bob.catch_up()
    await bob.say(room, "to Carol herself")
    await world.sync(carol)
    assert (carol.texts[-1], carol.shared_by(carol.heard[-1])) == ("to Carol herself", None)


@pytest.mark.parametrize("has_gap", [False, True])
async def test_someone_who_was_invited_and_left_reads_nothing_later(world, has_gap):
    alice, bob, carol = *await world.people("alice", "bob"), await signed(world, "carol")
    room = await world.room(alice, bob, mode="required")
    before = await bob.say(room, "before")
    await world.sync(alice)
    await invite(world, alice, room, carol)
    ok(await carol.join(room))
    await world.sync(carol)
    ok(await carol.room_leave(room))
    for number in range(12 * has_gap):
        ok(await alice.room_put_state(room, "m.room.topic", {"topic": str(number)}))
    # Bob has sent nothing while Carol was there, so he never counted her among his session's readers.
    await world.sync(bob)
    after = await bob.say(room, "after")
    await world.sync(carol, bob, carol)
    assert [await can_read(world, carol, bob, room, event_id) for event_id in (before, after)] == [True, False]


async def test_only_what_was_said_under_shared_visibility_is_shared_and_only_on_request(world):
    alice, carol, dave = await world.login("alice"), await signed(world, "carol"), await signed(world, "dave")
    room, said = await world.room(alice, state=[visibility("joined")]), {}
    for value in ("joined", "shared", "invited"):
        ok(await alice.room_put_state(room, "m.room.history_visibility", visibility(value)["content"]))
        said[value] = await alice.say(room, value)
    await invite(world, alice, room, carol)
    ok(await alice.room_invite(room, dave.user_id))
    for invitee, expected in ((carol, ["shared"]), (dave, [])):
        ok(await invitee.join(room))
        await world.sync(invitee, alice, invitee)
        assert [value for value in said if await can_read(world, invitee, alice, room, said[value])] == expected


async def test_a_shareable_session_ends_when_a_device_is_newly_excluded(world):
    alice, bob = await world.login("alice"), await world.login("bob", pq=Settings(trust="cross-signed"))
    carol = await signed(world, "carol")
    await alice.cross_sign()
    room = await world.room(alice, bob)
    await bob.say(room, "before")
    await bob.user_identity(carol.user_id)
    bob.blacklist_device(bob.device_of(carol))
    await world.sync(alice)
    await invite(world, alice, room, carol)
    ok(await carol.join(room))
    await world.sync(bob)
    await bob.say(room, "not for Carol")
    await world.sync(carol)
    assert await texts(carol, room) == ["before"]


async def test_a_bundle_from_anyone_but_the_inviter_is_not_even_fetched(world):
    alice, bob, carol = *await world.people("alice", "bob"), await signed(world, "carol")
    room = await world.room(alice, bob)
    await bob.say(room, "earlier")
    ok(await alice.room_invite(room, carol.user_id))
    await world.sync(bob)
    assert (await run(bob, bob.machine.rooms.share_history(room, carol.user_id))).served == [carol.device_id]
    ok(await carol.join(room))
    await world.sync(carol, carol)
    assert (await texts(carol, room), world.proxy.seen("/download/")) == ([], [])


async def test_a_refused_invitation_gives_nothing_and_a_failed_upload_is_reported_and_made_good(world):
    alice, bob, carol = *await world.people("alice", "bob"), await signed(world, "carol")
    room = await world.room(alice, bob)
    await alice.say(room, "earlier")
    world.proxy.before("/invite", lambda exchange: exchange.fail(403, "M_FORBIDDEN"), times=1)
    assert isinstance(await alice.room_invite(room, carol.user_id, share_history=True), nio.RoomInviteError)
    assert world.proxy.seen("/media/") == []
    world.proxy.before("/media/v3/upload", lambda exchange: exchange.fail(), times=1)
    failure = await alice.room_invite(room, carol.user_id, share_history=True)
    assert isinstance(failure, nio.RoomInviteError) and "is invited, but" in failure.message
    assert await alice.blockers(room) == [Blocker(*carol.account[:2], Obstacle.KEY_OWED)]
    world.proxy.before("/download/", lambda exchange: exchange.fail(), times=1)
    ok(await carol.join(room))
    await world.sync(alice, carol, carol)
    assert (await texts(carol, room), await alice.blockers(room)) == (["earlier"], [])


async def test_a_key_never_travels_under_a_weaker_kem_than_its_own(world):
    alice, carol = await world.login("alice"), await signed(world, "carol", pq=Settings(kem="ML-KEM-768"))
    weaker, room = await world.login("bob", pq=Settings(kem="ML-KEM-768")), await world.room(alice)
    await alice.say(room, "ML-KEM-1024")
    ok(await weaker.join(room))
    await world.sync(alice)
    await alice.say(room, "ML-KEM-768")
    await invite(world, alice, room, carol)
    ok(await carol.join(room))
    await world.sync(carol)
    assert await texts(carol, room) == ["ML-KEM-768"]


async def test_shared_keys_stay_an_inviters_word_in_the_vault_in_answers_and_in_files(world, tmp_path):
    alice, carol, key = *await world.people("alice", "carol"), new_recovery_key()
    sam, room = await world.login("sam", stock=True), await world.room(alice)
    await alice.say(room, "post-quantum")
    ok(await sam.join(room))
    await world.sync(alice)
    await alice.say(room, "classical")
    await carol.set_up(key)
    await invite(world, alice, room, carol)
    ok(await carol.join(room))
    await world.sync(carol)
    await carol.vault_back_up()
    await carol.export_keys(str(tmp_path / "keys"), "passphrase", count=1)

    restored, asking, importing = await world.people("carol", "carol", "carol")
    await restored.vault_restore(key)
    await importing.import_keys(str(tmp_path / "keys"), "passphrase")
    await asking.cross_sign(key)
    await compare(asking, asking)
    for event in asking.unreadable:
        ok(await asking.request_room_key(event))
    await world.sync(carol, asking)
    for device, labels in ((restored, [PQ, CLASSICAL]), (asking, [PQ, CLASSICAL]), (importing, [CLASSICAL] * 2)):
        events = await history(device, room)
        assert [(device.shared_by(e), device.protection(e)) for e in events] == [(alice.user_id, x) for x in labels]
