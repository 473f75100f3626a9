"""The PQ ratchet, seen from the wire and by a thief who breaks all of Curve25519."""

from contextlib import suppress

import pytest
from cryptography.exceptions import InvalidTag

from pqmatrix import Settings
from support import reference
from support.adversary import Eavesdropper, Loot, open_store, pairwise_messages
from support.world import DAY, HOUR, PQ

EVERY_TURN = Settings(ratchet_messages=1)


class Talk:
    """Alice starts the channel. Each line has a new Megolm key, and so is one pairwise message."""

    def __init__(self, world):
        self.world, self.loot, self.said, self.heard = world, Loot(), 0, set()

    async def start(self, settings=None):
        self.people = {name: await self.world.login(name, pq=settings) for name in "ab"}
        self.room = await self.world.room(*self.people.values())
        # Stands in for the channel's first root, which a thief finds in the store.
        self.loot.take_kem(self.people["b"])
        self.loot.take_classical(*self.people.values())

    async def send(self, name):
        speaker = self.people[name]
        speaker.invalidate_outbound_session(self.room)
        await speaker.say(self.room, str(self.said))
        self.said += 1
        self.loot.take_classical(speaker)

    async def sync(self, names):
        for name in names:
            await self.people[name].catch_up()
            person = self.people[name]
            self.heard |= {body for body in person.texts if person.labels[body] is PQ}

    async def turns(self, names):
        for name in names:
            await self.send(name)
            await self.sync("b" if name == "a" else "a")

    @property
    def wire(self):
        """Each message's step, with "c" for a KEM ciphertext and "o" for an offer."""
        messages = pairwise_messages(self.world.proxy.log)
        return [f"{m.step}{'c' * bool(m.step_ciphertext)}{'o' * bool(m.step_offer)}" for m in messages]

    def stolen_payloads(self):
        return len(Eavesdropper(self.world.proxy.log, self.loot.curve, self.loot.kem).payloads)

    def all_arrived(self):
        return self.heard == set(map(str, range(self.said)))

    def channels(self):
        return len({message.channel_id for message in pairwise_messages(self.world.proxy.log)})


@pytest.fixture
def talk(world):
    return Talk(world)


async def test_a_thief_is_locked_out_by_one_step_and_not_before(talk):
    await talk.start(Settings(ratchet_messages=4))
    await talk.turns("ab")
    talk.loot.take_kem(*talk.people.values())
    await talk.turns("abab")
    assert talk.wire == ["0", "0", "0", "0o", "1c", "1"]
    assert talk.stolen_payloads() == 4 and talk.all_arrived()


async def test_a_stolen_offer_delays_healing_by_one_step(talk):
    await talk.start(EVERY_TURN)
    await talk.turns("a")
    assert talk.stolen_payloads() == 1
    talk.loot.take_kem(talk.people["a"])
    await talk.turns("baba")
    assert talk.wire == ["0o", "1co", "2co", "3co", "4co"]
    assert talk.stolen_payloads() == 2


async def test_the_kem_secrets_of_the_steps_are_all_that_the_thief_lacks(talk):
    await talk.start(EVERY_TURN)
    offered = Loot()
    for name in "ababa":
        await talk.turns(name)
        offered.take_kem(talk.people[name])
    assert talk.stolen_payloads() == 1
    talk.loot.kem |= offered.kem
    assert talk.stolen_payloads() == 5


async def test_a_store_forgets_the_secrets_of_old_steps(world, talk):
    await talk.start(EVERY_TURN)
    await talk.turns("abababab")
    later = Loot()
    later.take_kem(*talk.people.values())
    assert Eavesdropper(world.proxy.log, talk.loot.curve, later.kem).payloads == []

    [channel] = open_store(talk.people["a"])["channels"]
    opened = set()
    for root in [channel["outer"]["root"], *channel["outer"]["earlier_roots"]]:
        for message in pairwise_messages(world.proxy.log):
            key = reference.kdf(bytes(root), "outer-responder" if message.step % 2 else "outer-initiator", b"")
            with suppress(InvalidTag):
                reference.open_aead(key, bytes(channel["transcript"]) + message.header, message.body)
                opened.add(message.step)
    assert opened == {3, 4, 5, 6, 7}


async def test_by_default_an_end_offers_at_the_fiftieth_message(talk):
    await talk.start()
    for _ in range(47):
        await talk.send("a")
    await talk.sync("b")
    await talk.turns("babab")
    assert talk.wire == ["0"] * 49 + ["0o", "1c", "1"]
    assert talk.stolen_payloads() == 50


async def test_by_default_an_end_offers_after_seven_days(world, talk):
    await talk.start()
    await talk.turns("ab")
    world.advance(7 * DAY - HOUR)
    await talk.turns("ab")
    world.advance(HOUR)
    await talk.turns("abab")
    assert talk.wire == ["0", "0", "0", "0", "0o", "1c", "1", "1"]
    assert talk.stolen_payloads() == 5


async def test_a_silent_peer_costs_no_kem_material(world, talk):
    await talk.start(EVERY_TURN)
    await talk.turns("aaa")
    world.advance(8 * DAY)
    await talk.turns("aabbb")
    assert talk.wire == ["0o", "0", "0", "0", "0", "1co", "1", "1"]
    assert talk.all_arrived()


@pytest.mark.parametrize("then", ["", "b"], ids=["alone", "with a message after it"])
async def test_a_lost_step_costs_no_message(world, talk, then):
    await talk.start(EVERY_TURN)
    await talk.turns("a")
    world.lose_mail(talk.people["a"])
    await talk.turns("b" + then)
    assert talk.wire[1] == "1co" and "1" not in talk.heard
    await talk.sync("baba")
    await talk.turns("abab")
    assert talk.all_arrived()
    assert talk.wire[-1].endswith("co")


async def test_messages_that_overtake_their_step_wait_for_it(world, talk):
    await talk.start(EVERY_TURN)
    await talk.turns("a")
    for _ in range(3):
        await talk.send("b")
    world.proxy.after("/sync", lambda exchange: exchange.response["to_device"]["events"].reverse(), times=1)
    await talk.sync("a")
    assert talk.all_arrived()
    await talk.turns("ab")
    assert (talk.wire, talk.channels()) == (["0o", "1co", "1", "1", "2co", "3co"], 1)


async def test_of_simultaneous_offers_the_initiators_stands(world, talk):
    await talk.start()
    await talk.turns("ab")
    # Crossing messages give both ends a new turn.
    for days in (0, 7):
        world.advance(days * DAY)
        await talk.send("a")
        await talk.send("b")
        await talk.sync("ab")
    assert talk.wire[-2:] == ["0o", "0o"]
    await talk.turns("abab")
    assert talk.wire[-4:] == ["0o", "1c", "1", "1"]
    assert (talk.all_arrived(), talk.channels(), talk.stolen_payloads()) == (True, 1, 7)


async def test_steps_survive_restarts(world, talk):
    await talk.start(EVERY_TURN)
    for name in "abab":
        await talk.turns(name)
        for person in "ab":
            talk.people[person] = await world.restart(talk.people[person], pq=EVERY_TURN)
        await talk.sync("ab")
    assert (talk.wire, talk.all_arrived(), talk.channels()) == (["0o", "1co", "2co", "3co"], True, 1)
