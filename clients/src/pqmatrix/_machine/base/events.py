"""What the machine tells the application, apart from room events."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RoomKeyReceived:
    user_id: str
    curve25519: str
    room_id: str
    session_id: str
    # Whether it answers a request of ours.
    is_forwarded: bool


@dataclass(frozen=True)
class OlmSessionRenewed:
    """A classical device has started a new session, with `m.dummy`."""

    user_id: str
    curve25519: str
    device_id: str


@dataclass(frozen=True)
class KeyRequestHeld:
    """One of our own devices asks for a key, and gets it once it is verified."""

    user_id: str
    device_id: str
    request_id: str
    room_id: str
    session_id: str
    sender_key: str


@dataclass(frozen=True)
class KeyRequestCancelled:
    user_id: str
    device_id: str
    request_id: str


@dataclass(frozen=True)
class IdentityChanged:
    """The server shows another identity for this person than the pinned one, or none."""

    user_id: str


@dataclass(frozen=True)
class DeviceMessage:
    """An application's own to-device message, decrypted. The keys are those of the device that sent it."""

    user_id: str
    ed25519: str
    curve25519: str
    type: str
    content: dict[str, Any]


@dataclass(frozen=True)
class PlainMail:
    """An unencrypted to-device event that is not for the machine. It comes only while the machine is shared."""

    source: dict[str, Any]


DeviceEvent = RoomKeyReceived | OlmSessionRenewed | KeyRequestHeld | KeyRequestCancelled
Event = DeviceEvent | IdentityChanged | DeviceMessage | PlainMail
