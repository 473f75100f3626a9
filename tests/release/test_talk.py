"""A past release and the working tree talk in both directions."""

import pytest

from release.stage import CLASSICAL, PLAIN, PQ, sync, talk, until_read
from support.services import both_routes

in_each_mode = pytest.mark.parametrize("mode", ["preferred", "required", "authenticated"])
TEXT = 'Grüße, привет, 你好, مرحبا 👩‍👩‍👧 "quoted" \\ \u2028\n'


async def converse(room, speaker, answerer):
    """A message, a reply and a reaction."""
    question = await speaker.say(room, TEXT * 100)
    await answerer.sync()
    reply = await answerer.say(room, TEXT, **{"m.relates_to": {"m.in_reply_to": {"event_id": question.event_id}}})
    annotation = {"rel_type": "m.annotation", "event_id": question.event_id, "key": "👍"}
    return question, reply, await answerer.post(room, "m.reaction", {"m.relates_to": annotation})


async def sessions(reader, said):
    return {(await reader.event(message))["session_id"] for message in said}


@both_routes
@in_each_mode
async def test_messages_replies_and_reactions(stage, sides, mode):
    alice, bob = await stage.login(sides[0], "alice"), await stage.login(sides[1], "bob")
    room = await stage.room(mode, alice, bob)
    said = [*await converse(room, alice, bob), *await converse(room, bob, alice)]
    await sync(alice, bob)
    for reader in (alice, bob):
        assert await reader.mode(room) == mode
        # As in other clients, a reaction is not encrypted in a room that only prefers.
        assert await reader.labels(*said) == [PQ, PQ, PLAIN if mode == "preferred" else PQ] * 2
    assert stage.world.classical_olm() == []
    assert bool(stage.proxy.seen("/ciphertexts/")) == stage.world.server.has_module


@both_routes
async def test_a_stock_reader_makes_the_room_classical_until_it_leaves(stage, sides):
    alice, bob = await stage.login(sides[0], "alice"), await stage.login(sides[1], "bob")
    sam = await stage.login(sides[0], "sam", stock=True)
    room = await stage.room("preferred", alice, bob, sam)
    said = [*await converse(room, alice, bob), *await converse(room, bob, alice), await sam.say(room, TEXT)]
    await sync(alice, bob, sam)
    for reader in (alice, bob):
        assert await reader.labels(*said) == [CLASSICAL, CLASSICAL, PLAIN] * 2 + [CLASSICAL]
    assert all(await sam.labels(*said))
    await sam.leave(room)
    await talk(room, alice, bob)


@both_routes
@in_each_mode
async def test_everyone_follows_a_rekey_from_either_side(stage, sides, mode):
    people = [await stage.login(sides[number % 2], f"user{number}") for number in range(4)]
    room = await stage.room(mode, *people)
    used = await sessions(people[0], await talk(room, *people))
    for author in people[:2]:
        await author.rotate_keys()
        await author.rekey(room)
        fresh = await sessions(author, await talk(room, *people))
        assert not fresh & used
        # The releases agree on the new keys, and do not keep replacing each other's.
        assert await sessions(author, await talk(room, *reversed(people))) == fresh
        used |= fresh


async def test_more_rekeys_than_an_epoch_could_name(stage, old, new):
    """Release 1 refuses an epoch header of over 1,024 bytes, which the ids of 108 rekeys would pass."""
    people = [await stage.login(new if number % 4 else old, f"user{number}") for number in range(12)]
    room = await stage.room("required", *people)
    for author in people:
        await author.sync()
        # A device may rekey a room ten times an hour.
        for _ in range(9):
            await author.rekey(room)
    # In two halves, since a sync brings at most ten events of a room.
    await talk(room, *people[:6])
    await talk(room, *people[6:])
    # After a leave, the next sender draws an ordinary epoch.
    for first in (1, 0):
        await people.pop().leave(room)
        await talk(room, people[first], people[1 - first], *people[2:5])


@both_routes
@in_each_mode
async def test_a_newcomer_reads_from_its_join_on(stage, sides, mode):
    alice, bob = await stage.login(sides[0], "alice"), await stage.login(sides[1], "bob")
    room = await stage.room(mode, alice, bob)
    await alice.rekey(room)
    before = await talk(room, alice, bob)
    newcomer = await stage.login(sides[1], "newcomer")
    await newcomer.join(room)
    await newcomer.sync()
    after = await talk(room, alice, bob, newcomer)
    await sync(alice, bob, newcomer)
    assert await newcomer.labels(*before, *after, room_id=room) == [None] * 2 + [PQ] * 3


@both_routes
@in_each_mode
@pytest.mark.parametrize("lost", ["room key", "epoch"])
async def test_a_lost_key_is_asked_for_and_given(stage, sides, mode, lost):
    alice, bob = await stage.login(sides[0], "alice"), await stage.login(sides[1], "bob")
    room = await stage.room(mode, alice, bob)
    await talk(room, alice, bob)
    await (alice.end_session(room) if lost == "room key" else alice.rekey(room))
    said = await alice.say(room, "its key is lost")
    if stage.world.server.has_module:
        stage.world.server.sql("DELETE FROM pqmatrix_ciphertexts WHERE sender = ?", alice.user_id)
    stage.world.lose_mail(bob)
    await bob.sync()
    assert not (await bob.event(said))["readable"]
    assert await until_read(bob, [said], alice) == [PQ]
    assert stage.world.classical_olm() == []


async def test_emoji_and_fingerprints_agree(stage, sides):
    alice, bob = await stage.login(sides[0], "alice"), await stage.login(sides[1], "bob")
    room = await stage.room("authenticated", alice, bob)
    await alice.start_emoji(*bob.address)
    await bob.sync()
    await bob.accept_emoji()
    await sync(alice, bob, alice)
    assert await alice.confirm_emoji() == await bob.confirm_emoji()
    await sync(alice, bob)
    assert await alice.trust(*bob.address) == await bob.trust(*alice.address) == "verified"

    await bob.verify(*alice.address, await alice.fingerprint())
    from_alice, from_bob = await talk(room, alice, bob)
    # Only the fingerprint counts in an authenticated room.
    assert [(await bob.event(from_alice))["verified"], (await alice.event(from_bob))["verified"]] == [True, False]
