"""History for invitees at the edges: who holds a shared session afterwards, and what an inviter can cost."""

import asyncio

from pqmatrix import Settings, Unreadable, new_recovery_key
from pqmatrix._core import wrap_prekey_id
from pqmatrix._machine.backup.key_export import ExportedKey
from pqmatrix._machine.base import wire
from pqmatrix._machine.history import attachments
from pqmatrix._machine.homeserver import media
from support.hostile import run
from support.people import compare
from support.world import ok


async def can_read(world, reader, member, room, event_id):
    source = (await world.raw_event(member, room, event_id)).source
    return not isinstance(reader.decrypt_source(room, source), Unreadable)


async def test_an_invitees_lost_device_reads_nothing_once_it_is_revoked_and_logged_out(world):
    alice, bob, lost, key = *await world.people("alice", "bob", "carol"), new_recovery_key()
    await lost.set_up(key)
    room = await world.room(alice, bob, mode="required")
    before = await bob.say(room, "before")
    await world.sync(alice)
    ok(await alice.room_invite(room, lost.user_id, share_history=True))
    await world.sync(lost)
    ok(await lost.join(room))
    await world.sync(lost, bob)
    assert await can_read(world, lost, bob, room, before)

    new = await world.login("carol")
    await new.set_up(key)
    await new.revoke_device(new.device_of(lost), key)
    ok(await world.open(lost.account, stock=True).logout())
    await world.sync(bob)
    assert bob.device_of(lost).blacklisted
    assert not await can_read(world, lost, bob, room, await bob.say(room, "after"))


async def test_a_repeated_invitation_gives_no_session_that_its_sender_withholds_from_the_invitee(world):
    alice, bob, carol = await world.people("alice", "bob", "carol")
    await carol.cross_sign()
    room = await world.room(alice, bob, mode="required")
    ok(await alice.room_put_state(room, "m.room.history_visibility", {"history_visibility": "shared"}))
    ok(await alice.room_invite(room, carol.user_id))
    await world.sync(bob)
    await bob.user_identity(carol.user_id)
    bob.blacklist_device(bob.device_of(carol))
    await bob.say(room, "not for Carol")
    await world.sync(alice, carol)

    ok(await alice.room_invite(room, carol.user_id, share_history=True))
    ok(await carol.join(room))
    await world.sync(carol, bob)
    assert not await can_read(world, carol, bob, room, await bob.say(room, "nor is this"))


async def test_a_bundle_is_not_wrapped_to_a_key_that_was_withdrawn_during_its_upload(world, monkeypatch):
    alice, carol = await world.people("alice", "carol")
    await carol.cross_sign()
    room, other = await world.room(alice, mode="required"), await world.room(alice, carol, mode="required")
    await alice.say(room, "earlier")
    await carol.say(other, "hello")
    await world.sync(alice)
    wrapped_to, send = [], alice.parts.channels.send

    def record(messages, *rest):
        wrapped_to.extend(wrap_prekey_id(m.grant.wrap) for _, m in messages if isinstance(m, wire.Bundle))
        return send(messages, *rest)

    async def lock_a_thief_out(_):
        await carol.rotate_keys()
        await carol.room_rekey(other, ignore_unverified_devices=True)
        ok(await alice.sync())
        assert alice.query("SELECT count(*) FROM withdrawn_keys") == [(1,)]

    monkeypatch.setattr(alice.parts.channels, "send", record)
    world.proxy.before("/media/v3/upload", lock_a_thief_out, times=1)
    ok(await alice.room_invite(room, carol.user_id, share_history=True))
    assert not set(wrapped_to) & set(carol.parts.prekeys.withdrawn)


async def test_a_device_that_a_verified_inviter_has_not_signed_shares_nothing_in_her_name(world):
    alice, carol = await world.login("alice"), await world.login("carol", pq=Settings(trust="verified"))
    for person in (alice, carol):
        await person.cross_sign()
    await compare(carol, alice)
    added, room = await world.login("alice"), await world.room(alice, mode="authenticated")
    await world.sync(added)
    made_up = await added.say(room, "a past that the server made up")
    ok(await alice.room_invite(room, carol.user_id))
    ok(await carol.join(room))
    await world.sync(carol, added)
    await run(added, added.machine.rooms.share_history(room, carol.user_id))
    await world.sync(carol, carol)
    result = carol.decrypt_source(room, (await world.raw_event(alice, room, made_up)).source)
    assert getattr(result, "shared_by", None) is None


async def test_a_bundle_of_junk_does_not_hold_the_event_loop(world, monkeypatch):
    mallory, carol = await world.people("mallory", "carol")
    room, entries = await world.room(mallory), 200_000
    data, file = attachments.encrypt(b'{"room_keys":[%b0]}' % (b"0," * entries))
    content = {"room_id": room, "file": file | {"url": await run(mallory, media.upload(data))}}
    carol.parts.sync._bundles.receive_classical(mallory.parts.context.origin, content)
    ok(await mallory.room_invite(room, carol.user_id))
    await world.sync(carol)
    runs, from_json = [0], ExportedKey.from_json

    def count(entry):
        if not runs[-1]:
            asyncio.get_running_loop().call_soon(runs.append, 0)
        runs[-1] += 1
        return from_json(entry)

    monkeypatch.setattr(ExportedKey, "from_json", count)
    ok(await carol.join(room))
    await world.sync(carol, carol)
    assert world.proxy.seen("/download/") and max(runs) <= entries // 10
