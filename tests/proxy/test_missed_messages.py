"""A client gets what it has missed, although the machine's own stream is ahead of its."""

from support.world import ok


async def test_one_from_before_the_room_was_authenticated(world, proxied, raw):
    user, bob = await proxied(), await world.login("bob")
    client, room = await raw(user), await world.room(bob, mode="required")
    await client.ok("POST", f"join/{room}")
    await client.sync()
    await world.sync(bob)
    await user.close()
    missed = await bob.say(room, "missed")
    ok(await bob.room_set_pq_policy(room, "authenticated"))
    await user.start()
    timeline = (await client.sync())["rooms"]["join"][room]["timeline"]["events"]
    assert missed in [event["event_id"] for event in timeline]
