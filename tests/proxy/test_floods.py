"""Anyone can send to-device messages, so they must neither hold up the rooms nor fill the disk."""

import asyncio
import time
from contextlib import closing

import nio

from pqmatrix._proxy import limits
from pqmatrix._proxy.parts import Parts
from pqmatrix._proxy.store import Store
from pqmatrix._proxy.upstream import Upstream
from support.world import ok


async def test_a_strangers_steady_mail_does_not_hold_back_messages(world, proxied, raw):
    user, bob, stranger = await proxied(), await world.login("bob"), await world.login("stranger", stock=True)
    client, room = await raw(user), ok(await bob.room_create(preset=nio.RoomPreset.public_chat)).room_id
    await client.ok("POST", f"join/{room}")
    await client.sync()
    await world.sync(bob)
    event_id, end = await bob.say(room, "hello"), time.monotonic() + 3 * limits.MAIL_HOLD_SECONDS
    while time.monotonic() < end:
        junk = nio.ToDeviceMessage("org.example.junk", user.user_id, user.device_id, {"n": time.time_ns() // 1000})
        ok(await stranger.to_device(junk))
        await asyncio.sleep(0.5)
        if event_id in ascii(await client.sync(timeout=1000)):
            return
    raise AssertionError("the message was not served")


def test_mail_for_a_client_that_is_away_is_bounded(tmp_path):
    with closing(Store(tmp_path, "key")) as store:
        parts = Parts(store, Upstream("@alice:localhost", "REAL"), verified_only=False)
        parts.pairing.pair("a laptop in a drawer")
        junk = {"sender": "@stranger:example.org", "type": "org.example.junk", "content": {"a": "a" * 60_000}}
        for _ in range(2_000):
            parts.to_device.receive_plain(junk)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 60_000_000
