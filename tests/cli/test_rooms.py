import secrets

from pqmatrix._cli.exit_codes import Exit


async def test_rooms_by_name_alias_and_id_and_what_holds_them_back(world, person):
    alice, old = await person("alice"), await world.login("old", stock=True)
    alias = f"plans-{secrets.token_hex(4)}"
    room_id = (await alice.json("room", "create", "Plans", "--mode", "Preferred", "--alias", alias))["room_id"]
    await alice("room", "invite", f"#{alias}", old.user_id[1:].split(":")[0])
    assert (await alice.json("send", "plans", "hello"))["protection"] == "classical"
    [room] = (await alice.json("status"))["rooms"]
    assert [(b["device_id"], b["obstacle"]) for b in room["blockers"]] == [(old.device_id, "classical")]

    assert "held back by" in (await alice("room", "policy", room_id, "required")).out
    assert "1 device got no key" in (await alice("send", "Plans", "hello")).err
    await alice.fails(Exit.REFUSED, "only tightens", "room", "policy", "Plans", "preferred")
    room = await alice.json("room", "rekey", "Plans", "--rotate")
    assert (room["protection"], room["mode"], bool(room["last_rekey"])) == ("post-quantum", "required", True)

    # An invite cannot take over a name.
    other = (await old.room_create(name="Plans", invite=[alice.user_id])).room_id
    rows = await alice.json("room", "list")
    assert [(row["room_id"], row["inviter"]) for row in rows] == [(room_id, None), (other, old.user_id)]
    assert (await alice.json("room", "policy", "Plans"))["room_id"] == room_id
    await alice.fails(Exit.USAGE, "only invited", "send", other, "hello")
    await alice("room", "join", other)
    await alice.fails(Exit.USAGE, "2 rooms are called", "send", "Plans", "hello")
    await alice("room", "leave", other)
    assert other not in (await alice("room", "list")).out
    await alice.fails(Exit.USAGE, "no room", "send", "Nowhere", "hello")
    await alice.fails(Exit.USAGE, "not a user", "room", "create", "x", "--invite", "bob@example.org")


async def test_an_authenticated_room_works_from_the_first_message(person):
    alice, bob = await person("alice"), await person("bob")
    await alice("room", "create", "Signed", "--mode", "authenticated", "--invite", bob.user_id)
    await bob("room", "join", "Signed")
    assert "no key" not in (await bob("send", "Signed", "first")).err
    assert "no key" not in (await alice("send", "Signed", "x" * 43_998)).err
    assert [len(message["body"]) for message in await bob.hears()] == [5, 43_998]
