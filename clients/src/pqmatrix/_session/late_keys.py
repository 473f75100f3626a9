"""Tries again to decrypt events whose key had not come.

The client does so only for events from a sync, and only once, for whichever command is running. A front end that has
shown an event as unreadable therefore keeps it, and asks here after each sync.
"""

from collections.abc import Sequence

import nio

from .._nio.client import AsyncClient
from .._types import Unreadable
from .messages import Event, decrypted

# With one of these, this device has no usable key for the event's session.
_NO_KEY = (Unreadable.NO_KEY, Unreadable.WITHHELD, Unreadable.BEFORE_JOIN, Unreadable.BEFORE_LOGIN)
# A key that starts earlier may still come, and so may the true sender's.
KEY_MAY_COME = (*_NO_KEY, Unreadable.BEFORE_KEY, Unreadable.WRONG_SENDER)


def awaits_key(client: AsyncClient, event: Event) -> bool:
    """Whether the event is unreadable, and would open if its key came from a peer or from the vault."""
    return client.why_unreadable(event) in KEY_MAY_COME


def decrypt_again(client: AsyncClient, events: Sequence[tuple[str, Event]]) -> list[Event]:
    """Takes events with their room ids, oldest first. Returns each, decrypted if it can be by now.

    A session whose key is still missing costs one attempt, however many events it has.
    """
    results: list[Event] = []
    keyless: set[tuple[str, str, str | None]] = set()
    # A key opens a session from some point on, so the newest event shows whether one has come.
    for room_id, event in reversed(events):
        if isinstance(event, nio.MegolmEvent) and (session := (room_id, event.sender, event.session_id)) not in keyless:
            reason = client.why_unreadable(event)
            event = decrypted(client, room_id, event)
            if reason in _NO_KEY and client.why_unreadable(event) is reason:
                keyless.add(session)
        results.append(event)
    return results[::-1]
