"""Someone who has used Element moves behind the proxy."""

from pqmatrix._proxy import local_ids, marks
from support.world import ok, until


async def test_the_old_key_backup_is_offered_read_as_classical_and_never_written(
    world, proxied, pair, js_sdk, tmp_path
):
    user = await proxied(start=False)
    assert "no key backup" in await user.command("import-history", stdin="anything", code=1)
    # As if pqmatrix had logged in only later, so that the key reaches it in no other way.
    world.proxy.after("/sync", lambda exchange: exchange.response.pop("to_device", None), client=user)
    old = await js_sdk(name=user.name)
    account_key = await old.do("createIdentity", None)
    await old.do("join", room := await world.room(await world.login("host")))
    await old.do("send", room, {"msgtype": "m.text", "body": "in the backup"})
    await old.do("backUp")
    await user.start()
    alice = await pair(user)
    await until(lambda: len(alice.notices(local_ids.ROOM)) == 2)
    assert all(words in alice.notices(local_ids.ROOM)[1] for words in ("import-history", old.device_id))

    async def history(room):
        page = ok(await alice.room_messages(room, alice.next_batch)).chunk
        return [event.body for event in page if event.sender == user.user_id and hasattr(event, "body")]

    assert await history(room) == []
    assert "no recovery key" in await user.command("import-history", stdin="wrong", code=1)
    assert await user.command("import-history", stdin=account_key) == [{"imported": 1}]
    assert await history(room) == [marks.CLASSICAL + "in the backup"]

    (export := tmp_path / "keys.txt").write_text(await old.do("exportKeys", "pässword"))
    assert "passphrase is wrong" in await user.command("import-history", "--file", export, stdin="wrong", code=1)
    await user.command("import-history", "--file", export, stdin="pässword")
    assert {e.method for e in world.proxy.seen("/room_keys/|/account_data/", user)} == {"GET"}
