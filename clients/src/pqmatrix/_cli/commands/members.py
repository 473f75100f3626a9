"""The actions of `room` that concern its members."""

import nio

from ... import AsyncClient, IdentityState
from ..._session.errors import Cause, Failure, ok
from ..._session.invitations import invite_with_history
from ..._session.members import DONE, Sanction, list_members, sanction
from .. import names
from ..invocation import Invocation
from ..lookup import looking_up
from ..names import room_name
from ..output import note, table
from ..readers import check_reason


async def members(call: Invocation) -> None:
    async with looking_up(call) as lookup:
        found = await list_members(lookup.client, (await lookup.room(call.arguments.room)).room_id)
    rows = ((member.state, member.role, member.user_id, member.display_name or "") for member in found)
    call.out.result(
        [member._asdict() | {"role": member.role} for member in found], *table(("STATE", "ROLE", "USER", "NAME"), *rows)
    )


async def invite(call: Invocation) -> None:
    async with looking_up(call) as lookup:
        client, room = lookup.client, await lookup.room(call.arguments.room)
        users = [names.user_id(client, user) for user in call.arguments.users]
        if call.arguments.share_history:
            await _invite_with_history(call, client, room, users)
            return
        await invite_all(client, room.room_id, users, repr(room_name(room)))
    call.out.result({"room_id": room.room_id, "invited": users}, *(f"Invited {user}." for user in users))


async def _invite_with_history(call: Invocation, client: AsyncClient, room: nio.MatrixRoom, users: list[str]) -> None:
    if not room.encrypted:
        raise Failure(f"{room_name(room)!r} is not encrypted, so it has no keys to share", Cause.USAGE)
    for user in users if call.verified_only else ():
        if (await client.user_identity(user)).state is not IdentityState.VERIFIED:
            raise Failure(f"{user} is not verified; run `pqmatrix verify {user}`", Cause.REFUSED)
    histories, lines = {}, []
    for user in users:
        history = await invite_with_history(client, room.room_id, user, f"invite {user} with the history")
        histories[user] = history
        lines.append(f"Invited {user}.")
        if history.served and not history.owed:
            lines.append(f"{history.report(user)}.")
        else:
            note(history.report(user))
    data = {
        "room_id": room.room_id,
        "invited": users,
        "history_devices": {user: history.served for user, history in histories.items()},
        "history_owed": {user: history.owed for user, history in histories.items()},
    }
    call.out.result(data, *lines)


async def invite_all(client: AsyncClient, room_id: str, users: list[str], place: str) -> None:
    for user in users:
        ok(await client.room_invite(room_id, user), f"invite {user} to {place}")


async def kick(call: Invocation) -> None:
    check_reason(call)
    await _sanction(call, "kick", call.arguments.reason)


async def ban(call: Invocation) -> None:
    check_reason(call)
    await _sanction(call, "ban", call.arguments.reason)


async def unban(call: Invocation) -> None:
    await _sanction(call, "unban", None)


async def _sanction(call: Invocation, kind: Sanction, reason: str | None) -> None:
    async with looking_up(call) as lookup:
        room, user_id = await lookup.room(call.arguments.room), names.user_id(lookup.client, call.arguments.user)
        await sanction(lookup.client, room.room_id, user_id, kind, reason)
    call.out.result(
        {"room_id": room.room_id, "user_id": user_id, "membership": "ban" if kind == "ban" else "leave"},
        f"{DONE[kind]} {user_id} from {room_name(room)!r}.",
    )
    if reason:
        note("The reason is not encrypted")
