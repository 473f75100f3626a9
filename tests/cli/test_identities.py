"""Shared history, changed identities and the `trust` setting, as the command shows them."""

from pqmatrix._cli.exit_codes import Exit
from support.people import PASSWORD, register
from support.world import ok


async def test_history_goes_to_signed_devices_and_is_marked(world, person):
    alice, carol, dave = await person("alice"), await person("carol"), await world.login("dave")
    await carol("cross-sign")
    await alice("room", "create", "Plans")
    await alice("send", "Plans", "before")
    invite = ("room", "invite", "Plans", carol.user_id, dave.user_id, "--share-history")
    await alice.fails(Exit.REFUSED, "not verified", *invite, "--verified-only")
    invited = await alice(*invite, "--json")
    assert invited.json[0]["history_devices"] == {carol.user_id: [carol.login["device_id"]], dave.user_id: []}
    assert f"{dave.user_id} got no history" in invited.err and "pqmatrix setup" in invited.err
    await dave.cross_sign()
    again = await alice.json("room", "invite", "Plans", dave.user_id, "--share-history")
    assert again["history_devices"] == {dave.user_id: [dave.device_id]}

    await carol("room", "join", "Plans")
    message = await carol.json("history", "Plans")
    assert (message["body"], message["shared_by"], message["verified"]) == ("before", alice.user_id, False)
    assert f"  ! shared by {alice.user_id}\n  | before" in (await carol("history", "Plans")).out


async def test_cross_signed_trust_verified_only_and_a_changed_identity(world, person, home):
    (home / "config.toml").write_text('trust = "Cross-Signed"')
    alice = await person("alice")
    bob, unsigned = map(world.open, await register(world, 2))
    await world.sync(bob, unsigned)
    await bob.cross_sign()
    room = (await alice.json("room", "create", "Plans", "--invite", bob.user_id))["room_id"]
    ok(await bob.join(room))
    await alice.fails(Exit.REFUSED, f"{bob.user_id} is not verified", "send", "Plans", "secret", "--verified-only")
    await alice("room", "rekey", "Plans", "--verified-only")
    assert not [e for e in world.proxy.seen("/sendToDevice/") if e.to_device_type != "m.room_key.withheld"]
    assert "1 device got no key" in (await alice("send", "Plans", "first")).err
    await world.sync(bob, unsigned)
    assert (bob.texts, unsigned.texts) == (["first"], [])
    # Once Bob can read on a verified device, the one that he never signed holds nothing up.
    await alice("verify", bob.user_id, bob.device_id, "--fingerprint", bob.pq_fingerprint())
    await alice("send", "Plans", "secret", "--verified-only")
    await world.sync(bob, unsigned)
    assert (bob.texts, unsigned.texts) == (["first", "secret"], [])

    await bob.say(room, "pay 10")
    assert (await alice.hears())[-1]["sender_trust"] == "verified"
    await unsigned.cross_sign(replace=True, password=PASSWORD)
    await unsigned.say(room, "it is me")
    heard = await alice("listen", "--once")
    assert f"verify {bob.user_id} --accept" in heard.err
    assert "  ! the sender's identity has changed\n  | it is me" in heard.out
    sent = await alice("send", "Plans", "second", "--json")
    assert (sent.json[0]["changed_identities"], "has changed" in sent.err) == ([bob.user_id], True)
    [status] = (await alice.json("status"))["rooms"]
    assert status["changed_identities"] == [bob.user_id]
    assert {blocker["obstacle"] for blocker in status["blockers"]} == {"owner_changed"}
