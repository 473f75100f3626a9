"""Record now, decrypt later."""

import msgspec
import pytest
from cryptography.exceptions import InvalidTag

from support import reference
from support.adversary import Eavesdropper, Loot
from support.reference_vault import open_parcel, open_slot, vault_secrets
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


async def test_a_recorded_vault_takes_both_of_its_secrets_or_the_passphrase(world):
    alice, bob = await world.people("alice", "bob")
    loot = Loot()
    said = await converse(world, loot, [alice, bob], "backed up")
    passphrase = "\N{LATIN SMALL LIGATURE FI}ve cafe\N{COMBINING ACUTE ACCENT}s"
    recovery_key = await alice.vault_create(passphrase)
    [created], [uploaded] = (world.proxy.seen(f"/vault/{name}") for name in ("create", "upload"))
    _, public, recovery_slot, passphrase_slot = msgspec.msgpack.decode(created.request["record"])
    assert created.request["id"] == reference.h("vault", public)
    assert passphrase_slot[1:9] == (64 * 1024).to_bytes(4) + (3).to_bytes(4)

    master_key = open_slot(passphrase_slot, alice.user_id, passphrase)
    assert open_slot(recovery_slot, alice.user_id, recovery_key) == master_key
    with pytest.raises(InvalidTag):
        open_slot(passphrase_slot, alice.user_id, "a guess")
    curve, kem, mac_key = vault_secrets(master_key)

    def read(curve_secrets, kem_seeds):
        entries = open_parcel(reference.Oracles(curve_secrets, kem_seeds), public, uploaded.request["parcel"], mac_key)
        assert {tuple(metadata[3:5]) for metadata, _ in entries} == {(3, True)}
        return Eavesdropper(world.proxy.log, room_keys=[key for _, key in entries]).bodies

    every_curve_secret = loot.curve | loot.signing | loot.megolm_signing | {curve}
    assert Eavesdropper(world.proxy.log, every_curve_secret).bodies == set()
    for secrets in ((every_curve_secret, []), ([], [kem])):
        with pytest.raises(InvalidTag):
            read(*secrets)
    assert read([curve], [kem]) == said


async def test_shared_history_takes_both_of_the_invitees_secrets(world):
    alice, carol = await world.people("alice", "carol")
    await carol.cross_sign()
    room, loot = await world.room(alice, mode="required"), Loot()
    await alice.say(room, "history")
    loot.take_kem(carol)
    loot.take_classical(alice, carol)
    await alice.room_invite(room, carol.user_id, share_history=True)
    loot.take_classical(alice)
    await carol.join(room)
    await world.sync(carol)
    assert carol.texts == ["history"]

    assert Eavesdropper(world.proxy.log, loot.curve | loot.signing | loot.megolm_signing).bodies == set()
    assert Eavesdropper(world.proxy.log, kem=loot.kem).bodies == set()
    assert Eavesdropper(world.proxy.log, loot.curve, loot.kem).bodies == {"history"}
