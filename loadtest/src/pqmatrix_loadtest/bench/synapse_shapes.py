"""Events and sync responses with the fields that Synapse gives them."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

Json = dict[str, Any]
MEGOLM = "m.megolm.v1.aes-sha2"
# The events in a room's timeline, unless a filter says otherwise.
_TIMELINE_LIMIT = 10
_POWER_LEVELS = {
    "ban": 50,
    "events": {
        "m.room.avatar": 50,
        "m.room.canonical_alias": 50,
        "m.room.encryption": 100,
        "m.room.history_visibility": 100,
        "m.room.name": 50,
        "m.room.power_levels": 100,
        "m.room.server_acl": 100,
        "m.room.tombstone": 150,
    },
    "events_default": 0,
    "historical": 100,
    "invite": 0,
    "kick": 50,
    "redact": 50,
    "state_default": 50,
    "users": {},
    "users_default": 0,
}


def event(sender: str, kind: str, content: Json, state_key: str | None = None, *, age_ms: int = 0) -> Json:
    return {
        "content": content,
        "event_id": f"${secrets.token_urlsafe(32)}",
        "origin_server_ts": int(time.time() * 1000) - age_ms,
        "sender": sender,
        "type": kind,
        "unsigned": {"age": age_ms},
    } | ({} if state_key is None else {"state_key": state_key})


def new_room(name: str, members: Sequence[str], *, age_ms: int = 0) -> tuple[str, list[Json]]:
    """The id and the events of a private, encrypted room. The first member made it, and invited the others."""
    creator, *invited = members

    def state(kind: str, content: Json) -> Json:
        return event(creator, kind, content, "", age_ms=age_ms)

    def join(user_id: str) -> Json:
        profile = {"displayname": user_id[1:].partition(":")[0]}
        joined = event(user_id, "m.room.member", profile | {"membership": "join"}, user_id, age_ms=age_ms)
        if user_id != creator:
            joined["unsigned"] |= {
                "prev_content": profile | {"membership": "invite"},
                "prev_sender": creator,
                "replaces_state": f"${secrets.token_urlsafe(32)}",
            }
        return joined

    create = state("m.room.create", {"m.federate": True, "room_version": "12"})
    # In this room version, a room is named after its first event.
    room_id = create["room_id"] = f"!{create['event_id'][1:]}"
    return room_id, [
        create,
        join(creator),
        state("m.room.power_levels", _POWER_LEVELS),
        state("m.room.join_rules", {"join_rule": "invite"}),
        state("m.room.history_visibility", {"history_visibility": "shared"}),
        state("m.room.guest_access", {"guest_access": "can_join"}),
        state("m.room.encryption", {"algorithm": MEGOLM}),
        state("m.room.name", {"name": name}),
        *map(join, invited),
    ]


def joined_room(events: Sequence[Json], prev_batch: str, *, is_first: bool) -> Json:
    """A room's part of a sync. A first sync has the last events as its timeline, and the state before them."""
    cut = max(len(events) - _TIMELINE_LIMIT, 0) if is_first else 0
    timeline = [shown | {"unsigned": shown["unsigned"] | {"membership": "join"}} for shown in events[cut:]]
    unread = sum("state_key" not in shown for shown in events)
    return {
        "timeline": {"events": timeline, "prev_batch": prev_batch, "limited": cut > 0},
        "state": {"events": [earlier for earlier in events[:cut] if "state_key" in earlier]},
        "account_data": {"events": []},
        "ephemeral": {"events": []},
        "unread_notifications": {"notification_count": unread, "highlight_count": 0},
        "summary": {},
    }
