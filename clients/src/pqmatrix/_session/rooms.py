"""Makes rooms, and sets their policy."""

import nio

from .._nio.client import AsyncClient
from .._types import MlKem, Mode
from .errors import Failure, as_failures, ok, reaching


class UnfinishedRoom(Failure):
    """The room exists and is encrypted, but setting its policy failed."""

    def __init__(self, room_id: str, failure: Failure) -> None:
        super().__init__(str(failure), failure.cause, brief=failure.brief)
        self.room_id = room_id


async def create_room(
    client: AsyncClient, name: str | None, mode: Mode, *, min_kem: MlKem | None = None, alias: str | None = None
) -> str:
    """Makes a private, encrypted room, and returns its id. `alias` has no `#` and no server.

    It invites nobody, so that nobody is let in before the policy stands.
    """
    response = await client.room_create(
        name=name,
        alias=alias,
        preset=nio.RoomPreset.private_chat,
        initial_state=[nio.EnableEncryptionBuilder().as_dict()],
    )
    room_id: str = ok(response, "create the room").room_id
    try:
        with as_failures(), reaching(client.homeserver):
            await set_policy(client, room_id, mode, min_kem=min_kem, action=f"set the policy of the new room {room_id}")
    except Failure as failure:
        raise UnfinishedRoom(room_id, failure) from failure
    return room_id


async def set_policy(
    client: AsyncClient, room_id: str, mode: Mode, *, min_kem: MlKem | None = None, action: str = "set the policy"
) -> None:
    """`action` is what a failure says could not be done."""
    ok(await client.room_set_pq_policy(room_id, mode, min_kem=min_kem), action)
    if mode == "authenticated":
        # Such a room needs our prekeys signed with ML-DSA. Until they are published, others give us no keys.
        ok(await client.keys_upload(), "publish this device's keys")
