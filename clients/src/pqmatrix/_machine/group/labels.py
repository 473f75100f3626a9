"""What a room key's label says, and which events it holds for.

Anyone who holds a Megolm key can pass it on and call it post-quantum. Only the session's owner can put a
declaration inside an event. So an event's label is the lower of its key's and its own declaration.
"""

from enum import IntEnum
from typing import NamedTuple

from ..identities.devices import Device, Listing, Trust


class Scope(IntEnum):
    """For events without a declaration, `is_credible` decides once whether the key's label holds."""

    ALL_EVENTS = 0
    # The key's sender says that every event declares, so the decision waits for one that does not.
    DECLARING_EVENTS = 1
    # It does not say so, as release 1 does not. The decision is made as soon as we have its device list.
    UNDECIDED = 2


class Label(NamedTuple):
    # The weakest KEM that protects the key anywhere; 0 if it is, or may be, classical.
    suite: int = 0
    # Whether anyone holds it to be post-quantum. If so, it never leaves by a classical path.
    confined: bool = False
    # The device that signs the session's events with ML-DSA, if they are signed.
    signer: int | None = None
    scope: Scope = Scope.ALL_EVENTS


def is_credible(ed25519: str, devices: list[Device], *, is_list_current: bool) -> bool:
    """Whether to take a device's word that a session without declarations is its own, and post-quantum.

    `devices` are all that we ever saw of its user. If one is or was classical, the session may be that one's.
    Only the upgraded device itself is then believed, since the server cannot make that one up.
    """
    claimants = [device for device in devices if device.is_post_quantum and device.ed25519 == ed25519]
    if any(device.trust == Trust.VERIFIED for device in claimants):
        return True
    classical = {device.ed25519 for device in devices if not device.pq_identity}
    upgraded = {device.ed25519 for device in devices if device.is_post_quantum}
    is_listed = is_list_current and any(device.listing == Listing.LISTED for device in claimants)
    return is_listed and (not classical or (classical <= upgraded and ed25519 in classical))
