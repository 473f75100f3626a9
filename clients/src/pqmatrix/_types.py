"""The public value types and errors."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

Kem = Literal["ML-KEM-512", "ML-KEM-768", "ML-KEM-1024"]
Mode = Literal["preferred", "required"]

# Wire ids, and the NIST security category by which suites are compared.
SUITES: dict[str, int] = {"ML-KEM-512": 1, "ML-KEM-768": 2, "ML-KEM-1024": 3}
_CATEGORIES = {1: 1, 2: 3, 3: 5}
# From loosest to strictest.
MODES = ("preferred", "required")


def strength(suite: int) -> int:
    return _CATEGORIES.get(suite, 0)


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


class Protection(Enum):
    """What stands between an event and someone who recorded it."""

    NONE = "none"
    CLASSICAL = "classical"
    POST_QUANTUM = "post-quantum"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """
    Args:
        kem: The KEM of the keys that this device publishes.
        min_kem: The weakest KEM that this device sends keys to, or labels post-quantum.
        min_mode: The loosest policy for any room. With "required", unencrypted rooms are refused too.
    """

    kem: Kem = "ML-KEM-1024"
    min_kem: Kem = "ML-KEM-768"
    min_mode: Mode = "preferred"

    def __post_init__(self) -> None:
        check_choice("kem", self.kem, tuple(SUITES))
        check_choice("min_kem", self.min_kem, tuple(SUITES))
        check_choice("min_mode", self.min_mode, MODES)
        if strength(SUITES[self.kem]) < strength(SUITES[self.min_kem]):
            raise ValueError(f"kem {self.kem} is weaker than min_kem {self.min_kem}; lower min_kem too")


class Obstacle(Enum):
    """Why a device cannot get a room's keys post-quantum."""

    CLASSICAL = "the device does not use pqmatrix"
    DOWNGRADED = "the device was post-quantum and now appears without its post-quantum identity"
    UNSUPPORTED = "the device's post-quantum identity is in a format that this release does not know"
    WEAK_KEM = "the device's KEM is weaker than the room or this client allows"
    IDENTITY_CHANGED = "the device was verified, and its keys have changed or come back after deletion"


@dataclass(frozen=True)
class Blocker:
    user_id: str
    device_id: str
    obstacle: Obstacle


class Unreadable(Enum):
    """Why an encrypted event could not be read."""

    NO_KEY = "its key has not arrived"
    WITHHELD = "its sender says that the key was withheld from this device"
    BEFORE_KEY = "it was sent before this device was given the key"
    WRONG_SENDER = "its key belongs to another sender"
    WRONG_ROOM = "it was encrypted for another room"
    REPLAYED = "it is a copy of an earlier event"
    CORRUPT = "it is malformed or fails verification"


class StoreError(Exception):
    """The store cannot be opened. The message says why."""
