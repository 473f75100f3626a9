"""`send`."""

import json
import sys
from pathlib import Path

import nio

from ... import AsyncClient, Obstacle, Protection, RoomStatus
from ..._app.files import send_file
from ..._app.labels import LABELS
from ..errors import Exit, Failure, ok
from ..invocation import Invocation
from ..names import find_room, room_name
from ..output import count, note
from ..prompts import read_input
from ..session import synced

# An event holds 65,536 bytes. Base64 takes a quarter of that, and an ML-DSA signature 4.4 kB.
_MAX_TEXT_BYTES = 44_000


async def send(call: Invocation) -> None:
    text, files = _text(call), call.arguments.file
    for path in files:
        if not path.is_file():
            raise Failure(f"{path} is not a file", Exit.USAGE)
    async with synced(call) as client:
        room = await find_room(client, call.arguments.room)
        if (
            call.verified_only
            and ok(await client.room_pq_status(room.room_id), "check the room").protection is Protection.NONE
        ):
            raise Failure(f"{room_name(room)!r} is not encrypted, so its readers cannot be verified", Exit.REFUSED)
        sent = await _send_all(client, room.room_id, text, files, ignore_unverified=not call.verified_only)
        status = await client.room_pq_status(room.room_id)
        # The message has gone, so this must not look like a failure that calls for another try.
        protection = status.protection if isinstance(status, RoomStatus) else None
        call.out.result(
            {"room_id": room.room_id, "event_ids": sent, "protection": protection and protection.value},
            f"Sent to {room_name(room)!r}{f', {LABELS[protection]}' if protection else ''}.",
        )
        if isinstance(status, RoomStatus) and status.mode:
            _report_readers(client, room, status)


async def _send_all(
    client: AsyncClient, room_id: str, text: str, files: list[Path], *, ignore_unverified: bool
) -> list[str]:
    sent: list[str] = []
    try:
        if text:
            content = {"msgtype": "m.text", "body": text}
            response = await client.room_send(room_id, "m.room.message", content, None, ignore_unverified)
            sent.append(ok(response, "send the message").event_id)
        for path in files:
            response = await send_file(client, room_id, path, ignore_unverified=ignore_unverified)
            sent.append(ok(response, f"send {path}").event_id)
    except Exception:
        if sent:
            note(f"Already sent: {', '.join((['the text'] * bool(text) + list(map(str, files)))[: len(sent)])}")
        raise
    return sent


def _text(call: Invocation) -> str:
    words, has_files = call.arguments.text, bool(call.arguments.file)
    if words == ["-"] or not (words or has_files):
        call.profile.account()
        if sys.stdin.isatty():
            note("Type the message, and end it with Ctrl-D")
        words = [read_input().replace("\r\n", "\n").rstrip("\n")]
    text = " ".join(words)
    if not (text.strip() or has_files):
        raise Failure("The message is empty", Exit.USAGE)
    try:
        size = len(json.dumps(text, ensure_ascii=False).encode())
    except UnicodeEncodeError:
        raise Failure("The message is not valid text; check the terminal's encoding", Exit.USAGE) from None
    if size > _MAX_TEXT_BYTES:
        raise Failure(f"The message is {size:,} bytes, over {_MAX_TEXT_BYTES:,}; send it with --file", Exit.USAGE)
    return text


def _report_readers(client: AsyncClient, room: nio.MatrixRoom, status: RoomStatus) -> None:
    left_out = {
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
        and (device.user_id, device.id) not in {*left_out, (client.user_id, client.device_id)}
    ]
    if unverified:
        note(f"{count(len(unverified), 'unverified device')} can read this; run `pqmatrix verify {unverified[0]}`")
    if left_out:
        note(f"{count(len(left_out), 'device')} got no key; `pqmatrix status` says why")
    for user_id, owned in devices.items():
        if not owned and user_id != client.user_id:
            note(f"{user_id} has no device with encryption yet, and so got no key")
