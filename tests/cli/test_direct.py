"""Direct chats, and that a message for one person reaches nobody else."""

from pqmatrix._cli.exit_codes import Exit
from support.world import encryption, ok


async def test_both_sides_find_the_one_chat_by_the_others_id(world, person):
    alice, bob = await person("alice"), await person("bob")
    await alice.fails(Exit.USAGE, "no direct chat", "history", bob.user_id)
    await alice.fails(Exit.USAGE, "knows no @nobody-at-all", "send", "@nobody-at-all", "hello")
    sent = await alice("send", bob.user_id, "hello")
    assert (sent.out, "Started a direct chat" in sent.err) == (f"Sent to {bob.user_id}, post-quantum.\n", True)

    [invitation] = await bob.hears()
    room = invitation["room_id"]
    assert invitation["is_direct"]
    assert (await bob.json("send", alice.user_id.partition(":")[0], "hi"))["room_id"] == room
    assert [message["body"] for message in (await bob("history", alice.user_id, "--json")).json] == ["hello", "hi"]
    listed = [exchange.request for exchange in world.proxy.seen("/account_data/m.direct") if exchange.method == "PUT"]
    assert listed == [{bob.user_id: [room]}, {alice.user_id: [room]}]

    found = await alice.json("room", "direct", bob.user_id)
    assert (found["outcome"], found["room_id"], found["direct_with"]) == ("found", room, bob.user_id)
    assert {member["role"] for member in await bob.json("room", "members", alice.user_id)} <= {"admin", "creator"}


async def test_a_message_for_one_person_goes_nowhere_else(world, person):
    alice = await person("alice")
    bob, eve = await world.people("bob", "eve")
    room = (await alice.json("send", bob.user_id, "hello"))["room_id"]
    ok(await bob.join(room))

    # A room cannot take a person's place by its name.
    short = bob.user_id.partition(":")[0]
    for name in (short, bob.user_id):
        lure = ok(await eve.room_create(name=name, invite=[alice.user_id], initial_state=[encryption()])).room_id
        await alice("room", "join", lure)
    await alice.fails(Exit.USAGE, "fits a user and a room", "send", short, "psst")
    assert (await alice.json("send", bob.user_id, "psst"))["room_id"] == room
    ok(await eve.room_put_state(lure, "m.room.name", {"name": "@nobody"}))
    assert (await alice.json("send", "@nobody", "only a room has this name"))["room_id"] == lure

    def point_at_lure(exchange):
        exchange.response["account_data"] = {"events": [{"type": "m.direct", "content": {bob.user_id: [lure]}}]}

    world.proxy.after("/sync", point_at_lure)
    await alice.fails(Exit.REFUSED, f"{eve.user_id} is in it too", "send", bob.user_id, "psst")
    world.proxy.reset()

    ok(await bob.room_invite(room, eve.user_id))
    await alice.fails(Exit.REFUSED, f"{eve.user_id} is in it too", "send", bob.user_id, "psst")

    def hide_from_nio(exchange):
        for section in exchange.response.get("rooms", {}).get("join", {}).get(room, {}).values():
            for event in section.get("events", ()):
                if event.get("state_key") == eve.user_id:
                    event["content"]["displayname"] = 7

    world.proxy.after("/sync", hide_from_nio)
    await alice.fails(Exit.REFUSED, f"{eve.user_id} is in it too", "send", bob.user_id, "psst")
    world.proxy.reset()
    assert len(world.proxy.seen("/send/")) == 3

    assert "is in it too" in (await alice("send", room, "to all three")).err
    assert f"direct with {bob.user_id}, NOT PRIVATE" in (await alice("room", "list")).out
    fresh = await alice.json("room", "direct", bob.user_id)
    assert fresh["outcome"] == "created"
    assert (await alice.json("send", bob.user_id, "psst"))["room_id"] == fresh["room_id"] != room
