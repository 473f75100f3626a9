"""What clients count. Tallies add up, and travel between processes as JSON."""

from collections import Counter

from msgspec import Struct, field


class Tally(Struct):
    wire_bytes: dict[str, int] = field(default_factory=dict)
    latencies_ms: list[float] = field(default_factory=list)
    requests: int = 0
    failed_requests: int = 0
    messages: int = 0
    messages_on_wire: int = 0
    #: One for each message and each other person in its room.
    received: int = 0
    #: One for each message and each device that syncs it, the sender too.
    copies: int = 0
    copies_on_wire: int = 0
    decrypted: int = 0
    undecryptable: int = 0
    claims: int = 0
    last_resort_claims: int = 0

    def add(self, other: "Tally") -> None:
        self.add_bytes(other.wire_bytes)
        for name in set(self.__struct_fields__) - {"wire_bytes"}:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def add_bytes(self, by_purpose: dict[str, int]) -> None:
        self.wire_bytes = dict(Counter(self.wire_bytes) + Counter(by_purpose))
