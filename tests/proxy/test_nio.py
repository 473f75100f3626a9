"""A stock matrix-nio client, with its own encryption, behind the proxy."""

import io
import json

import nio
from nio.crypto import decrypt_attachment

from pqmatrix._proxy import local_ids, marks
from support.world import CLASSICAL, PQ, encryption, ok, until


def text(body, **more):
    return {"msgtype": "m.text", "body": body, **more}


async def send(client, room, content, event_type="m.room.message"):
    return ok(await client.room_send(room, event_type, content, ignore_unverified_devices=True)).event_id


async def test_daily_work_is_post_quantum_and_nothing_local_reaches_the_server(world, proxied, pair):
    user, bob = await proxied(), await world.login("bob")
    alice, others = await pair(user), []
    bob.add_event_callback(lambda _, event: others.append(event), nio.ReactionEvent)
    room = ok(await alice.room_create(invite=[bob.user_id], initial_state=[encryption("required")])).room_id
    ok(await bob.join(room))
    await world.sync(bob)
    await alice.meet(bob)
    await until(lambda: alice.notices(room))
    assert alice.notices(room) == ["Your messages here are post-quantum (policy: required)."]

    first = await alice.say(room, "CANARY first")
    thread = {"m.relates_to": {"rel_type": "m.thread", "event_id": first}}
    edit = {"m.new_content": text("CANARY edited"), "m.relates_to": {"rel_type": "m.replace", "event_id": first}}
    await send(alice, room, text("* CANARY edited", **edit))
    await send(
        alice, room, {"m.relates_to": {"rel_type": "m.annotation", "event_id": first, "key": "CANARY"}}, "m.reaction"
    )
    upload, keys = await alice.upload(io.BytesIO(b"CANARY file"), encrypt=True, filesize=11)
    await send(alice, room, {"msgtype": "m.file", "body": "CANARY.txt", "file": {"url": upload.content_uri, **keys}})
    await until(lambda: len(bob.heard) == 3 and others, bob)
    assert {bob.protection(event) for event in bob.heard + others} == {PQ}
    assert (bob.texts, others[0].key) == (["CANARY first", "* CANARY edited", "CANARY.txt"], "CANARY")

    await send(bob, room, text("CANARY answer", **thread))
    await send(bob, room, bob.heard[-1].source["content"])
    await until(lambda: len(alice.texts) == 2)
    file = alice.heard[-1]
    data = ok(await alice.download(file.url)).body
    assert decrypt_attachment(data, file.key["k"], file.hashes["sha256"], file.iv) == b"CANARY file"
    assert (alice.texts, alice.unreadable) == (["CANARY answer", "CANARY.txt"], [])
    assert all(event.decrypted for event in alice.heard)
    assert next(event for event in alice.heard if event.event_id == first).transaction_id

    # A second client reads the history, in each way that there is.
    laptop = await pair(user)
    page = ok(await laptop.room_messages(room, laptop.next_batch, limit=50)).chunk
    assert [event.body for event in reversed(page) if isinstance(event, nio.RoomMessage)] == [
        *("CANARY first", "* CANARY edited", "CANARY.txt", "CANARY answer", "CANARY.txt")
    ]
    assert not any(event.transaction_id for event in page)
    assert ok(await laptop.room_get_event(room, first)).event.body == "CANARY first"
    assert ok(await laptop.room_context(room, first)).event.body == "CANARY first"
    replies = [event async for event in laptop.room_get_event_relations(room, first, nio.api.RelationshipType.thread)]
    for event in replies:
        event.room_id = room
    assert [laptop.decrypt_event(event).body for event in replies] == ["CANARY answer"]
    ok(await laptop.room_read_markers(room, first, first))
    ok(await laptop.room_typing(room))
    ok(await alice.room_redact(room, first))

    recorded = ascii([(e.token, e.path, e.query, e.request) for e in world.proxy.log])
    local = ["CANARY", user.password, local_ids.SERVER]
    for client in (alice, laptop):
        local += [client.access_token, *client.olm.account.identity_keys.values()]
        local += [session.id for session in client.olm.inbound_group_store]
        local += [key for device in client.device_store for key in device.keys.values()]
    assert [secret for secret in local if secret in recorded] == []
    assert world.classical_olm() == []
    stored = b"".join(path.read_bytes() for path in user.folder.glob("proxy.db*"))
    assert [secret for secret in ("CANARY", user.password, alice.access_token) if secret.encode() in stored] == []


async def test_a_drop_is_told_and_refused_once_and_classical_messages_are_marked(world, proxied, pair):
    user, bob, carol = await proxied(), await world.login("bob"), await world.login("carol", stock=True)
    alice, room = await pair(user), await world.room(bob)
    await alice.enter(room, bob)
    await alice.say(room, "among us")
    await until(lambda: bob.texts, bob)

    ok(await carol.join(room))
    await world.sync(carol, bob)
    await alice.meet(carol)
    await until(lambda: "no longer post-quantum" in alice.notices(room)[-1])
    refusal = await alice.try_to_say(room, "never sent")
    assert (refusal.status_code, carol.user_id in refusal.message) == ("M_FORBIDDEN", True)
    own = await alice.say(room, "sent again")
    await world.sync(carol)
    html = {"format": "org.matrix.custom.html", "formatted_body": "<mx-reply>quoted</mx-reply><b>hello</b>"}
    reply = {"m.relates_to": {"m.in_reply_to": {"event_id": own}}}
    theirs = await send(carol, room, text("> quoted\n\nhello", **html, **reply))
    upload, keys = await carol.upload(io.BytesIO(b"png"), encrypt=True, filesize=3)
    await send(carol, room, {"msgtype": "m.image", "body": "a.png", "file": {"url": upload.content_uri, **keys}})
    await until(lambda: len(alice.texts) == 2)

    assert alice.texts == [marks.CLASSICAL + "hello", marks.CLASSICAL + "a.png"]
    shown = next(event for event in alice.heard if event.event_id == theirs)
    assert shown.formatted_body == marks.CLASSICAL + "<b>hello</b>"
    assert f"{marks.CLASSICAL}the picture from {carol.user_id}" in alice.notices(room)
    [mark] = [e.source["content"] for e in alice.heard if "m.new_content" in e.source["content"]]
    assert (mark["m.relates_to"]["event_id"], mark["m.new_content"]["body"]) == (own, marks.CLASSICAL + "sent again")

    # A forward and a quotation carry no mark out, and the user's own words stay.
    await send(alice, room, shown.source["content"])
    await alice.say(room, f"> <{carol.user_id}> {shown.body}\n\n⚠ classical: as typed")
    await until(lambda: len(carol.texts) == 3 and len(bob.texts) == 6, carol, bob)
    assert carol.texts == ["sent again", "hello", f"> <{carol.user_id}> hello\n\n⚠ classical: as typed"]
    assert "\\u2060" not in json.dumps([event.source for event in carol.heard])
    assert (bob.labels["among us"], bob.labels["sent again"]) == (PQ, CLASSICAL)
