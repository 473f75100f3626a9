"""`status`."""

import nio

from ... import AsyncClient, Blocker, Obstacle, RoomStatus
from ..._session.errors import ok
from ..._session.labels import LABELS, local_time
from ..connection import synced
from ..invocation import Invocation
from ..names import find_room, room_name


async def status(call: Invocation) -> None:
    async with synced(call) as client:
        name = call.arguments.room
        rooms = [await find_room(client, name)] if name else sorted(client.rooms.values(), key=room_name)
        described = [await describe(client, room) for room in rooms]
        call.out.result(
            {"user_id": client.user_id, "device_id": client.device_id, "rooms": [data for data, _ in described]},
            f"{client.user_id}, device {client.device_id}, at {client.homeserver}",
            *(line for _, lines in described for line in ("", *lines)),
        )


async def describe(client: AsyncClient, room: nio.MatrixRoom) -> tuple[dict[str, object], list[str]]:
    found: RoomStatus = ok(await client.room_pq_status(room.room_id), f"check {room_name(room)!r}")
    data: dict[str, object] = {
        "room_id": room.room_id,
        "name": room_name(room),
        "protection": found.protection.value,
        "mode": found.mode,
        "last_rekey": found.last_rekey and found.last_rekey.isoformat(timespec="seconds"),
        "blockers": [
            {
                "user_id": blocker.user_id,
                "device_id": blocker.device_id,
                "obstacle": blocker.obstacle.name.lower(),
                "reason": blocker.obstacle.value,
            }
            for blocker in found.blockers
        ],
    }
    last_rekey = local_time(found.last_rekey) if found.last_rekey else "none yet"
    return data, [
        f"[{LABELS[found.protection]}] {room_name(room)!r} ({room.room_id})",
        f"  policy: {found.mode}; last rekey: {last_rekey}"
        if found.mode
        else "  `pqmatrix room policy ROOM required` turns encryption on",
        *map(_blocker_line, found.blockers),
    ]


def _blocker_line(blocker: Blocker) -> str:
    words = "key owed to" if blocker.obstacle is Obstacle.KEY_OWED else "held back by"
    return f"  {words} {f'{blocker.user_id} {blocker.device_id}'.rstrip()}: {blocker.obstacle.value}"
