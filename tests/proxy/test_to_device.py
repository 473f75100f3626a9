"""A client's own encrypted to-device messages, such as the keys of a call."""

import nio

from support.world import ok, until


async def test_one_that_fails_is_sent_by_the_clients_retry(world, proxied, pair):
    user, bob = await proxied(), await world.login("bob", stock=True)
    alice, room = await pair(user), await world.room(bob)
    await alice.enter(room, bob)
    ok(await alice.keys_claim({bob.user_id: [bob.device_id]}))
    device = alice.device_of(bob)
    session = alice.olm.session_store.get(device.curve25519)
    content = alice.olm._olm_encrypt(session, device, "io.element.call.encryption_keys", {"room_id": room})
    message = nio.ToDeviceMessage("m.room.encrypted", bob.user_id, bob.device_id, content)

    rule = world.proxy.before("/keys/claim", lambda exchange: exchange.fail(502), client=user)
    first = await alice.to_device(message, "same")
    assert rule.hits
    rule.remove()
    if isinstance(first, nio.ErrorResponse):
        ok(await alice.to_device(message, "same"))
    await until(lambda: (bob.user_id, bob.device_id) in world.classical_olm(), timeout=15)
