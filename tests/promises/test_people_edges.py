"""People's identities at the edges: revocations, replaced keys, and what a server says before anyone has compared."""

from contextlib import suppress
from copy import deepcopy

import pytest
from unpaddedbase64 import decode_base64

from pqmatrix import CrossSigningError, IdentityState, Settings, new_recovery_key
from pqmatrix._core import CrossSigningKey, CryptoError, KeyBox
from pqmatrix._machine.base import wire
from pqmatrix._machine.base.flows import call, client_path
from pqmatrix._machine.cross_signing.secret_storage import read_account_key
from pqmatrix._machine.identities.announcements import Announcement
from support.hostile import run
from support.people import PASSWORD, account_data, compare, fingerprint_of, register, state_of

BOX = "org.pqmatrix.key_box"


def show_false_identity(world, owner, *, to=None, revoking=False):
    """The server shows a master key of its own making. With `revoking`, that key revokes the device `owner`."""
    master, user_id = CrossSigningKey(), owner.user_id
    content = {"user_id": user_id, "usage": ["master"], "keys": {f"ed25519:{master.public}": master.public}}
    announcement = Announcement(1, b"", [owner.machine.own_keys.ed25519]).sign(user_id, master)

    def lie(exchange):
        if listings := exchange.response["device_keys"].get(user_id):
            exchange.response.setdefault("master_keys", {})[user_id] = content
            for listing in listings.values() if revoking else ():
                listing["signatures"][user_id][wire.ANNOUNCEMENT_KEY] = announcement

    return world.proxy.after("/keys/query", lie, client=to)


async def revoked_device(world, **options):
    """Bob's lost device, and the one that has revoked it."""
    lost, new, key = await world.login("bob"), await world.login("bob", **options), new_recovery_key()
    await lost.set_up(key)
    await new.set_up(key)
    await new.revoke_device(new.device_of(lost), key)
    return lost, new


async def test_a_revoked_device_gets_no_key_by_publishing_new_keys_under_its_id(world):
    alice, (lost, new) = await world.login("alice"), await revoked_device(world)
    room = await world.room(alice, new, mode="required")
    await compare(alice, new)
    assert alice.device_of(lost).blacklisted

    await lost.close()
    thief = world.open(lost.account)
    await world.sync(thief, alice)
    await alice.say(room, "secret")
    await world.sync(new, thief)
    assert (new.texts, thief.texts) == (["secret"], [])


async def test_a_revoked_devices_store_cannot_make_a_person_verified(world):
    lost, new = await revoked_device(world, pq=Settings(trust="verified"))
    mallory = await world.login("mallory")
    await mallory.cross_sign()
    room = await world.room(new, mallory, mode="required")
    await compare(lost, mallory)
    state = await state_of(new, mallory)
    await new.say_to_verified(room, "secret")
    await world.sync(mallory)
    assert (state, mallory.texts) == (IdentityState.PINNED, [])


async def test_after_a_revocation_old_signatures_stay_and_a_renewal_makes_new_ones_count(world):
    lost, laptop, phone = map(world.open, await register(world, 3))
    alice, carol, key = *await world.people("alice", "carol"), new_recovery_key()
    for device in (lost, laptop, phone):
        await device.set_up(key)
    for person in (alice, carol):
        await person.cross_sign()
    await compare(laptop, alice)
    assert await state_of(phone, alice) is IdentityState.VERIFIED

    await laptop.revoke_device(laptop.device_of(lost), key)
    await phone.user_identity(phone.user_id)
    await compare(laptop, carol)
    assert [await state_of(phone, person) for person in (alice, carol)] == [
        IdentityState.VERIFIED,
        IdentityState.PINNED,
    ]

    await laptop.cross_sign(key, renew=True, password=PASSWORD)
    await phone.user_identity(phone.user_id)
    assert {await state_of(phone, person) for person in (alice, carol)} == {IdentityState.VERIFIED}


@pytest.mark.parametrize("has_identity", [False, True])
async def test_our_own_fingerprint_is_never_the_servers_word(world, has_identity):
    alice, bob = await world.people("alice", "bob")
    if has_identity:
        await bob.cross_sign()
    show_false_identity(world, bob)
    with suppress(ValueError):
        await alice.verify_user(bob.user_id, await fingerprint_of(bob) or "")
    assert await state_of(alice, bob) is IdentityState.PINNED


async def test_a_comparison_drops_the_revocations_of_a_false_first_identity(world):
    alice, bob = await world.people("alice", "bob")
    await bob.cross_sign()
    lie = show_false_identity(world, bob, to=alice, revoking=True)
    await alice.user_identity(bob.user_id)
    lie.remove()
    assert (await compare(alice, bob)).state is IdentityState.VERIFIED
    assert alice.device_of(bob).verified


async def test_a_set_up_does_not_sign_the_revocations_of_a_false_first_identity(world):
    alice, laptop, key = *await world.people("alice", "bob"), new_recovery_key()
    await laptop.set_up(key)
    phone = world.open(world.provision("bob"))
    lie = show_false_identity(world, laptop, to=phone, revoking=True)
    await world.sync(phone)
    await phone.user_identity(phone.user_id)
    lie.remove()
    await phone.set_up(key)
    await compare(alice, laptop)
    assert not alice.device_of(laptop).blacklisted


async def test_revoking_a_device_does_not_bring_back_a_replaced_identity(world):
    bob, lost = map(world.open, await register(world, 2))
    await world.sync(bob, lost)
    key = await bob.cross_sign()
    await bob.user_identity(bob.user_id)
    old_keys = deepcopy(world.proxy.seen("/keys/query", bob)[-1].response)
    old_data = {name: await account_data(bob, name) for name in (BOX, "m.cross_signing.master")}
    await bob.cross_sign(key, replace=True, password=PASSWORD)

    for name, content in old_data.items():
        await account_data(bob, name, content)
    world.proxy.after("/keys/query", lambda exchange: exchange.response.update(old_keys), client=bob)
    assert await state_of(bob, bob) is IdentityState.CHANGED
    with suppress(CrossSigningError):
        await bob.revoke_device(bob.device_of(lost), key)
    assert await state_of(bob, bob) is IdentityState.CHANGED


async def test_a_replaced_account_key_does_not_open_the_new_identitys_box(world):
    [bob], key = map(world.open, await register(world, 1)), new_recovery_key()
    await bob.set_up(key)
    leaked, old_box = await run(bob, bob.machine.own_keys.account_key(key)), await account_data(bob, BOX)
    # As Element resets an account: new keys in a new secret storage, and the box left alone.
    account_key = await bob.cross_sign(replace=True, password=PASSWORD)
    await account_data(bob, BOX, old_box)
    await bob.set_up(key, account_key=account_key)

    slot, content = decode_base64(old_box["account_key"]), decode_base64((await account_data(bob, BOX))["content"])
    with pytest.raises(CryptoError):
        KeyBox.unlock(slot, wire.var(bob.user_id) + read_account_key(leaked), content)


@pytest.mark.parametrize("place", ["key", "signer"])
async def test_a_key_that_ends_in_a_newline_stops_no_send(world, place):
    alice, bob, mallory = await world.people("alice", "bob", "mallory")
    odd = (key := CrossSigningKey().public) + "\n"
    key = odd if place == "key" else key
    content = {"user_id": mallory.user_id, "usage": ["master"], "keys": {f"ed25519:{key}": key}}
    content["signatures"] = {alice.user_id: {f"ed25519:{odd}": "junk"}}
    world.proxy.after("/keys/query", lambda e: e.response.update(master_keys={mallory.user_id: content}), client=alice)
    room = await world.room(alice, bob, mallory)
    await alice.say(room, "hello")
    await world.sync(bob)
    assert bob.texts == ["hello"]


async def test_a_members_odd_master_key_stops_no_send_on_an_honest_server(world):
    alice, bob, mallory = await world.people("alice", "bob", "mallory")
    room, key = await world.room(alice, bob, mallory), CrossSigningKey().public
    content = {"user_id": mallory.user_id, "usage": ["master"], "keys": {f"ed25519:{key}": key}}
    content["signatures"] = {alice.user_id: {f"ed25519:{key}\n": "junk"}}
    await run(mallory, call("POST", client_path("keys", "device_signing", "upload"), {"master_key": content}, dict))
    await world.sync(alice)
    await alice.say(room, "hello")
    await world.sync(bob)
    assert bob.texts == ["hello"]


async def test_an_identity_that_vanished_and_came_back_keeps_its_post_quantum_key(world):
    alice, bob = await world.login("alice", pq=Settings(trust="cross-signed")), await world.login("bob")
    room = await world.room(alice, bob, mode="authenticated")
    await bob.cross_sign()
    await alice.user_identity(bob.user_id)
    for is_hidden in (True, False):
        world.proxy.after("/keys/query", lambda e: e.response.pop("master_keys"), client=alice, times=is_hidden)
        assert await state_of(alice, bob) is IdentityState.CHANGED
        await alice.accept_identity_change(bob.user_id)
    await world.sync(bob, alice)
    await alice.say(room, "hello")
    await world.sync(bob)
    assert (bob.texts, (await alice.user_identity(bob.user_id)).fingerprint) == (["hello"], await fingerprint_of(bob))


async def test_a_certificate_that_could_not_be_fetched_loses_no_message(world):
    alice, bob = await world.login("alice", pq=Settings(trust="verified")), await world.login("bob")
    room, key = await world.room(alice, bob, mode="authenticated"), await bob.cross_sign()
    await compare(alice, bob)
    phone = await world.login("bob")
    await phone.cross_sign(key)

    def fail_for_certificates(exchange):
        if wire.CERTIFICATE_ALGORITHM in str(exchange.request):
            exchange.fail()

    outage = world.proxy.before("/keys/claim", fail_for_certificates, client=alice)
    await world.sync(bob, phone, alice)
    await alice.say(room, "during the outage")
    outage.remove()
    for _ in range(3):
        world.advance(600)
        await world.sync(alice, phone)
    await alice.say(room, "afterwards")
    await world.sync(phone, alice, phone)
    assert sorted(phone.texts) == ["afterwards", "during the outage"]
