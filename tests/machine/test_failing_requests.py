"""What a send does after requests have failed, and without the upkeep that follows a sync."""

from contextlib import suppress

import pytest

from pqmatrix._machine import RequestFailed, Response, Trust
from support.fake_server import FakeServer
from support.stepper import ALICE, BOB, ROOM, Stepper, add_room, room_of
from support.world import DAY, MINUTE


@pytest.fixture
def server():
    return FakeServer()


def fail(actor, text, status):
    actor.before_request = lambda request: Response(status) if text in request.path else None


def recover(actor):
    actor.before_request = lambda request: None


def test_the_first_send_after_an_outage_shares_its_key(server):
    alice, bob = room_of(server, ALICE, BOB)
    alice.run(alice.machine.devices.refresh())
    fail(alice, "/", 503)
    # The application tries again each minute. An event that it gets meanwhile cannot be sent either.
    for _ in range(8):
        server.now += MINUTE
        with suppress(RequestFailed):
            alice.run(alice.machine.encrypt(ROOM, "m.room.message", {}, ignore_unverified=True))
    recover(alice)
    server.now += MINUTE
    assert alice.say(ROOM)["event_id"] in bob.receive()


def test_sends_that_fail_together_count_as_one_failure(server):
    alice, bob = room_of(server, ALICE, BOB)
    rooms = [f"!room{number}" for number in range(8)]
    for room_id in rooms:
        add_room([alice, bob], room_id)
    alice.sync()
    fail(alice, "/keys/claim", 500)
    flows = Stepper(alice)
    sends = [flows.send(room_id) for room_id in rooms]
    while not all(send.is_done for send in sends):
        with suppress(RequestFailed):
            flows.run()
    recover(alice)
    server.now += MINUTE
    assert alice.say(ROOM)["event_id"] in bob.receive()


def test_a_refused_withheld_notice_does_not_fail_the_send(server):
    alice, _ = room_of(server, ALICE, BOB)
    alice.run(alice.machine.devices.refresh())
    alice.machine.devices.set_trust(alice.machine.devices.known(BOB), Trust.BLACKLISTED)
    fail(alice, "m.room_key.withheld", 403)
    assert alice.say(ROOM)["type"] == "m.room.encrypted"


def test_a_device_that_only_sends_replaces_its_rotating_key_daily(server):
    alice, _ = room_of(server, ALICE, BOB)
    fallback_keys = server.devices[alice.address].fallback
    before = fallback_keys["org.pqmatrix.rotating.v1"]
    server.now += 2 * DAY
    alice.say(ROOM)
    assert fallback_keys["org.pqmatrix.rotating.v1"] != before


def test_a_send_whose_key_reaches_nobody_fails_each_time(server):
    alice, bob = room_of(server, ALICE, BOB)
    fail(alice, "/keys/claim", 500)
    for _ in range(3):
        with pytest.raises(RequestFailed):
            alice.say(ROOM)
    recover(alice)
    assert alice.say(ROOM)["event_id"] in bob.receive()
