"""Fetches and prints messages. Only a line of ours starts at the left edge, so no text can fake a label."""

from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import nio

from .. import AsyncClient, Protection
from .._app.files import FileError, FileEvent, save_file
from .._app.text import printable
from .errors import ok
from .invocation import Invocation
from .names import room_name
from .output import QUOTE, note

LABELS = {Protection.POST_QUANTUM: "post-quantum", Protection.CLASSICAL: "classical", Protection.NONE: "NOT ENCRYPTED"}
_PAGE = 100


async def going_back(client: AsyncClient, room_id: str, start: str, end: str | None = None) -> AsyncIterator[Any]:
    """A room's events, newest first."""
    while True:
        page = ok(await client.room_messages(room_id, start, end, limit=_PAGE), "fetch earlier messages")
        for event in page.chunk:
            yield event
        if page.end in (None, start):
            return
        start = page.end


def decrypted(client: AsyncClient, room_id: str, event: Any) -> Any:
    """The event itself, unless it is encrypted and its key is here."""
    if isinstance(event, nio.MegolmEvent):
        event.room_id = room_id
        with suppress(nio.EncryptionError):
            return client.decrypt_event(event)
    return event


def is_message(client: AsyncClient, event: object) -> bool:
    shown = nio.RoomMessageFormatted | nio.MegolmEvent | FileEvent
    return isinstance(event, shown) or client.why_unreadable(event) is not None


async def show(call: Invocation, client: AsyncClient, room_id: str, event: Any) -> None:
    name = room_name(client.rooms[room_id]) if room_id in client.rooms else room_id
    sender, time = str(event.source.get("sender")), _time(event.source.get("origin_server_ts"))
    data = {
        "room_id": room_id,
        "room_name": name,
        "event_id": event.source.get("event_id"),
        "sender": sender,
        "time": time and time.isoformat(),
    }
    heading = f"{f'{time.astimezone():%Y-%m-%d %H:%M} ' if time else ''}{sender} in {name!r}"
    reason = client.why_unreadable(event)
    if reason or isinstance(event, nio.MegolmEvent):
        cause = reason.value if reason else "it cannot be decrypted"
        call.out.result({"type": "unreadable", **data, "reason": cause}, f"[unreadable: {cause}] {heading}")
        return
    protection = client.protection(event)
    is_verified = protection is not Protection.NONE and bool(event.verified)
    trust = "" if protection is Protection.NONE else ", verified" if is_verified else ", unverified"
    lines = [f"[{LABELS[protection]}{trust}] {heading}"]
    lines += [QUOTE + line for line in printable(event.body, multiline=True).split("\n")]
    data |= {"protection": protection.value, "verified": is_verified, "body": event.body}
    if isinstance(event, FileEvent):
        data["saved_to"] = path = await _save(call, client, event)
        lines.append(f"  file, saved to {path}" if path else "  file, not saved (see --save-files)")
    call.out.result({"type": "file" if isinstance(event, FileEvent) else "text", **data}, *lines)


async def _save(call: Invocation, client: AsyncClient, event: FileEvent) -> str | None:
    try:
        return str(await save_file(client, event, folder)) if (folder := call.arguments.save_files) else None
    except FileError as error:
        note(str(error))
        return None


def _time(milliseconds: object) -> datetime | None:
    """Another server can put any number here."""
    if isinstance(milliseconds, int) and 10**9 < milliseconds < 10**13:
        return datetime.fromtimestamp(milliseconds // 1000, UTC)
    return None
