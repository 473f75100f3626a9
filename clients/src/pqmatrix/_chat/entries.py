"""What a timeline's events say, with edits and deletions applied. The text in here is still as others sent it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

import nio

from .. import AsyncClient, Protection
from .._app.files import FileEvent
from .timeline import Event, Gap, Timeline

_RANKS = (Protection.NONE, Protection.CLASSICAL, Protection.POST_QUANTUM)


@dataclass(frozen=True)
class Message:
    id: str
    sender: str
    name: str
    time: datetime | None
    # None if it could not be read.
    protection: Protection | None
    verified: bool
    body: str = ""
    # Our own words about it.
    remark: str = ""


@dataclass(frozen=True)
class Note:
    id: str
    text: str


Entry = Message | Note | Gap


def entries(client: AsyncClient, room: nio.MatrixRoom, timeline: Timeline, files: list[str]) -> list[Entry]:
    """`files` lists the room's files by event id, and gains those that are new, so that each keeps its number."""
    found: dict[str | Gap, Entry] = {}
    for item in timeline.order:
        if isinstance(item, Gap):
            found[item] = item
            continue
        event = timeline.events[item]
        target, new_body = _edit_in(event)
        if item in timeline.deleted or isinstance(event, nio.RedactedEvent):
            if not target and "state_key" not in event.source and event.source.get("type") != "m.reaction":
                found[item] = Note(item, f"A message of {event.source.get('sender')} was deleted")
        elif message := _message(client, room, event, files):
            original = timeline.events.get(target)
            is_deleted = target in timeline.deleted or isinstance(original, nio.RedactedEvent)
            if original and is_deleted and original.source.get("sender") == message.sender:
                continue
            if not (original and _may_edit(client, event, original)):
                found[item] = message
            elif isinstance(shown := found.get(target), Message):
                found[target] = replace(shown, body=new_body, remark="edited")
        elif "state_key" in event.source and (text := _change(event)):
            found[item] = Note(item, f"{event.source.get('sender')} {text}")
    return list(_with_dates(list(found.values())))


def _message(client: AsyncClient, room: nio.MatrixRoom, event: Event, files: list[str]) -> Message | None:
    source = event.source
    sender = str(source.get("sender"))
    user = room.users.get(sender)
    message = Message(
        source["event_id"],
        sender,
        str((user and user.display_name) or ""),
        _time(source.get("origin_server_ts")),
        client.protection(event),
        getattr(event, "verified", False),
    )
    if (reason := client.why_unreadable(event)) or source.get("type") == "m.room.encrypted":
        return replace(message, protection=None, remark=reason.value if reason else "it cannot be decrypted")
    if isinstance(event, FileEvent):
        if message.id not in files:
            files.append(message.id)
        return replace(message, body=event.body, remark=f"a file: /save {files.index(message.id) + 1}")
    if isinstance(event, nio.RoomMessageEmote):
        return replace(message, body=f"* {event.body}")
    if isinstance(event, nio.RoomMessageFormatted | nio.StickerEvent):
        return replace(message, body=event.body)
    if source.get("type") == "m.room.message":
        return replace(message, remark="a kind of message that this chat cannot show")
    return None


def _edit_in(event: Event) -> tuple[str, str]:
    match event.source.get("content"):
        case {"m.relates_to": {"rel_type": "m.replace", "event_id": str(target)}, "m.new_content": {"body": str(body)}}:
            return target, body
    return "", ""


def _may_edit(client: AsyncClient, edit: Event, original: Event) -> bool:
    """An edit takes the original's place and badge only if it deserves both. Any other stands as a message."""
    return (
        isinstance(edit, nio.RoomMessageFormatted)
        and isinstance(original, nio.RoomMessageFormatted)
        and not _edit_in(original)[0]
        and edit.sender == original.sender
        and edit.verified >= original.verified
        and _RANKS.index(client.protection(edit)) >= _RANKS.index(client.protection(original))
    )


def _change(event: Event) -> str | None:
    match event:
        case nio.RoomMemberEvent(membership=membership) if membership == event.prev_membership:
            return None
        case nio.RoomMemberEvent(membership="join"):
            return "joined"
        case nio.RoomMemberEvent(membership="invite"):
            return f"invited {event.state_key}"
        case nio.RoomMemberEvent(membership="leave") if event.state_key == event.sender:
            return "left"
        case nio.RoomMemberEvent(membership="leave"):
            return f"{'unbanned' if event.prev_membership == 'ban' else 'removed'} {event.state_key}"
        case nio.RoomMemberEvent(membership="ban"):
            return f"banned {event.state_key}"
        case nio.RoomCreateEvent():
            return "created the room"
        case nio.RoomNameEvent():
            return f"named the room “{event.name}”"
        case nio.RoomTopicEvent():
            return f"set the topic to “{event.topic}”"
        case nio.RoomEncryptionEvent():
            return "set the room's encryption"
        case nio.RoomUpgradeEvent():
            return f"replaced this room with {event.replacement_room}"
    return None


def _time(milliseconds: object) -> datetime | None:
    try:
        return datetime.fromtimestamp(milliseconds / 1000) if isinstance(milliseconds, int) else None
    except (OverflowError, OSError, ValueError):
        return None


def _with_dates(found: list[Entry]) -> Iterator[Entry]:
    day = None
    for entry in found:
        if isinstance(entry, Message) and entry.time and entry.time.date() != day:
            day = entry.time.date()
            yield Note(f"before {entry.id}", f"{day:%A} {day.day} {day:%B %Y}")
        yield entry
