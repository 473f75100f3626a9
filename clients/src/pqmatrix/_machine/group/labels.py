"""What a room key's label says, and which events it holds for.

Anyone who holds a Megolm key can pass it on and call it post-quantum. Only the session's owner can put a
declaration inside an event. So an event's label is the lower of its key's and its own declaration.
"""

from typing import NamedTuple

from ..store.devices import Device
from ..store.inbound import Scope, SignerId


class Label(NamedTuple):
    # The weakest KEM that protects the key anywhere; 0 if it is, or may be, classical.
    suite: int = 0
    # Whether anyone holds it to be post-quantum. If so, it never leaves by a classical path.
    post_quantum_only: bool = False
    # The device that signs the session's events with ML-DSA, if they are signed.
    signer: SignerId | None = None
    scope: Scope = Scope.ALL_EVENTS


def is_credible(ed25519: str, devices: list[Device], *, is_list_current: bool) -> bool:
    """Whether to take a device's word that a session without declarations is its own, and post-quantum.

    `devices` are all that we ever saw of its user. If one is or was classical, the session may be that one's.
    Only the upgraded device itself is then believed, since the server cannot make that one up.
    """
    claimants = [device for device in devices if device.is_post_quantum and device.ed25519 == ed25519]
    if any(device.is_verified(authenticated=False) for device in claimants):
        return True
    classical = {device.ed25519 for device in devices if not device.pq_identity}
    upgraded = {device.ed25519 for device in devices if device.is_post_quantum}
    is_listed = is_list_current and any(device.is_listed for device in claimants)
    return is_listed and (not classical or (classical <= upgraded and ed25519 in classical))
