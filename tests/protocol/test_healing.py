"""A thief copies a store once, breaks all of Curve25519, and then only listens."""

import pytest

from support.adversary import Eavesdropper, Loot
from support.schemas import validate
from support.services import both_routes
from support.world import DAY, MINUTE, PQ, ok


class Theft:
    def __init__(self, world, people):
        self.world, self.people, self.loot = world, people, Loot()

    async def start(self):
        victim, *others = self.people
        self.room = await self.world.room(*self.people)
        # The thief finds each channel's keys in the copy. The reference implementation derives them from the
        # handshake instead, so it is also given the one-time secrets that the victim's channels consumed.
        self.loot.take_kem(victim)
        for other in others:
            await self.say(other, "before the theft")
        self.loot.take_psks(victim)
        return self

    async def say(self, speaker, body):
        speaker.invalidate_outbound_session(self.room)
        await speaker.say(self.room, body)
        await self.sync()

    async def sync(self):
        for person in self.people:
            self.loot.take_classical(*self.people)
            await person.catch_up()
        self.loot.take_classical(*self.people)

    def listen(self):
        return Eavesdropper(self.world.proxy.log, self.loot.curve, self.loot.kem, self.loot.psks)


@pytest.fixture
async def theft(world):
    return await Theft(world, await world.people("victim", "bob", "carol")).start()


@both_routes
async def test_rotate_keys_and_room_rekey_lock_the_thief_out(theft):
    victim, bob, carol = theft.people
    await theft.say(bob, "after the theft")
    ok(await bob.room_rekey(theft.room))
    await theft.sync()
    await theft.say(carol, "after a rekey to the stolen key")
    ok(await victim.rotate_keys())
    await theft.say(carol, "after a rotation alone")
    stolen = {"before the theft", "after the theft", "after a rekey to the stolen key", "after a rotation alone"}
    assert theft.listen().bodies == stolen

    ok(await victim.room_rekey(theft.room, ignore_unverified_devices=True))
    await theft.sync()
    for speaker in theft.people:
        await speaker.say(theft.room, f"healed {speaker.user_id}")
        await theft.sync()
    ok(await carol.room_rekey(theft.room))
    await theft.say(bob, "still healed")
    thief = theft.listen()
    assert thief.bodies == stolen
    # It still opens the victim's channels: the PSK alone keeps it out.
    assert bob.query("SELECT epoch FROM outbound ORDER BY id")[-1][0] in [payload[2] for payload in thief.payloads]
    assert len(victim.labels) == 8 and set(victim.labels.values()) == {PQ}


@pytest.mark.parametrize("lost", ["ciphertext", "room key"])
async def test_recovery_does_not_let_the_thief_back_in(world, theft, lost):
    victim, bob, _ = theft.people
    ok(await victim.rotate_keys())
    ok(await victim.room_rekey(theft.room, ignore_unverified_devices=True))
    await theft.sync()
    if lost == "ciphertext":
        world.proxy.after("/ciphertexts/next", lambda e: e.response.update(ciphertexts=[]), client=victim)
    else:
        world.lose_mail(victim)
    ok(await bob.room_rekey(theft.room))
    await bob.say(theft.room, "recovered")
    for _ in range(2):
        await theft.sync()
    assert (victim.labels["recovered"], len(victim.unreadable)) == (PQ, 1)

    thief = theft.listen()
    assert thief.bodies == {"before the theft"}
    assert {2, 3 if lost == "ciphertext" else 4} <= {payload[0] for payload in thief.payloads}
    for payload in thief.payloads:
        validate(payload, "events/payload")
    # The fresh key is all that it lacks.
    theft.loot.take_kem(victim)
    assert "recovered" in theft.listen().bodies


@both_routes
async def test_time_alone_heals_in_eight_days(world, theft):
    _, bob, carol = theft.people
    for _ in range(8):
        world.advance(DAY + MINUTE)
        await theft.sync()
    await theft.say(bob, "eight days later")
    await theft.say(carol, "eight days later")
    assert theft.listen().bodies == {"before the theft"}
    assert theft.people[0].labels["eight days later"] is PQ
