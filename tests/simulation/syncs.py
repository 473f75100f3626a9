"""A room's part of a /sync answer, with Synapse's filters and gaps."""

MEMBER = "m.room.member"
DEFAULT_LIMIT = 10


def state_of(events):
    return {(event["type"], event["state_key"]): event for event in events if "state_key" in event}


def is_joined(event):
    return event["content"].get("membership") == "join"


def is_present(event):
    return event["content"].get("membership") in ("join", "invite")


def until_leave(log, user_id):
    """The part of a room's log of (position, event) that the user may see."""
    own = [(position, event) for position, event in log if event.get("state_key") == user_id]
    if not own:
        return []
    position, event = own[-1]
    return log if is_joined(event) else [item for item in log if item[0] <= position]


def room_news(room_id, log, user_id, since, wanted):
    """The section and the room's entry in it, or None. `wanted` is the filter's `room`."""
    if room_id not in wanted.get("rooms", [room_id]) or room_id in wanted.get("not_rooms", []):
        return None
    log = until_leave(log, user_id)
    new = [event for position, event in log if position > (since or 0)]
    own = [event for event in new if event.get("state_key") == user_id]
    if own and own[-1]["content"]["membership"] == "invite":
        return "invite", {"invite_state": {"events": own[-1:]}}
    has_left = bool(own) and not is_joined(own[-1])
    if not new or (has_left and since is None):
        return None
    has_arrived = any(map(is_joined, own))
    timeline_filter, state_filter = wanted.get("timeline", {}), wanted.get("state", {})
    matching = [event for event in new if _allows(timeline_filter, event)]
    timeline = matching[-timeline_filter.get("limit", DEFAULT_LIMIT) :]
    is_limited = has_arrived or len(timeline) < len(matching)

    # Without a gap Synapse sends no state, even if the timeline's filter has hidden a change.
    earlier = [event for _, event in log] if has_arrived else new if is_limited else []
    shown = set(map(id, timeline))
    state = state_of(event for event in earlier if id(event) not in shown)
    if state_filter.get("lazy_load_members"):
        needed = {event["sender"] for event in timeline} | ({user_id} if has_arrived else set())
        state = {key: event for key, event in state.items() if key[0] != MEMBER or key[1] in needed}
    events = [event for event in state.values() if _allows(state_filter, event)]
    if not (events or timeline or own):
        return None
    entry = {"state": {"events": events}, "timeline": {"events": timeline, "limited": is_limited}}
    return "leave" if has_left else "join", entry


def _allows(part, event):
    kind = event["type"]
    return kind in part.get("types", [kind]) and not {kind, "*"}.intersection(part.get("not_types", []))
