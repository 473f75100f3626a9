"""The processor time of a `room_send` that shares no key, in rooms of growing size."""

import random
from dataclasses import dataclass, field

import nio

from .client_meter import cpu_ms, frozen_heap
from .live import CLIENTS, OURS, STOCK, is_post_quantum, ok, say, settle, share_new_key
from .measure import check, medians
from .options import Options
from .report import Row, Table, Target
from .stub import Stub, run_on_stub

# These fill the caches after a key is shared, and are left out.
_WARM_UP = 2
# Both clients replace a key after 100 messages, so a longer run shares a new one before that.
_SENDS_PER_KEY = 90
# The largest rooms have a target each.
_ROOMS_WITH_TARGETS = 2


def run(options: Options) -> list[Table]:
    return run_on_stub(measure, options)


async def measure(stub: Stub, options: Options) -> list[Table]:
    sizes = sorted(set(options.send_devices))
    crowd = await stub.crowd(sizes[-1] - 2)
    rooms = [await _Room.create(stub, kind, crowd[: size - 2]) for size in sizes for kind in CLIENTS]
    order = random.Random(0)
    for start in range(0, options.sends, _SENDS_PER_KEY):
        for room in rooms:
            await room.share_key()
        before = await stub.to_device_events()
        with frozen_heap():
            for _ in range(min(_SENDS_PER_KEY, options.sends - start)):
                for room in order.sample(rooms, len(rooms)):
                    room.samples.append(await room.send())
        check(await stub.to_device_events() == before, "a measured send shared a key")
        for room in rooms:
            await room.check_readable()

    rows: dict[tuple[int, str], Row] = {}
    for room in rooms:
        labels: dict[str, str | int] = {"devices": room.size, "client": room.kind}
        rows[room.size, room.kind] = Row(labels, medians(room.samples), rows.get((room.size, STOCK)))
    smallest, *larger = sizes
    targets = [
        Target(
            f"CPU of a send that shares no key, {size:,} devices over {smallest:,}",
            rows[size, OURS].values["send_cpu_ms"] / rows[smallest, OURS].values["send_cpu_ms"],
            1.3,
        )
        for size in larger[-_ROOMS_WITH_TARGETS:]
    ]
    notes = [f"Each row has {options.sends} sends, in shuffled turns, each followed by a sync. The server is a stub."]
    return [Table("send", "Sending with a key that is already shared", list(rows.values()), notes, targets)]


@dataclass
class _Room:
    """Each room has a sender of its own. One sender for all would hide a cost that grows with its whole store."""

    kind: str
    size: int
    room_id: str
    sender: nio.AsyncClient
    reader: nio.AsyncClient
    samples: list[dict[str, float]] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)

    @classmethod
    async def create(cls, stub: Stub, kind: str, crowd: list[str]) -> "_Room":
        sender, reader = await stub.client(kind), await stub.client(kind)
        members = [sender.user_id, reader.user_id, *crowd]
        room_id = await stub.room(members)
        for client in (sender, reader):
            ok(await client.sync())
        await settle(sender, reader)
        return cls(kind, len(members), room_id, sender, reader)

    async def share_key(self) -> None:
        served = await share_new_key(self.sender, self.room_id)
        check(served == self.size - 1, f"{self.kind} shared a key with {served} of {self.size - 1} devices")
        for _ in range(_WARM_UP):
            await self.send()

    async def send(self) -> dict[str, float]:
        """Send a message, and then sync as a bot does. The sync brings the message back."""
        self.unread.append(body := f"This is message number {len(self.unread)}")
        return {
            "send_cpu_ms": await cpu_ms(self.sender, say(self.sender, self.room_id, body)),
            "sync_cpu_ms": await cpu_ms(self.sender, self._sync()),
        }

    async def check_readable(self) -> None:
        events = ok(await self.reader.sync()).rooms.join[self.room_id].timeline.events
        read = [event for event in events if isinstance(event, nio.RoomMessageText) and event.decrypted]
        check([event.body for event in read] == self.unread, f"{self.kind}'s reader cannot read every message")
        check(self.kind == STOCK or all(is_post_quantum(self.reader, e) for e in read), "the room is not post-quantum")
        self.unread.clear()
        await settle(self.reader)

    async def _sync(self) -> None:
        ok(await self.sender.sync())
