"""What a new device asks for, of the history that its first sync shows."""

import pytest

from support.actors import Actor
from support.fake_server import FakeServer
from support.world import HOUR, encryption

ROOM, ALICE, BOB = "!room", "@alice:module.test", "@bob:module.test"


@pytest.fixture
def alice():
    server = FakeServer()
    server.add_event(ROOM, ALICE, "m.room.create", {}, "")
    server.add_event(ROOM, ALICE, "m.room.encryption", encryption()["content"], "")
    for user in (ALICE, BOB):
        server.set_membership(ROOM, user, "join")
    (alice := Actor(server, ALICE, "D")).sync()
    return alice


def sync_after_an_hour(actor, event):
    event["unsigned"] = {"age": HOUR * 1000}
    actor.sync()


@pytest.mark.parametrize("skew", [0, 12 * HOUR])
def test_it_asks_no_sender_for_what_is_older_than_itself(alice, skew):
    event = alice.say(ROOM)
    alice.server.now += HOUR
    sync_after_an_hour(bob := Actor(alice.server, BOB, "D", skew=skew), event)
    assert (bob.count("waiting"), bob.machine.key_requests.missing_sessions()) == (1, {})


def test_it_asks_if_only_a_wrong_clock_makes_the_event_older(alice):
    bob = Actor(alice.server, BOB, "D", skew=12 * HOUR)
    bob.run(bob.machine.own_keys.publish())
    alice.sync()
    event = alice.say(ROOM)
    alice.server.devices[bob.address].queue.clear()
    alice.server.now += HOUR
    sync_after_an_hour(bob, event)
    alice.sync(), bob.sync()
    assert bob.reads[event["event_id"]] == 1
