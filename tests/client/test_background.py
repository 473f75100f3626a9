"""`sync_forever`, `close` and syncs that overlap."""

import asyncio

import nio
import pytest

from support.world import ok


async def start_syncing(client):
    """Returns the task of `sync_forever`, once that waits in a long poll."""
    loop = asyncio.create_task(client.sync_forever(timeout=30_000))
    await client.synced.wait()
    await asyncio.sleep(0.3)
    return loop


@pytest.mark.parametrize("is_cancelled_first", [False, True])
async def test_closing_a_syncing_client_backs_up_its_last_keys(world, is_cancelled_first):
    [alice] = await world.people("alice")
    room_id = await world.room(alice)
    await alice.say(room_id, "first")
    await alice.vault_create()
    alice.invalidate_outbound_session(room_id)
    await alice.say(room_id, "second")
    loop = await start_syncing(alice)
    assert alice.machine.backup.pending_keys == 1
    if is_cancelled_first:
        loop.cancel()
    await alice.close()
    await asyncio.wait([loop])
    assert not alice.machine.is_open
    assert alice.machine.backup.pending_keys == 0


async def test_closing_a_syncing_client_finishes_the_answer_to_a_key_request(world):
    alice, bob = await world.people("alice", "bob")
    room_id = await world.room(alice, bob)
    await alice.say(room_id, "hello")
    world.lose_mail(bob)
    await world.sync(bob)
    # The answer's request is slow, and then meets one server error. So it is still under way when Alice closes.
    is_sending = asyncio.Event()

    async def fail_slowly(exchange):
        is_sending.set()
        await asyncio.sleep(2)
        exchange.fail(503)

    world.proxy.before("/sendToDevice/", fail_slowly, client=alice, times=1)
    loop = await start_syncing(alice)
    await is_sending.wait()
    await alice.close()
    await loop
    await world.sync(bob, rounds=2)
    assert bob.texts == ["hello"]


async def test_two_syncs_with_one_answer_give_each_event_once(world):
    alice, bob = await world.people("alice", "bob")
    room_id = await world.room(alice, bob)
    await alice.say(room_id, "hello")
    # The first sync still fetches the message's PSK when the second answer comes.
    world.proxy.before("ciphertexts/next", lambda _: asyncio.sleep(0.3), client=bob, times=1)
    for response in await asyncio.gather(bob.sync(), bob.sync()):
        ok(response)
    assert bob.texts == ["hello"]


async def test_stopping_the_loop_lets_a_response_callback_finish(world):
    alice, bob = await world.people("alice", "bob")
    finished = []

    async def stop_slowly(_):
        alice.stop_sync_forever()
        await asyncio.sleep(1.5)
        finished.append(True)

    alice.add_response_callback(stop_slowly, nio.ToDeviceResponse)
    loop = asyncio.create_task(alice.sync_forever(timeout=100))
    await alice.synced.wait()
    alice.outgoing_to_device_messages.append(nio.ToDeviceMessage("org.example.ping", bob.user_id, bob.device_id, {}))
    await loop
    assert finished


async def test_a_response_callback_can_close_the_client(world):
    alice, bob = await world.people("alice", "bob")
    closed = asyncio.Event()

    async def close(_):
        await alice.close()
        await asyncio.sleep(0.1)
        closed.set()

    alice.add_response_callback(close, nio.ToDeviceResponse)
    alice.outgoing_to_device_messages.append(nio.ToDeviceMessage("org.example.ping", bob.user_id, bob.device_id, {}))
    await alice.sync_forever(timeout=30_000)
    await asyncio.wait_for(closed.wait(), 2)
