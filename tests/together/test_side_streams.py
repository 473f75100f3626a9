"""What the machine takes from a second sync stream, on the in-memory server."""

from pqmatrix._machine import Decrypted, PlainMail
from support.fake_server import FakeServer
from support.stepper import ALICE, BOB, ROOM, room_of
from support.world import encryption


def side_sync(actor, since):
    """Returns its token."""
    body = actor.fetch_sync(since)
    actor.run(actor.machine.receive_side_sync(body, since))
    return body["next_batch"]


def test_mail_that_is_repeated_word_for_word_counts_twice_while_the_main_stream_rests():
    [alice] = room_of(server := FakeServer(), ALICE)
    alice.machine.listeners.share()
    token, ring = alice.machine.bookmarks.sync_token, {"type": "org.example.ring", "sender": BOB, "content": {}}
    for _ in range(2):
        server.devices[alice.address].queue.append(ring)
        # The second sync makes the server delete it.
        token = side_sync(alice, side_sync(alice, token))
    alice.sync()
    assert [event.source for event in alice.machine.take_events() if isinstance(event, PlainMail)] == [ring] * 2


def test_encryption_counts_even_under_a_token_that_the_main_stream_has_had():
    """The client then shows the room as encrypted, so a message in the clear needs its mark."""
    [alice] = room_of(FakeServer(), ALICE)
    rooms = {"join": {"!other": {"state": {"events": [encryption()]}}}}
    alice.run(alice.machine.receive_side_sync({"next_batch": alice.machine.bookmarks.sync_token, "rooms": rooms}, None))
    assert alice.machine.rooms.is_encrypted("!other")


def test_a_leaver_gets_no_key_however_far_the_main_stream_is_behind():
    alice, bob = room_of(server := FakeServer(), ALICE, BOB)
    alice.say(ROOM)
    alice.sync()
    # The main stream's answer is on its way, and still shows Bob.
    server.set_membership(ROOM, BOB, "join")
    old = alice.fetch_sync(since := alice.machine.bookmarks.sync_token)
    server.set_membership(ROOM, BOB, "leave")
    side_sync(alice, since)
    events = [alice.say(ROOM)]
    alice.run(alice.machine.receive_sync(old, since))
    alice.machine.finish_sync(old["next_batch"])
    events.append(alice.say(ROOM))
    bob.sync()
    assert not any(isinstance(bob.decrypt_source(ROOM, event), Decrypted) for event in events)
