"""Nothing that a member writes in their own state hides them from the client."""

import json

from support.world import ok

DISGUISES = {
    "a local id as `redacts`": {"redacts": "$pqmatrix.x"},
    "a verification's `msgtype`": {"msgtype": "m.key.verification.request"},
    "a local id as the name": {"displayname": "Mallory:proxy.invalid"},
}


async def test_a_member_shows_whatever_their_join_holds(world, proxied, raw):
    user, mallory = await proxied(), await world.login("mallory", stock=True)
    client, room, hidden = await raw(user), await world.room(mallory), []
    await client.ok("POST", f"join/{room}")
    await client.sync()
    for name, fields in DISGUISES.items():
        content = {"membership": "join", **fields}
        join = ok(await mallory.room_put_state(room, "m.room.member", content, mallory.user_id)).event_id
        members = (await client.ok("GET", f"rooms/{room}/members"))["chunk"]
        is_shown = {
            "sync": join in json.dumps(await client.sync()),
            "members": mallory.user_id in (event["state_key"] for event in members),
            "joined_members": mallory.user_id in (await client.ok("GET", f"rooms/{room}/joined_members"))["joined"],
        }
        hidden += [f"{name}, in {place}" for place in is_shown if not is_shown[place]]
    assert hidden == []
