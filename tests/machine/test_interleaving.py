"""A sync, the application or another flow acts while a flow waits for an answer."""

import json

import pytest

from pqmatrix import Protection
from pqmatrix._machine import Decrypted, Trust
from pqmatrix._machine.base import limits
from support.actors import Actor
from support.fake_server import FakeServer
from support.stepper import ALICE, BOB, CAROL, ROOM, Stepper, add_room, room_of

KICK = f"/_matrix/client/v3/rooms/{ROOM}/kick"
STATE_SYNC = "/sync"


@pytest.fixture
def server():
    return FakeServer()


def filtered_sync(actor):
    """A sync whose filter may hide anything, so that the next send must ask for the room's state."""
    body = actor.fetch_sync(since := actor.machine.bookmarks.sync_token)
    actor.run(actor.machine.receive_sync(body, since, None))
    actor.machine.finish_sync(body["next_batch"])


def can_read(actor, event):
    actor.receive()
    return isinstance(actor.decrypt_source(ROOM, event), Decrypted)


def lose_key(sender, reader):
    """Returns an event whose key never reaches the reader."""
    event = sender.say(ROOM)
    sender.server.devices[reader.address].queue.clear()
    return event


def test_our_own_kick_counts_at_once_in_a_room_that_keeps_changing(server):
    alice, bob, carol = room_of(server, ALICE, BOB, CAROL)
    alice.say(ROOM)
    server.device_changes.append((server.position + 1, CAROL))
    filtered_sync(alice)
    flows = Stepper(alice)
    flows.hold = STATE_SYNC
    send = flows.send()
    flows.run()
    # A change overtakes each fetch of the state, until the send goes on to Carol's devices with what it has.
    for left in reversed(range(limits.LOAD_TRIES)):
        server.set_membership(ROOM, CAROL, "join")
        filtered_sync(alice)
        flows.release(then_hold=STATE_SYNC if left else "/keys/query")
    server.set_membership(ROOM, BOB, "leave")
    alice.machine.note_exchange("POST", KICK, json.dumps({"user_id": BOB}), {})
    flows.release()
    event = flows.post(send)
    assert can_read(carol, event)
    assert not can_read(bob, event)


def test_a_kick_that_fails_during_a_fetch_of_the_state_removes_nobody(server):
    alice, bob = room_of(server, ALICE, BOB)
    alice.say(ROOM)
    filtered_sync(alice)
    flows = Stepper(alice)
    flows.hold = STATE_SYNC
    send = flows.send()
    flows.run()
    alice.machine.note_exchange("POST", KICK, json.dumps({"user_id": BOB}), None)
    flows.release()
    flows.post(send)
    alice.sync()
    assert can_read(bob, alice.say(ROOM))


def test_a_label_that_one_event_lowers_stays_low_for_the_rest_of_its_batch(server):
    alice, bob = room_of(server, ALICE, BOB)
    alice.say(ROOM)
    bob.sync()
    # Alice declares that the session's key has travelled classically, and then that it has not.
    content = alice.parts.outbound.encrypt(alice.parts.store.outbound.live(ROOM), 0, "m.room.message", {})
    events = [server.add_event(ROOM, ALICE, "m.room.encrypted", content), alice.say(ROOM)]
    read = bob.receive()
    assert [read[event["event_id"]].protection for event in events] == [Protection.CLASSICAL] * 2


def test_a_request_is_not_judged_by_a_device_list_from_before_it(server):
    alice, _ = room_of(server, ALICE, BOB)
    event = alice.say(ROOM)
    flows = Stepper(alice)
    flows.hold = "/keys/query"
    flows.start(alice.machine.devices.refresh([ALICE]))
    flows.run()
    # The answer is on its way, and does not show the device that Alice now logs in.
    laptop = Actor(server, ALICE, "LAPTOP")
    laptop.sync()
    assert [request.name for request in laptop.parts.store.outgoing_requests.open_for_sessions()] == [
        event["content"]["session_id"]
    ]
    alice.receive()
    flows.start(alice.machine.upkeep())
    flows.run()
    flows.release()
    assert alice.machine.key_requests.held(ALICE, "LAPTOP")


def test_a_device_that_is_verified_during_a_key_request_is_asked_at_once(server):
    alice, bob = room_of(server, ALICE, BOB)
    laptop = Actor(server, BOB, "LAPTOP")
    for actor in (laptop, laptop, alice, bob):
        actor.sync()
    event = lose_key(alice, bob)
    laptop.sync()
    laptop.run(laptop.machine.devices.refresh([BOB]))
    laptop.machine.devices.set_trust(laptop.machine.devices.known(BOB), Trust.VERIFIED)
    bob.receive()
    flows = Stepper(bob)
    flows.hold = "/keys/"
    flows.start(bob.machine.upkeep())
    flows.lose_patience()
    bob.run(bob.machine.devices.refresh([BOB]))
    bob.machine.devices.set_trust(bob.machine.devices.known(BOB), Trust.VERIFIED)
    bob.run(bob.machine.upkeep())
    flows.release()
    # Alice stays offline.
    for actor in (bob, laptop) * 3:
        actor.sync()
    assert bob.reads[event["event_id"]] == 1


def test_a_repair_that_is_no_longer_needed_does_not_drop_another_key_request(server):
    alice, bob, carol = room_of(server, ALICE, BOB, CAROL)
    for actor in (alice, bob, carol):
        actor.run(actor.machine.devices.refresh())
    # Alice's handshake is late, so Bob cannot read her next pairwise message and starts a repair.
    alice.say(ROOM)
    handshake = server.devices[bob.address].queue.pop()
    alice.machine.rooms.end_session(ROOM)
    alice.run(alice.machine.rooms.share(ROOM, ignore_unverified=True))
    server.rooms[ROOM].pop()
    bob.receive()
    flows = Stepper(bob)
    flows.hold = "/keys/claim"
    flows.start(bob.machine.upkeep())
    flows.run()
    # The handshake comes after all, in the same sync as a message of Carol's whose key is lost.
    event = lose_key(carol, bob)
    server.devices[bob.address].queue.append(handshake)
    bob.receive()
    flows.release()
    for actor in (bob, carol) * 4:
        server.now += 60
        actor.sync()
    assert bob.reads[event["event_id"]] == 1


def test_sends_to_many_rooms_at_once_use_one_one_time_key_of_a_device(server):
    alice, bob = room_of(server, ALICE, BOB)
    rooms = [f"!room{number}" for number in range(4)]
    for room_id in rooms:
        add_room([alice, bob], room_id)
    alice.sync()
    pools = server.devices[bob.address].one_time
    before = sum(map(len, pools.values()))
    flows = Stepper(alice)
    sends = {room_id: flows.send(room_id) for room_id in rooms}
    flows.run()
    events = [flows.post(send, room_id) for room_id, send in sends.items()]
    assert bob.receive().keys() == {event["event_id"] for event in events}
    assert before - sum(map(len, pools.values())) == 1


def test_settling_waits_for_a_delivery_that_was_silent_and_has_gone_on(server):
    alice, bob = room_of(server, "@alice:module.test", "@bob:module.test")
    flows = Stepper(alice)
    flows.hold = "/keys/claim"
    send = flows.send()
    flows.lose_patience()
    event = flows.post(send)
    # The slow claim is answered, and the delivery goes on to upload the wrap.
    flows.release(then_hold="/ciphertexts/upload")
    settling = flows.start(alice.machine.settle())
    flows.run()
    assert not settling.is_done
    flows.release()
    assert settling.is_done
    assert can_read(bob, event)
