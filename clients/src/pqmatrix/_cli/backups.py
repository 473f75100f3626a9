"""Tells of room keys that a command leaves outside the vault."""

from .. import AsyncClient
from .._nio.health import unsaved_keys
from .output import count, note


async def back_up_or_warn(client: AsyncClient) -> int:
    """Returns how many keys are still not in the vault. A device that uses no vault has none to count."""
    if unsaved := await unsaved_keys(client):
        note(f"The vault still lacks {count(unsaved, 'room key')} of this device; run `pqmatrix vault backup`")
    return unsaved
