"""`send`, `edit`, `react` and `delete`."""

import sys
from pathlib import Path
from typing import Any

import nio

from ... import AsyncClient, Protection
from ..._session import limits, posting
from ..._session.composing import Post, edit_post, reaction_post, reply_link, text_post, thread_link
from ..._session.content import Kind
from ..._session.errors import Cause, Failure, ok
from ..._session.labels import LABELS, rank
from ..._session.posting import Sent, send_post
from ..._session.uploads import send_file
from ..invocation import Invocation
from ..lookup import Lookup, looking_up
from ..output import note
from ..prompts import read_input
from ..readers import check_before, check_reason, report_sent


async def send(call: Invocation) -> None:
    arguments, ignore_unverified = call.arguments, not call.verified_only
    text, files = _text(call, has_files=bool(arguments.file)), arguments.file
    post = _fitting(text_post(text, markdown=arguments.markdown, notice=arguments.notice))
    for path in files:
        if not path.is_file():
            raise Failure(f"{path} is not a file", Cause.USAGE)
    async with looking_up(call) as lookup:
        client, may_start = lookup.client, not (arguments.reply_to or arguments.thread)
        room = await lookup.room_to_write_in(arguments.room, ignore_unverified=ignore_unverified, may_start=may_start)
        await check_before(call, client, room, post)
        link = await _link(call, lookup, room)
        linked = Post(post.content | link) if text else None
        sent = await _send_all(client, room.room_id, linked, files, link, ignore_unverified=ignore_unverified)
        is_mixed = len({event.protection for event in sent}) > 1
        details = [f"  {part}" for part in _parts(linked, files, sent) if is_mixed]
        await report_sent(call, lookup, room, sent, "Sent to", *details)


async def edit(call: Invocation) -> None:
    text = _text(call)
    async with looking_up(call) as lookup:
        room = await lookup.room_to_write_in(call.arguments.room, ignore_unverified=not call.verified_only)
        original = await lookup.message(room, call.arguments.message, own=True)
        post = _fitting(edit_post(original, lookup.client.user_id, text, markdown=call.arguments.markdown))
        sent = await _send_one(call, lookup.client, room, post, "send the edit")
        await report_sent(call, lookup, room, [sent], "Edited the message in", refers_to=original.event_id)
    if rank(sent.protection) < rank(post.floor):
        note(
            f"The room changed meanwhile: the edit went out {LABELS[sent.protection]}, though the message was "
            f"{LABELS[post.floor]}. Readers will not apply it"
        )


async def react(call: Invocation) -> None:
    key = _valid(call.arguments.emoji, "reaction")
    async with looking_up(call) as lookup:
        room = await lookup.room_to_write_in(call.arguments.room, ignore_unverified=not call.verified_only)
        original = await lookup.message(room, call.arguments.message, own=False)
        sent = await _send_one(call, lookup.client, room, reaction_post(original, key), "send the reaction")
        words = f"Reacted to a message by {original.sender} in"
        await report_sent(call, lookup, room, [sent], words, refers_to=original.event_id)
    if sent.protection is Protection.NONE and room.encrypted:
        note("The server can read this reaction: only required and authenticated rooms encrypt reactions")


async def delete(call: Invocation) -> None:
    reason = call.arguments.reason and _valid(call.arguments.reason, "reason")
    check_reason(call)
    async with looking_up(call) as lookup:
        room = await lookup.room(call.arguments.room)
        message = await lookup.message(room, call.arguments.message, own=True)
        if message.content.kind is Kind.DELETED:
            raise Failure("That message has been deleted already", Cause.USAGE)
        event_id = await posting.delete(lookup.client, message, reason)
    call.out.result(
        {
            "room_id": room.room_id,
            "event_id": event_id,
            "refers_to": message.event_id,
            "protection": Protection.NONE.value,
        },
        f"Deleted a message by {message.sender} in {lookup.title(room)}.",
    )
    if reason:
        note("The reason is not encrypted")


async def _link(call: Invocation, lookup: Lookup, room: nio.MatrixRoom) -> dict[str, Any]:
    if name := call.arguments.reply_to:
        return reply_link(await lookup.message(room, name, own=False), lookup.client.user_id)
    if name := call.arguments.thread:
        return thread_link(await lookup.message(room, name, own=False))
    return {}


async def _send_one(call: Invocation, client: AsyncClient, room: nio.MatrixRoom, post: Post, action: str) -> Sent:
    await check_before(call, client, room, post)
    return ok(await send_post(client, room.room_id, post, ignore_unverified=not call.verified_only), action)


async def _send_all(
    client: AsyncClient,
    room_id: str,
    post: Post | None,
    files: list[Path],
    link: dict[str, Any],
    *,
    ignore_unverified: bool,
) -> list[Sent]:
    sent: list[Sent] = []
    try:
        if post:
            sent.append(
                ok(await send_post(client, room_id, post, ignore_unverified=ignore_unverified), "send the message")
            )
        for path in files:
            outcome = await send_file(client, room_id, path, ignore_unverified=ignore_unverified, link=link)
            sent.append(ok(outcome, f"send {path}"))
    except Exception:
        if sent:
            note(f"Already sent: {', '.join(_parts(post, files, sent))}")
        raise
    return sent


def _parts(post: Post | None, files: list[Path], sent: list[Sent]) -> list[str]:
    """Names what has gone, each with its label."""
    names = ["the text"] * bool(post) + list(map(str, files))
    return [f"{name} ({LABELS[event.protection]})" for name, event in zip(names, sent, strict=False)]


def _text(call: Invocation, *, has_files: bool = False) -> str:
    words = call.arguments.text
    if words == ["-"] or not (words or has_files):
        call.profile.account()
        if sys.stdin.isatty():
            note("Type the message, and end it with Ctrl-D")
        words = [read_input().replace("\r\n", "\n").rstrip("\n")]
    text = _valid(" ".join(words), "message")
    if not (text.strip() or has_files):
        raise Failure("The message is empty", Cause.USAGE)
    # This comes before any Markdown is parsed, so that the parser never sees a megabyte.
    _fitting(text_post(text))
    return text


def _valid(text: str, what: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Failure(f"The {what} is not valid text; check the terminal's encoding", Cause.USAGE) from None
    return text


def _fitting(post: Post) -> Post:
    if post.size > limits.TEXT_BYTES:
        is_formatted = "formatted_body" in post.content.get("m.new_content", post.content)
        advice = "its HTML counts too, so leave out --markdown" if is_formatted else "send it with --file"
        raise Failure(f"The message is {post.size:,} bytes as JSON, over {limits.TEXT_BYTES:,}; {advice}", Cause.USAGE)
    return post
