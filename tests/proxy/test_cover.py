"""The machine's own sync rests while a client polls, and still no leaver gets a key."""

import asyncio
import json

import pytest

from support.world import ok, readable, until

FILTERS = {
    "Element's": {"room": {"state": {"lazy_load_members": True}, "timeline": {"unread_thread_notifications": True}}},
    "only messages": {"room": {"state": {"types": []}, "timeline": {"types": ["m.room.encrypted"]}}},
}


@pytest.mark.parametrize("name", FILTERS)
async def test_a_leaver_gets_no_key_whatever_the_clients_filter(world, proxied, pair, raw, name):
    user, bob, carol = await proxied(), *await world.people("bob", "carol")
    client, room = await raw(user), await world.room(bob, carol, mode="required")
    poller = await pair(user)
    await poller.enter(room)
    await poller.pause()
    poller.resume(FILTERS[name])

    async def say(body):
        sent = await client.ok("PUT", f"rooms/{room}/send/m.room.message/{body}", {"msgtype": "m.text", "body": body})
        return await world.raw_event(bob, room, sent["event_id"])

    def machines_syncs():
        return [e for e in world.proxy.seen("/sync", user) if e.query.get("set_presence") == "offline"]

    await say("first")
    await until(lambda: carol.texts, carol)
    before = len(machines_syncs())
    for number in range(10):
        await say(str(number))
    waited = [e for e in machines_syncs()[before + 1 :] if int(e.query["timeout"]) > 1]
    assert bool(waited) == (name == "only messages")

    ok(await carol.room_leave(room))
    await until(lambda: any('"leave"' in json.dumps(e.response) for e in world.proxy.seen("/sync", user)))
    await asyncio.sleep(0.2)
    secret = await say("secret")
    await until(lambda: "secret" in bob.texts, bob, carol)
    assert not readable(carol, secret)
