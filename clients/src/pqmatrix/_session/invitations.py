"""Invites people, with or without the room's history."""

from typing import NamedTuple

from .._nio.client import AsyncClient
from .errors import ok


class History(NamedTuple):
    """The ids of the invitee's devices that were sent the keys, and of those that are still owed them."""

    served: list[str]
    owed: list[str]

    def report(self, user_id: str) -> str:
        if self.owed:
            return (
                f"The history has not reached {user_id} {', '.join(self.owed)} yet. "
                "This device tries again whenever it syncs"
            )
        if self.served:
            return f"Shared the history with {user_id} {', '.join(self.served)}"
        return (
            f"{user_id} got no history, having no cross-signed device that the room admits. "
            "They should run 'pqmatrix setup'; then invite them again, before they join"
        )


async def invite_with_history(client: AsyncClient, room_id: str, user_id: str, action: str | None = None) -> History:
    response = ok(await client.room_invite(room_id, user_id, share_history=True), action)
    return History(list(vars(response)["history_devices"]), list(vars(response)["history_owed"]))
