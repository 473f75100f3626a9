"""`room` and its actions."""

import nio

from ... import AsyncClient
from ..._session.errors import Cause, Failure, ok
from ..._session.names import full_alias
from ..._session.rooms import create_room, set_policy
from .. import names
from ..connection import connected, synced
from ..invocation import Invocation
from ..names import find_room, room_name
from ..output import table
from .status import describe


async def list_rooms(call: Invocation) -> None:
    async with synced(call) as client:
        joined = sorted(client.rooms.values(), key=room_name)
        invited = [room for room_id, room in client.invited_rooms.items() if room_id not in client.rooms]
        rows = [_row(room, None) for room in joined] + [_row(room, room.inviter or "someone") for room in invited]
    lines = table(
        ("STATE", "ID", "NAME"),
        *(
            (f"invited by {r['inviter']}" if r["inviter"] else "joined", str(r["room_id"]), str(r["name"]))
            for r in rows
        ),
    )
    call.out.result(rows, *(lines if rows else ["No rooms yet. `pqmatrix room create NAME` makes one."]))


def _row(room: nio.MatrixRoom, inviter: str | None) -> dict[str, str | None]:
    return {
        "room_id": room.room_id,
        "name": room_name(room),
        "alias": room.canonical_alias,
        "membership": "invite" if inviter else "join",
        "inviter": inviter,
    }


async def create(call: Invocation) -> None:
    arguments = call.arguments
    async with connected(call) as client:
        users = [names.user_id(client, user) for user in arguments.invite]
        alias = arguments.alias and full_alias(client, arguments.alias)[1:].partition(":")[0]
        room_id = await create_room(client, arguments.name, arguments.mode, min_kem=arguments.min_kem, alias=alias)
        await _invite(client, room_id, users, f"the new room {room_id}")
    call.out.result(
        {"room_id": room_id, "name": arguments.name, "mode": arguments.mode, "invited": users},
        f"Created {arguments.name!r} ({room_id}) with the policy {arguments.mode}.",
        *(f"Invited {user}." for user in users),
    )


async def invite(call: Invocation) -> None:
    async with synced(call) as client:
        room = await find_room(client, call.arguments.room)
        users = [names.user_id(client, user) for user in call.arguments.users]
        await _invite(client, room.room_id, users, repr(room_name(room)))
    call.out.result({"room_id": room.room_id, "invited": users}, *(f"Invited {user}." for user in users))


async def _invite(client: AsyncClient, room_id: str, users: list[str], place: str) -> None:
    for user in users:
        ok(await client.room_invite(room_id, user), f"invite {user} to {place}")


async def join(call: Invocation) -> None:
    name = call.arguments.room
    async with synced(call) as client:
        if name.startswith("#"):
            target = full_alias(client, name)
        else:
            target = name if name.startswith("!") else (await find_room(client, name, or_invite=True)).room_id
        room_id = ok(await client.join(target), f"join {name}").room_id
        # Until it has seen the room's policy, this device may not qualify for keys.
        ok(await client.sync(), "sync")
    call.out.result({"room_id": room_id}, f"Joined {name!r}.")


async def leave(call: Invocation) -> None:
    async with synced(call) as client:
        room = await find_room(client, call.arguments.room, or_invite=True)
        ok(await client.room_leave(room.room_id), "leave the room")
    call.out.result({"room_id": room.room_id}, f"Left {room_name(room)!r}.")


async def policy(call: Invocation) -> None:
    mode, min_kem = call.arguments.mode, call.arguments.min_kem
    if min_kem and not mode:
        raise Failure("--min-kem needs a mode too, such as required", Cause.USAGE)
    async with synced(call) as client:
        room = await find_room(client, call.arguments.room)
        if mode:
            await set_policy(client, room.room_id, mode, min_kem=min_kem)
        data, lines = await describe(client, room)
    call.out.result(data, *lines)


async def rekey(call: Invocation) -> None:
    async with synced(call) as client:
        room = await find_room(client, call.arguments.room)
        if call.arguments.rotate:
            ok(await client.rotate_keys(), "replace the prekeys")
        ok(await client.room_rekey(room.room_id, not call.verified_only), "rekey the room")
        data, lines = await describe(client, room)
    call.out.result(data, *lines)
