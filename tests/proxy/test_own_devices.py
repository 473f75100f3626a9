"""The account's other devices: none is hidden from the client, and one that it blocks gets no key."""

import asyncio

import nio

from pqmatrix._proxy import local_ids
from support.local_proxy import ACCOUNT_PASSWORD
from support.world import ok, readable, until


async def test_a_device_under_the_proxys_id_is_shown_and_can_be_deleted(world, proxied, pair, raw):
    user = await proxied()
    alice, client = await pair(user), await raw(user)
    await until(lambda: len(alice.notices(local_ids.ROOM)) == 2)
    before = (await client.keys_of(user.user_id))["device_keys"][user.user_id]

    visitor = nio.AsyncClient(world.server.url, user.user_id, local_ids.DEVICE)
    login = ok(await visitor.login(ACCOUNT_PASSWORD))
    await visitor.close()
    invented = world.open((login.user_id, login.device_id, login.access_token), stock=True)
    await invented.catch_up()
    await client.sync()
    await alice.ask("devices", local_ids.DEVICE)

    after = (await client.keys_of(user.user_id))["device_keys"][user.user_id]
    is_shown = len(after) > len(before) or any("⚠" in text for text in alice.notices(local_ids.ROOM)[2:])
    # The server asks for the account's password.
    deletion = await client.request("DELETE", f"devices/{next(iter(after.keys() - before), local_ids.DEVICE)}", {})
    assert (is_shown, deletion.status) == (True, 401)


async def test_a_blocked_device_cannot_ask_for_other_senders_keys(world, proxied, pair):
    user, bob = await proxied(), await world.login("bob")
    stolen = world.open(world.server.provision([user.name])[0])
    await stolen.catch_up()
    alice, room = await pair(user), await world.room(bob, mode="required")
    await alice.enter(room, bob, stolen)
    await alice.ask(f"fingerprint {user.user_id} {stolen.device_id} {stolen.pq_fingerprint()}", "now verified")
    await world.sync(stolen, bob)
    stolen.verify_pq_fingerprint(stolen.device_of(user), (await user.command("fingerprint"))[0]["fingerprint"])

    for client in (alice, bob):
        client.blacklist_device(client.device_of(stolen))
    await alice.say(room, "my phone was stolen")
    event = await world.raw_event(stolen, room, await bob.say(room, "secret"))
    await until(lambda: "secret" in alice.texts)
    ok(await stolen.request_room_key(event))
    # This arrives after any answer to that request.
    await asyncio.sleep(1)
    await user.command("send", room, "last")
    await until(lambda: "last" in stolen.labels, stolen)
    assert not readable(stolen, event)
