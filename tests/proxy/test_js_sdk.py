"""Stock matrix-js-sdk, with its own encryption, behind the proxy."""

import pqmatrix
from pqmatrix._proxy import marks
from proxy.forgery import replace_master_key
from support.world import PQ, until


def text(body):
    return {"msgtype": "m.text", "body": body}


async def test_it_talks_post_quantum_and_raises_its_own_warnings(world, proxied, js_sdk):
    user, bob = await proxied(), await world.login("bob")
    await bob.set_up(pqmatrix.new_recovery_key())
    alice, room = await js_sdk(user), await world.room(bob, mode="required")
    assert await alice.do("unlock", user.password)
    await alice.do("join", room)
    own = await alice.do("send", room, text("CANARY out"))
    await until(lambda: bob.texts, bob)
    assert bob.labels == {"CANARY out": PQ}
    genuine = await bob.say(room, "CANARY in")
    assert await alice.do("read", genuine) == text("CANARY in")
    assert [await alice.do("shield", event_id) for event_id in (own, genuine)] == [None, None]
    recorded = ascii([(e.path, e.query, e.request) for e in world.proxy.log])
    assert [secret for secret in ("CANARY", *await alice.do("keys")) if secret in recorded] == []
    assert not [e for e in world.proxy.seen("/account_data/|/room_keys|/device_signing", user) if e.method != "GET"]

    # The server can make a device for any of its users, and cannot sign it.
    invented = await world.login("bob")
    assert await alice.do("shield", await invented.say(room, "trust me")) == "UNSIGNED_DEVICE"

    def hide_devices(exchange):
        exchange.response["device_keys"].get(bob.user_id, {}).pop(hidden.device_id, None)

    hidden = world.open(world.provision("bob"))
    world.proxy.after("/keys/query", hide_devices, client=user)
    await hidden.catch_up()
    assert await alice.do("shield", await hidden.say(room, "from nowhere")) == "UNKNOWN_DEVICE"

    world.proxy.after("/keys/query", replace_master_key(bob.user_id), client=user)
    await world.login("bob")
    assert await alice.do("needsApproval", bob.user_id)
    assert await alice.do("shield", await bob.say(room, "after the change")) is not None


async def test_call_keys_cross_and_classical_messages_are_marked(world, proxied, js_sdk):
    users = [await proxied(name) for name in ("alice", "bob")]
    alice, bob, carol = await js_sdk(users[0]), await js_sdk(users[1]), await js_sdk()
    room = await world.room(await world.login("host"))
    for client in (alice, bob, carol):
        await client.do("join", room)
    kind, content = "io.element.call.encryption_keys", {"room_id": room, "key": "CANARY"}

    await alice.do("sendToDevice", kind, bob.user_id, users[1].device_id, content | {"device_id": alice.device_id})
    assert await bob.do("readToDevice", kind) == [content | {"device_id": users[0].device_id}, users[0].device_id]
    assert world.classical_olm() == []
    await carol.do("sendToDevice", kind, alice.user_id, users[0].device_id, content)
    assert await alice.do("readToDevice", kind) == [content, carol.device_id]
    await alice.do("sendToDevice", kind, carol.user_id, carol.device_id, content)
    assert await carol.do("readToDevice", kind) == [content, users[0].device_id]
    assert "CANARY" not in ascii([e.request for e in world.proxy.log])

    for client in (alice, bob):
        await carol.do("knows", client.user_id, users[client is bob].device_id)
    event_id = await carol.do("send", room, text("hello"))
    assert [await client.do("read", event_id) for client in (alice, bob)] == [text(marks.CLASSICAL + "hello")] * 2
