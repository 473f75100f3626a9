"""Kills the proxy at each step of a send and of a receive. After a restart every message shows once."""

import asyncio
import signal
from itertools import count
from pathlib import Path

import nio
import pytest

from support.world import PQ, until

pytestmark = [pytest.mark.kill, pytest.mark.timeout(1800)]


async def say_until_sent(client, room, body):
    """As a client retries: under the same transaction id."""
    content = {"msgtype": "m.text", "body": body}
    while isinstance(await client.room_send(room, "m.room.message", content, body, True), nio.ErrorResponse):
        await asyncio.sleep(0.1)


@pytest.mark.parametrize("direction", ["send", "receive"])
async def test_every_message_shows_once(world, proxied, pair, direction):
    user = await proxied(start=False, program=(str(Path(__file__).with_name("dying.py")),))
    await user.start(DIE_AT="1")
    alice, bob = await pair(user), await world.login("bob")
    room = await world.room(bob, mode="required", rotation_period_msgs=1)
    await alice.enter(room, bob)
    await world.sync(bob)
    sender = alice if direction == "send" else bob

    def bodies(client):
        return [event.body for event in client.heard if event.sender == sender.user_id]

    async def deliver(body):
        await say_until_sent(sender, room, body)
        await until(lambda: body in bodies(alice) and body in bodies(bob), bob)

    for step in count(1):
        # Each message needs new keys: the client's, the machine's and the proxy's local ones.
        sender.invalidate_outbound_session(room)
        user.process.send_signal(signal.SIGUSR1)
        delivery, death = asyncio.create_task(deliver(str(step))), asyncio.create_task(user.process.wait())
        await asyncio.wait([delivery, death], return_when=asyncio.FIRST_COMPLETED)
        # The last steps come after the client has the message.
        await asyncio.wait([death], timeout=1)
        if has_survived := not death.done():
            await user.kill()
        await user.start(DIE_AT=str(step + 1))
        await delivery
        if has_survived:
            break

    await deliver("last")
    print(f"{direction}: killed at {step - 1} steps")
    assert step > 10
    assert bodies(alice) == bodies(bob) == [*map(str, range(1, step + 1)), "last"]
    assert (alice.unreadable, set(bob.labels.values())) == ([], {PQ})
