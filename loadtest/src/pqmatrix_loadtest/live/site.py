"""What a live run needs of its servers, whether it starts them or someone else has."""

from collections import Counter
from typing import NamedTuple, Protocol

from .orders import Seat


class Usage(NamedTuple):
    """The servers' counters now. Empty or None where they cannot be read."""

    # For each of Synapse's processes.
    cpu_seconds: list[float]
    memory_bytes: int | None = None
    database_cpu_seconds: float | None = None
    # The time that the machine's cores have been busy, over their number.
    machine_seconds: float | None = None


class Site(Protocol):
    #: Whether every arm starts from a copy of one database, so that the rooms are made once.
    shares_rooms: bool

    def seats(self, arm: str) -> list[Seat]:
        """One for each device of the society."""

    def begin(self, arm: str) -> None: ...
    def restart(self) -> None: ...
    def usage(self) -> Usage: ...
    def table_bytes(self) -> Counter[str] | None: ...
    def hides_module(self, arm: str) -> bool: ...
