"""Verification of people, and of one's own devices, with matrix-js-sdk."""

import asyncio

import pytest

import pqmatrix
from pqmatrix import IdentityState
from pqmatrix._session.verifier import Verifier
from support.services import on
from support.verifying import requests_to, syncing
from support.world import until


async def compare(element, ours, client):
    symbols, emoji = await asyncio.gather(element.do("emoji", False), ours.emoji())
    # People compare pictures: their names differ between clients.
    assert [symbol[0] for symbol, _ in emoji] == [symbol[0] for symbol in symbols]
    _, result = await asyncio.gather(element.do("confirm", *client.account[:2]), ours.confirm())
    assert (result.includes_person, result.device.id, result.device.verified) == (True, element.device_id, True)


async def meet(world, element, mode=None):
    """Alice and Element, each with an identity, in a room. Also returns their recovery keys."""
    alice, our_key = await world.login("alice"), pqmatrix.new_recovery_key()
    await alice.set_up(our_key)
    their_key = await element.do("createIdentity", None)
    room = await world.room(alice, mode=mode)
    await element.do("join", room)
    await world.sync(alice)
    await element.do("isCrossSigned", *alice.account[:2], True)
    return alice, room, our_key, their_key


@pytest.mark.parametrize("element_asks", [True, False])
async def test_two_people_verify_each_other_and_then_trust_their_next_devices(world, start_element, element_asks):
    element = await start_element()
    alice, room, our_key, their_key = await meet(world, element)
    verifier = Verifier(alice)
    async with syncing(alice):
        if element_asks:
            await element.do("requestInRoom", alice.user_id, room)
            ours = await verifier.next_request(timeout=40)
            await asyncio.gather(ours.emoji(), element.do("startEmoji"))
        else:
            ours = await verifier.verify_person(element.user_id, [alice.device_of(element)])
            assert await element.do("acceptRequest") == room
        await compare(element, ours, alice)
    assert (await alice.user_identity(element.user_id)).state is IdentityState.VERIFIED
    assert await element.do("trustsPerson", alice.user_id)
    assert world.classical_olm() == []

    laptop, phone = await world.login("alice"), await start_element()
    await laptop.set_up(our_key)
    assert await element.do("trustsSignedDevice", *laptop.account[:2])
    await until(lambda: phone.device_id in alice.device_store[phone.user_id], alice)
    assert not alice.device_of(phone).verified
    await phone.do("recoverIdentity", their_key)
    await until(lambda: alice.device_of(phone).verified, alice)


async def test_a_room_that_refuses_unencrypted_steps_is_bypassed(world, element):
    alice, room, *_ = await meet(world, element, "required")
    async with syncing(alice):
        ours = await alice.request_verification(element.user_id, room_id=room)
        assert (await element.do("acceptRequest"), ours.room_id) == (None, None)
        await compare(element, ours, alice)
    assert await element.do("trustsPerson", alice.user_id)


@on("stock")  # The module would refuse Element's request.
async def test_element_asks_in_an_authenticated_room(world, element):
    alice, room, *_ = await meet(world, element, "authenticated")
    requests = requests_to(alice)
    async with syncing(alice):
        await element.do("requestInRoom", alice.user_id, room)
        await (ours := await requests.get()).accept()
        await element.do("startEmoji")
        await compare(element, ours, alice)
    assert not (await alice.user_identity(element.user_id)).post_quantum
    assert await element.do("keys") == []


@pytest.mark.parametrize("element_asks", [True, False])
async def test_element_verifies_and_signs_our_new_device(world, element, element_asks):
    await element.do("createIdentity", None)
    client = await world.login("element")
    requests = requests_to(client)
    assert (await client.user_identity(client.user_id)).state is IdentityState.PINNED
    async with syncing(client):
        if element_asks:
            await element.do("requestOwnVerification", client.device_id)
            await (ours := await requests.get()).accept()
            await element.do("startEmoji")
        else:
            await element.do("knows", *client.account[:2])
            ours = await client.request_verification(client.user_id)
            await element.do("acceptRequest")
        await compare(element, ours, client)
    assert (await client.user_identity(client.user_id)).state is IdentityState.VERIFIED
    assert await element.do("trustsSignedDevice", *client.account[:2])
    assert await client.is_cross_signed()


async def test_we_vouch_for_our_identity_to_a_new_element(world, start_element):
    client = await world.login("element")
    await client.set_up(pqmatrix.new_recovery_key())
    element, requests = await start_element(), requests_to(client)
    async with syncing(client):
        await element.do("requestOwnVerification", client.device_id)
        await (ours := await requests.get()).accept()
        await element.do("startEmoji")
        await asyncio.gather(element.do("emoji", False), ours.emoji())
        _, result = await asyncio.gather(element.do("confirm", *client.account[:2]), ours.confirm())
    assert (result.includes_person, result.device.verified) == (False, True)
    assert await element.do("trustsPerson", client.user_id)
