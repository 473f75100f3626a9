"""An event whose key is late appears when the key comes, whatever else waits for that key."""

import json

from support.world import until


async def test_a_copy_by_another_member_does_not_keep_a_late_message_away(world, proxied, pair):
    user, bob, mallory = await proxied(), *await world.people("bob", "mallory")
    alice, room, held = await pair(user), await world.room(bob, mallory, mode="required"), []
    await alice.enter(room, bob)
    await world.sync(bob)

    def hold(exchange):
        held.append((exchange.path, exchange.request))
        exchange.status, exchange.response = 200, {}

    rule = world.proxy.before("/sendToDevice/", hold, client=bob)
    late = await world.raw_event(mallory, room, await bob.say(room, "late"))
    await world.post(mallory, room, late.source["content"])
    await until(lambda: sum("cannot be read" in text for text in alice.notices(room)) == 2)
    rule.remove()
    headers = {"Authorization": f"Bearer {bob.access_token}", "Content-Type": "application/json"}
    for path, body in held:
        async with await bob.send("PUT", path, json.dumps(body), headers):
            pass
    await bob.say(room, "with the same key")
    await until(lambda: "with the same key" in alice.texts)
    await until(lambda: "late" in alice.texts, timeout=35)
