"""Keeps local users from undoing a `required` or `authenticated` room by mistake.

The server sees only markers, which anyone can write. The real enforcement is in the clients.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from synapse.module_api import NOT_SPAM, EventBase, ModuleApi, Requester
from synapse.module_api.errors import Codes

from . import _metrics

_ENCRYPTION = "m.room.encryption"
_FIELD = "org.pqmatrix.policy"
_MARKER = "org.pqmatrix"
# Both from the least strict to the most.
_MODES = ("preferred", "required", "authenticated")
_KEMS = (None, "ML-KEM-512", "ML-KEM-768", "ML-KEM-1024")
_JUST_MADE_MS = 60_000


class _Policy(NamedTuple):
    mode: int
    min_kem: int
    is_understood: bool = True


def _read(content: Mapping[str, Any]) -> _Policy:
    policy = content.get(_FIELD, {"mode": "preferred"})
    is_version_1 = isinstance(policy, Mapping) and policy.get("version", 1) == 1
    if is_version_1 and policy.get("mode") in _MODES and policy.get("min_kem") in _KEMS:
        return _Policy(_MODES.index(policy["mode"]), _KEMS.index(policy.get("min_kem")))
    # As in the clients.
    return _Policy(_MODES.index("required"), 0, is_understood=False)


class PolicyGuard:
    def __init__(self, api: ModuleApi) -> None:
        self._api = api

    async def check_event(self, event: EventBase) -> Literal["NOT_SPAM"] | tuple[Codes, dict[str, Any]]:
        """A spam check, since `check_event_allowed` would load the whole room state for every event."""
        if reason := await self._objection(event):
            _metrics.policy_refusals.inc()
            return Codes.FORBIDDEN, {"error": f"This room requires post-quantum encryption. {reason}"}
        return NOT_SPAM

    async def _objection(self, event: EventBase) -> str | None:
        is_policy = event.type == _ENCRYPTION and event.get_state_key() == ""
        is_marked = event.type == "m.room.encrypted" and _MARKER in event.content
        # Synapse applies a redaction even if it has a state key.
        is_other_state = event.is_state() and not is_policy and event.type != "m.room.redaction"
        if is_other_state or is_marked or not self._is_being_sent_here(event):
            return None
        current = (await self._api.get_room_state(event.room_id, [(_ENCRYPTION, "")])).get((_ENCRYPTION, ""))
        if current is None or not (policy := _read(current.content)).mode:
            return None
        if is_policy:
            new = _read(event.content)
            if not new.is_understood or new.mode < policy.mode or new.min_kem < policy.min_kem:
                return f"Keep {_FIELD} at least as strict as it is, or make a new room."
        elif event.type != "m.room.redaction":
            return "Send with a client that uses pqmatrix; this event is not post-quantum."
        elif event.redacts == current.event_id:
            return "The event that says so cannot be redacted; make a new room instead."
        return None

    def _is_being_sent_here(self, event: EventBase) -> bool:
        """Our users' old events also pass through here, when they come back from other servers as history."""
        is_new = abs(self._api.get_current_time_msec() - event.origin_server_ts) < _JUST_MADE_MS
        return self._api.is_mine(event.sender) and (is_new or hasattr(event.internal_metadata, "txn_id"))


async def require_in_new_room(requester: Requester, room: dict[str, Any], is_requester_admin: bool) -> None:
    """A room that is created encrypted gets `required`, unless its creator chose a policy."""
    events = room.get("initial_state")
    for event in events if isinstance(events, list) else ():
        match event:
            case {"type": "m.room.encryption", "content": dict(content)}:
                content.setdefault(_FIELD, {"version": 1, "mode": "required"})
