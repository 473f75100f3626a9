"""A rekey locks a thief out for every sender who has heard of it, whatever the clocks and the order of delivery."""

import time

import pytest
from unpaddedbase64 import encode_base64

from support.adversary import Eavesdropper, Loot
from support.services import both_routes
from support.world import DAY, HOUR, MINUTE, PQ, ok


class Scene:
    """A thief holds the victim's prekeys and PSKs, and everyone's Curve25519 secrets."""

    def __init__(self, world, people, room):
        self.world, self.people, self.room, self.loot = world, people, room, Loot()
        self.victim = people[0]

    async def sync(self, *clients):
        for client in clients:
            self.loot.take_classical(*self.people)
            await client.catch_up()
        self.loot.take_classical(*self.people)

    async def say(self, speaker, body):
        await speaker.say(self.room, body)
        self.loot.take_classical(speaker)

    async def lock_out(self):
        ok(await self.victim.rotate_keys())
        ok(await self.victim.room_rekey(self.room, ignore_unverified_devices=True))

    def serve_stolen_key(self, client):
        """As a server does that is cut off from the victim's, or that wants the thief to stay."""
        stolen = self.victim.parts.prekeys.rotating.encoded

        def serve(exchange):
            if "devices" in exchange.request:
                for position, (user_id, *_) in enumerate(exchange.request["devices"]):
                    if user_id == self.victim.user_id:
                        exchange.response["keys"][position] = stolen
            elif self.victim.user_id in exchange.request["one_time_keys"]:
                key = {self.victim.device_id: {"any:id": encode_base64(stolen)}}
                exchange.response["one_time_keys"][self.victim.user_id] = key

        return self.world.proxy.after("/keys/(claim|rotating)", serve, client=client)

    @property
    def stolen(self):
        return Eavesdropper(self.world.proxy.log, self.loot.curve, self.loot.kem, self.loot.psks).bodies


def set_clock(client, seconds):
    client.parts.context.clock = lambda: time.time() + seconds


@pytest.fixture
async def scene(world):
    victim, bob, carol, erin, _ = people = await world.people("victim", "bob", "carol", "erin", "dave")
    scene = Scene(world, people, await world.room(victim, bob, carol, erin))
    scene.loot.take_kem(victim)
    for speaker in (bob, carol):
        await scene.say(speaker, "before")
        await scene.sync(victim, bob, carol)
    return scene


@both_routes
async def test_a_sender_who_was_offline_does_not_fall_back_on_a_stolen_epoch(scene):
    victim, bob, carol, erin, dave = scene.people
    ok(await erin.room_leave(scene.room))
    await scene.sync(carol)
    await scene.say(carol, "before")
    ok(await dave.join(scene.room))
    await scene.sync(victim, dave)
    await scene.lock_out()
    # The rekey's own epoch stops fitting.
    ok(await dave.room_leave(scene.room))
    await scene.sync(bob, bob)
    await scene.say(bob, "after")
    await scene.sync(victim)
    assert (scene.stolen, victim.labels["after"]) == ({"before"}, PQ)


@pytest.mark.parametrize("cause", ["a leave", "a rekey", "a fast clock"])
async def test_an_epoch_whose_author_had_not_heard_is_used_by_nobody_who_has(world, scene, cause):
    victim, bob, carol, erin, _ = scene.people
    split = scene.serve_stolen_key(bob)
    held = []
    world.proxy.after("/sync", lambda e: held.extend(e.response.pop("to_device")["events"]), client=bob, times=1)
    await scene.lock_out()
    if cause == "a fast clock":
        set_clock(bob, 9 * MINUTE)
    if cause != "a rekey":
        ok(await erin.room_leave(scene.room))
    await scene.sync(carol, bob)
    if cause == "a rekey":
        ok(await bob.room_rekey(scene.room))
    await scene.say(bob, "has not heard")
    split.remove()
    world.inject_mail(bob, *held)
    await scene.sync(victim, bob, carol)
    for speaker in (victim, bob, carol):
        speaker.invalidate_outbound_session(scene.room)
        await scene.say(speaker, f"healed {speaker.user_id}")
        await scene.sync(victim, bob, carol)
    assert scene.stolen == {"before", "has not heard"}
    assert (len(victim.labels), victim.unreadable) == (5, [])
    # They agree on one epoch again.
    assert len({c.query("SELECT epoch FROM outbound ORDER BY id")[-1] for c in (victim, bob, carol)}) == 1


@pytest.mark.parametrize(("victims_clock", "bobs_clock"), [(HOUR, 0), (0, -30 * DAY)])
async def test_nobody_wraps_to_a_withdrawn_key_whatever_its_date(scene, victims_clock, bobs_clock):
    victim, bob, *_ = scene.people
    set_clock(victim, victims_clock), set_clock(bob, bobs_clock)
    ok(await victim.rotate_keys())
    scene.loot.take_kem(victim)
    stale = scene.serve_stolen_key(bob)
    await scene.lock_out()
    await scene.sync(bob)
    ok(await bob.room_rekey(scene.room))
    await scene.say(bob, "after")
    assert scene.stolen == {"before"}
    stale.remove()
    set_clock(victim, 2 * HOUR), set_clock(bob, 2 * HOUR)
    await scene.sync(victim, bob, victim)
    assert (scene.stolen, victim.labels["after"]) == ({"before"}, PQ)


async def test_a_rekey_is_followed_however_many_came_before(world, scene):
    victim, bob, *_ = scene.people
    # The limit is for each device, and another of the victim's has used its own up.
    phone = await world.login("victim")
    scene.people.append(phone)
    for _ in range(10):
        ok(await phone.room_rekey(scene.room, ignore_unverified_devices=True))
        await scene.sync(bob)
        await scene.say(bob, "before")
    await scene.sync(victim)
    await scene.lock_out()
    await scene.sync(bob)
    await scene.say(bob, "after")
    assert scene.stolen == {"before"}


async def test_a_rekey_counts_though_we_learn_only_later_that_its_author_is_a_member(world, scene):
    _, bob, _, _, dave = scene.people
    ok(await dave.join(scene.room))
    await scene.sync(dave)
    ok(await dave.room_rekey(scene.room, ignore_unverified_devices=True))
    before = bob.query("SELECT epoch FROM outbound")
    held = {}
    world.proxy.after("/sync", lambda e: held.update(e.response.pop("rooms")), client=bob, times=1)
    await scene.sync(bob)
    world.proxy.after("/sync", lambda e: e.response.update(rooms=held), client=bob, times=1)
    await scene.sync(bob)
    await scene.say(bob, "after")
    assert bob.query("SELECT epoch FROM outbound WHERE secret NOT NULL") != before


async def test_an_outsiders_rekey_costs_nothing(world, scene):
    _, bob, _, _, dave = scene.people
    ok(await dave.join(scene.room))
    await scene.sync(dave)
    ok(await dave.room_rekey(scene.room, ignore_unverified_devices=True))
    ok(await dave.room_leave(scene.room))
    await scene.sync(bob)
    await scene.say(bob, "after")
    assert bob.query("SELECT count(*) FROM rekeys") == bob.query("SELECT count(DISTINCT epoch) FROM outbound") == [(1,)]


@pytest.mark.parametrize("end", ["answered", "rotate_keys"])
async def test_a_requests_secret_goes_with_its_answer_or_a_rotation(world, pair, end):
    alice, bob, room = pair
    await alice.say(room, "asked for")
    world.lose_mail(bob)
    await world.sync(bob)
    [first] = bob.query("SELECT id FROM prekeys WHERE kind = 3")
    if end == "answered":
        await world.sync(alice, bob)
        world.advance(HOUR)
        await world.sync(bob)
    else:
        ok(await bob.rotate_keys())
    assert first not in bob.query("SELECT id FROM prekeys")
    await world.sync(bob, alice, bob)
    assert bob.labels == {"asked for": PQ}
