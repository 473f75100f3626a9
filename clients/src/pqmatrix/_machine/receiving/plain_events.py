"""Which unencrypted events an authenticated room lets through. Anyone could have made a message in the clear."""

from typing import Any

from ..base.sync_body import dig

# Clients show these as messages even if they have a state key.
_MESSAGES = (
    *("m.room.message", "m.room.encrypted", "m.sticker", "m.reaction"),
    *("m.call.invite", "m.call.candidates", "m.call.answer", "m.call.hangup"),
)


def needs_no_signature(source: dict[str, Any]) -> bool:
    """True for state, a redaction, and what a redaction has left of an event."""
    if source.get("type") == "m.room.redaction":
        return True
    if dig(source, "unsigned", "redacted_because") is not None and not source.get("content"):
        return True
    return "state_key" in source and source.get("type") not in _MESSAGES
