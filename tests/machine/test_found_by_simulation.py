"""Faults that the simulation found, each cut down to the steps that it takes."""

import json
from collections import Counter

import pytest

from pqmatrix._machine.base.attempt import Attempt
from pqmatrix._machine.base.flows import Response
from pqmatrix._machine.base.reasons import NoKey
from simulation.ledger import Ledger
from simulation.servers import Network
from support.actors import Actor
from support.world import DAY, HOUR, encryption

ROOM = "!room"


@pytest.fixture
def network():
    return Network(Ledger(), Counter())


def room_of(network, *users):
    actors = [Actor(network.home(user), user, "D") for user in users]
    actors[0].server.add_event(ROOM, users[0], "m.room.create", {}, "")
    actors[0].server.add_event(ROOM, users[0], "m.room.encryption", encryption()["content"], "")
    for actor in actors:
        actor.server.set_membership(ROOM, actor.user_id, "join")
    for actor in actors * 2:
        actor.sync()
    return actors


def sync_without_the_room(actor):
    no_room = json.dumps({"room": {"not_rooms": [ROOM]}})
    body = actor.server.sync(actor.address, since := actor.machine.bookmarks.sync_token, no_room)
    actor.run(actor.machine.receive_sync(body, since, no_room))
    actor.machine.finish_sync(body["next_batch"], [])
    actor.run(actor.machine.upkeep())


def test_a_reader_whose_server_was_down_is_not_refused_when_it_asks_first(network):
    alice, bob = room_of(network, "@alice:module.test", "@bob:stock.test")
    network.is_split, network.keeps_device_lists = True, False
    event = alice.say(ROOM)
    network.heal()
    network.now += HOUR
    bob.sync()
    alice.sync()
    # Alice has answered Bob's request, and then sent the key that she owed him. That last message is lost.
    bob.server.devices[bob.address].queue.pop()
    for actor in [bob, alice] * 3:
        network.now += HOUR
        actor.sync()
    assert bob.reads[event["event_id"]] == 1


def test_a_key_is_owed_until_the_server_takes_the_answer_that_holds_it(network):
    alice, bob = room_of(network, "@alice:module.test", "@bob:stock.test")
    network.is_split, network.keeps_device_lists = True, False
    event = alice.say(ROOM)
    network.heal()
    network.now += HOUR
    bob.sync()
    alice.before_request = lambda request: Response(503) if "/sendToDevice/" in request.path else None
    alice.receive()
    alice.run(alice.parts.incoming_requests.answer(bob.user_id, Attempt()))
    assert alice.machine.why_no_key(ROOM, *bob.address) is NoKey.QUEUED
    assert [owed.user_id for owed in alice.run(alice.machine.owed_keys())] == [bob.user_id]

    alice.before_request = lambda request: None
    assert alice.run(alice.machine.owed_keys()) == []
    bob.sync()
    assert bob.reads[event["event_id"]] == 1


def test_a_sender_whose_filter_leaves_the_room_out_learns_that_it_became_authenticated(network):
    alice, bob = room_of(network, "@alice:module.test", "@bob:module.test")
    event = alice.say(ROOM)
    bob.server.add_event(ROOM, bob.user_id, "m.room.encryption", encryption("authenticated")["content"], "")
    # The key is lost. Bob can ask for it only in a signed channel, for which Alice must attest her prekeys.
    bob.server.devices[bob.address].queue.clear()
    for _ in range(4):
        network.now += HOUR
        bob.sync()
        sync_without_the_room(alice)
    assert bob.reads[event["event_id"]] == 1


def test_a_key_that_opened_history_is_backed_up_and_kept_though_no_sync_showed_its_room(network):
    [alice] = room_of(network, "@alice:module.test")
    bob = Actor(alice.server, "@bob:module.test", "D")
    bob.run(bob.machine.upkeep())
    bob.run(bob.machine.backup.create(None))
    alice.server.set_membership(ROOM, bob.user_id, "join")
    alice.sync()
    event = alice.say(ROOM)
    # The machine's own lookup of hidden rooms fails too.
    bob.before_request = lambda request: Response(503) if "/sync?" in request.path else None
    sync_without_the_room(bob)
    assert bob.machine.backup.pending_keys == 0

    [first] = bob.machine.decrypt([(ROOM, event)], live=False)
    assert first.content == {"body": "hello"}
    assert bob.machine.backup.pending_keys == 1
    network.now += 40 * DAY
    sync_without_the_room(bob)
    assert bob.machine.decrypt([(ROOM, event)], live=False) == [first]
