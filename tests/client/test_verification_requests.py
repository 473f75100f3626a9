"""Verification through requests: what matching emoji verify, and what no peer or server can make of them."""

import asyncio
import time

import nio
import pytest

from pqmatrix import IdentityState, Settings, VerificationError
from pqmatrix._nio.private.request_sas import RequestSas
from pqmatrix._nio.verification import limits
from support.services import on
from support.verifying import requests_to, syncing
from support.world import ok, until

PINNED, VERIFIED = IdentityState.PINNED, IdentityState.VERIFIED
MINUTE = 60_000


async def couple(world, mode=None, **options):
    """Alice and Bob, each with an identity, and their room."""
    alice, bob = await world.login("alice", **options), await world.login("bob", **options)
    for client in (alice, bob):
        await client.cross_sign()
    return alice, bob, await world.room(alice, bob, mode=mode)


async def show_emoji(asker, answerer, **options):
    requests = requests_to(answerer)
    ours = await asker.request_verification(answerer.user_id, **options)
    await (theirs := await requests.get()).accept()
    emoji = await ours.emoji()
    assert (len(emoji), emoji) == (7, await theirs.emoji())
    return ours, theirs


async def confirm(*sides):
    return await asyncio.gather(*(side.confirm() for side in sides), return_exceptions=True)


async def trust(client, other):
    return (await client.user_identity(other.user_id)).state, client.device_of(other).verified


def request_from(client, flow_id="flow", age=0, **changes):
    content = {"from_device": client.device_id, "methods": ["m.sas.v1"], "transaction_id": flow_id}
    content |= {"timestamp": int(time.time() * 1000) - age, **changes}
    return {"type": "m.key.verification.request", "sender": client.user_id, "content": content}


async def offered(world, client, requests, *events):
    world.inject_mail(client, *events)
    await world.sync(client)
    return [requests.get_nowait() for _ in range(requests.qsize())]


@on("stock")  # Without the module, the steps stay in the room.
async def test_a_verification_in_a_strict_room_gives_out_no_key_and_ignores_no_device(world):
    alice, bob, room = await couple(world, "required", pq=Settings(trust="verified"))
    phone = await world.login("bob")
    async with syncing(alice, bob):
        ours, theirs = await show_emoji(alice, bob, room_id=room)
        assert (ours.room_id, await trust(alice, bob)) == (room, (PINNED, False))
        assert [result.includes_person for result in await confirm(ours, theirs)] == [True, True]
    assert await trust(alice, bob) == await trust(bob, alice) == (VERIFIED, True)
    assert alice.device_of(phone).trust_state is nio.crypto.TrustState.unset
    assert not world.proxy.seen("/sendToDevice/|/send/m.room.encrypted/")


async def test_encrypted_steps_are_read(world):
    alice, bob, room = await couple(world)

    async def encrypt(exchange):
        kind = exchange.path.split("/")[-2]
        sent = ok(await bob.room_send(room, kind, exchange.request, ignore_unverified_devices=True))
        exchange.status, exchange.response = 200, {"event_id": sent.event_id}

    world.proxy.before(r"/send/m\.(key|room\.message)", encrypt, client=bob)
    async with syncing(alice, bob):
        results = await confirm(*await show_emoji(bob, alice, room_id=room))
    assert [result.includes_person for result in results] == [True, True]
    assert len(world.proxy.seen("/send/m.room.encrypted/", bob)) == 5


async def test_a_request_in_a_room_where_we_cannot_answer_is_answered_by_to_device_message(world):
    alice, bob, room = await couple(world)
    world.proxy.before("/send/", lambda exchange: exchange.fail(403, "M_FORBIDDEN"), client=bob)
    to_alice, to_bob = requests_to(alice), requests_to(bob)
    async with syncing(alice, bob):
        await alice.request_verification(bob.user_id, room_id=room)
        await (theirs := await to_bob.get()).accept()
        await (ours := await to_alice.get()).accept()
        assert await ours.emoji() == await theirs.emoji()
        await confirm(ours, theirs)
    assert await trust(alice, bob) == await trust(bob, alice) == (VERIFIED, True)


@pytest.mark.parametrize("in_room", [True, False])
async def test_one_of_several_devices_answers_or_declines_for_all(world, in_room):
    alice, bob, room = await couple(world)
    phone = await world.login("bob")
    to_bob, to_phone = requests_to(bob), requests_to(phone)
    async with syncing(alice, bob, phone):
        for answer in ("cancel", "accept"):
            ours = await alice.request_verification(bob.user_id, room_id=room if in_room else None)
            theirs, other = await to_bob.get(), await to_phone.get()
            await getattr(theirs, answer)()
            await until(lambda other=other: not other.is_open)
            with pytest.raises(VerificationError):
                await other.accept()
        assert (await ours.emoji(), ours.device_id) == (await theirs.emoji(), bob.device_id)
    assert not world.proxy.seen("m.key.verification", phone)


@pytest.mark.parametrize("lesser_asks", [True, False])
async def test_a_peer_on_nios_calls_may_start_too_and_verifies_no_person(world, lesser_asks):
    alice, bob, _ = await couple(world)
    asker, bot = (alice, bob) if lesser_asks else (bob, alice)

    async def accept(event):
        if not bot.key_verifications[event.transaction_id].we_started_it:
            ok(await bot.accept_key_verification(event.transaction_id))

    bot.add_to_device_callback(accept, nio.KeyVerificationStart)
    ours = await asker.request_verification(bot.user_id)
    await world.sync(bot)
    ok(await bot.start_key_verification(bot.device_of(asker)))
    async with syncing(asker, bot):
        emoji = await ours.emoji()
        [(transaction, sas)] = bot.key_verifications.items()
        await until(lambda: sas.established_sas)
        assert (sas.get_emoji(), sas.we_started_it) == (emoji, bot is alice)
        ok(await bot.confirm_short_auth_string(transaction))
        assert not (await ours.confirm()).includes_person
        await until(lambda: sas.verified)
    [mac] = world.proxy.seen("/m.key.verification.mac/", asker)
    assert len(mac.to_device[0][2]["mac"]) == 2
    assert await trust(asker, bot) == await trust(bot, asker) == (PINNED, True)


async def test_a_named_device_or_one_that_has_not_verified_its_owner_verifies_no_person(world):
    alice, bob, _ = await couple(world)
    phone = await world.login("bob")
    async with syncing(alice, bob):
        await confirm(*await show_emoji(alice, bob, device=alice.device_of(bob)))
    assert await trust(alice, bob) == await trust(bob, alice) == (PINNED, True)
    async with syncing(alice, phone):
        await confirm(*await show_emoji(phone, alice))
    assert (await trust(alice, phone), await trust(phone, alice)) == ((PINNED, True), (VERIFIED, True))


async def test_an_identity_that_is_replaced_during_the_comparison_is_not_verified(world):
    alice, bob, _ = await couple(world)
    async with syncing(alice, bob):
        ours, theirs = await show_emoji(alice, bob)
        forge_master_key(world, alice, bob)
        assert (await alice.user_identity(bob.user_id)).state is IdentityState.CHANGED
        failure, _ = await confirm(ours, theirs)
    assert failure.code == "m.key_mismatch"
    assert await trust(alice, bob) == (IdentityState.CHANGED, False)


def forge_master_key(world, victim, owner):
    """The server shows the victim's own master key as the owner's."""
    key = victim.machine.people.own_master_key()

    def forge(exchange):
        if owner.user_id in exchange.response.get("master_keys", {}):
            forged = {"user_id": owner.user_id, "usage": ["master"], "keys": {f"ed25519:{key}": key}}
            exchange.response["master_keys"][owner.user_id] = forged

    world.proxy.after("/keys/query", forge, client=victim)


async def test_matching_emoji_do_not_verify_a_master_key_that_the_server_made_up(world):
    alice, bob = await world.people("alice", "bob")
    for client in (alice, bob):
        await client.cross_sign()
    forge_master_key(world, alice, bob)
    await world.room(alice, bob)
    async with syncing(alice, bob):
        result, _ = await confirm(*await show_emoji(alice, bob))
    assert (result.includes_person, await trust(alice, bob)) == (False, (PINNED, True))


async def test_a_changed_or_untimely_step_verifies_nothing(world):
    alice, bob, _ = await couple(world)
    device_key, master_key = f"ed25519:{bob.device_id}", f"ed25519:{bob.machine.people.own_master_key()}"
    changes = [
        ("accept", lambda content: content.update(commitment="A" * 43), "m.mismatched_commitment"),
        ("accept", lambda content: content.update(short_authentication_string=["decimal"]), "m.unknown_method"),
        ("accept", lambda content: content.pop("hash"), "m.invalid_message"),
        ("ready", lambda content: content.update(from_device="OTHER"), "m.unexpected_message"),
        ("mac", lambda content: content["mac"].pop(master_key), "m.key_mismatch"),
        ("mac", lambda content: content["mac"].update({master_key: content["mac"][device_key]}), "m.key_mismatch"),
        ("mac", lambda content: content["mac"].update({device_key: "ü"}), "m.key_mismatch"),
        ("mac", lambda content: content.update(mac=[]), "m.invalid_message"),
    ]

    async def agree(verification):
        await verification.accept()
        await verification.emoji()
        await verification.confirm()

    bob.add_verification_callback(agree)
    async with syncing(alice, bob):
        for step, change, code in changes:
            pattern = f"/m.key.verification.{step}/"
            world.proxy.before(pattern, lambda e, change=change: change(e.to_device[0][2]), client=bob, times=1)
            with pytest.raises(VerificationError) as failure:
                await agree(await alice.request_verification(bob.user_id))
            assert (step, failure.value.code) == (step, code)
    assert await trust(alice, bob) == (PINNED, False)


async def test_a_mac_must_cover_the_device_and_may_cover_keys_that_we_do_not_know(world, monkeypatch):
    alice, bob, _ = await couple(world)
    master_key = bob.machine.people.own_master_key()
    keys = {f"ed25519:{master_key}": master_key, "ed25519:OTHER": "a key", "future:a:b": "another"}

    def cover_keys(sas, _):
        macs = {key_id: sas._mac(key, key_id, is_ours=True) for key_id, key in keys.items()}
        return {"mac": macs, "keys": sas._mac(",".join(sorted(keys)), "KEY_IDS", is_ours=True)}

    honest = RequestSas.our_mac
    monkeypatch.setattr(RequestSas, "our_mac", lambda s, k: (cover_keys if s.own_user == bob.user_id else honest)(s, k))
    async with syncing(alice, bob):
        failure, _ = await confirm(*await show_emoji(alice, bob))
        assert (failure.code, await trust(alice, bob)) == ("m.key_mismatch", (PINNED, False))
        keys[f"ed25519:{bob.device_id}"] = bob.olm.account.identity_keys["ed25519"]
        await confirm(*await show_emoji(alice, bob))
    assert await trust(alice, bob) == (VERIFIED, True)


async def test_one_sides_word_is_not_enough(world):
    alice, bob, _ = await couple(world)
    async with syncing(alice, bob):
        ours, theirs = await show_emoji(alice, bob)
        confirming = asyncio.create_task(theirs.confirm())
        await until(lambda: world.proxy.seen("/m.key.verification.mac/"))
        await ours.reject()
        with pytest.raises(VerificationError, match="emoji differ"):
            await confirming
    assert await trust(alice, bob) == await trust(bob, alice) == (PINNED, False)


async def test_which_requests_reach_the_application(world):
    alice, bob, _ = await couple(world)
    requests = requests_to(alice)
    cancel = {**request_from(bob, "withdrawn", code="m.user"), "type": "m.key.verification.cancel"}
    assert not await offered(
        world,
        alice,
        requests,
        request_from(bob, "old", age=11 * MINUTE),
        request_from(bob, "early", age=-6 * MINUTE),
        request_from(bob, "undated", timestamp="now"),
        request_from(bob, "codes", methods=["m.qr_code.show.v1"]),
        request_from(bob, "withdrawn"),
        cancel,
        request_from(alice),
        {**request_from(bob), "sender": "@nobody:localhost"},
    )
    [first] = await offered(world, alice, requests, request_from(bob, "first", age=5 * MINUTE))
    for early in (first.emoji, first.confirm):
        with pytest.raises(VerificationError):
            await early()
    [second] = await offered(world, alice, requests, request_from(bob, "second"))
    assert (first.is_open, second.is_open, world.proxy.seen("m.key.verification")) == (False, True, [])

    await second.accept()
    assert (await offered(world, alice, requests, request_from(bob, "third")), second.is_open) == ([], False)

    flood = [request_from(bob, f"flood {number}", from_device=f"D{number}") for number in range(40)]
    taken = await offered(world, alice, requests, *flood)
    assert len(taken) == limits.OPEN_REQUESTS_PER_USER
    for verification in taken:
        with pytest.raises(VerificationError, match="not among"):
            await verification.accept()
    assert not await offered(world, alice, requests, request_from(bob, "over the rate"))


async def test_a_verification_ends_with_its_time_or_its_client(world, monkeypatch):
    alice, bob, _ = await couple(world)
    ours = await alice.request_verification(bob.user_id)
    requests = requests_to(bob)
    await world.sync(bob)
    theirs = requests.get_nowait()
    with monkeypatch.context() as patch:
        later = time.monotonic() + limits.ANSWER_SECONDS
        patch.setattr(time, "monotonic", lambda: later)
        assert not theirs.is_open
    await alice.close()
    with pytest.raises(VerificationError, match="closed"):
        await ours.emoji()

    monkeypatch.setattr(limits, "EXCHANGE_SECONDS", 0)
    with pytest.raises(VerificationError, match="too long"):
        await (await bob.request_verification(alice.user_id)).emoji()
    assert world.proxy.seen("/m.key.verification.cancel/", bob)[0].to_device[0][2]["code"] == "m.timeout"


async def test_a_device_that_is_removed_during_the_comparison_is_not_verified(world):
    alice, bob, _ = await couple(world)
    async with syncing(alice, bob):
        ours, theirs = await show_emoji(alice, bob)
        world.proxy.after("/keys/query", lambda e: e.response["device_keys"].update({bob.user_id: {}}), client=alice)
        await alice.user_identity(bob.user_id)
        failure, _ = await confirm(ours, theirs)
    assert (failure.code, await trust(alice, bob)) == ("m.key_mismatch", (PINNED, False))
