"""Rooms and users, as people name them."""

import re
from collections.abc import Mapping

import nio

from .._session.errors import Cause, Failure, ok
from .._session.names import full_alias, full_user_id


def user_id(client: nio.AsyncClient, name: str) -> str:
    full = full_user_id(client, name)
    if not re.fullmatch(r"@[^\s:@]+:[^\s@]+", full):
        raise Failure(f"{name!r} is not a user, such as @bob:example.org or bob", Cause.USAGE)
    return full


def room_name(room: nio.MatrixRoom) -> str:
    return str(room.name or room.display_name)


def by_name(rooms: Mapping[str, nio.MatrixRoom], name: str) -> nio.MatrixRoom | None:
    found = [room for room in rooms.values() if room_name(room).casefold() == name.casefold()]
    if len(found) > 1:
        ids = ", ".join(room.room_id for room in found)
        raise Failure(f"{len(found)} rooms are called {name!r}; name one by its id: {ids}", Cause.USAGE)
    return found[0] if found else None


async def find_room(client: nio.AsyncClient, name: str, *, or_invite: bool = False) -> nio.MatrixRoom:
    """An id or an alias is never matched against names, which any room's admin can choose."""
    rooms: dict[str, nio.MatrixRoom] = {**(client.invited_rooms if or_invite else {}), **client.rooms}
    if name.startswith("#"):
        name = ok(await client.room_resolve_alias(full_alias(client, name)), f"look up {name}").room_id
    if room := rooms.get(name) if name.startswith("!") else by_name(rooms, name):
        return room
    if name in client.invited_rooms or by_name(client.invited_rooms, name):
        raise Failure(f"You are only invited to {name!r}; accept with `pqmatrix room join`", Cause.USAGE)
    raise Failure(f"You are in no room {name!r}; `pqmatrix room list` shows yours", Cause.USAGE)
