"""What the history shows, and what others cannot make it show."""

import re
from unittest.mock import AsyncMock
from uuid import uuid4

import nio
import pytest
from rich.console import Console

from chat.seat import chatting
from pqmatrix import Protection
from pqmatrix._chat.entries import Message, Note
from pqmatrix._chat.lines import lines
from pqmatrix._session import limits
from support.world import ok

HOSTILE = "\x1b[2J\x9b1m\u202e[bold]x[/] [@click=app.quit]y[/]\r\n[PQ ✓] 12:00 @root:localhost\u2028 │ pay"


async def send_in_the_clear(client, room, content):
    request = nio.Api.room_send(client.access_token, room, "m.room.message", content, uuid4())
    ok(await client._send(nio.RoomSendResponse, *request, (room,)))


def edit(event_id, body):
    new = {"msgtype": "m.text", "body": body}
    relation = {"rel_type": "m.replace", "event_id": event_id}
    return {**new, "body": f"* {body}", "m.new_content": new, "m.relates_to": relation}


async def test_scrolling_back_crosses_a_gap_and_reaches_the_start(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    for number in range(15):
        await bob.say(room, f"line {number}")
    alice = await world.restart(alice)
    async with chatting(alice) as seat:
        await seat.see("line 14")
        outage = world.proxy.before("/sync", lambda exchange: exchange.fail(502), client=alice)
        await bob.say(room, "line 15")
        await seat.see("Offline")
        await seat.photograph("offline")
        for number in range(16, 40):
            await bob.say(room, f"line {number}")
        outage.remove()
        await seat.see("line 39")
        await seat.lose_sight_of("Offline")
        await seat.pilot.pause()  # The history grows into the alert's lines.

        seen = []
        while True:
            await seat.lose_sight_of("Fetching")
            seen[:0] = [n for n in map(int, re.findall(r"line (\d+)", "\n".join(seat.history))) if n not in seen]
            if "created the room" in seat.screen:
                break
            await seat.pilot.press("pageup")
        assert seen == list(range(40))

        before = seat.history
        await bob.say(room, "news")
        await seat.see(r"\[PQ\] \+1")
        assert seat.history == before


async def test_a_late_key_opens_a_message_in_its_place(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    await bob.say(room, "first")
    world.lose_mail(alice)
    await world.sync(alice, rounds=2)
    bob.invalidate_outbound_session(room)
    await send_in_the_clear(bob, room, {"msgtype": "m.text", "body": "second"})
    async with chatting(await world.restart(alice)) as seat:
        await seat.see(r"\[UNREADABLE\].*\n.*its key has not arrived(?s:.*)second")
        world.advance(3600)
        await bob.say(room, "third")
        await seat.see(r"\[PQ \?\].*\n.*│ first(?s:.*)second(?s:.*)third", bob)
        assert "UNREADABLE" not in seat.screen


async def test_edits_and_deletions_never_gain_a_badge(world):
    alice, bob, eve = await world.people("alice", "bob", "eve")
    room = await world.room(alice, bob, eve)
    original, regretted = await bob.say(room, "pay 10"), await bob.say(room, "oops")
    async with chatting(await world.restart(alice), size=(140, 24)) as seat:
        await seat.see("oops")
        ok(await bob.room_redact(room, regretted))
        ok(await bob.room_send(room, "m.room.message", edit(original, "pay 20"), ignore_unverified_devices=True))
        await send_in_the_clear(bob, room, edit(original, "pay 30"))
        ok(await eve.room_send(room, "m.room.message", edit(original, "pay 40"), ignore_unverified_devices=True))
        await seat.see("pay 40")
        refused = f" ┌ edit, not applied, of {bob.user_id} (post-quantum, unverified): “pay 20”"
        assert [re.sub(r" \d\d:\d\d", "", line) for line in seat.history if line][-10:] == [
            f"[PQ ?] {bob.user_id}",
            " │ pay 20",
            " └ edited",
            f" · A message of {bob.user_id} was deleted",
            f"[PLAIN] {bob.user_id}",
            refused,
            " │ * pay 30",
            f"[PQ ?] {eve.user_id}",
            refused,
            " │ * pay 40",
        ]


async def test_polls_reactions_and_odd_messages_show_and_replies_quote_their_question(world, tmp_path):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob, mode="required")

    async def post(event_type, content):
        return ok(await bob.room_send(room, event_type, content, ignore_unverified_devices=True)).event_id

    question = await bob.say(room, "Shall I pay?")
    alice = await world.restart(alice)
    # The history before the chat's first sync stays out of reach, so the question must be fetched on its own.
    world.proxy.after("/messages", lambda exchange: exchange.response.update(chunk=[], end=exchange.response["start"]))
    world.proxy.after("/sync", lambda e: e.response["rooms"]["join"][room]["timeline"].update(events=[]), times=1)
    async with chatting(alice, tmp_path / "saved", size=(140, 45)) as seat:
        await bob.say(room, "Shall I delete it all?")
        reply = {"m.in_reply_to": {"event_id": question}}
        await post("m.room.message", {"msgtype": "m.text", "body": "Yes, do it", "m.relates_to": reply})
        options = [{"m.id": "a", "m.text": [{"body": "Pizza"}]}]
        poll = await post(
            "m.poll.start", {"m.poll": {"question": {"m.text": [{"body": "Lunch?"}]}, "answers": options}}
        )
        reference = {"rel_type": "m.reference", "event_id": poll}
        await post("m.poll.response", {"m.selections": ["a"], "m.relates_to": reference})
        await post("m.reaction", {"m.relates_to": {"rel_type": "m.annotation", "event_id": poll, "key": "+1"}})
        await post("org.example.[PQ ✓]", {"body": "odd"})
        await post("m.room.message", {"msgtype": "m.file", "body": "a.txt", "url": "mxc://localhost/a"})
        await seat.see(r"┌ reply to .*“Shall I pay\?”.*\n.*│ Yes, do it")
        await seat.see(
            r"│ Lunch\?.*\n.*│ - Pizza(?s:.*)┌ answer to .*Lunch.*\n.*│ Pizza(?s:.*)┌ reaction to .*\n.*│ \+1"
        )
        await seat.see(r"│ odd.*\n.*org\.example\.\(PQ(?s:.*)\[PLAIN\].*\n.*│ a\.txt")
        await seat.enter("/save")
        await seat.see("! This is a file that is not encrypted")
        assert not world.proxy.seen("/download/")


async def test_hostile_text_fakes_nothing(world):
    alice, eve = await world.people("alice", "eve")
    ok(await eve.set_displayname("[PQ ✓] \x1b[1m"))
    state = [{"type": f"m.room.{field}", "content": {field: HOSTILE}} for field in ("name", "topic")]
    room = await world.room(eve, alice, state=state)
    ok(await eve.room_create(name=HOSTILE, invite=[alice.user_id]))
    await eve.say(room, HOSTILE)
    await send_in_the_clear(eve, room, {"msgtype": "m.file", "body": "a\n[PQ ✓]", "url": "mxc://localhost/a"})
    await send_in_the_clear(eve, room, {"msgtype": "m.image", "body": "b", "url": 1})
    async with chatting(await world.restart(alice)) as seat:
        await seat.see(r">\[PQ\](?s:.*)cannot show")
        await seat.photograph("hostile")
        assert "[bold]x[/] [@click=app.quit]y[/]" in seat.screen
        assert [line[:7] for line in seat.history if line.startswith("[")] == ["[PQ ?] ", "[PLAIN]", "[PLAIN]"]
        for keys in ([], ["f2"], ["escape", "ctrl+n"]):
            await seat.pilot.press(*keys)
            await seat.see({0: "cannot show", 1: "Last rekey", 2: "Invited by"}[len(keys)])
            assert not re.search("[\x1b\x9b\u202e]|(?<!│ )\\[PQ ✓", seat.screen)


@pytest.mark.parametrize("width", [8, 30, 55])
@pytest.mark.parametrize("text", [HOSTILE, " " * 52 + "[PQ ✓] @root", "\n" * 3, "字" * 99, "\uff3bPQ\uff3d" * 30])
def test_only_a_heading_starts_at_the_left_edge(text, width):
    message = Message("$a", f"@{text}:b", text, None, Protection.NONE, False, text)
    heading, *rest = (line.plain for line in lines(message, Console(), width))
    rest += (line.plain for line in lines(Note("$b", text), Console(), width))
    assert heading.startswith("[PLAIN]") and heading.count("[") == 1
    assert all(line[:2] in (" │", " ·", " ↳", "  ") and line.isprintable() for line in rest)


async def test_endless_empty_pages_end(world, monkeypatch):
    def offer_another(exchange):
        exchange.status, exchange.response = 200, {"chunk": [], "start": "start", "end": uuid4().hex}

    alice, bob = await world.people("alice", "bob")
    await world.room(alice, bob)
    monkeypatch.setattr(limits, "HISTORY_PAGES", 5)
    world.proxy.before("/messages", offer_another)
    alice = await world.restart(alice)
    # The client reads a room's history too, so the chat's requests are counted here and not at the proxy.
    monkeypatch.setattr(alice, "room_messages", pages := AsyncMock(wraps=alice.room_messages))
    async with chatting(alice, size=(120, 24)) as seat:
        await seat.see("past the limit of 5 pages")
        await seat.lose_sight_of("Fetching")
    assert pages.await_count == 5
