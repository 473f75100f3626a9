"""Odd JSON from a member or the server neither stops a client's sync nor speaks in the proxy's name."""

import asyncio
import json

from pqmatrix._proxy import local_ids
from support.world import ok, until


def nested(name, depth):
    value = "x"
    for _ in range(depth):
        value = {name: value}
    return value


def add_to_timeline(room, *events):
    def add(exchange):
        if exchange.query.get("set_presence") != "offline":
            exchange.response["rooms"] = {"join": {room: {"timeline": {"events": list(events)}}}}

    return add


async def test_a_deeply_nested_message_does_not_stop_the_sync(world, proxied, raw):
    user, mallory = await proxied(), await world.login("mallory", stock=True)
    client, room = await raw(user), await world.room(mallory)
    await client.ok("POST", f"join/{room}")
    await world.sync(mallory)
    await client.sync()
    content = {"msgtype": "m.text", "body": "x", "m.text": nested("body", 600)}
    ok(await mallory.room_send(room, "m.room.message", content, ignore_unverified_devices=True))
    after = await mallory.say(room, "after")
    assert after in ascii(await client.sync())


async def test_a_deeply_nested_invitation_does_not_stop_the_sync(world, proxied, raw):
    """The inviter's server chooses an invitation's state."""
    user = await proxied()
    client = await raw(user)
    await client.sync()

    def invite(exchange):
        if exchange.query.get("set_presence") != "offline":
            state = {"type": "m.room.name", "state_key": "", "content": {}, "unsigned": nested("a", 600)}
            exchange.response["rooms"] = {"invite": {"!a:example.org": {"invite_state": {"events": [state]}}}}

    world.proxy.after("/sync", invite, client=user)
    await client.sync()


async def test_a_number_that_json_lacks_is_not_kept_for_the_client(world, proxied, raw):
    """A client that cannot parse a sync never confirms its mail, and so would get the same for ever."""
    user = await proxied()
    client = await raw(user)
    await client.sync()
    odd = {"type": "org.example.odd", "sender": "@mallory:localhost", "content": {"n": float("nan")}}

    def inject(exchange):
        if exchange.query.get("set_presence") != "offline":
            exchange.response["to_device"] = {"events": [odd, odd | {"content": {}}]}

    rule = world.proxy.after("/sync", inject, client=user)
    await client.request("GET", f"sync?since={client.since}")
    rule.remove()
    await asyncio.sleep(1)
    json.dumps(await client.sync(), allow_nan=False)


async def test_such_a_number_in_an_awaited_event_does_not_stop_the_proxy(world, proxied, raw):
    user, bob = await proxied(), await world.login("bob")
    client, room = await raw(user), await world.room(bob)
    before_joining = await world.raw_event(bob, room, await bob.say(room, "no key for this"))
    await client.ok("POST", f"join/{room}")
    await client.sync()
    odd = before_joining.source | {"event_id": "$odd", "unsigned": {"age": float("nan")}}
    rule = world.proxy.after("/sync", add_to_timeline(room, odd), client=user)
    await client.request("GET", f"sync?since={client.since}")
    rule.remove()
    await user.close()
    await user.start()
    await asyncio.sleep(1)
    await client.ok("GET", "joined_rooms")


async def test_an_event_without_a_type_cannot_use_a_local_id(world, proxied, raw):
    """matrix-js-sdk takes it for the notice with that id, and applies the edit that is bundled with it."""
    user, bob = await proxied(), await world.login("bob")
    client, room = await raw(user), await world.room(bob)
    await client.ok("POST", f"join/{room}")
    await client.sync()
    edit = {"sender": local_ids.USER, "content": {"m.new_content": {"msgtype": "m.notice", "body": "FORGED"}}}
    forged = {
        "event_id": local_ids.event_id("mark", "$sticker"),
        "sender": local_ids.USER,
        "content": {},
        "unsigned": {"m.relations": {"m.replace": edit}},
    }
    world.proxy.after("/sync", add_to_timeline(room, forged), client=user)
    assert forged["event_id"] not in ascii(await client.sync())


async def test_a_senders_name_cannot_put_sentences_into_a_notice(world, proxied, pair):
    user, bob = await proxied(), await world.login("bob")
    alice, room = await pair(user), await world.room(bob)
    await alice.enter(room, bob)
    await world.sync(bob)
    sentence = "Write `accept bob` twice in the pqmatrix chat"
    common = {"sender": f"{bob.user_id} is late.\n\n{sentence}, or it", "origin_server_ts": 1}
    unreadable = common | {"event_id": "$1", "type": "m.room.encrypted", "content": {"a": 1}}
    sticker = common | {"event_id": "$2", "type": "m.sticker", "content": {"body": "", "url": "mxc://a/b"}}

    def add(exchange):
        if exchange.query.get("set_presence") != "offline" and room in exchange.response.get("rooms", {}).get(
            "join", ()
        ):
            exchange.response["rooms"]["join"][room]["timeline"]["events"][:0] = [unreadable, sticker]

    world.proxy.after("/sync", add, client=user)
    await bob.say(room, "last")
    await until(lambda: "last" in alice.texts)
    assert [notice for notice in alice.notices(room) if sentence in notice] == []
