"""Mixed rooms with stock matrix-nio, and verification with it."""

import io

import nio
import pytest
from nio.crypto import decrypt_attachment

from support.world import CLASSICAL, exchange_keys, ok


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


@pytest.mark.parametrize("stock_starts", [True, False], ids=["stock starts", "we start"])
async def test_verification_goes_by_decimals(world, stock_starts):
    alice, sam = await world.login("alice"), await world.login("sam", stock=True)
    transaction = await exchange_keys(world, *((sam, alice) if stock_starts else (alice, sam)))
    ours, theirs = (client.key_verifications[transaction] for client in (alice, sam))
    assert (ours.short_auth_string, ours.get_decimals()) == (["decimal"], theirs.get_decimals())
    for client in (alice, sam):
        ok(await client.confirm_short_auth_string(transaction))
        await world.sync(alice, sam)
    assert alice.device_of(sam).verified and sam.device_of(alice).verified


@pytest.mark.parametrize("stock_starts", [True, False], ids=["stock starts", "we start"])
async def test_people_who_compare_emoji_are_told_why_they_differ(world, caplog, stock_starts):
    alice, sam = await world.login("alice"), await world.login("sam", stock=True)
    sam.add_to_device_callback((cancellations := []).append, nio.KeyVerificationCancel)
    transaction = await exchange_keys(world, *((sam, alice) if stock_starts else (alice, sam)))
    assert alice.key_verifications[transaction].get_emoji() != sam.key_verifications[transaction].get_emoji()
    assert "compare the decimals" in caplog.text
    ok(await alice.cancel_key_verification(transaction, reject=True))
    await world.sync(sam)
    [cancellation] = cancellations
    assert cancellation.code == "m.mismatched_sas" and "compare the decimals" in cancellation.reason
    assert not alice.device_of(sam).verified
