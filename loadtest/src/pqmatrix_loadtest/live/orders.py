"""The messages between the master and a worker. Each order is answered with a journal."""

from typing import NamedTuple

from msgspec import Struct, field

from pqmatrix._types import MlKem

from ..homeserver import Account
from ..load.tally import Tally
from .actions import Action

ORDER, JOURNAL = "pqmatrix_order", "pqmatrix_journal"


class Seat(NamedTuple):
    account: Account
    url: str
    # A worker of Synapse's may serve its syncs.
    sync_url: str


class Room(NamedTuple):
    id: str
    # The server through which others join it.
    via: str


class Open(Struct, tag=True):
    """Drop all devices, and take these."""

    seats: dict[int, Seat]
    kem: MlKem
    #: Whether the devices act as if the server had no module.
    hides_module: bool = False


class Play(Struct, tag=True):
    """Answered at once. Each action runs at its time, or, given `parallel`, as soon as fewer than so many do."""

    actions: list[Action]
    start: float
    parallel: int | None
    rooms: dict[int, Room]
    #: The user and device id of each device that an action names as a target.
    addresses: dict[int, tuple[str, str]]
    uses_module: bool


class Collect(Struct, tag=True):
    with_rooms: bool = False


Order = Open | Play | Collect


class Sent(NamedTuple):
    event_id: str
    device: int
    time: float
    checksum: int
    room: int
    # The users whom the sender's syncs showed in the room.
    members: list[str]


class Read(NamedTuple):
    event_id: str
    device: int
    time: float
    checksum: int


class Journal(Struct):
    """What has happened on a worker since its last journal. Times are on that worker's clock."""

    tally: Tally = field(default_factory=Tally)
    sent: list[Sent] = field(default_factory=list)
    read: list[Read] = field(default_factory=list)
    #: A time, and 1 for a device that began to long-poll or -1 for one that stopped.
    presence: list[tuple[float, int]] = field(default_factory=list)
    request_ms: list[float] = field(default_factory=list)
    errors: dict[str, int] = field(default_factory=dict)
    new_rooms: dict[int, Room] = field(default_factory=dict)
    hoarded_keys: int = 0
    #: When anything but an idle long poll last ended.
    last_activity: float = 0
    # The rest is the worker's state now.
    now: float = 0
    #: Actions that have not ended, and requests other than long polls that are under way.
    pending_actions: int = 0
    pending_requests: int = 0
    cpu_seconds: float = 0
    memory_bytes: int = 0
    #: If asked for: the devices in each room, by their own syncs.
    room_devices: dict[str, int] = field(default_factory=dict)
    #: Why the order could not be carried out.
    failure: str | None = None

    def note_error(self, what: str) -> None:
        self.errors[what] = self.errors.get(what, 0) + 1
