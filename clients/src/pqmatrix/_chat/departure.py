"""Why the account is no longer in a room."""

from typing import NamedTuple

import nio


class Departure(NamedTuple):
    # One word, for the room's badge.
    badge: str
    # A sentence. It may hold others' text.
    explanation: str
    was_own_choice: bool = False


def departure(user_id: str, info: nio.RoomInfo, *, was_invite: bool) -> Departure:
    """From the last change of our membership in what a sync says about a room that we have left."""
    for event in reversed([*info.state, *info.timeline.events]):
        match getattr(event, "source", None):
            case {"type": "m.room.member", "state_key": key, "sender": sender, "content": dict(content)} if (
                key == user_id
            ):
                because = f": {reason}" if isinstance(reason := content.get("reason"), str) and reason else ""
                if content.get("membership") == "ban":
                    return Departure("BANNED", f"{sender} banned you from this room{because}")
                if content.get("membership") != "leave":
                    break
                if sender == user_id:
                    return Departure("LEFT", "You have left this room", was_own_choice=True)
                what = "withdrew the invitation" if was_invite else "removed you from this room"
                return Departure("REMOVED", f"{sender} {what}{because}")
    return Departure("REMOVED", "You are no longer in this room")
