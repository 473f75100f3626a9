"""The state of the local room."""

from typing import Any

from ..._machine import MEGOLM
from .. import local_ids
from ..outbox import local_event


def state(user_id: str, created: int) -> list[dict[str, Any]]:
    """It is encrypted, so that a client shows no warning, and treats what is typed there as it does any secret."""
    power = {"users": {local_ids.USER: 100}, "state_default": 100, "invite": 100, "events": {"m.room.redaction": 100}}
    events: list[tuple[str, str, dict[str, Any]]] = [
        ("m.room.create", "", {"creator": local_ids.USER, "room_version": "10", "m.federate": False}),
        ("m.room.member", local_ids.USER, {"membership": "join", "displayname": "pqmatrix"}),
        ("m.room.member", user_id, {"membership": "join"}),
        ("m.room.power_levels", "", power),
        ("m.room.join_rules", "", {"join_rule": "invite"}),
        ("m.room.history_visibility", "", {"history_visibility": "joined"}),
        ("m.room.encryption", "", {"algorithm": MEGOLM}),
        ("m.room.name", "", {"name": "pqmatrix"}),
        ("m.room.topic", "", {"topic": "Your post-quantum proxy. Nothing here leaves this computer. Write: help"}),
    ]
    return [
        local_event(local_ids.event_id(f"state{number}"), event_type, content, created, state_key=key)
        | {"room_id": local_ids.ROOM, "sender": key or local_ids.USER}
        for number, (event_type, key, content) in enumerate(events)
    ]


def synced(user_id: str, created: int, *, is_new: bool) -> dict[str, Any]:
    """To a new client the state is the start of the timeline, since nheko never fills one that begins empty."""
    return {
        "timeline" if is_new else "state": {"events": state(user_id, created)},
        "summary": {"m.joined_member_count": 2, "m.invited_member_count": 0},
    }
