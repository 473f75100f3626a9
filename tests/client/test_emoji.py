"""Emoji verification: nothing that a peer or the server sends makes the comparison easier to pass."""

import nio
import pytest
import vodozemac
from nio.crypto import OlmDevice
from unpaddedbase64 import decode_base64

from pqmatrix._nio.private.sas import Sas
from support.world import exchange_keys, ok

ME = ("@alice:example.org", "ALICE", "Alice's key")
PEER = OlmDevice("@bob:example.org", "BOB", {"ed25519": "Bob's key", "curve25519": "Bob's other key"})


def as_event(event_class, message, **changes):
    return event_class.from_dict({"sender": PEER.user_id, "content": message.content | changes})


def after_a_stock_start(**changes):
    start = nio.crypto.Sas(PEER.user_id, PEER.id, PEER.ed25519, PEER).start_verification()
    sas = Sas.from_key_verification_start(*ME, PEER, as_event(nio.KeyVerificationStart, start, **changes))
    if not sas.canceled:
        sas.accept_verification()
    return sas


def after_a_stock_accept(**changes):
    sas = Sas(*ME, PEER)
    start = as_event(nio.KeyVerificationStart, sas.start_verification())
    stock = nio.crypto.Sas.from_key_verification_start(PEER.user_id, PEER.id, PEER.ed25519, PEER, start)
    sas.receive_accept_event(as_event(nio.KeyVerificationAccept, stock.accept_verification(), **changes))
    return sas


in_either_role = pytest.mark.parametrize("begin", [after_a_stock_start, after_a_stock_accept])


@in_either_role
def test_a_peer_that_looks_like_stock_nio_gets_all_42_bits(begin):
    for _ in range(20):
        sas, theirs = begin(), vodozemac.Sas()
        their_key = theirs.public_key.to_base64()
        sas.establish_sas(their_key)
        sides = [f"{ME[0]}|{ME[1]}|{sas.pubkey}", f"{PEER.user_id}|{PEER.id}|{their_key}"]
        starter, accepter = sides if sas.we_started_it else reversed(sides)
        info = f"MATRIX_KEY_VERIFICATION_SAS|{starter}|{accepter}|{sas.transaction_id}"
        secret = theirs.diffie_hellman(vodozemac.Curve25519PublicKey.from_base64(sas.pubkey))
        assert sas.get_emoji() == [Sas.emoji[index] for index in secret.bytes(info).emoji_indices]


@in_either_role
def test_a_peer_that_offers_only_stock_nios_emoji_is_refused(begin):
    cancellation = begin(short_authentication_string=["emoji"]).get_cancellation().content
    assert cancellation["code"] == "m.unknown_method" and "compare the decimals" in cancellation["reason"]


async def test_two_pqmatrix_devices_verify_each_other(world):
    alice, bob = await world.people("alice", "bob")
    transaction = await exchange_keys(world, alice, bob)
    ours, theirs = (client.key_verifications[transaction] for client in (alice, bob))
    assert (ours.get_emoji(), ours.get_decimals()) == (theirs.get_emoji(), theirs.get_decimals())
    for client in (alice, bob):
        ok(await client.confirm_short_auth_string(transaction))
        await world.sync(alice, bob)
    assert alice.device_of(bob).verified and bob.device_of(alice).verified


@pytest.mark.parametrize(
    ("step", "change"),
    [
        ("start", lambda _: {"message_authentication_codes": ["hkdf-hmac-sha256"]}),
        ("start", lambda _: {"short_authentication_string": ["decimal"]}),
        ("accept", lambda content: {"commitment": decode_base64(content["commitment"]).hex()}),
        ("accept", lambda _: {"short_authentication_string": ["decimal"]}),
    ],
    ids=["stock start", "start without emoji", "stock accept", "accept without emoji"],
)
async def test_the_server_cannot_take_the_emoji_from_two_pqmatrix_devices(world, step, change):
    alice, bob = await world.people("alice", "bob")
    await world.room(alice, bob)

    def tamper(exchange):
        [(_, _, content)] = exchange.to_device
        content.update(change(content))

    world.proxy.before(f"/m.key.verification.{step}/", tamper)
    ok(await alice.start_key_verification(alice.device_of(bob)))
    await world.sync(bob)
    for transaction in bob.key_verifications:
        ok(await bob.accept_key_verification(transaction))
    await world.sync(alice, bob)
    [cancellation] = world.proxy.seen("/m.key.verification.cancel/")
    assert "a message was changed" in cancellation.to_device[0][2]["reason"]
    assert not world.proxy.seen("/m.key.verification.key/")


async def test_our_key_waits_until_the_peer_is_bound_to_its_own(world):
    alice, bob = await world.people("alice", "bob")
    await world.room(alice, bob)
    ok(await alice.start_key_verification(alice.device_of(bob)))
    [(transaction, sas)] = alice.key_verifications.items()
    ok(await alice.to_device(sas.share_key()))
    await world.sync(bob)
    # nio's own example accepts and sends its key in one go.
    ok(await bob.accept_key_verification(transaction))
    ok(await bob.to_device(bob.key_verifications[transaction].share_key()))
    assert not world.proxy.seen("/m.key.verification.key/")
    await world.sync(alice, bob, alice)
    assert [e.token for e in world.proxy.seen("/m.key.verification.key/")] == [alice.access_token, bob.access_token]
    assert sas.get_emoji() == bob.key_verifications[transaction].get_emoji()


async def test_a_key_that_comes_before_we_accept_gets_none_back(world):
    alice, bob = await world.login("alice"), await world.login("bob", stock=True)
    await world.room(alice, bob)
    ok(await bob.start_key_verification(bob.device_of(alice)))
    [(transaction, sas)] = bob.key_verifications.items()
    ok(await bob.to_device(sas.share_key()))
    await world.sync(alice)
    assert alice.key_verifications[transaction].cancel_code == "m.unexpected_message"
    assert not world.proxy.seen("/m.key.verification.key/", alice)


async def test_a_mac_that_covers_no_key_verifies_nothing(world):
    alice, bob = await world.people("alice", "bob")
    transaction = await exchange_keys(world, alice, bob)
    ok(await alice.confirm_short_auth_string(transaction))
    info = (
        f"MATRIX_KEY_VERIFICATION_MAC{bob.user_id}{bob.device_id}{alice.user_id}{alice.device_id}{transaction}KEY_IDS"
    )
    content = {
        "transaction_id": transaction,
        "mac": {},
        "keys": bob.key_verifications[transaction].established_sas.calculate_mac("", info),
    }
    ok(await bob.to_device(nio.ToDeviceMessage("m.key.verification.mac", *alice.account[:2], content)))
    await world.sync(alice)
    assert (alice.key_verifications[transaction].canceled, alice.device_of(bob).verified) == (True, False)


@pytest.mark.parametrize("key", ["not a key", "A" * 43])
async def test_a_bad_key_cancels_the_verification(world, key):
    alice, bob = await world.login("alice"), await world.login("bob", stock=True)
    ok(await bob.to_device(nio.ToDeviceMessage("m.key.verification.request", *alice.account[:2], {"methods": 1})))
    await world.room(alice, bob)
    ok(await bob.start_key_verification(bob.device_of(alice)))
    await world.sync(alice)
    [(transaction, sas)] = alice.key_verifications.items()
    ok(await alice.accept_key_verification(transaction))
    ok(
        await bob.to_device(
            nio.ToDeviceMessage(
                "m.key.verification.key", *alice.account[:2], {"transaction_id": transaction, "key": key}
            )
        )
    )
    await world.sync(alice)
    assert sas.canceled
