"""`send`."""

import json
import sys
from pathlib import Path

import nio

from ... import AsyncClient, Blocker, Obstacle, Protection, RoomStatus
from ..._session import limits
from ..._session.errors import Cause, Failure, as_failures, ok
from ..._session.labels import LABELS, lowest
from ..._session.owed import name_readers, owed
from ..._session.uploads import Sent, send_file
from ..backups import back_up_or_warn
from ..connection import synced
from ..invocation import Invocation
from ..names import find_room, room_name
from ..output import count, note
from ..prompts import read_input


async def send(call: Invocation) -> None:
    text, files = _text(call), call.arguments.file
    for path in files:
        if not path.is_file():
            raise Failure(f"{path} is not a file", Cause.USAGE)
    async with synced(call) as client:
        room = await find_room(client, call.arguments.room)
        if (
            call.verified_only
            and ok(await client.room_pq_status(room.room_id), "check the room").protection is Protection.NONE
        ):
            raise Failure(f"{room_name(room)!r} is not encrypted, so its readers cannot be verified", Cause.REFUSED)
        sent = await _send_all(client, room.room_id, text, files, ignore_unverified=not call.verified_only)
        # The message has gone, so nothing from here on may look like a failure that calls for another try.
        status = unsaved = None
        try:
            with as_failures():
                unsaved = await back_up_or_warn(client)
                status = ok(await client.room_pq_status(room.room_id), "check the room")
        except Failure as failure:
            note(f"It was sent, but whether every reader has its key is not known. {failure}")
        protection = lowest(event.protection for event in sent)
        is_mixed = any(event.protection is not protection for event in sent)
        call.out.result(
            {
                "room_id": room.room_id,
                "event_ids": [event.event_id for event in sent],
                "protection": protection.value,
                "events": [{"event_id": event.event_id, "protection": event.protection.value} for event in sent],
                "keys_owed": status and [_address(reader) for reader in owed(status.blockers)],
                "unsaved_keys": unsaved,
            },
            f"Sent to {room_name(room)!r}, {LABELS[protection]}.",
            *(f"  {part}" for part in _parts(text, files, sent) if is_mixed),
        )
        if status and status.mode:
            _report_readers(client, room, status)


async def _send_all(
    client: AsyncClient, room_id: str, text: str, files: list[Path], *, ignore_unverified: bool
) -> list[Sent]:
    sent: list[Sent] = []
    try:
        if text:
            content = {"msgtype": "m.text", "body": text}
            response = await client.room_send(room_id, "m.room.message", content, None, ignore_unverified)
            sent.append(Sent(ok(response, "send the message").event_id, client.protection(response)))
        for path in files:
            sent.append(ok(await send_file(client, room_id, path, ignore_unverified=ignore_unverified), f"send {path}"))
    except Exception:
        if sent:
            note(f"Already sent: {', '.join(_parts(text, files, sent))}")
        raise
    return sent


def _parts(text: str, files: list[Path], sent: list[Sent]) -> list[str]:
    """Names what has gone, each with its label."""
    names = ["the text"] * bool(text) + list(map(str, files))
    return [f"{name} ({LABELS[event.protection]})" for name, event in zip(names, sent, strict=False)]


def _address(reader: Blocker) -> dict[str, str]:
    return {"user_id": reader.user_id, "device_id": reader.device_id}


def _text(call: Invocation) -> str:
    words, has_files = call.arguments.text, bool(call.arguments.file)
    if words == ["-"] or not (words or has_files):
        call.profile.account()
        if sys.stdin.isatty():
            note("Type the message, and end it with Ctrl-D")
        words = [read_input().replace("\r\n", "\n").rstrip("\n")]
    text = " ".join(words)
    if not (text.strip() or has_files):
        raise Failure("The message is empty", Cause.USAGE)
    try:
        size = len(json.dumps(text, ensure_ascii=False).encode())
    except UnicodeEncodeError:
        raise Failure("The message is not valid text; check the terminal's encoding", Cause.USAGE) from None
    if size > limits.TEXT_BYTES:
        raise Failure(
            f"The message is {size:,} bytes as JSON, over {limits.TEXT_BYTES:,}; send it with --file", Cause.USAGE
        )
    return text


def _report_readers(client: AsyncClient, room: nio.MatrixRoom, status: RoomStatus) -> None:
    waiting = owed(status.blockers)
    keyless = {
        (blocker.user_id, blocker.device_id)
        for blocker in status.blockers
        if not (status.mode == "preferred" and blocker.obstacle is Obstacle.CLASSICAL)
    }
    devices = {user_id: list(client.device_store.active_user_devices(user_id)) for user_id in room.users}
    unverified = [
        device.user_id
        for owned in devices.values()
        for device in owned
        if not (device.verified or device.blacklisted)
        and (device.user_id, device.id) not in {*keyless, (client.user_id, client.device_id)}
    ]
    if unverified:
        note(f"{count(len(unverified), 'unverified device')} can read this; run `pqmatrix verify {unverified[0]}`")
    if waiting:
        note(
            f"The key has not reached {name_readers(waiting)}, who cannot read this yet. "
            "This device tries again whenever it syncs, as with `pqmatrix listen`"
        )
    if left_out := keyless - {(reader.user_id, reader.device_id) for reader in waiting}:
        note(f"{count(len(left_out), 'device')} got no key; `pqmatrix status` says why")
    for user_id, owned in devices.items():
        if not owned and user_id != client.user_id and (user_id, "") not in keyless:
            note(f"{user_id} has no device with encryption yet, and so got no key")
