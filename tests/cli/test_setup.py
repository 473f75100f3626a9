"""`setup` and `revoke`."""

from pqmatrix._cli.exit_codes import Exit


async def test_one_key_sets_up_the_next_device_and_revokes_the_lost_one(world, person, pair, tmp_path):
    alice, bob, _ = pair
    first = await alice.json("setup")
    assert first | {"recovery_key": None} == {"set_up": True, "recovery_key": None, "vault": True, "restored": 0}
    assert (await alice.json("setup"))["recovery_key"] is None
    await alice("send", "Plans", "before the loss")

    laptop = await person("laptop", like=alice)
    await laptop.fails(Exit.USAGE, "No recovery key", "setup")
    await laptop.fails(Exit.FAILED, "Wrong recovery key", "setup", stdin="PQV1" + "A" * 52)
    (file := tmp_path / "key.txt").write_bytes(b"\xef\xbb\xbf" + first["recovery_key"].lower().encode() + b"\r\n")
    result, shown = (await laptop("setup", "--secret-file", file, "--show-account-key", "--json")).json
    assert (result["restored"], result["recovery_key"], shown["account_key"][:2]) == (1, None, "Es")
    assert "before the loss" in (await laptop("history", "Plans")).out

    lost = alice.login["device_id"]
    await laptop.fails(Exit.USAGE, lost, "revoke", "NO SUCH")
    wrong = await laptop("revoke", lost, "--secret-file", file, "--log-out", "--json", stdin="wrong", code=Exit.LOGIN)
    assert wrong.json == [{"device_id": lost, "revoked": True, "logged_out": False}]
    await bob("send", "Plans", "after the loss")
    assert [line["type"] for line in await alice.hears()][-1] == "unreadable"
    assert (await laptop.hears())[-1]["body"] == "after the loss"
    assert (await laptop.json("revoke", lost, "--secret-file", file, "--log-out", stdin=alice.password))["logged_out"]
    await alice.fails(Exit.LOGIN, "token", "status")


async def test_an_account_with_two_keys_needs_both_once(person):
    alice = await person("alice")
    account_key = (await alice.json("cross-sign"))["recovery_key"]
    vault_key = (await alice.json("vault", "create", "--no-passphrase"))["recovery_key"]
    assert (await alice.json("setup", stdin=f"{vault_key}\n{account_key}"))["recovery_key"] is None
    assert (await (await person("laptop", like=alice)).json("setup", stdin=vault_key))["vault"]
    await alice.fails(Exit.FAILED, "refused the password", "setup", "--replace", stdin=f"{vault_key}\nwrong")
    assert (await alice.json("setup", "--replace", stdin=f"{vault_key}\n{alice.password}"))["set_up"]


async def test_a_set_up_that_broke_off_shows_its_key_and_goes_on_with_it(world, person):
    alice = await person("alice")

    def ask_for_approval(exchange):
        exchange.status = 401
        exchange.response = {"flows": [{"stages": ["m.oauth"]}], "params": {"m.oauth": {"url": "https://a.test/ok"}}}

    world.proxy.before("/device_signing/upload", ask_for_approval, times=2)
    refused = await alice("setup", stdin="no", code=Exit.REFUSED)
    assert (refused.out, "https://a.test/ok" in refused.err) == ("", True)
    world.proxy.before("/vault/create", lambda exchange: exchange.fail(), times=1)
    [broken] = (await alice("setup", "--json", stdin="yes", code=Exit.FAILED)).json
    assert not broken["set_up"]
    assert (await alice.json("setup", stdin=broken["recovery_key"]))["vault"]
