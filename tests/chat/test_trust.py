"""Verification, with the chat on one side and the bare driver on the other."""

import asyncio

import pytest

from chat.seat import chatting
from pqmatrix._session.verification import Requests, Verification, VerificationError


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
    requests = Requests(bob)
    async with chatting(alice) as seat:
        await seat.see(r"\[PQ \?\]")
        if chat_starts:
            await seat.enter(f"/verify {bob.user_id}")
            theirs = await finish(seat, requests.next(), bob)
        else:
            theirs = await Verification.start(bob, bob.device_of(alice))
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
        theirs = await Verification.start(bob, bob.device_of(alice))
        await seat.see("asks to verify")
        await seat.enter("/verify")
        await finish(seat, theirs.emoji(), bob)
        await seat.choose("They differ")
        await seat.see("Not verified")
        with pytest.raises(VerificationError, match="cancelled"):
            await finish(seat, theirs.confirm(), bob)

        theirs = await Verification.start(bob, bob.device_of(alice), timeout=0.1)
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
