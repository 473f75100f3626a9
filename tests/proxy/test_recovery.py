"""Late keys, a proxy that was down, a login that has ended, and a slow first sync."""

import asyncio
import contextlib
import json

import nio
import pytest

from pqmatrix._proxy import local_ids
from support.world import ok, until


async def room_of_two(world, proxied, pair):
    user, bob = await proxied(), await world.login("bob")
    alice, room = await pair(user), await world.room(bob, mode="required")
    await alice.enter(room, bob)
    await world.sync(bob)
    return user, alice, bob, room


async def test_a_message_whose_key_comes_a_minute_late_appears_once_in_each_client(world, proxied, pair):
    user, alice, bob, room = await room_of_two(world, proxied, pair)
    laptop, held = await pair(user), []

    def hold(exchange):
        held.append((exchange.path, exchange.request))
        exchange.status, exchange.response = 200, {}

    rule = world.proxy.before("/sendToDevice/", hold, client=bob)
    late, deleted = await bob.say(room, "late"), await bob.say(room, "deleted meanwhile")
    for client in (alice, laptop):
        await until(lambda: sum("cannot be read" in text for text in client.notices(room)) == 2)  # noqa: B023
    ok(await bob.room_redact(room, deleted))
    await asyncio.sleep(30)
    await user.kill()
    await user.start()
    await asyncio.sleep(30)
    rule.remove()
    headers = {"Authorization": f"Bearer {bob.access_token}", "Content-Type": "application/json"}
    for path, body in held:
        async with await bob.send("PUT", path, json.dumps(body), headers):
            pass

    await until(lambda: alice.texts and laptop.texts)
    await bob.say(room, "last")
    await until(lambda: alice.texts[-1] == laptop.texts[-1] == "last")
    for client in (alice, laptop):
        assert (client.texts, client.unreadable) == (["late", "last"], [])
        assert next(event for event in client.heard if event.body == "late").event_id == late
        placeholders = {e.event_id for e in client.heard if "cannot be read" in e.body}
        assert placeholders < {e.redacts for _, e in client.events if isinstance(e, nio.RedactionEvent)}


async def test_200_messages_from_while_it_was_down_appear_in_order(world, proxied, pair):
    user, alice, bob, room = await room_of_two(world, proxied, pair)
    await user.kill()
    for number in range(200):
        # More keys than one sync of the server's holds.
        if number < 120:
            bob.invalidate_outbound_session(room)
        await bob.say(room, str(number))
    await user.start()
    await until(lambda: len(alice.texts) >= 200)
    await bob.say(room, "200")
    await until(lambda: alice.texts[-1] == "200")
    assert (alice.texts, alice.unreadable) == (list(map(str, range(201))), [])


@pytest.mark.parametrize("soft", [True, False], ids=["expired", "deleted"])
async def test_an_ended_login_does_not_sign_the_client_out(world, proxied, pair, raw, soft):
    user, alice, bob, room = await room_of_two(world, proxied, pair)
    client = await raw(user)
    if soft:
        world.proxy.before("", lambda exchange: exchange.fail(401, "M_UNKNOWN_TOKEN", soft_logout=True), client=user)
    else:
        async with await bob.send(
            "POST", "/_matrix/client/v3/logout", "{}", {"Authorization": f"Bearer {user.access_token}"}
        ):
            pass
    await bob.say(room, "wakes the syncs")
    await until(lambda: "pqmatrix login" in user.errors)
    for method, path in (("GET", "sync"), ("GET", "joined_rooms"), ("PUT", f"rooms/{room}/send/m.room.message/1")):
        response = await client.request(method, path, {})
        assert (response.status, response.value["errcode"]) == (503, "M_UNKNOWN")
        assert "pqmatrix login" in response.value["error"]

    device_id = user.device_id
    await user.log_in()
    assert (user.device_id == device_id) == soft
    async with asyncio.timeout(40):
        while (await client.request("GET", "joined_rooms")).status != 200:
            await asyncio.sleep(0.2)
    await world.sync(bob)
    await bob.say(room, "welcome back")
    await alice.say(room, "still here")
    await until(lambda: "welcome back" in alice.texts and bob.texts, bob)
    assert (alice.logged_in, bob.texts) == (True, ["still here"])


async def test_a_long_first_sync_serves_its_retry_and_a_failing_machine_fails_the_client(world, proxied, raw):
    user = await proxied()
    client, may_answer = await raw(user), asyncio.Event()
    await until(lambda: world.proxy.seen("/keys/query", user))

    async def delay(exchange):
        if exchange.query.get("filter") == "{}":
            asked.append(exchange)
            await may_answer.wait()

    asked = []
    world.proxy.before("/sync", delay, client=user)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(client.request("GET", "sync?filter=%7B%7D"), 1)
    retry = asyncio.create_task(client.ok("GET", "sync?filter=%7B%7D&_cacheBuster=2"))
    await asyncio.sleep(0.5)
    may_answer.set()
    assert (local_ids.ROOM in (await retry)["rooms"]["join"], len(asked)) == (True, 1)

    def fail_the_machines(exchange):
        if exchange.query.get("set_presence") == "offline":
            exchange.fail(500)

    rule = world.proxy.after("/sync", fail_the_machines, client=user)
    await client.ok("POST", "createRoom")
    for status in (503, 200):
        async with asyncio.timeout(40):
            while (await client.request("GET", "sync")).status != status:
                await asyncio.sleep(0.1)
        rule.remove()
