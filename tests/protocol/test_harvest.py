"""Record now, decrypt later."""

from support.adversary import Eavesdropper, Loot
from support.services import both_routes


async def converse(world, loot, people, topic):
    room = await world.room(*people)
    for speaker in people * 2:
        loot.take_classical(*people)
        speaker.invalidate_outbound_session(room)
        await speaker.say(room, f"{topic} from {speaker.user_id}")
        loot.take_classical(speaker)
        await world.sync(*people)
    said = {f"{topic} from {speaker.user_id}" for speaker in people}
    assert all({event.body for event in person.heard} >= said for person in people)
    return said


@both_routes
async def test_a_quantum_computer_reads_a_stock_room_and_not_a_post_quantum_one(world):
    stock = [await world.login(name, stock=True) for name in ("sam", "sue")]
    ours = await world.people("alice", "bob", "carol")
    loot = Loot()
    loot.take_kem(*ours)
    classical = await converse(world, loot, stock, "classical")
    post_quantum = await converse(world, loot, ours, "post-quantum")
    assert len(loot.signing) == 5

    quantum = Eavesdropper(world.proxy.log, curve=loot.curve | loot.signing)
    assert quantum.bodies and quantum.bodies <= classical
    assert (quantum.payloads, quantum.psks) == ([], {})

    # Breaking ML-KEM gives the PSK, but not the pairwise layer that carries the sealed keys.
    lattice = Eavesdropper(world.proxy.log, kem=loot.kem)
    assert len(lattice.psks) == int(world.server.has_module)
    assert (lattice.bodies, lattice.payloads) == (set(), [])

    # With both it reads everything, so each failure above is for want of the other secret alone.
    assert Eavesdropper(world.proxy.log, loot.curve, loot.kem).bodies >= post_quantum


async def test_a_session_that_a_classical_device_holds_is_readable_and_labelled_so(world):
    alice, bob, sam = *await world.people("alice", "bob"), await world.login("sam", stock=True)
    room = await world.room(alice, bob)
    await alice.say(room, "before Sam")
    await sam.join(room)
    await world.sync(alice, sam)
    loot = Loot()
    loot.take_classical(alice, bob, sam)
    await alice.say(room, "with Sam")
    await sam.room_leave(room)
    await world.sync(alice)
    await alice.say(room, "after Sam")
    await world.sync(bob)

    readable = Eavesdropper(world.proxy.log, loot.curve).bodies
    assert readable == {"with Sam"}
    assert {body for body, label in bob.labels.items() if label.name == "CLASSICAL"} == readable
    assert len(bob.labels) == 3
