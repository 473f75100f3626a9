"""Verification, with the chat on one side and the bare driver on the other."""

import asyncio

import pytest

import pqmatrix
from chat.seat import chatting
from pqmatrix import IdentityState
from pqmatrix._session.verification import VerificationError
from pqmatrix._session.verifier import Verifier
from support.verifying import syncing


@pytest.fixture
async def pair(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    await bob.say(room, "hello")
    return await world.restart(alice), bob


async def finish(seat, step, client):
    task = asyncio.ensure_future(step)
    await seat.until(task.done, client)
    return task.result()


@pytest.mark.parametrize("chat_starts", [True, False])
async def test_emoji(pair, chat_starts):
    alice, bob = pair
    verifier = Verifier(bob)
    async with chatting(alice) as seat:
        await seat.see(r"\[PQ \?\]")
        if chat_starts:
            await seat.enter(f"/verify {bob.user_id}")
            theirs = await finish(seat, verifier.next_request(), bob)
        else:
            theirs = await Verifier(bob).verify_device(bob.device_of(alice))
            await seat.see("asks to verify")
            await seat.enter("/verify")
        emoji = await finish(seat, theirs.emoji(), bob)
        await seat.see("(?s:.*)".join(name for _, name in emoji))
        await seat.photograph("emoji")
        await seat.choose("They match")
        await finish(seat, theirs.confirm(), bob)
        await seat.see(r"\[PQ ✓\].*\n.*hello")
        assert alice.device_of(bob).verified and bob.device_of(alice).verified


async def test_emoji_that_differ_and_a_request_that_nobody_answers(pair):
    alice, bob = pair
    async with chatting(alice) as seat:
        theirs = await Verifier(bob).verify_device(bob.device_of(alice))
        await seat.see("asks to verify")
        await seat.enter("/verify")
        await finish(seat, theirs.emoji(), bob)
        await seat.choose("They differ")
        await seat.see("Not verified")
        with pytest.raises(VerificationError, match="cancelled"):
            await finish(seat, theirs.confirm(), bob)

        theirs = await Verifier(bob, timeout=0.1).verify_device(bob.device_of(alice))
        await seat.see("asks to verify")
        with pytest.raises(VerificationError, match="in time"):
            await theirs.emoji()
        await seat.lose_sight_of("asks to verify")
        assert not (alice.device_of(bob).verified or bob.device_of(alice).verified)


async def test_own_devices_are_verified_without_a_room(world):
    alice = await world.login("alice")
    laptop = world.open(*world.server.provision([alice.user_id[1:].partition(":")[0]]))
    await laptop.keys_upload()
    async with chatting(alice) as seat:
        await seat.enter(f"/fingerprint {alice.user_id} {laptop.device_id} {laptop.pq_fingerprint()}")
        await seat.see("Verified")
        assert alice.device_of(laptop).verified


async def test_an_unverified_device_holds_a_message_until_its_fingerprint_is_compared(pair, world):
    alice, bob = pair
    async with chatting(alice, ignore_unverified=False) as seat:
        await seat.enter("secret")
        await seat.see("Go on without verifying")
        await seat.photograph("unverified")
        await seat.choose("Cancel")
        await seat.until(lambda: seat.draft == "secret")
        assert not world.proxy.seen("/send/", alice)
        await seat.pilot.press("ctrl+u")

        await seat.enter("/fingerprint")
        await seat.see(alice.pq_fingerprint()[:39])
        await seat.choose("Close")
        await seat.enter(f"/fingerprint {bob.user_id} {bob.device_id} {alice.pq_fingerprint()}")
        await seat.see("That is not the fingerprint")
        await seat.pilot.press("ctrl+u")
        await seat.enter(f"/fingerprint {bob.user_id}")
        await seat.see(bob.pq_fingerprint()[-39:])
        await seat.photograph("fingerprint")
        await seat.choose("They match")
        await seat.enter("/devices")
        await seat.see(f" verified +{bob.user_id}")
        await seat.choose("Close")
        await seat.enter("secret")
        await seat.until(lambda: bob.texts == ["secret"], bob)


@pytest.fixture
async def people(world):
    """Alice and Bob, each with an identity."""
    alice, bob = await world.people("alice", "bob")
    for client in (alice, bob):
        await client.set_up(pqmatrix.new_recovery_key())
    await world.room(alice, bob, mode="required")
    return await world.restart(alice), bob


async def state(client, other):
    return (await client.user_identity(other.user_id)).state


@pytest.mark.parametrize("chat_asks", [True, False])
async def test_two_people_compare_emoji(people, chat_asks):
    alice, bob = people
    verifier = Verifier(bob)
    async with chatting(alice) as seat, syncing(bob):
        if chat_asks:
            await seat.enter(f"/verify {bob.user_id}")
            theirs = await verifier.next_request()
        else:
            theirs = await verifier.verify_person(alice.user_id, [bob.device_of(alice)])
            await seat.see("asks to verify")
            await seat.enter("/verify")
        await seat.see("(?s:.*)".join(name for _, name in await theirs.emoji()))
        await seat.choose("They match")
        assert (await theirs.confirm()).includes_person
        await seat.see(f"Verified {bob.user_id} as a person(?s:.*)Authenticated")
        await seat.enter("/devices")
        await seat.see(f"{bob.user_id} +verified, but not for authenticated")
        assert await state(alice, bob) is await state(bob, alice) is IdentityState.VERIFIED


async def test_two_requests_that_cross_become_one_verification(people):
    alice, bob = people
    await alice.catch_up()
    sides = [
        await Verifier(client).verify_person(other.user_id, [client.device_of(other)])
        for client, other in ((alice, bob), (bob, alice))
    ]
    async with syncing(alice, bob):
        ours, theirs = await asyncio.gather(*(side.emoji() for side in sides))
        results = await asyncio.gather(*(side.confirm() for side in sides))
    assert (ours, [result.includes_person for result in results]) == (theirs, [True, True])


async def test_a_persons_fingerprint_and_a_changed_identity(people, world):
    alice, bob = people
    ours, theirs = [(await client.user_identity(client.user_id)).fingerprint for client in (alice, bob)]
    async with chatting(alice) as seat:
        await seat.enter("/fingerprint")
        await seat.see(f"{ours[:39]}(?s:.*){alice.pq_fingerprint()[:39]}")
        await seat.choose("Close")
        await seat.enter(f"/fingerprint {bob.user_id} {ours}")
        await seat.see("That is not the fingerprint")
        await seat.pilot.press("ctrl+u")
        await seat.enter(f"/fingerprint {bob.user_id}")
        await seat.see(theirs[-39:])
        await seat.choose("They match")
        await seat.see("as a person")
        assert (await alice.user_identity(bob.user_id)).post_quantum

        world.proxy.after("/keys/query", lambda e: e.response["master_keys"].pop(bob.user_id, None), client=alice)
        assert await state(alice, bob) is IdentityState.CHANGED
        await seat.enter("/devices")
        await seat.see(f"{bob.user_id} +CHANGED")
        await seat.choose("Close")
        for choice, outcome in (("Cancel", IdentityState.CHANGED), ("Accept it", IdentityState.NONE)):
            await seat.enter(f"/trust {bob.user_id}")
            await seat.see("no longer has an identity")
            await seat.choose(choice)
            if outcome is IdentityState.NONE:
                await seat.see("Accepted the change")
            assert await state(alice, bob) is outcome
