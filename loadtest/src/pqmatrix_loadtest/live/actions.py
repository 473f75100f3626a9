"""What a script can tell a device to do. Devices and rooms go by their numbers."""

from msgspec import Struct


class _Action(Struct, frozen=True, tag=True, array_like=True):
    #: Seconds after the start.
    at: float
    device: int


class MakeRoom(_Action, frozen=True):
    room: int
    federates: bool


class Join(_Action, frozen=True):
    room: int


class Leave(_Action, frozen=True):
    room: int


class Publish(_Action, frozen=True):
    """Start a client, and publish its keys."""

    is_classical: bool


class FetchRooms(_Action, frozen=True):
    """Fetch the user's rooms as a first sync shows them, for all of the user's devices and arms."""


class FirstSync(_Action, frozen=True):
    pass


class Upgrade(_Action, frozen=True):
    """Hand a classical client's identity to pqmatrix."""


class Settle(_Action, frozen=True):
    """Skip the minutes after an upgrade in which a client checks each room before it sends."""


class GoOnline(_Action, frozen=True):
    pass


class GoOffline(_Action, frozen=True):
    pass


class LogIn(_Action, frozen=True):
    """A new device publishes its keys and goes online."""

    is_classical: bool


class LogOut(_Action, frozen=True):
    pass


class Say(_Action, frozen=True):
    room: int
    text: str
    #: Whether the sender's Megolm session has just reached its age or its message count.
    is_session_over: bool = False


class Hoard(_Action, frozen=True):
    """Claim these devices' one-time keys until the server gives no more."""

    targets: list[int]


_SettingUp = MakeRoom | FetchRooms | Publish | FirstSync
Action = _SettingUp | Join | Leave | Upgrade | Settle | GoOnline | GoOffline | LogIn | LogOut | Say | Hoard
