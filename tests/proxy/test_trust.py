"""The client's blocks and warnings keep their meaning, and the chat with the proxy verifies for real."""

import asyncio

import nio

import pqmatrix
from pqmatrix._proxy import local_ids
from pqmatrix._session.verifier import Verifier
from proxy.forgery import replace_master_key
from support.world import PQ, encryption, ok, readable, until


def signers(keys, user_id, device_id):
    return keys["device_keys"][user_id][device_id]["signatures"][user_id].keys()


def is_cross_signed(keys, user_id, device_id):
    [self_signing] = keys["self_signing_keys"][user_id]["keys"]
    return self_signing in signers(keys, user_id, device_id)


async def test_a_blocked_device_gets_no_key_by_any_path(world, proxied, pair):
    user, bob, mallory = await proxied(), *await world.people("bob", "mallory")
    # A verified device of her own may otherwise ask for every key.
    old_phone = world.open(world.server.provision([user.name])[0])
    await old_phone.catch_up()
    alice, room = await pair(user), await world.room(bob, mallory, mode="required")
    await alice.enter(room, bob, mallory, old_phone)
    await alice.ask(f"fingerprint {user.user_id} {old_phone.device_id} {old_phone.pq_fingerprint()}", "now verified")
    await world.sync(old_phone)
    old_phone.verify_pq_fingerprint(old_phone.device_of(user), (await user.command("fingerprint"))[0]["fingerprint"])
    await alice.say(room, "for all")

    for blocked in (mallory, old_phone):
        alice.blacklist_device(alice.device_of(blocked))
    first = await alice.say(room, "first secret")
    await user.command("send", room, "from cron")
    second = await alice.say(room, "second secret")
    reaction = {"m.relates_to": {"rel_type": "m.annotation", "event_id": first, "key": "!"}}
    await user.command("send", room, "from cron again")
    third = ok(await alice.room_send(room, "m.reaction", reaction, ignore_unverified_devices=True)).event_id
    await until(lambda: len(bob.texts) == 5, bob, mallory, old_phone)
    assert set(bob.labels.values()) == {PQ}

    for blocked in (mallory, old_phone):
        events = [await world.raw_event(blocked, room, event_id) for event_id in (first, second, third)]
        for event in events:
            ok(await blocked.request_room_key(event))
        # This arrives after any answer to those requests.
        await asyncio.sleep(1)
        await user.command("send", room, f"last for {blocked.device_id}")
        await until(lambda: f"last for {blocked.device_id}" in blocked.labels, blocked)  # noqa: B023
        assert [readable(blocked, event) for event in events] == [False] * 3
        assert {"for all", "from cron"} <= blocked.labels.keys()


async def test_shadows_mirror_signatures_changes_and_verification(world, proxied, pair, raw):
    user, bob, nobody = await proxied(), *await world.people("bob", "nobody")
    await bob.set_up(pqmatrix.new_recovery_key())
    await user.command("setup")
    alice, client, room = await pair(user), await raw(user), await world.room(bob, nobody)
    await alice.enter(room, bob)
    # The server can make a device for any of its users, and cannot sign it.
    invented = await world.login("bob")
    await alice.meet(invented)

    keys = await client.keys_of(bob.user_id, nobody.user_id, user.user_id)
    assert [is_cross_signed(keys, bob.user_id, peer.device_id) for peer in (bob, invented)] == [True, False]
    assert nobody.user_id not in keys["master_keys"]
    assert user.user_id not in keys["master_keys"][bob.user_id]["signatures"]
    assert bob.olm.account.identity_keys["ed25519"] not in ascii(keys)
    refusal = await asyncio.gather(alice.say_to_verified(room, "x"), return_exceptions=True)
    assert isinstance(refusal[0], nio.OlmUnverifiedDeviceError)

    # Emoji, in the chat, with the real keys.
    verifier = Verifier(bob)
    asking = asyncio.create_task(alice.ask(f"verify {bob.user_id}", "Does"))
    await until(lambda: verifier.request, bob)
    theirs = verifier.take_request()
    emoji = asyncio.create_task(theirs.emoji())
    await until(lambda: emoji.done() and asking.done(), bob)
    assert asking.result().splitlines()[1:8] == [f"{symbol} {name}" for symbol, name in emoji.result()]
    confirming = asyncio.create_task(theirs.confirm())
    await alice.ask("yes", f"Verified {bob.user_id} as a person", bob)
    await until(confirming.done, bob)
    assert confirming.result().includes_person
    await client.sync()
    verified = await client.keys_of(bob.user_id)
    assert user.user_id in verified["master_keys"][bob.user_id]["signatures"]
    assert verified["master_keys"][bob.user_id]["keys"] == keys["master_keys"][bob.user_id]["keys"]

    # A new identity changes the shadow's, and nothing carries over.
    world.proxy.after("/keys/query", replace_master_key(bob.user_id), client=user)
    await world.login("bob")
    await until(lambda: "has changed" in alice.notices(local_ids.ROOM)[-1] and "has changed" in alice.notices(room)[-1])
    assert bob.user_id in (await client.sync())["device_lists"]["changed"]
    changed = await client.keys_of(bob.user_id)
    assert changed["master_keys"][bob.user_id]["keys"] != keys["master_keys"][bob.user_id]["keys"]
    assert user.user_id not in changed["master_keys"][bob.user_id]["signatures"]
    assert not is_cross_signed(changed, bob.user_id, bob.device_id)
    await alice.ask(f"accept {bob.user_id}", "same command again")
    await alice.ask(f"accept {bob.user_id}", "Accepted the change")


async def test_new_keys_under_a_device_id_change_the_shadow_and_an_upgrade_does_not(world, proxied, pair, raw):
    user, bob = await proxied(), await world.login("bob", stock=True)
    alice, client, room = await pair(user), await raw(user), await world.room(bob)
    await alice.enter(room, bob)
    alice.verify_device(alice.device_of(bob))
    for device in alice.device_store.active_user_devices(user.user_id):
        alice.verify_device(device)

    async def shadow_keys():
        await client.sync()
        return (await client.keys_of(bob.user_id))["device_keys"][bob.user_id][bob.device_id]["keys"]

    first = await shadow_keys()
    bob = await world.restart(bob)
    await world.sync(bob)
    await until(lambda: "are post-quantum" in alice.notices(room)[-1])
    assert await shadow_keys() == first
    await alice.say_to_verified(room, "after the upgrade")
    await bob.say(room, "from the verified device")
    await until(lambda: alice.texts and bob.texts, bob)
    assert (alice.heard[-1].verified, bob.labels["after the upgrade"]) == (True, PQ)

    impostor = world.open(bob.account)
    await impostor.catch_up()
    await impostor.keys_upload()
    assert await shadow_keys() != first
    secret = await alice.say(room, "for the old keys")
    forged = await impostor.say(room, "from other keys")
    # nio refuses an event in a verified device's name that comes with other keys.
    await until(lambda: forged in (event.event_id for event in alice.unreadable), impostor)
    assert not readable(impostor, await world.raw_event(impostor, room, secret))


async def test_the_chat_offers_status_policy_and_rekey(world, proxied, pair):
    user, bob, carol = await proxied(), await world.login("bob"), await world.login("carol", stock=True)
    phone = world.open(world.server.provision([user.name])[0], stock=True)
    await phone.catch_up()
    alice = await pair(user)
    await until(lambda: len(alice.notices(local_ids.ROOM)) == 2)
    assert all(words in alice.notices(local_ids.ROOM)[1] for words in ("pqmatrix setup", phone.device_id))
    invited = {"invite": [bob.user_id, carol.user_id], "initial_state": [encryption()]}
    room = ok(await alice.room_create(name="Big plans", **invited)).room_id
    await until(lambda: alice.notices(room))

    before = len(world.proxy.log)
    assert "policy ROOM" in await alice.ask("Help", "this list")
    assert "[classical] Big plans (preferred)" in await alice.ask("status", user.device_id)
    assert f"{carol.user_id} {carol.device_id}: the device does not" in await alice.ask("status big PLANS", room)
    await alice.ask("policy Big plans", "Write it like this")
    await alice.ask("rekey Nowhere", "no such room")
    await alice.ask("yes", "no emoji")
    await alice.ask("policy Big plans required", "post-quantum (policy: required)")
    await until(lambda: f"{carol.user_id} cannot read them" in alice.notices(room)[-1])
    await alice.ask("policy Big plans preferred", "only tightens")
    await alice.ask(f"rekey {room}", "Rekeyed Big plans")
    assert f"{bob.device_id}: post-quantum, unverified" in await alice.ask(f"devices {bob.user_id}", bob.device_id)
    assert not any("/send/" in e.path or local_ids.SERVER in e.path for e in world.proxy.log[before:])


async def test_verified_only_holds_behind_the_proxy(world, proxied, pair):
    user, bob = await proxied(start=False), await world.login("bob")
    (user.home / "config.toml").write_text("verified_only = true\n")
    await user.start()
    alice, room = await pair(user), await world.room(bob)
    await alice.enter(room, bob)
    assert "is not verified" in (await alice.try_to_say(room, "too early")).message
    await until(lambda: any(notice.startswith("Not sent.") for notice in alice.notices(room)))
    await alice.ask(f"fingerprint {bob.user_id} {bob.pq_fingerprint()}", "now verified")
    await alice.say(room, "now")
    await until(lambda: bob.texts, bob)
    assert bob.labels == {"now": PQ}
