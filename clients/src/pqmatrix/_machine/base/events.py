"""What the machine tells the application, apart from room events."""

from dataclasses import dataclass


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


DeviceEvent = RoomKeyReceived | OlmSessionRenewed | KeyRequestHeld | KeyRequestCancelled
Event = DeviceEvent | IdentityChanged
