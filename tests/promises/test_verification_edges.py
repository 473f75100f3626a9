"""Emoji between people at the edges: revoked devices, and identities that a fingerprint has proved."""

import asyncio
from contextlib import suppress

from pqmatrix import IdentityState, Settings, VerificationError, new_recovery_key
from support.people import PASSWORD, compare, register, state_of
from support.world import ok


async def emoji_match(asker, answerer):
    """Both sides confirm. Returns the asker's result, or None if the verification failed."""

    async def follow(client):
        while True:
            ok(await client.sync(10_000))

    answerer.add_verification_callback((requests := asyncio.Queue()).put_nowait)
    tasks = [asyncio.create_task(follow(client)) for client in (asker, answerer)]
    try:
        with suppress(VerificationError):
            async with asyncio.timeout(60):
                ours = await asker.request_verification(answerer.user_id)
                await (theirs := await requests.get()).accept()
                assert await ours.emoji() == await theirs.emoji()
                return (await asyncio.gather(ours.confirm(), theirs.confirm()))[0]
        return None
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def with_a_revoked_device(world):
    alice, lost, new, key = *await world.people("alice", "bob", "bob"), new_recovery_key()
    for device in (lost, new):
        await device.set_up(key)
    await new.revoke_device(new.device_of(lost), key)
    await world.room(alice, new)
    await world.sync(lost)
    assert alice.device_of(lost).blacklisted
    return alice, lost, new


async def test_a_revoked_device_is_not_asked(world):
    alice, _, new = await with_a_revoked_device(world)
    await alice.request_verification(new.user_id)
    [request] = world.proxy.seen("/m.key.verification.request/", alice)
    assert [device_id for _, device_id, _ in request.to_device] == [new.device_id]


async def test_a_revoked_device_cannot_vouch_for_its_owner(world):
    alice, lost, _ = await with_a_revoked_device(world)
    await emoji_match(lost, alice)
    assert await state_of(alice, lost) is IdentityState.PINNED


async def test_emoji_do_not_replace_a_post_quantum_key_that_a_fingerprint_proved(world):
    """The forger's own device stands in for the MAC that a quantum server can put into two people's exchange."""
    alice = await world.login("alice", pq=Settings(trust="cross-signed"))
    bob, forged = map(world.open, await register(world, 2))
    room = await world.room(alice, bob, mode="authenticated")
    await bob.cross_sign()
    assert (await compare(alice, bob)).post_quantum

    await forged.cross_sign(replace=True, password=PASSWORD)
    await world.sync(forged, forged)
    await emoji_match(alice, forged)
    await alice.say_to_verified(room, "secret")
    await world.sync(forged)
    assert forged.texts == []
