"""A block in the client lasts until the client lifts it."""

import asyncio

from support.world import ok, readable, until


async def test_a_reaction_elsewhere_does_not_let_a_blocked_device_ask_for_keys(world, proxied, pair):
    user, bob = await proxied(), await world.login("bob")
    stolen = world.open(world.server.provision([user.name])[0])
    await stolen.catch_up()
    alice, room, other = await pair(user), *[await world.room(bob, mode="required") for _ in range(2)]
    for room_id in (room, other):
        await alice.enter(room_id, bob, stolen)
    await alice.ask(f"fingerprint {user.user_id} {stolen.device_id} {stolen.pq_fingerprint()}", "now verified")
    await world.sync(stolen, bob)
    stolen.verify_pq_fingerprint(stolen.device_of(user), (await user.command("fingerprint"))[0]["fingerprint"])

    for client in (alice, bob):
        client.blacklist_device(client.device_of(stolen))
    await alice.say(room, "my phone was stolen")
    # Clients send a reaction in the clear, so it says nothing of whom they block.
    relation = {"rel_type": "m.annotation", "event_id": await bob.say(other, "lunch?"), "key": "!"}
    ok(await alice.room_send(other, "m.reaction", {"m.relates_to": relation}, ignore_unverified_devices=True))

    event = await world.raw_event(stolen, room, await bob.say(room, "secret"))
    await until(lambda: "secret" in alice.texts)
    ok(await stolen.request_room_key(event))
    # This arrives after any answer to that request.
    await asyncio.sleep(1)
    await user.command("send", room, "last")
    await until(lambda: "last" in stolen.labels, stolen)
    assert not readable(stolen, event)
