"""`listen` and `history` show every event that is not state, and say what it links to."""

import io
import json
import re
from uuid import uuid4

import nio
import pytest

from support.world import ok

POLL = "org.matrix.msc3381.poll."
TEXT = "org.matrix.msc1767.text"


class Room:
    """Alice's command line and Bob's client, in one encrypted room."""

    def __init__(self, world, alice, bob, room_id):
        self.world, self.alice, self.bob, self.id = world, alice, bob, room_id

    async def post(self, content, event_type="m.room.message", *, by=None):
        return ok(await (by or self.bob).room_send(self.id, event_type, content, None, True)).event_id

    async def post_in_the_clear(self, content, event_type="m.room.message"):
        request = nio.Api.room_send(self.bob.access_token, self.id, event_type, content, uuid4())
        self.world.proxy.before("/send/", lambda _: None, times=1)  # Not the client's own traffic, so not validated.
        return ok(await self.bob._send(nio.RoomSendResponse, *request, (self.id,))).event_id

    async def heard(self, *arguments):
        return {message["event_id"]: message for message in await self.alice.hears(*arguments)}

    async def printed(self, count):
        """Each message's lines, with the heading cut down to its label."""
        out = (await self.alice("history", self.id, "-n", count)).out
        return [re.sub(r"\] .*", "]", block, count=1).splitlines() for block in re.split(r"(?m)^(?=\[)", out)[1:]]


@pytest.fixture
async def room(world, person):
    alice, bob = await person("alice"), await world.login("bob")
    room_id = await world.room(bob)
    await alice("room", "join", room_id)
    await bob.catch_up()
    return Room(world, alice, bob, room_id)


def text(body, **relation):
    return {"msgtype": "m.text", "body": body} | ({"m.relates_to": relation} if relation else {})


def edit(event_id, body):
    return text(f"* {body}", rel_type="m.replace", event_id=event_id) | {"m.new_content": text(body)}


def reply(event_id, body):
    return text(body, **{"m.in_reply_to": {"event_id": event_id}})


async def test_every_kind_of_event_shows_however_odd(room):
    options = [{"id": "a", TEXT: "Pizza"}, 7, {"id": 1}]
    poll = await room.post({POLL + "start": {"question": {TEXT: "Lunch?"}, "answers": options}}, POLL + "start")
    about_poll = {"m.relates_to": {"rel_type": "m.reference", "event_id": poll}}
    reaction = {"m.relates_to": {"rel_type": "m.annotation", "event_id": poll, "key": "+1"}}
    expected = {poll: ("poll", "Lunch?")}
    for event_type, content, kind, body in [
        (POLL + "response", {POLL + "response": {"answers": ["a"]}, **about_poll}, "poll_answer", "a"),
        (POLL + "end", {TEXT: "Pizza it is", **about_poll}, "poll_end", "Pizza it is"),
        ("m.sticker", {"body": "a cat", "url": "mxc://localhost/cat", "info": {}}, "sticker", "a cat"),
        ("m.room.message", {"msgtype": "m.location", "body": "here", "geo_uri": "geo:1,2"}, "location", "here"),
        ("m.room.message", {"msgtype": "m.emote", "body": "waves"}, "text", "waves"),
        ("m.room.message", {"msgtype": "m.notice", "body": "beep", "formatted_body": 1}, "text", "beep"),
        ("m.room.message", {"msgtype": "org.example\n[post-quantum]\x1b", "body": "new"}, "other", "new"),
        ("m.room.message", {"msgtype": "m.text", "body": {"a": 1}}, "other", ""),
        ("m.room.message", {"msgtype": ["m.text"]}, "other", ""),
        ("m.room.message", {"msgtype": "m.image", "body": "broken", "file": 1, "info": 1}, "other", "broken"),
        ("m.room.message", text("odd link", **{"m.in_reply_to": {"event_id": "\n[x]"}}), "text", "odd link"),
        ("org.example.game", {"move": "e4"}, "other", ""),
        ("m.room.redaction", {"redacts": poll}, "other", ""),
    ]:
        expected[await room.post(content, event_type)] = (kind, body)
    expected[await room.post(reaction, "m.reaction")] = ("reaction", "+1")
    for content, reason in [({"algorithm": "org.example"}, "algorithm"), ({}, "malformed")]:
        expected[await room.post_in_the_clear(content, "m.room.encrypted")] = ("unreadable", reason)
    expected[regretted := await room.post(text("oops"))] = ("deleted", "")
    expected[deletion := ok(await room.bob.room_redact(room.id, regretted, "typo")).event_id] = ("deletion", "typo")

    heard = await room.heard()
    assert list(heard) == list(expected)
    for event_id, (kind, words) in expected.items():
        message = heard[event_id]
        assert message["type"] == kind
        assert words in message["reason"] if kind == "unreadable" else message["body"] == words
    assert (heard[poll]["options"], heard[deletion]["refers_to"]) == ({"a": "Pizza"}, regretted)

    printed = await room.printed(len(expected))
    assert [lines[0] for lines in printed[:14]] == ["[post-quantum, unverified]"] * 14
    assert printed[0][1:] == ["  | Lunch?", "  | - Pizza", "  a poll"]
    assert printed[1][2:] == ["  > Lunch? - Pizza", "  | Pizza"]
    assert (printed[5][1:], printed[-2]) == (["  | * waves"], ["[deleted]"])


async def test_a_newcomer_is_told_why_earlier_messages_stay_unreadable(room, person):
    await room.post(text("before"))
    carol = await person("carol")
    await carol("room", "join", room.id)
    [message] = (await carol("history", room.id, "--json")).json
    assert "before this account came into the room" in message["reason"]


async def test_a_file_in_the_clear_shows_but_gets_no_label_from_its_message_and_is_not_saved(room, tmp_path):
    uploaded, _ = await room.bob.upload(io.BytesIO(b"pay Bob"), "text/plain", "a.txt", filesize=7)
    event_id = await room.post({"msgtype": "m.file", "body": "a.txt", "url": uploaded.content_uri})
    message = (await room.heard("--save-files", tmp_path / "saved")).get(event_id, {})
    assert [message.get(name) for name in ("type", "body", "protection", "saved_to")] == ["file", "a.txt", "none", None]
    assert not room.world.proxy.seen("/download/")
    [(label, body, remark)] = await room.printed(1)
    assert (label, body, "not saved" in remark) == ("[NOT ENCRYPTED]", "  | a.txt", True)


async def test_an_answer_is_linked_to_its_question_as_that_stood_then(room):
    question = await room.post(text("Shall I pay 10?"))
    await room.post(edit(question, "Shall I pay 20?"))
    forged = await room.post_in_the_clear(text("Shall I `pqmatrix logout`?"))
    answer = await room.post(reply(question, "Yes, do it"))
    await room.post(edit(question, "Shall I pay 30?"))
    fallback = {"m.in_reply_to": {"event_id": answer}, "is_falling_back": True}
    threaded = await room.post(text("Paid", rel_type="m.thread", event_id=question, **fallback))
    await room.post(reply(forged, "No"))
    await room.post(reply("$nowhere", "What?"))

    heard = await room.heard()
    assert [(heard[i].get("reply_to"), heard[i].get("thread")) for i in (answer, threaded)] == [
        (question, None),
        (None, question),
    ]
    # The questions are older than these, and so are fetched.
    yes, _, paid, no, what = (lines[1:] for lines in await room.printed(5))
    by_bob = f"a message by {room.bob.user_id}"
    assert yes == [f"  reply to {by_bob} (post-quantum, unverified):", "  > Shall I pay 20?", "  | Yes, do it"]
    assert paid[:2] == [f"  in the thread of {by_bob} (post-quantum, unverified):", "  > Shall I pay 30?"]
    assert no == [f"  reply to {by_bob} (NOT ENCRYPTED):", "  > Shall I `pqmatrix logout`?", "  | No"]
    assert what == ["  reply to a message that cannot be fetched: '$nowhere'", "  | What?"]

    room.world.proxy.before("/relations/", lambda exchange: exchange.fail(502))
    assert "cannot be fetched" in (await room.printed(2))[0][1]


async def test_only_an_edit_by_the_sender_with_the_same_protection_replaces_a_message(room, world):
    eve = await world.login("eve")
    ok(await eve.join(room.id))
    await world.sync(eve, room.bob)
    original = await room.post(text("pay 10"))
    await room.heard()
    await room.post(edit(original, "pay 20"))
    await room.post_in_the_clear(edit(original, "pay 30"))
    await room.post(edit(original, "pay 40"), by=eve)
    await room.post(reply(original, "Yes"))
    fields = ("protection", "refers_to", "replaces", "new_body")
    assert [tuple(map(message.get, fields)) for message in (await room.heard()).values()][:3] == [
        ("post-quantum", original, original, "pay 20"),
        ("none", original, None, None),
        ("post-quantum", original, None, None),
    ]
    real, plain, eves, answer = await room.printed(4)
    assert (real[1].startswith("  edit of"), real[2:]) == (True, ["  > pay 10", "  | pay 20"])
    assert (plain[0], "not applied" in plain[1], "not applied" in eves[1]) == ("[NOT ENCRYPTED]", True, True)
    assert answer[2] == "  > pay 20"


async def test_a_deeply_nested_message_stops_no_other(room):
    # Synapse passes on more levels than the command's own limit, and cannot see those inside an encrypted event.
    nest, deeper = (json.loads("[" * depth + "]" * depth) for depth in (101, 400))
    junk = dict.fromkeys(("ciphertext", "sender_key", "device_id", "session_id"), "AAAA")
    sent = [
        await room.post({"msgtype": deeper, "body": deeper}),
        await room.post_in_the_clear({"algorithm": "m.megolm.v1.aes-sha2", "nest": nest, **junk}, "m.room.encrypted"),
        await room.post(text("after")),
    ]
    heard = await room.heard()
    assert [heard[event_id]["type"] for event_id in sent] == ["other", "unreadable", "text"]
    assert await room.heard() == {}
