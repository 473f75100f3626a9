"""Mixed rooms with matrix-js-sdk, which is Element's engine."""

import io
import os

import nio
import pytest
from nio.crypto import decrypt_attachment, encrypt_attachment

from pqmatrix import CrossSigningError
from support.services import on
from support.world import CLASSICAL, PQ, ok, until


async def room_with(world, element, alice, mode=None):
    room = await world.room(alice, mode=mode)
    await element.do("join", room)
    await world.sync(alice)
    return room


async def test_messages_and_files_go_both_ways(world, element):
    alice = await world.login("alice")
    room = await room_with(world, element, alice)
    for turn in range(3):
        await element.do("send", room, {"msgtype": "m.text", "body": f"from Element {turn}"})
        alice.invalidate_outbound_session(room)
        assert (await element.do("read", await alice.say(room, "from us")))["body"] == "from us"
        await world.sync(alice)
    assert (alice.texts, set(alice.labels.values())) == ([f"from Element {turn}" for turn in range(3)], {CLASSICAL})

    # The SDK leaves attachment encryption to the application, so both directions use the specification's.
    data = os.urandom(5000)
    encrypted, keys = encrypt_attachment(data)
    upload, _ = await alice.upload(io.BytesIO(encrypted), filesize=len(encrypted))
    content = {"msgtype": "m.file", "body": "a.bin", "file": {"url": upload.content_uri, **keys}}
    received = await element.do("read", ok(await alice.room_send(room, "m.room.message", content)).event_id)
    assert received == content
    await element.do("send", room, received)
    await world.sync(alice)
    file = alice.heard[-1]
    assert file.sender == element.user_id
    assert (
        decrypt_attachment(ok(await alice.download(file.url)).body, file.key["k"], file.hashes["sha256"], file.iv)
        == data
    )


@on("stock")  # The module would refuse Element's message.
async def test_a_required_room_withholds_the_key_and_an_export_opens_it(world, element, tmp_path):
    alice = await world.login("alice")
    room = await room_with(world, element, alice, "required")
    event_id = await alice.say(room, "secret")
    assert (await element.do("read", event_id, True))["msgtype"] == "m.bad.encrypted"
    assert (await element.do("keys"), world.classical_olm()) == ([], [])
    await element.do("send", room, {"msgtype": "m.text", "body": "from Element"})
    await world.sync(alice)
    assert alice.labels == {"secret": PQ, "from Element": CLASSICAL}

    await alice.export_keys(str(tmp_path / "ours"), "pässword ☃", count=1000)
    await element.do("importKeys", (tmp_path / "ours").read_text(), "pässword ☃")
    assert (await element.do("read", event_id))["body"] == "secret"
    (tmp_path / "theirs").write_text(await element.do("exportKeys", "pässword ☃"))
    laptop = await world.login("alice")
    await laptop.import_keys(str(tmp_path / "theirs"), "pässword ☃")
    await world.sync(laptop)
    assert laptop.labels == {"secret": CLASSICAL, "from Element": CLASSICAL}


@pytest.mark.parametrize("element_starts", [True, False])
async def test_emoji_verification(world, element, element_starts):
    alice = await world.login("alice")
    await room_with(world, element, alice)

    async def accept(event):
        # As nio's own example does, which sends the key early.
        ok(await alice.accept_key_verification(event.transaction_id))
        ok(await alice.to_device(alice.key_verifications[event.transaction_id].share_key()))

    alice.add_to_device_callback(accept, nio.KeyVerificationStart)
    await element.do("requestVerification", *alice.account[:2], meanwhile=alice)
    if not element_starts:
        ok(await alice.start_key_verification(alice.device_of(element)))
    symbols = await element.do("emoji", element_starts, meanwhile=alice)
    [sas] = alice.key_verifications.values()
    await until(lambda: sas.established_sas, alice)
    # People compare pictures: their names differ between clients.
    assert [symbol[0] for symbol, _ in sas.get_emoji()] == [symbol[0] for symbol in symbols]
    ok(await alice.confirm_short_auth_string(sas.transaction_id))
    assert await element.do("confirm", *alice.account[:2], meanwhile=alice)
    await until(lambda: alice.device_of(element).verified, alice)


async def test_once_cross_signed_we_read_an_element_that_shares_only_with_signed_devices(world, element):
    alice = await world.login("alice")
    await element.do("createIdentity", None)
    await element.do("onlySignedDevices")
    room = await room_with(world, element, alice)
    await element.do("send", room, {"msgtype": "m.text", "body": "before"})
    await world.sync(alice)
    assert (alice.texts, len(alice.unreadable), await alice.is_cross_signed()) == ([], 1, False)

    assert (await alice.cross_sign()).startswith("Es")
    assert await alice.is_cross_signed()
    assert await element.do("isCrossSigned", *alice.account[:2], True)
    await element.do("send", room, {"msgtype": "m.text", "body": "after"})
    await world.sync(alice)
    assert alice.texts == ["after"]


@pytest.mark.parametrize("by_phrase", [False, True])
async def test_elements_recovery_key_signs_our_device(world, element, by_phrase):
    recovery_key = await element.do("createIdentity", "pässword ☃")
    ours = await world.login("element")
    assert not await element.do("isCrossSigned", *ours.account[:2], False)
    for secret, cause in ((None, "is needed"), ("another phrase", "Wrong recovery key")):
        with pytest.raises(CrossSigningError, match=cause):
            await ours.cross_sign(secret)
    assert await ours.cross_sign("pässword ☃" if by_phrase else recovery_key) is None
    assert await element.do("isCrossSigned", *ours.account[:2], True)


async def test_our_recovery_key_signs_elements_device(world, element):
    ours = await world.login("element")
    assert await element.do("recoverIdentity", await ours.cross_sign())
    assert await element.do("isCrossSigned", element.user_id, element.device_id, True)
    assert await ours.is_cross_signed()


async def test_an_invited_element_gets_the_classical_history_and_no_post_quantum_key(world, element):
    alice, sam = await world.login("alice"), await world.login("sam", stock=True)
    await alice.cross_sign()
    await element.do("createIdentity", None)
    room = await world.room(alice)
    await alice.say(room, "post-quantum")
    ok(await sam.join(room))
    await world.sync(alice)
    event_id = await alice.say(room, "classical")
    assert ok(await alice.room_invite(room, element.user_id, share_history=True)).history_devices == [element.device_id]
    await element.do("joinWithHistory", room)
    assert (await element.do("read", event_id))["body"] == "classical"
    assert len(await element.do("keys")) == 1


async def test_elements_history_reaches_us_and_holds_our_shareable_sessions(world, element):
    alice, carol = await world.people("alice", "carol")
    await element.do("createIdentity", None)
    await carol.cross_sign()
    room = await room_with(world, element, alice)
    ok(await alice.room_put_state(room, "m.room.power_levels", {"invite": 0}))
    await element.do("send", room, {"msgtype": "m.text", "body": "by Element"})
    await element.do("read", await alice.say(room, "by Alice"))
    await element.do("inviteWithHistory", room, carol.user_id)
    ok(await carol.join(room))
    await until(lambda: len(carol.texts) == 2, carol)
    assert carol.labels == {"by Element": CLASSICAL, "by Alice": CLASSICAL}
    assert {carol.shared_by(event) for event in carol.heard} == {element.user_id}
