"""A label is a fact about one event, which only the session's owner can set."""

import json

import nio
import pytest

from pqmatrix import Protection, Unreadable
from support.forger import Forger
from support.hostile import Impostor, inject_events, junk_session, session_held_by
from support.world import CLASSICAL, DAY, PQ, ok


@pytest.mark.parametrize("author", ["pqmatrix", "stock"])
@pytest.mark.parametrize("honest_copy", ["follows", "is dropped"])
@pytest.mark.parametrize("says_it_declares", [False, True])
async def test_a_server_that_holds_a_classical_key_cannot_raise_its_label(world, author, honest_copy, says_it_declares):
    alice, bob = await world.login("alice", stock=author == "stock"), await world.login("bob")
    eve = await world.login("eve", stock=True)  # The server's own device.
    room = await world.room(alice, bob, eve)
    await bob.vault_create()
    await alice.say(room, "sent classically")
    await world.sync(eve)
    if honest_copy == "is dropped":
        world.lose_mail(bob)
    Impostor(world, alice.user_id, bob).share(bob, room, session_held_by(eve), says_it_declares)
    await world.sync(bob, bob)
    assert bob.labels == {"sent classically": CLASSICAL}


async def test_a_raised_label_does_not_come_back_from_the_vault(world):
    sam, bob = await world.login("sam", stock=True), await world.login("bob")
    room = await world.room(sam, bob)
    recovery_key = await bob.vault_create()
    event = await world.raw_event(bob, room, await sam.say(room, "sent classically"))
    world.lose_mail(bob)
    world.proxy.after("/sync", lambda exchange: exchange.response.pop("rooms"), client=bob, times=1)
    Impostor(world, sam.user_id, bob).share(bob, room, session_held_by(sam), True)
    await world.sync(bob)
    await bob.vault_back_up()
    new = world.open(world.provision("bob"))
    assert await new.vault_restore(recovery_key) == 1
    assert new.protection(new.decrypt_event(event)) is CLASSICAL


async def test_the_owners_declaration_beats_that_of_a_listed_device(world):
    alice, bob, eve = *await world.people("alice", "bob"), await world.login("eve", stock=True)
    listed = await world.login("alice")  # The server made this one, and so holds its secrets.
    room = await world.room(alice, bob, eve)
    await alice.say(room, "sent classically")
    await world.sync(eve)
    forger = Forger(world, listed)
    device = forger.device(listed)
    world.lose_mail(bob)
    forger.mail(alice.user_id, device, bob, forger.room_key(device, bob, room, session_held_by(eve), signed=False))
    await world.sync(bob)
    assert bob.labels == {"sent classically": CLASSICAL}


@pytest.mark.parametrize(
    ("history", "label"), [("none", PQ), ("a classical device", CLASSICAL), ("upgraded", PQ), ("verified", PQ)]
)
async def test_an_event_without_a_declaration_is_judged_by_its_device(world, history, label):
    """The forger's events have none, as release 1's do not."""
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob, mode="required")
    if history != "none":
        old = await world.login("alice", stock=True)
        await world.sync(bob)
        if history == "upgraded":
            await world.sync(alice := await world.restart(old))
        else:
            ok(await old.logout())
    if history == "verified":
        bob.verify_device(bob.device_of(alice))
    forger = Forger(world, alice)
    device, session = forger.device(alice), forger.new_session()
    forger.mail(alice.user_id, device, bob, forger.room_key(device, bob, room, session, signed=False))
    await forger.show(bob, room, alice, forger.event(session, room, "first"))
    # The decision stands.
    bob.verify_device(bob.device_of(alice))
    await forger.show(bob, room, alice, forger.event(session, room, "second"))
    assert bob.labels == {"first": label, "second": label}


async def test_an_unconnected_classical_copy_lowers_no_label(world, pair):
    alice, bob, room = pair
    event = await world.raw_event(bob, room, await alice.say(room, "hello"))
    impostor = Impostor(world, alice.user_id, bob)
    payload = impostor.forger.room_key(impostor.device, bob, room, junk_session(event.session_id), signed=False)
    payload[4] = False
    impostor.forger.mail(alice.user_id, impostor.device, bob, payload)
    await world.sync(bob)
    assert bob.labels == {"hello": PQ}


async def test_a_send_reports_the_label_of_what_it_sent(world, pair):
    alice, _, room = pair
    sam, plain = await world.login("sam", stock=True), ok(await alice.room_create()).room_id
    before = await alice.try_to_say(room, "before")
    ok(await sam.join(room))
    await world.sync(alice)
    content = {"msgtype": "m.text", "body": "with Sam"}
    first = await alice.room_send(room, "m.room.message", content, "once", True)
    reaction = await alice.room_send(
        room, "m.reaction", {"m.relates_to": {"rel_type": "m.annotation", "event_id": first.event_id, "key": "+"}}
    )
    ok(await sam.room_leave(room))
    await world.sync(alice)
    again = await alice.room_send(room, "m.room.message", content, "once", True)
    assert again.event_id == first.event_id
    responses = [before, first, again, reaction, await alice.try_to_say(plain, "plain")]
    assert list(map(alice.protection, responses)) == [PQ, CLASSICAL, CLASSICAL, Protection.NONE, Protection.NONE]


async def test_a_post_quantum_event_shows_no_text_beside_its_ciphertext(world):
    alice, bob = await world.people("alice", "bob")
    room, heard = await world.room(alice, bob, mode="required"), []
    bob.add_event_callback(lambda _, event: heard.append(event), nio.Event)
    target = await alice.say(room, "vote")
    reaction = {"rel_type": "m.annotation", "event_id": target, "key": "I vote no"}
    thread = {"rel_type": "m.thread", "event_id": target, "m.in_reply_to": {"event_id": target}}
    ok(await alice.room_send(room, "m.reaction", {"m.relates_to": reaction}))
    ok(await alice.room_send(room, "com.example", {"m.relates_to": thread | {"note": "I vote no"}}))
    await world.sync(bob)
    assert "I vote no" not in json.dumps([sent.request for sent in world.proxy.seen("/send/")])
    assert world.proxy.seen("/send/")[-1].request["m.relates_to"] == thread
    assert [(bob.protection(event), event.source["content"]["m.relates_to"]) for event in heard[-2:]] == [
        (PQ, reaction),
        (PQ, thread | {"note": "I vote no"}),
    ]


@pytest.mark.parametrize("mode", ["required", "authenticated"])
async def test_an_event_that_comes_again_with_another_date_is_refused(world, mode):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob, mode=mode)
    await world.sync(alice, bob)
    source = (await world.raw_event(bob, room, await alice.say(room, "open the door"))).source
    await world.sync(bob)
    inject_events(world, bob, room, source | {"origin_server_ts": source["origin_server_ts"] + 30 * DAY * 1000})
    await world.sync(bob)
    assert (bob.texts, list(map(bob.why_unreadable, bob.unreadable))) == (["open the door"], [Unreadable.REPLAYED])
