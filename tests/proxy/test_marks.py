"""What is not post-quantum is marked, in every form and place in which a client shows it."""

from urllib.parse import quote

from pqmatrix._proxy import local_ids, marks
from support.world import ok

LOCATION = {"msgtype": "m.location", "body": "here", "geo_uri": "geo:1,2"}


def text(body):
    return {"msgtype": "m.text", "body": body}


async def room_with_stock_member(world, proxied, raw):
    user, bob = await proxied(), await world.login("bob", stock=True)
    client, room = await raw(user), await world.room(bob)
    await client.ok("POST", f"join/{room}")
    await world.sync(bob)
    await client.sync()
    return client, bob, room


def has_notice(value, event_id):
    return local_ids.event_id("mark", event_id) in ascii(value)


def test_a_files_name_cannot_hide_its_caption():
    """Element shows a caption only if it differs from the name."""
    picture = {"msgtype": "m.image", "body": "a.png", "filename": marks.CLASSICAL + "a.png", "url": "mxc://a/b"}
    shown = marks.marked(picture, marks.CLASSICAL)
    assert shown["filename"] != shown["body"]


async def test_a_bundled_edit_is_marked_or_left_out_whatever_its_type(world, proxied, raw):
    """matrix-js-sdk puts the `m.new_content` of any bundled object in the place of the message."""
    client, bob, room = await room_with_stock_member(world, proxied, raw)
    event_id, shown = await bob.say(room, "genuine"), {}
    await client.sync()
    kinds = {"no type": {}, "state": {"type": "x", "state_key": ""}, "redaction": {"type": "m.room.redaction"}}
    for name, fields in kinds.items():
        content = {"m.new_content": text("FORGED"), "m.relates_to": {"rel_type": "m.replace", "event_id": event_id}}
        edit = {"event_id": "$edit", "sender": bob.user_id, "origin_server_ts": 1, "content": content} | fields

        def bundle(exchange, edit=edit):
            exchange.response["unsigned"] = {"m.relations": {"m.replace": edit}}

        world.proxy.after("/event/", bundle, times=1)
        shown[name] = await client.ok("GET", f"rooms/{room}/event/{quote(event_id)}")
    assert [name for name, event in shown.items() if "'FORGED'" in ascii(event)] == []


async def test_a_message_without_text_has_its_notice_in_every_timeline(world, proxied, raw):
    client, bob, room = await room_with_stock_member(world, proxied, raw)

    async def send(content, event_type="m.room.message"):
        return ok(await bob.room_send(room, event_type, content, ignore_unverified_devices=True)).event_id

    root = await bob.say(room, "root")
    plain = await send(LOCATION)
    in_thread = await send(LOCATION | {"m.relates_to": {"rel_type": "m.thread", "event_id": root}})
    # Without a target it is no edit, and Element shows the location.
    no_edit = await send(LOCATION | {"m.relates_to": {"rel_type": "m.replace"}, "m.new_content": text("x")})
    # matrix-js-sdk applies a bundled edit of any type.
    edit = await send({"m.relates_to": {"rel_type": "m.replace", "event_id": root}, "m.new_content": LOCATION}, "x.y")

    history = await client.ok("GET", f"rooms/{room}/messages?dir=b")
    context = await client.ok("GET", f"rooms/{room}/context/{quote(plain)}")
    thread = await client.ok("GET", f"/_matrix/client/v1/rooms/{room}/relations/{quote(root)}?recurse=true")
    places = {
        "history": (history, plain),
        "permalink": (context, plain),
        "thread": (thread, in_thread),
        "edit without a target": (history, no_edit),
        "edit of another type": (history, edit),
    }
    assert [name for name, (body, at) in places.items() if at in ascii(body) and not has_notice(body, at)] == []


async def test_notifications_hold_their_events_and_marks(world, proxied, raw):
    """Synapse names a notification's room beside the event, and not in it."""
    client, bob, room = await room_with_stock_member(world, proxied, raw)
    await bob.say(room, "encrypted")
    path = f"/_matrix/client/v3/rooms/{room}/send/m.room.message/clear"
    headers = {"Authorization": f"Bearer {bob.access_token}"}
    async with await bob.send("PUT", path, '{"msgtype":"m.text","body":"in the clear"}', headers):
        pass
    await client.sync()
    plain, encrypted = (item.get("event", {}) for item in (await client.ok("GET", "notifications"))["notifications"])
    assert (plain["content"]["body"], encrypted.get("type")) == (
        marks.NOT_ENCRYPTED + "in the clear",
        "m.room.encrypted",
    )


def test_a_reaction_is_marked_if_it_is_words():
    def shown(key):
        return marks.marked({"m.relates_to": {"key": key}}, marks.CLASSICAL)["m.relates_to"]["key"]

    assert [shown(key) for key in ("👍", "1\ufe0f\u20e3", "pay me")] == [
        "👍",
        "1\ufe0f\u20e3",
        marks.CLASSICAL + "pay me",
    ]
