import asyncio

import nio

from pqmatrix._cli.exit_codes import Exit
from support.world import ok, until


async def trust(person):
    return [device["trust"] for device in await person.json("devices")]


async def test_fingerprints_and_the_rule_for_unverified_devices(pair, home):
    alice, bob, _ = pair
    await alice("send", "Plans", "before the rule")
    (home / "config.toml").write_text("verified_only = true")
    await alice.fails(Exit.REFUSED, f"--profile alice verify {bob.user_id}", "send", "Plans", "hello")
    verify = ("verify", bob.user_id, "--fingerprint")
    await alice.fails(Exit.REFUSED, "not the fingerprint", *verify, alice.login["fingerprint"])
    await alice(*verify, *(await bob("fingerprint")).out.split())
    assert (await alice("send", "Plans", "hello")).err == ""
    await alice("verify", bob.user_id, "--block")
    await alice("send", "Plans", "not for Bob")
    assert [message.get("body") for message in await bob.hears()] == ["before the rule", "hello", None]


async def test_emoji(pair):
    alice, bob, _ = pair
    for answer, code, outcome in (("n\n", Exit.REFUSED, ["unverified"]), ("y\n", Exit.OK, ["verified"])):
        waiting = await bob.start("verify", "--timeout", "60")
        (_, theirs), ours = await asyncio.gather(
            waiting.communicate(b"y\n"), alice("verify", bob.user_id, "--timeout", 60, stdin=answer, code=code)
        )
        assert waiting.returncode == code, theirs
        # An instant no can reach the other side before it has shown its emoji.
        if code is Exit.OK:
            assert ours.err.splitlines()[2] in theirs.decode().splitlines()
        assert await trust(alice) == await trust(bob) == outcome


async def identities(person):
    return [(row["identity"]["state"], row["identity"]["post_quantum"]) for row in await person.json("devices")]


async def test_two_people_compare_emoji(pair, person):
    alice, bob, _ = pair
    await alice("cross-sign")
    key = (await bob.json("cross-sign"))["recovery_key"]
    waiting = await bob.start("verify", "--timeout", "60")
    (out, theirs), ours = await asyncio.gather(
        waiting.communicate(b"y\n"), alice("verify", bob.user_id, "--timeout", 60, stdin="y\n")
    )
    assert out.decode().startswith(f"{alice.user_id} is verified"), theirs
    assert ours.err.splitlines()[2] in theirs.decode().splitlines()
    assert ours.out.startswith(f"{bob.user_id} is verified") and "not count in authenticated rooms" in ours.err
    assert await identities(alice) == await identities(bob) == [("verified", False)]

    phone = await person("phone", like=bob)
    await phone("cross-sign", stdin=key)
    assert await trust(alice) == ["verified", "verified"]


async def test_a_persons_fingerprint_and_a_changed_identity(pair, person):
    alice, bob, _ = pair
    await bob("cross-sign")
    phone = await person("phone", like=bob)
    await phone.fails(Exit.REFUSED, "setup", "fingerprint", "--person")
    verify = ("verify", bob.user_id)
    await alice.fails(Exit.REFUSED, "not the fingerprint", *verify, "--fingerprint", alice.login["fingerprint"])
    device = await alice.json(*verify, "--fingerprint", phone.login["fingerprint"])
    assert device == {"user_id": bob.user_id, "device_id": phone.login["device_id"], "trust": "verified"}
    digits = (await bob("fingerprint", "--person")).out.strip()
    identity = (await alice.json(*verify, "--fingerprint", digits))["identity"]
    assert identity == {"state": "verified", "fingerprint": digits, "post_quantum": True}
    await alice.fails(Exit.USAGE, "nothing to accept", *verify, "--accept")

    await bob("cross-sign", "--replace", stdin=bob.password)
    assert "CHANGED" in (await alice("devices")).out
    assert (await bob("fingerprint", "--person")).out in (await alice(*verify, "--accept")).out
    assert await identities(alice) == [("pinned", False)] * 2


async def test_a_peer_with_an_identity_that_answers_as_release_1_is_verified_as_a_device(world, person):
    alice, bob = await person("alice"), await world.login("bob")
    await alice("cross-sign")
    await bob.cross_sign()
    ok(await bob.join((await alice.json("room", "create", "Plans", "--invite", bob.user_id))["room_id"]))

    async def accept(event):
        ok(await bob.accept_key_verification(event.transaction_id))

    bob.add_to_device_callback(accept, nio.KeyVerificationStart)
    verifying = asyncio.create_task(alice("verify", bob.user_id, "--timeout", 60, stdin="y\n"))
    await until(lambda: any(sas.established_sas for sas in bob.key_verifications.values()), bob)
    ok(await bob.confirm_short_auth_string(*bob.key_verifications))
    await until(verifying.done, bob)
    assert "not verified as a person" in (await verifying).err
    assert (await trust(alice), await identities(alice)) == (["verified"], [("pinned", False)])


async def test_stock_nio_is_verified_by_numbers(world, person):
    alice, sam = await person("alice"), await world.login("sam", stock=True)
    room = (await alice.json("room", "create", "Plans", "--mode", "preferred", "--invite", sam.user_id))["room_id"]
    ok(await sam.join(room))
    await world.sync(sam)
    verifying = asyncio.create_task(alice("verify", sam.user_id, "--timeout", 60, stdin="y\n"))
    await until(lambda: sam.key_verifications, sam)
    [(transaction, sas)] = sam.key_verifications.items()
    ok(await sam.accept_key_verification(transaction))
    await until(lambda: sas.established_sas, sam)
    ok(await sam.confirm_short_auth_string(transaction))
    await until(verifying.done, sam)
    assert "  ".join(map(str, sas.get_decimals())) in (await verifying).err
    assert await trust(alice) == ["verified"]


async def test_own_devices_are_verified_without_a_room(person):
    alice = await person("alice")
    await alice.fails(Exit.USAGE, "has no other device", "verify", alice.user_id)
    laptop = await person("laptop", like=alice)
    await alice("verify", alice.user_id, "--fingerprint", laptop.login["fingerprint"])
    assert (await trust(alice), await trust(laptop)) == (["verified"], ["unverified"])

    phone = await person("phone", like=alice)
    waiting = await laptop.start("verify", "--timeout", "60")
    verify = ("verify", alice.user_id, laptop.login["device_id"], "--timeout", 60)
    (_, theirs), _ = await asyncio.gather(waiting.communicate(b"y\n"), phone(*verify, stdin="y\n"))
    assert waiting.returncode == Exit.OK, theirs
    assert sorted(await trust(phone)) == sorted(await trust(laptop)) == ["unverified", "verified"]


async def test_cross_signing_replaces_keys_only_when_asked(person):
    alice = await person("alice")
    key = (await alice.json("cross-sign"))["recovery_key"]
    assert (await alice.json("cross-sign"))["recovery_key"] is None
    laptop = await person("laptop", like=alice)
    await laptop.fails(Exit.USAGE, "No recovery key", "cross-sign")
    assert (await laptop.json("cross-sign", stdin=key))["recovery_key"] is None
    assert (await laptop.json("cross-sign", "--renew", stdin=f"{alice.password}\n{key}"))["recovery_key"] is None
    await laptop.fails(Exit.FAILED, "refused the password", "cross-sign", "--replace", stdin="wrong")
    assert (await laptop.json("cross-sign", "--replace", stdin=alice.password))["recovery_key"] not in (None, key)


async def test_a_lost_device_is_restored_from_the_vault(person):
    alice = await person("alice")
    await alice("room", "create", "Notes")
    await alice("send", "Notes", "first")
    await alice.fails(Exit.REFUSED, "would be lost", "logout")
    await alice.fails(Exit.FAILED, "no vault", "vault", "restore")
    key = (await alice.json("vault", "create", stdin="old passphrase\n"))["recovery_key"]
    await alice("vault", "passphrase", stdin=f"{key}\nnew passphrase\n")
    await alice("room", "rekey", "Notes")
    await alice("send", "Notes", "second")
    assert (await alice.json("logout"))["backed_up"]
    assert not alice.folder.exists()

    alice = await person("alice", like=alice)
    assert (await alice("history", "Notes")).out.count("[unreadable") == 2
    await alice.fails(Exit.FAILED, "Wrong passphrase", "vault", "restore", stdin="old passphrase")
    await alice("vault", "restore", stdin="new passphrase")
    messages = (await alice("history", "Notes", "--json")).json
    assert [(m["body"], m["protection"]) for m in messages] == [("first", "post-quantum"), ("second", "post-quantum")]
    assert (await alice.json("vault", "backup"))["pending_keys"] == 0
    await alice("vault", "delete", code=Exit.REFUSED)
    await alice("vault", "delete", "--yes")
    assert not (await alice.json("vault"))["exists"]
