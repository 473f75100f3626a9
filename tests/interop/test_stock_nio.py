"""Mixed rooms with stock matrix-nio, and emoji verification with it and with ourselves."""

import io

import nio
import pytest
from nio.crypto import decrypt_attachment

from support.world import CLASSICAL, ok


async def test_messages_and_files_go_both_ways(world):
    alice, sam = await world.login("alice"), await world.login("sam", stock=True)
    room = await world.room(alice, sam)
    for sender, receiver in ((alice, sam), (sam, alice)) * 2:
        data = sender.user_id.encode() * 100
        upload, keys = await sender.upload(io.BytesIO(data), encrypt=True, filesize=len(data))
        sender.invalidate_outbound_session(room)
        await sender.say(room, "here it comes")
        ok(
            await sender.room_send(
                room, "m.room.message", {"msgtype": "m.file", "body": "a", "file": {"url": upload.content_uri, **keys}}
            )
        )
        await world.sync(sender, receiver)
        assert receiver.texts[-2:] == ["here it comes", "a"]
        file = receiver.heard[-1]
        assert (
            decrypt_attachment(
                ok(await receiver.download(file.url)).body, file.key["k"], file.hashes["sha256"], file.iv
            )
            == data
        )
    assert set(alice.labels.values()) == {CLASSICAL}


async def compare_emoji(world, starter, accepter):
    await world.room(starter, accepter)
    ok(await starter.start_key_verification(starter.device_of(accepter)))
    await world.sync(accepter)
    [transaction] = accepter.key_verifications
    ok(await accepter.accept_key_verification(transaction))
    await world.sync(starter, accepter, starter)
    ours, theirs = (client.key_verifications[transaction] for client in (starter, accepter))
    assert (ours.get_emoji(), ours.get_decimals()) == (theirs.get_emoji(), theirs.get_decimals())
    return transaction


@pytest.mark.parametrize(
    "kinds", [(True, False), (False, True), (False, False)], ids=["stock starts", "we start", "both ours"]
)
async def test_emoji_verification(world, kinds):
    starter, accepter = [await world.login(name, stock=stock) for name, stock in zip("ab", kinds, strict=True)]
    transaction = await compare_emoji(world, starter, accepter)
    for client in (starter, accepter):
        ok(await client.confirm_short_auth_string(transaction))
        await world.sync(starter, accepter)
    assert starter.device_of(accepter).verified and accepter.device_of(starter).verified


async def test_a_mac_that_covers_no_key_verifies_nothing(world):
    alice, bob = await world.people("alice", "bob")
    transaction = await compare_emoji(world, alice, bob)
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
    alice, bob = await world.people("alice", "bob")
    ok(await bob.to_device(nio.ToDeviceMessage("m.key.verification.request", *alice.account[:2], {"methods": 1})))
    await world.room(alice, bob)
    ok(await bob.start_key_verification(bob.device_of(alice)))
    await world.sync(alice)
    [(transaction, sas)] = alice.key_verifications.items()
    ok(
        await bob.to_device(
            nio.ToDeviceMessage(
                "m.key.verification.key", *alice.account[:2], {"transaction_id": transaction, "key": key}
            )
        )
    )
    await world.sync(alice)
    assert sas.canceled
