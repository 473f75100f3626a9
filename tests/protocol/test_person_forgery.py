"""An attacker with every Ed25519 secret of an account, master key included, and without its ML-DSA key."""

import nio
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, mldsa
from unpaddedbase64 import decode_base64, encode_base64

from pqmatrix import CrossSigningError, IdentityState, Settings, new_recovery_key
from pqmatrix._core import StorageKey
from pqmatrix._machine.cross_signing.secret_storage import read_account_key, show_account_key
from pqmatrix._machine.identities.announcements import Announcement
from support import reference
from support.hostile import run
from support.people import (
    PASSWORD,
    account_data,
    announce,
    compare,
    fingerprint_of,
    made_up_box,
    register,
    sign_classically,
    state_of,
    stolen_key,
)


async def only_sign(forged, bob, master):
    pass


async def copy_the_certificate(forged, bob, master):
    state = bob.parts.store.state
    await announce(forged, **{name: getattr(state, name) for name in ("announcement", "certificate", "certified_by")})


async def certify_with_another_key(forged, bob, master):
    state, certificate = bob.parts.store.state, made_up_box().certify(forged.parts.context.me.encoded)
    await announce(forged, announcement=state.announcement, certificate=certificate, certified_by=state.certified_by)


async def announce_another_key(forged, bob, master):
    box = made_up_box()
    announcement = Announcement(2**50, box.key_hash, []).sign(bob.user_id, master)
    certificate = box.certify(forged.parts.context.me.encoded)
    await announce(forged, announcement=announcement, certificate=certificate, certified_by=box.key_hash)


async def attack(world, mode, forgery, settings=None):
    alice, bob = await world.login("alice", pq=settings), await world.login("bob")
    room, key = await world.room(alice, bob, mode=mode), await bob.cross_sign()
    await compare(alice, bob)
    forged = await world.login("bob")
    await forgery(forged, bob, await stolen_key(forged, key, "master"))
    await sign_classically(forged, key)
    await forged.say(room, "it is me")
    await world.sync(bob, forged, alice)
    return alice, bob, forged, room


@pytest.mark.parametrize("mode", ["required", "authenticated"])
@pytest.mark.parametrize("forgery", [only_sign, copy_the_certificate, certify_with_another_key])
async def test_a_forged_device_is_verified_in_a_required_room_and_not_in_an_authenticated_one(world, mode, forgery):
    alice, _, forged, room = await attack(world, mode, forgery)
    assert [event.verified for event in alice.heard] == [mode == "required"]
    if mode == "required":
        await alice.say_to_verified(room, "secret")
        await world.sync(forged)
        assert forged.texts == ["secret"]
    else:
        with pytest.raises(nio.OlmUnverifiedDeviceError) as refusal:
            await alice.say_to_verified(room, "secret")
        assert refusal.value.device.id == forged.device_id


@pytest.mark.parametrize("trust", ["cross-signed", "verified"])
async def test_the_stricter_settings_give_it_no_key_in_an_authenticated_room(world, trust):
    alice, bob, forged, room = await attack(world, "authenticated", copy_the_certificate, Settings(trust=trust))
    await alice.say(room, "secret")
    await world.sync(bob, forged, alice, forged)
    assert (bob.texts, forged.texts) == (["secret"], [])


async def test_a_second_ml_dsa_key_is_a_change_that_only_a_full_fingerprint_settles(world):
    alice, bob, forged, room = await attack(world, "authenticated", announce_another_key, Settings(trust="verified"))
    fingerprint = (await alice.user_identity(bob.user_id)).fingerprint
    assert (await state_of(alice, bob), alice.heard[0].verified) == (IdentityState.CHANGED, False)
    assert not alice.machine.people.verify_master_key(bob.user_id, alice.machine.people.master_key(bob.user_id))
    await alice.accept_identity_change(bob.user_id)
    await alice.say(room, "accepting verifies nothing")

    real = bob.parts.people.own
    covered = reference.var(bob.user_id.encode()) + decode_base64(real.master) + real.ml_dsa
    assert (await alice.verify_user(bob.user_id, reference.h("person", covered).hex())).fingerprint != fingerprint
    assert await state_of(alice, bob) is IdentityState.VERIFIED
    await alice.say(room, "the real key again")
    await world.sync(bob, forged, alice, forged)
    assert (bob.texts, forged.texts) == (["the real key again"], [])


async def test_an_ml_dsa_key_that_no_fingerprint_covered_verifies_nothing(world):
    alice, bob, forged = await world.people("alice", "bob", "bob")
    room = await world.room(alice, bob, mode="authenticated")
    # Bob's device has opened his keys without the box, as with a security phrase, so it knows no ML-DSA key.
    key = await forged.cross_sign()
    await account_data(bob, "org.pqmatrix.key_box", {})
    await bob.cross_sign(key)
    assert await fingerprint_of(bob) != await fingerprint_of(forged)
    identity = await compare(alice, bob)
    assert (identity.state, identity.post_quantum) == (IdentityState.VERIFIED, False)
    await world.sync(forged, alice)
    await forged.say(room, "certified by a key that Bob never vouched for")
    await world.sync(alice)
    assert [event.verified for event in alice.heard] == [False]


async def test_a_guessed_security_phrase_opens_neither_the_box_nor_the_vault(world, monkeypatch):
    first, second, third = await world.people("alice", "alice", "alice")
    raw = StorageKey.from_passphrase("guessable", "salt", 1).export()
    with monkeypatch.context() as as_element:
        as_element.setattr("pqmatrix._machine.cross_signing.secret_storage._with_mark", lambda random: raw)
        account_key = await first.cross_sign()
    assert account_key == show_account_key(raw)
    await account_data(first, "org.pqmatrix.key_box", {})
    await second.set_up(new_recovery_key(), account_key=account_key)
    assert (await account_data(second, "org.pqmatrix.key_box")).keys() == {"content", "recovery_key"}

    # The server, which has guessed the phrase, offers a box with an ML-DSA key of its own.
    box = made_up_box(await stolen_key(third, account_key, "master"))
    slot = encode_base64(box.slot(reference.var(third.user_id.encode()) + raw))
    await account_data(third, "org.pqmatrix.key_box", {"content": encode_base64(box.content()), "account_key": slot})
    await third.cross_sign(account_key)
    assert await third.is_cross_signed()
    assert not (third.parts.store.state.certificate or (await third.user_identity(third.user_id)).post_quantum)


async def test_a_server_cannot_put_another_identity_behind_the_one_key(world):
    first, second = map(world.open, await register(world, 2))
    await first.set_up(key := new_recovery_key())
    box = await account_data(first, "org.pqmatrix.key_box")
    account_key = await run(first, first.machine.own_keys.account_key(key))
    await first.cross_sign(account_key, replace=True, password=PASSWORD)
    await account_data(first, "org.pqmatrix.key_box", box)
    with pytest.raises(CrossSigningError, match="have been replaced"):
        await second.set_up(key)
    assert await state_of(second, first) is IdentityState.PINNED


async def test_the_layouts_are_those_of_the_protocol(world):
    alice = await world.login("alice")
    secret = reference.var(alice.user_id.encode()) + read_account_key(await alice.cross_sign())
    record = {name: decode_base64(text) for name, text in (await account_data(alice, "org.pqmatrix.key_box")).items()}
    slot_key = reference.kdf(secret, "box-slot", record["account_key"][1:17])
    box_key = reference.open_aead(slot_key, reference.label("box-slot"), record["account_key"][17:])
    content = reference.open_aead(box_key, reference.label("box"), record["content"][1:])
    person = mldsa.MLDSA65PrivateKey.from_seed_bytes(content[32:64]).public_key()
    assert content[64:] == secret[-32:] and secret[-4:] == reference.h("drawn", secret[-32:-4])[:4]

    *_, fallback, listing = (exchange.request for exchange in world.proxy.seen("/keys/upload"))
    [certificate] = map(decode_base64, fallback["fallback_keys"].values())
    assert certificate[:1953] == b"\1" + person.public_bytes_raw()
    person.verify(certificate[1953:], reference.label("certificate") + alice.parts.context.me.encoded)
    announcement = decode_base64(listing["device_keys"]["signatures"][alice.user_id]["org.pqmatrix.person:v1"])
    assert announcement[9:-64] == reference.h("ml-dsa-65", person.public_bytes_raw())
    signed = reference.label("announcement") + secret[:-32] + announcement[:-64]
    ed25519.Ed25519PublicKey.from_public_bytes(content[:32]).verify(announcement[-64:], signed)
