"""The words for a protection, a device's trust and a time, and the order of protections."""

from collections.abc import Iterable
from datetime import datetime

from nio.crypto import OlmDevice

from .._types import Protection

# From the weakest to the strongest.
LABELS = {Protection.NONE: "NOT ENCRYPTED", Protection.CLASSICAL: "classical", Protection.POST_QUANTUM: "post-quantum"}


def rank(protection: Protection) -> int:
    return list(LABELS).index(protection)


def lowest(protections: Iterable[Protection]) -> Protection:
    return min(protections, key=rank)


def label_with_trust(protection: Protection, verified: bool) -> str:
    if protection is Protection.NONE:
        return LABELS[protection]
    return f"{LABELS[protection]}, {'verified' if verified else 'unverified'}"


def trust_of(device: OlmDevice) -> str:
    return "verified" if device.verified else "blocked" if device.blacklisted else "unverified"


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"
