"""What a device brings along from a stock nio store."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..store.devices import Identity
from ..store.trust import Trust

# An encrypted vodozemac pickle and its key.
Pickle = tuple[str, bytes]


class LegacyDevice(NamedTuple):
    identity: Identity
    display_name: str
    trust: Trust
    deleted: bool


@dataclass(frozen=True, repr=False)
class Legacy:
    account: Pickle
    # With the peer's Curve25519 key, least recently used first.
    olm_sessions: list[tuple[str, Pickle]]
    # In the format of a key export.
    room_keys: list[dict[str, Any]]
    devices: list[LegacyDevice]
    encrypted_rooms: set[str]
    sync_token: str | None
